from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Columns = Sequence[NDArray[Any] | None]

class Table:
    def __init__(self, size: int = 0) -> None: ...
    def grow(self, size: int) -> None: ...
    def add_tally(
        self,
        loss: float,
        denominator: float,
        count: float,
        hits: float,
        weight: float,
        moments: tuple[float, float, float] | None,
    ) -> None: ...
    def add_entries(
        self, groups: NDArray[np.intp] | None, columns: _Columns, threads: int
    ) -> None: ...
    def add_samples_to(self, groups: NDArray[np.intp], columns: _Columns) -> None: ...
    def add_units(self, groups: NDArray[np.intp], units: Table) -> None: ...
    def merge(self, other: Table, groups: NDArray[np.intp] | None = None) -> None: ...
    def result(self, group: int) -> list[float]: ...
    def results(self) -> NDArray[np.float64]: ...

def sum_by_bin(
    edges: NDArray[np.float64],
    predicted: NDArray[Any],
    observed: NDArray[Any],
    weight: NDArray[Any] | None,
) -> NDArray[np.float64]: ...
