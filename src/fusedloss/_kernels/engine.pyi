from collections.abc import Collection, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .faults import Rules

class Kernel:
    name: str
    def __init__(
        self,
        name: str,
        options: Sequence[float] = (),
        *,
        targets: Collection[Literal["values", "labels", "distributions", "scores"]],
        rules: Rules,
        axis: int | None = None,
        temperature: float = 1.0,
        ignore_index: int | None = None,
        class_weight: NDArray[np.float64] | None = None,
        weighs_mean: bool = False,
        on_probabilities: bool = False,
        symmetric: bool = False,
        least_classes: int = 2,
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
    def tally(
        self, prediction: object, target: object, sample_weight: object, threads: int = 0
    ) -> tuple[float, float, float, float, float]: ...
    def check(
        self, prediction: object, target: object, sample_weight: object, reduction: str
    ) -> float: ...

def install(for_single: object, for_double: object) -> None: ...
def fused_loss(
    kernel: Kernel,
    X: NDArray[Any],
    coef: NDArray[np.float64],
    intercept: NDArray[np.float64],
    target: NDArray[Any],
    weights: NDArray[Any] | None,
    with_grad: bool,
) -> tuple[float, NDArray[np.float64] | None]: ...
