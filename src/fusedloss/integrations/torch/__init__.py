"""PyTorch: any loss as an `nn.Module`, and drop-ins for its own functions and classes."""

from fusedloss.integrations.torch._classes import (
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    HuberLoss,
    L1Loss,
    LinearCrossEntropyLoss,
    MSELoss,
    SmoothL1Loss,
)
from fusedloss.integrations.torch._drop_ins import (
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    l1_loss,
    linear_cross_entropy,
    mse_loss,
    sigmoid_focal_loss,
    smooth_l1_loss,
)
from fusedloss.integrations.torch._module import LinearLossModule, LossModule, module

__all__ = [
    "BCEWithLogitsLoss",
    "CrossEntropyLoss",
    "HuberLoss",
    "L1Loss",
    "LinearCrossEntropyLoss",
    "LinearLossModule",
    "LossModule",
    "MSELoss",
    "SmoothL1Loss",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "huber_loss",
    "l1_loss",
    "linear_cross_entropy",
    "module",
    "mse_loss",
    "sigmoid_focal_loss",
    "smooth_l1_loss",
]
