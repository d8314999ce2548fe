"""Awkward input against clean input, and the other targets that compare two times."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

import fusedloss
from benchmarks.cases import CROSS_ENTROPY, Array, Call, Case, Inputs, large, shifted, tiny
from benchmarks.measure import TOLERANCE, distance, forms
from benchmarks.memory import zero
from benchmarks.timing import race

NOISE = 1.1  # how far apart two times may be and still count as the same

Calls = tuple[Call, Call]


@dataclass(frozen=True)
class Cliff:
    """The first of the `calls` may take at most `limit` times as long as the second."""

    what: str
    case: Case
    limit: float
    calls: Callable[[Case], Calls]
    against: str = "clean input"
    headline: str = ""  # its row among the targets, if it has one

    @property
    def name(self) -> str:
        return f"{self.what}: {self.case.name}"

    def measure(self, seconds: float) -> "Ratio":
        this, other = self.calls(self.case)
        return Ratio(self, *race({"this": this, "other": other}, seconds=seconds).values())


class Ratio(NamedTuple):
    cliff: Cliff
    time: float
    other_time: float

    @property
    def value(self) -> float:
        return self.time / self.other_time

    @property
    def is_met(self) -> bool:
        return self.value <= self.cliff.limit


def cliffs(baseline: ModuleType | None, with_peers: bool) -> Iterator[Cliff]:
    for gradient in (False, True):
        wide, narrow = (large(CROSS_ENTROPY, classes, gradient=gradient) for classes in (1000, 10))
        logistic, focal = (large(name, gradient=gradient) for name in ("logistic", "sigmoid_focal"))
        huber, hinge = (large(name, gradient=gradient) for name in ("huber", "hinge"))
        double = large(CROSS_ENTROPY, 1000, "float64", gradient=gradient)
        sequences = Case(CROSS_ENTROPY, (4, 127, 32_000), gradient=gradient)
        short = Case(CROSS_ENTROPY, (12_500, 127, 10), gradient=gradient)
        for what, limit, change, cases in (
            ("saturated", 1.25, _saturated, (wide, narrow, double, logistic, focal)),
            ("-inf masks", 1.25, _masked, (wide, narrow)),
            ("shifted view", 1.25, _shifted, (sequences, short)),
            ("float16", 1.25, partial(_logits_as, "float16"), (wide, narrow, logistic)),
            ("bfloat16", 1.25, partial(_logits_as, "bfloat16"), (wide, narrow, logistic)),
            ("bool targets", 1.25, partial(_targets_as, np.bool_), (logistic, hinge)),
            ("int64 targets", 1.6, partial(_targets_as, np.int64), (logistic, hinge)),
            ("sample weights", 1.6, _weighted, (wide, narrow, logistic, huber)),
        ):
            headline = (
                "Sample weights, int64 targets" if change is _weighted or "int64" in what else ""
            )
            for case in cases:
                yield Cliff(what, case, limit, partial(_against_clean, change), headline=headline)
        clipped = large("binary_log_loss", gradient=gradient, variant="eps=1e-15")
        yield Cliff("clipped", clipped, 1.25, _option, "no clipping", "`BinaryLogLoss(eps=1e-15)`")
        for case in (wide, narrow):
            yield Cliff("half ignored", case, NOISE, _ignored_rows, "the kept half")
        for case in (wide, logistic):
            yield Cliff("tenfold input", case, 10 * NOISE, _tenfold, "a tenth")
        for case in (wide, narrow, double, replace(wide, shape=(700, 345))) if baseline else ():
            calls, headline = partial(_confidently_wrong, baseline), "A confidently wrong model"
            yield Cliff("confidently wrong", case, 1.25, calls, "the baseline", headline)

    logits = Case(CROSS_ENTROPY, (1024, 32_000))
    yield Cliff("linear", logits, 1.1, _linear, "the bare product", "Linear cross-entropy, value")
    if with_peers:
        named = Case("log_loss", (100_000, 10), "float64")
        yield Cliff("a table and text labels", named, 0.5, _text_labels, "scikit-learn")
        replaced = "what they replace", "PyTorch and XGBoost adapters, tiny input"
        for function in (CROSS_ENTROPY, "logistic", "mse"):
            for gradient in (False, True):
                yield Cliff("drop-in", tiny(function, gradient=gradient), 1, _drop_in, *replaced)
        yield Cliff("XGBoost objective", tiny("logistic", gradient=True), 1, _objective, *replaced)


def _saturated(clean: Inputs) -> Inputs:
    """Spread the logits so that exponentials are by turns normal, subnormal and zero."""
    underflow = -np.log(np.finfo(clean.prediction.dtype).tiny)
    return clean._replace(prediction=clean.prediction * (underflow / 2))


def _masked(clean: Inputs) -> Inputs:
    logits, labels, _ = clean
    masked = np.random.default_rng(0).integers(2, size=logits.shape, dtype=bool)
    masked[np.arange(len(logits)), labels] = False
    return clean._replace(prediction=np.where(masked, -np.inf, logits))


def _shifted(clean: Inputs) -> Inputs:
    return Inputs(shifted(clean.prediction), shifted(clean.target))


def _logits_as(dtype: str, clean: Inputs) -> Inputs:
    import ml_dtypes  # noqa: F401, since it gives NumPy bfloat16

    return clean._replace(prediction=clean.prediction.astype(dtype))


def _targets_as(dtype: type, clean: Inputs) -> Inputs:
    return clean._replace(target=clean.target.astype(dtype))


def _weighted(clean: Inputs) -> Inputs:
    weight = np.random.default_rng(0).random(clean.target.shape, clean.prediction.dtype)
    return clean._replace(sample_weight=weight)


def _against_clean(change: Callable[[Inputs], Inputs], case: Case) -> Calls:
    clean = case.inputs()
    return forms(case, change(clean))[0], forms(case, clean)[0]


def _option(case: Case) -> Calls:
    inputs = case.inputs()
    return forms(case, inputs)[0], forms(replace(case, variant=""), inputs)[0]


def _ignored_rows(case: Case) -> Calls:
    """Pad half of each sequence of 200 rows. That may cost only the padding's gradient."""
    logits, labels, _ = case.inputs()
    kept = np.arange(len(labels)) % 200 < 100
    loss = fusedloss.SoftmaxCrossEntropy(ignore_index=-100)
    method = loss.value_and_grad if case.gradient else loss
    padded = partial(method, logits, np.where(kept, labels, -100))
    packed, padding = partial(method, logits[kept], labels[kept]), logits[~kept]
    return padded, (lambda: (packed(), zero(padding))) if case.gradient else packed


