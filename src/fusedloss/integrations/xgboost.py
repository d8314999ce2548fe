"""XGBoost: any loss on raw scores as an objective or a metric."""

from typing import Any

from fusedloss import Hinge, Loss
from fusedloss.integrations._boosting import Array, Metric, Objective, is_native

__all__ = ["metric", "objective"]


class XGBoostObjective(Objective):
    _least_hessian = 1e-16

    def _softmax_factor(self, classes: int) -> float:
        return 2.0

    def _constant_curvature(self, loss: Loss) -> float | None:
        if isinstance(loss, Hinge) and not loss.squared:
            return None  # "binary:hinge" has |g|, which is what max(h, |g|) comes to
        return super()._constant_curvature(loss)


class XGBoostMetric(Metric):
    def __call__(self, first: Array, second: Any, sample_weight: Array | None = None) -> Any:
        mean = self._mean(first, second, sample_weight)
        return (self.loss.name, mean) if is_native(second) else mean


def objective(loss: Loss) -> XGBoostObjective:
    """`obj` of `xgboost.train` or `xgboost.cv`, or `objective` of an `XGB*` estimator.

    It applies the data's weights. `train` starts from a margin of 0.5 unless `base_score` or
    `base_margin` is given, and its model predicts raw scores with `output_margin=True`. A loss
    over classes needs `num_class`.
    """
    return XGBoostObjective(loss)


def metric(loss: Loss) -> XGBoostMetric:
    """The weighted mean loss, for `custom_metric` of `xgboost.train` or an `eval_metric`.

    It reads raw scores, which XGBoost passes under a custom objective. Under a built-in one with
    a link, such as "binary:logistic", it passes predictions, and the result is wrong.
    """
    return XGBoostMetric(loss)
