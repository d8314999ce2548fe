"""A part of a data set: the same samples of each argument, and where in the whole they start."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fusedloss._arrays import as_array
from fusedloss._columnar import Names
from fusedloss._errors import BadValue
from fusedloss._kernels.results import PerSample
from fusedloss._tables import match_target
from fusedloss.evaluation.layout import Layout, Shape, line_up, sample_axes
from fusedloss.losses import Loss

BLOCK_SAMPLES = 2**18  # so that arrays with a number a sample stay in the cache
BLOCK_SIZE = 2**21  # and the same for those with a number a class
SPLIT_ENTRIES = 256  # at most so many entries are cut at once, as each waits for its other parts

# By default glibc would return a block's arrays to the system, and clearing the next block's pages
# takes several times as long as a cheap loss. It keeps twice the largest array that it has freed.
np.empty(2**24, np.uint8)

Region = dict[int | None, slice]
_T = TypeVar("_T")


class Source(ABC):
    """An array that is read a part at a time, as from a file."""

    shape: Shape
    strides: Shape
    """Only their order matters."""
    column_names: Names | None = None
    seams: Sequence[int] = ()
    """Indices of the first axis across which a read has to copy."""

    @abstractmethod
    def __getitem__(self, index: tuple[slice, ...]) -> NDArray[Any]:
        """Read a slice of each axis."""


@dataclass
class Batch:
    loss: Loss
    arrays: dict[str, Any]
    """By the name of the argument. The prediction comes first."""
    names: dict[str, Names]
    """The columns of those arguments that were tables."""
    start: dict[int | None, int] = field(default_factory=dict)
    """Along the prediction's axes."""
    has_whole_entries: bool = True
    ends_entries: bool = True
    """Whether it is the last part of its entries, in the batch that it was cut from."""
    threads: int = 0
    _per_sample: dict[tuple[str, bool], PerSample] = field(default_factory=dict)

    @property
    def prediction(self) -> Any:
        return next(iter(self.arrays.values()))

    @cached_property
    def layout(self) -> Layout:
        shapes = {name: array.shape for name, array in self.arrays.items()}
        return line_up(self.loss, shapes, bool(self.names))

    @cached_property
    def shape(self) -> Shape:
        """That of the samples."""
        shape = self.prediction.shape
        return tuple([shape[axis] for axis in sample_axes(self.loss, len(shape))])

    @property
    def row_size(self) -> int:
        """The prediction's elements for each sample."""
        return math.prod(self.prediction.shape) // max(math.prod(self.shape), 1) or 1

    @property
    def origin(self) -> Shape:
        """The first sample's index in the whole data set."""
        axes = sample_axes(self.loss, self.prediction.ndim)
        return tuple(self.start.get(axis, 0) for axis in axes)

    def call(self, function: Callable[..., _T], name: str = "prediction", **options: Any) -> _T:
        """Call a function of a prediction, the target and the weights, as arrays of numbers."""
        inputs = self.arrays[name], self.arrays["target"], self.arrays.get("sample_weight")
        try:
            if self.names:
                inputs = self._matched(name)
            prediction, target = as_array(inputs[0], name), as_array(inputs[1], "target")
            weight = None if inputs[2] is None else as_array(inputs[2], "sample_weight")
            return function(prediction, target, weight, **options)
        except BadValue as error:
            argument = name if error.argument == "prediction" else error.argument
            raise self.bad_value(argument, error.index, error.value, error.problem) from None

    def per_sample(self, name: str = "prediction", hits: bool = True) -> PerSample:
        known = self._per_sample.get((name, True)) or self._per_sample.get((name, hits))
        if known is None:
            known = self.call(self.loss.per_sample, name, threads=self.threads, hits=hits)
        return self._per_sample.setdefault((name, hits), known)

    def bad_value(self, argument: str, index: Shape, value: object, problem: str) -> BadValue:
        """The error for an element of this batch, with its index in the whole argument."""
        if self.start:
            pairs = zip(index, self.layout.axes[argument], strict=True)
            index = tuple(i + self.start.get(axis, 0) for i, axis in pairs)
        return BadValue(argument, index, value, problem)

    def _matched(self, name: str) -> tuple[Any, Any, Any]:
        """The arguments of a call, with their columns in one order and text labels as positions."""
        tables = [n for n in (next(iter(self.arrays)), name, "target") if n in self.names]

        def in_order(argument: str, are_classes: bool = False, weight: Any = None) -> Any:
            array, own = self.arrays.get(argument), self.names.get(argument)
            if array is None or not tables or not (own or argument == "target"):
                return array
            names = self.names[tables[0]]
            return match_target(names, array, own, are_classes, weight, (tables[0], argument))

        weight = in_order("sample_weight")
        are_classes = tables[:1] != ["target"] and self.loss.class_axis in (1, -1)
        return in_order(name), in_order("target", are_classes, weight), weight

    def part(self, arrays: dict[str, Any], start: dict[int | None, int], threads: int) -> "Batch":
        """The batch of `arrays`, which begin at `start` in this one."""
        offsets = {axis: self.start.get(axis, 0) + index for axis, index in start.items()}
        part = Batch(self.loss, arrays, self.names, self.start | offsets, threads=threads)
        part.layout = self.layout
        own, whole = part.prediction.shape, self.prediction.shape
        within = self.layout.samples[1:]
        part.has_whole_entries = self.has_whole_entries and all(own[a] == whole[a] for a in within)
        part.ends_entries = all(start.get(a, 0) + own[a] == whole[a] for a in within)
        return part

    def blocks(self, row_size: int = 1) -> Iterator["Batch"]:
        """Yield parts that are small enough for arrays with `row_size` numbers a sample."""
        samples = min(BLOCK_SAMPLES, BLOCK_SIZE // row_size or 1)
        if math.prod(self.shape) <= samples:
            return iter([self])
        return map(self.cut, self.regions(samples)[0])

    def cut(self, region: Region) -> "Batch":
        arrays = {}
        for name, array in self.arrays.items():
            index = tuple([region.get(axis, slice(None)) for axis in self.layout.axes[name]])
            arrays[name] = array[index] if index or isinstance(array, Source) else array
        return self.part(arrays, {a: part.start for a, part in region.items()}, self.threads)

    def regions(self, samples: int) -> tuple[Iterator[Region], int]:
        """Cover the batch with regions of at most so many samples, and count them.

        Their shape follows memory, so that a file is read in long runs. The parts of an entry
        come one after another.
        """
        shape, strides, layout = self.prediction.shape, self.prediction.strides, self.layout
        if 0 in self.shape:  # one region of nothing, whose types are still checked
            return iter([{a: slice(0, 0) for a in layout.cuttable if shape[a] != 1}]), 1
        room = samples // math.prod(shape[a] for a in layout.samples if a not in layout.cuttable)
        edges = {}
        for axis in sorted(reversed(layout.cuttable), key=lambda axis: abs(strides[axis])):
            most = max(room, 1)
            if axis == layout.samples[0]:
                most = min(most, max(samples // math.prod(self.shape[1:]), SPLIT_ENTRIES))
            # Even parts, since a short last one would idle threads.
            step = math.ceil(shape[axis] / math.ceil(shape[axis] / most))
            seams = getattr(self.prediction, "seams", ()) if axis == 0 else ()
            edges[axis] = sorted({*range(0, shape[axis], step), *seams, shape[axis]})
            room //= step
        cuts = [list(map(slice, edges[a][:-1], edges[a][1:])) for a in layout.cuttable]
        parts = itertools.product(*cuts)
        regions: Iterator[Region] = (dict(zip(layout.cuttable, p, strict=True)) for p in parts)
        return regions, math.prod(map(len, cuts))
