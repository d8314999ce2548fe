"""Race the PyTorch adapter against eager PyTorch, forward and backward."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import fusedloss as fl
from benchmarks.peers.on_torch import functional, torch  # imported with its best settings
from benchmarks.timing import race
from fusedloss.integrations import torch as fused

Case = tuple[str, Callable[..., Any], Callable[..., Any], Any, Any]  # name, ours, theirs, x, y

ELEMENTWISE = [
    "binary_cross_entropy_with_logits",
    "mse_loss",
    "l1_loss",
    "huber_loss",
    "smooth_l1_loss",
]


def sigmoid_focal(z: Any, y: Any) -> Any:
    miss = torch.lerp(p := z.sigmoid(), 1 - p, y)
    losses = functional.binary_cross_entropy_with_logits(z, y, reduction="none")
    return ((0.75 - 0.5 * y) * miss**2 * losses).mean()


def softmax_focal(z: Any, y: Any) -> Any:
    losses = functional.cross_entropy(z, y, reduction="none")
    return (torch.expm1(-losses) ** 2 * losses).mean()


def namesakes(name: str, **options: Any) -> list[Callable[..., Any]]:
    return [partial(getattr(module, name), **options) for module in (fused, functional)]


def cases() -> Iterator[Case]:
    torch.manual_seed(0)
    both = namesakes("cross_entropy")
    for shape in [(8, 5), (64, 10), (256, 1000), (10**6, 10), (8, 21, 256, 256), (1024, 50257)]:
        x, y = torch.randn(shape), torch.randint(shape[1], shape[:1] + shape[2:])
        yield "cross_entropy", *both, x, y
    yield "cross_entropy / 4", *(lambda x, y, f=f: f(x, y) / 4 for f in both), x, y
    yield "cross_entropy, bfloat16", *both, x.bfloat16(), y
    for shape in [(64, 10), (16384, 1000)]:
        x, y = torch.randn(shape), torch.randint(shape[1], shape[:1])
        yield "module(SoftmaxFocal())", fused.module(fl.SoftmaxFocal()), softmax_focal, x, y
    for shape in [(5, 100), (500, 100), (160_000, 100)]:
        x, y = torch.randn(shape), torch.rand(shape).round()
        for name in ELEMENTWISE:
            yield name, *namesakes(name), x, y
        per_class = namesakes(ELEMENTWISE[0], pos_weight=1 + torch.rand(100))
        yield f"{ELEMENTWISE[0]}, pos_weight", *per_class, x, y
        mean_focal = partial(fused.sigmoid_focal_loss, reduction="mean")
        yield "sigmoid_focal_loss", mean_focal, sigmoid_focal, x, y


def step(loss: Callable[..., Any], x: Any, y: Any) -> tuple[Any, Any]:
    x.grad = None
    value = loss(x, y)
    value.backward()
    return value, x.grad


def check_agreement(ours: Any, theirs: Any) -> None:
    for mine, other in zip(ours, theirs, strict=True):
        tolerance = 2e-2 if other.dtype is torch.bfloat16 else 1e-4
        if not (mine - other).abs().max() <= tolerance * other.abs().max():
            raise SystemExit("the answers differ")


def milliseconds(seconds: float) -> str:
    return np.format_float_positional(1e3 * seconds, 3, fractional=False, trim="-")


def main() -> None:
    print("| Loss | Shape | fusedloss, ms | PyTorch, ms | Speed-up | Of the value alone |")
    print("|---|---|--:|--:|--:|--:|")
    for name, ours, theirs, x, y in cases():
        leaf = x.detach().requires_grad_()
        check_agreement(step(ours, leaf, y), step(theirs, leaf, y))
        calls = {
            "ours": partial(step, ours, leaf, y),
            "theirs": partial(step, theirs, leaf, y),
            "our value": partial(ours, x, y),
            "their value": partial(theirs, x, y),
        }
        mine, other, my_value, other_value = race(calls, seconds=0.03).values()
        print(
            f"| {name} | {' × '.join(f'{n:,}' for n in x.shape)} | {milliseconds(mine)} "
            f"| {milliseconds(other)} | {other / mine:.2f}× | {other_value / my_value:.2f}× |",
            flush=True,
        )
