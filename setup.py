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
GENERATED = Path(f"build/cython-numpy-{numpy.__version__}")  # fits only that NumPy's headers
SIMD = KERNELS / "simd"
SHARED = KERNELS / "_cyutility.cpp"  # Cython writes its memoryviews here, once for all modules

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
# GCC would undo the interleaving of a vector's two registers, copy loops for each option, let
# short loops straddle its fetch windows, and pack a formula's scalars into vectors.
GCC_FLAGS = ["-fno-tree-ter", "-fno-unswitch-loops", "-falign-loops=32", "-fno-tree-slp-vectorize"]
KERNEL_FLAGS = [*GCC_FLAGS, "-Wno-uninitialized", "-Wno-unused-function"]
OWN_FLAGS = {"openmp": ["-fopenmp"] * OPENMP, SHARED.stem: ["-Os"]}
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "cpow": True,
    "initializedcheck": False,
    "auto_pickle": False,
    "binding": False,  # plain built-in functions, which take less code
    "freethreading_compatible": True,
}


class Build(build_ext):
    """Chooses a compiler that has GCC's vector extensions, and spells the flags for it."""

    def run(self) -> None:
        if LINUX and not (self.inplace or self.debug):  # a checkout keeps symbols for profilers
            for module in self.extensions:
                module.extra_link_args.append("-s")
        super().run()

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


def extension(name: str, source: Path, flags: list[str], **macros: str) -> Extension:
    return Extension(
        name,
        [str(source)],
        language="c++",
        depends=[str(SIMD / "vec.hpp")] if ".simd." in name else [],
        include_dirs=[str(SIMD), numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_23_API_VERSION"), *macros.items()],
        extra_compile_args=FLAGS + flags,
        extra_link_args=[flag for flag in flags if flag == "-fopenmp"] + ["-pthread"] * LINUX,
    )


def module_name(source: Path) -> str:
    return ".".join(source.relative_to("src").with_suffix("").parts)


def translate(source: Path) -> Path:
    """From Cython to C++."""
    language = None if source == SHARED else "c++"  # cythonize refuses one for the shared module
    (module,) = cythonize(
        [Extension(module_name(source), [str(source)], language=language)],
        build_dir=str(GENERATED),
        include_path=["src"],
        compiler_directives=DIRECTIVES,
        shared_utility_qualified_name=module_name(SHARED),
        module_name=module_name(source),  # or the shared module would also be a top-level one
    )
    return Path(module.sources[0])


def variant(source: Path, isa: str, real: str) -> Extension:
    """Each needs a file of its own, since an object file is named after its source."""
    name = f"{source.stem}_{isa}_{real}"
    copy = shutil.copy2(source, source.with_stem(name))
    macros = {"REAL": real, f"PyInit_{source.stem}": f"PyInit_{name}"}
    if source.stem != "loops":  # the others pass constants and formulas down to inner loops
        macros["CYTHON_INLINE"] = "inline __attribute__((always_inline))"
    return extension(module_name(SIMD / name), copy, KERNEL_FLAGS + INSTRUCTION_SETS[isa], **macros)


extensions = [
    variant(source, isa, real)
    for source in map(translate, sorted(SIMD.rglob("*.pyx")))
    for isa in INSTRUCTION_SETS
    for real in ("float", "double")
]
extensions += [
    extension(
        module_name(source),
        translate(source),
        OWN_FLAGS.get(source.stem, []),
        BUILT_ISAS=str(len(INSTRUCTION_SETS)),
    )
    for source in [SHARED, *sorted(KERNELS.parent.glob("*/*.pyx"))]
]

setup(
    ext_modules=extensions,
    cmdclass={"build_ext": Build},
    options={"build_ext": {"parallel": os.cpu_count()}},
)
