"""The paths to a minimum. Each yields its points, and returns whether it arrived."""

import math
from collections.abc import Generator

import numpy as np

from .directions import Direction, LimitedMemoryBFGS, newton_cost, newton_direction
from .line_search import line_search
from .objective import Objective, Point, dot

Path = Generator[Point, None, bool]

_GAP = 100  # times `tol`: the share of the risk that smoothing may cost
_NARROWING = 5  # from one smoothing's width to the next
_FEW_STEPS = 4
_PATIENCE = 10  # steps without progress
_CONFIRMING_ROWS = 30_000  # a valley of all the rows is one of any part of them too
_STEP_OVERHEAD = 3e6  # the operations that would fit in the time of a step's Python


class Search:
    """Takes L-BFGS steps until they have cost as much as a Newton step, and then Newton steps."""

    def __init__(self, objective: Objective, start: Point, tol: float) -> None:
        self._objective, self._point, self._tol = objective, start, tol
        self._steps = 0
        # A small Hessian is worth its cost at once, unless X is sparse, of which it makes no use.
        self._budget = (-30 if objective.design.is_sparse else 30) * _STEP_OVERHEAD
        # Where there is no minimum, as between separable classes, the risk just fades away.
        self._faded = tol**4 * objective.typical_slope * objective.samples.unit

    def path(self) -> Path:
        """What L-BFGS in float32 cannot finish passes to float64, and then to smoothing."""
        objective = self._objective
        if self._point.params.any():
            # A start that is worse than none may be on a plateau, or among endless kinks.
            origin = objective.at(np.zeros_like(self._point.params))
            if origin.value < self._point.value:
                self._point = origin
                yield origin
        if not objective.samples.has_kinks():
            if (yield from self._minimise()):
                return True
            if objective.design.dtype != np.float64:
                self._refine(width=0)
                if (yield from self._minimise()):
                    return True
        return (yield from self._minimise_smoothings())

    def fixed_path(self, step: float) -> Path:
        """θ ← θ − step·∇J, and then the L1 term's proximal map."""
        memory, reach = LimitedMemoryBFGS(self._objective), step * self._objective.penalty.l1
        while not self._has_arrived(memory.direction(self._point), by_newton=False):
            params = self._point.params - step * self._point.params_grad
            params[:, :-1] -= params[:, :-1].clip(-reach, reach)
            start, self._point = self._point, self._objective.at(params)
            memory.record(start, self._point)
            yield self._point
            if self._point.value >= start.value and self._objective.design.dtype != np.float64:
                self._refine(width=0)
        return True

    def _minimise_smoothings(self) -> Path:
        """Minimises ever narrower smoothings of the loss, until they cost next to nothing."""
        self._refine(self._objective.samples.unit)
        before, near = None, False
        while self._objective.width > self._objective.score_rounding(self._point).max():
            first_step = self._steps
            arrived = yield from self._minimise()
            point, objective = self._point, self._objective
            rounding = 16 * objective.score_rounding(point).max() * objective.typical_slope
            gap = abs(point.gap) - rounding - self._faded
            if arrived and gap <= self._tol * _GAP * abs(point.risk):
                near = True
            # Outliers inflate the risk, so go well beyond what is asked while that comes cheap.
            cheap = self._steps - first_step <= _FEW_STEPS and self._affords_newton()
            if near and (not cheap or gap <= self._tol / _GAP * abs(point.risk)):
                break

            self._refine(objective.width / _NARROWING)
            if before is not None:  # in the end, the minimum moves in proportion to the width
                guess = self._objective.at(point.params + (point.params - before) / _NARROWING)
                if guess.value < self._point.value:
                    self._point = guess
                    yield guess
            before = point.params
        return near

    def _minimise(self) -> Path:
        objective, memory = self._objective, LimitedMemoryBFGS(self._objective)
        least_value, least_decrement, idle = math.inf, math.inf, 0
        while self._point.slope.any():
            point, by_newton = self._point, self._affords_newton()
            if by_newton and objective.design.dtype != np.float64:
                return False
            direction = newton_direction(objective, point) if by_newton else memory.direction(point)
            if self._has_arrived(direction, by_newton=by_newton):
                break

            noise = objective.value_rounding(point, direction.curvature)
            idle += 1
            if point.value < least_value - noise or direction.decrement < least_decrement / 2:
                least_value, idle = point.value, 0
                least_decrement = min(least_decrement, direction.decrement)
            # Among kinks, a Newton step has to stop near the next one to learn of it.
            flatness = 0.1 if by_newton and objective.width else 0.7
            found = line_search(objective, point, direction.step, noise, flatness)
            if found is None or idle > _PATIENCE:
                return objective.design.dtype == np.float64 and direction.decrement <= noise

            memory.record(point, found)
            self._point, self._steps = found, self._steps + 1
            self._budget += _STEP_OVERHEAD + objective.design.entries * (4 + len(point.x) / 2)
            yield found
        return True

    def _has_arrived(self, direction: Direction, *, by_newton: bool) -> bool:
        objective, point = self._objective, self._point
        if abs(point.risk) < self._faded or not point.slope.any():
            return True
        rounding = objective.refined(0).rounding_cost(point, direction.curvature)
        negligible = self._tol**2 * abs(point.value) + 1e-4 * abs(point.gap) + rounding
        if by_newton or not direction.decrement <= negligible:
            return direction.decrement <= negligible

        # An estimate from gradients alone can overlook a long, flat valley.
        cost = newton_cost(objective, point)
        if cost < math.inf and not (objective.design.is_sparse and objective.penalty.l1):
            self._budget = max(self._budget, cost)
            stride = 1 + objective.design.samples // _CONFIRMING_ROWS
            return newton_direction(objective, point, stride).decrement <= 100 * negligible
        allowed = max(abs(point.gap), self._tol * _GAP * abs(point.risk)) + rounding
        return not objective.width or self._most_to_gain() <= allowed

    def _most_to_gain(self) -> float:
        """What a move as long as x itself would gain, if nothing curved but the L2 term."""
        slope, x = self._point.slope, self._point.x
        length = math.sqrt(dot(x, x)) + self._objective.width
        curvature = self._objective.ridge + math.sqrt(dot(slope, slope)) / length
        return dot(slope, slope / curvature)

    def _affords_newton(self) -> bool:
        return newton_cost(self._objective, self._point) <= self._budget

    def _refine(self, width: float) -> None:
        self._objective = self._objective.refined(width)
        self._point = self._objective.at(self._point.params)
