"""The cross-entropy of a linear layer's logits, a tile of rows at a time."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arrays import Array, as_array, as_numbers, working_type
from ..losses.base import Loss, Reduction, Scalar
from ..losses.multiclass import SoftmaxCrossEntropy
from ._inputs import is_ignored, is_plain, per_sample, rescaled, row_blocks, row_ranges, stand_in

Gradients = tuple[Array, Array, Array | None]

# Each tile streams the whole weight matrix through BLAS, so taller tiles are faster, up to a point.
_TILE_BYTES = 104 << 20
_TILE_ROWS = 2048


@dataclass(frozen=True, kw_only=True)
class LinearCrossEntropy:
    """`SoftmaxCrossEntropy` of `hidden @ weight.T + bias`, without ever holding all the logits.

    `hidden` has shape (..., d), `weight` (K, d) and `bias` (K,). The target holds class indices in
    the shape (...), or distributions in the shape (..., K). Rows that are ignored or have weight 0
    cost nothing. The work is done in float32 unless `hidden` or `weight` needs float64.

    >>> hidden, weight = np.ones((5, 3)), np.zeros((4, 3))
    >>> target = [0, 1, 2, 3, -100]
    >>> loss = LinearCrossEntropy(ignore_index=-100)
    >>> value, (d_hidden, d_weight, d_bias) = loss.value_and_grad(hidden, weight, target)
    >>> round(value, 4), d_hidden.shape, d_weight.shape, d_bias  # log 4
    (1.3863, (5, 3), (4, 3), None)
    """

    class_weight: ArrayLike | None = field(default=None, compare=False)
    label_smoothing: float = field(default=0.0, compare=False)
    ignore_index: int | None = field(default=None, compare=False)
    temperature: float = field(default=1.0, compare=False)
    _loss: SoftmaxCrossEntropy = field(init=False, repr=False)

    def __post_init__(self) -> None:
        loss = SoftmaxCrossEntropy(**vars(self))
        vars(self).update({name: getattr(loss, name) for name in vars(self)}, _loss=loss)

    @overload
    def __call__(
        self,
        hidden: ArrayLike,
        weight: ArrayLike,
        target: ArrayLike,
        *,
        bias: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        reduction: Scalar = "mean",
    ) -> float: ...
    @overload
    def __call__(
        self,
        hidden: ArrayLike,
        weight: ArrayLike,
        target: ArrayLike,
        *,
        bias: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        reduction: Literal["none"],
    ) -> Array: ...
    def __call__(
        self,
        hidden: ArrayLike,
        weight: ArrayLike,
        target: ArrayLike,
        *,
        bias: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
    ) -> Any:
        """The weighted mean or sum as a float, or with `reduction="none"` each row's loss."""
        layer = _Layer.checked(hidden, weight, bias)
        return _sweep(self._loss, layer, target, sample_weight, reduction, None)

    @overload
    def value_and_grad(
        self,
        hidden: ArrayLike,
        weight: ArrayLike,
        target: ArrayLike,
        *,
        bias: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        reduction: Scalar = "mean",
    ) -> tuple[float, Gradients]: ...
    @overload
    def value_and_grad(
        self,
        hidden: ArrayLike,
        weight: ArrayLike,
        target: ArrayLike,
        *,
        bias: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        reduction: Literal["none"],
    ) -> tuple[Array, Gradients]: ...
    def value_and_grad(
        self,
        hidden: ArrayLike,
        weight: ArrayLike,
        target: ArrayLike,
        *,
        bias: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
    ) -> Any:
        """`(value, (d_hidden, d_weight, d_bias))`, the last None if there is no bias."""
        layer = _Layer.checked(hidden, weight, bias)
        zeros = partial(np.zeros, dtype=layer.dtype)
        d_bias = None if layer.bias is None else zeros(layer.bias.shape)
        gradients = zeros(layer.hidden.shape), zeros(layer.weight.shape), d_bias
        return _sweep(self._loss, layer, target, sample_weight, reduction, gradients), gradients


@overload
def linear_cross_entropy(
    hidden: ArrayLike,
    weight: ArrayLike,
    target: ArrayLike,
    *,
    reduction: Scalar = "mean",
    **options: Any,
) -> float: ...
@overload
def linear_cross_entropy(
    hidden: ArrayLike,
    weight: ArrayLike,
    target: ArrayLike,
    *,
    reduction: Literal["none"],
    **options: Any,
) -> Array: ...
def linear_cross_entropy(
    hidden: ArrayLike,
    weight: ArrayLike,
    target: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    **options: Any,
) -> Any:
    """The one-line form of `LinearCrossEntropy`, whose options it takes.

    >>> round(linear_cross_entropy([[1.0, 0.0]], [[2.0, 0.0], [0.0, 2.0]], [0]), 4)  # log(1 + e⁻²)
    0.1269
    """
    loss, layer = LinearCrossEntropy(**options)._loss, _Layer.checked(hidden, weight, bias)
    return _sweep(loss, layer, target, sample_weight, reduction, None)


