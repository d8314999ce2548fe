"""Every loss in short, stable, plain NumPy: the readable definition of what the kernels compute.

Each function is called as its compiled namesake is, and `NAME_grad` returns the gradient of `NAME`.
They work in the prediction's precision, make whole-array temporaries, and do not check the values.

>>> from fusedloss import reference
>>> reference.huber([0.5, 3.0], [0.0, 0.0], delta=2.0, reduction="none")
array([0.125, 4.   ])
>>> reference.huber_grad([0.5, 3.0], [0.0, 0.0], delta=2.0)
array([0.25, 1.  ])
"""

from ._classes import (
    brier,
    brier_grad,
    log_loss,
    log_loss_grad,
    multiclass_hinge,
    multiclass_hinge_grad,
    softmax_cross_entropy,
    softmax_cross_entropy_grad,
    softmax_focal,
    softmax_focal_grad,
    softmax_kl,
    softmax_kl_grad,
)
from ._elementwise import (
    binary_log_loss,
    binary_log_loss_grad,
    hinge,
    hinge_grad,
    huber,
    huber_grad,
    log_cosh,
    log_cosh_grad,
    logistic,
    logistic_grad,
    mae,
    mae_grad,
    mse,
    mse_grad,
    pinball,
    pinball_grad,
    sigmoid_focal,
    sigmoid_focal_grad,
    sigmoid_mse,
    sigmoid_mse_grad,
    tweedie,
    tweedie_grad,
)
from ._rows import log_softmax, logsumexp, softmax

__all__ = [
    "binary_log_loss",
    "binary_log_loss_grad",
    "brier",
    "brier_grad",
    "hinge",
    "hinge_grad",
    "huber",
    "huber_grad",
    "log_cosh",
    "log_cosh_grad",
    "log_loss",
    "log_loss_grad",
    "log_softmax",
    "logistic",
    "logistic_grad",
    "logsumexp",
    "mae",
    "mae_grad",
    "mse",
    "mse_grad",
    "multiclass_hinge",
    "multiclass_hinge_grad",
    "pinball",
    "pinball_grad",
    "sigmoid_focal",
    "sigmoid_focal_grad",
    "sigmoid_mse",
    "sigmoid_mse_grad",
    "softmax",
    "softmax_cross_entropy",
    "softmax_cross_entropy_grad",
    "softmax_focal",
    "softmax_focal_grad",
    "softmax_kl",
    "softmax_kl_grad",
    "tweedie",
    "tweedie_grad",
]
