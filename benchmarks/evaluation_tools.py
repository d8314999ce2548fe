"""The cases of `evaluation` that go beyond one mean. A contender returns numbers to be compared."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from numpy.typing import NDArray

import fusedloss as fl
from benchmarks.peers.on_torch import torch

Array = NDArray[Any]
Contenders = Mapping[str, Callable[[], tuple[float, ...]]]
Cases = Iterator[tuple[str, Contenders]]

CE = fl.SoftmaxCrossEntropy()
SHAPES = [(10**6, 10), (16384, 1000), (1024, 50257)]


def classified(rows: int, classes: int) -> tuple[Array, Array]:
    """Return logits and labels, about half of which the logits get right."""
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((rows, classes), np.float32)
    guesses = rng.integers(classes, size=rows)
    return logits, np.where(rng.random(rows) < 0.5, logits.argmax(1), guesses)


def torch_stats(logits: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, ...]:
    top, top_class = logits.max(1)
    logsumexp = (logits - top[:, None]).exp().sum(1).log() + top
    log_p, own = logits - logsumexp[:, None], logits.gather(1, labels[:, None])
    is_earlier = torch.arange(logits.shape[1]) < labels[:, None]
    rank = ((logits > own) | (logits == own) & is_earlier).sum(1)
    entropy = -(log_p.exp() * log_p).sum(1)
    return own[:, 0] - logsumexp, rank, top_class, top - logsumexp, entropy, logsumexp


def stats_cases() -> Cases:
    def last_row(function: Callable[..., Any], *arrays: Any) -> Callable[[], tuple[float, ...]]:
        return lambda: tuple(field[-1].item() for field in function(*arrays))

    def loss_alone(*arrays: Array) -> tuple[float, ...]:
        return (-CE(*arrays, reduction="none")[-1],)

    compiled = torch.compile(torch_stats, dynamic=False)
    for rows, classes in [(10**6, 10), (9000, 1203), (1024, 50257)]:
        arrays, case = classified(rows, classes), f"{rows} × {classes}"
        ours = {"softmax_stats": last_row(fl.softmax_stats, *arrays)}
        yield case, ours | {"compiled PyTorch": last_row(compiled, *map(torch.from_numpy, arrays))}
        yield case, ours | {"each row's cross-entropy": partial(loss_alone, *arrays)}


def group_cases() -> Cases:
    """Each gives the first key's mean and, but for the last two, its standard error and count."""
    rng, loss = np.random.default_rng(0), fl.MSE()
    arrays = rng.standard_normal((2, 10**7), np.float32)

    def by_fusedloss(keys: Array) -> tuple[float, ...]:
        groups = fl.evaluate_by(loss, *arrays, keys)
        return groups.mean[0], groups.stderr[0], groups.count[0]

    def by_pandas(fields: list[str], keys: Array) -> tuple[float, ...]:
        losses = pd.Series(loss(*arrays, reduction="none"), copy=False)
        return tuple(losses.groupby(keys).agg(fields).iloc[0])

    def by_polars(fields: int, keys: Array) -> tuple[float, ...]:
        frame, x = pl.DataFrame({"key": keys, "x": loss(*arrays, reduction="none")}), pl.col("x")
        columns = [x.mean(), (x.std() / pl.len().sqrt()).alias("stderr"), pl.len()][:fields]
        return frame.group_by("key").agg(columns).sort("key").row(0)[1:]

    peers = {
        "pandas": partial(by_pandas, ["mean", "sem", "count"]),
        "polars": partial(by_polars, 3),
        "pandas, the mean alone": partial(by_pandas, ["mean"]),
        "polars, the mean alone": partial(by_polars, 1),
    }
    for count in (10, 1000, 10**5):
        keys = rng.integers(count, size=10**7)
        for name, peer in peers.items():
            contenders = {"evaluate_by": partial(by_fusedloss, keys), name: partial(peer, keys)}
            yield f"mse, 10000000 with {count} keys", contenders


def comparison_cases() -> Cases:
    def pair(loss: fl.Loss, a: Array, target: Array) -> Contenders:
        b = 0.9 * a
        return {
            "compare": lambda: (fl.compare(loss, a, b, target).a.mean,),
            # Two calls, so that neither contender finds its input in the cache more than the other.
            "evaluate, twice": lambda: (
                fl.evaluate(loss, a, target).mean,
                fl.evaluate(loss, b, target).mean,
            ),
        }

    for rows, classes in SHAPES:
        yield f"cross-entropy, {rows} × {classes}", pair(CE, *classified(rows, classes))
    scores, target = np.random.default_rng(0).standard_normal((2, 10**7), np.float32)
    yield "logistic, 10000000", pair(fl.Logistic(), scores, target > 0)
    yield "mse, 10000000", pair(fl.MSE(), scores, target)


def torch_calibration(logits: torch.Tensor, labels: torch.Tensor) -> tuple[float, ...]:
    if logits.ndim == 1:
        predicted, observed = logits.sigmoid(), labels.float()
    else:
        predicted, top_class = logits.softmax(1).max(1)
        observed = (top_class == labels).float()
    bins = ((predicted * 15).ceil().long() - 1).clamp(0)
    return (bins.bincount((observed - predicted).double()).abs().sum().item() / len(labels),)


def calibration_cases() -> Cases:
    def pair(loss: fl.Loss, *arrays: Array) -> Contenders:
        return {
            "calibration": lambda: (fl.calibration(loss, *arrays).error,),
            "PyTorch": partial(torch_calibration, *map(torch.from_numpy, arrays)),
        }

    for rows, classes in SHAPES:
        yield f"cross-entropy, {rows} × {classes}", pair(CE, *classified(rows, classes))
    scores, noise = np.random.default_rng(0).standard_normal((2, 10**7), np.float32)
    yield "logistic, 10000000", pair(fl.Logistic(), scores, scores + noise > 0)


def torch_temperature(logits: torch.Tensor, labels: torch.Tensor) -> tuple[float, ...]:
    log_t = torch.zeros((), requires_grad=True)
    search = torch.optim.LBFGS([log_t], tolerance_grad=1e-5, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        search.zero_grad()
        value = torch.nn.functional.cross_entropy(logits * (-log_t).exp(), labels)
        value.backward()
        return value

    search.step(loss)
    return (log_t.exp().item(),)


def temperature_cases() -> Cases:
    def ours(*arrays: Array) -> tuple[float, ...]:
        return (fl.fit_temperature(*arrays),)

    for rows, classes in [(10**5, 10), (4096, 1000), (128, 50257)]:
        arrays = classified(rows, classes)
        theirs = partial(torch_temperature, *map(torch.from_numpy, arrays))
        yield (
            f"{rows} × {classes}",
            {"fit_temperature": partial(ours, *arrays), "PyTorch's L-BFGS": theirs},
        )
