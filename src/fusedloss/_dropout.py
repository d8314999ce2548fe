"""Dropout, with a mask that its seed reproduces."""

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import BFLOAT16, Array, as_array, working_type
from ._errors import flag, number

_BLOCK = 1 << 16  # elements masked at a time


def dropout(
    x: ArrayLike,
    rate: float,
    *,
    rng: "int | np.random.Generator | None" = None,
    training: bool = True,
    inverted: bool = True,
) -> Array:
    """A copy of x in which, during training, each element is 0 with probability `rate`.

    The inverted form divides the survivors by 1 − rate, and changes nothing at test time. The
    classic form leaves the survivors alone, and multiplies by 1 − rate at test time.

    `rng` is a seed or a NumPy generator. The mask depends on the seed and the shape alone, so the
    same call on a gradient is the backward pass.

    >>> sorted(set(dropout(np.ones(100), 0.75, rng=0).tolist()))
    [0.0, 4.0]
    >>> dropout([2.0, 4.0], 0.75, training=False, inverted=False)
    array([0.5, 1. ])
    """
    rate = number("rate", rate, 0, 1)
    training, inverted = flag("training", training), flag("inverted", inverted)
    x = as_array(x, "x")
    dtype = working_type(x.dtype)
    if rate == 1 and (training or not inverted):
        return np.zeros(x.shape, dtype)

    result: Array = np.empty(x.shape, dtype)
    bits = result.view(f"u{dtype.itemsize}")
    if x.dtype == BFLOAT16:
        np.left_shift(x["bfloat16"], 16, out=bits, dtype=bits.dtype)
    else:
        np.copyto(result, x)
    if not training:
        return result if inverted else np.multiply(result, 1 - rate, out=result)

    try:
        generator = np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng must be a seed of 0 or more, or a generator, not {rng!r}") from None
    for start in range(0, result.size, _BLOCK):
        block = bits.reshape(-1)[start : start + _BLOCK]
        # Drawing 64 bits at a time and halving them is twice as fast as drawing 32.
        draws = generator.integers(1 << 64, size=(block.size + 1) // 2, dtype=np.uint64)
        # Masking the bits makes even a dropped infinity 0.
        block *= draws.view(np.uint32)[: block.size] >= int(rate * 2**32)
        if inverted:
            block.view(dtype)[:] /= 1 - rate
    return result
