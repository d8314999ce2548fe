"""A risk in coordinates that have no units: the coefficients of standardised features."""

import math
from copy import copy
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._design import block_gradient, block_scores
from .._inputs import Vector
from ..risk import LinearRisk
from .samples import Samples, Smoothed


class Point(NamedTuple):
    """The arrays have a row for each output, and the intercept as their last column."""

    params: Vector  # in X's own units
    params_grad: Vector  # without the L1 term
    x: Vector  # `params`, standardised
    grad: Vector  # with respect to x, without the L1 term
    slope: Vector  # the shortest subgradient, with the L1 term
    value: float  # what is being minimised
    risk: float  # the same, without any smoothing
    gap: float  # the most that smoothing can cost

    @property
    def finite(self) -> bool:
        return math.isfinite(self.value) and bool(np.isfinite(self.grad).all())


class Objective:
    """A risk, with its loss smoothed over `width` if that is not 0."""

    def __init__(self, risk: LinearRisk) -> None:
        self.design, self.penalty, self.width = risk._design, risk.penalty, 0.0
        self.samples = Samples(risk._loss, risk._target, risk._weights, risk._outputs)
        self._denominator = risk._denominator
        self._has_intercept = risk.size > risk._coef.stop

        weights = np.ones(self.design.samples) if risk._weights is None else risk._weights
        self._shares = weights / weights.sum(dtype=float)
        mean, spread = self.design.moments(self._shares)
        if not self._has_intercept:
            mean, spread = np.zeros_like(mean), np.hypot(mean, spread)
        constant = spread <= 1e-14 * abs(mean)
        self._mean, self._spread = mean, np.where(constant, abs(mean) + (mean == 0), spread)
        self._idle = np.flatnonzero(np.append(constant, not self._has_intercept))
        self.lasso = np.append(self.penalty.l1 / self._spread, 0)
        self.ridge = np.append(self.penalty.l2 / self._spread / self._spread, 0)
        self.typical_slope = self.samples.total_slope / self._denominator
        scales = np.append(self._spread, [self.samples.unit, self.typical_slope])
        if not 1e-12 < scales.min() <= scales.max() < 1e12:  # their products would not fit float32
            self.design = self.design.widened()
        self._ignores_shifts = self.samples.ignores_shifts()

    def refined(self, width: float) -> "Objective":
        """The same in float64, whatever X's type, and smoothed over this width."""
        refined = copy(self)
        refined.design, refined.width = self.design.widened(), width
        return refined

    def at(self, params: Vector) -> Point:
        coef, intercept = params[:, :-1], params[:, -1]
        value, risk, gap, params_grad = (
            total / self._denominator for total in self._totals(coef, intercept)
        )
        if self.penalty.l2:
            params_grad[:, :-1] += self.penalty.l2 * coef
        if not self._has_intercept:
            params_grad[:, -1] = 0

        x, grad = params.copy(), params_grad.copy()
        x[:, -1] += np.einsum("kd,d->k", coef, self._mean)
        x[:, :-1] *= self._spread
        grad[:, :-1] -= grad[:, -1:] * self._mean
        grad[:, :-1] /= self._spread
        grad[:, self._idle] *= x[:, self._idle] != 0
        slope = grad
        if self.penalty.l1:
            pull = np.where(x == 0, -grad.clip(-self.lasso, self.lasso), np.copysign(self.lasso, x))
            slope = grad + pull
        cost = self.penalty._value(coef)
        return Point(params, params_grad, x, grad, slope, value + cost, risk + cost, gap)

    def _totals(self, coef: Vector, intercept: Vector) -> tuple[Any, Any, Any, Any]:
        """The summed loss with and without smoothing, the gap, and the first one's gradient."""
        samples = self.samples
        if not self.width:
            total, grad = self.design.total_loss(
                samples.loss, coef, intercept, samples.target, samples.weights, with_grad=True
            )
            return total, total, 0.0, grad
        totals, grad = np.zeros(3), 0.0
        for rows, block in self.design.blocks(16 * samples.outputs):
            loss = Smoothed(samples, self.width, block_scores(block, coef, intercept), rows)
            totals += loss.value, loss.unsmoothed, loss.gap
            grad += block_gradient(block, loss.grad)
        value, risk, gap = totals.tolist()
        return value, risk, gap, grad

    def movable(self, point: Point) -> NDArray[np.bool_]:
        """All entries but the zeros of constant columns, which an intercept makes needless."""
        movable = np.ones(point.x.shape, bool)
        movable[:, self._idle] = point.x[:, self._idle] != 0
        return movable

    def orthant(self, point: Point) -> Vector:
        """The sign that each entry keeps during a step; 0 where no L1 term asks for one."""
        return np.sign(np.where(point.x == 0, -point.slope, point.x)) * (self.lasso > 0)

    def moved(self, point: Point, x: Vector) -> Point:
        """The point at x, found from a point nearby so that nothing cancels."""
        change = x - point.x
        change[:, :-1] /= self._spread
        change[:, -1] -= np.einsum("kd,d->k", change[:, :-1], self._mean)
        if self._ignores_shifts:  # nothing else would keep the parameters from drifting together
            loose = slice(-1 if self.penalty.l1 or self.penalty.l2 else 0, None)
            change[:, loose] -= change[:, loose].mean(axis=0)
        params = point.params + change
        if self.penalty.l1:
            params[:, :-1] = np.where(x[:, :-1] == 0, 0, params[:, :-1])
        return self.at(params)

    def score_rounding(self, point: Point) -> Vector:
        """About how far each output's scores are from their exact values."""
        sizes = np.finfo(self.design.dtype).eps * np.append(abs(self._mean) + self._spread, 1)
        return np.asarray(np.einsum("kd,d->k", abs(point.params), sizes))

    def rounding_cost(self, point: Point, curvature: float | Vector) -> float:
        """What the rounding of the scores adds to the value at a minimum."""
        return float((curvature * self.score_rounding(point) ** 2).max())

    def value_rounding(self, point: Point, curvature: float | Vector) -> float:
        """A generous bound on how far the value is from its exact one."""
        cost, size = self.rounding_cost(point, curvature), abs(point.value)
        own = float(np.finfo(self.design.dtype).eps) * size
        return 16 * (own + math.sqrt(cost) * math.sqrt(size) + cost)

    def hessian(
        self, point: Point, free: NDArray[np.bool_], stride: int
    ) -> tuple[Vector, Vector, Vector]:
        """The mean loss's Hessian in the free entries of x, from every `stride`th block of rows.

        With it come the Hessian that a curvature of 1 would give, and each output's mean curvature.
        """
        outputs, columns = np.nonzero(free)
        used, position = np.unique(columns, return_inverse=True)
        features = used[used < self.design.features]
        starts = np.searchsorted(outputs, range(len(free) + 1))
        hessian, gram = np.zeros((len(outputs),) * 2), np.zeros((len(used),) * 2)
        mean_curvature = np.zeros(len(free))

        blocks = self.design.widened().blocks(len(outputs) + len(free) ** 2)
        for rows, block in islice(blocks, 0, None, stride):
            scores = block_scores(block, point.params[:, :-1], point.params[:, -1])
            curvature = (
                Smoothed(self.samples, self.width, scores, rows).curvature()
                if self.width
                else self.samples.curvature(scores, rows)
            ) * (stride / self._denominator)
            Z = np.ones((len(scores), len(used)))
            centred = self.design.columns(block, features) - self._mean[features]
            Z[:, : len(features)] = centred / self._spread[features]
            gram += Z.T @ (Z * (stride * self._shares[rows, None]))
            for k, (start, stop) in enumerate(pairwise(starts)):
                mean_curvature[k] += abs(curvature[:, k, k]).sum()
                bent = np.flatnonzero(curvature[:, k].any(axis=1))
                later = Z[bent][:, position[start:]]
                weighted = later * curvature[bent, k][:, outputs[start:]]
                hessian[start:stop, start:] += later[:, : stop - start].T @ weighted

        hessian = np.triu(hessian) + np.triu(hessian, 1).T
        gram = gram[np.ix_(position, position)] * (outputs[:, None] == outputs)
        return hessian, gram, mean_curvature


def dot(a: Vector, b: Vector) -> float:
    # Not BLAS, whose threads would go on spinning beside the kernel's.
    return float(np.einsum("i,i", a.ravel(), b.ravel()))
