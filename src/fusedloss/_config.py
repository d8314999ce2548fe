"""Threads, and what this build runs on."""

import math
import os
from contextlib import suppress

import numpy as np

from ._errors import integer
from ._kernels import current_isa, openmp, threads

MAX_THREADS = 1024


def get_num_threads() -> int:
    """The most threads that a call may use now.

    By default that is one for each processor, capped by `OMP_NUM_THREADS`, threadpoolctl, the
    process's CPU affinity and its cgroup's quota.
    """
    return threads.limit()


def set_num_threads(n: int | None) -> None:
    """Use up to n threads from now on, in the whole process. `None` restores the default.

    Other libraries are not affected. Results have the same bits on any number of threads.
    """
    if n is not None and integer("n", n, 1) > MAX_THREADS:
        raise ValueError(f"n must be at most {MAX_THREADS}, not {n}")
    threads.choose(n or 0)


def show_config() -> None:
    """Print the version, the instruction set in use, and the threads."""
    from . import __version__

    print(f"fusedloss {__version__}, NumPy {np.__version__}")
    print(f"instruction set: {current_isa()}")
    print(f"threads: {get_num_threads()} ({'OpenMP' if openmp.BUILT else 'built without OpenMP'})")


def _read(path: str) -> str:
    with open(path) as file:
        return file.read()


def cgroup_cpus(root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> int:
    """The tightest CPU quota of this process's cgroups and their parents, rounded up."""
    groups = [""]
    with suppress(OSError, ValueError):
        for line in _read(membership).splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                parts = path.rstrip("/").split("/")
                groups += ["/".join(parts[: depth + 1]) for depth in range(1, len(parts))]
    cpus = MAX_THREADS
    for group in set(groups):
        version_1 = [f"{root}/cpu{group}/cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([f"{root}{group}/cpu.max"], version_1):
            with suppress(OSError, ValueError):
                quota, period = (word for file in files for word in _read(file).split())
                if quota not in ("max", "-1"):
                    cpus = min(cpus, math.ceil(int(quota) / int(period)))
    return cpus


def _requested_threads() -> int:
    """OMP_NUM_THREADS, which joblib, Dask and torchrun set for their workers."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (outermost.isdecimal() and int(outermost)) or MAX_THREADS


# OpenMP reads that variable itself, and then lets threadpoolctl raise the count again.
threads.set_quota(cgroup_cpus() if openmp.BUILT else min(cgroup_cpus(), _requested_threads()))
