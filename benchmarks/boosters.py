"""Race the booster adapters and the scorer with their peers: `python -m benchmarks.boosters`."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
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
        metrics = adapter.metric(focal), numpy_focal_metric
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
    "lightgbm": (lightgbm_cases, "NumPy"),
    "xgboost": (xgboost_cases, "NumPy"),
    "sklearn": (sklearn_cases, "Built-in scorer"),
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
