"""Fused, numerically stable machine-learning losses for the CPU."""

from importlib import import_module
from typing import TYPE_CHECKING

from . import probability
from ._accuracy import accuracy
from ._config import get_num_threads, set_num_threads, show_config
from ._softmax import log_softmax, logsumexp, softmax, softmax_stats
from .losses import Loss
from .losses.binary import (
    BinaryLogLoss,
    Hinge,
    Logistic,
    SigmoidFocal,
    SigmoidMSE,
    binary_log_loss,
    hinge,
    logistic,
    sigmoid_focal,
    sigmoid_mse,
)
from .losses.custom import custom
from .losses.multiclass import (
    Brier,
    LogLoss,
    MulticlassHinge,
    SoftmaxCrossEntropy,
    SoftmaxFocal,
    SoftmaxJS,
    SoftmaxKL,
    brier,
    log_loss,
    multiclass_hinge,
    softmax_cross_entropy,
    softmax_focal,
    softmax_js,
    softmax_kl,
)
from .losses.regression import (
    MAE,
    MAPE,
    MSE,
    MSLE,
    Expectile,
    GaussianNLL,
    Huber,
    LogCosh,
    Pinball,
    PseudoHuber,
    Tweedie,
    expectile,
    gaussian_nll,
    huber,
    log_cosh,
    mae,
    mape,
    mse,
    msle,
    pinball,
    pseudo_huber,
    tweedie,
)

if TYPE_CHECKING:
    from . import reference
    from ._dropout import dropout
    from .evaluation import (
        Accumulator,
        Calibration,
        Comparison,
        Groups,
        Result,
        Worst,
        calibration,
        compare,
        evaluate,
        evaluate_by,
        fit_temperature,
        worst,
    )
    from .linear import (
        LinearCrossEntropy,
        LinearRisk,
        Penalty,
        gradient_descent,
        linear_cross_entropy,
    )
else:

    def __getattr__(name: str) -> object:
        if name != "reference" and name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = import_module(_LAZY.get(name, ".reference"), __name__)
        globals()[name] = getattr(module, name) if name in _LAZY else module
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


# Loaded on first use, to keep the import quick.
_LAZY = {
    "dropout": "._dropout",
    "Accumulator": ".evaluation",
    "Calibration": ".evaluation",
    "Comparison": ".evaluation",
    "Groups": ".evaluation",
    "Result": ".evaluation",
    "Worst": ".evaluation",
    "calibration": ".evaluation",
    "compare": ".evaluation",
    "evaluate": ".evaluation",
    "evaluate_by": ".evaluation",
    "fit_temperature": ".evaluation",
    "worst": ".evaluation",
    "LinearCrossEntropy": ".linear",
    "LinearRisk": ".linear",
    "Penalty": ".linear",
    "gradient_descent": ".linear",
    "linear_cross_entropy": ".linear",
}

__version__ = "0.2.0"

__all__ = [
    "MAE",
    "MAPE",
    "MSE",
    "MSLE",
    "Accumulator",
    "BinaryLogLoss",
    "Brier",
    "Calibration",
    "Comparison",
    "Expectile",
    "GaussianNLL",
    "Groups",
    "Hinge",
    "Huber",
    "LinearCrossEntropy",
    "LinearRisk",
    "LogCosh",
    "LogLoss",
    "Logistic",
    "Loss",
    "MulticlassHinge",
    "Penalty",
    "Pinball",
    "PseudoHuber",
    "Result",
    "SigmoidFocal",
    "SigmoidMSE",
    "SoftmaxCrossEntropy",
    "SoftmaxFocal",
    "SoftmaxJS",
    "SoftmaxKL",
    "Tweedie",
    "Worst",
    "accuracy",
    "binary_log_loss",
    "brier",
    "calibration",
    "compare",
    "custom",
    "dropout",
    "evaluate",
    "evaluate_by",
    "expectile",
    "fit_temperature",
    "gaussian_nll",
    "get_num_threads",
    "gradient_descent",
    "hinge",
    "huber",
    "linear_cross_entropy",
    "log_cosh",
    "log_loss",
    "log_softmax",
    "logistic",
    "logsumexp",
    "mae",
    "mape",
    "mse",
    "msle",
    "multiclass_hinge",
    "pinball",
    "probability",
    "pseudo_huber",
    "reference",
    "set_num_threads",
    "show_config",
    "sigmoid_focal",
    "sigmoid_mse",
    "softmax",
    "softmax_cross_entropy",
    "softmax_focal",
    "softmax_js",
    "softmax_kl",
    "softmax_stats",
    "tweedie",
    "worst",
]
