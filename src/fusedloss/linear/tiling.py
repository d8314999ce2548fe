"""A loss of a linear layer's logits, which exist only a tile at a time."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._arrays import Array, as_array, as_numbers
from .._kernels.faults import weights_out_of_range
from .._kernels.outputs import as_output
from ..losses import Loss
from ._inputs import is_ignored, per_sample, stand_in
from .layer import Layer

# Each tile streams the whole weight through BLAS, so taller tiles are faster, up to a point.
TILE_ROWS = 2048
VALUE_BYTES = 32 << 20
GRADIENT_BYTES = 96 << 20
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
        self.target = per_sample(target, self.shape if self.has_labels else logits.shape)
        self.weights = per_sample(weights, self.shape)

    def tiles(self, width: int, budget: int) -> Iterator[tuple[Tile, Array]]:
        """Tiles of even height, each with room for `width` logits a row, in `budget` bytes."""
        row_bytes = (width + 4 * self.hidden.shape[-1]) * self.dtype.itemsize
        if not self.has_labels:
            row_bytes += 2 * width * self.target.itemsize  # this tile's, and the last one's
        count = math.prod(self.shape) if self.divisor else 0
        height = max(1, min(budget // row_bytes, TILE_ROWS, count))
        room = np.empty((height, width), self.dtype)
        for start in range(0, count, SCAN_ROWS):
            counted = start + np.flatnonzero(self._counts(slice(start, start + SCAN_ROWS)))
            if len(counted):
                for flat in np.array_split(counted, math.ceil(len(counted) / height)):
                    yield self._tile(flat), room[: len(flat)]

    def _counts(self, flat: slice) -> NDArray[np.bool_]:
        counts: NDArray[np.bool_] = as_numbers(self.weights.flat[flat]) != 0
        if self.has_labels:
            counts &= ~is_ignored(self.loss, as_numbers(self.target.flat[flat]))
        return counts

    def _tile(self, flat: NDArray[np.intp]) -> Tile:
        # A lone row has no axes to index, and None gives it one.
        place: Any = np.unravel_index(flat, self.shape) if self.shape else None
        rows = as_numbers(self.hidden[place]).astype(self.dtype, copy=False)
        weights = as_numbers(self.weights[place]).astype(np.float64) / self.divisor
        return Tile(place, rows, self.target[place], weights)


class TiledKernel:
    """A compiled kernel's methods, for a loss whose prediction is the layer's input."""

    def __init__(self, loss: Loss, layer: Layer) -> None:
        assert loss.kernel is not None
        self.loss, self.kernel, self.layer = loss, loss.kernel, layer

    def check(self, hidden: Any, target: Any, weights: Any, reduction: str) -> float:
        return Samples(self.loss, self.layer, hidden, target, weights, reduction).denominator

    @np.errstate(over="ignore", invalid="ignore")
    def value(self, hidden: Any, target: Any, weights: Any, reduction: str) -> Any:
        samples = Samples(self.loss, self.layer, hidden, target, weights, reduction)
        per_row = reduction == "none"
        losses = np.zeros(samples.shape if per_row else 0, samples.dtype)
        total = 0.0
        for tile, room in samples.tiles(self.layer.classes, VALUE_BYTES):
            logits = self.layer.forward(tile.rows, room)
            value = self.kernel.value(
                logits, tile.target, tile.weights, "none" if per_row else "sum", self.layer.threads
            )
            if per_row:
                losses[tile.place] = value
            else:
                total += value
        return losses if per_row else total if samples.divisor else math.nan

    @np.errstate(over="ignore", invalid="ignore")
    def tally(
        self, hidden: Any, target: Any, weights: Any, threads: int = 0, hits: bool = True
    ) -> Any:
        samples = Samples(self.loss, self.layer, hidden, target, weights, "sum")
        sums = np.zeros(5)
        for tile, room in samples.tiles(self.layer.classes, VALUE_BYTES):
            logits = self.layer.forward(tile.rows, room)
            sums += self.loss.tally(logits, tile.target, tile.weights, threads=self.layer.threads)[
                :5
            ]
        return tuple(sums.tolist())

    def derivatives(
        self,
        hidden: Any,
        target: Any,
        weights: Any,
        reduction: str,
        order: int,
        grad_out: Any = None,
        hess_out: Any = None,
    ) -> tuple[Any, Any]:
        if order > 1:
            raise TypeError("a bound LinearCrossEntropy has no Hessian; use SoftmaxCrossEntropy")
        value, (grad, _, _) = self.gradients(
            hidden, target, weights, reduction, (True, False, False)
        )
        if grad_out is None:
            return value, grad
        as_output(grad_out, "grad_out", grad.shape, grad.dtype)[...] = grad
        return value, grad_out

    @np.errstate(over="ignore", invalid="ignore")
    def gradients(
        self,
        hidden: Any,
        target: Any,
        weights: Any,
        reduction: str,
        wanted: Sequence[bool],
        upstream: NDArray[Any] | None = None,
    ) -> tuple[Any, tuple[Any, ...]]:
        """The value, and the gradients of hidden, weight and bias, each None unless wanted.

        `upstream` has a factor for each row's part of the gradients.
        """
        layer = self.layer
        samples = Samples(self.loss, layer, hidden, target, weights, reduction)
        shapes = samples.hidden.shape, layer.weight.shape, (layer.classes,)
        d_hidden, d_weight, d_bias = grads = tuple(
            np.zeros(shape, samples.dtype) if is_wanted else None
            for shape, is_wanted in zip(shapes, wanted, strict=True)
        )
        factors = np.broadcast_to(1 if upstream is None else as_numbers(upstream), samples.shape)
        per_row = reduction == "none"
        losses = np.zeros(samples.shape if per_row else 0, samples.dtype)
        total = 0.0
        tiles = samples.tiles(layer.classes, GRADIENT_BYTES)
        for number, (tile, room) in enumerate(tiles):
            logits = layer.forward(tile.rows, room)
            value, d_logits = self.kernel.derivatives(
                logits,
                tile.target,
                tile.weights,
                "none" if per_row else "sum",
                1,
                logits,
                threads=layer.threads,
            )
            if per_row:
                losses[tile.place] = value
            else:
                total += value
            factor = factors[tile.place].astype(samples.dtype)
            d_rows = None if d_hidden is None else np.zeros_like(tile.rows)
            layer.backward(
                tile.rows, d_logits, factor, (d_rows, d_weight, d_bias), first=not number
            )
            if d_hidden is not None:
                d_hidden[tile.place] = factor[:, None] * d_rows
        return losses if per_row else total if samples.divisor else math.nan, grads
