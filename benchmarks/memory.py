"""The memory limit of a case."""

from functools import partial

import numpy as np
import pyximport

from benchmarks import CACHE
from benchmarks.cases import Call, Case, Inputs

_importers = pyximport.install(build_dir=str(CACHE / "bare"))
from benchmarks.bare import bare_pass, zero  # noqa: E402

pyximport.uninstall(*_importers)

__all__ = ["bare_passes", "zero"]


def bare_passes(case: Case, inputs: Inputs) -> dict[str, Call]:
    """Return several ways to move the case's bytes. The fastest is the limit.

    They write to memory that is already mapped, as fusedloss does when it recycles an output.
    """
    arrays = tuple(array for array in inputs if array is not None)
    writes = case.gradient or case.function in ("softmax", "log_softmax")
    output = np.empty(inputs.prediction.nbytes, np.uint8) if writes else None
    return {f"{n} streams": partial(bare_pass, arrays, output, n) for n in (1, 2, 4)}
