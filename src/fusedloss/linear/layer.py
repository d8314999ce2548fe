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
        for part, block in _blocks(self.weight[classes], rows.dtype):
            np.matmul(rows, block.T, out=logits[:, part])
        if self.bias is not None:
            logits += self.bias[classes].astype(rows.dtype, copy=False)
        return logits

    def backward(
        self, rows: Array, d_logits: Array, factor: Array, grads: Any, *, first: bool
    ) -> None:
        """Adds to those of `grads`, (d_rows, d_weight, d_bias), that are not None.

        Each row's part in the last two is multiplied by its `factor`. At `first` they are zeros.
        """
        d_rows, d_weight, d_bias = grads
        if d_rows is not None:
            for part, block in _blocks(self.weight, rows.dtype):
                d_rows += d_logits[:, part] @ block
        rows = factor[:, None] * rows
        if d_weight is not None and first:
            np.matmul(d_logits.T, rows, out=d_weight)
        elif d_weight is not None:  # with no temporary as large as the weight
            for part in row_ranges(self.classes, self.features, rows.dtype):
                d_weight[part] += d_logits[:, part].T @ rows
        if d_bias is not None:
            d_bias += factor @ d_logits


def _blocks(weight: NDArray[Any], dtype: np.dtype[Any]) -> Iterable[tuple[slice, Array]]:
    """The weight as BLAS can read it, never converted whole."""
    return [(slice(None), weight)] if is_plain(weight, dtype) else row_blocks(weight, dtype)
