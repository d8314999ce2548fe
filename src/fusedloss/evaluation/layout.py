"""How targets, weights and keys line up with a prediction, and along which axes they may be cut."""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fusedloss._errors import BadValue
from fusedloss.losses import Loss

Shape = tuple[int, ...]
Axes = tuple[int | None, ...]
"""For each axis of an argument, the prediction's axis that it runs along, if any."""


class Layout(NamedTuple):
    axes: dict[str, Axes]
    """By the name of the argument."""
    samples: list[int]
    """The prediction's axes but for that of the classes. The first one runs over the entries."""
    cuttable: list[int]
    """Those of them that may be cut. Columns with names, or options of their own, stay together."""


def sample_axes(loss: Loss, ndim: int) -> list[int]:
    axis = loss.class_axis
    return [a for a in range(ndim) if axis not in (a, a - ndim)]


def line_up(loss: Loss, shapes: Mapping[str, Shape], has_names: bool = False) -> Layout:
    """Return the layout, or raise the loss's own error. The prediction comes first in `shapes`."""
    (first, prediction), target = next(iter(shapes.items())), shapes["target"]
    samples = sample_axes(loss, len(prediction))
    cuttable = [axis for axis in _free_axes(loss, samples) if not (has_names and axis == 1)]
    axes = dict(zip((first, "target"), _fit(loss, prediction, target), strict=True))
    for name, shape in shapes.items():
        if name in ("sample_weight", "by"):
            try:
                axes[name] = _fit(loss, prediction, target, shape)[2]
            except ValueError as error:
                raise ValueError(str(error).replace("sample_weight", name)) from None
        elif name == "cluster":
            axes[name] = _cluster_axes(shape, prediction, samples)
        elif name not in axes:
            _fit(loss, shape, target)
            axes[name] = _rival_axes(loss, shape, prediction)
    return Layout(axes, samples, cuttable)


def _free_axes(loss: Loss, samples: list[int]) -> list[int]:
    """Those of any length. An option with an entry for each column fixes the last."""
    return samples[:-1] if loss.class_axis is None and loss.columns is not None else samples


def _fit(loss: Loss, *shapes: Shape) -> list[Axes]:
    """The axes of a prediction, a target and perhaps weights."""
    samples = sample_axes(loss, len(shapes[0]))
    emptied = _free_axes(loss, samples)
    try:
        layout = _match_axes(samples, *shapes)
        # The same call with no samples costs nothing, and finds every other misfit.
        no_samples = [
            tuple(0 if axis in emptied and n != 1 else n for n, axis in zip(*pair, strict=True))
            for pair in zip(shapes, layout, strict=True)
        ]
        _try_shapes(loss, no_samples)
        return layout
    except ValueError as error:
        misfit = error
    _try_shapes(loss, shapes)  # fails before any work, and names the true shapes
    raise misfit


def _match_axes(
    samples: Sequence[int], prediction: Shape, target: Shape, *weights: Shape
) -> list[Axes]:
    def along(shape: Shape, axes: Sequence[int | None]) -> Axes:
        matched: list[int | None] = []
        for length, axis in zip(shape, itertools.chain(axes, itertools.repeat(None)), strict=False):
            if axis is not None and length not in (1, prediction[axis]):
                raise ValueError(f"shape {shape} does not fit the prediction's shape {prediction}")
            matched.append(axis if axis is not None and length == prediction[axis] else None)
        return tuple(matched)

    own = tuple(axis if axis in samples else None for axis in range(len(prediction)))
    has_every_axis = prediction in (target[: len(prediction)], (*target, 1))
    target_axes = along(target, own if has_every_axis else samples)
    return [own, target_axes, *(along(weight, samples) for weight in weights)]


def _try_shapes(loss: Loss, shapes: Sequence[Shape]) -> None:
    """Leave the rules for shapes to the loss, by calling it on stand-ins that take no memory."""
    with suppress(BadValue):
        loss.check(*(np.broadcast_to(0.0, shape) for shape in shapes))


def _cluster_axes(shape: Shape, prediction: Shape, samples: Sequence[int]) -> Axes:
    entries = tuple(prediction[axis] for axis in samples[:1])
    if shape not in (entries, (*entries, 1)):
        raise ValueError(
            f"cluster has shape {shape}, but it needs {entries}: an id for each entry of the"
            " samples' first axis"
        )
    return (*samples[:1], None)[: len(shape)]


def _rival_axes(loss: Loss, rival: Shape, prediction: Shape) -> Axes:
    """A second prediction has the first's samples, give or take a last axis of length 1."""
    theirs, ours = sample_axes(loss, len(rival)), sample_axes(loss, len(prediction))
    a, b = [prediction[axis] for axis in ours], [rival[axis] for axis in theirs]
    if a != b and [*a, 1] != b and a != [*b, 1]:
        raise ValueError(f"a has shape {prediction} and b has {rival}; they need the same samples")
    return tuple(map(dict(zip(theirs, ours, strict=False)).get, range(len(rival))))
