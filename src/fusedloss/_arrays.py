"""From any container that users hold to a NumPy array of real numbers, without a copy if possible.

Types, strides and byte order are left as they are: the kernels convert block by block.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._columnar import column_names, is_instance, mixed_columns, to_numpy
from ._errors import BadValue

Array = NDArray[np.floating[Any]]

# NumPy has no bfloat16, so its bits travel in a type of their own.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])

_COMMON_TYPES = frozenset(map(np.dtype, ("float32", "float64", "int64")))
_DLPACK_HOST_DEVICES = (1, 3, 11)  # the CPU, and memory pinned by CUDA or ROCm
_NUMPY_TYPE_NUMBERS = range(256)  # other libraries' types, such as float8, may be of kind "f" too
_FOR_TEXT_LABELS = (
    "if these are classes, name the prediction's columns, as in pandas.DataFrame(prediction,"
    " columns=classes), or map them to positions, as in"
    " [list(classes).index(label) for label in labels]"
)


def working_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type that a prediction is computed and returned in."""
    single = dtype == BFLOAT16 or (dtype.kind == "f" and dtype.itemsize <= 4)
    return np.dtype(np.float32 if single else np.float64)


def is_tensor(values: object) -> bool:
    return is_instance(values, "torch", "Tensor")


def as_array(values: Any, name: str) -> NDArray[Any]:
    """Raises an error that names the argument if the values are not real numbers on the CPU."""
    if type(values) is np.ndarray and values.dtype in _COMMON_TYPES:
        return values
    array = as_cells(values, name)
    dtype = array.dtype
    if (dtype.kind in "fiub" and dtype.num in _NUMPY_TYPE_NUMBERS) or dtype == BFLOAT16:
        return array
    if dtype.name == "bfloat16":
        return (array if dtype.isnative else array.byteswap()).view(BFLOAT16)
    if dtype.kind in "OUST":
        return _from_objects(array, name)
    raise wrong_type(name, dtype)


def as_cells(values: Any, name: str) -> NDArray[Any]:
    """The container's contents, whatever their type."""
    if type(values) in (np.ndarray, float, int):
        return np.asarray(values)
    if is_tensor(values):
        return _from_tensor(values, name)
    if isinstance(values, np.ndarray):
        if hasattr(values, "mask"):
            _refuse_masked(values, name)
        return np.asarray(values)
    if isinstance(values, list | tuple):
        return _from_list(values, name)
    return _from_container(values, name)


def wrong_type(name: str, dtype: np.dtype[Any]) -> TypeError:
    if dtype == np.dtype("V2"):
        return TypeError(
            f"{name} has type |V2, which is how NumPy loads a file of bfloat16; if that is what it"
            " holds, view it as such, with .view(ml_dtypes.bfloat16)"
        )
    return TypeError(
        f"{name} has type {dtype}, but it must hold real numbers, as integers or as floats of"
        " 16 bits or more; convert it"
    )


def as_numbers(array: NDArray[Any]) -> NDArray[Any]:
    """The array in a type that NumPy can compute with, which takes a copy of bfloat16."""
    if array.dtype != BFLOAT16:
        return array
    patterns: NDArray[Any] = array["bfloat16"].astype(np.uint32)
    patterns <<= 16
    singles: NDArray[np.float32] = patterns.view(np.float32)
    return singles


def tensor_view(tensor: Any) -> NDArray[Any]:
    """A CPU tensor's memory, out of autograd's sight."""
    torch = sys.modules["torch"]
    array: NDArray[Any] = (
        tensor.detach().resolve_neg().view(torch.int16).numpy().view(BFLOAT16)
        if tensor.dtype is torch.bfloat16
        else tensor.numpy(force=True)
    )
    return array


def _from_tensor(tensor: Any, name: str) -> NDArray[Any]:
    if not tensor.is_cpu:
        raise _not_on_cpu(name, tensor.device)
    if tensor.requires_grad:
        raise TypeError(
            f"{name} requires a gradient, which would not flow back; use the adapter in"
            " fusedloss.integrations.torch, or pass it with .detach()"
        )
    try:
        return tensor_view(tensor)
    except (TypeError, RuntimeError) as error:  # sparse, nested, quantised or float8
        raise TypeError(f"{name} must be a dense tensor of an ordinary type: {error}") from None


def _not_on_cpu(name: str, device: object) -> TypeError:
    return TypeError(f"{name} is on a GPU or other device ({device}); move it to the CPU first")


