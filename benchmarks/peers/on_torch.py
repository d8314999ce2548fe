"""PyTorch, eager and compiled."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks import CACHE
from benchmarks.cases import Call, Case, Inputs
from benchmarks.peers.formulas import Formulas, Tensor, Terms

# PyTorch reads these as it is imported.
os.environ["THP_MEM_ALLOC_ENABLE"] = "1"  # huge pages for its outputs, as NumPy's have
os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(CACHE / "torch")
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # no workers starting up during a race

import torch
from torch.nn import functional

BUILT_IN = {
    "mse": functional.mse_loss,
    "mae": functional.l1_loss,
    "huber": functional.huber_loss,
    "logistic": functional.binary_cross_entropy_with_logits,
    "binary_log_loss": functional.binary_cross_entropy,
    "softmax_cross_entropy": functional.cross_entropy,
}


class TorchFormulas(Formulas):
    xp = torch
    relu = staticmethod(torch.relu)
    sigmoid = staticmethod(torch.sigmoid)

    def value(self, z: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        if self.function not in BUILT_IN:
            return super().value(z, y, weight)
        if weight is None:
            return self.built_in(self.function, z, y, **self.options)
        losses = self.built_in(self.function, z, y, reduction="none", **self.options)
        return self.mean(losses, weight)

    def built_in(self, name: str, z: Tensor, y: Tensor, **options: Any) -> Tensor:
        if z.ndim != 3:
            return BUILT_IN[name](z, y, **options)
        # PyTorch wants the classes second, so batches of sequences are flattened.
        losses = BUILT_IN[name](z.flatten(0, 1), y.flatten(0, 1), **options)
        return losses.view(z.shape[:2]) if losses.ndim else losses

    def logistic(self, z: Tensor, y: Tensor) -> Terms:
        return self.built_in("logistic", z, y, reduction="none"), None

    def softmax_cross_entropy(self, z: Tensor, y: Tensor, label_smoothing: float = 0) -> Terms:
        options = {"reduction": "none", "label_smoothing": label_smoothing}
        return self.built_in("softmax_cross_entropy", z, y, **options), None

    def pick(self, z: Tensor, y: Tensor) -> Tensor:
        return z.gather(self.axis, self.column(y)).squeeze(self.axis)

    def logsumexp(self, z: Tensor) -> Tensor:
        return z.logsumexp(self.axis)

    def softmax(self, z: Tensor) -> Tensor:
        return z.softmax(self.axis)

    def log_softmax(self, z: Tensor) -> Tensor:
        return z.log_softmax(self.axis)


def torch_eager(case: Case, inputs: Inputs) -> Call:
    z, y, weight = _tensors(inputs)
    value = partial(TorchFormulas(case).value, z.requires_grad_(case.gradient), y, weight)

    def value_and_grad() -> tuple[Tensor, Tensor]:
        loss = value()
        return loss.detach(), torch.autograd.grad(loss, z)[0]

    return value_and_grad if case.gradient else value


def torch_compiled(case: Case, inputs: Inputs) -> Call | None:
    """Compile for this very shape, with value and gradient in one graph so that they can fuse."""
    if case.is_tiny:
        return None  # entering compiled code takes longer than the other peers' whole call
    value = TorchFormulas(case).value

    def value_and_grad(*tensors: Tensor) -> tuple[Tensor, Tensor]:
        return torch.func.grad_and_value(value)(*tensors)[::-1]

    torch.compiler.reset()  # or it gives up after a few shapes
    compiled = torch.compile(
        value_and_grad if case.gradient else value, fullgraph=True, dynamic=False
    )
    call = partial(compiled, *_tensors(inputs))
    call()
    return call


def torch_dense(case: Case, inputs: Inputs) -> Call | None:
    if case.function != "log_loss":
        return None
    return torch_compiled(replace(case, function="dense_log_loss"), inputs)


def _tensors(inputs: Inputs) -> list[Tensor]:
    return [None if array is None else torch.from_numpy(array) for array in inputs]
