"""Information measures and moments of discrete distributions.

Arguments come in the textbook's order, with the true distribution first. Each function gives one
value for each distribution along `axis`, and 0·log 0 is 0.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, as_array, as_numbers, working_type
from ._errors import finite, integer
from ._kernels import Rules, cached_kernel
from ._tables import column_names, in_order_of

__all__ = [
    "covariance",
    "cross_entropy",
    "entropy",
    "expectation",
    "information",
    "kl_divergence",
    "variance",
]

_ADVICE = "normalise it, or apply softmax to logits"
_RULES = Rules("p", for_logits=_ADVICE)
_PAIR_RULES = Rules("q", "p", for_logits=_ADVICE, for_target=_ADVICE)


def _measure(name: str, p: ArrayLike, q: ArrayLike | None, base: float, axis: int = 0) -> Array:
    pair = name in ("cross_entropy", "kl_divergence")
    prediction, target = (q, p) if pair else (p, None)
    kernel = cached_kernel(name, _PAIR_RULES if pair else _RULES, axis)
    nats: Array = kernel.value(prediction, target, None, "none")
    if base is not math.e:
        if finite("base", base, open_low=True) == 1:
            raise ValueError("base must not be 1; use 2 for bits")
        nats /= math.log(base)
    return nats if nats.ndim else nats[()]


def information(p: ArrayLike, *, base: float = math.e) -> Array:
    """The surprise −log p of each probability, in the shape of p.

    >>> print(f"{information(0.1, base=2):.4f}")
    3.3219
    """
    return _measure("information", p, None, base)


def entropy(p: ArrayLike, *, base: float = math.e, axis: int = -1) -> Array:
    """−Σ p·log p.

    >>> print(f"{entropy([0.5, 0.25, 0.25, 0.0], base=2):.4f}")
    1.5000
    """
    return _measure("entropy", p, None, base, integer("axis", axis))


def cross_entropy(p: ArrayLike, q: ArrayLike, *, base: float = math.e, axis: int = -1) -> Array:
    """−Σ p·log q, for p and q of one shape.

    >>> print(f"{cross_entropy([1.0, 0.0], [0.25, 0.75], base=2):.4f}")
    2.0000
    """
    return _measure("cross_entropy", p, q, base, integer("axis", axis))


def kl_divergence(p: ArrayLike, q: ArrayLike, *, base: float = math.e, axis: int = -1) -> Array:
    """Σ p·log(p/q), for p and q of one shape. Rounding never makes it negative.

    >>> print(f"{kl_divergence([0.25, 0.75, 0.0], [0.5, 0.5, 0.0]):.4f}")
    0.1308
    """
    return _measure("kl_divergence", p, q, base, integer("axis", axis))


def expectation(f: ArrayLike, p: ArrayLike, *, axis: int = -1) -> Array:
    """Σ p·f. The values f have the shape of p, or are 1-D along its `axis`.

    >>> print(expectation([1.0, 2.0, 4.0], [0.5, 0.25, 0.25]))
    2.0
    """
    p, (f,), dtype = _aligned(p, axis, f=f)
    return _mean(f, p).astype(dtype)


def variance(f: ArrayLike, p: ArrayLike, *, axis: int = -1) -> Array:
    """Σ p·(f − E[f])², with shapes as in `expectation`.

    >>> print(variance([1.0, 2.0, 4.0], [0.5, 0.25, 0.25]))
    1.5
    """
    return covariance(f, f, p, axis=axis)


def covariance(f: ArrayLike, g: ArrayLike, p: ArrayLike, *, axis: int = -1) -> Array:
    """Σ p·(f − E[f])·(g − E[g]), with shapes as in `expectation`.

    >>> print(covariance([0.0, 1.0], [1.0, 0.0], [0.5, 0.5]))
    -0.25
    """
    p, (f, g), dtype = _aligned(p, axis, f=f, g=g)
    return _mean(_centred(f, p) * _centred(g, p), p).astype(dtype)


def _centred(values: Array, p: Array) -> Array:
    """A rounded p does not quite sum to 1, and a large mean must not leak in through that."""
    centred: Array = values - (_mean(values, p) / p.sum(axis=-1))[..., None]
    return centred


def _mean(values: Array, p: Array) -> Array:
    mean: Array = (values * p).sum(axis=-1)
    return mean


def _aligned(
    p: ArrayLike, axis: int, **functions: ArrayLike
) -> tuple[Array, list[Array], np.dtype[Any]]:
    """Checked float64 arrays with the outcomes last, and the result's type."""
    named = [(name, x) for name, x in {"p": p, **functions}.items() if column_names(x)]
    for name, table in named[1:]:
        functions[name] = in_order_of(named[0][1], table, named[0][0], name)
    p = as_array(p, "p")
    entropy(p, axis=axis)  # refuses what is no distribution
    dtype = working_type(p.dtype)
    weights = np.moveaxis(as_numbers(p).astype(np.float64), axis, -1)
    aligned: list[Array] = []
    for name, function in functions.items():
        values = as_array(function, name)
        dtype = np.promote_types(dtype, working_type(values.dtype))
        outcomes = (p.shape[axis],)
        batch_of_functions = p.ndim == 1 and values.shape[axis:][:1] == outcomes
        if values.shape not in (p.shape, outcomes) and not batch_of_functions:
            raise ValueError(
                f"{name} has shape {values.shape}, which does not fit p's shape {p.shape}; it needs"
                " that shape, or one value for each outcome"
            )
        values = np.moveaxis(as_numbers(values), axis if values.ndim > 1 else 0, -1)
        # An impossible outcome adds nothing, even where the function is infinite.
        aligned.append(np.where(weights == 0, 0, values).astype(np.float64))
    return weights, aligned, dtype
