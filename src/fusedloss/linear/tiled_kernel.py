"""The cross-entropy of a linear layer's logits, which exist only a tile at a time."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import as_numbers
from .._kernels import PerSample, Tally
from .._kernels.outputs import as_output
from .._kernels.tallies import tally_of
from ..losses.multiclass import SoftmaxCrossEntropy
from . import class_blocks
from .layer import Layer
from .tiling import Samples, Tile

TILE_BYTES = 88 << 20
SUMMARY_BYTES = 32 << 20  # less, for the tools that read a data set in bounded memory


class TiledKernel:
    """A compiled kernel's methods, for a loss whose prediction is the layer's input."""

    def __init__(self, loss: SoftmaxCrossEntropy, layer: Layer) -> None:
        assert loss.kernel is not None
        self.loss, self.kernel, self.layer = loss, loss.kernel, layer

    def check(self, hidden: Any, target: Any, weights: Any, reduction: str) -> float:
        return Samples(self.loss, self.layer, hidden, target, weights, reduction).denominator

    @np.errstate(over="ignore", invalid="ignore")
    def value(self, hidden: Any, target: Any, weights: Any, reduction: str) -> Any:
        samples = Samples(self.loss, self.layer, hidden, target, weights, reduction)
        scored = self._score(samples, TILE_BYTES, hits=False)
        if reduction != "none":
            total = sum(terms.loss.sum(dtype=np.float64) for _, terms in scored)
            return float(total) if samples.divisor else math.nan
        losses = np.zeros(samples.shape, samples.dtype)
        for tile, terms in scored:
            losses[tile.place] = terms.loss
        return losses

    @np.errstate(over="ignore", invalid="ignore")
    def per_sample(
        self, hidden: Any, target: Any, weights: Any, threads: int = 0, hits: bool = True
    ) -> PerSample:
        samples = Samples(self.loss, self.layer, hidden, target, weights, "sum")
        loss, denominator, hit, weight = (np.zeros(samples.shape) for _ in range(4))
        for tile, terms in self._score(samples, SUMMARY_BYTES, hits):
            loss[tile.place], weight[tile.place] = terms.loss, tile.weights
            denominator[tile.place] = 1 if terms.denominator is None else terms.denominator
            if hits:
                hit[tile.place] = terms.hit
        return PerSample(loss, denominator, hit if hits else None, weight)

    @np.errstate(over="ignore", invalid="ignore")
    def tally(
        self, hidden: Any, target: Any, weights: Any, threads: int = 0, hits: bool = True
    ) -> Tally:
        return tally_of([self.per_sample(hidden, target, weights, threads, hits)], hits)

    def _score(self, samples: Samples, budget: int, hits: bool) -> Iterator[tuple[Tile, PerSample]]:
        layer = self.layer
        if class_blocks.are_faster(self.loss, layer, samples):
            for tile, room in samples.tiles(class_blocks.width(layer), SUMMARY_BYTES):
                yield tile, class_blocks.score(self.loss, layer, tile, room)
            return
        for tile, room in samples.tiles(layer.classes, budget):
            call = layer.forward(tile.rows, room), tile.target, tile.weights
            yield tile, self.loss.per_sample(*call, threads=layer.threads, hits=hits)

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
        tiles = samples.tiles(layer.classes, TILE_BYTES)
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
