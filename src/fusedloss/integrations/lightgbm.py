"""LightGBM: any loss on raw scores as an objective or a metric."""

from typing import Any

from fusedloss import Loss
from fusedloss.integrations._boosting import Array, Metric, Objective

__all__ = ["metric", "objective"]


class LightGBMObjective(Objective):
    _least_hessian = 0.0

    def _softmax_factor(self, classes: int) -> float:
        return classes / (classes - 1)


class LightGBMMetric(Metric):
    def __call__(
        self, first: Array, second: Any, sample_weight: Array | None = None
    ) -> tuple[str, float, bool]:
        higher_is_better = False
        return self.loss.name, self._mean(first, second, sample_weight), higher_is_better


def objective(loss: Loss) -> LightGBMObjective:
    """The `objective` parameter of `lightgbm.train`, `lightgbm.cv` or an `LGBM*` estimator.

    It applies the data's weights. Training starts from 0 unless the data has an `init_score`,
    and the model predicts raw scores, without that start. A loss over classes needs `num_class`.
    """
    return LightGBMObjective(loss)


def metric(loss: Loss) -> LightGBMMetric:
    """The weighted mean loss, for `feval` of `lightgbm.train` or `eval_metric` of `fit`.

    It reads raw scores, which LightGBM passes under a custom objective. Under a built-in one
    with a link, such as "binary" or "poisson", it passes predictions, and the result is wrong.
    """
    return LightGBMMetric(loss)
