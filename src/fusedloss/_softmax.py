"""The row kernel of the softmax losses, on its own."""

from functools import lru_cache

from numpy.typing import ArrayLike

from ._arrays import Array
from ._errors import integer
from ._kernels import Kernel, Rules


@lru_cache(maxsize=64)
def _kernel(name: str, axis: int) -> Kernel:
    return Kernel(name, targets=[], rules=Rules("x"), axis=axis, least_classes=1)


def _per_class(name: str, x: ArrayLike, axis: int) -> Array:
    """A result with an entry for each class, which a kernel writes where a gradient would go."""
    result: Array = _kernel(name, integer("axis", axis)).derivatives(x, None, None, "sum", 1)[1]
    return result


def logsumexp(x: ArrayLike, axis: int = -1) -> Array:
    """log Σₖ exp(xₖ) along an axis, which the result lacks. A row of −inf gives −inf.

    >>> import fusedloss as fl
    >>> fl.logsumexp([[1000.0, 1000.0]]).round(4)
    array([1000.6931])
    """
    result: Array = _kernel("logsumexp", integer("axis", axis)).value(x, None, None, "none")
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
