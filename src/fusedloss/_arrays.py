"""From any container that users hold to a NumPy array of real numbers, without a copy if possible.

Types, strides and byte order are left as they are: the kernels convert block by block.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]

# NumPy has no bfloat16, so its bits travel in a type of their own.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])

_DLPACK_HOST_DEVICES = (1, 3, 11)  # the CPU, and memory pinned by CUDA or ROCm


def working_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type that a prediction is computed and returned in."""
    single = dtype == BFLOAT16 or (dtype.kind == "f" and dtype.itemsize <= 4)
    return np.dtype(np.float32 if single else np.float64)


def is_tensor(values: object) -> bool:
    torch = sys.modules.get("torch")  # whoever holds a tensor has imported it
    return torch is not None and isinstance(values, torch.Tensor)


def as_array(values: Any, name: str) -> NDArray[Any]:
    """Raises an error that names the argument if the values are not real numbers on the CPU."""
    if is_tensor(values):
        array = _from_tensor(values, name)
    elif isinstance(values, np.ndarray):
        if hasattr(values, "mask"):
            _refuse_masked(values, name)
        array = np.asarray(values)
    else:
        array = _from_container(values, name)

    if array.dtype.kind in "fiub" or array.dtype == BFLOAT16:
        return array
    if array.dtype.name == "bfloat16":
        return array.view(BFLOAT16)
    if array.dtype.kind in "OUST":
        return _from_objects(array, name)
    raise TypeError(f"{name} has type {array.dtype}, but it must hold real numbers; convert it")


def as_numbers(array: NDArray[Any]) -> NDArray[Any]:
    """The array in a type that NumPy can compute with, which takes a copy of bfloat16."""
    if array.dtype != BFLOAT16:
        return array
    patterns: NDArray[Any] = array["bfloat16"].astype(np.uint32)
    patterns <<= 16
    singles: NDArray[np.float32] = patterns.view(np.float32)
    return singles


def _from_tensor(tensor: Any, name: str) -> NDArray[Any]:
    torch = sys.modules["torch"]
    if not tensor.is_cpu:
        raise _not_on_cpu(name, tensor.device)
    if tensor.requires_grad:
        raise TypeError(
            f"{name} requires a gradient, which would not flow back; use the adapter in"
            " fusedloss.integrations.torch, or pass it with .detach()"
        )
    array: NDArray[Any] = (
        tensor.resolve_neg().view(torch.int16).numpy().view(BFLOAT16)
        if tensor.dtype == torch.bfloat16
        else tensor.numpy(force=True)
    )
    return array


def _not_on_cpu(name: str, device: object) -> TypeError:
    return TypeError(f"{name} is on a GPU or other device ({device}); move it to the CPU first")


def _refuse_masked(array: NDArray[Any], name: str) -> None:
    if np.ma.is_masked(array):
        index = np.unravel_index(np.ma.getmaskarray(array).argmax(), array.shape)
        raise ValueError(
            f"{name}{list(map(int, index))} is masked; pass its .data, with a sample_weight of 0"
            " for the masked samples"
        )


def _is_nullable_frame(values: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return (
        pandas is not None
        and isinstance(values, pandas.DataFrame)
        and any(hasattr(dtype, "numpy_dtype") for dtype in values.dtypes)
        and all(dtype.kind in "fiub" for dtype in values.dtypes)
    )


def _from_container(values: Any, name: str) -> NDArray[Any]:
    if values is None or hasattr(values, "toarray"):
        kind = "None" if values is None else "sparse (use .toarray())"
        raise TypeError(f"{name} is {kind}, but it must be a dense array of numbers")
    if hasattr(values, "__cuda_array_interface__"):
        raise _not_on_cpu(name, "CUDA")
    # Arrow's arrays are on the host, and refuse this question if they hold nulls.
    if hasattr(values, "__dlpack_device__") and not hasattr(values, "null_count"):
        device = values.__dlpack_device__()[0]
        if device not in _DLPACK_HOST_DEVICES:
            raise _not_on_cpu(name, device)
    if _is_nullable_frame(values):  # NumPy would be handed objects
        types = [getattr(dtype, "numpy_dtype", dtype) for dtype in values.dtypes]
        values = values.to_numpy(working_type(np.result_type(*types)), na_value=np.nan)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None
    if isinstance(values, list | tuple) and array.dtype.kind == "f":
        return array.astype(np.float64, copy=False)
    return array


def _from_objects(array: NDArray[Any], name: str) -> NDArray[Any]:
    """Takes numbers, missing values, and rows held one to a cell, as data frames give them."""
    cells = array.ravel().tolist()
    missing = (None, getattr(sys.modules.get("pandas"), "NA", None))
    for i, cell in enumerate(cells):
        if isinstance(cell, str | bytes):
            index = list(map(int, np.unravel_index(i, array.shape)))
            raise TypeError(
                f"{name}{index or ''} is the text {cell!r}, but it must be a number; map labels to"
                " the order of the prediction's columns, as in"
                " [list(classes).index(label) for label in labels]"
            )
        if cell is missing[0] or cell is missing[1]:
            cells[i] = np.nan
    try:
        numbers = np.array(cells)
        if numbers.dtype.kind == "O":
            numbers = numbers.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers, in rows of one length: {error}") from None
    return as_array(numbers.reshape(array.shape + numbers.shape[1:]), name)
