"""A linear layer's matrix products, on one tile of rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arrays import Array, as_array, as_numbers, working_type
from ._inputs import is_plain, row_blocks, row_ranges


class Layer:
    """`rows @ weight.T + bias` and its backward pass, by NumPy's BLAS."""

    # For the loss between two products. BLAS's threads spin while they wait, and a second pool
    # would lose more time in taking the cores from them than the loss needs on one.
    threads = 1

    def __init__(self, weight: ArrayLike, bias: ArrayLike | None) -> None:
        self.weight = as_array(weight, "weight")
        self.bias = None if bias is None else as_numbers(as_array(bias, "bias"))
        if self.weight.ndim != 2:
            raise ValueError(
                f"weight has shape {self.weight.shape}, but it needs (classes, features)"
            )
        self.classes, self.features = self.weight.shape

    def logits_type(self, hidden: NDArray[Any]) -> np.dtype[Any]:
        """The type that the work is done in. Raises if the shapes do not fit."""
        if hidden.shape[-1:] != (self.features,):
            advice = "; pass weight.T" if hidden.shape[-1:] == (self.classes,) else ""
            raise ValueError(
                f"hidden has shape {hidden.shape} and weight {self.weight.shape}, but they need"
                f" (..., features) and (classes, features){advice}"
            )
        if self.bias is not None and self.bias.shape != (self.classes,):
            raise ValueError(
                f"bias has shape {self.bias.shape}; it needs one entry for each of weight's"
                f" {self.classes} rows"
            )
        return np.result_type(working_type(hidden.dtype), working_type(self.weight.dtype))

    def forward(self, rows: Array, logits: Array, classes: slice = slice(None)) -> Array:
        """Fills `logits` with those of the given classes."""
        for part, block in self.blocks(self.weight[classes], rows.dtype):
            self.multiply(rows, block.T, logits[:, part])
        if self.bias is not None:
            logits += self.bias[classes].astype(rows.dtype, copy=False)
        return logits

    def backward(self, d_logits: Array) -> Array:
        """The gradient with respect to the rows."""
        d_rows = np.zeros((len(d_logits), self.features), d_logits.dtype)
        for part, block in self.blocks(self.weight, d_logits.dtype):
            self.multiply(d_logits[:, part], block, d_rows, add=True)
        return d_rows

    def blocks(self, weight: NDArray[Any], dtype: np.dtype[Any]) -> Iterable[tuple[slice, Array]]:
        """The weight as `multiply` can read it, never converted whole."""
        return [(slice(None), weight)] if is_plain(weight, dtype) else row_blocks(weight, dtype)

    def multiply(self, left: Array, right: Array, out: Array, *, add: bool = False) -> None:
        """Writes `left @ right` to `out`, or adds it, with no temporary as large as `out`."""
        if not add:
            np.matmul(left, right, out=out)
            return
        for rows in row_ranges(len(out), out.shape[1], out.dtype):
            out[rows] += left[rows] @ right
