"""Drop-ins for `torch.nn.functional`, under PyTorch's rules.

A drop-in runs the fused kernel where that gives PyTorch's result, and calls PyTorch otherwise.
So its warnings and errors are PyTorch's too.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import fusedloss as fl
from fusedloss.integrations.torch._autograd import WORKING_TYPE, Job, Twin, is_eager, run
from fusedloss.losses.checks import check_reduction

_SAME_TYPE = {dtype: dtype for dtype in WORKING_TYPE}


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
        soft = target.shape == shape
        dtype = _common_type(input, target if soft else None, weight)
        if dtype is None or size_average is not None or reduce is not None:
            return None
        axis = 1 if len(shape) > 1 else 0
        if soft:
            if ignore_index >= 0:
                return None
        elif target.dtype is not torch.int64 or target.shape != shape[:axis] + shape[axis + 1 :]:
            return None
        options: dict[str, Any] = {"axis": axis, "label_smoothing": label_smoothing}
        if not soft:
            options["ignore_index"] = ignore_index
        if weight is None:
            return Job(_loss(fl.SoftmaxCrossEntropy, **options), reduction, dtype)
        class_weight = weight.double().numpy(force=True)
        # With soft targets PyTorch's mean divides by the count, not by the class weights.
        by_count = soft and reduction == "mean"
        if by_count:
            class_weight = class_weight * (shape[axis] / input.numel())
        loss = fl.SoftmaxCrossEntropy(class_weight=class_weight, **options)
        return Job(loss, "sum" if by_count else reduction, dtype)

    return _dispatch(plan, pytorch, input, target, None, weight)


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
        dtype = _common_type(input, target, weight, pos_weight)
        if size_average is not None or reduce is not None or target.shape != input.shape:
            return None
        if any(each is not None and each.ndim > input.ndim for each in (weight, pos_weight)):
            return None
        if pos_weight is not None and pos_weight.numel() != 1:
            return None
        loss = _loss(fl.Logistic, pos_weight=1.0 if pos_weight is None else pos_weight.item())
        return _mean_by_count(loss, reduction, dtype, input, weight)

    return _dispatch(plan, pytorch, input, target, weight, pos_weight)


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """`torch.nn.functional.mse_loss`, fused."""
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
        dtype = _common_type(input, target, weight, autocasts=weight is None)
        if dtype is None or size_average is not None or reduce is not None:
            return None
        return Job(_loss(kind), reduction, dtype) if _same_shape(input, target, weight) else None

    return _dispatch(plan, pytorch, input, target, weight)


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """`torch.nn.functional.huber_loss`, fused."""

    def pytorch(input: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
        # PyTorch's stub lacks the last parameter.
        return functional.huber_loss(input, target, reduction, delta, weight)  # type: ignore[call-arg]

    def plan() -> Job | None:
        if not _same_shape(input, target, weight):
            return None
        dtype = _common_type(input, target, weight)
        return _mean_by_count(_loss(fl.Huber, delta=delta), reduction, dtype, input, weight)

    return _dispatch(plan, pytorch, input, target, weight)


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
        dtype = _common_type(inputs, targets)
        if dtype is None or targets.shape != inputs.shape:
            return None
        weighting = {} if alpha == -1 else {"alpha": alpha}
        return Job(_loss(fl.SigmoidFocal, gamma=gamma, **weighting), reduction, dtype)

    return _dispatch(plan, pytorch, inputs, targets, None)


def _dispatch(
    plan: Callable[[], Job | None],
    pytorch: Twin,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    option: Tensor | None = None,
) -> Tensor:
    """Run the job that `plan` makes on the kernels or, failing that, call `pytorch`."""
    if is_eager() and _readable(input, target, weight, option):
        try:
            job = plan()
            if job is not None:
                aligned = weight
                if weight is not None and weight.ndim < input.ndim:
                    # PyTorch lines weights up with the last axes, the kernels with the first.
                    aligned = weight[(None,) * (input.ndim - weight.ndim)]
                return run(job, pytorch, input, target, aligned, option)
        except (RuntimeError, TypeError, ValueError):
            pass  # PyTorch accepts much that our checks refuse, and has its own words for the rest
    return pytorch(input, target, weight)


def _readable(input: Tensor, target: Tensor, *others: Tensor | None) -> bool:
    """Whether all are ordinary CPU tensors, with something in `input` and no other gradient due."""
    for tensor in (input, target, *others):
        if tensor is not None and not (
            type(tensor) in (Tensor, nn.Parameter)
            and tensor.is_cpu
            and tensor.layout is torch.strided
            and not tensor.is_nested
        ):
            return False
    for tensor in (target, *others):
        if tensor is not None and tensor.requires_grad and torch.is_grad_enabled():
            return False
    return input.ndim > 0 and input.numel() > 0


def _common_type(
    input: Tensor, *others: Tensor | None, autocasts: bool = True
) -> torch.dtype | None:
    """The floating type in which PyTorch sees all these tensors, if there is just one."""
    seen_as = WORKING_TYPE if autocasts and torch.is_autocast_enabled("cpu") else _SAME_TYPE
    dtype = seen_as.get(input.dtype)
    for tensor in others:
        if tensor is not None and seen_as.get(tensor.dtype) is not dtype:
            return None
    return dtype


def _same_shape(input: Tensor, target: Tensor, weight: Tensor | None) -> bool:
    return target.shape == input.shape and (weight is None or weight.shape == input.shape)


def _mean_by_count(
    loss: fl.Loss, reduction: str, dtype: torch.dtype | None, input: Tensor, weight: Tensor | None
) -> Job | None:
    """A job whose mean divides by the number of elements, whatever the weights."""
    if dtype is None:
        return None
    if weight is not None and reduction == "mean":
        return Job(loss, "sum", dtype, 1 / input.numel())
    return Job(loss, reduction, dtype)


@lru_cache(maxsize=64, typed=True)
def _loss(kind: Callable[..., fl.Loss], **options: float) -> fl.Loss:
    # A tensor may change or want a gradient, so it must not be frozen into a loss.
    if any(isinstance(option, Tensor) for option in options.values()):
        raise TypeError("options must be numbers")
    return kind(**options)