def _tenfold(case: Case) -> Calls:
    """Start from twice the case's size, to be well clear of the cache."""
    arrays = case.inputs()[:2]
    tenfold, small = (Inputs(*(np.concatenate([a] * n) for a in arrays)) for n in (20, 2))
    return forms(case, tenfold)[0], forms(case, small)[0]


def _agreeing(case: Case, ours: Call, theirs: Call) -> Calls:
    if not distance(ours(), theirs()) <= TOLERANCE[case.dtype]:
        raise RuntimeError(f"the answers disagree on {case.name}")
    return ours, theirs


def _confidently_wrong(baseline: ModuleType, case: Case) -> Calls:
    """Each label is so far below the other classes that their odds against it overflow."""
    logits, labels, _ = inputs = case.inputs()
    logits[np.arange(len(labels)), labels] -= 30 + np.log(np.finfo(case.dtype).max)
    return _agreeing(case, forms(case, inputs)[0], forms(case, inputs, baseline)[0])


def _linear(case: Case, width: int = 512) -> Calls:
    rng = np.random.default_rng(0)
    hidden, weight = (rng.random((n, width), case.dtype) - 0.5 for n in case.shape)
    labels = rng.integers(case.classes, size=len(hidden))
    return partial(
        fusedloss.LinearCrossEntropy(), hidden, weight, labels
    ), lambda: hidden @ weight.T


def _text_labels(case: Case) -> Calls:
    import pandas as pd
    from sklearn.metrics import log_loss

    probabilities, positions, _ = case.inputs()
    names = np.array([f"class {k}" for k in range(case.classes)])
    table, labels = pd.DataFrame(probabilities, columns=names), pd.Series(names[positions])
    return _agreeing(
        case, partial(fusedloss.log_loss, table, labels), partial(log_loss, labels, table)
    )


def _drop_in(case: Case) -> Calls:
    from benchmarks.peers.on_torch import BUILT_IN, torch
    from fusedloss.integrations import torch as adapter

    z, y = map(torch.from_numpy, case.inputs()[:2])
    z.requires_grad_(case.gradient)

    def step(function: Callable[..., Any]) -> Any:
        loss = function(z, y)
        return torch.autograd.grad(loss, z) if case.gradient else loss

    theirs = BUILT_IN[case.function]
    return _agreeing(case, partial(step, getattr(adapter, theirs.__name__)), partial(step, theirs))


def _objective(case: Case) -> Calls:
    import xgboost

    from fusedloss.integrations.xgboost import objective

    scores, labels, _ = case.inputs()
    data = xgboost.DMatrix(scores[:, None], label=labels)

    def by_hand() -> tuple[Array, Array]:
        p = 1 / (1 + np.exp(-scores))
        return p - data.get_label(), p * (1 - p)

    return _agreeing(case, partial(objective(fusedloss.Logistic()), scores, data), by_hand)
