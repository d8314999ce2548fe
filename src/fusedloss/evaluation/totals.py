"""The sums that any split of a data set adds up to, for all of it or for each key."""

import copy
import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fusedloss._kernels.faults import weights_out_of_range
from fusedloss._kernels.results import PerSample
from fusedloss._kernels.sums import Table
from fusedloss._kernels.tallies import columns_of
from fusedloss._samples import aligned
from fusedloss.evaluation.batch import Batch
from fusedloss.evaluation.driver import Summary
from fusedloss.evaluation.keys import MISSING, Keys, as_keys
from fusedloss.evaluation.numbering import Numbering
from fusedloss.losses import Loss

Numbers = NDArray[np.intp]


class Result(NamedTuple):
    """A loss over a whole data set. A field with no meaning for that loss is None."""

    mean: float
    """`sum / weight`, or NaN if nothing counted."""
    sum: float
    """The sum of the weighted losses."""
    weight: float
    """The mean's denominator."""
    count: int  # type: ignore[assignment]  # hides tuple.count
    """The number of samples that were not ignored and had a weight above 0."""
    accuracy: float | None
    """The share of samples classified right, weighted by `sample_weight` alone."""
    perplexity: float | None
    """`exp(mean)`, where the loss is a plain cross-entropy over classes."""
    stderr: float = math.nan
    """The standard error of the mean, or NaN with fewer than two units."""
    units: int = 0
    """How many independent units `stderr` rests on: entries of the first axis, or clusters."""


class Groups(NamedTuple):
    """The keys in order, and an array for each field of their `Result`."""

    key: NDArray[Any]
    mean: NDArray[np.float64]
    sum: NDArray[np.float64]
    weight: NDArray[np.float64]
    count: NDArray[np.int64]  # type: ignore[assignment]  # hides tuple.count
    accuracy: NDArray[np.float64] | None
    perplexity: NDArray[np.float64] | None
    stderr: NDArray[np.float64]
    units: NDArray[np.int64]


class OpenUnits:
    """The sums of units that may yet grow: one for each pair of a group and an id."""

    def __init__(self) -> None:
        self.ids = Keys("cluster")
        self.pairs = Numbering()
        self.table = Table()

    def number(self, groups: Numbers, ids: Numbers) -> Numbers:
        # A missing key or id makes a pair too. Its samples do not count, so it is never a unit.
        numbers = self.pairs.number((groups.clip(0).astype(np.int64) << 32 | ids.clip(0)).ravel())
        self.table.grow(len(self.pairs))
        return numbers

    def split(self) -> tuple[Numbers, Numbers]:
        """The group and the id of each unit."""
        groups, ids = np.divmod(self.pairs.keys(), 2**32)
        return groups.astype(np.intp), ids.astype(np.intp)


