"""The catalogue: each loss is a small class that checks its options, and a one-line function."""

from . import binary, multiclass, regression
from .base import BY_NAME, ClassLoss, ElementwiseLoss, Loss

__all__ = ["BY_NAME", "ClassLoss", "ElementwiseLoss", "Loss", "binary", "multiclass", "regression"]
