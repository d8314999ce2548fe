from typing import Any

import numpy as np
from numpy.typing import NDArray

from .engine import Kernel

def fused_loss(
    kernel: Kernel,
    X: NDArray[Any],
    coef: NDArray[np.float64],
    intercept: NDArray[np.float64],
    target: NDArray[Any],
    weights: NDArray[Any] | None,
    with_grad: bool,
) -> tuple[float, NDArray[np.float64] | None]: ...
