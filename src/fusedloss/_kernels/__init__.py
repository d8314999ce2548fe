"""The compiled engine. Importing it installs the kernels of the best instruction set."""

import os
from functools import lru_cache

from .cpu import ISAS, available_isas
from .engine import Kernel
from .faults import Rules
from .results import PerSample, Tally
from .table import current_isa, use_isa

__all__ = [
    "Kernel",
    "PerSample",
    "Rules",
    "Tally",
    "available_isas",
    "cached_kernel",
    "current_isa",
    "use_isa",
]

use_isa(os.environ.get("FUSEDLOSS_ISA") or ISAS[-1])

# For functions that have no object to keep a kernel in. Their options must be plain numbers.
cached_kernel = lru_cache(maxsize=256)(Kernel)
