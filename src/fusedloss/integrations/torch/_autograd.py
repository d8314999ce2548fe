"""The quick way into autograd, for when nothing traces or transforms the call."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fusedloss.integrations.torch._jobs import Job, Tensors
from fusedloss.integrations.torch._modes import is_eager, is_saving_memory

Twin = Callable[..., Tensor]


def run(job: Job, twin: Twin, tensors: Tensors, option: Tensor | None = None) -> Tensor:
    """The job's value, tied into autograd.

    `twin` is the same function of the tensors, with a backward pass that autograd can record,
    trace or batch, and is called only for that. `option` is a tensor that it holds besides, for
    autograd to watch for edits.
    """
    if torch.is_grad_enabled():
        inputs = tensors[:-2]
        for tensor in inputs:
            if tensor is not None and tensor.requires_grad:
                return _apply((job, twin, tensors, option), *inputs)
    return job.value(tensors)


class _Fused(torch.autograd.Function):
    """Computes the gradients along with the value, and hands them over uncopied in `backward`."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *inputs: Tensor | None) -> Tensor:
        job, twin, tensors, option = call
        ctx.call = job, twin, torch.is_autocast_enabled("cpu")
        ctx.save_for_backward(*tensors, option)
        if job.needs_upstream or is_saving_memory():
            ctx.grads = None
            return job.value(tensors)
        value, ctx.grads = job.value_and_grads(tensors, ctx.needs_input_grad[1:])
        return value

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        # Whoever receives a gradient may write to it, so another backward pass starts afresh.
        grads, ctx.grads = ctx.grads, None
        if torch.is_grad_enabled() or not _holds_numbers(upstream):
            return None, *_through_twin(ctx, upstream)
        job = ctx.call[0]
        if grads is not None:
            return None, *job.chain(grads, upstream)
        _, grads = job.value_and_grads(ctx.saved_tensors[:-1], ctx.needs_input_grad[1:], upstream)
        return None, *grads


# `Function.apply` adds only what `torch.func` needs, and a tenth to the time of a tiny step.
_apply = getattr(super(torch.autograd.Function, _Fused), "apply", _Fused.apply)


def _holds_numbers(tensor: Tensor) -> bool:
    if not is_eager((tensor,)):
        return False
    try:
        tensor.data_ptr()
    except RuntimeError:  # a batch of upstream gradients, under `is_grads_batched`
        return False
    return True


def _through_twin(ctx: Any, upstream: Tensor) -> list[Tensor | None]:
    _, twin, autocast = ctx.call
    *inputs, target, weight, _ = ctx.saved_tensors
    wanted = [i for i, is_wanted in enumerate(ctx.needs_input_grad[1:]) if is_wanted]
    with torch.enable_grad(), torch.autocast("cpu", enabled=autocast):
        for i in wanted:  # a view of its own keeps an input's hooks from firing in the inner pass
            inputs[i] = inputs[i].view_as(inputs[i])
        value = twin(*inputs, target, weight)
    found = torch.autograd.grad(
        value, [inputs[i] for i in wanted], upstream, create_graph=torch.is_grad_enabled()
    )
    grads = dict(zip(wanted, found, strict=True))
    return [grads.get(i) for i in range(len(inputs))]
