"""The regularised empirical risk of a linear model."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arrays import Array, as_array, as_numbers, working_type
from .._errors import BadValue, flag
from .._kernels.faults import weights_out_of_range
from .._samples import is_ignored, spread
from .._tables import column_names, match_target
from ..losses import Loss
from ..losses.checks import check_loss, check_takes_raw_scores
from ._design import Design
from ._inputs import Vector, finite_float64, require_finite, stand_in
from .penalty import Penalty


class LinearRisk:
    """J(θ): the mean loss of the scores X @ coef.T + intercept, plus a penalty on coef.

    X has shape (n, d), and is not copied. For an elementwise loss, y has shape (n,), or (n, K) for
    K outputs. For a loss over classes it holds n labels, and K is the largest + 1, or it has shape
    (n, K). A loss whose options fix K, such as a list of quantiles, takes y of shape (n,) too.
    θ is flat: the coefficients, an output at a time, and then the intercepts.

    >>> from fusedloss import MSE
    >>> risk = LinearRisk([[1.0], [2.0]], [3.0, 5.0], MSE(), penalty=Penalty(l2=1.0))
    >>> risk.value_and_grad([2.0, 1.0])  # a perfect fit, so only the penalty is left
    (2.0, array([2., 0.]))
    """

    size: int
    """The length of θ."""
    dtype: np.dtype[Any]
    """The type that scores are computed in: float32 or float64, following X."""
    _feature_names: Any = None

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        loss: Loss,
        *,
        penalty: Penalty | None = None,
        sample_weight: ArrayLike | None = None,
        intercept: bool = True,
    ) -> None:
        check_loss(loss)
        check_takes_raw_scores(loss, "a linear model")
        if not isinstance(penalty, Penalty | None):
            raise TypeError(f"penalty must be a Penalty such as Penalty(l2=0.1), not {penalty!r}")
        self.penalty = penalty or Penalty()
        self._loss = (loss if loss.class_axis in (None, -1) else replace(loss, axis=-1)).extended
        self._design, self._feature_names = Design(X), column_names(X)
        self.dtype = self._design.dtype
        self._admit(as_array(y, "y"), sample_weight)
        self._coef = slice(self._outputs * self._design.features)
        self.size = self._coef.stop + self._outputs * flag("intercept", intercept)

    def __call__(self, theta: ArrayLike) -> float:
        """The risk at θ."""
        theta = self._checked(theta)
        mean = self._total_loss(theta, with_grad=False)[0] / self._denominator
        return mean + self.penalty._value(theta[self._coef])

    def value_and_grad(self, theta: ArrayLike) -> tuple[float, Vector]:
        """The risk and its gradient, a fresh float64 array, for `scipy.optimize.minimize`."""
        theta = self._checked(theta)
        total, sums = self._total_loss(theta, with_grad=True)
        value, grad = total / self._denominator, self._flat(sums) / self._denominator
        if self.penalty.l1 or self.penalty.l2:
            cost, slope = self.penalty.value_and_grad(theta[self._coef])
            value += cost
            grad[self._coef] += slope
        return value, grad

    def split(self, theta: ArrayLike) -> tuple[Vector, Any]:
        """Copies of (coef, intercept): shaped (d,) and a float, or (K, d) and (K,).

        A model without an intercept gives zeros for it.
        """
        coef, intercept = self._parts(self._checked(theta).copy())
        return (coef[0], float(intercept[0])) if self._outputs == 1 else (coef, intercept)

    def predict(self, theta: ArrayLike, X: Any) -> Array:
        """The raw scores of X's rows, shaped (n,) or (n, K).

        If this X and the risk's own are tables, their columns are matched by name.
        """
        if self._feature_names is not None and (names := column_names(X)) is not None:
            X = match_target(self._feature_names, X, names, False, None, ("the risk's X", "X"))
        design = Design(X)
        if design.features != self._design.features:
            raise ValueError(
                f"X has {design.features} features, but the model has {self._design.features}"
            )
        scores = design.scores(*self._parts(self._checked(theta)))
        return scores[:, 0] if self._outputs == 1 else scores

    def _admit(self, y: NDArray[Any], sample_weight: ArrayLike | None) -> None:
        """Checks the targets and weights, and keeps copies in the form that is fastest to read."""
        samples = self._design.samples
        if y.ndim not in (1, 2) or len(y) != samples or 0 in y.shape[1:]:
            raise ValueError(f"y has shape {y.shape}, but it needs a target for X's {samples} rows")
        weights = as_array(1 if sample_weight is None else sample_weight, "sample_weight")
        if weights.shape not in ((), (samples,), (samples, 1)):
            raise ValueError(f"sample_weight has shape {weights.shape}; it needs ({samples},)")
        weights = as_numbers(weights)
        counted = spread(weights, (samples,)) != 0

        self._outputs = self._count_outputs(y, counted)
        try:
            scores = stand_in((samples, self._outputs), np.dtype(np.float64))
            self._denominator = self._loss.check(scores, y, weights)
        except BadValue as error:
            name = "y" if error.argument == "target" else error.argument
            raise BadValue(name, error.index, error.value, error.problem) from None
        if not self._denominator:
            raise ValueError("no sample counts: X is empty, or all rows are ignored or weigh 0")

        y = y.copy()
        y[~counted] = 0
        if "values" in self._loss.targets:  # a teacher's logits may be −inf
            require_finite(as_numbers(y), "y")
        self._target = _narrowed(y, self.dtype)
        self._loss, weights, self._denominator = _rescaled(self._loss, weights, self._denominator)
        self._weights = None
        if sample_weight is not None:
            self._weights = spread(weights, (samples,)).astype(self.dtype)

    def _count_outputs(self, y: NDArray[Any], counted: NDArray[np.bool_]) -> int:
        if y.ndim == 2 and y.shape[1] > 1:
            return int(y.shape[1])
        if self._loss.columns or self._loss.class_axis is None:
            return self._loss.columns or 1
        labels = as_numbers(y).reshape(-1)[counted]
        labels = labels[np.isfinite(labels) & ~is_ignored(labels, self._loss.ignore_index)]
        if labels.size and not labels.any():
            raise ValueError("every label in y is 0, but a loss over classes needs at least two")
        return max(int(labels.max(initial=0)) + 1, 2)

    def _checked(self, theta: ArrayLike, name: str = "theta") -> Vector:
        theta = finite_float64(theta, name)
        if theta.shape != (self.size,):
            raise ValueError(
                f"{name} has shape {theta.shape}; it needs ({self.size},), the coefficients first"
            )
        return theta

    def _parts(self, theta: Vector) -> tuple[Vector, Vector]:
        coef, intercept = theta[self._coef], theta[self._coef.stop :]
        return (
            coef.reshape(self._outputs, self._design.features),
            intercept if intercept.size else np.zeros(self._outputs),
        )

    def _flat(self, params: Vector) -> Vector:
        """θ, from a row for each output that ends with its intercept."""
        return np.concatenate([params[:, :-1].ravel(), params[:, -1]])[: self.size]

    def _total_loss(self, theta: Vector, *, with_grad: bool) -> tuple[float, Any]:
        coef, intercept = self._parts(theta)
        return self._design.total_loss(
            self._loss, coef, intercept, self._target, self._weights, with_grad=with_grad
        )


def _rescaled(loss: Loss, weights: NDArray[Any], denominator: float) -> tuple[Loss, Vector, float]:
    """The same mean, from sample and class weights of at most 1, which suit float32."""
    if denominator == math.inf:
        raise weights_out_of_range(denominator)
    if loss.class_weight is not None:
        class_weight = np.asarray(loss.class_weight)
        loss = replace(loss, class_weight=class_weight / class_weight.max())
        denominator /= float(class_weight.max())
    heaviest = float(weights.max())
    return loss, np.asarray(weights, np.float64) / heaviest, denominator / heaviest


def _narrowed(target: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The target in the scores' type, if that loses nothing: the kernels then read it in place."""
    if working_type(target.dtype) == np.float32:
        return target
    with np.errstate(over="ignore"):
        narrow = target.astype(dtype)
    return narrow if np.array_equal(narrow, target) else target
