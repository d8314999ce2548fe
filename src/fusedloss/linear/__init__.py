"""Losses fused with the linear layer before them, and the means to minimise them."""

from .cross_entropy import LinearCrossEntropy, linear_cross_entropy
from .descent import DescentResult, gradient_descent
from .penalty import Penalty
from .risk import LinearRisk

__all__ = [
    "DescentResult",
    "LinearCrossEntropy",
    "LinearRisk",
    "Penalty",
    "gradient_descent",
    "linear_cross_entropy",
]
