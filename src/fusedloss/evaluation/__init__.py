"""A loss over a whole data set: in batches, from a memory map, or on Dask."""

from fusedloss.evaluation.accumulator import Accumulator, evaluate
from fusedloss.evaluation.totals import Result

__all__ = ["Accumulator", "Result", "evaluate"]
