"""Which of two models has the lower loss on the same samples, and how surely."""

from typing import Any, NamedTuple

import numpy as np

from fusedloss.evaluation.batch import Batch
from fusedloss.evaluation.driver import Several, data_set, summarize
from fusedloss.evaluation.totals import Result, Totals
from fusedloss.losses import Loss


class Comparison(NamedTuple):
    """Two models' results on the same samples."""

    a: Result
    b: Result
    difference: float
    """`a.mean − b.mean`, which is negative if a is better."""
    stderr: float
    """The standard error of that paired difference, over `a.units` units."""


class PairedTotals(Several):
    """The totals of a, of b, and of their difference on each sample."""

    def __init__(self) -> None:
        self._totals = Totals(), Totals(), Totals()
        super().__init__(*self._totals)

    def update(self, batch: Batch) -> None:
        for block in batch.blocks():
            a, b = block.per_sample("a"), block.per_sample("b")
            with np.errstate(invalid="ignore"):  # inf − inf
                difference = a._replace(loss=a.loss - b.loss.reshape(a.loss.shape), hit=None)
            for totals, samples in zip(self._totals, (a, b, difference), strict=True):
                totals.add(block, samples)

    def result(self, loss: Loss) -> Comparison:
        a, b, difference = (totals.result(loss) for totals in self._totals)
        return Comparison(a, b, a.mean - b.mean, difference.stderr)


def compare(
    loss: Loss,
    a: Any,
    b: Any,
    target: Any,
    *,
    sample_weight: Any = None,
    cluster: Any = None,
    progress: bool = False,
) -> Comparison:
    """Evaluate the predictions `a` and `b`, and give the standard error of their difference.

    Hard samples are hard for both models, so the paired error is often far smaller than that of
    either mean. The other arguments are as for `evaluate`.

    >>> import fusedloss as fl
    >>> both = fl.compare(fl.MAE(), [1.0, 9.0], [2.0, 11.0], 0.0)
    >>> both.difference, both.stderr, both.a.stderr
    (-1.5, 0.5, 4.0)
    """
    data = data_set(loss, a=a, b=b, target=target, sample_weight=sample_weight, cluster=cluster)
    return summarize(PairedTotals, data, progress).result(loss)
