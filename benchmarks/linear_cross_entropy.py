"""Race the linear cross-entropy against NumPy's bare product and PyTorch's fastest way."""

import argparse
import tracemalloc
from functools import partial
from typing import Any

import fusedloss as fl
from benchmarks.peers.on_torch import functional, torch  # imported with its best settings
from benchmarks.pytorch import check_agreement, milliseconds
from benchmarks.timing import race
from fusedloss.integrations import torch as fused

LAYERS = [(256, 128, 2000), (4096, 256, 8000), (512, 768, 50_257), (512, 256, 128_000)]


def random_layer(tokens: int, width: int, classes: int) -> tuple[Any, Any, Any]:
    hidden, weight = (torch.rand(n, width) - 0.5 for n in (tokens, classes))
    return hidden, weight, torch.randint(classes, (tokens,))


def race_value(hidden: Any, weight: Any, target: Any) -> str:
    h, w, y = hidden.numpy(), weight.numpy(), target.numpy()
    calls = {"ours": partial(fl.linear_cross_entropy, h, w, y), "bare": lambda: h @ w.T}
    expected = functional.linear_cross_entropy(hidden, weight, target)
    check_agreement([torch.tensor(calls["ours"]())], [expected])
    ours, bare = race(calls).values()
    return f"{milliseconds(ours)} | {ours / bare:.2f}×"


def race_gradients(hidden: Any, weight: Any, target: Any) -> str:
    leaves = [leaf.detach().requires_grad_() for leaf in (hidden, weight)]

    def step(function: Any, **options: Any) -> list[Any]:
        value = function(*leaves, target, **options)
        return [value, *torch.autograd.grad(value, leaves)]

    torch.compiler.reset()
    # Tall chunks, as ours are: its default ones have only a few rows when classes are many.
    chunking = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=512)
    calls = {
        "ours": partial(step, fused.linear_cross_entropy),
        "plain": partial(step, functional.linear_cross_entropy),
        "chunked": partial(step, functional.linear_cross_entropy, options=chunking),
        "compiled": partial(step, torch.compile(functional.linear_cross_entropy, dynamic=False)),
    }
    check_agreement(calls["ours"](), calls["plain"]())
    ours, *peers = race(calls).values()
    return " | ".join([milliseconds(ours), *(f"{peer / ours:.2f}×" for peer in peers)])


def measure_memory(tokens: int = 8000, width: int = 16, classes: int = 128_000) -> str:
    arrays = random_layer(tokens, width, classes)
    tracemalloc.start()
    _, (d_hidden, d_weight, _) = fl.LinearCrossEntropy().value_and_grad(*arrays)
    extra = tracemalloc.get_traced_memory()[1] - d_hidden.nbytes - d_weight.nbytes
    tracemalloc.stop()
    return f"{tokens:,} × {width} × {classes:,} takes {extra / 2**20:.0f} MiB beyond its gradients."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    shape = "TOKENS", "WIDTH", "CLASSES"
    parser.add_argument("--layer", nargs=3, type=int, metavar=shape, help="race only this one")
    chosen = parser.parse_args().layer
    torch.manual_seed(0)
    print(
        "| Tokens × width × classes | Value, ms | Of the bare product | Drop-in with backward, ms "
        "| PyTorch, plain | Chunked | Compiled |\n|---|--:|--:|--:|--:|--:|--:|"
    )
    for layer in [chosen] if chosen else LAYERS:
        tensors, name = random_layer(*layer), " × ".join(f"{n:,}" for n in layer)
        print(f"| {name} | {race_value(*tensors)} | {race_gradients(*tensors)} |", flush=True)
    if not chosen:
        print(f"\n{measure_memory()}")
