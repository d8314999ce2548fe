"""Drop-ins for `torch.nn.functional`, under PyTorch's rules.

A drop-in runs the fused kernel where that gives PyTorch's result, and calls PyTorch otherwise.
So its warnings and errors are PyTorch's too.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

import fusedloss as fl
from fusedloss.integrations.torch._dispatch import (
    REDUCTION_CODE,
    cached,
    common_type,
    dispatch,
    has_few_logits,
    is_tiny,
)
from fusedloss.integrations.torch._jobs import ColumnJob, Job, LinearJob
from fusedloss.losses.checks import check_reduction

aten = torch.ops.aten


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`torch.nn.functional.cross_entropy`, fused.

    >>> cross_entropy(torch.tensor([[45.0, 0.0, -1.0]]), torch.tensor([0]))
    tensor(3.9156e-20)
    """

    def pytorch(input: Tensor, target: Tensor, _: Tensor | None) -> Tensor:
        return functional.cross_entropy(
            input, target, weight, size_average, ignore_index, reduce, reduction, label_smoothing
        )

    def plan() -> Job | None:
        shape = input.shape
        dtype = common_type(input, target if target.shape == shape else None, weight)
        if dtype is None or size_average is not None or reduce is not None:
            return None
        rule = _softmax_rule(shape, target, weight, ignore_index, reduction, label_smoothing)
        return rule and Job(*rule, dtype)

    return dispatch(plan, pytorch, (input, target, None), weight)


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: nn.LinearCrossEntropyOptions | None = None,
) -> Tensor:
    """`torch.nn.functional.linear_cross_entropy`, a tile of logits at a time.

    `options` matter only to a call that goes to PyTorch.

    >>> linear_cross_entropy(torch.ones(5, 3), torch.zeros(4, 3), torch.arange(5) % 4)  # log 4
    tensor(1.3863)
    """
    ignored = -100 if ignore_index is None else ignore_index
    if has_few_logits(input, linear_weight, linear_bias) and options is None and target.ndim == 1:
        logits = functional.linear(input, linear_weight, linear_bias)
        return cross_entropy(
            logits, target, weight, None, ignored, None, reduction, label_smoothing
        )

    def pytorch(
        input: Tensor, linear_weight: Tensor, linear_bias: Tensor | None, target: Tensor, _: None
    ) -> Tensor:
        return functional.linear_cross_entropy(
            input,
            linear_weight,
            target,
            linear_bias=linear_bias,
            weight=weight,
            reduction=reduction,
            ignore_index=ignore_index,
            label_smoothing=label_smoothing,
            options=options,
        )

    def plan() -> Job | None:
        shape = torch.Size((*input.shape[:-1], *linear_weight.shape[:-1]))
        soft = target.shape == shape
        dtype = common_type(input, linear_weight, linear_bias, target if soft else None, weight)
        if dtype is None or input.ndim > 2 or (soft and ignore_index is not None):
            return None
        rule = _softmax_rule(shape, target, weight, ignored, reduction, label_smoothing)
        autocast = dtype is torch.float and torch.is_autocast_enabled("cpu")
        products = torch.get_autocast_dtype("cpu") if autocast else dtype
        return rule and LinearJob(*rule, dtype, in_bfloat16=products is torch.bfloat16)

    return dispatch(plan, pytorch, (input, linear_weight, linear_bias, target, None), weight)


