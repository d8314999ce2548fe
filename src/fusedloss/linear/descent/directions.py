"""Two ways to choose a direction: from the latest gradients, and from the Hessian."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._inputs import Vector
from .objective import Objective, Point, dot

_MEMORY = 10  # steps
_NEWTON_ENTRIES = 1024  # with more, solving takes too long
_LEAST_DAMPING = 1e-13  # just above the rounding of a Hessian


class Direction(NamedTuple):
    step: Vector
    decrement: float  # about how far the value is above its minimum
    curvature: float | Vector  # the mean loss's in a score, or in each output's


class LimitedMemoryBFGS:
    """L-BFGS (Nocedal, 1980) in the entries that an L1 penalty does not hold at 0."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._pairs: deque[tuple[Vector, Vector]] = deque(maxlen=_MEMORY)

    def record(self, start: Point, end: Point) -> None:
        self._pairs.append(((end.x - start.x).ravel(), (end.grad - start.grad).ravel()))

    def direction(self, point: Point) -> Direction:
        objective = self._objective
        free: slice | NDArray[np.intp] = slice(None)
        if objective.penalty.l1:
            free = np.flatnonzero((point.x != 0) | (point.slope != 0))
        slope = point.slope.ravel()[free]
        ridge = np.broadcast_to(objective.ridge, point.x.shape).ravel()[free]
        restricted = ((s[free], y[free]) for s, y in self._pairs)
        pairs = [(s, y, sy) for s, y in restricted if (sy := dot(s, y)) > 0]

        curvature = objective.typical_slope / objective.samples.unit
        inverse = 1 / (curvature + ridge)
        # A bare kink passes for a high curvature, so the estimate must hold at a typical one too.
        decrement = 0 if objective.width else dot(slope, slope * inverse)
        if pairs:
            s, y, sy = pairs[-1]
            curvature = max(sy - dot(s, ridge * s), 1e-3 * sy) / dot(s, s)
            inverse = 1 / (curvature + ridge)
            inverse *= sy / dot(y, inverse * y)

        move, shares = -slope, []
        for s, y, sy in reversed(pairs):
            shares.append(dot(s, move) / sy)
            move -= shares[-1] * y
        move *= inverse
        for s, y, sy in pairs:
            move += (shares.pop() - dot(y, move) / sy) * s

        if objective.penalty.l1:
            move[(point.x.ravel()[free] == 0) & (move * slope > 0)] = 0
        step = np.zeros(point.x.shape)
        step.ravel()[free] = move
        return Direction(step, max(decrement, -dot(slope, move)), curvature)


def newton_cost(objective: Objective, point: Point) -> float:
    """About how many operations `newton_direction` takes; inf if it is out of reach."""
    entries = float(_newton_entries(objective, point).sum())
    if entries > _NEWTON_ENTRIES:
        return math.inf
    per_row = entries * (entries + 300) + 300 * len(point.x) ** 2
    return float(objective.design.samples * per_row + entries**3)


def newton_direction(objective: Objective, point: Point, stride: int = 1) -> Direction:
    """Newton's step, by the Hessian of one block of rows in every `stride`."""
    free = _newton_entries(objective, point)
    hessian, gram, curvature = objective.hessian(point, free, stride)
    curvature = np.maximum(curvature, abs(point.slope).max(axis=1) / objective.samples.unit)
    scale = np.where(curvature > 0, curvature, curvature.max())[np.nonzero(free)[0]]
    ridge = np.broadcast_to(objective.ridge, free.shape)[free]
    hessian += np.diag(ridge + _LEAST_DAMPING * scale)
    hessian = _positive_definite(hessian, (gram + 1e-6 * np.eye(len(gram))) * scale)
    step = np.zeros(free.shape)
    step[free] = _minimise_in_orthant(
        hessian, point.slope[free], point.x[free], objective.orthant(point)[free]
    )
    return Direction(step, -dot(point.slope, step), curvature)


def _newton_entries(objective: Objective, point: Point) -> NDArray[np.bool_]:
    """The entries that a Newton step may move. Under L1, the steepest zeros join first."""
    if not objective.penalty.l1:
        return objective.movable(point)
    free: NDArray[np.bool_] = (point.x != 0) | (objective.movable(point) & (objective.lasso == 0))
    steepness = np.where(free, 0, abs(point.slope)).ravel()
    waiting = np.flatnonzero(steepness)
    joining = waiting[np.argsort(-steepness[waiting])[: 10 + free.sum() // 8]]
    free.flat[joining] = True
    return free


def _positive_definite(hessian: Vector, gram: Vector) -> Vector:
    """The Hessian, with as much curvature added to each score as a concave loss needs."""
    for damping in 0, *np.logspace(-10, 30, 41):
        damped = hessian + damping * gram
        try:
            np.linalg.cholesky(damped)
        except np.linalg.LinAlgError:
            continue
        return damped
    return np.full_like(hessian, np.nan)


def _minimise_in_orthant(hessian: Vector, slope: Vector, x: Vector, orthant: Vector) -> Vector:
    """The step that minimises a quadratic. An entry that reaches 0 on the way stays there."""
    step, moving = np.zeros_like(x), np.ones(len(x), bool)
    while True:
        rest = np.zeros_like(x)
        pull = -(slope + hessian @ step)
        rest[moving] = np.linalg.solve(hessian[moving][:, moving], pull[moving])
        reach = np.where(orthant * rest < 0, -(x + step) / rest, np.inf)
        first = reach.min(initial=np.inf)
        if not first < 1:
            return step + rest
        stopped = reach == first
        step = np.where(stopped, -x, step + first * rest)
        moving &= ~stopped
