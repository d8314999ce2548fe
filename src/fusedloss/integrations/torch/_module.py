"""Any loss as an `nn.Module`, under the loss's own rules."""

from functools import partial
from typing import Any, overload

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

import fusedloss as fl
from fusedloss._arrays import as_array, as_numbers
from fusedloss.integrations.torch._autograd import run
from fusedloss.integrations.torch._modes import is_eager
from fusedloss.integrations.torch._operator import AnyLoss, job_for, register, run_operator
from fusedloss.losses.base import Reduction
from fusedloss.losses.checks import check_loss, check_reduction


class _Criterion(nn.Module):
    _description: str

    def __init__(self, loss: AnyLoss, reduction: str) -> None:
        super().__init__()
        self.loss = loss
        self.reduction = reduction

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "loss":  # described now, as the compiler could not follow it later
            self._description = register(value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._description = register(self.loss)  # the stored one may be another process's

    def extra_repr(self) -> str:
        return f"{self.loss!r}, reduction={self.reduction!r}"

    def _compute(self, inputs: tuple[Any, ...], target: Any, weight: Any) -> Tensor:
        weight = None if weight is None else _constant("sample_weight", weight)
        tensors = *inputs, _constant("target", target), weight
        if not is_eager(tensors):
            return run_operator(self._description, self.reduction, *tensors)
        twin = partial(run_operator, self._description, self.reduction)
        return run(job_for(self.loss, self.reduction, *inputs[:2]), twin, tensors)


class LossModule(_Criterion):
    """What `module` returns for a `Loss`."""

    def forward(
        self,
        prediction: Tensor,
        target: Tensor | ArrayLike,
        sample_weight: Tensor | ArrayLike | None = None,
    ) -> Tensor:
        return self._compute((_cpu_tensor("prediction", prediction),), target, sample_weight)


class LinearLossModule(_Criterion):
    """What `module` returns for a `LinearCrossEntropy`."""

    def forward(
        self,
        hidden: Tensor,
        weight: Tensor,
        target: Tensor | ArrayLike,
        *,
        bias: Tensor | None = None,
        sample_weight: Tensor | ArrayLike | None = None,
    ) -> Tensor:
        bias = None if bias is None else _cpu_tensor("bias", bias)
        inputs = _cpu_tensor("hidden", hidden), _cpu_tensor("weight", weight), bias
        return self._compute(inputs, target, sample_weight)


@overload
def module(loss: fl.Loss, reduction: Reduction = "mean") -> LossModule: ...
@overload
def module(loss: fl.LinearCrossEntropy, reduction: Reduction = "mean") -> LinearLossModule: ...
def module(loss: AnyLoss, reduction: Reduction = "mean") -> nn.Module:
    """Wrap a loss as an `nn.Module`, called as `(prediction, target, sample_weight=None)`.

    `LinearCrossEntropy` takes `(hidden, weight, target, *, bias=None, sample_weight=None)`.

    The rules are the loss's own: its checks, its mean, and float32 results for 16-bit input.
    Tensors must be on the CPU, and targets and sample weights get no gradient. A second
    derivative raises `NotImplementedError`.

    >>> criterion = module(fl.Huber(delta=1.0), reduction="sum")
    >>> prediction = torch.tensor([0.5, 3.0], requires_grad=True)
    >>> criterion(prediction, torch.zeros(2)).backward()
    >>> prediction.grad
    tensor([0.5000, 1.0000])
    """
    check_reduction(reduction)
    if isinstance(loss, fl.LinearCrossEntropy):
        return LinearLossModule(loss, reduction)
    check_loss(loss)
    return LossModule(loss, reduction)


def _cpu_tensor(name: str, data: Any) -> Tensor:
    if isinstance(data, list | tuple) and data and isinstance(data[0], Tensor):
        data = torch.stack(data)  # where a tracer can see it
    if not isinstance(data, Tensor):
        if torch.compiler.is_dynamo_compiling():
            return torch.as_tensor(data, dtype=torch.double)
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
            f"{name} requires a gradient, but the loss gives it none: pass {name}.detach()"
        )
    return tensor
