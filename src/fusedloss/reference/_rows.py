"""The softmax and its logarithms."""

import numpy as np
from numpy.typing import ArrayLike

from ._frame import Array, floating


def shift(z: Array, temperature: float = 1.0) -> tuple[Array, Array]:
    """(z − max z)/T along the last axis, and where each maximum is."""
    top = np.argmax(z, axis=-1, keepdims=True)
    largest = np.take_along_axis(z, top, axis=-1)
    shifted = z - largest
    np.put_along_axis(shifted, top, np.where(largest > -np.inf, 0, np.nan), -1)  # a lone +inf wins
    if temperature != 1:
        shifted /= temperature
    return shifted, top


def log_partition(shifted: Array, top: Array) -> Array:
    """log Σ exp(shifted). The largest term, 1, stays out of the sum, where it would hide a tail."""
    terms = np.exp(shifted)
    np.put_along_axis(terms, top, np.take_along_axis(terms, top, axis=-1) - 1, axis=-1)
    return np.log1p(np.sum(terms, axis=-1, keepdims=True))


def normalise(shifted: Array) -> Array:
    """The softmax of shifted rows, written over them."""
    np.exp(shifted, out=shifted)
    shifted /= np.sum(shifted, axis=-1, keepdims=True)
    return shifted


@np.errstate(all="ignore")
def logsumexp(x: ArrayLike, axis: int = -1) -> Array:
    """log Σ eˣ along `axis`."""
    z = np.moveaxis(floating(x), axis, -1)
    shifted, top = shift(z)
    largest = np.take_along_axis(z, top, axis=-1)
    total = np.where(np.isinf(largest), largest, largest + log_partition(shifted, top))
    return total[..., 0][()]


@np.errstate(all="ignore")
def softmax(x: ArrayLike, axis: int = -1) -> Array:
    """eˣ / Σ eˣ along `axis`."""
    shifted, _ = shift(np.moveaxis(floating(x), axis, -1))
    return np.moveaxis(normalise(shifted), -1, axis)


@np.errstate(all="ignore")
def log_softmax(x: ArrayLike, axis: int = -1) -> Array:
    """x − log Σ eˣ along `axis`."""
    shifted, top = shift(np.moveaxis(floating(x), axis, -1))
    shifted -= log_partition(shifted, top)
    return np.moveaxis(shifted, -1, axis)
