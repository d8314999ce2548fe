"""Compiles the engine, and the kernels once for each instruction set and precision.

FUSEDLOSS_OPENMP=0 builds without threads, and =1 with them where that is not the default.
"""

import os
import sys
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

KERNELS = Path("src/fusedloss/_kernels")
GENERATED = Path("build/cython")
SOURCES = [str(p) for kind in ("hpp", "pxi", "pxd") for p in sorted(KERNELS.rglob(f"*.{kind}"))]

# A second OpenMP runtime beside PyTorch's can crash on macOS and Windows.
OPENMP = os.environ.get("FUSEDLOSS_OPENMP", "1" if sys.platform == "linux" else "0") == "1"

INSTRUCTION_SETS: dict[str, list[str]] = {"baseline": []}
if sysconfig.get_platform().endswith(("x86_64", "amd64")):
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma", "-mf16c"]
    INSTRUCTION_SETS["avx512"] = INSTRUCTION_SETS["avx2"] + [
        f"-mavx512{part}" for part in ("f", "dq", "bw", "vl")
    ]

FLAGS = [
    "-std=c++17",
    "-O3",
    "-g0",
    "-fvisibility=hidden",
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-ffp-contract=off",  # only `muladd` fuses, so a value has the same bits with its gradient
]
# GCC would undo the interleaving of a vector's two registers, and copy loops for each option.
KERNEL_FLAGS = ["-fno-tree-ter", "-fno-unswitch-loops", "-Wno-uninitialized"]


def extension(
    name: str, source: Path, flags: list[str], macros: list[tuple[str, str | None]]
) -> Extension:
    return Extension(
        f"fusedloss._kernels.{name}",
        [str(source)],
        language="c++",
        depends=SOURCES,
        include_dirs=[str(KERNELS / "simd"), numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_23_API_VERSION"), *macros],
        extra_compile_args=FLAGS + flags,
        extra_link_args=[flag for flag in flags if flag == "-fopenmp"],
    )


def kernels(isa: str, real: str) -> Extension:
    # A Cython source file can be in only one extension, so each gets a stub.
    stub = GENERATED / f"{isa}_{real}.pyx"
    if not stub.exists():
        stub.parent.mkdir(parents=True, exist_ok=True)
        stub.write_text('include "kernels.pxi"\n')
    macros = [("REAL", real), ("CYTHON_INLINE", "inline __attribute__((always_inline))")]
    return extension(f"simd.{stub.stem}", stub, KERNEL_FLAGS + INSTRUCTION_SETS[isa], [*macros])


extensions = [kernels(isa, real) for isa in INSTRUCTION_SETS for real in ("float", "double")]
extensions += [
    extension(path.stem, path, ["-fopenmp"] if OPENMP and path.stem == "threads" else [], [])
    for path in sorted(KERNELS.glob("*.pyx"))
]

setup(
    ext_modules=cythonize(
        extensions,
        build_dir=str(GENERATED),
        include_path=["src", str(KERNELS / "simd")],
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "cpow": True,
            "initializedcheck": False,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
