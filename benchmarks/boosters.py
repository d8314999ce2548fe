"""Race the boosters' estimators and hooks, and the scorer, against their peers."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from time import perf_counter
from typing import Any

import numpy as np

import fusedloss as fl
from benchmarks.timing import race

Call = Callable[[], Any]
Case = tuple[str, tuple[int, ...], list[Call]]  # a name, the input's shape, ours and theirs

rng = np.random.default_rng(0)


def numpy_focal(z: Any, data: Any) -> tuple[Any, Any]:
    """Focal loss with γ = 2, derived by hand."""
    sign = 2 * data.get_label() - 1
    p = 1 / (1 + np.exp(-sign * z))
    q, log_p = 1 - p, np.log(p)
    slope = q * q * (2 * p * log_p - q)
    hess = p * q * q * (2 * log_p * (q - 2 * p) + 5 * q)
    return sign * slope, np.maximum(hess, -slope)


def numpy_focal_metric(z: Any, data: Any) -> tuple[str, float]:
    p = 1 / (1 + np.exp((1 - 2 * data.get_label()) * z))
    return "focal", float(np.mean(-((1 - p) ** 2) * np.log(p)))


def numpy_softmax(factor: float, z: Any, data: Any) -> tuple[Any, Any]:
    p = np.exp(z - z.max(axis=1, keepdims=True))
    p /= p.sum(axis=1, keepdims=True)
    hess = factor * p * (1 - p)
    p[np.arange(len(p)), data.get_label().astype(int)] -= 1
    return p, hess


def booster_cases(
    adapter: Any, dataset: Callable[..., Any], dtype: str, order: Any, softmax_factor: float
) -> Iterator[Case]:
    """One round's call, on scores laid out as the booster has them, beside NumPy."""

    def metric_value(metric: Callable[..., Any], *arguments: Any) -> Any:
        return metric(*arguments)[1]

    focal, softmax = fl.SigmoidFocal(), fl.SoftmaxCrossEntropy()
    for rows in [1000, 1_000_000]:
        features = rng.normal(size=(rows, 1))
        z, data = rng.normal(size=rows).astype(dtype), dataset(features, rng.integers(2, size=rows))
        objectives = adapter.objective(focal), numpy_focal
        yield "focal objective", z.shape, [partial(f, z, data) for f in objectives]
        metrics = adapter.metric(focal, raw_score=True), numpy_focal_metric
        yield "focal metric", z.shape, [partial(metric_value, f, z, data) for f in metrics]
        z = rng.normal(size=(rows, 10)).astype(dtype, order=order)
        data = dataset(features, rng.integers(10, size=rows))
        objectives = adapter.objective(softmax), partial(numpy_softmax, softmax_factor)
        yield "softmax objective", z.shape, [partial(f, z, data) for f in objectives]


def lightgbm_cases() -> Iterator[Case]:
    import lightgbm

    from fusedloss.integrations import lightgbm as adapter

    def dataset(X: Any, y: Any) -> Any:
        return lightgbm.Dataset(X, y, params={"verbose": -1}).construct()

    return booster_cases(adapter, dataset, "float64", "F", 10 / 9)


def xgboost_cases() -> Iterator[Case]:
    import xgboost

    from fusedloss.integrations import xgboost as adapter

    return booster_cases(adapter, xgboost.DMatrix, "float32", "C", 2)


def sklearn_cases() -> Iterator[Case]:
    """A whole scoring call, the model's prediction included, beside the built-in scorer."""
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.metrics import get_scorer

    from fusedloss.integrations.sklearn import scorer

    for rows in [1000, 500_000]:
        X, y = rng.normal(size=(rows, 20)), rng.integers(10, size=rows)
        text = np.array(list("abcdefghij"))[y]
        for loss, name, model, target in [
            (fl.SoftmaxCrossEntropy(), "neg_log_loss", LogisticRegression(), text),
            (fl.MSE(), "neg_mean_squared_error", Ridge(), y.astype(float)),
        ]:
            model.fit(X[:1000], target[:1000])
            scorers = scorer(loss), get_scorer(name)
            yield name, X.shape, [partial(f, model, X, target) for f in scorers]


def largest(values: Any) -> float:
    """The largest magnitude in a number or an array."""
    return abs(values) if isinstance(values, float) else float(abs(values).max())


def check_agreement(name: str, ours: Any, theirs: Any) -> None:
    pairs = zip(ours, theirs, strict=True) if isinstance(ours, tuple) else [(ours, theirs)]
    for mine, other in pairs:
        if not largest(mine - other) <= 1e-4 * largest(other):
            raise SystemExit(f"{name}: the answers differ")


def milliseconds(seconds: float) -> str:
    return np.format_float_positional(1e3 * seconds, 3, fractional=False, trim="-")


def fit_times(library: str, rounds: int, repeats: int) -> None:
    """A whole `fit` on a million rows, beside the booster's estimator with its built-in loss."""
    booster, adapter = import_module(library), import_module(f"fusedloss.integrations.{library}")
    X = rng.standard_normal((1_100_000, 10), np.float32)
    signal = X[:, 0] + 0.5 * X[:, 1] * X[:, 2]
    real = signal + rng.normal(size=len(X))
    tasks = [
        (fl.MSE(), real, "regression", "reg:squarederror"),
        (fl.Huber(delta=0.9), real, "huber", None),
        (fl.Tweedie(power=1), rng.poisson(np.exp(0.3 * signal)), "poisson", "count:poisson"),
        (fl.Logistic(), real > 0, "binary", "binary:logistic"),
        (fl.SoftmaxCrossEntropy(), np.digitize(real, [-1, 1]), "multiclass", "multi:softprob"),
    ]
    prefix, raw, settings = {
        "lightgbm": ("LGBM", "raw_score", {"verbose": -1}),
        "xgboost": ("XGB", "output_margin", {}),
    }[library]
    print(f"\n| {library} | fusedloss, s | Built-in, s | Ratio of times | Of held-out losses |")
    print("|---|--:|--:|--:|--:|")
    for loss, y, *built_ins in tasks:
        if not (built_in := built_ins[library == "xgboost"]):
            continue
        kind = "Classifier" if loss.takes == "logits" else "Regressor"
        models = (
            getattr(adapter, kind)(loss, n_estimators=rounds, **settings),
            getattr(booster, prefix + kind)(objective=built_in, n_estimators=rounds, **settings),
        )
        times = np.empty((repeats, 2))
        for repeat, which in np.ndindex(times.shape):
            start = perf_counter()
            models[which].fit(X[:1_000_000], y[:1_000_000])
            times[repeat, which] = perf_counter() - start
        ours, theirs = np.median(times, axis=0)
        held_out = [loss(m.predict(X[1_000_000:], **{raw: True}), y[1_000_000:]) for m in models]
        ratios = f"{ours / theirs:.2f} | {held_out[0] / held_out[1]:.4f}"
        print(f"| {built_in} | {ours:.2f} | {theirs:.2f} | {ratios} |", flush=True)


LIBRARIES = {
    "lightgbm": (lightgbm_cases, "NumPy"),
    "xgboost": (xgboost_cases, "NumPy"),
    "sklearn": (sklearn_cases, "Built-in scorer"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    parser.add_argument("--rounds", type=int, default=100, help="in each fit")
    parser.add_argument("--repeats", type=int, default=3, help="of each fit; 0 times no fits")
    args = parser.parse_args()
    for library in args.only:
        if library != "sklearn" and args.repeats:
            fit_times(library, args.rounds, args.repeats)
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
