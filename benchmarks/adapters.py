"""Race each adapter against what a user would write today: `python -m benchmarks.adapters`."""

import argparse
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import fusedloss as fl
from benchmarks.timing import race

# PyTorch's best setting for large outputs. It is read once, so torch is imported later.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

Call = Callable[[], Any]
Case = tuple[str, tuple[int, ...], list[Call]]  # a name, the input's shape, ours and theirs


def torch_cases() -> Iterator[Case]:
    """Forward and backward passes on float32, beside eager PyTorch."""
    import torch
    from torch.nn import functional

    from fusedloss.integrations import torch as fused

    def step(loss: Callable[..., Any], x: Any, y: Any, upstream: float = 1) -> tuple[Any, Any]:
        x.grad = None
        value = loss(x, y)
        (value if upstream == 1 else value * upstream).backward()
        return value.detach(), x.grad

    def case(name: str, ours: Any, theirs: Any, x: Any, y: Any, upstream: float = 1) -> Case:
        x = x.detach().requires_grad_()
        return name, x.shape, [partial(step, loss, x, y, upstream) for loss in (ours, theirs)]

    def focal(z: Any, y: Any) -> Any:
        miss = torch.lerp(p := z.sigmoid(), 1 - p, y)
        losses = functional.binary_cross_entropy_with_logits(z, y, reduction="none")
        return ((0.75 - 0.5 * y) * miss**2 * losses).mean()

    def softmax_focal(z: Any, y: Any) -> Any:
        losses = functional.cross_entropy(z, y, reduction="none")
        return (torch.expm1(-losses) ** 2 * losses).mean()

    torch.manual_seed(0)
    both = fused.cross_entropy, functional.cross_entropy
    for shape in [(64, 10), (256, 1000), (1_000_000, 10), (8, 21, 256, 256), (1024, 50257)]:
        x, y = torch.randn(shape), torch.randint(shape[1], shape[:1] + shape[2:])
        yield case("cross_entropy", *both, x, y)
    yield case("cross_entropy, upstream 0.25", *both, x, y, 0.25)
    yield case("cross_entropy, bfloat16", *both, x.bfloat16(), y)
    for shape in [(64, 10), (16384, 1000)]:
        x, y = torch.randn(shape), torch.randint(shape[1], shape[:1])
        yield case("module(SoftmaxFocal())", fused.module(fl.SoftmaxFocal()), softmax_focal, x, y)
    for size in [500, 16_000_000]:
        x, y = torch.randn(size), torch.rand(size).round()
        for name in ["binary_cross_entropy_with_logits", "mse_loss", "l1_loss", "huber_loss"]:
            yield case(name, getattr(fused, name), getattr(functional, name), x, y)
        mean_focal = partial(fused.sigmoid_focal_loss, reduction="mean")
        yield case("sigmoid_focal_loss", mean_focal, focal, x, y)


def largest(values: Any) -> float:
    """The largest magnitude in a number, an array or a tensor."""
    return abs(values) if isinstance(values, float) else float(abs(values).max())


def check_agreement(name: str, ours: Any, theirs: Any) -> None:
    tolerance = 2e-2 if "bfloat16" in name else 1e-4
    pairs = zip(ours, theirs, strict=True) if isinstance(ours, tuple) else [(ours, theirs)]
    for mine, other in pairs:
        if not largest(mine - other) <= tolerance * largest(other):
            raise SystemExit(f"{name}: the answers differ")


def milliseconds(seconds: float) -> str:
    return np.format_float_positional(1e3 * seconds, 3, fractional=False, trim="-")


LIBRARIES = {
    "torch": (torch_cases, "PyTorch"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    for library in parser.parse_args().only:
        cases, peer = LIBRARIES[library]
        print(f"\n| {library} | Shape | fusedloss, ms | {peer}, ms | Speed-up |")
        print("|---|---|--:|--:|--:|")
        for name, shape, (ours, theirs) in cases():
            check_agreement(name, ours(), theirs())
            fused, today = race({"ours": ours, "theirs": theirs}, seconds=0.2).values()
            print(
                f"| {name} | {' × '.join(f'{n:,}' for n in shape)} "
                f"| {milliseconds(fused)} | {milliseconds(today)} | {today / fused:.1f}× |",
                flush=True,
            )


if __name__ == "__main__":
    main()