class Totals(Summary):
    """Sums for the whole data set, or with `grouped` for each key of `by`."""

    def __init__(self, grouped: bool = False) -> None:
        self._keys = Keys("by") if grouped else None
        self._table = Table(0 if grouped else 1)
        self._open: OpenUnits | None = None
        self._is_clustered: bool | None = None  # until the first batch

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "errors" in state:  # version 0.1 kept five sums, their rounding errors, and no moments
            old, state = state, vars(Totals())
            for sums in (old["sums"], old["errors"]):
                state["_table"].add_tally(*sums, None)
        vars(self).update(state)

    def update(self, batch: Batch) -> None:
        self._is_clustered = "cluster" in batch.arrays
        if self._keys is None and not self._is_clustered and self._add_tally(batch):
            return
        for block in batch.blocks():
            self.add(block, block.per_sample())
        if batch.has_whole_entries:
            self.end_entries()

    def _add_tally(self, batch: Batch) -> bool:
        """Where each sample is a unit, the loss's kernel finds all the sums in its own pass."""
        if not batch.has_whole_entries or math.prod(batch.shape[1:]) != 1:
            return False
        tally = batch.call(batch.loss.tally, threads=batch.threads)
        if tally.count and not 1e-100 < tally.denominator < 1e100:  # its squares are out of range
            return False
        self._table.add_tally(*tally)
        return True

    def add(self, block: Batch, samples: PerSample) -> None:
        """Add a block, given the losses of its samples."""
        self._is_clustered = "cluster" in block.arrays
        if not samples.loss.size:
            return
        shape = block.shape or (1,)
        columns = columns_of(samples, shape[0])
        has_whole_units = block.has_whole_entries and not self._is_clustered
        if self._keys is None and has_whole_units:
            return self._table.add_entries(None, columns, block.threads)

        groups = np.zeros((1,) * len(shape), np.intp)
        if self._keys is not None:
            groups = _number(self._keys, "by", block, samples)
            self._table.grow(len(self._keys))
        entries = (shape[0],) + (1,) * (len(shape) - 1)
        is_by_entry = math.prod(groups.shape[1:]) == 1
        groups = np.broadcast_to(groups, entries if is_by_entry else shape)
        table = self._table
        if not has_whole_units:
            units = self._open = self._open or OpenUnits()
            if self._is_clustered:
                ids = _number(units.ids, "cluster", block, samples)
            else:
                ids = units.ids.number(block.origin[0] + np.arange(shape[0])).reshape(entries)
            groups, table = units.number(groups, ids), units.table
        if is_by_entry:
            table.add_entries(groups.ravel(), columns, block.threads)
        else:
            table.add_samples_to(groups.ravel(), columns)

    def end_entries(self) -> None:
        if self._open and not self._is_clustered:
            self._table, self._open = self._closed(self._table), None

    def _closed(self, table: Table) -> Table:
        if self._open:
            table.add_units(self._open.split()[0], self._open.table)
        return table

    def merge(self, other: Self) -> None:
        if {self._is_clustered, other._is_clustered} == {True, False}:
            raise ValueError("some batches have a cluster and some do not; give it for all or none")
        groups = None
        if self._keys is not None and other._keys is not None:
            groups = self._keys.number(other._keys.values())
            self._table.grow(len(self._keys))
        if other._open and len(other._open.ids):
            units = self._open = self._open or OpenUnits()
            their_groups, their_ids = other._open.split()
            ids = units.ids.number(other._open.ids.values())[their_ids]
            if groups is not None and groups.size:
                their_groups = groups[their_groups]
            units.table.merge(other._open.table, units.number(their_groups, ids))
        self._table.merge(other._table, groups)
        if other._is_clustered is not None:
            self._is_clustered = other._is_clustered

    def _final(self) -> Table:
        return self._closed(copy.copy(self._table)) if self._open else self._table

    def result(self, loss: Loss) -> Result:
        mean, total, weight, count, *rest, stderr, units, sample_weight = self._final().result()
        if math.inf in (weight, sample_weight):
            raise weights_out_of_range(math.inf)
        if math.isnan(stderr):
            stderr = math.nan  # the one object, so that results on a single unit can be equal
        units = 0 if math.isnan(units) else units
        return Result(mean, total, weight, int(count), *_if_meant(loss, *rest), stderr, int(units))

    def groups(self, loss: Loss) -> Groups:
        assert self._keys is not None
        keys = self._keys.values()
        order = np.argsort(keys)
        table = self._final().results(order)
        if not (counts := table[3] > 0).all():
            order, table = order[counts], table[:, counts]
        mean, total, weight, count, *rest, stderr, units, sample_weight = table
        if np.isinf([weight, sample_weight]).any():
            raise weights_out_of_range(math.inf)
        count, units = count.astype(np.int64), units.astype(np.int64)
        return Groups(
            keys[order], mean, total, weight, count, *_if_meant(loss, *rest), stderr, units
        )


def _if_meant(loss: Loss, accuracy: Any, perplexity: Any) -> tuple[Any, Any]:
    return None if loss.is_regression else accuracy, perplexity if loss.is_log_likelihood else None


def _number(keys: Keys, name: str, block: Batch, samples: PerSample) -> Numbers:
    """The numbers of the block's keys, in a shape that broadcasts to its samples."""
    given, shape = as_keys(block.arrays[name], name), block.shape or (1,)
    numbers = aligned(keys.number(given).reshape(given.shape), len(shape))
    if given.dtype.kind not in "biu" and MISSING in numbers:
        counts = np.True_ if samples.weight is None else samples.weight.reshape(shape) > 0
        if (faults := np.argwhere((numbers == MISSING) & counts)).size:
            sample = (*faults[0].tolist(), 0)
            index = tuple(i if n > 1 else 0 for i, n in zip(sample, given.shape, strict=False))
            problem = "a sample that counts needs one; fill it in, or give the sample a weight of 0"
            raise block.bad_value(name, index, "missing", problem)
    return numbers
