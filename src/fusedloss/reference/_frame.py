"""Turns a per-sample formula into a one-line function: types, axes, weights and reductions."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arrays import as_array, as_numbers, working_type
from .._tables import match_names

Array = NDArray[Any]
Formula = Callable[..., Array]
Options = dict[str, Any]


class OneLine(Protocol):
    """A loss or its gradient, called as the compiled one-line functions are."""

    def __call__(
        self,
        prediction: ArrayLike,
        target: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: str = "mean",
        **options: Any,
    ) -> Any: ...


def numbers(x: ArrayLike, name: str) -> Array:
    """From any container that the compiled functions take."""
    return as_numbers(as_array(x, name))


def floating(x: ArrayLike, name: str = "x") -> Array:
    """`x` in its working type: float32 for the narrow floats, else float64."""
    array = numbers(x, name)
    return array.astype(working_type(array.dtype), copy=False)


def times(weight: Any, value: Any) -> Array:
    """weight·value, where a weight of 0 gives 0 even against an infinity or NaN."""
    return np.where(weight == 0, 0, weight * value)


def per_column(option: ArrayLike, like: Array) -> tuple[Array, Array]:
    """An option that may be a list, and 1 minus it, in the type of `like`."""
    value = np.asarray(option, np.float64)
    return value.astype(like.dtype), np.asarray(1 - value, like.dtype)


class ClassTarget(NamedTuple):
    """The classes that each sample's target names, and the probability it gives them."""

    mass: Array
    columns: Array | None = None  # None for a distribution, which names every class

    def take(self, values: Array) -> Array:
        """The entries of `values`, one per class or one per logit, that line up with `mass`."""
        if self.columns is None or values.ndim == 0:
            return values
        if values.ndim == 1:
            return np.asarray(values[self.columns])
        return np.take_along_axis(values, self.columns, axis=-1)

    def subtract(self, rows: Array, amounts: Array) -> Array:
        """Take `amounts`, which line up with `mass`, from `rows` in place."""
        if self.columns is None:
            rows -= amounts
        else:
            np.put_along_axis(rows, self.columns, self.take(rows) - amounts, axis=-1)
        return rows


class _Samples(NamedTuple):
    """One call's input, arranged for a formula."""

    arguments: tuple[Any, ...]
    shape: tuple[int, ...]  # of the per-sample losses
    counted: Array | None = None  # False where a label is ignored
    size: Array | None = None  # what a sample adds to the mean's denominator, if not 1
    axis: int | None = None  # where the prediction has its classes


def _paired(z: Array, y: Array, options: Options) -> tuple[Array, Array]:
    """In the samples' shape, which is (n,) for (n, 1) against (n,), unless an option is a list."""
    if any(map(np.ndim, options.values())):
        return z, y.reshape((y.shape + (1,) * z.ndim)[: z.ndim])
    if 0 < y.ndim < z.ndim:
        return z.reshape(y.shape), y
    return z, y.reshape(z.shape) if y.ndim else y


def _minus(z: Array, y: Array) -> Array:
    """Subtracted before it is rounded to z's working type."""
    if z.dtype.kind in "iu":  # in two parts, since an integer may have more digits than a double
        low = np.subtract(z % 2048, y % 2048, dtype=np.float64)
        return np.asarray(np.subtract(z - z % 2048, y - y % 2048, dtype=np.float64) + low)
    return np.asarray(np.subtract(z, y, dtype=np.result_type(z.dtype, y.dtype)), z.dtype)


def _pairs(z: Array, y: Array, options: Options) -> _Samples:
    z, y = _paired(z, y, options)
    return _Samples((z, y.astype(z.dtype, copy=False)), z.shape)


def _residuals(z: Array, y: Array, options: Options) -> _Samples:
    z, y = _paired(z, y, options)
    return _Samples((_minus(z, y),), z.shape)


def _observations(z: Array, y: Array, _: Options, *, axis: int = -1) -> _Samples:
    mean, log_sigma = np.moveaxis(z, axis, 0)
    residual = _minus(mean, y.reshape(mean.shape) if y.ndim else y)
    return _Samples((residual, log_sigma), mean.shape, axis=axis)


def _teachers(z: Array, y: Array, _: Options, *, axis: int = -1) -> _Samples:
    y = y.reshape(z.shape).astype(z.dtype, copy=False)
    z, teacher = (np.moveaxis(x, axis, -1) for x in (z, y))
    return _Samples((z, teacher), z.shape[:-1], axis=axis)


