"""The share of correct predictions."""

import math

from numpy import ndarray
from numpy.typing import ArrayLike

from ._arrays import as_cells
from ._errors import integer, number
from ._kernels import Rules, cached_kernel
from ._tables import match_names

_FOR_ONE_SCORE = (
    "with one score for each sample, pass threshold=0 for logits or threshold=0.5 for probabilities"
)
_FOR_PREDICTED_LABELS = (
    "predicted labels are not scores, so compare those with np.mean(prediction == target)"
)
_RULES = Rules(for_one_score=_FOR_ONE_SCORE, for_target=_FOR_PREDICTED_LABELS)
_BINARY_RULES = Rules(target_values="with a threshold, a target must lie in [0, 1] or be -1")


def accuracy(
    prediction: ArrayLike,
    target: ArrayLike,
    *,
    top_k: int = 1,
    threshold: float | None = None,
    axis: int = -1,
    sample_weight: ArrayLike | None = None,
    ignore_index: int | None = None,
) -> float:
    """The weighted share of samples whose label is among the `top_k` highest scores along `axis`.

    The target holds class indices, or distributions, whose most likely class is the label. Ties go
    to the lower index. With a `threshold`, each element is a binary sample that predicts 1 if its
    score is greater: use 0 for logits, and 0.5 for probabilities.

    >>> import fusedloss as fl
    >>> fl.accuracy([[2.0, 1.0, 0.0], [0.0, 1.0, 2.0]], [0, 1])
    0.5
    >>> fl.accuracy([0.9, 0.4], [1, 0], threshold=0.5)
    1.0
    """
    axis, top_k = integer("axis", axis), integer("top_k", top_k, 1)
    if ignore_index is not None:
        ignore_index = integer("ignore_index", ignore_index)
    if threshold is None:
        if type(prediction) is not ndarray:
            prediction, target, sample_weight = match_names(prediction, target, sample_weight, axis)
            prediction = as_cells(prediction, "prediction")
        ndim = prediction.ndim
        is_column = ndim == 2 and prediction.shape[1] == 1 and axis in (1, -1)
        if is_column or (ndim == 1 and as_cells(target, "target").ndim):
            raise ValueError(
                f"prediction has shape {prediction.shape}, which is not a row of scores for each"
                f" sample; {_FOR_PREDICTED_LABELS}; {_FOR_ONE_SCORE}"
            )
        kernel = cached_kernel("accuracy", _RULES, axis, ignore_index, top_k=top_k)
    elif top_k != 1:
        raise ValueError("top_k ranks classes, so it cannot go with a binary threshold")
    else:
        threshold = number("threshold", threshold, -math.inf, math.inf)
        kernel = cached_kernel(
            "binary_accuracy", _BINARY_RULES, ignore_index=ignore_index, threshold=threshold
        )
    result: float = kernel.value(prediction, target, sample_weight, "mean")
    return result
