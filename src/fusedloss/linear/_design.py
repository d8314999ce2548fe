"""The matrix of features X, dense or sparse, and a loss on its product with the coefficients."""

from collections.abc import Iterable
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import Array, as_array, as_numbers, working_type, wrong_type
from .._kernels.linear import fused_loss
from ..losses import Loss
from ._inputs import Vector, is_plain, not_finite, require_finite, row_blocks

_FUSED_OUTPUTS = 64  # with more, BLAS's products are faster
_FUSED_COEFFICIENTS = 1 << 19  # with more, a gradient for each thread takes too much memory
_SPARSE_SCORES = 1 << 20  # held at once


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
            for rows, block in self.blocks(0):
                require_finite(block, "X", rows.start)

    @property
    def is_sparse(self) -> bool:
        return self._sparse

    def widened(self) -> "Design":
        """The same X, read in float64."""
        wide = copy(self)
        wide.dtype = np.dtype(np.float64)
        return wide

    @property
    def entries(self) -> int:
        """How many numbers a product reads."""
        return int(self._X.size)

    def scores(self, coef: Vector, intercept: Vector) -> Array:
        """X @ coef.T + intercept, for coef of shape (outputs, features)."""
        scores = np.empty((self.samples, len(coef)), self.dtype)
        for rows, block in self.blocks(len(coef)):
            scores[rows] = block_scores(block, coef, intercept)
        return scores

    def total_loss(
        self,
        loss: Loss,
        coef: Vector,
        intercept: Vector,
        target: NDArray[Any],
        weights: NDArray[Any] | None,
        *,
        with_grad: bool,
    ) -> tuple[float, Any]:
        """The summed loss of the scores, and its gradient with the intercept's as a last column."""
        fuses = (
            not self._sparse
            and len(coef) <= _FUSED_OUTPUTS
            and 0 < coef.size <= _FUSED_COEFFICIENTS
        )
        kernel = loss.kernel if fuses else None
        if kernel is not None and is_plain(self._X, self.dtype):
            return fused_loss(kernel, self._X, coef, intercept, target, weights, with_grad)

        threads = 0 if self._sparse else 1  # BLAS's threads are still spinning
        total, grad = 0.0, np.zeros((len(coef), self.features + 1))
        for rows, block in self.blocks(len(coef)):
            y, w = target[rows], None if weights is None else weights[rows]
            if kernel is not None:
                value, part = fused_loss(kernel, block, coef, intercept, y, w, with_grad)
            else:
                scores = block_scores(block, coef, intercept)
                value = _summed(loss, scores, y, w, with_grad, threads)
                part = block_gradient(block, scores) if with_grad else None
            total += value
            if with_grad:
                grad += part
        return total, grad if with_grad else None

    def blocks(self, outputs: int) -> Iterable[tuple[slice, Any]]:
        """Runs of rows that are short enough to hold `outputs` numbers for each."""
        if not self._sparse:
            return row_blocks(self._X, self.dtype, outputs)
        step = max(1, _SPARSE_SCORES // max(outputs, 1))
        if step >= self.samples:
            return [(slice(0, self.samples), self._X)]
        self._X = self._X.tocsr()  # once: each run of a CSC matrix's rows costs a whole pass
        runs = (slice(start, start + step) for start in range(0, self.samples, step))
        return ((rows, self._X[rows]) for rows in runs)

    def columns(self, block: Any, indices: NDArray[np.intp]) -> Vector:
        """Some columns of one of the `blocks`, dense and in float64."""
        picked = block[:, indices]
        return np.asarray(picked.toarray() if self._sparse else picked, np.float64)

    @np.errstate(over="ignore", invalid="ignore")
    def moments(self, shares: Vector) -> tuple[Vector, Vector]:
        """Each column's mean and standard deviation, over rows whose shares add up to 1."""
        if self._sparse:
            X = self._X
            mean = shares @ X
            square = shares @ type(X)((X.data**2, X.indices, X.indptr), X.shape)
            spread = np.sqrt(square - mean**2)
            # Only a column that is nearly full can lose its digits so.
            lost = np.flatnonzero(~(spread > 1e-3 * abs(mean)) & (mean != 0))
            if lost.size:
                spread[lost] = Design(self.columns(X, lost)).moments(shares)[1]
            return mean, spread

        origin = as_numbers(self._X[shares.argmax()]).astype(np.float64)
        mean, square = np.zeros((2, self.features))
        for rows, block in self.blocks(0):
            centred = block - origin
            mean += shares[rows] @ centred
            square += shares[rows] @ np.square(centred, out=centred)
        spread = np.sqrt(square - mean**2)
        in_range = (spread > 0) & (spread < np.inf)
        return origin + mean, np.where(in_range, spread, abs(mean))


@np.errstate(over="ignore", invalid="ignore")
def block_scores(block: Any, coef: Vector, intercept: Vector) -> NDArray[Any]:
    scores: Array = block @ coef.T.astype(block.dtype, copy=False)
    scores += intercept.astype(block.dtype)
    return scores


@np.errstate(over="ignore", invalid="ignore")
def block_gradient(block: Any, d_scores: Array) -> Vector:
    """The chain rule, with the intercept's gradient as a last column."""
    return np.column_stack([d_scores.T @ block, np.einsum("nk->k", d_scores, dtype=float)])


def _summed(
    loss: Loss, scores: Array, target: Any, weights: Any, with_grad: bool, threads: int
) -> Any:
    """The summed loss. With `with_grad`, its gradient replaces the scores."""
    kernel = loss.kernel
    if kernel is not None and with_grad:
        return kernel.derivatives(scores, target, weights, "sum", 1, scores, None, threads)[0]
    if kernel is not None:
        return kernel.value(scores, target, weights, "sum", threads)
    return loss.value_and_grad(
        scores, target, sample_weight=weights, reduction="sum", grad_out=scores
    )[0]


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