def _rows(
    z: Array, y: Array, options: Options, *, ignore_index: int | None = None, axis: int = -1
) -> _Samples:
    is_distribution = y.shape in (z.shape, (*z.shape, 1)) or (*y.shape, 1) == z.shape
    y = y.reshape(z.shape) if is_distribution else y
    z = np.moveaxis(z, axis, -1)
    shape, counted = z.shape[:-1], None
    if is_distribution:
        target = ClassTarget(np.moveaxis(y, axis, -1).astype(z.dtype, copy=False))
    else:
        labels = y.reshape(shape) if y.ndim else np.broadcast_to(y, shape)
        if ignore_index is not None:
            counted = labels.astype(np.int64) != ignore_index
            labels = np.where(counted, labels, 0)
        columns = labels.astype(np.intp, copy=False)[..., None]
        target = ClassTarget(np.ones(columns.shape, z.dtype), columns)
    size = None
    if options.get("class_weight") is not None:
        class_weight = numbers(options["class_weight"], "class_weight").astype(np.float64)
        size = np.sum(target.mass * target.take(class_weight), axis=-1)
    return _Samples((z, target), shape, counted, size, axis)


def _weights(samples: _Samples, sample_weight: ArrayLike | None) -> Array | None:
    """A float64 weight for each sample, or None where all count once."""
    if sample_weight is None:
        return None if samples.counted is None else samples.counted.astype(np.float64)
    weight, axes = numbers(sample_weight, "sample_weight").astype(np.float64), len(samples.shape)
    weight = weight.reshape((weight.shape + (1,) * axes)[:axes])
    weight = np.broadcast_to(weight, samples.shape)
    return weight if samples.counted is None else weight * samples.counted


def _denominator(samples: _Samples, weight: Array | None) -> float:
    if samples.size is not None:
        return float(np.sum(samples.size if weight is None else times(weight, samples.size)))
    return float(np.prod(samples.shape) if weight is None else np.sum(weight))


def _reduce(losses: Array, samples: _Samples, weight: Array | None, reduction: str) -> Any:
    if weight is not None:
        losses = times(weight.astype(losses.dtype), losses)
    if reduction == "none":
        return losses
    total = np.sum(losses, dtype=np.float64)
    if reduction == "sum":
        return float(total)
    return float(total / (_denominator(samples, weight) or np.nan))


def _scale(grad: Array, samples: _Samples, weight: Array | None, reduction: str) -> Array:
    denominator = _denominator(samples, weight) if reduction == "mean" else 1.0
    if denominator == 0:
        grad = np.zeros_like(grad)
    elif weight is None:
        grad /= denominator
    else:
        factor = np.asarray(weight / denominator, grad.dtype)
        grad = times(factor if samples.axis is None else factor[..., None], grad)
    return grad if samples.axis is None else np.moveaxis(grad, -1, samples.axis)


def _keywords(function: Callable[..., object]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(function).parameters
    return {name: p for name, p in parameters.items() if p.kind == p.KEYWORD_ONLY}


def _decorator(
    arrange: Callable[..., _Samples],
    finish: Callable[[Array, _Samples, Array | None, str], Any],
) -> Callable[[Formula], OneLine]:
    arranging = _keywords(arrange)

    def decorate(formula: Formula) -> OneLine:
        def function(
            prediction: ArrayLike,
            target: ArrayLike,
            *,
            sample_weight: ArrayLike | None = None,
            reduction: str = "mean",
            **options: Any,
        ) -> Any:
            if reduction not in ("mean", "sum", "none"):
                raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
            layout = {name: options.pop(name) for name in arranging if name in options}
            class_axis = layout.get("axis", -1) if "axis" in arranging else None
            z, y, weight = match_names(prediction, target, sample_weight, class_axis)
            z, y = numbers(z, "prediction"), numbers(y, "target")
            has_long_integers = all(x.dtype.kind in "iu" and x.itemsize == 8 for x in (z, y))
            z = z if has_long_integers and arrange is _residuals else floating(z)
            with np.errstate(all="ignore"):  # infinities and NaN are results, not accidents
                samples = arrange(z, y, options, **layout)
                terms = np.asarray(formula(*samples.arguments, **options))
                result = finish(terms, samples, _weights(samples, weight), reduction)
            return result.reshape(z.shape) if finish is _scale else result

        # help() should show the arguments that a caller passes, with the formula's own options.
        arrays = list(inspect.signature(function).parameters.values())[:2]
        keywords = _keywords(formula) | arranging | _keywords(function)
        functools.update_wrapper(function, formula)
        vars(function)["__signature__"] = inspect.Signature([*arrays, *keywords.values()])
        return function

    return decorate


# For a formula of the residual; of a prediction and its target; of rows and a ClassTarget; of a
# student's rows and a teacher's; or of a mean's residual and the logarithm of a spread.
regression, regression_grad = _decorator(_residuals, _reduce), _decorator(_residuals, _scale)
elementwise, elementwise_grad = _decorator(_pairs, _reduce), _decorator(_pairs, _scale)
over_classes, over_classes_grad = _decorator(_rows, _reduce), _decorator(_rows, _scale)
distilling, distilling_grad = _decorator(_teachers, _reduce), _decorator(_teachers, _scale)
with_spread, with_spread_grad = (
    _decorator(_observations, _reduce),
    _decorator(_observations, _scale),
)
