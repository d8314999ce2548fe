"""How targets and weights line up with a prediction, and how to cut all three into batches."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fusedloss._errors import BadValue
from fusedloss.evaluation.totals import Totals
from fusedloss.losses import ClassLoss, Loss

ARGUMENTS = ("prediction", "target", "sample_weight")
BATCH_SIZE = 2**24  # elements: milliseconds of work, so that Ctrl-C is prompt and Python is noise

Shape = tuple[int, ...]
Axes = tuple[int | None, ...]
"""For each axis of an argument, the prediction's axis it runs along, or None if it is never cut."""


class Sliceable(Protocol):
    """An array, or something that reads a part of one on demand."""

    @property
    def shape(self) -> Shape: ...
    @property
    def strides(self) -> Shape: ...
    def __getitem__(self, index: Any, /) -> NDArray[Any]: ...


class Batch(NamedTuple):
    """A part of each argument, and the index in the whole argument at which that part starts."""

    arrays: Sequence[NDArray[Any]]
    origins: Sequence[Shape]

    @property
    def sample_weight(self) -> NDArray[Any] | None:
        return self.arrays[2] if len(self.arrays) > 2 else None

    def tally(self, loss: Loss, threads: int = 0) -> Totals:
        prediction, target = self.arrays[:2]
        try:
            return Totals(loss.tally(prediction, target, self.sample_weight, threads=threads))
        except BadValue as error:
            origin = self.origins[ARGUMENTS.index(error.argument)]
            index = tuple(map(sum, zip(error.index, origin, strict=True)))
            raise BadValue(error.argument, index, error.value, error.problem) from None


def batches(loss: Loss, arrays: Sequence[Sliceable], progress: bool = False) -> Iterator[Batch]:
    """Cut a prediction, a target and perhaps sample weights into batches of whole samples."""
    layout = line_up(loss, [array.shape for array in arrays])
    cuts = _cuts(arrays[0], sample_axes(layout))
    regions: Iterable[tuple[slice, ...]] = itertools.product(*cuts.values())
    if progress:
        from tqdm.auto import tqdm

        count = math.prod(map(len, cuts.values()))
        regions = tqdm(regions, total=count, unit="batch", leave=False)
    for region in regions:
        parts: dict[int | None, slice] = dict(zip(cuts, region, strict=True))
        indices = [[parts.get(axis, slice(0, None)) for axis in axes] for axes in layout]
        yield Batch(
            [array[*index, ...] for array, index in zip(arrays, indices, strict=True)],
            [tuple(part.start for part in index) for index in indices],
        )


def _cuts(prediction: Sliceable, axes: Sequence[int]) -> dict[int, list[slice]]:
    """Slice each sample axis, the outermost in memory first, so that a file is read in order."""
    shape, strides = prediction.shape, prediction.strides
    size = math.prod(length for axis, length in enumerate(shape) if axis not in axes)
    cuts = {}
    for axis in sorted(axes, key=lambda axis: abs(strides[axis])):
        length = max(shape[axis], 1)  # an empty set is one batch, whose types are checked
        count = math.ceil(length / max(BATCH_SIZE // max(size, 1), 1))
        step = math.ceil(length / count)  # even parts, since a short last one would idle threads
        cuts[axis] = [slice(start, start + step) for start in range(0, length, step)]
        size *= step
    return dict(reversed(cuts.items()))


def line_up(loss: Loss, shapes: Sequence[Shape]) -> list[Axes]:
    """Return the axes of each argument, or raise the error that `loss` has for these shapes."""
    try:
        layout = _match_axes(loss, shapes)
        # The same call with no samples costs nothing, and finds every other misfit.
        no_samples = [
            tuple(n if axis is None or n == 1 else 0 for n, axis in zip(shape, axes, strict=True))
            for shape, axes in zip(shapes, layout, strict=True)
        ]
        _try_shapes(loss, no_samples)
        return layout
    except (ValueError, IndexError) as error:
        misfit = error
    _try_shapes(loss, shapes)  # fails before any work, and names the true shapes
    raise misfit


def sample_axes(layout: Sequence[Axes]) -> list[int]:
    return [axis for axis in layout[0] if axis is not None]


def _match_axes(loss: Loss, shapes: Sequence[Shape]) -> list[Axes]:
    prediction, target, *weights = shapes
    whole: list[int | None] = list(range(len(prediction)))
    if isinstance(loss, ClassLoss):
        whole[loss.axis] = None
    samples = [axis for axis in whole if axis is not None]

    def along(shape: Shape, axes: Sequence[int | None]) -> Axes:
        matched: list[int | None] = []
        for length, axis in zip(shape, itertools.chain(axes, itertools.repeat(None)), strict=False):
            if axis is not None and length not in (1, prediction[axis]):
                raise ValueError(f"shape {shape} does not fit the prediction's shape {prediction}")
            matched.append(axis if axis is not None and length == prediction[axis] else None)
        return tuple(matched)

    has_every_axis = prediction in (target[: len(prediction)], (*target, 1))
    target_axes = along(target, whole if has_every_axis else samples)
    return [tuple(whole), target_axes, *(along(weight, samples) for weight in weights)]


def _try_shapes(loss: Loss, shapes: Sequence[Shape]) -> None:
    """Leave the rules for shapes to the loss, by calling it on stand-ins that take no memory."""
    with suppress(BadValue):
        loss.tally(*(np.broadcast_to(0.0, shape) for shape in shapes))
