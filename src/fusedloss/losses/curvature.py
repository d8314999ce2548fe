"""How a loss tells a booster what to divide its gradient by."""

from typing import Literal, NamedTuple


class Curvature(NamedTuple):
    """A stand-in for the Hessian h, which may be 0 or negative where a tree needs a step −g/h.

    With r the residual, the rules are:

    - "hessian": h itself, for a loss whose Newton steps are sound;
    - "constant": 1, for a loss whose Hessian has a known bound, or is 0;
    - "secant": max(h, |g/r|), whose step is at most the residual, in any unit of the target;
    - "unit_step": max(h, |g|), whose step is at most 1, which suits scores that have no unit.
    """

    rule: Literal["hessian", "constant", "secant", "unit_step"]
    factor: float = 1.0
    """Multiplies what the rule gives."""
    least: tuple[float, ...] | None = None
    """A floor for each column of the prediction."""
