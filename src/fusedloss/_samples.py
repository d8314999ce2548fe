"""Targets and weights, read as the kernels read them, for the tools that work in NumPy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def aligned(array: NDArray[Any], ndim: int) -> NDArray[Any]:
    """A view with `ndim` axes, of an array that lines up with the leading ones."""
    return array.reshape((array.shape + (1,) * ndim)[:ndim])


def spread(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """A view in the given shape, of an array that lines up with its leading axes."""
    return np.broadcast_to(aligned(array, len(shape)), shape)


def is_ignored(labels: NDArray[Any], ignore_index: int | None) -> NDArray[np.bool_]:
    # As a float64, or NumPy would round it to the labels' type.
    ignored: NDArray[np.bool_] = labels == np.float64(
        np.nan if ignore_index is None else ignore_index
    )
    return ignored
