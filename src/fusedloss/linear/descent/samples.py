"""The samples' losses as functions of their scores: as they are, and with their kinks smoothed."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...losses import Loss
from .._inputs import Vector, row_ranges

Rows = slice | NDArray[np.intp]

_PROBED_ROWS = 64
_BISECTIONS = 24  # a bend that is still there after these is as good as a kink


class Tangent(NamedTuple):
    """A loss where it was evaluated. `value` has a column for each sample of a row."""

    value: NDArray[Any]
    grad: NDArray[Any]

    def of(self, rows: NDArray[Any]) -> "Tangent":
        return Tangent(self.value[rows], self.grad[rows])


class Samples:
    """A loss with its targets and weights, known by its values and gradients."""

    def __init__(
        self, loss: Loss, target: NDArray[Any], weights: NDArray[Any] | None, outputs: int
    ) -> None:
        self.loss, self.target, self.weights, self.outputs = loss, target, weights, outputs
        self.elementwise = loss.class_axis is None
        # A direction among the scores that crosses every kink, those between two classes too.
        self.across = np.ones(outputs) if self.elementwise else np.linspace(-1, 1, outputs)

        values, slopes = 0.0, np.empty(len(target))
        for rows in row_ranges(len(target), outputs, slopes.dtype):
            value, grad = self.tangent(np.zeros((len(slopes[rows]), outputs)), rows)
            values += abs(value).sum()
            slopes[rows] = np.einsum("nk->n", abs(grad))
        self.total_slope = float(slopes.sum())
        self.unit = values / self.total_slope if values and self.total_slope else 1.0
        """A typical length among the scores: how far from 0 the loss's tangents reach 0."""
        sloped = np.flatnonzero(slopes)
        self._probed = sloped[:: len(sloped) // _PROBED_ROWS + 1]

    def tangent(self, scores: Vector, rows: Rows) -> Tangent:
        weights = None if self.weights is None else self.weights[rows]
        value, grad = self.loss.value_and_grad(
            scores, self.target[rows], sample_weight=weights, reduction="none"
        )
        return Tangent(value.reshape(len(scores), self.outputs if self.elementwise else 1), grad)

    def slope(self, grad: Vector) -> Vector:
        """Each sample's derivative in the direction `across`."""
        return grad if self.elementwise else np.einsum("nk,k->n", grad, self.across)[:, None]

    def curvature(self, scores: Vector, rows: slice) -> Vector:
        """Each row's whole Hessian, by differences, since a loss tells only the diagonal."""
        grad = self.tangent(scores, rows).grad
        hessians = np.empty((len(scores), self.outputs, self.outputs))
        for k in range(self.outputs):
            moved = scores.copy()
            moved[:, k] += 1e-6 * self.unit + 1e-8 * abs(scores[:, k])
            hessians[:, k] = (self.tangent(moved, rows).grad - grad) / (moved - scores)[:, [k]]
        # Of two mirror entries, the one that rounding has blown up is the larger.
        mirrored = hessians.swapaxes(1, 2)
        return np.where(abs(hessians) < abs(mirrored), hessians, mirrored)

    def has_kinks(self) -> bool:
        """Whether the loss says so, or a slope still jumps after bisecting towards its bend."""
        if self.loss.has_kinks:
            return True

        def slope_at(position: Vector) -> Vector:
            return self.slope(self.tangent(position * self.across, self._probed).grad)

        width = 4 * self.unit
        centre = np.zeros((len(self._probed), 1))
        low, high = slope_at(centre - width), slope_at(centre + width)
        largest = abs(high - low)
        for _ in range(_BISECTIONS):
            largest = np.maximum(largest, abs(high - low))
            if not (abs(high - low) > 1e-3 * largest).any():
                return False
            middle, width = slope_at(centre), width / 2
            below = abs(middle - low) > abs(high - middle)
            low, high = np.where(below, low, middle), np.where(below, middle, high)
            centre = centre + np.where(below, -width, width)
        return True

    def ignores_shifts(self) -> bool:
        """Whether adding one number to all of a row's scores changes nothing, as in a softmax."""
        if self.elementwise:
            return False
        grad = self.tangent(np.tile(self.across, (len(self._probed), 1)), self._probed).grad
        return bool(abs(grad.sum(axis=1)).sum() <= 1e-12 * abs(grad).sum())


class Smoothed:
    """Each sample's loss at z, averaged over z + t·width·across for t from −1 to 1.

    Between two points a loss is taken to follow their tangents, which meet at its kink. Where it
    lies above that meeting point there is more than one kink, and the span is split there. So the
    average is exact for a loss made of straight pieces.
    """

    def __init__(self, samples: Samples, width: float, scores: Vector, rows: slice) -> None:
        self._samples, self._width, self._scores = samples, width, scores
        self._rows = np.arange(rows.start, rows.start + len(scores))
        self._kinks: list[tuple[NDArray[np.intp], Vector, Vector]] = []

        value, self.grad = samples.tangent(scores, rows)
        low, high = (samples.tangent(scores + t * samples.across, rows) for t in (-width, width))
        bent = np.flatnonzero((low.grad != high.grad).any(axis=1))
        self.grad[bent] = 0
        self.unsmoothed = float(value.sum())
        """The summed loss itself."""
        self.gap = float(value[bent].sum())
        """How far that lies above the tangents whose mean slope is `grad`.

        At the smoothed minimum, the true one is no more than this below.
        """
        self.value = self.unsmoothed - self.gap
        ends = np.full_like(value[bent], width)
        self._add(
            bent, -ends, ends, low.of(bent), high.of(bent), splits=min(samples.outputs + 1, 6)
        )

    def _add(
        self, at: NDArray[np.intp], a: Vector, b: Vector, low: Tangent, high: Tangent, splits: int
    ) -> None:
        """Adds the span from a to b, for the rows `at`."""
        samples = self._samples
        slope_a, slope_b = samples.slope(low.grad), samples.slope(high.grad)
        jump = slope_b - slope_a
        to_kink = (slope_b * (b - a) - (high.value - low.value)) / jump
        kink = a + np.where(jump == 0, 0, to_kink).clip(0, b - a)

        whole = np.ones(len(at), bool)
        if splits and len(at):
            scores = self._scores[at]
            middle = samples.tangent(scores + kink * samples.across, self._rows[at])
            excess = middle.value - (low.value + slope_a * (kink - a))
            size = abs(scores).max(axis=1, keepdims=True) + self._width
            split = (abs(excess) > 1e-14 * (abs(middle.value) + abs(jump) * size)).any(axis=1)
            if split.any():
                whole, middle = ~split, middle.of(split)
                self._add(at[split], a[split], kink[split], low.of(split), middle, splits - 1)
                self._add(at[split], kink[split], b[split], middle, high.of(split), splits - 1)

        for end, tangent, slope in (a, low, slope_a), (b, high, slope_b):
            share = abs(kink - end) / (2 * self._width) * whole[:, None]
            self.grad[at] += share * tangent.grad
            self.value += float((share * (tangent.value + slope * (kink - end) / 2)).sum())
            self.gap -= float((share * (tangent.value - slope * end)).sum())
        self._kinks.append((at[whole], (high.grad - low.grad)[whole], jump[whole]))

    def curvature(self) -> Vector:
        """Each row's Hessian, to which each kink within the width adds one outer product."""
        outputs = self._samples.outputs
        hessians = np.zeros((len(self._scores), outputs, outputs))
        coupled = np.eye(outputs) if self._samples.elementwise else 1
        for at, change, jump in self._kinks:
            per_jump = np.where(jump == 0, 0, change / jump) / (2 * self._width)
            hessians[at] += change[:, :, None] * per_jump[:, None, :] * coupled
        return hessians
