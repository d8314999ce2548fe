"""Minimise a linear risk.

`samples` probes and smooths the loss, `objective` standardises the features, and `search` follows
the `directions`, each as far as the `line_search` says.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..._errors import finite, integer
from .._inputs import Vector
from ..risk import LinearRisk
from .objective import Objective
from .search import Search

_BLOW_UP = 1e6  # a risk this many times the first, or a typical one, has diverged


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
    """Whether `x` is a minimum, to within the tolerance."""
    message: str
    """Why the descent stopped."""
    history: Vector
    """The risk at the start and after each step: `nit + 1` values."""


def gradient_descent(
    risk: LinearRisk,
    theta0: ArrayLike | None = None,
    *,
    step: float | None = None,
    max_iter: int = 10_000,
    tol: float = 1e-6,
    callback: Callable[[Vector], object] | None = None,
) -> DescentResult:
    """Minimise a risk J from `theta0` or from zeros, in any units of X and y.

    The weights that an L1 penalty removes are exactly 0. With a `step` η, each step is
    θ ← θ − η∇J. Without one, the gradient is turned by J's curvature, and a line search finds how
    far to go. It succeeds once the share of J that is left to gain is about `tol`², or at most
    100·`tol` for a loss with kinks. `callback(theta)` is called after each step.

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

    with np.errstate(all="ignore"):
        objective = Objective(risk)
        point = objective.at(np.column_stack(risk._parts(theta)))
    history = [point.risk]

    def stop(message: str, *, success: bool = False) -> DescentResult:
        x, steps = risk._flat(point.params), len(history) - 1
        return DescentResult(x, point.risk, steps, success, message, np.array(history))

    if not point.finite:
        return stop("the risk or its gradient overflows at the start: scale X, y or theta0 down")
    ceiling = _BLOW_UP * (abs(point.risk) + objective.typical_slope * objective.samples.unit)
    search = Search(objective, point, tol)
    path = search.path() if step is None else search.fixed_path(step)
    while True:
        try:
            with np.errstate(all="ignore"):
                following = next(path)
        except StopIteration as end:
            if end.value:
                return stop(f"converged to tol={tol:g}", success=True)
            return stop("no step lowers the risk, though its gradient says that one should")
        if len(history) > max_iter:
            advice = "Raise max_iter" if step is None else "Raise max_iter, or give step=None"
            if step is not None and point.risk > history[0]:
                advice = f"The risk rose, so step={step:g} is too long"
            return stop(f"not converged in max_iter={max_iter} steps. {advice}")
        if step is not None and not (following.finite and following.risk <= ceiling):
            return stop(
                f"diverged: the risk went from {history[0]:.3g} to {following.risk:.3g}. "
                "Give a shorter step, or step=None for a line search"
            )
        point = following
        history.append(point.risk)
        if callback is not None:
            callback(risk._flat(point.params))
