"""The L1 and L2 penalties on a model's weights."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .._errors import finite
from ._inputs import Vector, finite_float64


@dataclass(frozen=True)
class Penalty:
    """The penalty l1·‖θ‖₁ + ½·l2·‖θ‖²: lasso, ridge or, with both, the elastic net.

    θ may have any shape. Everything is computed in float64.

    >>> penalty = Penalty(l1=0.5, l2=2.0)
    >>> penalty([3.0, 0.0, -1.0])
    12.0
    >>> Penalty(l1=0.5).prox([3.0, 0.2, -1.0], step=1.0)
    array([ 2.5,  0. , -0.5])
    """

    l1: float = 0.0
    l2: float = 0.0

    def __post_init__(self) -> None:
        for name in ("l1", "l2"):
            object.__setattr__(self, name, finite(name, getattr(self, name)))

    def __call__(self, theta: ArrayLike) -> float:
        """Return the penalty's value."""
        return self._value(finite_float64(theta, "theta"))

    def value_and_grad(self, theta: ArrayLike) -> tuple[float, Vector]:
        """Return the value and the gradient, in which the L1 term's slope at 0 is 0."""
        theta = finite_float64(theta, "theta")
        return self._value(theta), self.l1 * np.sign(theta) + self.l2 * theta

    def prox(self, theta: ArrayLike, step: float) -> Vector:
        """Return the x that minimises step·penalty(x) + ½‖x − θ‖².

        Entries within step·l1 of zero become exactly zero.
        """
        theta = finite_float64(theta, "theta")
        step = finite("step", step)
        reach = step * self.l1
        return (theta - np.clip(theta, -reach, reach)) / (1.0 + step * self.l2)

    def _value(self, theta: Vector) -> float:
        # A term that is off is left out, since its norm may overflow and 0·inf is NaN.
        lasso = self.l1 * np.abs(theta).sum() if self.l1 else 0.0
        ridge = 0.5 * self.l2 * np.square(theta).sum() if self.l2 else 0.0
        return float(lasso + ridge)
