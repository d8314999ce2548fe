"""Calibration: whether what a model gives a probability of p happens that often."""

import math
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fusedloss._arrays import Array, as_numbers, working_type
from fusedloss._errors import integer
from fusedloss._kernels.faults import weights_out_of_range
from fusedloss._samples import spread
from fusedloss._softmax import row_statistics
from fusedloss.evaluation.batch import Batch
from fusedloss.evaluation.bins import sum_by_bin
from fusedloss.evaluation.driver import Summary, data_set, summarize
from fusedloss.evaluation.label_stats import are_labels, label_stats
from fusedloss.losses import Loss
from fusedloss.losses.binary import Logistic

_LOGISTIC = Logistic()


class Calibration(NamedTuple):
    """A reliability diagram, with an entry of each array for each bin."""

    error: float
    """The expected calibration error, Σ weight·|observed − predicted| / Σ weight."""
    predicted: NDArray[np.float64]
    """The mean probability, or NaN in an empty bin."""
    observed: NDArray[np.float64]
    """How often the event came about, or NaN in an empty bin."""
    weight: NDArray[np.float64]
    """The samples' total weight."""


class Bins(Summary):
    def __init__(self, bins: int) -> None:
        self._edges = np.array([-np.inf, *np.arange(1, bins) / bins, np.inf])
        self._sums = np.zeros((bins + 1, 3))

    def update(self, batch: Batch) -> None:
        loss = batch.loss
        logits_a_sample = loss.columns if loss.on_logits else None  # which a block will hold
        for block in batch.blocks(logits_a_sample or 1):
            predicted, observed, weight = block.call(partial(_forecasts, loss, block.threads))
            # A probability that is on an edge, such as 1/5 from equal logits, may be rounded up.
            slack = 4 * np.finfo(predicted.dtype).eps.item() if loss.takes == "logits" else 0
            dtype = predicted.dtype if weight is None else np.dtype(np.float64)
            columns: list[Any] = [
                None if x is None else np.require(x, dtype, ["C", "A"]).ravel()
                for x in (predicted, observed, weight)
            ]
            self._sums += sum_by_bin(self._edges * (1 + slack), *columns, threads=block.threads)

    def merge(self, other: Self) -> None:
        self._sums += other._sums

    def result(self) -> Calibration:
        if np.isinf(self._sums[:, 2]).any():
            raise weights_out_of_range(math.inf)
        predicted, observed, weight = self._sums.T  # whose last entries are for NaN
        with np.errstate(invalid="ignore"):
            error = float(abs(observed - predicted).sum() / weight.sum())
            return Calibration(
                error, (predicted / weight)[:-1], (observed / weight)[:-1], weight[:-1].copy()
            )


def _forecasts(
    loss: Loss, threads: int, prediction: Any, target: Any, weight: Any
) -> tuple[Array, Any, Array | None]:
    """For each sample, the probability of an event, whether it came about, and the weight."""
    if loss.on_logits:  # the prediction is hidden states
        loss.check(prediction, target, weight)
        loss, prediction = loss.on_logits, loss.logits(prediction)  # type: ignore[attr-defined]
    loss.check(prediction, target, weight)
    if loss.class_axis is None:
        predicted, shape = _probability(loss, prediction, threads), prediction.shape
        weight = None if weight is None else spread(as_numbers(weight), shape)
        return predicted, spread(as_numbers(target), shape), weight

    has_many = prediction.shape[loss.class_axis] > 2
    if has_many and loss.takes == "logits" and are_labels(target, prediction):  # in one pass
        stats, weight = label_stats(loss, prediction, target, weight, threads)
        return np.exp(stats.top_log_prob), stats.rank == 0, weight
    samples = loss.per_sample(prediction, target, weight, threads=threads)
    assert samples.hit is not None
    if has_many:
        predicted, observed = _top_probability(loss, prediction, threads), samples.hit
    else:
        predicted, observed = _class_1(loss, prediction, target)
    predicted = np.where(np.isnan(samples.hit), samples.hit, predicted)  # NaN in any class
    return predicted.astype(samples.hit.dtype, copy=False), observed, samples.weight


def _probability(loss: Loss, scores: NDArray[Any], threads: int) -> Any:
    if loss.takes == "probabilities":
        return as_numbers(scores).astype(working_type(scores.dtype), copy=False)
    assert _LOGISTIC.kernel is not None  # whose gradient at a target of 0 is the sigmoid
    return _LOGISTIC.kernel.derivatives(scores, 0, None, "sum", 1, threads=threads)[1]


def _class_1(loss: Loss, prediction: NDArray[Any], target: NDArray[Any]) -> tuple[Any, Any]:
    """Its probability by the prediction, and by the target."""
    predicted = loss.inverse_link(prediction).take(1, loss.class_axis)
    if are_labels(target, prediction):
        return predicted, spread(as_numbers(target), predicted.shape)
    shares = spread(as_numbers(target), prediction.shape)
    shares = loss.inverse_link(shares) if "scores" in loss.targets else shares
    return predicted, shares.take(1, loss.class_axis)


def _top_probability(loss: Loss, prediction: NDArray[Any], threads: int) -> NDArray[Any]:
    axis = loss.class_axis
    assert axis is not None
    stats = row_statistics(prediction, None, axis, loss.temperature, loss.softcap, None, threads)
    if loss.takes == "logits":
        return np.asarray(np.exp(stats.top_log_prob))
    top = np.take_along_axis(prediction, np.expand_dims(stats.top_class, axis), axis)
    return as_numbers(top).squeeze(axis)


def calibration(
    loss: Loss, prediction: Any, target: Any, *, bins: int = 15, sample_weight: Any = None
) -> Calibration:
    """Return the expected calibration error, and the reliability diagram that it comes from.

    With three classes or more, the top class's probability is set against whether that class is
    right. With two, class 1's probability is set against the target. The bins are of equal width
    and closed on the right, with 0 in the first. `loss` only says how to read the prediction: as
    logits or probabilities, along which axis, at what temperature, and with what padding.

    >>> import fusedloss as fl
    >>> curve = fl.calibration(fl.BinaryLogLoss(), [0.25, 0.25, 0.75, 0.75], [0, 0, 0, 1], bins=2)
    >>> curve.error, curve.predicted.tolist(), curve.observed.tolist()
    (0.25, [0.25, 0.75], [0.0, 0.5])
    """
    make = partial(Bins, integer("bins", bins, 1))
    data = data_set(loss, prediction=prediction, target=target, sample_weight=sample_weight)
    if loss.takes not in ("logits", "probabilities"):
        raise ValueError(
            f"calibration needs a loss on logits or probabilities, but {loss.name} takes"
            f" {loss.takes.replace('_', ' ')}; use one such as SoftmaxCrossEntropy() or LogLoss()"
        )
    return summarize(make, data).result()
