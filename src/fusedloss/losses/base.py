"""The interface that every loss shares."""

import math
from dataclasses import dataclass, fields
from functools import partial
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Literal,
    Self,
    TypeVar,
    dataclass_transform,
    overload,
)

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import Array, as_array, as_numbers, working_type
from .._errors import WEIGHT_RULE, BadValue, integer, number
from .._kernels import Kernel, PerSample, Rules, Tally
from .._softmax import softmax
from .constant_fit import ConstantFit, Vector
from .constant_search import minimise
from .curvature import Curvature

if TYPE_CHECKING:
    from .custom import NumPyKernel

Reduction = Literal["mean", "sum", "none"]
Scalar = Literal["mean", "sum"]
Takes = Literal["values", "log_means", "logits", "margins", "probabilities"]
Target = Literal["values", "labels", "distributions", "scores"]

BY_NAME: dict[str, type["Loss"]] = {}
_T = TypeVar("_T")
_PLAIN_RULES = Rules()
_LOGISTIC = Kernel("logistic", _PLAIN_RULES)
_COMPUTING = ("__call__", "value_and_grad", "value_grad_hess", "tally", "per_sample", "check")


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Loss:
    """A loss with its options: immutable, picklable, and safe to share between threads.

    A subclass lists its options as fields, and builds its kernel from them. Tools learn all that
    they need from the public members, and never from the class.
    """

    name: ClassVar[str]
    takes: Takes
    """What the prediction is."""
    targets: ClassVar[tuple[Target, ...]] = ("values",)
    """What a target may be. "scores" are a teacher's logits."""
    lowest_prediction: ClassVar[float] = -np.inf
    """A value must lie above this."""

    # Options that tools ask for, as they are in a loss that lacks them.
    ignore_index: int | None = None
    class_weight: ArrayLike | None = None
    temperature: float = 1.0
    softcap: float | None = None
    quantile: ArrayLike | None = None
    on_logits: "Loss | None" = None  # of a loss that makes its own logits from hidden states

    _evaluator: ClassVar["Kernel | NumPyKernel"]  # one for each instance, but not an option
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        for member in _COMPUTING:
            if getattr(cls, member) is not getattr(Loss, member):
                raise TypeError(
                    f"{cls.__name__} overrides {member}, which tools that run the compiled kernel"
                    " would not see; make a loss of your own with fusedloss.custom"
                )
        dataclass(cls, frozen=True, kw_only=True, eq=False)
        if isinstance(vars(cls).get("name"), str):
            BY_NAME[cls.name] = cls

    def __post_init__(self) -> None:
        self._keep("_evaluator", self._build())

    def _build(self) -> "Kernel | NumPyKernel":
        """Checks the options, and makes the kernel."""
        raise NotImplementedError

    def _keep(self, option: str, value: _T) -> _T:
        """Stores an option in its checked form."""
        object.__setattr__(self, option, value)
        return value

    def _number(self, option: str, low: float = 0, high: float = math.inf, **ends: bool) -> float:
        """Checks and stores an option. Unless `open_high` says otherwise, it must be finite."""
        ends.setdefault("open_high", high == math.inf)
        return self._keep(option, number(option, getattr(self, option), low, high, **ends))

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

    @property
    def kernel(self) -> Kernel | None:
        """The compiled kernel, for tools that fuse it with other work. `custom` has none."""
        return self._evaluator if isinstance(self._evaluator, Kernel) else None

    @property
    def class_axis(self) -> int | None:
        """The prediction's axis that one sample spans, or None if the loss is elementwise."""
        return None

    @property
    def columns(self) -> int | None:
        """The number of classes or outputs, where an option with an entry for each fixes it."""
        lists = [x for x in self._options().values() if isinstance(x, np.ndarray | tuple)]
        return len(lists[0]) if lists else None

    @property
    def is_regression(self) -> bool:
        """Whether the prediction stands for a number rather than a class, and has no accuracy."""
        return self.takes in ("values", "log_means")

    @property
    def is_log_likelihood(self) -> bool:
        """Whether exp of the mean is a perplexity."""
        return False

    @property
    def has_kinks(self) -> bool:
        """Whether the gradient jumps."""
        return False

    @property
    def curvature(self) -> Curvature:
        """What a booster divides the gradient by."""
        return Curvature("secant" if self.takes == "values" else "unit_step")

    @property
    def extended(self) -> "Loss":
        """The same loss, continued below `lowest_prediction`, where a line search may stray."""
        return self

    def inverse_link(self, scores: ArrayLike) -> Array:
        """Probabilities from logits, and means from their logarithms. Other scores are kept."""
        z = as_numbers(as_array(scores, "scores"))
        if self.takes not in ("logits", "log_means"):
            return z
        z = z.astype(working_type(z.dtype), copy=False)
        return np.exp(z) if self.takes == "log_means" else self._probabilities(z)

    def best_constant(
        self,
        target: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        classes: int | None = None,
    ) -> Any:
        """The raw prediction for one row, or a float, whose mean loss over all the rows is least.

        `classes` defaults to the largest label + 1. Where the loss has no minimum, as when a class
        never occurs, the result is finite and its loss is within 1e-9 of the limit.

        >>> import fusedloss as fl
        >>> fl.Pinball(quantile=0.75).best_constant([1, 2, 3, 4, 50])
        4.0
        """
        fit = ConstantFit(self, target, sample_weight, classes)
        with np.errstate(all="ignore"):  # a search may overshoot
            best = self._best_constant(fit)
        return best.item() if best.size == 1 else best.reshape(fit.shape)

    def _best_constant(self, fit: ConstantFit) -> Vector:
        """A loss with a closed form overrides this."""
        return minimise(fit)

    def _probabilities(self, logits: Array) -> Array:
        raise NotImplementedError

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
        return self._evaluator.value(prediction, target, sample_weight, reduction)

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
        return self._evaluator.derivatives(
            prediction, target, sample_weight, reduction, 1, grad_out
        )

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
        return self._evaluator.derivatives(
            prediction, target, sample_weight, reduction, 2, grad_out, hess_out
        )

    def tally(
        self,
        prediction: ArrayLike,
        target: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        threads: int = 0,
        hits: bool = True,
    ) -> Tally:
        """The sums that a summary of a data set is made from, from one pass."""
        hits = hits and not self.is_regression
        return self._evaluator.tally(prediction, target, sample_weight, threads, hits)

    def per_sample(
        self,
        prediction: ArrayLike,
        target: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        threads: int = 0,
        hits: bool = True,
    ) -> PerSample:
        """Each sample's terms of those sums."""
        hits = hits and not self.is_regression
        return self._evaluator.per_sample(prediction, target, sample_weight, threads, hits)

    def check(
        self,
        prediction: ArrayLike,
        target: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        reduction: str = "mean",
    ) -> float:
        """Raises what a call would, but computes no loss. Returns the mean's denominator."""
        return self._evaluator.check(prediction, target, sample_weight, reduction)


