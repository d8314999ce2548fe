"""The sums that any split of a data set adds up to, and the result they give."""

import math
import operator
from dataclasses import dataclass
from typing import NamedTuple

from fusedloss._kernels.faults import weights_out_of_range
from fusedloss.losses import Loss
from fusedloss.losses.multiclass import LogLoss, SoftmaxCrossEntropy


class Result(NamedTuple):
    """A loss over a whole data set. A field with no meaning for that loss is None."""

    mean: float
    """`sum / weight`, or NaN if nothing counted."""
    sum: float
    """The sum of the weighted losses."""
    weight: float
    """The mean's denominator."""
    count: int  # type: ignore[assignment]  # hides tuple.count
    """The number of samples that were not ignored and had a weight above 0."""
    accuracy: float | None
    """The share of samples classified right, weighted by `sample_weight` alone."""
    perplexity: float | None
    """`exp(mean)`, where the loss is a plain cross-entropy over classes."""


@dataclass
class Totals:
    """The sums of `Loss.tally`, each with the rounding error that adding them has left out."""

    sums: tuple[float, ...] = (0.0,) * 5
    errors: tuple[float, ...] = (0.0,) * 5

    def __add__(self, other: "Totals") -> "Totals":
        pairs = map(_add, self.sums, self.errors, other.sums, other.errors)
        return Totals(*zip(*pairs, strict=True))

    def result(self, loss: Loss) -> Result:
        total, weight, count, hits, sample_weight = map(operator.add, self.sums, self.errors)
        if math.inf in (weight, sample_weight):
            raise weights_out_of_range(math.inf)
        mean = _ratio(total, weight)
        accuracy = None if loss.takes in ("values", "log_means") else _ratio(hits, sample_weight)
        perplexity = _exp(mean) if _is_log_likelihood(loss) else None
        return Result(mean, total, weight, round(count), accuracy, perplexity)


def _add(a: float, a_error: float, b: float, b_error: float) -> tuple[float, float]:
    """Add by Knuth's two-sum, so that a million small batches are as accurate as one."""
    total = a + b
    if not math.isfinite(total):
        return total, 0.0
    b_kept = total - a
    return total, a_error + b_error + ((a - (total - b_kept)) + (b - b_kept))


def _ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else math.nan


def _exp(x: float) -> float:
    try:
        return math.exp(x)
    except OverflowError:
        return math.inf


def _is_log_likelihood(loss: Loss) -> bool:
    if isinstance(loss, SoftmaxCrossEntropy):
        return loss.class_weight is None and loss.label_smoothing == 0
    return isinstance(loss, LogLoss)
