"""The interface that every loss shares."""

from dataclasses import dataclass, fields
from functools import partial
from typing import Any, ClassVar, Literal, Self, TypeVar, dataclass_transform, overload

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import Array, as_array, as_numbers
from .._errors import WEIGHT_RULE, BadValue, integer
from .._kernels import Kernel, Rules

Reduction = Literal["mean", "sum", "none"]
Scalar = Literal["mean", "sum"]
Takes = Literal["values", "log_means", "logits", "margins", "probabilities"]

BY_NAME: dict[str, type["Loss"]] = {}
_T = TypeVar("_T")


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Loss:
    """A loss with its options: immutable, picklable, and safe to share between threads.

    A subclass lists its options as fields, and builds its kernel from them.
    """

    name: ClassVar[str]
    takes: ClassVar[Takes]
    kernel: ClassVar[Kernel]  # one for each instance, but not an option
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        dataclass(cls, frozen=True, kw_only=True, eq=False)
        if "name" in vars(cls):
            BY_NAME[cls.name] = cls

    def __post_init__(self) -> None:
        self._keep("kernel", self._build())

    def _build(self) -> Kernel:
        """Checks the options, and makes the kernel."""
        raise NotImplementedError

    def _keep(self, option: str, value: _T) -> _T:
        """Stores an option in its checked form."""
        object.__setattr__(self, option, value)
        return value

    def _options(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _key(self) -> tuple[object, ...]:
        options = self._options().values()
        return type(self), *(x.tobytes() if isinstance(x, np.ndarray) else x for x in options)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Loss) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __reduce__(self) -> tuple[partial[Self], tuple[()]]:
        return partial(type(self), **self._options()), ()

    @overload
    def __call__(
        self,
        prediction: ArrayLike,
        target: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Scalar = "mean",
    ) -> float: ...
    @overload
    def __call__(
        self,
        prediction: ArrayLike,
        target: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Literal["none"],
    ) -> Array: ...
    def __call__(
        self,
        prediction: ArrayLike,
        target: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
    ) -> Any:
        """The weighted mean or sum as a float, or with `reduction="none"` each sample's loss."""
        return self.kernel.value(prediction, target, sample_weight, reduction)

    @overload
    def value_and_grad(
        self,
        prediction: ArrayLike,
        target: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Scalar = "mean",
        grad_out: Array | None = None,
    ) -> tuple[float, Array]: ...
    @overload
    def value_and_grad(
        self,
        prediction: ArrayLike,
        target: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Literal["none"],
        grad_out: Array | None = None,
    ) -> tuple[Array, Array]: ...
    def value_and_grad(
        self,
        prediction: ArrayLike,
        target: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
        grad_out: Array | None = None,
    ) -> Any:
        """The value, and its gradient (that of the sum, for "none") in the prediction's shape.

        `grad_out` receives the gradient. It may be the prediction itself.
        """
        return self.kernel.derivatives(prediction, target, sample_weight, reduction, 1, grad_out)

    @overload
    def value_grad_hess(
        self,
        prediction: ArrayLike,
        target: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Scalar = "mean",
        grad_out: Array | None = None,
        hess_out: Array | None = None,
    ) -> tuple[float, Array, Array]: ...
    @overload
    def value_grad_hess(
        self,
        prediction: ArrayLike,
        target: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Literal["none"],
        grad_out: Array | None = None,
        hess_out: Array | None = None,
    ) -> tuple[Array, Array, Array]: ...
    def value_grad_hess(
        self,
        prediction: ArrayLike,
        target: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
        grad_out: Array | None = None,
        hess_out: Array | None = None,
    ) -> Any:
        """The value, its gradient, and the diagonal of its Hessian, from one pass."""
        return self.kernel.derivatives(
            prediction, target, sample_weight, reduction, 2, grad_out, hess_out
        )

    def tally(
        self,
        prediction: ArrayLike,
        target: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        threads: int = 0,
    ) -> tuple[float, float, float, float, float]:
        """(sum, the mean's denominator, samples counted, weight of hits, sample weight)."""
        return self.kernel.tally(prediction, target, sample_weight, threads)


class ElementwiseLoss(Loss):
    """A loss with a sample for each element of the prediction."""

    def _elementwise(
        self, *options: float, target_values: str = "", for_logits: str = ""
    ) -> Kernel:
        return Kernel(
            self.name,
            options,
            targets=["values"],
            rules=Rules(target_values=target_values, for_logits=for_logits),
            on_probabilities=self.takes == "probabilities",
        )


class ClassLoss(Loss):
    """A loss with a sample for each row of classes along `axis`."""

    axis: int = -1

    def _over_classes(self, *options: float, rules: Rules, **settings: Any) -> Kernel:
        ignore_index = getattr(self, "ignore_index", None)
        if ignore_index is not None:
            ignore_index = self._keep("ignore_index", integer("ignore_index", ignore_index))
        settings.setdefault("targets", ["labels", "distributions"])
        return Kernel(
            self.name,
            options,
            rules=rules,
            axis=self._keep("axis", integer("axis", self.axis)),
            ignore_index=ignore_index,
            on_probabilities=self.takes == "probabilities",
            **settings,
        )

    def _keep_per_class(self, option: str) -> Array:
        """Stores an option with a weight for each class, as a read-only copy."""
        given = getattr(self, option)
        if isinstance(given, str | dict):  # as scikit-learn's estimators take them
            raise TypeError(
                f"{option} must list a weight for each class, in the order of the prediction's"
                f" columns, not {given!r}; scikit-learn's compute_class_weight makes such a list"
            )
        weights = as_numbers(as_array(given, option)).astype(np.float64)
        if weights.ndim != 1 or not weights.size:
            raise ValueError(
                f"{option} has shape {weights.shape}; it needs one entry for each class"
            )
        good = (weights >= 0) & (weights < np.inf)
        if not good.all():
            first = int(good.argmin())
            raise BadValue(option, (first,), weights[first], WEIGHT_RULE)
        weights.flags.writeable = False
        return self._keep(option, weights)
