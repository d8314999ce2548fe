"""The cross-entropy of a linear layer's logits, without the logits."""

from dataclasses import dataclass, field
from typing import Any, Literal, overload

from numpy.typing import ArrayLike

from .._arrays import Array
from ..losses.base import Reduction, Scalar
from ..losses.multiclass import SoftmaxCrossEntropy
from .bound import BoundLinearCrossEntropy
from .layer import Layer
from .tiled_kernel import TiledKernel

Gradients = tuple[Array, Array | None, Array | None]


@dataclass(frozen=True, kw_only=True)
class LinearCrossEntropy:
    """`SoftmaxCrossEntropy` of `hidden @ weight.T + bias`, without ever holding all the logits.

    `hidden` has shape (..., d), `weight` (K, d) and `bias` (K,). The target holds class indices in
    the shape (...), or distributions in the shape (..., K). Rows that are ignored or have weight 0
    cost nothing. The work is done in float32 unless `hidden` or `weight` needs float64.

    >>> import numpy as np
    >>> hidden, weight = np.ones((5, 3)), np.zeros((4, 3))
    >>> target = [0, 1, 2, 3, -100]
    >>> loss = LinearCrossEntropy(ignore_index=-100)
    >>> value, (d_hidden, d_weight, d_bias) = loss.value_and_grad(hidden, weight, target)
    >>> round(value, 4), d_hidden.shape, d_weight.shape, d_bias  # log 4
    (1.3863, (5, 3), (4, 3), None)
    """

    class_weight: ArrayLike | None = field(default=None, compare=False)
    label_smoothing: float = field(default=0.0, compare=False)
    ignore_index: int | None = field(default=None, compare=False)
    temperature: float = field(default=1.0, compare=False)
    softcap: float | None = field(default=None, compare=False)
    z_loss: float = field(default=0.0, compare=False)
    _loss: SoftmaxCrossEntropy = field(init=False, repr=False)

    def __post_init__(self) -> None:
        loss = SoftmaxCrossEntropy(**vars(self))
        vars(self).update({name: getattr(loss, name) for name in vars(self)}, _loss=loss)

    @property
    def on_logits(self) -> SoftmaxCrossEntropy:
        """The loss that the logits are given to."""
        return self._loss

    def bind(self, weight: ArrayLike, bias: ArrayLike | None = None) -> BoundLinearCrossEntropy:
        """A `Loss` whose prediction is the hidden states, for `evaluate` and its kin.

        The weight is not copied, so leave it unchanged while the loss is in use.

        >>> import fusedloss as fl
        >>> loss = LinearCrossEntropy().bind([[0.0, 0.0]] * 4)
        >>> round(fl.evaluate(loss, [[1.0, 2.0]], [3]).mean, 4)  # log 4
        1.3863
        """
        layer = Layer(weight, bias)
        return BoundLinearCrossEntropy(on_logits=self._loss, weight=layer.weight, bias=layer.bias)

    @overload
    def __call__(
        self,
        hidden: ArrayLike,
        weight: ArrayLike,
        target: ArrayLike,
        *,
        bias: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        reduction: Scalar = "mean",
    ) -> float: ...
    @overload
    def __call__(
        self,
        hidden: ArrayLike,
        weight: ArrayLike,
        target: ArrayLike,
        *,
        bias: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        reduction: Literal["none"],
    ) -> Array: ...
    def __call__(
        self,
        hidden: ArrayLike,
        weight: ArrayLike,
        target: ArrayLike,
        *,
        bias: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
    ) -> Any:
        """The weighted mean or sum as a float, or with `reduction="none"` each row's loss."""
        kernel = TiledKernel(self._loss, Layer(weight, bias))
        return kernel.value(hidden, target, sample_weight, reduction)

    @overload
    def value_and_grad(
        self,
        hidden: ArrayLike,
        weight: ArrayLike,
        target: ArrayLike,
        *,
        bias: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        reduction: Scalar = "mean",
        frozen_weight: bool = False,
    ) -> tuple[float, Gradients]: ...
    @overload
    def value_and_grad(
        self,
        hidden: ArrayLike,
        weight: ArrayLike,
        target: ArrayLike,
        *,
        bias: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        reduction: Literal["none"],
        frozen_weight: bool = False,
    ) -> tuple[Array, Gradients]: ...
    def value_and_grad(
        self,
        hidden: ArrayLike,
        weight: ArrayLike,
        target: ArrayLike,
        *,
        bias: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
        frozen_weight: bool = False,
    ) -> Any:
        """`(value, (d_hidden, d_weight, d_bias))`, with None for a frozen weight or no bias."""
        kernel = TiledKernel(self._loss, Layer(weight, bias))
        wanted = True, not frozen_weight, bias is not None
        return kernel.gradients(hidden, target, sample_weight, reduction, wanted)


@overload
def linear_cross_entropy(
    hidden: ArrayLike,
    weight: ArrayLike,
    target: ArrayLike,
    *,
    reduction: Scalar = "mean",
    **options: Any,
) -> float: ...
@overload
def linear_cross_entropy(
    hidden: ArrayLike,
    weight: ArrayLike,
    target: ArrayLike,
    *,
    reduction: Literal["none"],
    **options: Any,
) -> Array: ...
def linear_cross_entropy(
    hidden: ArrayLike,
    weight: ArrayLike,
    target: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    **options: Any,
) -> Any:
    """The one-line form of `LinearCrossEntropy`, whose options it takes.

    >>> round(linear_cross_entropy([[1.0, 0.0]], [[2.0, 0.0], [0.0, 2.0]], [0]), 4)  # log(1 + e⁻²)
    0.1269
    """
    kernel = TiledKernel(LinearCrossEntropy(**options).on_logits, Layer(weight, bias))
    return kernel.value(hidden, target, sample_weight, reduction)
