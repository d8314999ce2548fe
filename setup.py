"""Compiles the engine, and the kernels once for each instruction set and precision.

FUSEDLOSS_OPENMP=0 builds with plain threads alone, as on macOS and Windows.
FUSEDLOSS_HIGHEST_ISA=baseline or =avx2 saves time by leaving out the instruction sets above it.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

KERNELS = Path("src/fusedloss/_kernels")
GENERATED = Path("build/cython")
SOURCES = [str(p) for kind in ("hpp", "pxi", "pxd") for p in sorted(KERNELS.rglob(f"*.{kind}"))]

LINUX = sys.platform == "linux"
OPENMP = os.environ.get("FUSEDLOSS_OPENMP", "1" if LINUX else "0") == "1"
if OPENMP and not LINUX:
    raise SystemExit(
        "FUSEDLOSS_OPENMP=1 is for Linux only: elsewhere a second OpenMP runtime beside PyTorch's"
        " can crash. Unset it, and the build will use all cores with threads of its own"
    )

# On macOS one build can be for another processor, or for both.
MACOS = sys.platform == "darwin"
TARGET = (MACOS and os.environ.get("ARCHFLAGS")) or sysconfig.get_platform()

INSTRUCTION_SETS: dict[str, list[str]] = {"baseline": []}
if any(name in TARGET for name in ("x86_64", "amd64", "universal2")):
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma", "-mf16c"]
    INSTRUCTION_SETS["avx512"] = INSTRUCTION_SETS["avx2"] + [
        f"-mavx512{part}" for part in ("f", "dq", "bw", "vl")
    ]
if highest := os.environ.get("FUSEDLOSS_HIGHEST_ISA"):
    for name in list(INSTRUCTION_SETS)[("baseline", "avx2", "avx512").index(highest) + 1 :]:
        del INSTRUCTION_SETS[name]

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
# GCC would undo the interleaving of a vector's two registers, copy loops for each option, and
# let short loops straddle its fetch windows.
GCC_FLAGS = ["-fno-tree-ter", "-fno-unswitch-loops", "-falign-loops=32"]
KERNEL_FLAGS = [*GCC_FLAGS, "-Wno-uninitialized", "-Wno-unused-function"]


class Build(build_ext):
    """Chooses a compiler that has GCC's vector extensions, and spells the flags for it."""

    def build_extensions(self) -> None:
        self.is_clang = True
        if self.compiler.compiler_type == "msvc":
            if not self.compiler.initialized:
                self.compiler.initialize(self.plat_name)
            self.compiler.cc = find_clang_cl(Path(self.compiler.cc))
            self.compiler.compile_options.remove("/GL")
        else:
            version = subprocess.check_output([*self.compiler.compiler_cxx, "--version"])
            self.is_clang = b"clang" in version
        for module in self.extensions:
            flags = module.extra_compile_args
            module.extra_compile_args = [word for flag in flags for word in self.spell(flag)]
        super().build_extensions()

    def spell(self, flag: str) -> list[str]:
        if self.is_clang and flag in GCC_FLAGS:
            return []
        if self.compiler.compiler_type == "msvc":
            return [f"/clang:{flag}"]
        return ["-Xarch_x86_64", flag] if MACOS and flag.startswith("-m") else [flag]


def find_clang_cl(cl: Path) -> str:
    """On the PATH, or else in the Visual Studio that `cl` belongs to."""
    bundled = (folder / "Llvm/x64/bin/clang-cl.exe" for folder in cl.parents)
    for candidate in ("clang-cl", *map(str, bundled)):
        if found := shutil.which(candidate):
            return found
    raise SystemExit(
        "fusedloss needs clang-cl on Windows: add 'C++ Clang tools for Windows' to Visual Studio"
    )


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
        extra_link_args=[flag for flag in flags if flag == "-fopenmp"] + ["-pthread"] * LINUX,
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
    extension(
        path.stem,
        path,
        ["-fopenmp"] if OPENMP and path.stem == "openmp" else [],
        [("BUILT_ISAS", str(len(INSTRUCTION_SETS)))],
    )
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
    cmdclass={"build_ext": Build},
    options={"build_ext": {"parallel": os.cpu_count()}},
)
