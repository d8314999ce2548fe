"""From a booster's raw scores to what a loss takes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import fusedloss as fl


def is_one_score_for_classes(loss: fl.Loss, scores: NDArray[Any]) -> bool:
    return scores.ndim == 1 and "labels" in loss.targets


def per_class(loss: fl.Loss, scores: NDArray[Any]) -> NDArray[Any]:
    """With two classes a booster has one score z, which a loss over classes reads as (0, z)."""
    if is_one_score_for_classes(loss, scores):
        return np.stack([np.zeros_like(scores), scores], axis=1)
    return scores[:, None] if scores.ndim == loss.columns == 1 else scores  # a list of one option


def in_domain(loss: fl.Loss, scores: NDArray[Any], labels: Any) -> NDArray[Any]:
    """Trees know nothing of a loss's lower limit, so scores stop at 0, or at a lower target."""
    if loss.lowest_prediction == -np.inf:
        return scores
    lowest = np.min(labels, initial=0, where=labels > loss.lowest_prediction)
    return np.maximum(scores, lowest, dtype=scores.dtype)
