"""Temperature scaling: the T at which softmax(z / T) has the least cross-entropy.

Call max(z) − zₖ the gap of class k. The cross-entropy is convex in 1/T, and its slope is the
labels' mean gap less the gap that the model expects, Σ pₖ·gapₖ. The first is fixed and the second
grows with T, so the best T is the one root of log(expected gap / labels' gap). One pass of
`softmax_stats` gives both, and that logarithm is so nearly linear in log T that a few secant steps
find its root.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from fusedloss._arrays import as_numbers, working_type
from fusedloss.evaluation.batch import Batch
from fusedloss.evaluation.driver import Summary, data_set, summarize
from fusedloss.evaluation.label_stats import are_labels, label_stats
from fusedloss.losses.multiclass import SoftmaxCrossEntropy

LOG_RANGE = 690  # T lies between 1e-300 and 1e300


class Gaps(Summary):
    """Weighted sums of the labels' gap and the expected one, both over T, and of the entropy."""

    def __init__(self, in_float64: bool) -> None:
        self._in_float64 = in_float64
        self.sums = np.zeros(4)  # the last is the weight

    def update(self, batch: Batch) -> None:
        for block in batch.blocks(batch.row_size if self._in_float64 else 1):
            self.sums += block.call(partial(self._sum, block))

    def _sum(self, block: Batch, logits: Any, labels: Any, weight: Any) -> list[float]:
        total_weight = block.loss.check(logits, labels, weight)
        if not are_labels(labels, logits):
            raise ValueError("labels must be class indices, not distributions")
        if self._in_float64:
            logits = as_numbers(logits).astype(np.float64)
        stats, weight = label_stats(block.loss, logits, labels, weight, block.threads)
        assert stats.log_prob is not None
        with np.errstate(invalid="ignore"):
            top, entropy = stats.top_log_prob, stats.entropy
            terms: list[Any] = [top - stats.log_prob, top + entropy, entropy]
            if weight is not None:
                terms = [np.where(weight > 0, weight * term, 0) for term in terms]
        return [*(term.sum(dtype=np.float64) for term in terms), total_weight]

    def merge(self, other: Self) -> None:
        self.sums += other.sums


def fit_temperature(
    logits: Any,
    labels: Any,
    *,
    axis: int = -1,
    sample_weight: Any = None,
    ignore_index: int | None = None,
) -> float:
    """Return the temperature T at which softmax(logits / T) has the least cross-entropy.

    Fit it on held-out data, and give it to a loss as its `temperature`. The arrays are as for
    `evaluate`, and are read about six times.

    >>> import fusedloss as fl
    >>> round(fl.fit_temperature([[2.0, 0.0]] * 4, [0, 0, 0, 1]), 4)  # 2 / log 3
    1.8205
    """
    loss = SoftmaxCrossEntropy(axis=axis, ignore_index=ignore_index)
    data = data_set(loss, prediction=logits, target=labels, sample_weight=sample_weight)
    if data.prediction.ndim == 1:
        raise ValueError(
            f"logits has shape {data.prediction.shape}, but it needs a row for each sample; for the"
            " logits z of a binary model, pass np.stack([np.zeros_like(z), z], axis=-1)"
        )
    is_single = working_type(data.prediction.dtype) == np.float32

    def log_ratio(log_temperature: float, in_float64: bool = False) -> float:
        heated = replace(data, loss=replace(loss, temperature=math.exp(log_temperature)))
        gaps = summarize(partial(Gaps, in_float64), heated)
        observed, expected, entropy, weight = gaps.sums.tolist()
        if not weight:
            raise _no_best("no sample counts")
        if math.isnan(observed + expected):
            raise _no_best("the loss is NaN at any; look for logits that are NaN")
        if observed == math.inf:
            raise _no_best("the loss is infinite at any, since a label's logit is −inf")
        # Near the uniform distribution, the gaps are small differences of numbers near log K.
        if is_single and not in_float64 and observed + expected < 0.2 * entropy:
            return log_ratio(log_temperature, in_float64=True)
        if observed + expected < 1e-6 * entropy:
            return math.inf
        if observed == 0:
            raise _no_best(_ALL_RIGHT)
        return math.log(expected) - math.log(observed) if expected > 0 else -math.inf

    return math.exp(_root(log_ratio, tolerance=1e-4 if is_single else 1e-9))


def _root(f: Callable[[float], float], tolerance: float) -> float:
    """Of a rising function, by secant steps that are kept within a bracket and a growing reach."""
    low, high, is_high_known = -math.inf, math.inf, False
    x, y, slope, reach = 0.0, f(0.0), 1.0, 2.0
    while True:
        if y < 0:
            low = x
        else:
            high, is_high_known = x, y < math.inf
        if low >= LOG_RANGE or (high - low < 0.5 and not is_high_known):
            raise _no_best("the logits are no better than chance, so the loss falls as T grows")
        if high <= -LOG_RANGE:
            raise _no_best(_ALL_RIGHT)
        step = -y / slope
        if abs(step) < tolerance or high - low < tolerance:
            return min(max(x + step, low), high)
        if abs(step) > reach:
            step, reach = math.copysign(reach, step), 2 * reach
        new_x = min(max(x + step, -LOG_RANGE), LOG_RANGE)
        if not low < new_x < high:
            new_x = (low + high) / 2
        new_y = f(new_x)
        secant = (new_y - y) / (new_x - x)
        x, y, slope = new_x, new_y, secant if 0 < secant < math.inf else slope / 4


_ALL_RIGHT = "every label has its row's largest logit, so the loss never rises as T falls to 0"


def _no_best(reason: str) -> ValueError:
    return ValueError(f"no temperature is best: {reason}")
