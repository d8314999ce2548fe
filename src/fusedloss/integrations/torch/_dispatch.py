"""Whether a drop-in's call goes to the kernels or to PyTorch."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from fusedloss.integrations.torch._autograd import Twin, run
from fusedloss.integrations.torch._jobs import WORKING_TYPE, Job, Tensors
from fusedloss.integrations.torch._modes import is_compiling_or_tracing, is_eager

TINY = 1 << 16  # elements
FEW_LOGITS = 1 << 20
REDUCTION_CODE = {"none": 0, "mean": 1, "sum": 2}  # as PyTorch's operators take it
_SAME_TYPE = {dtype: dtype for dtype in WORKING_TYPE}
_ORDINARY = (Tensor, nn.Parameter)


def dispatch(
    plan: Callable[[], Job | None], pytorch: Twin, tensors: Tensors, option: Tensor | None = None
) -> Tensor:
    """Runs the job that `plan` makes on the kernels or, failing that, calls `pytorch`."""
    everything = (*tensors, option)
    for tensor in everything:  # sparse and nested tensors pass, and are refused when they are read
        if tensor is not None and not (type(tensor) in _ORDINARY and tensor.is_cpu):
            return pytorch(*tensors)
    for constant in everything[-3:]:
        if constant is not None and constant.requires_grad and torch.is_grad_enabled():
            return pytorch(*tensors)
    input, weight = tensors[0], tensors[-1]
    try:
        if is_eager(everything) and input.ndim and input.numel() and (job := plan()):
            if weight is None:
                return run(job, pytorch, tensors, option)
            # PyTorch lines weights up with the last axes, the kernels with the first.
            aligned = weight[(None,) * (input.ndim - weight.ndim)]
            return run(job, pytorch, (*tensors[:-1], aligned), option)
    except (RuntimeError, TypeError, ValueError):
        pass  # PyTorch accepts much that our checks refuse, and has its own words for the rest
    return pytorch(*tensors)


def is_tiny(input: Tensor, target: Tensor, reduction: str) -> bool:
    """Whether a distance between these is best left to PyTorch's operator, called directly.

    It is as accurate as the kernels, and done before autograd could call back into Python.
    """
    return (
        _have_plain_sizes(input, target)
        and input.numel() < TINY
        and input.shape == target.shape
        and input.itemsize >= 4
        and reduction in REDUCTION_CODE
    )


def has_few_logits(input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Whether these make a linear layer too small to be worth cutting into tiles."""
    return (
        _have_plain_sizes(input, weight)
        and input.ndim == weight.ndim == 2
        and input.shape[1] == weight.shape[1]
        and input.shape[0] * weight.shape[0] < FEW_LOGITS
        and (bias is None or bias.shape == weight.shape[:1])
    )


def _have_plain_sizes(a: Tensor, b: Tensor) -> bool:
    """To a tracer sizes are symbols, which a comparison would tie to one range."""
    return not is_compiling_or_tracing() and type(a) in _ORDINARY and type(b) in _ORDINARY


def common_type(
    input: Tensor, *others: Tensor | None, autocasts: bool = True
) -> torch.dtype | None:
    """The floating type in which PyTorch sees all these tensors, if there is just one."""
    seen_as = WORKING_TYPE if autocasts and torch.is_autocast_enabled("cpu") else _SAME_TYPE
    dtype = seen_as.get(input.dtype)
    for tensor in others:
        if tensor is not None and seen_as.get(tensor.dtype) is not dtype:
            return None
    return dtype


@lru_cache(maxsize=64, typed=True)
def cached(kind: Callable[..., Any], **options: Any) -> Any:
    """The loss of this kind, made once."""
    # A tensor may change or want a gradient, so it must not be frozen into a loss.
    if any(isinstance(option, Tensor) for option in options.values()):
        raise TypeError("options must be numbers")
    return kind(**options)
