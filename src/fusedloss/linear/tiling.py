"""The rows of one call that count, a tile at a time."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._arrays import Array, as_array, as_numbers
from .._kernels.faults import weights_out_of_range
from .._samples import is_ignored, spread
from ..losses import Loss
from ._inputs import stand_in
from .layer import Layer

# Each tile streams the whole weight through BLAS, so taller tiles are faster, up to a point.
TILE_ROWS = 2048
SCAN_ROWS = 1 << 16  # searched at a time for the rows that count


class Tile(NamedTuple):
    """Some of the rows that count, with their place among all the samples.

    For a mean, the weights are divided by its denominator.
    """

    place: Any
    rows: Array
    target: NDArray[Any]
    weights: NDArray[np.float64]


class Samples:
    """The arguments of one call, checked, and lined up with the rows of `hidden`."""

    def __init__(
        self, loss: Loss, layer: Layer, hidden: Any, target: Any, weights: Any, reduction: str
    ) -> None:
        self.loss, self.hidden = loss, as_array(hidden, "hidden")
        self.shape, self.dtype = self.hidden.shape[:-1], layer.logits_type(self.hidden)
        target = as_array(target, "target")
        weights = as_array(1 if weights is None else weights, "sample_weight")
        logits = stand_in((*self.shape, layer.classes), self.dtype)
        self.denominator = loss.check(logits, target, weights, reduction=reduction)
        self.divisor = self.denominator if reduction == "mean" else 1
        if self.divisor and not 0 < 1 / self.divisor < math.inf:
            raise weights_out_of_range(self.divisor)
        self.has_labels = target.shape[: logits.ndim] != logits.shape
        self.target = spread(target, self.shape if self.has_labels else logits.shape)
        self.weights = spread(weights, self.shape)

    def height(self, width: int, budget: int) -> int:
        """How many rows of `width` logits fit in `budget` bytes, with all that goes with them."""
        row_bytes = (width + 4 * self.hidden.shape[-1]) * self.dtype.itemsize
        if not self.has_labels:
            row_bytes += 2 * width * self.target.itemsize  # this tile's, and the last one's
        return max(1, min(budget // row_bytes, TILE_ROWS, math.prod(self.shape)))

    def tiles(self, width: int, budget: int) -> Iterator[tuple[Tile, Array]]:
        """Tiles of even height, each with room for `width` logits a row."""
        count, height = math.prod(self.shape) if self.divisor else 0, self.height(width, budget)
        room = np.empty((height, width), self.dtype)
        for start in range(0, count, SCAN_ROWS):
            counted = start + np.flatnonzero(self._counts(slice(start, start + SCAN_ROWS)))
            if len(counted):
                for flat in np.array_split(counted, math.ceil(len(counted) / height)):
                    yield self._tile(flat), room[: len(flat)]

    def _counts(self, flat: slice) -> NDArray[np.bool_]:
        counts: NDArray[np.bool_] = as_numbers(self.weights.flat[flat]) != 0
        if self.has_labels:
            counts &= ~is_ignored(as_numbers(self.target.flat[flat]), self.loss.ignore_index)
        return counts

    def _tile(self, flat: NDArray[np.intp]) -> Tile:
        # A lone row has no axes to index, and None gives it one.
        place: Any = np.unravel_index(flat, self.shape) if self.shape else None
        rows = as_numbers(self.hidden[place]).astype(self.dtype, copy=False)
        weights = as_numbers(self.weights[place]).astype(np.float64) / self.divisor
        return Tile(place, rows, self.target[place], weights)
