"""A loss over a whole data set: its mean and error, by key, against a rival, and its calibration.

Each tool is a `Summary`, which `driver` feeds with batches from arrays, files or Dask.
"""

from fusedloss.evaluation.accumulator import Accumulator, evaluate, evaluate_by
from fusedloss.evaluation.comparison import Comparison, compare
from fusedloss.evaluation.ranking import Worst, worst
from fusedloss.evaluation.reliability import Calibration, calibration
from fusedloss.evaluation.temperature import fit_temperature
from fusedloss.evaluation.totals import Groups, Result

__all__ = [
    "Accumulator",
    "Calibration",
    "Comparison",
    "Groups",
    "Result",
    "Worst",
    "calibration",
    "compare",
    "evaluate",
    "evaluate_by",
    "fit_temperature",
    "worst",
]
