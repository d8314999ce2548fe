"""A linear layer and the cross-entropy of its logits, as one loss on hidden states."""

from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arrays import Array, as_array, as_numbers
from ..losses import Loss
from ..losses.multiclass import SoftmaxCrossEntropy
from ._inputs import row_ranges
from .layer import Layer
from .tiled_kernel import TiledKernel


class BoundLinearCrossEntropy(Loss):
    """What `LinearCrossEntropy.bind` returns. One sample spans the last axis: the features."""

    takes = "logits"
    targets = SoftmaxCrossEntropy.targets
    on_logits: SoftmaxCrossEntropy
    weight: NDArray[Any]
    bias: NDArray[Any] | None = None

    def _build(self) -> Any:
        for option in ("ignore_index", "class_weight", "temperature", "softcap"):
            self._keep(option, getattr(self.on_logits, option))
        return TiledKernel(self.on_logits, Layer(self.weight, self.bias))

    @property
    def name(self) -> str:  # type: ignore[override]
        return "linear_cross_entropy"

    @property
    def class_axis(self) -> int:
        return -1

    @property
    def columns(self) -> int:
        return len(self.weight)

    @property
    def is_log_likelihood(self) -> bool:
        return self.on_logits.is_log_likelihood

    def logits(self, hidden: ArrayLike) -> Array:
        """All the logits of these hidden states, before any cap or temperature."""
        layer, states = Layer(self.weight, self.bias), as_array(hidden, "hidden")
        dtype = layer.logits_type(states)
        logits = np.empty((*states.shape[:-1], self.columns), dtype)
        flat = logits.reshape(-1, self.columns)
        rows = as_numbers(states).astype(dtype, copy=False).reshape(len(flat), layer.features)
        layer.forward(rows, flat)
        return logits

    def inverse_link(self, scores: ArrayLike) -> Array:
        """The probabilities of the classes, from hidden states."""
        return self.on_logits.inverse_link(self.logits(scores))

    def best_constant(self, target: ArrayLike, **_: Any) -> NoReturn:
        raise TypeError(
            "a bound LinearCrossEntropy scores hidden states; to fit logits, use"
            " SoftmaxCrossEntropy"
        )

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, BoundLinearCrossEntropy)
            and self.on_logits == other.on_logits
            and _is_same(self.bias, other.bias)
            and _is_same(self.weight, other.weight)
        )

    def __hash__(self) -> int:
        return hash((self.on_logits, self.weight.shape))

    def __repr__(self) -> str:
        return f"<{self.on_logits!r} of a linear layer with a weight of shape {self.weight.shape}>"


def _is_same(a: NDArray[Any] | None, b: NDArray[Any] | None) -> bool:
    """Compares a block at a time, as a weight may take gigabytes."""
    if a is b or a is None or b is None:
        return a is b
    return (a.shape, a.dtype) == (b.shape, b.dtype) and all(
        a[rows].tobytes() == b[rows].tobytes() for rows in row_ranges(len(a), a[:1].size, a.dtype)
    )
