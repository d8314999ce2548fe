"""Checks and views of the arrays that a linear layer is given."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import Array, as_array, as_numbers
from .._errors import BadValue

Vector = NDArray[np.float64]

BLOCK_BYTES = 1 << 22  # long enough for BLAS, and short enough to stay in the last-level cache


def finite_float64(values: object, name: str) -> Vector:
    array = as_numbers(as_array(values, name)).astype(np.float64, copy=False)
    require_finite(array, name)
    return array


def require_finite(array: NDArray[Any], name: str, first_row: int = 0) -> None:
    finite = np.isfinite(array)
    if not finite.all():
        index = [int(i) for i in np.unravel_index(finite.argmin(), array.shape)]
        value = array[tuple(index)]
        if first_row:
            index[0] += first_row
        raise not_finite(name, tuple(index), value)


def not_finite(name: str, index: tuple[int, ...], value: float) -> BadValue:
    return BadValue(name, index, value, "it must be finite; fill in or drop such values")


def is_plain(matrix: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    """Whether products can read the matrix where it lies: its rows or columns are contiguous."""
    return matrix.dtype == dtype and matrix.flags.aligned and matrix.itemsize in matrix.strides


def row_ranges(rows: int, width: int, dtype: np.dtype[Any]) -> Iterator[slice]:
    step = max(16, BLOCK_BYTES // (max(width, 1) * dtype.itemsize))
    return (slice(start, start + step) for start in range(0, rows, step))


def row_blocks(
    matrix: NDArray[Any], dtype: np.dtype[Any], outputs: int = 0
) -> Iterator[tuple[slice, Array]]:
    """The matrix, a block at a time in the given type, leaving room for `outputs` for each row."""
    for rows in row_ranges(len(matrix), matrix.shape[1] + outputs, dtype):
        block = as_numbers(matrix[rows])
        yield rows, block if is_plain(block, dtype) else block.astype(dtype)


def stand_in(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Scores that take no memory, against which a loss can check its targets."""
    return np.broadcast_to(np.zeros((), dtype), shape)