def _softmax_rule(
    shape: torch.Size,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
) -> tuple[fl.SoftmaxCrossEntropy, str] | None:
    """The loss and the reduction that give PyTorch's cross-entropy of logits of this shape."""
    axis = 1 if len(shape) > 2 else -1
    soft = target.shape == shape
    if soft:
        if ignore_index >= 0:
            return None
    elif target.dtype is not torch.int64 or target.shape != shape[:axis] + shape[2:]:
        return None
    ignored = None if soft else ignore_index
    loss = cached(
        fl.SoftmaxCrossEntropy, axis=axis, label_smoothing=smoothing, ignore_index=ignored
    )
    if weight is None:
        return loss, reduction
    class_weight = weight.double().numpy(force=True)
    if soft and reduction == "mean":  # PyTorch then divides by the count, not by the class weights
        class_weight, reduction = class_weight * (shape[axis] / shape.numel()), "sum"
    return replace(loss, class_weight=class_weight), reduction


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`torch.nn.functional.binary_cross_entropy_with_logits`, fused."""

    def pytorch(input: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
        return functional.binary_cross_entropy_with_logits(
            input, target, weight, size_average, reduce, reduction, pos_weight
        )

    def plan() -> Job | None:
        dtype = common_type(input, target, weight, pos_weight)
        if size_average is not None or reduce is not None or target.shape != input.shape:
            return None
        for each in (weight, pos_weight):
            if each is not None and each.ndim > input.ndim:
                return None
        if pos_weight is None or pos_weight.numel() == 1:
            loss = cached(fl.Logistic, pos_weight=1.0 if pos_weight is None else pos_weight.item())
            return _mean_by_count(loss, reduction, dtype, input, weight)
        if dtype is None or pos_weight.numel() not in pos_weight.shape:
            return None
        axis = pos_weight.shape.index(pos_weight.numel()) - pos_weight.ndim
        loss = cached(fl.Logistic, pos_weight=tuple(pos_weight.flatten().tolist()))
        kind = Job if axis == -1 else partial(ColumnJob, axis=axis)
        return _mean_by_count(loss, reduction, dtype, input, weight, kind)

    return dispatch(plan, pytorch, (input, target, weight), pos_weight)


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """`torch.nn.functional.mse_loss`, fused."""
    if size_average is reduce is None and weight is None and is_tiny(input, target, reduction):
        return aten.mse_loss.default(input, target, REDUCTION_CODE[reduction])
    return _distance(
        fl.MSE, functional.mse_loss, input, target, size_average, reduce, reduction, weight
    )


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """`torch.nn.functional.l1_loss`, fused."""
    return _distance(
        fl.MAE, functional.l1_loss, input, target, size_average, reduce, reduction, weight
    )


def _distance(
    kind: Callable[[], fl.Loss],
    function: Callable[..., Tensor],
    input: Tensor,
    target: Tensor,
    size_average: bool | None,
    reduce: bool | None,
    reduction: str,
    weight: Tensor | None,
) -> Tensor:
    def pytorch(input: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
        return function(input, target, size_average, reduce, reduction, weight)

    def plan() -> Job | None:
        # With weights these two are plain arithmetic in PyTorch, which autocast leaves alone.
        dtype = common_type(input, target, weight, autocasts=weight is None)
        if dtype is None or size_average is not None or reduce is not None:
            return None
        return Job(cached(kind), reduction, dtype) if _same_shape(input, target, weight) else None

    return dispatch(plan, pytorch, (input, target, weight))


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """`torch.nn.functional.huber_loss`, fused."""
    if weight is None and type(delta) is float and is_tiny(input, target, reduction):
        return aten.huber_loss.default(input, target, REDUCTION_CODE[reduction], delta)

    def pytorch(input: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
        # PyTorch's stub lacks the last parameter.
        return functional.huber_loss(input, target, reduction, delta, weight)  # type: ignore[call-arg]

    def plan() -> Job | None:
        if not _same_shape(input, target, weight):
            return None
        dtype = common_type(input, target, weight)
        return _mean_by_count(cached(fl.Huber, delta=delta), reduction, dtype, input, weight)

    return dispatch(plan, pytorch, (input, target, weight))


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """`torch.nn.functional.smooth_l1_loss`, fused: the Huber loss divided by `beta`."""
    plain = size_average is reduce is None and type(beta) is float and beta > 0
    if plain and is_tiny(input, target, reduction):
        return aten.smooth_l1_loss.default(input, target, REDUCTION_CODE[reduction], beta)

    def pytorch(input: Tensor, target: Tensor, _: None) -> Tensor:
        return functional.smooth_l1_loss(input, target, size_average, reduce, reduction, beta)

    def plan() -> Job | None:
        dtype = common_type(input, target)
        if dtype is None or size_average is not None or reduce is not None:
            return None
        if target.shape != input.shape:
            return None
        loss = cached(fl.Huber, delta=beta) if beta else cached(fl.MAE)
        if beta in (0, 1):
            return Job(loss, reduction, dtype)
        if reduction == "mean":
            return Job(loss, "sum", dtype, weight=1 / beta / input.numel())
        return Job(loss, reduction, dtype, weight=1 / beta)

    return dispatch(plan, pytorch, (input, target, None))


def sigmoid_focal_loss(
    inputs: Tensor,
    targets: Tensor,
    alpha: float = 0.25,
    gamma: float = 2,
    reduction: str = "none",
) -> Tensor:
    """`torchvision.ops.sigmoid_focal_loss`, fused. It does not need torchvision.

    `alpha` weighs the positive class and 1 − `alpha` the negative; −1 weighs neither.
    """
    if alpha != -1 and not 0 <= alpha <= 1:
        raise ValueError(f"alpha must be in [0, 1], or -1 for no weighting, not {alpha!r}")
    check_reduction(reduction)

    def pytorch(z: Tensor, y: Tensor, _: Tensor | None) -> Tensor:
        losses = functional.binary_cross_entropy_with_logits(z, y, reduction="none")
        losses = losses * (y * torch.sigmoid(-z) + (1 - y) * torch.sigmoid(z)) ** gamma
        if alpha != -1:
            losses = losses * (alpha * y + (1 - alpha) * (1 - y))
        return losses if reduction == "none" else getattr(losses, reduction)()

    def plan() -> Job | None:
        dtype = common_type(inputs, targets)
        if dtype is None or targets.shape != inputs.shape:
            return None
        weighting = {} if alpha == -1 else {"alpha": alpha}
        return Job(cached(fl.SigmoidFocal, gamma=gamma, **weighting), reduction, dtype)

    return dispatch(plan, pytorch, (inputs, targets, None))


def _same_shape(input: Tensor, target: Tensor, weight: Tensor | None) -> bool:
    return target.shape == input.shape and (weight is None or weight.shape == input.shape)


def _mean_by_count(
    loss: fl.Loss,
    reduction: str,
    dtype: torch.dtype | None,
    input: Tensor,
    weight: Tensor | None,
    kind: Callable[..., Job] = Job,
) -> Job | None:
    """A job whose mean divides by the number of elements, whatever the weights."""
    if dtype is None:
        return None
    if weight is not None and reduction == "mean":
        return kind(loss, "sum", dtype, 1 / input.numel())
    return kind(loss, reduction, dtype)
