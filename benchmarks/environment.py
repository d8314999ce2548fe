"""What a run happens on: the peers' settings, the machine, and another build to compare with."""

import os
import platform
import re
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

import fusedloss
from fusedloss._kernels import current_isa

# NumPy and PyTorch ask for huge pages themselves. Only glibc can for JAX, whose speed may double.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}

# Each variable, with its value under FUSEDLOSS_ISA=avx2 and baseline. ONNX Runtime has none.
LOWER_INSTRUCTION_SETS = {
    "ATEN_CPU_CAPABILITY": ("avx2", "default"),
    "ONEDNN_MAX_CPU_ISA": ("AVX2", "SSE41"),
    "MKL_ENABLE_INSTRUCTIONS": ("AVX2", "SSE4_2"),
    "OPENBLAS_CORETYPE": ("Haswell", "Nehalem"),
    "XLA_FLAGS": ("--xla_cpu_max_isa=AVX2", "--xla_cpu_max_isa=SSE4_2"),
    "NPY_DISABLE_CPU_FEATURES": ("X86_V4 AVX512_ICL", "X86_V3 X86_V4 AVX512_ICL"),
}


def peer_settings() -> dict[str, str]:
    """The variables that hold the peers to our instruction set, and let them run at their best."""
    isa = os.environ.get("FUSEDLOSS_ISA")
    if isa not in ("avx2", "baseline") or platform.machine() != "x86_64":
        return HUGE_PAGES
    held = {name: values[isa == "baseline"] for name, values in LOWER_INSTRUCTION_SETS.items()}
    return HUGE_PAGES | held


def machine() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    cpu = names[0] if names else platform.machine()
    return f"{fusedloss.get_num_threads()} threads of {cpu} ({current_isa()})"


def load_build(folder: Path) -> ModuleType:
    """Import the built `fusedloss` package in a folder, beside the one that is being timed."""

    def take_modules() -> dict[str, ModuleType]:
        names = [name for name in sys.modules if name.partition(".")[0] == "fusedloss"]
        return {name: sys.modules.pop(name) for name in names}

    if not (folder / "fusedloss").is_dir():
        sys.exit(f"{folder} holds no package named fusedloss")
    ours = take_modules()
    sys.path.insert(0, str(folder))
    try:
        return import_module("fusedloss")
    finally:
        sys.path.remove(str(folder))
        take_modules()
        sys.modules.update(ours)
