"""Default threads against one: on free cores, beside BLAS, beside a busy core, and with PyTorch.

    python -m benchmarks threads [SETTING ...]

Each figure is a mean time over that on one thread. A median would hide the rare calls that wait a
whole time slice. "pool" insists on the plain threads of a build without OpenMP.
"""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter, sleep

import numpy as np

import fusedloss as fl
from fusedloss._kernels import threads

Call = Callable[[], object]

ROUNDS = 3
TURN = 0.15  # seconds spent in the calls


def calls() -> dict[str, Call]:
    rng = np.random.default_rng(0)

    def logits(rows: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
        return rng.standard_normal((rows, classes), np.float32), rng.integers(0, classes, rows)

    small, large = (rng.standard_normal((2, n), np.float32) for n in (300_000, 20_000_000))
    few, many, row, narrow = (
        logits(700, 345),
        logits(9000, 1203),
        logits(1, 128_256),
        logits(10**6, 3),
    )
    columns = np.asfortranarray(many[0]), many[1]
    X, y = logits(100_000, 100)
    risk, coef = fl.LinearRisk(X, y % 2, fl.Logistic()), np.zeros(101)
    cross_entropy = fl.SoftmaxCrossEntropy()
    return {
        "mse, 3e5": lambda: fl.mse(*small),
        "mse gradient, 2e7": lambda: fl.MSE().value_and_grad(*large),
        "cross-entropy, 700 x 345": lambda: cross_entropy(*few),
        "one row of 128,256": lambda: cross_entropy(*row),
        "gradient, 9,000 x 1,203": lambda: cross_entropy.value_and_grad(*many),
        "Fortran, 9,000 x 1,203": lambda: cross_entropy(*columns),
        "1e6 x 3": lambda: cross_entropy(*narrow),
        "linear risk, 1e5 x 100": lambda: risk.value_and_grad(coef),
    }


# A setting yields what runs, untimed, before each call.


@contextmanager
def free() -> Iterator[Call]:
    yield lambda: None


@contextmanager
def blas() -> Iterator[Call]:
    matrix = np.ones((256, 256), np.float32)
    yield lambda: matrix @ matrix


@contextmanager
def busy() -> Iterator[Call]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield lambda: None
        finally:
            process.kill()


@contextmanager
def pytorch() -> Iterator[Call]:
    import torch

    values = torch.ones(100_000)
    yield values.tanh_


SETTINGS = {setting.__name__: setting for setting in (free, blas, busy, pytorch)}
CONTENDERS = {"one": (1, None), "default": (None, None), "pool": (None, "pool")}


def mean_seconds(call: Call, before: Call) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    call()
    for _ in range(ROUNDS):
        for name, (count, kind) in CONTENDERS.items():
            fl.set_num_threads(count)
            threads.insist_on(kind)
            sleep(0.03)  # until the last turn's threads have stopped spinning
            spent = 0.0
            while spent < TURN:
                before()
                start = perf_counter()
                call()
                times[name].append(perf_counter() - start)
                spent += times[name][-1]
    fl.set_num_threads(None)
    threads.insist_on(None)
    return {name: float(np.mean(seconds)) for name, seconds in times.items()}


def main() -> None:
    cases = calls()
    print("| Setting | Call | One thread, ms | Default | Pool |\n|---|---|--:|--:|--:|")
    for setting in sys.argv[1:] or SETTINGS:
        with SETTINGS[setting]() as before:
            for name, call in cases.items():
                one, default, pool = mean_seconds(call, before).values()
                figures = f"{1e3 * one:.3f} | {default / one:.2f} | {pool / one:.2f}"
                print(f"| {setting} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
