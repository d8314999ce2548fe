"""Feed any summary from arrays, memory maps, files or Dask arrays, a batch at a time."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np

from fusedloss._arrays import as_array, as_cells
from fusedloss._columnar import Names, column_names
from fusedloss.evaluation.batch import BLOCK_SAMPLES, Batch, Source
from fusedloss.evaluation.keys import as_keys
from fusedloss.losses import Loss
from fusedloss.losses.checks import check_loss

BATCH_SIZE = 2**24  # elements: milliseconds of work, so that Ctrl-C is prompt and Python is noise
FILE_BATCH_SIZE = 2**22  # fewer, since what is read from a file stays in memory for that long

_KEYS = ("by", "cluster")
_OPTIONAL = ("sample_weight", *_KEYS)


class Summary(ABC):
    """A small value that stands for all the batches that it has seen."""

    @abstractmethod
    def update(self, batch: Batch) -> None: ...

    @abstractmethod
    def merge(self, other: Self) -> None:
        """Add all that `other` has seen, leaving `other` as it is."""

    def end_entries(self) -> None:  # noqa: B027
        """Learn that no entry of the first axis that has come in parts has any more to come."""


class Several(Summary):
    """Summaries that share one pass over the data."""

    def __init__(self, *parts: Summary) -> None:
        self.parts = parts

    def update(self, batch: Batch) -> None:
        for part in self.parts:
            part.update(batch)

    def merge(self, other: Self) -> None:
        for ours, theirs in zip(self.parts, other.parts, strict=True):
            ours.merge(theirs)

    def end_entries(self) -> None:
        for part in self.parts:
            part.end_entries()


S = TypeVar("S", bound=Summary)


def data_set(loss: Loss, **given: Any) -> Batch:
    """A tool's arguments, the prediction first, as one batch. Nothing lazy is read."""
    check_loss(loss)
    arrays: dict[str, Any] = {}
    names: dict[str, Names] = {}
    for name, values in given.items():
        if values is None and name in _OPTIONAL:
            continue
        arrays[name] = _convert(values, name, may_be_text=name == "target" and bool(names))
        if name not in _KEYS and (columns := column_names(values)) is not None:
            names[name] = columns
    return Batch(loss, arrays, names)


def summarize(make: Callable[[], S], data: Batch, progress: bool = False) -> S:
    """Return a new summary of the data."""
    lazy = [array for array in data.arrays.values() if not isinstance(array, np.ndarray)]
    if not all(isinstance(array, Source) for array in lazy):
        from fusedloss.evaluation import on_dask

        return on_dask.summarize(make, data, progress)
    summary = make()
    is_plain = data.arrays.keys() <= {"prediction", "target", "sample_weight"}
    if is_plain and not (lazy or progress) and 0 < data.prediction.size <= BATCH_SIZE:
        summary.update(data)  # the loss checks these shapes itself, and sooner
        return summary

    samples = (FILE_BATCH_SIZE if lazy else BATCH_SIZE) // data.row_size
    if lazy:
        samples = min(samples, BLOCK_SAMPLES)
    regions, count = data.regions(samples)
    if progress:
        from tqdm.auto import tqdm

        regions = tqdm(regions, total=count, unit="batch", leave=False)
    for region in regions:
        batch = data.cut(region)
        summary.update(batch)
        if batch.ends_entries:
            summary.end_entries()
        del batch  # before the next is read
    return summary


def _convert(values: Any, name: str, may_be_text: bool) -> Any:
    if type(values) is not np.ndarray:
        if isinstance(values, Source):
            return values
        dask = sys.modules.get("dask")  # whoever holds a Dask array has imported it
        if dask and dask.is_dask_collection(values):
            from fusedloss.evaluation import on_dask

            return on_dask.with_known_chunks(values, name)
    if name in _KEYS:
        return as_keys(values, name)
    if may_be_text:
        values = as_cells(values, name)
        if values.dtype.kind in "OUST" and any(isinstance(x, str | bytes) for x in values.flat):
            return values  # labels, which each batch matches to the columns' names
    return as_array(values, name)
