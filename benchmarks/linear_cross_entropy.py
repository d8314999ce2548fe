"""Race the linear cross-entropy: `python -m benchmarks.linear_cross_entropy`."""

import tracemalloc
from functools import partial
from typing import Any

import numpy as np

import fusedloss as fl
from benchmarks.linear import check_agreement
from benchmarks.peers.on_torch import functional, torch  # imported with its best settings
from benchmarks.timing import race

LAYERS = [(2048, 768, 50_257), (1024, 1024, 128_000), (8192, 256, 8000)]  # tokens, width, classes

rng = np.random.default_rng(0)


def random_layer(tokens: int, width: int, classes: int) -> tuple[Any, Any, Any]:
    hidden, weight = (rng.random((n, width), np.float32) - 0.5 for n in (tokens, classes))
    return hidden, weight, rng.integers(classes, size=tokens)


def race_layer(tokens: int, width: int, classes: int) -> str:
    hidden, weight, target = arrays = random_layer(tokens, width, classes)
    leaves = [torch.from_numpy(a).requires_grad_() for a in (hidden, weight)]
    loss = fl.LinearCrossEntropy()

    def plain(hidden: Any, weight: Any, target: Any) -> Any:
        return functional.cross_entropy(functional.linear(hidden, weight), target)

    def backward(function: Any, **options: Any) -> list[Any]:
        value = function(*leaves, torch.from_numpy(target), **options)
        return [value.detach(), *torch.autograd.grad(value, leaves)]

    # Tall chunks, as ours are: its default ones have only a few rows when classes are many.
    chunking = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=512, chunking_method=None)
    peers = {
        "plain": partial(backward, plain),
        "chunked": partial(backward, functional.linear_cross_entropy, options=chunking),
    }
    value, grads = loss.value_and_grad(*arrays)
    for peer in peers.values():
        check_agreement([value, *grads[:2]], peer())
    alone, bare = race(
        {"value": partial(loss, *arrays), "bare": lambda: hidden @ weight.T}
    ).values()
    ours, eager, chunked = race({"ours": partial(loss.value_and_grad, *arrays), **peers}).values()
    return (
        f"| {tokens:,} × {width:,} × {classes:,} | {1e3 * alone:.0f} | {alone / bare:.2f}× "
        f"| {1e3 * ours:.0f} | {eager / ours:.2f}× | {chunked / ours:.2f}× |"
    )


def measure_memory(tokens: int = 8000, width: int = 256, classes: int = 128_000) -> str:
    arrays = random_layer(tokens, width, classes)
    tracemalloc.start()
    _, (d_hidden, d_weight, _) = fl.LinearCrossEntropy().value_and_grad(*arrays)
    extra = tracemalloc.get_traced_memory()[1] - d_hidden.nbytes - d_weight.nbytes
    tracemalloc.stop()
    return f"{tokens:,} × {width} × {classes:,} takes {extra / 2**20:.0f} MiB beyond its outputs."


def main() -> None:
    print(
        "| Tokens × width × classes | Value, ms | Of the bare product | With gradients, ms "
        "| PyTorch, plain | PyTorch, chunked |\n|---|--:|--:|--:|--:|--:|"
    )
    for layer in LAYERS:
        print(race_layer(*layer), flush=True)
    print(f"\n{measure_memory()}")


if __name__ == "__main__":
    main()
