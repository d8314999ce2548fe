"""From the terms of each sample to their sums."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .results import PerSample, Tally
from .sums import Table


def columns_of(samples: PerSample, entries: int) -> list[NDArray[Any] | None]:
    """What a `Table` adds up, with a row for each entry of the first axis."""
    loss, hits, weight, count = samples.loss, samples.hit, samples.weight, None
    if weight is not None:
        count = weight > 0
        hits = None if hits is None else hits * weight
    columns = loss, samples.denominator, hits, weight, count
    return [
        None if column is None else np.ascontiguousarray(column, loss.dtype).reshape(entries, -1)
        for column in columns
    ]


def tally_of(blocks: Iterable[PerSample], hits: bool) -> Tally:
    """For a loss that is computed in Python, a block of samples at a time."""
    table = Table(1)
    for block in blocks:
        if block.loss.size:
            table.add_entries(None, columns_of(block, block.loss.size), 1)
    tally = Tally(*table.tally())
    return tally if hits else tally._replace(hits=0.0)
