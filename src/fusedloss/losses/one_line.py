"""Makes the one-line function of a loss from its class."""

import inspect
from functools import lru_cache
from typing import Any, Literal, Protocol, overload

from numpy.typing import ArrayLike

from .._arrays import Array
from .base import Loss, Reduction, Scalar


class LossFunction(Protocol):
    @overload
    def __call__(
        self,
        prediction: ArrayLike,
        target: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Scalar = "mean",
        **options: Any,
    ) -> float: ...
    @overload
    def __call__(
        self,
        prediction: ArrayLike,
        target: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Literal["none"],
        **options: Any,
    ) -> Array: ...


def one_line(loss: type[Loss]) -> LossFunction:
    """The function that takes the class's options and a call's arguments together."""
    default = loss()._evaluator.value

    @lru_cache(maxsize=64, typed=True)
    def remembered(**options: Any) -> Any:
        # A tensor is hashable too, but can change between calls.
        if any(hasattr(value, "__len__") for value in options.values()):
            raise TypeError("only plain numbers are remembered")
        return loss(**options)._evaluator

    def function(
        prediction: ArrayLike,
        target: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
        **options: Any,
    ) -> Any:
        if not options:
            return default(prediction, target, sample_weight, reduction)
        try:
            kernel = remembered(**options)
        except TypeError:
            kernel = None
        return (kernel or loss(**options)._evaluator).value(
            prediction, target, sample_weight, reduction
        )

    signature = inspect.signature(function)
    prediction, target, *common, _ = signature.parameters.values()
    options = inspect.signature(loss).parameters.values()
    function.__signature__ = signature.replace(  # type: ignore[attr-defined]
        parameters=[prediction, target, *options, *common]
    )
    function.__name__ = function.__qualname__ = loss.name
    function.__module__ = loss.__module__
    function.__doc__ = loss.__doc__
    return function
