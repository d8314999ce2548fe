"""Arrays made of other stored arrays: shards joined, and positions shifted."""

import bisect
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusedloss._arrays import as_numbers
from fusedloss.cli.stored import File, FileArray, FileError, Stored
from fusedloss.evaluation.batch import Batch
from fusedloss.evaluation.layout import Shape


class Shards(Stored):
    """Files joined along the first axis."""

    def __init__(self, parts: Sequence[FileArray]) -> None:
        self._files = [part.file for part in parts]
        self._parts = [part for part in parts if part.shape[:1] != (0,)] or parts[:1]
        first = self._parts[0]
        for part in self._parts:
            if not part.shape or part.shape[1:] != first.shape[1:]:
                raise FileError(
                    f"{part.file.path}: has shape {part.shape}, which cannot be joined along the"
                    f" first axis to the {first.shape} of {first.file.path}"
                )
        *self.seams, length = itertools.accumulate((p.shape[0] for p in self._parts), initial=0)
        self.shape, self.strides = (length, *first.shape[1:]), first.strides
        self.column_names = first.column_names

    def __getitem__(self, index: tuple[slice, ...]) -> NDArray[Any]:
        start, stop, _ = index[0].indices(self.shape[0])
        pieces = []
        for i in range(self._part_at(start), self._part_at(max(stop - 1, start)) + 1):
            part, offset = self._parts[i], self.seams[i]
            pieces.append(part[(slice(max(start - offset, 0), stop - offset), *index[1:])])
            if stop - offset >= part.shape[0]:
                part.release()
                if stop - start > part.shape[0]:  # a map holds its file open, and there may be many
                    pieces[-1] = pieces[-1].copy()
        if len(pieces) == 1:
            return pieces[0]
        if len({piece.dtype for piece in pieces}) > 1:
            pieces = list(map(as_numbers, pieces))
            if len({piece.dtype.kind for piece in pieces}) > 1:  # lest integers be rounded or spelt
                pieces = [piece.astype(object) for piece in pieces]
        return np.concatenate(pieces)

    def _part_at(self, row: int) -> int:
        return bisect.bisect_right(self.seams, row) - 1

    def locate(self, index: Shape) -> tuple[File, Shape]:
        i = self._part_at(index[0])
        return self._parts[i].locate((index[0] - self.seams[i], *index[1:]))

    def verify(self) -> None:
        for file in self._files:
            file.verify()


class Trimmed(Stored):
    """An array without the last position of an axis, or with `skipped=1` without the first."""

    def __init__(self, whole: Stored, axis: int, skipped: int) -> None:
        self._whole, self._axis, self._skipped = whole, axis, skipped
        self.shape = self._with(whole.shape, max(whole.shape[axis] - 1, 0))
        self.strides, self.column_names = whole.strides, whole.column_names
        self.seams = [seam for seam in whole.seams if seam < self.shape[0]]
        if axis == 1 and whole.column_names:
            self.column_names = None  # the columns are positions, and their names no longer match

    def _with(self, entries: tuple[Any, ...], entry: object) -> tuple[Any, ...]:
        return *entries[: self._axis], entry, *entries[self._axis + 1 :]

    def __getitem__(self, index: tuple[slice, ...]) -> NDArray[Any]:
        start, stop, _ = index[self._axis].indices(self.shape[self._axis])
        return self._whole[self._with(index, slice(start + self._skipped, stop + self._skipped))]

    def locate(self, index: Shape) -> tuple[File, Shape]:
        return self._whole.locate(self._with(index, index[self._axis] + self._skipped))

    def verify(self) -> None:
        self._whole.verify()


def shifted(data: Batch) -> dict[str, Stored]:
    """Pair each position of the last sample axis with the next one's target, weight and keys."""
    axes = data.layout.axes
    along = [axis for axis in axes["target"] if axis is not None] or data.layout.samples
    if not along:
        raise ValueError("--shift needs an axis of positions, but there is only one sample")
    return {
        name: Trimmed(array, axes[name].index(along[-1]), name not in ("prediction", "a", "b"))
        if along[-1] in axes[name]
        else array
        for name, array in data.arrays.items()
    }
