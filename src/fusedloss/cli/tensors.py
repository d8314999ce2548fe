"""The formats whose arrays lie in a file as they would in memory: .npy, .safetensors and .npz."""

import json
import math
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from fusedloss._arrays import BFLOAT16
from fusedloss.cli.stored import File, FileArray, Order, choose
from fusedloss.evaluation.layout import Shape

SAFETENSORS_TYPES: dict[str, Any] = {
    "BOOL": "?",
    "BF16": BFLOAT16,
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
}
SAFETENSORS_LARGEST_HEADER = 100_000_000  # the format's own limit, in bytes


class MappedArray(FileArray):
    """Each slice has a map of its own, so its pages leave memory with it."""

    def __init__(
        self, file: File, offset: int, dtype: np.dtype[Any], shape: Shape, order: Order = "C"
    ) -> None:
        _require_size(file, offset + math.prod(shape) * dtype.itemsize)
        super().__init__(file, shape, order)
        self._form = dtype, offset, order

    def _read(self, index: tuple[slice, ...]) -> NDArray[Any]:
        dtype, offset, order = self._form
        if 0 in self.shape or not dtype.itemsize:  # an empty range cannot be mapped
            return np.asarray(np.broadcast_to(np.zeros((), dtype), self.shape)[index])
        with self.file.open() as stream:
            return np.asarray(np.memmap(stream, dtype, "r", offset, self.shape, order)[index])


class ArchivedArray(FileArray):
    """An array of an .npz file, which is loaded whole when a part of it is first needed."""

    def __init__(self, file: File, name: str | None) -> None:
        self._array: NDArray[Any] | None = None
        with _opened_member(file, name) as member:
            shape, order, self._dtype = _read_npy_header(member)
        super().__init__(file, shape, order)
        self._name = name

    def _read(self, index: tuple[slice, ...]) -> NDArray[Any]:
        if self._array is None:
            with _opened_member(self.file, self._name) as member:
                self._array = npy.read_array(member, allow_pickle=False).view(self._dtype)
        return np.asarray(self._array[index])

    def release(self) -> None:
        self._array = None


@contextmanager
def _opened_member(file: File, name: str | None) -> Iterator[IO[bytes]]:
    try:
        with file.open() as stream, zipfile.ZipFile(stream) as archive:
            members = {member.removesuffix(".npy"): member for member in archive.namelist()}
            with archive.open(members[choose(name, members, file)]) as member:
                yield member
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"truncated, damaged or not in the .npz format ({error})") from error


def open_npy(file: File, name: str | None) -> MappedArray:
    if name is not None:
        raise ValueError(f"a .npy file holds one array, with no name; leave out ':{name}'")
    with file.open() as stream:
        shape, order, dtype = _read_npy_header(stream)
        return MappedArray(file, stream.tell(), dtype, shape, order)


def _read_npy_header(file: IO[bytes]) -> tuple[Shape, Order, np.dtype[Any]]:
    try:
        version = npy.read_magic(file)
        read = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        shape, is_fortran, dtype = read(file)
    except (ValueError, SyntaxError, TokenError) as error:
        raise ValueError(f"truncated, or not in the .npy format ({error})") from error
    if dtype == "V2":  # how NumPy saves bfloat16, for which the format has no name
        dtype = BFLOAT16
    elif dtype.hasobject:
        raise ValueError(
            "holds pickled Python objects, which are never loaded; "
            "save numbers or text, as in numpy.save('x.npy', x.astype(float)) or x.astype(str)"
        )
    elif dtype.kind not in "fiubUS":
        raise ValueError(f"holds {dtype}; save real numbers, or keys as text")
    return _sizes(shape), "F" if is_fortran else "C", dtype


def open_safetensors(file: File, name: str | None) -> MappedArray:
    """Read the header here: the safetensors library has no bfloat16 for NumPy, and no offsets."""
    with file.open() as stream:
        header_size = int.from_bytes(stream.read(8), "little")
        if header_size > SAFETENSORS_LARGEST_HEADER:
            raise ValueError("not in the safetensors format")
        _require_size(file, 8 + header_size)
        header = stream.read(header_size)
    try:
        tensors = {
            key: (str(entry["dtype"]), _sizes(entry["shape"]), _sizes(entry["data_offsets"]))
            for key, entry in json.loads(header).items()
            if key != "__metadata__"
        }
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ValueError(f"the safetensors header is damaged ({error})") from error
    name = choose(name, tensors, file)
    kind, shape, offsets = tensors[name]
    if kind not in SAFETENSORS_TYPES:
        raise ValueError(f"{name!r} has type {kind}; save it as F32, F16 or BF16")
    dtype = np.dtype(SAFETENSORS_TYPES[kind])
    if len(offsets) != 2 or offsets[1] - offsets[0] != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"the header's offsets for {name!r} do not fit {kind} of shape {shape}")
    return MappedArray(file, 8 + header_size + offsets[0], dtype, shape)


def _sizes(values: Collection[Any]) -> tuple[int, ...]:
    if not all(isinstance(value, int) and value >= 0 for value in values):
        raise ValueError(f"{values} are not sizes")
    return tuple(values)


def _require_size(file: File, needed: int) -> None:
    if file.size < needed:
        raise ValueError(f"truncated: it has {file.size:,} bytes, and needs {needed:,}")
