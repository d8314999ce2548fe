"""A linear layer's products on PyTorch's threads, with which NumPy's would fight for the cores."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from torch.nn.grad import conv2d_weight

from fusedloss._arrays import BFLOAT16, Array
from fusedloss.linear.layer import Layer

BLOCK_ELEMENTS = 1 << 19  # of a block's product, which is added up while it is in the cache
FEWEST_CLASSES = 512  # in a block
LARGE = 1 << 28  # multiplications in a tile's product, to repay oneDNN's compiling for its shape


class TorchLayer(Layer):
    """In bfloat16 it multiplies as PyTorch does, on some CPUs far faster, but sums in float32."""

    threads = 0

    def __init__(self, weight: Any, bias: Any, in_bfloat16: bool) -> None:
        super().__init__(weight, bias)
        self.in_bfloat16 = in_bfloat16

    def forward(self, rows: Array, logits: Array, classes: slice = slice(None)) -> Array:
        x, out = self._operand(rows), _tensor(logits)
        multiply = partial(_multiply, is_large=rows.size * self.classes >= LARGE)
        for part, block in self._blocks(self.weight[classes], x):
            multiply(x, block.T, out[:, part], add=False)
        if self.bias is not None:
            out += _tensor(self.bias[classes])
        return logits

    def backward(
        self, rows: Array, d_logits: Array, factor: Array, grads: Any, *, first: bool
    ) -> None:
        d_rows, d_weight, d_bias = (None if grad is None else _tensor(grad) for grad in grads)
        x, whole = self._operand(factor[:, None] * rows), _tensor(d_logits)
        multiply = partial(_multiply, is_large=rows.size * self.classes >= LARGE)
        for part, block in self._blocks(self.weight, x):
            d_block = whole[:, part].to(x.dtype)
            if d_rows is not None:
                multiply(d_block, block, d_rows, add=True)
            if d_weight is not None:
                multiply(d_block.T, x, d_weight[part], add=not first)
        if d_bias is not None:
            d_bias.addmv_(whole.T, _tensor(factor))

    def _operand(self, rows: Array) -> Tensor:
        return _tensor(rows).bfloat16() if self.in_bfloat16 else _tensor(rows)

    def _blocks(self, weight: NDArray[Any], x: Tensor) -> Iterator[tuple[slice, Tensor]]:
        step = max(BLOCK_ELEMENTS // max(x.shape), FEWEST_CLASSES)
        for start in range(0, len(weight), step):
            part = slice(start, start + step)
            yield part, _tensor(weight[part]).to(x.dtype)


def _multiply(left: Tensor, right: Tensor, out: Tensor, *, add: bool, is_large: bool) -> None:
    if left.dtype is torch.float32 and is_large and torch.backends.mkldnn.is_available():
        with torch.autocast("cpu", enabled=False):
            product = _by_convolution(left, right)
    elif left.dtype is not out.dtype:
        product = left @ right
    else:
        out.addmm_(left, right, beta=int(add))
        return
    (out.add_ if add else out.copy_)(product)


def _by_convolution(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` by oneDNN, which on AMD's CPUs is up to twice as fast as PyTorch's BLAS.

    A 1×1 convolution is a linear layer over pixels. Its three passes take the operands as ours
    lie. Dilation does nothing to one tap, but stops PyTorch from choosing BLAS on one thread.
    """
    if left.stride(1) != 1:
        shape = len(left), right.shape[1], 1, 1
        filters = conv2d_weight(_image(right), shape, _image(left.T), dilation=2)
        return filters[:, :, 0, 0]
    if right.stride(1) != 1:
        image = functional.conv2d(_image(left), right.T[:, :, None, None], dilation=2)
    else:
        image = functional.conv_transpose2d(_image(left), right[:, :, None, None], dilation=2)
    return image[0, :, 0].T


def _image(rows: Tensor) -> Tensor:
    """One line of pixels, each with a row as its channels."""
    return rows[None, None].permute(0, 3, 1, 2)


def _tensor(array: NDArray[Any]) -> Tensor:
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
