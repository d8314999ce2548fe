from typing import Any

import numpy as np
from numpy.typing import NDArray

def sum_by_bin(
    edges: NDArray[np.float64],
    predicted: NDArray[Any],
    observed: NDArray[Any],
    weight: NDArray[Any] | None,
    *,
    threads: int,
) -> NDArray[np.float64]: ...
