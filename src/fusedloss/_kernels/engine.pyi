from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .faults import Rules
from .results import PerSample, Tally

class Kernel:
    name: str
    def __init__(
        self,
        name: str,
        rules: Rules,
        axis: int = 0,
        ignore_index: int | None = None,
        *,
        class_weight: NDArray[np.float64] | None = None,
        temperature: float = 1.0,
        **options: Any,
    ) -> None: ...
    def value(
        self,
        prediction: object,
        target: object,
        sample_weight: object,
        reduction: str,
        threads: int = 0,
    ) -> Any: ...
    def derivatives(
        self,
        prediction: object,
        target: object,
        sample_weight: object,
        reduction: str,
        order: int,
        grad_out: object = None,
        hess_out: object = None,
        threads: int = 0,
    ) -> Any: ...
    def check(
        self, prediction: object, target: object, sample_weight: object, reduction: str
    ) -> float: ...
    def tally(
        self,
        prediction: object,
        target: object,
        sample_weight: object,
        threads: int = 0,
        hits: bool = True,
    ) -> Tally: ...
    def per_sample(
        self,
        prediction: object,
        target: object,
        sample_weight: object,
        threads: int = 0,
        hits: bool = True,
    ) -> PerSample: ...
    def statistics(
        self, prediction: object, target: object, kinds: Sequence[type | None], threads: int = 0
    ) -> list[Any]: ...
