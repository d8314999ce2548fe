"""With two classes a booster has one score z, which a loss over classes reads as (0, z)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import fusedloss as fl


def is_one_score_for_classes(loss: fl.Loss, scores: NDArray[Any]) -> bool:
    return scores.ndim == 1 and "labels" in loss.targets


def per_class(loss: fl.Loss, scores: NDArray[Any]) -> NDArray[Any]:
    """The scores as the loss takes them."""
    if is_one_score_for_classes(loss, scores):
        return np.stack([np.zeros_like(scores), scores], axis=1)
    return scores
