"""The matrix of features X, dense or sparse, and a loss on its product with the coefficients."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import Array, as_array, working_type, wrong_type
from .._kernels import Kernel
from .._kernels.engine import fused_loss
from ._inputs import Vector, is_plain, not_finite, require_finite, row_blocks

_FUSED_OUTPUTS = 64  # with more, BLAS's products are faster
_FUSED_COEFFICIENTS = 1 << 19  # with more, a gradient for each thread takes too much memory


class Design:
    """A checked X. A dense one is held by reference, and read a block of rows at a time."""

    def __init__(self, X: Any) -> None:
        self._sparse = hasattr(X, "tocsr")
        self._X: Any = X if self._sparse else as_array(X, "X")
        if self._X.ndim != 2:
            raise ValueError(
                f"X has shape {self._X.shape}, but it needs (samples, features); for one feature"
                " use X.reshape(-1, 1), and for one sample X.reshape(1, -1)"
            )
        if self._sparse:
            self._X = _checked_sparse(X)
        self.samples, self.features = self._X.shape
        self.dtype = working_type(self._X.dtype)
        if not self._sparse and self._X.dtype.kind not in "iub":
            for rows, block in self._blocks(0):
                require_finite(block, "X", rows.start)

    def scores(self, coef: Vector, intercept: Vector) -> Array:
        """X @ coef.T + intercept, for coef of shape (outputs, features)."""
        scores = np.empty((self.samples, len(coef)), self.dtype)
        narrow_coef = coef.astype(self.dtype)
        for rows, block in self._blocks(len(coef)):
            scores[rows] = block @ narrow_coef.T + intercept
        return scores

    def total_loss(
        self,
        kernel: Kernel,
        coef: Vector,
        intercept: Vector,
        target: NDArray[Any],
        weights: NDArray[Any] | None,
        *,
        with_grad: bool,
    ) -> tuple[float, Vector | None]:
        """The summed loss of the scores, and its gradient with the intercept's as a last column."""
        fused = (
            not self._sparse
            and len(coef) <= _FUSED_OUTPUTS
            and 0 < coef.size <= _FUSED_COEFFICIENTS
        )
        if fused and is_plain(self._X, self.dtype):
            return fused_loss(kernel, self._X, coef, intercept, target, weights, with_grad)

        block_loss = fused_loss if fused else _unfused_loss
        total, grad = 0.0, np.zeros((len(coef), self.features + 1))
        for rows, block in self._blocks(len(coef)):
            block_weights = None if weights is None else weights[rows]
            value, part = block_loss(
                kernel, block, coef, intercept, target[rows], block_weights, with_grad
            )
            total += value
            if part is not None:
                grad += part
        return total, grad if with_grad else None

    def _blocks(self, outputs: int) -> Iterable[tuple[slice, Any]]:
        if self._sparse:
            return [(slice(None), self._X)]
        return row_blocks(self._X, self.dtype, outputs)


@np.errstate(over="ignore", invalid="ignore")
def _unfused_loss(
    kernel: Kernel,
    X: Any,
    coef: Vector,
    intercept: Vector,
    target: NDArray[Any],
    weights: NDArray[Any] | None,
    with_grad: bool,
) -> tuple[float, NDArray[Any] | None]:
    """What `fused_loss` gives, from X's own products."""
    scores = X @ coef.T.astype(X.dtype, copy=False)
    scores += intercept.astype(X.dtype)
    threads = 1 if isinstance(X, np.ndarray) else 0  # BLAS's threads are still spinning
    if not with_grad:
        return kernel.value(scores, target, weights, "sum", threads), None
    value, d_scores = kernel.derivatives(scores, target, weights, "sum", 1, scores, None, threads)
    return value, np.column_stack([d_scores.T @ X, np.ones(len(scores), X.dtype) @ d_scores])


def _checked_sparse(X: Any) -> Any:
    if X.dtype.kind not in "fiub":
        raise wrong_type("X", X.dtype)
    # SciPy sums a whole column in X's own type, and float32 would lose the gradient's digits.
    X = (X if X.format in ("csr", "csc") else X.tocsr()).astype(np.float64, copy=False)
    if not np.isfinite(X.data).all():
        entries = X.tocsr().tocoo()
        first = np.isfinite(entries.data).argmin()
        index = int(entries.row[first]), int(entries.col[first])
        raise not_finite("X", index, entries.data[first])
    return X
