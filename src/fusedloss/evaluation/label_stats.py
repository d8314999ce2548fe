"""`softmax_stats` under a loss's options and sample weights."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusedloss._arrays import as_numbers
from fusedloss._samples import is_ignored, spread
from fusedloss._softmax import SoftmaxStats, row_statistics
from fusedloss.evaluation.layout import sample_axes
from fusedloss.losses import Loss


def are_labels(target: NDArray[Any], logits: NDArray[Any]) -> bool:
    """For a target that is known to fit: whether it lacks the axis of classes."""
    return target.shape[: logits.ndim] != logits.shape and (*target.shape, 1) != logits.shape


def label_stats(
    loss: Loss,
    logits: NDArray[Any],
    labels: NDArray[Any],
    sample_weight: NDArray[Any] | None,
    threads: int,
) -> tuple[SoftmaxStats, NDArray[np.float64] | None]:
    """The statistics of arguments that the loss has checked, and the weights, 0 if ignored."""
    assert loss.class_axis is not None
    shape = tuple(logits.shape[axis] for axis in sample_axes(loss, logits.ndim))
    labels, weight = spread(as_numbers(labels), shape), None
    if sample_weight is not None:
        weight = spread(as_numbers(sample_weight), shape).astype(np.float64)
        labels = np.where(weight > 0, labels, 0)  # a sample of weight 0 may hold anything
    options = loss.class_axis, loss.temperature, loss.softcap, loss.ignore_index
    stats = row_statistics(logits, labels, *options, threads)
    if loss.ignore_index is not None:
        weight = np.where(
            is_ignored(labels, loss.ignore_index), 0.0, 1.0 if weight is None else weight
        )
    return stats, weight
