"""A loss on fixed samples, as a function of one prediction that they all share."""

import math
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arrays import as_array, as_numbers
from .._errors import BadValue, integer
from .._samples import is_ignored, spread

if TYPE_CHECKING:
    from .base import Loss

Vector = NDArray[np.float64]
Shape = tuple[int, ...]


class ConstantFit:
    """Checks the samples, and keeps them as a table with the classes or outputs in its columns."""

    shape: Shape
    """That of one row's prediction."""
    target: Vector
    """Samples that do not count hold a copy of one that does."""
    weight: Vector | None
    """At most 1, and shaped as the per-sample losses."""

    def __init__(
        self, loss: "Loss", target: ArrayLike, weight: ArrayLike | None, classes: int | None
    ) -> None:
        self.loss = loss
        y = as_numbers(as_array(target, "target"))
        w = None if weight is None else as_numbers(as_array(weight, "sample_weight"))
        if loss.class_axis is None:
            self._keep_elements(y, w)
        else:
            classes = loss.columns if classes is None else integer("classes", classes, 2)
            self._keep_rows(y, w, loss.class_axis, classes)
            self.loss = replace(loss, axis=-1)
        self.columns = math.prod(self.shape)

    def target_mean(self) -> Vector:
        return self.mean(self.target)

    def mean(self, values: Vector) -> Vector:
        """The weighted mean of each column, for values in the target's shape."""
        first, weight = values[0], self.weight
        if weight is not None:
            weight = spread(weight, values.shape)
            weight = np.where(weight.any(axis=0), weight, 1)
        mean = np.average(values, axis=0, weights=weight)
        return np.where((values == first).all(axis=0), first, mean)  # without rounding

    def averaged(self) -> Self:
        """The mean row alone, which stands for them all if the loss is linear in its target."""
        fit = copy(self)
        fit.target, fit.weight = self.target_mean()[None], None
        return fit

    def values(self, constant: Vector) -> Vector:
        """The summed loss of each column, or of the whole row for a loss over classes."""
        losses = self.loss(*self._arguments(constant), sample_weight=self.weight, reduction="none")
        return np.asarray(losses.sum(axis=0))

    def gradient(self, constant: Vector) -> Vector:
        arguments = self._arguments(constant)
        _, grad = self.loss.value_and_grad(*arguments, sample_weight=self.weight, reduction="sum")
        return np.asarray(grad.sum(axis=0))

    def derivatives(self, constant: Vector) -> tuple[Vector, Vector]:
        """The gradient, and the diagonal of the Hessian."""
        _, grad, hess = self.loss.value_grad_hess(
            *self._arguments(constant), sample_weight=self.weight, reduction="sum"
        )
        return grad.sum(axis=0), hess.sum(axis=0)

    def _arguments(self, constant: Vector) -> tuple[Vector, Vector]:
        return np.broadcast_to(constant, (len(self.target), self.columns)), self.target

    def _keep_elements(self, y: NDArray[Any], weight: NDArray[Any] | None) -> None:
        self.shape, columns = y.shape[1:], self.loss.columns
        if columns and self.shape[-1:] != (columns,):  # one target serves every column
            self.shape = (*(self.shape[:-1] if self.shape[-1:] == (1,) else self.shape), columns)
        samples = (*y.shape[:1], *self.shape)
        self._check(samples, y, weight, 0.5)
        self._keep(spread(y, samples), weight, samples, (-1, math.prod(self.shape)))

    def _keep_rows(
        self, y: NDArray[Any], weight: NDArray[Any] | None, axis: int, classes: int | None
    ) -> None:
        if _has_class_axis(self.loss, y, axis, classes):
            classes = y.shape[axis]
            self._check(y.shape, y, weight, 1 / classes)
            y = np.moveaxis(y, axis, -1)
            self._keep(y, weight, y.shape[:-1], (-1,))
            if "distributions" in self.loss.targets:
                self.target, self.weight = self.target_mean()[None], None
        else:
            y = y[:, 0] if y.shape[1:] == (1,) else y
            counted = ~is_ignored(y, self.loss.ignore_index)
            if weight is not None:
                with suppress(ValueError):  # the check below names a shape that does not fit
                    counted = counted & (spread(weight, y.shape) != 0)
            classes = classes or max(int(y.max(initial=0, where=counted & np.isfinite(y))) + 1, 2)
            position = axis + y.ndim + 1 if axis < 0 else axis
            self._check((*y.shape[:position], classes, *y.shape[position:]), y, weight, 1 / classes)
            weight = counted if weight is None else counted * spread(weight, y.shape)
            self._keep(y, weight, y.shape, (-1,))
            if "labels" in self.loss.targets:  # such a loss is linear in the one-hot target
                totals = np.bincount(self.target.astype(np.intp), self.weight, classes)
                self.target, self.weight = totals[None] / totals.sum(), None
        self.shape = (classes,)

    def _check(
        self, shape: Shape, y: NDArray[Any], weight: NDArray[Any] | None, prediction: float
    ) -> None:
        if not self.loss.check(np.broadcast_to(prediction, shape), y, weight, reduction="sum"):
            raise ValueError("no sample counts: target is empty, or all are ignored or weigh 0")

    def _keep(
        self, y: NDArray[Any], weight: NDArray[Any] | None, samples: Shape, table: Shape
    ) -> None:
        """`samples` are the leading axes of `y`, which are rearranged into the shape `table`."""
        y, self.weight = y.astype(np.float64), None
        if weight is not None:
            weight = spread(weight, samples).astype(np.float64)
            y[weight == 0] = y[np.unravel_index(weight.argmax(), samples)]
            self.weight = (weight / weight.max()).reshape(table)
        bad = ~np.isfinite(y)
        if "scores" in self.loss.targets:
            bad &= y != -np.inf  # a teacher may mask a class
        if bad.any():
            index = tuple(map(int, np.unravel_index(bad.argmax(), y.shape)))
            raise BadValue("target", index, y[index], "it must be finite, or have a weight of 0")
        self.target = y.reshape(*table, *y.shape[len(samples) :])


def _has_class_axis(loss: "Loss", y: NDArray[Any], axis: int, classes: int | None) -> bool:
    """Whether a target holds a row for each sample. With no prediction, its values must tell."""
    if not -y.ndim <= axis < y.ndim or y.shape[axis] < 2:
        return False
    if "scores" in loss.targets:
        return True
    if "distributions" not in loss.targets or y.ndim < 2 or classes not in (None, y.shape[axis]):
        return False
    y = np.nan_to_num(y.astype(np.float64), posinf=0, neginf=0)
    one_hot = y.min(initial=0) == 0 and y.sum(axis=axis).max(initial=0) == 1
    return bool(one_hot or (y % 1).any())
