"""The samples with the largest loss, found in memory that does not grow with the data."""

from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fusedloss._errors import integer
from fusedloss.evaluation.batch import Batch
from fusedloss.evaluation.driver import Summary, data_set, summarize
from fusedloss.losses import Loss


class Worst(NamedTuple):
    """The samples with the largest loss, the worst first."""

    index: NDArray[np.int64]  # type: ignore[assignment]  # hides tuple.index
    """A row for each: its index in the prediction, without the class axis."""
    loss: NDArray[np.float64]
    """Their weighted losses."""


class Ranking(Summary):
    def __init__(self, n: int) -> None:
        self._n = n
        self._candidates: list[Worst] = []
        self._count = 0
        self._least = -np.inf  # the nth largest loss so far

    def update(self, batch: Batch) -> None:
        for block in batch.blocks():
            losses = block.per_sample(hits=False).loss.ravel()
            found = np.flatnonzero(~(losses < self._least) & (losses != 0))
            if found.size > self._n:
                ranks = _ranked(losses[found])
                least = np.partition(ranks, -self._n)[-self._n]
                found = np.concatenate([found[ranks > least], found[ranks == least][: self._n]])
            shape = (1, *block.shape)  # the 1 serves a lone sample
            index = np.stack(np.unravel_index(found, shape), axis=1)[:, 1:]
            origin = np.array(block.origin, np.int64)
            self._admit(Worst(origin + index, losses[found].astype(np.float64)))

    def merge(self, other: Self) -> None:
        self._admit(other.result())

    def _admit(self, candidates: Worst) -> None:
        if len(candidates.loss) or not self._candidates:
            self._candidates.append(candidates)
            self._count += len(candidates.loss)
        if self._count >= 2 * self._n:  # so that a large n is not sorted for every block
            kept = self.result()
            self._candidates, self._count = [kept], self._n
            self._least = _ranked(kept.loss)[-1]

    def result(self) -> Worst:
        index, losses = map(np.concatenate, zip(*self._candidates, strict=True))
        order = np.lexsort([*index.T[::-1], -_ranked(losses)])[: self._n]
        return Worst(index[order], losses[order])


def _ranked(losses: NDArray[Any]) -> NDArray[Any]:
    """NaN ranks with infinity."""
    return np.asarray(np.fmin(losses, np.inf))


def worst(
    loss: Loss, prediction: Any, target: Any, n: int = 10, *, sample_weight: Any = None
) -> Worst:
    """Return the indices and the weighted losses of the `n` samples whose loss is largest.

    NaN ranks with infinity, and ties go to the lower index. A loss of 0, as of an ignored sample,
    is never listed, so there may be fewer than n. The arrays are as for `evaluate`.

    >>> import fusedloss as fl
    >>> index, losses = fl.worst(fl.MAE(), [[1.0, 7.0], [3.0, 0.0]], 0.0, 2)
    >>> index.tolist(), losses.tolist()
    ([[0, 1], [1, 0]], [7.0, 3.0])
    """
    make = partial(Ranking, integer("n", n, 1))
    data = data_set(loss, prediction=prediction, target=target, sample_weight=sample_weight)
    return summarize(make, data).result()