class ElementwiseLoss(Loss):
    """A loss with a sample for each element of the prediction."""

    def _probabilities(self, logits: Array) -> Array:
        # The sigmoid is the logistic loss's gradient at a target of 0.
        return np.asarray(_LOGISTIC.derivatives(logits, 0.0, None, "sum", 1)[1])

    def _per_column(self, option: str, high: float = math.inf) -> float | Array:
        """Checks and stores an option from 0 up, which may be a list, kept as a tuple."""
        given = getattr(self, option)
        if not np.iterable(given) or isinstance(given, str):
            return self._number(option, 0, high)
        entries = as_numbers(as_array(given, option)).astype(np.float64)
        if entries.ndim != 1 or not entries.size:
            raise ValueError(f"{option} has shape {entries.shape}; it needs an entry a column")
        i = int(((entries >= 0) & (entries <= high) & (entries < np.inf)).argmin())
        number(f"{option}[{i}]", entries[i].item(), 0, high, open_high=high == math.inf)
        self._keep(option, tuple(entries.tolist()))
        return entries

    @property
    def _threshold(self) -> float:
        """Above this, a prediction says yes."""
        return 0.5 if self.takes == "probabilities" else 0.0

    def _kernel(self, formula: str = "", rules: Rules = _PLAIN_RULES, **options: Any) -> Kernel:
        return Kernel(formula or self.name, rules, threshold=self._threshold, **options)


class ClassLoss(Loss):
    """A loss with a sample for each row of classes along `axis`."""

    targets: ClassVar[tuple[Target, ...]] = ("labels", "distributions")
    axis: int = -1

    @property
    def class_axis(self) -> int:
        return self.axis

    def _probabilities(self, logits: Array) -> Array:
        if self.softcap is None and self.temperature == 1:
            return softmax(logits, self.axis)
        z = logits.astype(np.float64)
        if self.softcap is not None:
            z = np.where(z == -np.inf, z, self.softcap * np.tanh(z / self.softcap))
        return softmax(z / self.temperature, self.axis).astype(logits.dtype)

    def _kernel(self, formula: str = "", rules: Rules = _PLAIN_RULES, **options: Any) -> Kernel:
        if self.ignore_index is not None:
            self._keep("ignore_index", integer("ignore_index", self.ignore_index))
        axis = self._keep("axis", integer("axis", self.axis))
        name = formula or self.name
        return Kernel(name, rules, axis=axis, ignore_index=self.ignore_index, top_k=1, **options)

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
