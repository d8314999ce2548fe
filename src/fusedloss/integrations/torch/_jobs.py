"""A loss's value and gradients on tensors, which the kernels read where they lie."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fusedloss._arrays import tensor_view
from fusedloss.integrations.torch._layer import TorchLayer
from fusedloss.linear.tiled_kernel import TiledKernel
from fusedloss.losses import Loss
from fusedloss.losses.multiclass import SoftmaxCrossEntropy

# What the kernels compute each type in, which is also what autocast casts a loss's input to.
WORKING_TYPE = {
    torch.half: torch.float,
    torch.bfloat16: torch.float,
    torch.float: torch.float,
    torch.double: torch.double,
}

Tensors = Sequence[Any]
"""The inputs that may get a gradient, then the target and the sample weight. Some may be None."""


@dataclass(slots=True)
class Job:
    """All of a call but its tensors. Its one input is the prediction."""

    loss: Loss
    reduction: Any
    dtype: torch.dtype  # of the value
    scale: float = 1.0  # on a sum, for the means whose denominator is not the kernels' own
    weight: float | None = None  # of every sample, if no tensor gives one

    needs_upstream = False
    """Whether the gradients must wait for the backward pass."""

    def value(self, tensors: Tensors) -> Tensor:
        prediction, target, weight = tensors
        value = self.loss(
            tensor_view(prediction),
            tensor_view(target),
            sample_weight=self.weight if weight is None else tensor_view(weight),
            reduction=self.reduction,
        )
        return self._tensor(value)

    def value_and_grads(
        self, tensors: Tensors, wanted: Sequence[bool], upstream: Tensor | None = None
    ) -> tuple[Tensor, Tensors]:
        """Without `upstream` the gradients lack `scale`, which then shares its pass."""
        prediction, target, weight = tensors
        value, array = self.loss.value_and_grad(
            tensor_view(prediction),
            tensor_view(target),
            sample_weight=self.weight if weight is None else tensor_view(weight),
            reduction=self.reduction,
        )
        grads = (torch.from_numpy(array),)
        return self._tensor(value), grads if upstream is None else self.chain(grads, upstream)

    def chain(self, grads: Tensors, upstream: Tensor) -> Tensors:
        """Applies the chain rule in place, with no pass over the gradients for a factor of 1."""
        if upstream.ndim and (any(upstream.stride()) or not upstream.numel()):
            return [grad.mul_(self.spread(upstream, grad)) for grad in grads]
        number = upstream.as_strided((), ()) if upstream.ndim else upstream  # `.sum()` repeats one
        factor = self.scale * number.item()
        if factor == 1:
            return grads
        return [None if grad is None else grad.mul_(factor) for grad in grads]

    def spread(self, upstream: Tensor, grad: Tensor) -> Tensor:
        """The factor that the chain rule puts on `grad`, shaped to broadcast against it."""
        if self.reduction != "none":
            return upstream.to(grad.dtype) * self.scale
        if self.loss.class_axis is not None:
            return upstream.unsqueeze(self.loss.class_axis)
        # Against a flat target, a column of predictions may have flat losses.
        return upstream.reshape(grad.shape)

    def value_shape(self, prediction: Tensor, target: Tensor) -> list[int]:
        """What a tracer must know before there are any numbers."""
        shape = list(prediction.shape)
        if self.reduction != "none":
            return []
        if self.loss.class_axis is not None:
            del shape[self.loss.class_axis]
        elif 0 < target.ndim < len(shape) and shape[-1] == 1 and not self.loss.columns:
            del shape[-1]
        return shape

    def _tensor(self, value: Any) -> Tensor:
        if self.reduction == "none":
            return torch.from_numpy(np.asarray(value)).to(self.dtype)
        if self.dtype is torch.float32 and abs(value) < 3e38:  # the quickest way to a scalar
            return torch.from_numpy(np.array(value * self.scale, np.float32))
        return torch.from_numpy(np.array(value * self.scale)).to(self.dtype)


@dataclass(slots=True)
class ColumnJob(Job):
    """A loss with an option for each column, where the columns lie along `axis`."""

    axis: int = -1

    def value(self, tensors: Tensors) -> Tensor:
        return self._restore(Job.value(self, self._columns_last(tensors)))

    def value_and_grads(
        self, tensors: Tensors, wanted: Sequence[bool], upstream: Tensor | None = None
    ) -> tuple[Tensor, Tensors]:
        value, (grad,) = Job.value_and_grads(self, self._columns_last(tensors), wanted)
        grads = (self._restore(grad),)
        return self._restore(value), grads if upstream is None else self.chain(grads, upstream)

    def _columns_last(self, tensors: Tensors) -> Tensors:
        return [None if tensor is None else tensor.movedim(self.axis, -1) for tensor in tensors]

    def _restore(self, output: Tensor) -> Tensor:
        # Autograd forbids edits to a view that a function returns, and a detached one is none.
        return output.movedim(-1, self.axis).detach() if output.ndim else output


@dataclass(slots=True)
class LinearJob(Job):
    """The loss of a linear layer's logits. Its inputs are the hidden states, weight and bias."""

    loss: SoftmaxCrossEntropy
    in_bfloat16: bool = False

    @property
    def needs_upstream(self) -> bool:  # type: ignore[override]
        return bool(self.reduction == "none")  # the weight's gradient is a sum over the rows

    def value(self, tensors: Tensors) -> Tensor:
        kernel, *call = self._prepare(tensors)
        return self._tensor(kernel.value(*call, self.reduction))

    def value_and_grads(
        self, tensors: Tensors, wanted: Sequence[bool], upstream: Tensor | None = None
    ) -> tuple[Tensor, Tensors]:
        kernel, *call = self._prepare(tensors)
        factors = None if upstream is None else tensor_view(upstream)
        value, arrays = kernel.gradients(*call, self.reduction, wanted, factors)
        grads = [None if array is None else torch.from_numpy(array) for array in arrays]
        return self._tensor(value), grads

    def _prepare(self, tensors: Tensors) -> tuple[Any, ...]:
        hidden, weight, bias, target, sample_weight = (
            None if tensor is None else tensor_view(tensor) for tensor in tensors
        )
        kernel = TiledKernel(self.loss, TorchLayer(weight, bias, self.in_bfloat16))
        return kernel, hidden, target, sample_weight