class _Layer(NamedTuple):
    """The operands of `hidden @ weight.T + bias`, and its products on one tile of rows."""

    hidden: NDArray[Any]
    weight: NDArray[Any]
    bias: Array | None
    dtype: np.dtype[Any]

    @classmethod
    def checked(cls, hidden: ArrayLike, weight: ArrayLike, bias: ArrayLike | None) -> Self:
        hidden, weight = as_array(hidden, "hidden"), as_array(weight, "weight")
        if weight.ndim != 2 or hidden.shape[-1:] != weight.shape[1:]:
            advice = "; pass weight.T" if hidden.shape[-1:] == weight.shape[:1] else ""
            raise ValueError(
                f"hidden has shape {hidden.shape} and weight {weight.shape}, but they need"
                f" (..., features) and (classes, features){advice}"
            )
        dtype = np.result_type(working_type(hidden.dtype), working_type(weight.dtype))
        if bias is not None:
            bias = as_numbers(as_array(bias, "bias")).astype(dtype)
            if bias.shape != weight.shape[:1]:
                raise ValueError(
                    f"bias has shape {bias.shape}; it needs one entry for each of weight's"
                    f" {len(weight)} rows"
                )
        return cls(hidden, weight, bias, dtype)

    def weight_blocks(self) -> Iterable[tuple[slice, Array]]:
        if is_plain(self.weight, self.dtype):
            return [(slice(None), self.weight)]
        return row_blocks(self.weight, self.dtype)

    def forward(self, rows: Array, logits: Array) -> None:
        for classes, block in self.weight_blocks():
            np.matmul(rows, block.T, out=logits[:, classes])
        if self.bias is not None:
            logits += self.bias

    def backward(self, d_logits: Array) -> Any:
        return sum(d_logits[:, classes] @ block for classes, block in self.weight_blocks())


@np.errstate(over="ignore", invalid="ignore")
def _sweep(
    loss: Loss,
    layer: _Layer,
    target: ArrayLike,
    sample_weight: ArrayLike | None,
    reduction: Reduction,
    gradients: Gradients | None,
) -> Any:
    """Returns the value, and adds to the gradients if there are any."""
    shape, (classes, features) = layer.hidden.shape[:-1], layer.weight.shape
    target = as_array(target, "target")
    weights = as_array(1 if sample_weight is None else sample_weight, "sample_weight")
    logits_shape = (*shape, classes)
    denominator = loss.kernel.check(stand_in(logits_shape, layer.dtype), target, weights, reduction)
    weights = as_numbers(weights)
    if reduction == "mean" and denominator:
        loss, weights, denominator = rescaled(loss, weights, denominator)
    scale = 1 if reduction != "mean" else 1 / denominator if denominator else 0

    soft = target.shape[: len(logits_shape)] == logits_shape
    target = per_sample(target, logits_shape if soft else shape)
    weights = per_sample(weights, shape)
    counted = weights != 0
    if not soft:
        counted &= ~is_ignored(loss, as_numbers(target))
    row_bytes = (classes + 3 * features) * layer.dtype.itemsize + soft * classes * target.itemsize
    tiles = _tiles(np.flatnonzero(counted), row_bytes)

    losses = np.zeros(shape, layer.dtype)
    buffer = np.empty((len(tiles[0]) if tiles else 0, classes), layer.dtype)
    for tile in tiles:
        # A lone row has no axes to index, and None gives it one.
        index: Any = np.unravel_index(tile, shape) if shape else None
        rows = as_numbers(layer.hidden[index]).astype(layer.dtype, copy=False)
        logits = buffer[: len(tile)]
        layer.forward(rows, logits)
        if gradients is None:
            losses[index] = loss(
                logits, target[index], sample_weight=weights[index], reduction="none"
            )
            continue
        losses[index], d_logits = loss.value_and_grad(
            logits, target[index], sample_weight=weights[index], reduction="none", grad_out=logits
        )
        d_hidden, d_weight, d_bias = gradients
        d_hidden[index] = scale * layer.backward(d_logits)
        _add_product(d_weight, d_logits.T, scale * rows, first=tile is tiles[0])
        if d_bias is not None:
            d_bias += np.full(len(tile), scale, layer.dtype) @ d_logits

    if reduction == "none":
        return losses
    total = float(losses.sum(dtype=np.float64))
    return total if reduction == "sum" else total / denominator if denominator else math.nan


def _tiles(rows: NDArray[np.intp], row_bytes: int) -> list[NDArray[np.intp]]:
    """Tiles of nearly equal height, the tallest first."""
    height = max(1, min(_TILE_BYTES // row_bytes, _TILE_ROWS))
    return np.array_split(rows, math.ceil(len(rows) / height)) if len(rows) else []


def _add_product(total: Array, left: Array, right: Array, *, first: bool) -> None:
    """total += left @ right, with no temporary as large as the total."""
    if first:
        np.matmul(left, right, out=total)
        return
    for rows in row_ranges(len(total), total.shape[1], total.dtype):
        total[rows] += left[rows] @ right
