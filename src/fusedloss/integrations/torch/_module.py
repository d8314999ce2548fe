"""Any loss as an `nn.Module`, under the loss's own rules."""

from functools import partial
from typing import Any, Literal

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

import fusedloss as fl
from fusedloss._arrays import as_array, as_numbers
from fusedloss.integrations.torch._autograd import (
    WORKING_TYPE,
    Job,
    is_eager,
    run,
    run_transformable,
)
from fusedloss.losses.checks import check_loss, check_reduction


class LossModule(nn.Module):
    """What `module` returns."""

    def __init__(self, loss: fl.Loss, reduction: str) -> None:
        super().__init__()
        self.loss = loss
        self.reduction = reduction

    def extra_repr(self) -> str:
        return f"{self.loss!r}, reduction={self.reduction!r}"

    def forward(
        self,
        prediction: Tensor,
        target: Tensor | ArrayLike,
        sample_weight: Tensor | ArrayLike | None = None,
    ) -> Tensor:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self._compute)(prediction, target, sample_weight)
        return self._compute(prediction, target, sample_weight)

    def _compute(self, prediction: Any, target: Any, weight: Any) -> Tensor:
        prediction = _cpu_tensor("prediction", prediction)
        target = _constant("target", target)
        weight = None if weight is None else _constant("sample_weight", weight)
        job = Job(self.loss, self.reduction, WORKING_TYPE.get(prediction.dtype, torch.double))
        twin = partial(run_transformable, job)
        if is_eager():
            return run(job, twin, prediction, target, weight)
        return twin(prediction, target, weight)


def module(loss: fl.Loss, reduction: Literal["mean", "sum", "none"] = "mean") -> LossModule:
    """Wrap a loss as an `nn.Module`, called as `(prediction, target, sample_weight=None)`.

    The rules are the loss's own: its checks, its mean, and float32 results for 16-bit input.
    Tensors must be on the CPU, and only the prediction gets a gradient. A second derivative
    raises `NotImplementedError`.

    >>> criterion = module(fl.Huber(delta=1.0), reduction="sum")
    >>> prediction = torch.tensor([0.5, 3.0], requires_grad=True)
    >>> criterion(prediction, torch.zeros(2)).backward()
    >>> prediction.grad
    tensor([0.5000, 1.0000])
    """
    check_loss(loss)
    check_reduction(reduction)
    return LossModule(loss, reduction)


def _cpu_tensor(name: str, data: Any) -> Tensor:
    if not isinstance(data, Tensor):
        array = as_numbers(as_array(data, name))
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("=")))
    if not data.is_cpu:
        raise TypeError(
            f"{name} is on {data.device}, and the kernels run on the CPU: move it with .cpu(), "
            "or use a drop-in such as cross_entropy, which leaves other devices to PyTorch"
        )
    return data


def _constant(name: str, data: Any) -> Tensor:
    tensor = _cpu_tensor(name, data)
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            f"{name} requires a gradient, but only the prediction gets one: pass {name}.detach()"
        )
    return tensor
