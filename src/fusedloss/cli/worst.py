"""Keep the samples with the largest loss, in memory that does not grow with the data."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fusedloss.evaluation.batching import Batch, Shape, line_up, sample_axes
from fusedloss.losses import Loss

PIECE = 2**16  # losses ranked at a time; once the list is full, few of a piece get that far


class Sample(NamedTuple):
    position: list[int]
    loss: float


class Worst:
    """NaN ranks with infinity, and ties go to the lower index. A loss of 0 is never listed."""

    def __init__(self, loss: Loss, shapes: list[Shape], count: int) -> None:
        self._loss = loss
        self._count = count
        self._axes = sample_axes(line_up(loss, shapes))
        self._positions = np.empty((0, len(self._axes)), np.int64)
        self._losses: NDArray[Any] = np.empty(0)

    def update(self, batch: Batch) -> None:
        (prediction, target, *_), weight = batch.arrays, batch.sample_weight
        losses = self._loss(prediction, target, sample_weight=weight, reduction="none").ravel()
        shape = (1, *(prediction.shape[axis] for axis in self._axes))  # the 1 serves a lone sample
        origin = np.array([batch.origins[0][axis] for axis in self._axes], np.int64)
        step = max(PIECE, self._count)
        for start in range(0, losses.size, step):
            piece = losses[start : start + step]
            least = self._losses[-1] if len(self._losses) == self._count else 0.0
            found = np.flatnonzero((piece != 0) & ~(piece < (np.inf if np.isnan(least) else least)))
            if found.size:
                positions = np.stack(np.unravel_index(start + found, shape), axis=1)[:, 1:]
                self._admit(origin + positions, piece[found])

    def _admit(self, positions: NDArray[Any], losses: NDArray[Any]) -> None:
        positions = np.concatenate([self._positions, positions])
        losses = np.concatenate([self._losses, losses])
        order = np.lexsort([*positions.T[::-1], -np.fmin(losses, np.inf)])[: self._count]
        self._positions, self._losses = positions[order], losses[order]

    def samples(self) -> list[Sample]:
        return list(map(Sample, self._positions.tolist(), self._losses.tolist()))
