"""Keys of groups and ids of clusters: integers or text, numbered as they come."""

import math
import sys
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusedloss._arrays import as_array, as_numbers, is_tensor
from fusedloss.evaluation.numbering import Numbering

MISSING = -1


def as_keys(values: Any, name: str) -> NDArray[Any]:
    """An array of numbers, text or objects, in which None and NaN are missing."""
    if is_tensor(values):
        return as_numbers(as_array(values, name))
    if hasattr(values, "mask") and isinstance(values, np.ndarray) and np.ma.is_masked(values):
        return np.where(np.ma.getmaskarray(values), np.array(None), np.asarray(values))
    if hasattr(values, "to_pylist") and getattr(values, "null_count", False):
        return np.array(values.to_pylist(), object)
    keys = np.asarray(values)
    # Beside a missing key, NumPy would round large integers to floats, or spell NaN as text.
    if keys.dtype.kind in "fUS" and not isinstance(values, np.ndarray):
        keys = np.array(values.to_list() if hasattr(values, "to_list") else values, object)
    if keys.dtype.kind not in "biufUSTO":
        raise _not_a_key(name, f"has type {keys.dtype}")
    return keys


class Keys:
    """The distinct keys of an argument, numbered from 0."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._integers = Numbering()
        self._integer_type = np.dtype(np.int64)
        self._texts: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._integers) + len(self._texts)

    def values(self) -> NDArray[Any]:
        """The keys, each at its number."""
        if self._texts:
            return np.array(list(self._texts), object)
        return self._integers.keys().astype(self._integer_type)

    def number(self, keys: NDArray[Any]) -> NDArray[np.intp]:
        """The number of each key, or MISSING."""
        keys, kind = keys.ravel(), keys.dtype.kind
        if kind in "biu":
            return self._number_integers(keys)
        if kind == "f":
            numbers, known = np.full(keys.size, MISSING, np.intp), ~np.isnan(keys)
            keys = keys[known].astype(np.float64)
            if (odd := keys[(np.trunc(keys) != keys) | (abs(keys) >= 2**63)]).size:
                raise _not_a_key(self._name, f"holds {odd[0]}")
            numbers[known] = self._number_integers(keys.astype(np.int64))
            return numbers
        cells = keys.tolist()
        try:
            return np.fromiter(map(self._texts.__getitem__, cells), np.intp, len(cells))
        except KeyError:
            found = self._number_objects(set(cells).difference(self._texts))
            return np.fromiter(map(self._texts.get, cells, map(found.get, cells)), np.intp)

    def _number_integers(self, keys: NDArray[Any]) -> NDArray[np.intp]:
        if keys.size and self._texts:
            raise self._mixture()
        if keys.dtype.name in ("bool", "uint64"):
            self._integer_type = np.dtype(keys.dtype.name)
        return self._integers.number(np.require(keys, np.int64, ["C", "A"]))

    def _number_objects(self, cells: set[Any]) -> dict[Any, int]:
        """Number keys that are not known texts."""
        absent = type(getattr(sys.modules.get("pandas"), "NA", None))
        found, integers, texts = {}, [], []
        for cell in cells:
            if isinstance(cell, str | bytes):
                texts.append(cell)
            elif (
                cell is None
                or isinstance(cell, absent)
                or (isinstance(cell, Real) and cell != cell)
            ):
                found[cell] = MISSING
            elif _is_integer(cell):
                integers.append(int(cell))
            else:
                raise _not_a_key(self._name, f"holds {cell!r}")
        if texts and (integers or len(self._integers)):
            raise self._mixture()
        # Sorted, as a set's order differs between runs, and sums would then round differently.
        for cell in sorted(texts, key=_text):
            found[cell] = self._texts.setdefault(_text(cell), len(self._texts))
        if integers:
            integers.sort()
            kind = np.uint64 if integers[-1] >= 2**63 else np.int64
            numbers = self._number_integers(np.array(integers, object).astype(kind))
            found.update(zip(integers, numbers.tolist(), strict=True))
        return found

    def _mixture(self) -> TypeError:
        return TypeError(f"{self._name} holds both text and integers; convert one to the other")


def _is_integer(cell: Any) -> bool:
    is_number = isinstance(cell, Real | np.bool_)
    return is_number and math.isfinite(cell) and cell % 1 == 0 and -(2**63) <= int(cell) < 2**64


def _text(cell: str | bytes) -> str:
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)


def _not_a_key(name: str, problem: str) -> TypeError:
    return TypeError(
        f"{name} {problem}, but it must hold integers or text; put measurements in bins with"
        " numpy.digitize, and convert dates with .astype(str)"
    )
