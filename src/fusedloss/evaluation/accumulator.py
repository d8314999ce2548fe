"""`Accumulator`, and `evaluate`, which is one update of a fresh one."""

import sys
from typing import Any, Self

from fusedloss._arrays import as_array
from fusedloss.evaluation import batching
from fusedloss.evaluation.totals import Result, Totals
from fusedloss.losses import Loss
from fusedloss.losses.checks import check_loss


class Accumulator:
    """A loss over data that comes in batches. Any split gives the whole set's result.

    It holds a few sums and no data, so it is cheap to pickle and send between processes.

    >>> import fusedloss as fl
    >>> total = fl.Accumulator(fl.MAE())
    >>> total.update([5.0], [0.0])
    >>> total.update([1.0, 1.0, 1.0], [0.0, 0.0, 0.0])
    >>> total.result().mean  # the mean of the two batches' means would be 3
    2.0
    """

    def __init__(self, loss: Loss) -> None:
        check_loss(loss)
        self.loss = loss
        self._totals = Totals()

    def update(self, prediction: Any, target: Any, sample_weight: Any = None) -> None:
        """Add a batch, which may be anything `evaluate` takes. After an error nothing is added."""
        totals = _tally(self.loss, prediction, target, sample_weight)
        self._totals += totals

    def merge(self, other: Self) -> None:
        """Add all that `other` has seen, leaving `other` as it is."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"other must be an Accumulator, not {type(other).__name__}")
        if other.loss != self.loss:
            raise ValueError(f"cannot merge an accumulator of {other.loss} into one of {self.loss}")
        self._totals += other._totals

    def result(self) -> Result:
        """Return the result so far. More batches may follow."""
        return self._totals.result(self.loss)

    def __repr__(self) -> str:
        return f"<Accumulator of {self.loss}: {self.result()}>"


def evaluate(
    loss: Loss, prediction: Any, target: Any, *, sample_weight: Any = None, progress: bool = False
) -> Result:
    """Return the loss of a whole data set, with its accuracy and perplexity, from one pass.

    The arrays are shaped as for `loss`, and may be memory maps or Dask arrays larger than
    memory. Dask arrays are evaluated by Dask's current scheduler, where their blocks lie.
    `progress=True` draws a bar, and needs tqdm.

    >>> import fusedloss as fl
    >>> result = fl.evaluate(fl.SoftmaxCrossEntropy(), [[0.0, 0.0], [0.0, 0.0]], [0, 1])
    >>> result.count, result.accuracy, round(result.perplexity, 6)
    (2, 0.5, 2.0)
    """
    check_loss(loss)
    return _tally(loss, prediction, target, sample_weight, progress).result(loss)


def _tally(
    loss: Loss, prediction: Any, target: Any, sample_weight: Any, progress: bool = False
) -> Totals:
    given = (prediction, target) if sample_weight is None else (prediction, target, sample_weight)
    dask = sys.modules.get("dask")  # whoever holds a Dask array has imported it
    if dask and any(map(dask.is_dask_collection, given)):
        from fusedloss.evaluation import on_dask

        return on_dask.tally(loss, given, progress)
    prediction = as_array(prediction, "prediction")
    if prediction.size <= batching.BATCH_SIZE and not progress:
        return Totals(loss.tally(prediction, target, sample_weight))
    arrays = [prediction, *map(as_array, given[1:], batching.ARGUMENTS[1:])]
    totals = Totals()
    # Not `sum`: a traceback would keep its generator alive, and with it the bar on the screen.
    for batch in batching.batches(loss, arrays, progress):
        totals += batch.tally(loss)
    return totals
