"""The softmax on its own, and what it says of each row."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._arrays import Array
from ._errors import finite, integer, number
from ._kernels import Rules, cached_kernel

LEAST_TEMPERATURE = 1e-300  # the kernels multiply by its reciprocal, which must be finite
_RULES, _STATS_RULES = Rules("x"), Rules("logits", "labels")


class SoftmaxStats(NamedTuple):
    """Arrays with an entry for each row of logits."""

    log_prob: Array | None
    """log p of the label."""
    rank: NDArray[np.int64] | None
    """How many classes beat the label, so 0 is right. Ties go to the lower index."""
    top_class: NDArray[np.int64]
    top_log_prob: Array
    entropy: Array
    """−Σ p·log p, in nats."""
    logsumexp: Array
    """Of the logits after any cap and temperature."""


def _per_class(name: str, x: ArrayLike, axis: int) -> Array:
    """A result with an entry for each class, which a kernel writes where a gradient would go."""
    kernel = cached_kernel(name, _RULES, integer("axis", axis))
    result: Array = kernel.derivatives(x, None, None, "sum", 1)[1]
    return result


def logsumexp(x: ArrayLike, axis: int = -1) -> Array:
    """log Σₖ exp(xₖ) along an axis, which the result lacks. A row of −inf gives −inf.

    >>> import fusedloss as fl
    >>> fl.logsumexp([[1000.0, 1000.0]]).round(4)
    array([1000.6931])
    """
    kernel = cached_kernel("logsumexp", _RULES, integer("axis", axis))
    result: Array = kernel.value(x, None, None, "none")
    return result if result.ndim else result[()]


def softmax(x: ArrayLike, axis: int = -1) -> Array:
    """exp(x) / Σₖ exp(xₖ) along an axis, in the shape of x.

    >>> import fusedloss as fl
    >>> fl.softmax([0.0, 0.0, float("-inf")])
    array([0.5, 0.5, 0. ])
    """
    return _per_class("softmax", x, axis)


def log_softmax(x: ArrayLike, axis: int = -1) -> Array:
    """x − logsumexp(x) along an axis, in the shape of x. The largest entry keeps its digits.

    >>> import fusedloss as fl
    >>> print(f"{fl.log_softmax([45.0, 0.0])[0]:.4g}")
    -2.863e-20
    """
    return _per_class("log_softmax", x, axis)


def softmax_stats(
    logits: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    axis: int = -1,
    temperature: float = 1.0,
    softcap: float | None = None,
    ignore_index: int | None = None,
) -> SoftmaxStats:
    """What each row's softmax says, from one reading of the logits.

    The options are those of `SoftmaxCrossEntropy`. Without labels, `log_prob` and `rank` are None.
    Classes are ranked by their logits before any cap. An ignored row gives 0, a row with NaN gives
    NaN, and both give −1 in the integer fields.

    >>> import fusedloss as fl
    >>> stats = fl.softmax_stats([[0.0, 2.0, 1.0]], [2])
    >>> stats.rank, stats.top_class, stats.entropy.round(4)
    (array([1]), array([1]), array([0.8324]))
    """
    return row_statistics(logits, labels, axis, temperature, softcap, ignore_index)


def row_statistics(
    logits: ArrayLike,
    labels: ArrayLike | None,
    axis: int,
    temperature: float,
    softcap: float | None,
    ignore_index: int | None,
    threads: int = 0,
) -> SoftmaxStats:
    """`softmax_stats`, on at most so many threads."""
    kernel = cached_kernel(
        "unlabelled_softmax_stats" if labels is None else "softmax_stats",
        _STATS_RULES,
        axis=integer("axis", axis),
        temperature=number("temperature", temperature, LEAST_TEMPERATURE, np.inf, open_high=True),
        softcap=0.0 if softcap is None else finite("softcap", softcap, open_low=True),
        ignore_index=None if ignore_index is None else integer("ignore_index", ignore_index),
    )
    of_labels = (None, None) if labels is None else (float, int)
    kinds = (*of_labels, int, float, float, float)
    return SoftmaxStats(*kernel.statistics(logits, labels, kinds, threads))
