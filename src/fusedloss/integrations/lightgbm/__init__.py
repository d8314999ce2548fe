"""LightGBM: estimators that train on any loss, and the hooks beneath them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fusedloss import Loss
from fusedloss.integrations._boosting.hooks import Metric, Objective
from fusedloss.integrations._boosting.steps import Array, Booster

if TYPE_CHECKING:
    from fusedloss.integrations.lightgbm.estimators import Classifier, Regressor

__all__ = ["Classifier", "Regressor", "metric", "objective"]


def __getattr__(name: str) -> Any:
    """The estimators need scikit-learn, and the hooks do not."""
    if name not in ("Classifier", "Regressor"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".estimators", __name__), name)


class LightGBMObjective(Objective):
    raw_option = "raw_score"
    booster = Booster(
        softmax_factor=None,
        least_hessian=0.0,
        least_gain=1e-15,
        flat_hinge=False,
        farthest_start=5e3,
        start="init_score",
    )


class LightGBMMetric(Metric):
    def __call__(
        self, first: Array, second: Any, sample_weight: Array | None = None
    ) -> tuple[str, float, bool]:
        higher_is_better = False
        return self.__name__, self.mean(first, second, sample_weight), higher_is_better


def objective(loss: Loss) -> LightGBMObjective:
    """The `objective` parameter of `lightgbm.train`, `lightgbm.cv` or an `LGBM*` estimator.

    It applies the data's weights. The model predicts raw scores, without any `init_score`. In
    `train` and `cv`, a loss over classes needs `num_class`.
    """
    return LightGBMObjective(loss)


def metric(loss: Loss, *, raw_score: bool | None = None) -> LightGBMMetric:
    """The weighted mean loss, for `feval` of `lightgbm.train` or `eval_metric` of `fit`.

    A loss on logits or log means must be told what LightGBM hands it: raw scores under a custom
    objective (`raw_score=True`), and predictions under a built-in one (`raw_score=False`).
    """
    return LightGBMMetric(loss, raw_score)
