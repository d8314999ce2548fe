"""Open the array that a command-line argument names, without loading it or running its code."""

import json
import math
import re
import zipfile
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, Literal

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from fusedloss._arrays import BFLOAT16
from fusedloss.evaluation.batching import Shape, Sliceable

SAFETENSORS_TYPES: dict[str, Any] = {
    "BOOL": "?",
    "BF16": BFLOAT16,
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
}
SAFETENSORS_LARGEST_HEADER = 100_000_000  # the format's own limit, in bytes


class FileError(ValueError):
    """A file that cannot be used. The message names it, and the cause."""


@dataclass(frozen=True)
class StoredArray:
    """An array in a file. Each slice has a map of its own, so its pages leave memory with it."""

    path: Path
    offset: int
    dtype: np.dtype[Any]
    shape: Shape
    order: Literal["C", "F"] = "C"

    def __post_init__(self) -> None:
        _require_size(self.path, self.offset + math.prod(self.shape) * self.dtype.itemsize)

    @property
    def strides(self) -> Shape:
        return self._mapped().strides

    def __getitem__(self, index: Any) -> NDArray[Any]:
        return np.asarray(self._mapped()[index])

    def _mapped(self) -> NDArray[Any]:
        if 0 in self.shape:  # an empty range cannot be mapped
            return np.empty(self.shape, self.dtype)
        return np.memmap(self.path, self.dtype, "r", self.offset, self.shape, self.order)


def open_array(argument: str) -> Sliceable:
    """Open `file.npy`, `file.safetensors:name` or `file.npz:name`."""
    path, name = _split(argument)
    try:
        match path.suffix.lower():
            case ".npy":
                return _open_npy(path, name)
            case ".safetensors":
                return _open_safetensors(path, name)
            case ".npz":
                return _load_npz(path, name)
        raise ValueError(
            "not a .npy, .safetensors or .npz file; save the array with numpy.save('x.npy', x), "
            "or tensors with safetensors.torch.save_file({'x': x}, 'x.safetensors')"
        )
    except OSError as error:
        raise FileError(f"{path}: {error.strerror or error}") from error
    except (ValueError, MemoryError) as error:
        raise FileError(f"{path}: {error}") from error


def _split(argument: str) -> tuple[Path, str | None]:
    """Split at the colon after the suffix, as paths and names may have colons too."""
    parts = re.fullmatch(r"(.*?\.(?:safetensors|npz|npy)):(.*)", argument, re.IGNORECASE)
    if parts is None or Path(argument).exists():
        return Path(argument), None
    return Path(parts[1]), parts[2] or None


def _open_npy(path: Path, name: str | None) -> StoredArray:
    if name is not None:
        raise ValueError(f"a .npy file holds one array, with no name; leave out ':{name}'")
    with path.open("rb") as file:
        shape, order, dtype = _read_npy_header(file)
        return StoredArray(path, file.tell(), dtype, shape, order)


def _read_npy_header(file: IO[bytes]) -> tuple[Shape, Literal["C", "F"], np.dtype[Any]]:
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
            "save numbers, as in numpy.save('x.npy', x.astype(float))"
        )
    elif dtype.kind not in "fiub":
        kind = "text" if dtype.kind in "US" else dtype
        raise ValueError(f"holds {kind}; save real numbers, with each label as its class's index")
    return _sizes(shape), "F" if is_fortran else "C", dtype


def _load_npz(path: Path, name: str | None) -> NDArray[Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.removesuffix(".npy"): member for member in archive.namelist()}
            member = members[_choose(name, members, path)]
            with archive.open(member) as file:
                *_, dtype = _read_npy_header(file)
                file.seek(0)
                return npy.read_array(file, allow_pickle=False).view(dtype)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"truncated, damaged or not in the .npz format ({error})") from error


def _open_safetensors(path: Path, name: str | None) -> StoredArray:
    """Read the header here: the safetensors library has no bfloat16 for NumPy, and no offsets."""
    with path.open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        if header_size > SAFETENSORS_LARGEST_HEADER:
            raise ValueError("not in the safetensors format")
        _require_size(path, 8 + header_size)
        header = file.read(header_size)
    try:
        tensors = {
            key: (str(entry["dtype"]), _sizes(entry["shape"]), _sizes(entry["data_offsets"]))
            for key, entry in json.loads(header).items()
            if key != "__metadata__"
        }
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ValueError(f"the safetensors header is damaged ({error})") from error
    name = _choose(name, tensors, path)
    kind, shape, offsets = tensors[name]
    if kind not in SAFETENSORS_TYPES:
        raise ValueError(f"{name!r} has type {kind}; save it as F32, F16 or BF16")
    dtype = np.dtype(SAFETENSORS_TYPES[kind])
    if len(offsets) != 2 or offsets[1] - offsets[0] != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"the header's offsets for {name!r} do not fit {kind} of shape {shape}")
    return StoredArray(path, 8 + header_size + offsets[0], dtype, shape)


def _sizes(values: Collection[Any]) -> tuple[int, ...]:
    if not all(isinstance(value, int) and value >= 0 for value in values):
        raise ValueError(f"{values} are not sizes")
    return tuple(values)


def _choose(name: str | None, names: Collection[str], path: Path) -> str:
    if not names:
        raise ValueError("holds no arrays")
    if name is None and len(names) == 1:
        return next(iter(names))
    if name is not None and name in names:
        return name
    problem = f"name an array, as in {path}:NAME" if name is None else f"has no array {name!r}"
    shown = sorted(names)[:10]
    more = f" and {len(names) - len(shown)} more" if len(names) > len(shown) else ""
    raise ValueError(f"{problem}; it holds {', '.join(map(repr, shown))}{more}")


def _require_size(path: Path, needed: int) -> None:
    size = path.stat().st_size
    if size < needed:
        raise ValueError(f"truncated: it has {size:,} bytes, and needs {needed:,}")
