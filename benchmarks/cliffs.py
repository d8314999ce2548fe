"""Awkward input against clean input, and the other targets that compare two times."""

import os
import platform
import re
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import ml_dtypes
import numpy as np

import fusedloss
from benchmarks.cases import (
    CROSS_ENTROPY,
    HEADLINE,
    ROW_FUNCTIONS,
    Array,
    Call,
    Case,
    Inputs,
    large,
    shifted,
)
from benchmarks.measure import measure, our_forms
from benchmarks.memory import zero
from benchmarks.timing import race
from fusedloss.losses import BY_NAME

NOISE = 1.1  # how far apart two times may be and still count as the same

Pair = tuple[float, float]
Duel = Callable[[Case, float], Pair]  # takes the seconds to spend on each side


@dataclass(frozen=True)
class Cliff:
    """`measure` gives two amounts; the first may be at most `limit` times the second."""

    what: str
    case: Case
    limit: float
    measure: Duel
    unit: str = "ms"

    @property
    def name(self) -> str:
        return f"{self.what}: {self.case.name}"


def cliffs() -> Iterator[Cliff]:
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
            ("float16", 1.25, partial(_logits_as, np.float16), (wide, narrow, logistic)),
            ("bfloat16", 1.25, partial(_logits_as, ml_dtypes.bfloat16), (wide, narrow, logistic)),
            ("bool targets", 1.25, partial(_targets_as, np.bool_), (logistic, hinge)),
            ("int64 targets", 1.6, partial(_targets_as, np.int64), (logistic, hinge)),
            ("sample weights", 1.6, _weighted, (wide, narrow, logistic, huber)),
        ):
            for case in cases:
                yield Cliff(what, case, limit, partial(_against_clean, change))
        for case in (wide, narrow):
            yield Cliff("half ignored / the kept half", case, NOISE, _ignored_rows)
        for case in (wide, logistic):
            yield Cliff("tenfold input", case, 10 * NOISE, _tenfold)
            if sys.platform == "linux":
                yield Cliff("tenfold input, scratch memory", case, 1, _tenfold_scratch, "MiB")
        for case in (narrow, *(large(function, gradient=gradient) for function in HEADLINE)):
            yield Cliff("baseline build / reference", case, 1, _baseline_build)
            if platform.machine() == "x86_64":
                yield Cliff("AVX2 build / PyTorch on AVX2", case, 1, _avx2_build)
    for function in ROW_FUNCTIONS:
        limit = 1 if function in ("softmax", "log_softmax") else 0.5
        for classes in (1000, 10):
            yield Cliff("fusedloss / PyTorch", large(function, classes), limit, _against_torch)
    for case in (
        Case("logistic", (20_000,), gradient=True),
        Case("logistic", (500_000,), gradient=True),
        Case(CROSS_ENTROPY, (60_000, 10), gradient=True),
    ):
        yield Cliff("X @ w loop, default threads / one", case, NOISE, _after_product)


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


def _logits_as(dtype: type, clean: Inputs) -> Inputs:
    return clean._replace(prediction=clean.prediction.astype(dtype))


def _targets_as(dtype: type, clean: Inputs) -> Inputs:
    return clean._replace(target=clean.target.astype(dtype))


def _weighted(clean: Inputs) -> Inputs:
    weight = np.random.default_rng(0).random(clean.target.shape, clean.prediction.dtype)
    return clean._replace(sample_weight=weight)


def _call(case: Case, inputs: Inputs) -> Call:
    return our_forms(case, inputs)["object"]


def _duel(first: Call, second: Call, seconds: float) -> Pair:
    times = race({"first": first, "second": second}, seconds=seconds)
    return 1e3 * times["first"], 1e3 * times["second"]


def _against_clean(change: Callable[[Inputs], Inputs], case: Case, seconds: float) -> Pair:
    clean = case.inputs()
    return _duel(_call(case, change(clean)), _call(case, clean), seconds)


def _ignored_rows(case: Case, seconds: float) -> Pair:
    """Pad half of each sequence of 200 rows. That may cost only the padding's gradient."""
    logits, labels, _ = case.inputs()
    kept = np.arange(len(labels)) % 200 < 100
    loss = fusedloss.SoftmaxCrossEntropy(ignore_index=-100)
    method = loss.value_and_grad if case.gradient else loss
    padded = partial(method, logits, np.where(kept, labels, -100))
    packed = partial(method, logits[kept], labels[kept])
    if not case.gradient:
        return _duel(padded, packed, seconds)
    padding = logits[~kept]
    return _duel(padded, lambda: (packed(), zero(padding)), seconds)


def _small_and_tenfold(case: Case) -> tuple[Call, Call]:
    """Start from twice the case's size, to be well clear of the cache."""
    arrays = case.inputs()[:2]
    small, tenfold = (Inputs(*(np.concatenate([a] * n) for a in arrays)) for n in (2, 20))
    return _call(case, small), _call(case, tenfold)


def _tenfold(case: Case, seconds: float) -> Pair:
    small, tenfold = _small_and_tenfold(case)
    return _duel(tenfold, small, seconds)


def _tenfold_scratch(case: Case, seconds: float) -> Pair:
    """Allow two huge pages more, since resident memory is no finer than that."""
    small, tenfold = _small_and_tenfold(case)
    return _scratch_mib(tenfold), _scratch_mib(small) + 4


def _scratch_mib(call: Call) -> float:
    def peak() -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    Path("/proc/self/clear_refs").write_text("5")  # resets the peak of resident memory
    before = peak()
    result = call()
    output = result[1].nbytes if isinstance(result, tuple) else 0
    return max(peak() - before - output, 0) / 2**20


def _against_peers(peers: list[str], case: Case, seconds: float) -> Pair:
    result = measure(case, peers, seconds)
    if result.disagreements:
        raise RuntimeError(f"answers disagree on {case.name}: {result.disagreements}")
    return 1e3 * result.ours, 1e3 * result.peers[result.best_peer]


def _in_new_process(environment: dict[str, str], duel: Duel, case: Case, seconds: float) -> Pair:
    """Both libraries choose their instruction set as they are imported."""
    with patch.dict(os.environ, environment), ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(duel, case, seconds).result()


_against_reference = partial(_against_peers, ["reference"])
_against_torch = partial(_against_peers, ["torch_eager", "torch_compiled"])
_baseline_build = partial(_in_new_process, {"FUSEDLOSS_ISA": "baseline"}, _against_reference)
_avx2_build = partial(
    _in_new_process, {"FUSEDLOSS_ISA": "avx2", "ATEN_CPU_CAPABILITY": "avx2"}, _against_torch
)


def _after_product(case: Case, seconds: float, features: int = 100) -> Pair:
    """Alternate with BLAS, whose idle threads spin on the cores that ours want."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((case.shape[0], features), case.dtype)
    w = rng.standard_normal((features, *case.shape[1:]), case.dtype) / features**0.5
    target, loss = case.inputs().target, BY_NAME[case.function]()

    def step(threads: int | None) -> tuple[float, Array]:
        fusedloss.set_num_threads(threads)
        return loss.value_and_grad(x @ w, target)

    times = _duel(partial(step, None), partial(step, 1), seconds)
    fusedloss.set_num_threads(None)
    return times
