"""The bridge between PyTorch's autograd and the kernels, which read tensors where they lie."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from fusedloss._arrays import tensor_view
from fusedloss.losses import ClassLoss, Loss

# What the kernels compute each type in, which is also what autocast casts a loss's input to.
WORKING_TYPE = {
    torch.half: torch.float,
    torch.bfloat16: torch.float,
    torch.float: torch.float,
    torch.double: torch.double,
}


class Job(NamedTuple):
    """All of a call but its tensors."""

    loss: Loss
    reduction: Any
    dtype: torch.dtype  # of the value
    scale: float = 1.0  # on a sum, for the means whose denominator is not the kernels' own

    def value(self, prediction: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
        value = self.loss(
            tensor_view(prediction),
            tensor_view(target),
            sample_weight=None if weight is None else tensor_view(weight),
            reduction=self.reduction,
        )
        return self._tensor(value)

    def value_and_grad(
        self, prediction: Tensor, target: Tensor, weight: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The gradient lacks `scale`, which joins the upstream gradient to share its pass."""
        value, grad = self.loss.value_and_grad(
            tensor_view(prediction),
            tensor_view(target),
            sample_weight=None if weight is None else tensor_view(weight),
            reduction=self.reduction,
        )
        return self._tensor(value), torch.from_numpy(grad)

    def spread(self, upstream: Tensor, grad: Tensor) -> Tensor:
        """The factor that the chain rule puts on `grad`, shaped to broadcast against it."""
        if self.reduction != "none":
            return upstream.to(grad.dtype) * self.scale
        if isinstance(self.loss, ClassLoss):
            return upstream.unsqueeze(self.loss.axis)
        # Against a flat target, a column of predictions may have flat losses.
        return upstream.reshape(grad.shape)

    def _tensor(self, value: Any) -> Tensor:
        if self.reduction == "none":
            return torch.from_numpy(np.asarray(value)).to(self.dtype)
        if self.dtype is torch.float32 and abs(value) < 3e38:  # the quickest way to a scalar
            return torch.from_numpy(np.array(value * self.scale, np.float32))
        return torch.from_numpy(np.array(value * self.scale)).to(self.dtype)


def is_eager() -> bool:
    """False while something traces or transforms tensor operations: it cannot see into NumPy."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    )


Twin = Callable[[Tensor, Tensor, Tensor | None], Tensor]


def run(
    job: Job,
    twin: Twin,
    prediction: Tensor,
    target: Tensor,
    weight: Tensor | None,
    option: Tensor | None = None,
) -> Tensor:
    """The job's value, tied into autograd.

    `twin` is the same function of the three tensors, with a backward pass that autograd can
    record. It is called only under `create_graph=True`. `option` is a tensor that it holds
    besides, for autograd to watch for edits.
    """
    if prediction.requires_grad and torch.is_grad_enabled():
        return _Fused.apply(prediction, (job, twin, target, weight, option))
    return job.value(prediction, target, weight)


class _Fused(torch.autograd.Function):
    """Computes the gradient along with the value, and hands it over uncopied in `backward`."""

    @staticmethod
    def forward(ctx: Any, prediction: Tensor, constants: tuple[Any, ...]) -> Tensor:
        job, twin, target, weight, option = constants
        ctx.call = job, twin, torch.is_autocast_enabled("cpu")
        ctx.save_for_backward(prediction, target, weight, option)
        # Checkpointing and offloading work through these hooks, to keep nothing large until
        # the backward pass.
        if torch._C._autograd._top_saved_tensors_default_hooks(True):
            ctx.grad = None
            return job.value(prediction, target, weight)
        value, ctx.grad = job.value_and_grad(prediction, target, weight)
        return value

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        # Whoever receives the gradient may write to it, so another backward pass starts afresh.
        grad, ctx.grad = ctx.grad, None
        job, twin, autocast = ctx.call
        if torch.is_grad_enabled():
            prediction, target, weight, _ = ctx.saved_tensors
            # A view of its own keeps the prediction's hooks from firing in the inner pass.
            prediction = prediction.view_as(prediction)
            with torch.autocast("cpu", enabled=autocast):
                value = twin(prediction, target, weight)
            (grad,) = torch.autograd.grad(value, prediction, upstream, create_graph=True)
            return grad, None
        if grad is None:
            _, grad = job.value_and_grad(*ctx.saved_tensors[:3])
        if not torch._C._has_storage(upstream):  # a batch of upstream gradients, under vmap
            grad = grad * job.spread(upstream, grad)
        elif any(upstream.stride()) or not upstream.numel():
            grad.mul_(job.spread(upstream, grad))
        else:  # one number, which `.sum()` repeats for every sample
            number = upstream.as_strided((), ()) if upstream.ndim else upstream
            if (factor := job.scale * number.item()) != 1:
                grad.mul_(factor)
        return grad, None


def run_transformable(
    job: Job, prediction: Tensor, target: Tensor, weight: Tensor | None
) -> Tensor:
    """As `run`, slower, but fit for `torch.func` and `create_graph=True`."""
    return _Transformable.apply(prediction, target, weight, job)[0]


class _Transformable(torch.autograd.Function):
    """Has the gradient as a second output, so that autograd tells us if it is differentiated.

    `once_differentiable` would not do: under a constant upstream gradient it lets the second
    derivative pass as 0.
    """

    @staticmethod
    def forward(
        prediction: Tensor, target: Tensor, weight: Tensor | None, job: Job
    ) -> tuple[Tensor, Tensor]:
        return job.value_and_grad(prediction, target, weight)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.job = inputs[-1]
        ctx.save_for_backward(output[1])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(
        ctx: Any, upstream: Tensor | None, second_order: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        if second_order is not None:
            raise NotImplementedError(
                f"module({ctx.job.loss!r}) has no second derivative in autograd; the drop-ins "
                "have one, and the loss's value_grad_hess gives the Hessian's diagonal"
            )
        (grad,) = ctx.saved_tensors
        return None if upstream is None else grad * ctx.job.spread(upstream, grad), None, None, None

    @staticmethod
    def vmap(
        info: Any, in_dims: tuple[Any, ...], *inputs: Any
    ) -> tuple[tuple[Tensor, Tensor], tuple[int, int]]:
        *tensors, job = inputs
        columns = [
            [tensor] * info.batch_size if dim is None else tensor.unbind(dim)
            for tensor, dim in zip(tensors, in_dims, strict=False)
        ]
        results = [_Transformable.apply(*row, job) for row in zip(*columns, strict=True)]
        values, grads = zip(*results, strict=True)
        return (torch.stack(values), torch.stack(grads)), (0, 0)
