"""The memory limit of a case."""

from functools import partial
from itertools import product

import numpy as np
import pyximport

import fusedloss
from benchmarks import CACHE
from benchmarks.cases import SOFTMAXES, Call, Case, Inputs

_importers = pyximport.install(build_dir=str(CACHE / "bare"))
from benchmarks.bare import bare_pass, zero  # noqa: E402

pyximport.uninstall(*_importers)

__all__ = ["bare_passes", "zero"]

READS = [(1, 0), (2, 0), (4, 0), (1, 4096), (2, 2048), (4, 1024)]  # streams, and bytes prefetched


def bare_passes(case: Case, inputs: Inputs) -> dict[str, Call]:
    """Return several ways to move the case's bytes. The fastest is the limit.

    They write to memory that is already mapped, as fusedloss does when it recycles an output.
    """
    arrays = tuple(array for array in inputs if array is not None)
    writes = case.gradient or case.function in SOFTMAXES
    output = np.ones(inputs.prediction.nbytes, np.uint8) if writes else None
    threads = {fusedloss.get_num_threads(), *([] if case.is_large else [1])}
    styles = product(threads, READS, {False, writes})
    return {
        f"bare {n, read, past_caches}": partial(bare_pass, arrays, output, n, *read, past_caches)
        for n, read, past_caches in styles
    }
