"""What the LightGBM and XGBoost adapters share: objectives, metrics and the choice of curvature."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

import fusedloss as fl
from fusedloss.losses import ClassLoss
from fusedloss.losses.checks import check_tabular_loss, check_takes_raw_scores

Array = NDArray[Any]

# Both boosters damp Poisson steps, by taking the Hessian at a score this much higher.
POISSON_MAX_DELTA_STEP = 0.7


@dataclass(frozen=True)
class Callback:
    """A loss that a booster calls on raw scores. An object, so that estimators pickle."""

    loss: fl.Loss

    def __post_init__(self) -> None:
        check_tabular_loss(self.loss)
        check_takes_raw_scores(self.loss, "a booster")

    @property
    def __name__(self) -> str:
        return self.loss.name

    def _unpack(self, first: Array, second: Any, weight: Array | None) -> tuple[Array, Array, Any]:
        """Scores, labels and weights, from either of the ways in which a booster calls."""
        if is_native(second):
            scores, labels, weight = first, second.get_label(), second.get_weight()
        else:
            labels, scores = first, second
        if isinstance(self.loss, ClassLoss) and scores.ndim == 1:
            raise ValueError(
                f"{type(self.loss).__name__} needs a score for each class, but the booster gives "
                "one a row: set num_class, or for two classes use a binary loss such as Logistic"
            )
        if labels.size == scores.size:  # several targets a row may come flattened
            labels = labels.reshape(scores.shape)
        return scores, labels, weight if weight is not None and len(weight) else None


def is_native(second_argument: object) -> bool:
    """`train` passes (scores, data set); the estimators pass (labels, scores, weights)."""
    return not isinstance(second_argument, np.ndarray)


class Metric(Callback):
    """The weighted mean of a loss."""

    def _mean(self, first: Array, second: Any, weight: Array | None) -> float:
        scores, labels, weight = self._unpack(first, second, weight)
        return self.loss(scores, labels, sample_weight=weight)


class Objective(Callback, ABC):
    """Each row's weighted gradient, and a curvature with which trees train well."""

    _least_hessian: ClassVar[float]  # of the booster's own logistic and softmax objectives

    @abstractmethod
    def _softmax_factor(self, classes: int) -> float:
        """What the booster's own multiclass objective multiplies p(1 − p) by."""

    def _constant_curvature(self, loss: fl.Loss) -> float | None:
        """For losses with no Hessian over wide ranges, where LightGBM would find no split."""
        if isinstance(loss, fl.Hinge) and loss.squared:
            return 2.0
        if isinstance(loss, fl.Huber | fl.LogCosh | fl.Hinge | fl.MulticlassHinge):
            return 1.0
        return None

    # LightGBM counts these parameters, and XGBoost looks for the third by name.
    def __call__(
        self, first: Array, second: Any, sample_weight: Array | None = None
    ) -> tuple[Array, Array]:
        scores, labels, weight = self._unpack(first, second, sample_weight)
        # The built-in squared error has the ½.
        loss = fl.Huber(delta=math.inf) if isinstance(self.loss, fl.MSE) else self.loss
        row_weight = 1.0 if weight is None else weight.reshape(-1, *[1] * (scores.ndim - 1))

        constant = self._constant_curvature(loss)
        if constant or isinstance(loss, fl.MAE | fl.Pinball):
            _, grad = loss.value_and_grad(scores, labels, sample_weight=weight, reduction="sum")
            if constant:
                return grad, np.full_like(grad, constant * row_weight)
            return _as_least_squares(grad, scores - labels, row_weight)

        _, grad, hess = loss.value_grad_hess(scores, labels, sample_weight=weight, reduction="sum")
        if isinstance(loss, fl.Logistic | fl.SoftmaxCrossEntropy):
            if isinstance(loss, fl.SoftmaxCrossEntropy):
                hess *= self._softmax_factor(scores.shape[1])
            if self._least_hessian:
                np.maximum(hess, self._least_hessian * row_weight, out=hess)
        elif isinstance(loss, fl.Tweedie):
            if loss.power == 1:
                hess *= math.exp(POISSON_MAX_DELTA_STEP)
        else:
            # The Hessian is 0 or negative in places. This keeps every Newton step within ±1.
            np.maximum(hess, np.abs(grad), out=hess)
        return grad, hess


def _as_least_squares(grad: Array, residual: Array, weight: Array | float) -> tuple[Array, Array]:
    """Derivatives for a piecewise linear loss, whose own Hessian is 0.

    With curvature |g| / |r|, a row's Newton step is its residual, in whatever unit the target has.
    Dividing by the mean curvature leaves those steps alone, and lets the booster's limits on a
    leaf's Hessian count rows, as they do for squared error.
    """
    distance = np.abs(residual, out=residual)
    if isinstance(weight, np.ndarray):
        np.copyto(distance, 0, where=weight == 0)  # such rows may hold anything
        total = weight.sum(dtype=np.float64)
        spread = (distance * weight).sum(axis=0, dtype=np.float64)
    else:
        total, spread = len(distance), distance.sum(axis=0, dtype=np.float64)
    if not total:
        return grad, np.zeros_like(grad)
    least_distance = np.where(spread == 0, 1, 0.1 * spread / total).astype(grad.dtype)
    hess = np.abs(grad)
    np.maximum(hess, 1e-3 * weight, out=hess)
    hess /= np.maximum(distance, least_distance, out=distance)
    scale = (total / hess.sum(axis=0, dtype=np.float64)).astype(grad.dtype)
    grad *= scale
    hess *= scale
    return grad, hess
