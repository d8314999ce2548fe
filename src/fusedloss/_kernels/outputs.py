"""The checks of `grad_out` and `hess_out` that a plain, separate array does not need."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import BFLOAT16, as_array, is_tensor


def as_output(
    given: object, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> NDArray[Any]:
    if not (isinstance(given, np.ndarray) or is_tensor(given)):
        raise TypeError(f"{name} must be a NumPy array or a tensor, not {type(given).__name__}")
    if is_tensor(given) and given.is_neg():  # type: ignore[attr-defined]
        raise ValueError(f"{name} is a lazily negated view, which cannot be written; pass a copy")
    # An array of the wrong type must be named as such, not converted.
    output = given if isinstance(given, np.ndarray) else as_array(given, name)
    if output.shape != shape:
        raise ValueError(f"{name} has shape {output.shape}; it needs the prediction's, {shape}")
    if output.dtype != dtype:
        kind = "bfloat16" if output.dtype == BFLOAT16 else output.dtype
        raise TypeError(f"{name} is {kind}; it needs the working type, {dtype}")
    if not output.flags.writeable:
        raise ValueError(f"{name} is read-only; pass a writable array, or leave it out")
    if output.size and _may_overlap_itself(output):
        raise ValueError(f"{name} has entries that overlap in memory; pass a copy")
    return np.asarray(output)


def _may_overlap_itself(array: NDArray[Any]) -> bool:
    reach = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < reach:
            return True
        reach += stride * (length - 1)
    return False


def refuse_overlap(output: NDArray[Any], name: str, other: NDArray[Any], other_name: str) -> None:
    """For arrays whose address ranges meet. They may still interleave, as two columns do."""
    try:
        overlap = np.shares_memory(output, other, max_work=1_000_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        overlap = True
    if overlap:
        raise ValueError(
            f"{name} overlaps {other_name} in memory; pass a separate array"
            " (only grad_out may be the prediction itself)"
        )
