"""A loss over a data set: all at once, for each key, or as its batches come."""

import copy
import threading
from functools import partial
from typing import Any, Self

from fusedloss.evaluation.driver import data_set, summarize
from fusedloss.evaluation.totals import Groups, Result, Totals
from fusedloss.losses import Loss
from fusedloss.losses.checks import check_loss


class Accumulator:
    """A loss over data that comes in batches. Any split of the first axis gives the same result.

    It holds a few sums, or a few for each cluster, so it is cheap to send between processes.
    Threads may share one.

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
        self._lock = threading.RLock()

    def update(
        self, prediction: Any, target: Any, sample_weight: Any = None, *, cluster: Any = None
    ) -> None:
        """Add a batch, which may be anything `evaluate` takes. After an error nothing is added."""
        data = data_set(
            self.loss,
            prediction=prediction,
            target=target,
            sample_weight=sample_weight,
            cluster=cluster,
        )
        batch = summarize(Totals, data)
        with self._lock:
            self._totals.merge(batch)

    def merge(self, other: Self) -> None:
        """Add all that `other` has seen, leaving `other` as it is."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"other must be an Accumulator, not {type(other).__name__}")
        if other.loss != self.loss:
            raise ValueError(f"cannot merge an accumulator of {other.loss} into one of {self.loss}")
        first, second = sorted([self._lock, other._lock], key=id)  # one order, so no deadlock
        with first, second:
            self._totals.merge(other._totals)

    def result(self) -> Result:
        """Return the result so far. More batches may follow."""
        with self._lock:
            return self._totals.result(self.loss)

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return vars(self) | {"_totals": copy.deepcopy(self._totals), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def __repr__(self) -> str:
        return f"<Accumulator of {self.loss}: {self.result()}>"


def evaluate(
    loss: Loss,
    prediction: Any,
    target: Any,
    *,
    sample_weight: Any = None,
    cluster: Any = None,
    progress: bool = False,
) -> Result:
    """Return a data set's mean loss, its standard error, accuracy and perplexity, from one pass.

    The arrays are shaped as for `loss`, and may be memory maps or Dask arrays larger than
    memory. Dask arrays are evaluated by Dask's current scheduler, where their blocks lie.
    `progress=True` draws a bar, and needs tqdm.

    The standard error takes each entry of the samples' first axis, such as a sequence, as one
    independent unit. `cluster` has an id for each entry, and equal ids make one unit.

    >>> import fusedloss as fl
    >>> result = fl.evaluate(fl.SoftmaxCrossEntropy(), [[0.0, 0.0], [0.0, 0.0]], [0, 1])
    >>> result.count, result.accuracy, round(result.perplexity, 6)
    (2, 0.5, 2.0)
    """
    data = data_set(
        loss, prediction=prediction, target=target, sample_weight=sample_weight, cluster=cluster
    )
    return summarize(Totals, data, progress).result(loss)


def evaluate_by(
    loss: Loss,
    prediction: Any,
    target: Any,
    by: Any,
    *,
    sample_weight: Any = None,
    cluster: Any = None,
    progress: bool = False,
) -> Groups:
    """Return what `evaluate` would for each key of `by`, from one pass.

    The keys are integers or text, shaped as `sample_weight` may be. A key with no sample that
    counts is left out. `pandas.DataFrame(groups._asdict())` makes a table of the result.

    >>> import fusedloss as fl
    >>> groups = fl.evaluate_by(fl.MAE(), [1.0, 2.0, 5.0], 0.0, ["news", "code", "news"])
    >>> groups.key.tolist(), groups.mean.tolist()
    (['code', 'news'], [2.0, 3.0])
    """
    if by is None:
        raise TypeError("by is None, but it must hold integers or text; without keys, use evaluate")
    data = data_set(
        loss,
        prediction=prediction,
        target=target,
        sample_weight=sample_weight,
        by=by,
        cluster=cluster,
    )
    return summarize(partial(Totals, grouped=True), data, progress).groups(loss)
