"""PyTorch: any loss as an `nn.Module`, and drop-ins for `torch.nn.functional`."""

from fusedloss.integrations.torch._drop_ins import (
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    l1_loss,
    mse_loss,
    sigmoid_focal_loss,
)
from fusedloss.integrations.torch._module import LossModule, module

__all__ = [
    "LossModule",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "huber_loss",
    "l1_loss",
    "module",
    "mse_loss",
    "sigmoid_focal_loss",
]
