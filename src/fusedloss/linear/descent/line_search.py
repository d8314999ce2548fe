"""How far to go along a direction."""

import math

from .._inputs import Vector
from .objective import Objective, Point, dot

_TRIALS = 40


def line_search(
    objective: Objective, start: Point, step: Vector, noise: float, flatness: float
) -> Point | None:
    """A point that meets Wolfe's strong conditions, or else any lower one, or else None.

    The slope there is at most `flatness` times the first. Values within `noise` count as equal.
    Under L1, an entry that would change its sign stops at 0.
    """
    first_slope = dot(start.slope, step)
    if not first_slope < 0:
        return None
    orthant = objective.orthant(start)
    towards_zero, lasso_slope = orthant * step < 0, dot(objective.lasso * orthant, step)
    short, short_slope, long, long_slope, found = 0.0, first_slope, math.inf, math.nan, None
    # Where nothing curves, Newton's step is as good as endless.
    length = min(1.0, 10 * (objective.samples.unit + abs(start.x).max()) / abs(step).max())

    for _ in range(_TRIALS):
        x = start.x + length * step
        stopped = towards_zero & (orthant * x <= 0)
        x[stopped] = 0
        end = objective.moved(start, x)
        slope = dot(end.grad, step) + lasso_slope
        promised = min(dot(start.slope, x - start.x), 0)
        lower = end.finite and end.value <= start.value + 1e-4 * promised + noise
        if lower and (stopped.any() or abs(slope) <= -flatness * first_slope):
            return end

        if lower and slope < 0:
            short, short_slope, found = length, slope, end
        else:
            long, long_slope = length, slope
        if long == math.inf:
            length *= 4
        else:
            secant = short_slope / (short_slope - long_slope) if long_slope > 0 else 0.25
            length = short + min(max(secant, 0.1), 0.7) * (long - short)
    return found
