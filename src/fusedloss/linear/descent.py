"""Proximal gradient descent on a linear risk."""

import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._errors import finite, integer
from ._inputs import Vector
from .penalty import Penalty
from .risk import LinearRisk

_GROWTH = 1.1  # each line search first tries a longer step, as the curvature may have fallen
_ROUNDING = 64  # risks that differ by fewer epsilons than this cannot be told apart
_BLOW_UP = 1e6  # a risk this many times the first has diverged


@dataclass(frozen=True, eq=False)
class DescentResult:
    """What `gradient_descent` found, under the names that `scipy.optimize` uses."""

    x: Vector
    """The last θ whose risk was finite."""
    fun: float
    """The risk at `x`, penalty included."""
    nit: int
    """The number of steps taken."""
    success: bool
    """Whether the tolerance was met."""
    message: str
    """Why the descent stopped."""
    history: Vector
    """The risk at the start and after each step: `nit + 1` values."""


def gradient_descent(
    risk: LinearRisk,
    theta0: ArrayLike | None = None,
    *,
    step: float | None = None,
    max_iter: int = 1000,
    tol: float = 1e-6,
    callback: Callable[[Vector], object] | None = None,
) -> DescentResult:
    """Minimise a risk J by θ ← θ − η∇J, from `theta0` or from zeros.

    An L1 penalty is applied through its proximal map, so the weights it removes are exactly 0.
    With a `step`, η is that number. Without one, a line search finds η and Nesterov's momentum
    speeds the descent up. It succeeds once the proximal gradient's largest entry is under `tol`.
    `callback(theta)` is called after each step.

    >>> from fusedloss import MSE
    >>> risk = LinearRisk([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0], MSE())
    >>> result = gradient_descent(risk)
    >>> result.success, result.x.round(4)
    (True, array([2., 1.]))
    """
    if not isinstance(risk, LinearRisk):
        raise TypeError(f"risk must be a LinearRisk, not {type(risk).__name__}")
    if step is not None:
        step = finite("step", step, open_low=True)
    max_iter = integer("max_iter", max_iter, 0)
    tol = finite("tol", tol)
    theta = np.zeros(risk.size) if theta0 is None else risk._checked(theta0, "theta0").copy()

    surface = _Surface(risk)
    point = surface.at(theta)
    history = [point.risk]

    def stop(message: str, *, success: bool = False) -> DescentResult:
        steps = len(history) - 1
        return DescentResult(point.theta, point.risk, steps, success, message, np.array(history))

    if not point.finite:
        return stop("the risk or its gradient overflows at the start: scale X, y or theta0 down")
    path = _accelerated(surface, point) if step is None else _fixed(surface, point, step)
    while (slope := surface.slope(point)) >= tol and slope > 0:
        shortfall = f"the gradient's largest entry is {slope:.3g}, and tol={tol:g}"
        if len(history) > max_iter:
            advice = (
                "Scale the features or raise max_iter; a loss with kinks, or float32 X, may never "
                "meet tol"
            )
            if step is not None and point.risk > history[0]:
                advice = f"The risk rose, so step={step:g} is too long"
            return stop(f"not converged in max_iter={max_iter} steps: {shortfall}. {advice}")
        with np.errstate(over="ignore", invalid="ignore"):
            following = next(path, None)
        if following is None:
            return stop(
                f"no step lowers the risk: {shortfall}. Either the loss has a kink here "
                "(give a fixed step), or tol is finer than X's type resolves"
            )
        if not following.finite or following.risk > _BLOW_UP * history[0]:
            return stop(
                f"diverged: the risk went from {history[0]:.3g} to {following.risk:.3g}. "
                "Give a shorter step, or step=None for a line search"
            )
        point = following
        history.append(point.risk)
        if callback is not None:
            callback(point.theta.copy())
    return stop(f"converged: the gradient's largest entry is {slope:.3g}", success=True)


class _Point(NamedTuple):
    theta: Vector
    risk: float
    smooth: float  # the risk without its L1 term
    grad: Vector  # of `smooth`

    @property
    def finite(self) -> bool:
        return math.isfinite(self.risk) and bool(np.isfinite(self.grad).all())


class _Surface:
    """A risk, split into a smooth part that has a gradient and an L1 part that has a prox."""

    def __init__(self, risk: LinearRisk) -> None:
        self._risk = risk
        self._lasso = Penalty(l1=risk.penalty.l1)
        self._ridge = Penalty(l2=risk.penalty.l2)
        self._coef = risk._coef
        self.resolution = _ROUNDING * float(np.finfo(risk.dtype).eps)

    @np.errstate(over="ignore", invalid="ignore")
    def at(self, theta: Vector) -> _Point:
        if not np.isfinite(theta).all():
            return _Point(theta, math.inf, math.inf, theta)
        smooth, grad = self._risk._value_and_grad(theta, self._ridge)
        return _Point(theta, smooth + self._lasso(theta[self._coef]), smooth, grad)

    def descend(self, start: _Point, step: float) -> _Point:
        theta = start.theta - step * start.grad
        if np.isfinite(theta).all():
            theta[self._coef] = self._lasso.prox(theta[self._coef], step)
        return self.at(theta)

    def slope(self, point: _Point) -> float:
        """The proximal gradient's largest entry, in the limit of a short step.

        Taking the limit keeps a step too short to move θ from passing for convergence.
        """
        grad = point.grad.copy()
        coef, pull = point.theta[self._coef], grad[self._coef]
        shifted = pull + self._lasso.l1 * np.sign(coef)
        grad[self._coef] = np.where(coef == 0, self._lasso.prox(pull, 1.0), shifted)
        return float(np.abs(grad).max(initial=0.0))


def _fixed(surface: _Surface, point: _Point, step: float) -> Iterator[_Point]:
    while True:
        point = surface.descend(point, step)
        yield point


def _accelerated(surface: _Surface, point: _Point) -> Iterator[_Point]:
    """FISTA (Beck and Teboulle, 2009), whose momentum restarts when it points uphill."""
    step, momentum, ahead = 1.0, 1.0, point
    while True:
        longer = min(step * _GROWTH, sys.float_info.max)
        found = _line_search(surface, ahead, longer) if ahead.finite else None
        if ahead is not point and (
            found is None or found[0].risk > point.risk * (1 + surface.resolution)
        ):
            momentum, ahead = 1.0, point
            continue
        if found is None:
            return
        previous, (point, step) = point, found
        yield point

        move = point.theta - previous.theta
        if _dot(ahead.theta - point.theta, move) > 0:
            momentum = 1.0
        push, momentum = momentum - 1, 0.5 + math.sqrt(0.25 + momentum**2)
        ahead = surface.at(point.theta + push / momentum * move) if push else point


def _line_search(surface: _Surface, start: _Point, step: float) -> tuple[_Point, float] | None:
    """Halve the step until the curvature along it is at most 1/step; None if it vanishes."""
    while True:
        end = surface.descend(start, step)
        move = end.theta - start.theta
        if not move.any():
            return None
        if end.finite:
            bend = end.smooth - start.smooth - _dot(start.grad, move)
            if abs(bend) <= surface.resolution * start.smooth:
                # The values differ by rounding alone, but the gradients still show the curvature.
                bend = 0.5 * _dot(end.grad - start.grad, move)
            if bend <= _dot(move, move) / (2 * step):
                return end, step
        step /= 2


def _dot(a: Vector, b: Vector) -> float:
    # Not BLAS, whose threads would go on spinning beside the kernel's.
    return float((a * b).sum())
