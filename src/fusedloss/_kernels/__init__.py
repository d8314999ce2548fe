"""The compiled engine. Importing it installs the kernels of the best instruction set."""

import os
from importlib import import_module

from . import engine
from .cpu import ISAS, available_isas
from .engine import Kernel
from .faults import Rules

__all__ = ["Kernel", "Rules", "available_isas", "current_isa", "use_isa"]

_current = ""


def current_isa() -> str:
    return _current


def use_isa(name: str) -> None:
    """Switch to the named instruction set, or to the processor's best if that is lower."""
    global _current
    if name not in ISAS:
        raise ValueError(f"FUSEDLOSS_ISA must be one of {', '.join(ISAS)}, not {name!r}")
    _current = available_isas()[: ISAS.index(name) + 1][-1]
    single, double = (
        import_module(f"{__name__}.simd.{_current}_{real}") for real in ("float", "double")
    )
    engine.install(single.kernels, double.kernels)


use_isa(os.environ.get("FUSEDLOSS_ISA") or ISAS[-1])