def _refuse_masked(array: NDArray[Any], name: str) -> None:
    if np.ma.is_masked(array):
        index = np.unravel_index(np.ma.getmaskarray(array).argmax(), array.shape)
        problem = "masks are not read; pass its .data, and a sample_weight of 0 for such samples"
        raise BadValue(name, tuple(map(int, index)), "masked", problem)


def _has_foreign_rows(values: Any) -> bool:
    """Whether nested lists hold containers other than plain arrays."""
    if not isinstance(values, list | tuple) or not values or isinstance(values[0], float | int):
        return False
    return _has_foreign_rows(values[0]) or any(
        hasattr(kind, "__array__") and kind is not np.ndarray and not issubclass(kind, np.generic)
        for kind in set(map(type, values))
    )


def _from_list(values: Sequence[Any], name: str) -> NDArray[Any]:
    # NumPy alone would drop the rows' masks and gaps, and fail on tensors that are not plain.
    if _has_foreign_rows(values):
        values = [as_numbers(as_array(row, f"{name}[{i}]")) for i, row in enumerate(values)]
    array = _rectangular(values, name)
    if array.dtype.kind in "US":  # one word has turned the numbers around it into text
        return np.array(values, object)
    return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array


def _from_container(values: Any, name: str) -> NDArray[Any]:
    if values is None or hasattr(type(values), "toarray"):
        kind = "None" if values is None else "sparse (use .toarray())"
        raise TypeError(f"{name} is {kind}, but it must be a dense array of numbers")
    _refuse_other_devices(values, name)
    columns = mixed_columns(values)
    if not columns:
        return _rectangular(values, name)
    if len(columns) == 1:  # which may hold text labels
        return as_cells(columns[0], name)[:, None]
    named = zip(column_names(values) or (), columns, strict=True)
    arrays = [as_array(column, f"{name}[{key!r}]") for key, column in named]
    return _rectangular(arrays, name).swapaxes(0, 1)


def _refuse_other_devices(values: Any, name: str) -> None:
    if is_instance(values, "jax.core", "Tracer"):
        raise TypeError(
            f"{name} is a JAX tracer, but the kernels are compiled code, which jit, grad and vmap"
            " cannot trace; call the loss outside them, or through jax.pure_callback, and take"
            " the gradient from value_and_grad"
        )
    if is_instance(values, "jax", "Array"):  # it may lie on several devices, which DLPack refuses
        for device in values.devices():
            if device.platform != "cpu":
                raise _not_on_cpu(name, device)
    elif hasattr(values, "__cuda_array_interface__"):
        raise _not_on_cpu(name, "CUDA")
    # Arrow's arrays are on the host, and refuse this question if they hold nulls.
    elif hasattr(values, "__dlpack_device__") and not hasattr(values, "null_count"):
        device = values.__dlpack_device__()[0]
        if device not in _DLPACK_HOST_DEVICES:
            raise _not_on_cpu(name, device)


def _rectangular(values: Any, name: str) -> NDArray[Any]:
    try:
        return np.asarray(values) if isinstance(values, list | tuple) else to_numpy(values)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None


def _from_objects(array: NDArray[Any], name: str) -> NDArray[Any]:
    """Takes numbers, missing values, and rows held one to a cell, as data frames give them."""
    cells = array.ravel().tolist()
    missing = (None, getattr(sys.modules.get("pandas"), "NA", None))
    row = None
    for i, cell in enumerate(cells):
        if isinstance(cell, str | bytes):
            index = list(map(int, np.unravel_index(i, array.shape)))
            advice = _FOR_TEXT_LABELS if name in ("target", "y") else "convert it"
            raise TypeError(
                f"{name}{index or ''} is the text {cell!r}, but it must be a number; {advice}"
            )
        if cell is missing[0] or cell is missing[1]:
            cells[i] = np.nan
        elif isinstance(cell, np.ndarray | list):
            row = cells[i] = as_numbers(as_array(cell, f"{name}[{i}]"))
    if row is not None:  # a missing row is all NaN
        gap = np.full(row.shape, np.nan, working_type(row.dtype))
        cells = [gap if isinstance(cell, float) and np.isnan(cell) else cell for cell in cells]
    try:
        numbers = np.array(cells)
        if numbers.dtype.kind == "O":
            numbers = numbers.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        if not array.ndim:  # which is what NumPy makes of a dict, a set or a generator
            kind = type(cells[0]).__name__
            raise TypeError(f"{name} must be an array or a list of numbers, not {kind}") from None
        raise TypeError(f"{name} must hold real numbers, in rows of one length: {error}") from None
    return as_array(numbers.reshape(array.shape + numbers.shape[1:]), name)
