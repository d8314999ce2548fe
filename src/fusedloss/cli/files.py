"""Open the array that a command-line argument names, without loading it or running its code."""

import glob
import re
from collections.abc import Callable
from pathlib import Path

from fusedloss.cli import tensors
from fusedloss.cli.stored import File, FileArray, FileError, Stored, blaming
from fusedloss.cli.views import Shards


def open_array(argument: str) -> Stored:
    """Open a file, or the files that match a pattern, perhaps followed by `:name`."""
    path, name = _split(argument)
    if Path(path).exists() or glob.escape(path) == path:
        return _open_file(Path(path), name)
    matches = sorted(glob.glob(path, recursive=True), key=_natural_order)
    if not matches:
        raise FileError(f"{path}: no file matches this pattern")
    return Shards([_open_file(Path(match), name) for match in matches])


def _split(argument: str) -> tuple[str, str | None]:
    """Split at the colon after the suffix, as paths and names may have colons too."""
    pattern = r"(.*?\.(?:safetensors|npz|npy|parquet|csv|pth?)):(.*)"
    parts = re.fullmatch(pattern, argument, re.IGNORECASE | re.DOTALL)
    if parts is None or Path(argument).exists():
        return argument, None
    return parts[1], parts[2] or None


def _natural_order(path: str) -> tuple[list[str | int], str]:
    """2 comes before 10."""
    parts = re.split(r"(\d+)", path)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], path


def _open_file(path: Path, name: str | None) -> FileArray:
    reader: Callable[[File, str | None], FileArray]
    with blaming(path):
        match path.suffix.lower():
            case ".npy":
                reader = tensors.open_npy
            case ".safetensors":
                reader = tensors.open_safetensors
            case ".npz":
                reader = tensors.ArchivedArray
            case ".parquet":
                reader = _open_parquet
            case suffix:
                raise ValueError(
                    f"not a .npy, .safetensors, .npz or .parquet file; {_conversion(path, suffix)}"
                )
        return reader(File(path, f"{path}:{name}" if name else str(path)), name)


def _open_parquet(file: File, name: str | None) -> FileArray:
    try:
        from fusedloss.cli.parquet import ParquetColumns
    except ModuleNotFoundError as error:
        raise ValueError("reading Parquet needs pyarrow; install it (the `cli` extra)") from error
    return ParquetColumns(file, name)


def _conversion(path: Path, suffix: str) -> str:
    if suffix == ".csv":
        return (
            f"convert it with pandas.read_csv({str(path)!r}).to_parquet('x.parquet'), or save an"
            " array with numpy.save('x.npy', x)"
        )
    if suffix in (".pt", ".pth"):
        return (
            f"convert it with numpy.save('x.npy', torch.load({str(path)!r}).float().detach()),"
            " or a dict of tensors with safetensors.torch.save_file(tensors, 'x.safetensors')"
        )
    return "save the array with numpy.save('x.npy', x)"
