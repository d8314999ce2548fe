"""Drop-ins for the loss classes of `torch.nn`. Each is its namesake, with a fused `forward`."""

from typing import Any

from torch import Tensor, nn

from fusedloss.integrations.torch import _drop_ins as fused


class _DropIn(nn.Module):
    def __prepare_scriptable__(self) -> nn.Module:
        """TorchScript cannot call the kernels, so it gets PyTorch's class with the same state."""
        namesake: Any = getattr(nn, type(self).__name__, None)
        if type(self).__bases__ != (_DropIn, namesake):  # a subclass has its own behaviour
            return self
        twin = nn.Module.__new__(namesake)
        vars(twin).update(vars(self))
        return twin


class CrossEntropyLoss(_DropIn, nn.CrossEntropyLoss):
    """`torch.nn.CrossEntropyLoss`, fused."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return fused.cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )


class LinearCrossEntropyLoss(_DropIn, nn.LinearCrossEntropyLoss):
    """`torch.nn.LinearCrossEntropyLoss`, without the logits."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        if self.out_features:
            return super().forward(input, target)
        return fused.linear_cross_entropy(
            input,
            self.linear.weight,
            target,
            linear_bias=self.linear.bias,
            weight=self.weight,
            reduction=self.reduction,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
            options=self.options,
        )


class BCEWithLogitsLoss(_DropIn, nn.BCEWithLogitsLoss):
    """`torch.nn.BCEWithLogitsLoss`, fused."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return fused.binary_cross_entropy_with_logits(
            input, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )


class MSELoss(_DropIn, nn.MSELoss):
    """`torch.nn.MSELoss`, fused."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return fused.mse_loss(input, target, reduction=self.reduction)


class L1Loss(_DropIn, nn.L1Loss):
    """`torch.nn.L1Loss`, fused."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return fused.l1_loss(input, target, reduction=self.reduction)


class HuberLoss(_DropIn, nn.HuberLoss):
    """`torch.nn.HuberLoss`, fused."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return fused.huber_loss(input, target, self.reduction, self.delta)


class SmoothL1Loss(_DropIn, nn.SmoothL1Loss):
    """`torch.nn.SmoothL1Loss`, fused."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return fused.smooth_l1_loss(input, target, reduction=self.reduction, beta=self.beta)
