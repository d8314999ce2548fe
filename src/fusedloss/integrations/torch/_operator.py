"""Any loss as one PyTorch operator, which tracers record and `torch.func` transforms."""

import json
import uuid
from dataclasses import fields
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

import fusedloss as fl
from fusedloss.integrations.torch._jobs import WORKING_TYPE, Job, LinearJob, Tensors
from fusedloss.integrations.torch._modes import has_tangent, is_exporting_or_tracing

AnyLoss = fl.Loss | fl.LinearCrossEntropy
Outputs = tuple[Tensor, Tensor, Tensor, Tensor]

_OF_THIS_PROCESS: WeakValueDictionary[str, AnyLoss] = WeakValueDictionary()


def register(loss: AnyLoss) -> str:
    """Readies a loss for graphs, as text: its class and options, or else a unique id."""
    torch.compiler.allow_in_graph(_call)  # not at import, as it takes a second to load the compiler
    kind = type(loss).__name__
    if getattr(fl, kind, None) is type(loss):
        options = {field.name: getattr(loss, field.name) for field in fields(loss) if field.init}
        return json.dumps([kind, options], default=np.ndarray.tolist)
    description = json.dumps([kind, uuid.uuid4().hex])
    _OF_THIS_PROCESS[description] = loss
    return description


@lru_cache(maxsize=256)  # which also keeps a traced loss alive after its module has gone
def _loss(description: str) -> AnyLoss:
    if description in _OF_THIS_PROCESS:
        return _OF_THIS_PROCESS[description]
    name, options = json.loads(description)
    kind = getattr(fl, name, None)
    if not (isinstance(kind, type) and issubclass(kind, AnyLoss)):
        raise LookupError(
            f"this graph was traced with a {name} loss, which holds code or weights that a graph"
            " cannot carry to another process; pickle the module, and trace it again here"
        )
    return kind(**options)


def job_for(loss: AnyLoss, reduction: str, prediction: Tensor, weight: Tensor | None = None) -> Job:
    """The job that follows the loss's own rules. `weight` is the linear layer's, if any."""
    dtype = WORKING_TYPE.get(prediction.dtype, torch.double)
    if weight is None:
        return Job(loss, reduction, dtype)  # type: ignore[arg-type]
    dtype = torch.promote_types(dtype, WORKING_TYPE.get(weight.dtype, torch.double))
    return LinearJob(loss.on_logits, reduction, dtype)  # type: ignore[arg-type]


def run_operator(description: str, reduction: str, *tensors: Any) -> Tensor:
    """As `_autograd.run`, slower, but fit for tracers, transforms and `create_graph=True`."""
    prediction, *layer, target, sample_weight = tensors
    inputs = prediction, *(layer or (None, None))
    # A graph that is kept may be run with gradients or without, so it leaves them for later.
    is_kept = is_exporting_or_tracing()
    early = torch.is_grad_enabled() and not is_kept and not (layer and reduction == "none")
    wanted = [int(early and tensor is not None and tensor.requires_grad) for tensor in inputs]
    return _call(*inputs, target, sample_weight, None, description, reduction, wanted)[0]


def _call(*arguments: Any) -> Outputs:
    # A kept graph must name the operator to be saved; a Python function could not be.
    return _operator(*arguments) if is_exporting_or_tracing() else _Transformable.apply(*arguments)


@torch.library.custom_op("fusedloss::value_and_grads", mutates_args=(), device_types="cpu")
def _operator(
    prediction: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    target: Tensor,
    sample_weight: Tensor | None,
    upstream: Tensor | None,
    description: str,
    reduction: str,
    wanted: list[int],
) -> Outputs:
    """The value, and the gradients of the first three arguments, each empty unless wanted."""
    job = job_for(_loss(description), reduction, prediction, weight)
    tensors = prediction, *(() if weight is None else (weight, bias)), target, sample_weight
    grads: Tensors = ()
    if any(wanted):
        value, grads = job.value_and_grads(tensors, list(map(bool, wanted)), upstream)
    else:
        value = job.value(tensors)
    value = value.reshape(job.value_shape(prediction, target))
    outputs = value, *(grads[i] if wanted[i] else value.new_empty(0) for i in range(3))
    return tuple(output.to(job.dtype).contiguous() for output in outputs)  # type: ignore[return-value]


@_operator.register_fake
def _shapes(*arguments: Any) -> tuple[Tensor, ...]:
    *inputs, target, _, _, description, reduction, wanted = arguments
    job = job_for(_loss(description), reduction, *inputs[:2])
    grads = [tensor.shape if wanted[i] else (0,) for i, tensor in enumerate(inputs)]
    shapes = job.value_shape(inputs[0], target), *grads
    return tuple(inputs[0].new_empty(shape, dtype=job.dtype) for shape in shapes)


class _Transformable(torch.autograd.Function):
    """The operator's derivative, as a function that `torch.func` takes too.

    The gradients are outputs, so that autograd tells us if they are differentiated.
    `once_differentiable` would not do: under a constant upstream gradient it lets the second
    derivative pass as 0.
    """

    @staticmethod
    def forward(*arguments: Any) -> Outputs:
        return _operator(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Outputs) -> None:
        *tensors, _, ctx.description, ctx.reduction, ctx.wanted = inputs
        ctx.job = job_for(_loss(ctx.description), ctx.reduction, *tensors[:2])
        ctx.is_ready = list(map(int, ctx.needs_input_grad[:3])) == list(ctx.wanted)
        ctx.save_for_backward(*(output[1:] if ctx.is_ready else tensors))
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor | None, *second_order: Any) -> tuple[Any, ...]:
        if any(each is not None for each in second_order):
            raise NotImplementedError(
                f"module({_loss(ctx.description)!r}) has no second derivative in autograd; the"
                " drop-ins have one, and the loss's value_grad_hess gives the Hessian's diagonal"
            )
        grads: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
        if upstream is None:
            return tuple(grads)
        wanted, found = list(map(int, ctx.needs_input_grad[:3])), ctx.saved_tensors
        if not ctx.is_ready:
            found = _call(*found, upstream, ctx.description, ctx.reduction, wanted)[1:]
        for i, grad in enumerate(found):
            if wanted[i]:
                grads[i] = grad * ctx.job.spread(upstream, grad) if ctx.is_ready else grad
        return tuple(grads)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], *arguments: Any) -> tuple[Any, tuple[int, ...]]:
        columns = [
            argument.unbind(dim) if isinstance(dim, int) else [argument] * info.batch_size
            for argument, dim in zip(arguments, in_dims, strict=True)
        ]
        results = [_call(*row) for row in zip(*columns, strict=True)]
        return tuple(map(torch.stack, zip(*results, strict=True))), (0, 0, 0, 0)


_operator.register_autograd(_Transformable.backward, setup_context=_Transformable.setup_context)
_operator.register_vmap(_Transformable.vmap)
_with_autograd = torch.library.get_kernel("fusedloss::value_and_grads", "AutogradCPU")


def _refuse_forward_mode(keys: torch.DispatchKeySet, *arguments: Any) -> Any:
    """PyTorch drops the tangents at a custom operator, so a graph's derivative would be 0."""
    if has_tangent(arguments[:6]):
        raise NotImplementedError(
            f"module({_loss(arguments[6])!r}) has no forward-mode derivative (jvp); the drop-ins"
            " have one"
        )
    return _with_autograd.call_boxed(keys, *arguments)


_LIBRARY = torch.library.Library("fusedloss", "IMPL")
_LIBRARY.impl("value_and_grads", _refuse_forward_mode, "AutogradCPU", with_keyset=True)
