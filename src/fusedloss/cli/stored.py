"""What every array in a file shares: errors name the file, and a file that changes is refused."""

import os
from abc import abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal

from numpy.typing import NDArray

from fusedloss.evaluation.batch import Source
from fusedloss.evaluation.layout import Shape

Order = Literal["C", "F"]


class FileError(ValueError):
    """A file that cannot be used. The message names it, and the cause."""


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"{path}: {error.strerror or error}") from error
    except (ValueError, TypeError, MemoryError) as error:
        raise FileError(f"{path}: {error}") from error


class File:
    """A file as it was when first seen. None is held open, since there may be thousands."""

    def __init__(self, path: Path, argument: str) -> None:
        status = path.stat()
        self.path, self.size, self._version = path, status.st_size, _version(status)
        self.argument = argument
        """The path with the name of the array, if one was given."""

    def open(self) -> IO[bytes]:
        self.verify()
        return self.path.open("rb")

    def verify(self) -> None:
        with blaming(self.path):
            if _version(self.path.stat()) != self._version:
                raise ValueError("changed while it was being read; try again once it is complete")


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Stored(Source):
    """An array in one file or several."""

    @abstractmethod
    def locate(self, index: Shape) -> tuple[File, Shape]:
        """The file that holds an element, and its index there."""

    @abstractmethod
    def verify(self) -> None:
        """Raise an error if a file has changed since it was first seen."""


class FileArray(Stored):
    def __init__(self, file: File, shape: Shape, order: Order = "C") -> None:
        self.file, self.shape = file, shape
        self.strides = tuple(range(len(shape)))[:: -1 if order == "C" else 1]

    def __getitem__(self, index: tuple[slice, ...]) -> NDArray[Any]:
        with blaming(self.file.path):
            return self._read(index)

    @abstractmethod
    def _read(self, index: tuple[slice, ...]) -> NDArray[Any]: ...

    def release(self) -> None:
        """Let go of whatever was kept for the next read."""

    def locate(self, index: Shape) -> tuple[File, Shape]:
        return self.file, index

    def verify(self) -> None:
        self.file.verify()


def choose(name: str | None, names: Collection[str], file: File, kind: str = "array") -> str:
    """The given name if the file has it, or else the only one."""
    if not names:
        raise ValueError(f"holds no {kind}s")
    if name is None and len(names) == 1:
        return next(iter(names))
    if name is not None and name in names:
        return name
    problem = f"has no {kind} {name!r}"
    if name is None:
        problem = f"name the {kind}, as in {file.path}:NAME"
    shown = sorted(names)[:10]
    more = f" and {len(names) - len(shown)} more" if len(names) > len(shown) else ""
    raise ValueError(f"{problem}; it holds {', '.join(map(repr, shown))}{more}")
