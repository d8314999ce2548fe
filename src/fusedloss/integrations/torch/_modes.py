"""What PyTorch is doing around a call. Only this module asks its private functions.

Each of the three only permits a shortcut. Where one is missing, the shortcut is not taken.
"""

from collections.abc import Callable
from operator import attrgetter

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.jit import is_tracing as is_jit_tracing  # type: ignore[attr-defined]
from torch.overrides import has_torch_function


def _private(path: str) -> Callable[..., object]:
    """A private function of PyTorch's or, if it is gone, one that always answers yes."""
    try:
        return attrgetter(path)(torch)
    except AttributeError:
        return lambda *_: True


_is_transforming = _private("_C._are_functorch_transforms_active")
_has_dispatch_mode = _private("_C._len_torch_dispatch_stack")
_has_saved_tensor_hooks = _private("_C._autograd._top_saved_tensors_default_hooks")


def is_compiling_or_tracing() -> bool:
    return torch.compiler.is_compiling() or is_jit_tracing()


def is_exporting_or_tracing() -> bool:
    return torch.compiler.is_exporting() or is_jit_tracing()


def is_eager(tensors: tuple[Tensor | None, ...]) -> bool:
    """False while something traces or transforms operations on these: it cannot see into NumPy."""
    if (
        is_compiling_or_tracing()
        or _is_transforming()
        or _has_dispatch_mode()
        or (has_torch_function(tensors) and _is_tracing_above_dispatch())
    ):
        return False
    return not has_tangent(tensors)


def has_tangent(tensors: tuple[Tensor | None, ...]) -> bool:
    """Whether a forward-mode derivative is being taken."""
    for tensor in tensors:  # noqa: SIM110  # a generator would slow a tiny call
        if tensor is not None and unpack_dual(tensor).tangent is not None:
            return True
    return False


def _is_tracing_above_dispatch() -> bool:
    from torch.fx.experimental.proxy_tensor import get_proxy_mode  # slow to import

    return get_proxy_mode() is not None


def is_saving_memory() -> bool:
    """Whether checkpointing or offloading wants nothing large kept until the backward pass."""
    return bool(_has_saved_tensor_hooks(True))
