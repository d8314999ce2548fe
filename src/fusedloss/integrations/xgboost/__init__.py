"""XGBoost: estimators that train on any loss, and the hooks beneath them."""

import ctypes
import sys
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from fusedloss import Loss
from fusedloss.integrations._boosting.hooks import Hook, Metric, Objective, display_name, is_native
from fusedloss.integrations._boosting.steps import Array, Booster

if TYPE_CHECKING:
    from fusedloss.integrations.xgboost.estimators import Classifier, Regressor

__all__ = ["Classifier", "Regressor", "metric", "objective"]


def __getattr__(name: str) -> Any:
    """The estimators need scikit-learn, and the hooks do not."""
    if name not in ("Classifier", "Regressor"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".estimators", __name__), name)


class _XGBoostHook(Hook):
    def _read(self, data: Any) -> tuple[Array, Array | None]:
        core = sys.modules.get("xgboost.core")  # whoever holds a DMatrix has imported it
        if core is None or not isinstance(data, core.DMatrix):
            return super()._read(data)
        return _view(core, data, b"label"), _view(core, data, b"weight")


def _view(core: Any, data: Any, field: bytes) -> Array:
    """By XGBoost's C API. On a small data set, `get_label` alone costs more than the loss."""
    length, address = ctypes.c_uint64(), ctypes.c_void_p()
    read = core._LIB.XGDMatrixGetFloatInfo
    core._check_call(read(data.handle, field, ctypes.byref(length), ctypes.byref(address)))
    memory = (ctypes.c_float * length.value).from_address(address.value or 0)
    return (
        np.frombuffer(memoryview(memory), np.float32) if length.value else np.empty(0, np.float32)
    )


class XGBoostObjective(_XGBoostHook, Objective):
    raw_option = "output_margin"
    booster = Booster(
        softmax_factor=2.0,
        least_hessian=1e-16,
        least_gain=1e-6,
        flat_hinge=True,
        farthest_start=1e6,
        start="base_margin",
    )


class XGBoostMetric(_XGBoostHook, Metric):
    @cached_property
    def __name__(self) -> str:
        name = display_name(self.loss)
        is_maximised = name != "mape" and name.startswith(("auc", "map", "ndcg", "pre"))
        return f"loss_{name}" if is_maximised else name  # early stopping goes by the name

    def __call__(self, first: Array, second: Any, sample_weight: Array | None = None) -> Any:
        mean = self.mean(first, second, sample_weight)
        return (self.__name__, mean) if is_native(second) else mean


def objective(loss: Loss) -> XGBoostObjective:
    """`obj` of `xgboost.train` or `xgboost.cv`, or `objective` of an `XGB*` estimator.

    It applies the data's weights. The model predicts raw scores with `output_margin=True`. In
    `train` and `cv`, a loss over classes needs `num_class`.
    """
    return XGBoostObjective(loss)


def metric(loss: Loss, *, raw_score: bool | None = None) -> XGBoostMetric:
    """The weighted mean loss, for `custom_metric` of `xgboost.train` or an `eval_metric`.

    A loss on logits or log means must be told what XGBoost hands it: raw scores under a custom
    objective (`raw_score=True`), and predictions under a built-in one (`raw_score=False`).
    """
    return XGBoostMetric(loss, raw_score)
