"""Race the linear risk against its peers: `python -m benchmarks linear`."""

import argparse
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import datasets, linear_model, svm
from sklearn._loss import HalfBinomialLoss, HalfMultinomialLoss
from sklearn.linear_model._linear_loss import LinearModelLoss
from threadpoolctl import ThreadpoolController

import fusedloss as fl
from benchmarks.cases import Call
from benchmarks.peers.on_torch import functional, torch  # imported with its best settings
from benchmarks.timing import race

RiskCase = tuple[int, int, int, str, str]  # samples, features, classes, type and order
Fit = tuple[str, Any, Any, fl.Loss, fl.Penalty, Any]  # a name, X, y, and both sides' models

RISKS: list[RiskCase] = [
    (4_000_000, 16, 2, "float32", "C"),
    (4_000_000, 16, 10, "float32", "C"),
    (1_000_000, 100, 2, "float32", "C"),
    (1_000_000, 100, 2, "float32", "F"),
    (500_000, 100, 5, "float64", "C"),
    (100_000, 800, 2, "float32", "C"),
    (50_000, 800, 2, "float64", "C"),
    (60_000, 784, 10, "float32", "C"),
    (60_000, 784, 10, "float32", "F"),
    (60_000, 784, 10, "float64", "C"),
    (1000, 20, 3, "float64", "C"),
]

rng = np.random.default_rng(0)
pools = ThreadpoolController()


def random_risks(count: int, seed: int | None) -> Iterator[RiskCase]:
    draw = np.random.default_rng(seed)
    for _ in range(count):
        features, classes = round(16 * 50 ** draw.random()), int(draw.integers(2, 11))
        dtype, order = draw.choice(["float32", "float64"]), draw.choice(["C", "F"])
        samples = int(3e8 / (features * np.dtype(dtype).itemsize))
        yield samples, features, classes, str(dtype), str(order)


def check_agreement(ours: list[Any], theirs: list[Any]) -> None:
    for mine, other in zip(ours, theirs, strict=True):
        if not abs(mine - np.asarray(other)).max() <= 1e-3 * np.abs(mine).max():
            raise SystemExit("the answers differ")


def sklearn_risks(X: Any, y: Any, coef: Any, intercept: Any, l2: float) -> dict[str, Call]:
    """With one thread and with all, for the loss and for BLAS."""
    base = HalfBinomialLoss() if coef.ndim == 1 else HalfMultinomialLoss(n_classes=len(coef))
    model, y = LinearModelLoss(base, fit_intercept=True), y.astype(X.dtype)
    theta = np.concatenate([coef, intercept[..., None]], axis=-1)
    blas = pools.select(user_api="blas")

    def call(threads: int, blas_threads: int) -> list[Any]:
        # Setting a limit takes time, which small cases would show.
        with blas.limit(limits=blas_threads) if blas_threads == 1 else nullcontext():
            value, grad = model.loss_gradient(theta, X, y, l2_reg_strength=l2, n_threads=threads)
        return [value, grad[..., :-1], grad[..., -1]]

    counts = {1, fl.get_num_threads()}
    return {f"sklearn {a} {b}": partial(call, a, b) for a in counts for b in counts}


def torch_risk(X: Any, y: Any, coef: Any, intercept: Any, l2: float) -> Call:
    binary = coef.ndim == 1

    def risk(coef: Any, intercept: Any, X: Any, y: Any) -> Any:
        if binary:
            loss = functional.binary_cross_entropy_with_logits(X @ coef + intercept, y)
        else:
            loss = functional.cross_entropy(functional.linear(X, coef, intercept), y)
        return loss + 0.5 * l2 * coef.square().sum()

    torch.compiler.reset()
    compiled = torch.compile(torch.func.grad_and_value(risk, argnums=(0, 1)), dynamic=False)
    tensors = [
        torch.from_numpy(a) for a in (coef, intercept, X, y.astype(X.dtype) if binary else y)
    ]

    def call() -> list[Any]:
        grads, value = compiled(*tensors)
        return [value, *grads]

    return call


def race_risk(samples: int, features: int, classes: int, dtype: str, order: Any) -> str:
    X = np.asarray(rng.random((samples, features), dtype) - 0.5, order=order)
    y, l2 = rng.integers(classes, size=samples), 1e-3
    loss = fl.Logistic() if classes == 2 else fl.SoftmaxCrossEntropy()
    risk = fl.LinearRisk(X, y, loss, penalty=fl.Penalty(l2=l2))
    theta = rng.normal(size=risk.size) / np.sqrt(features)
    model = X, y, *(np.asarray(part, dtype) for part in risk.split(theta)), l2

    peers = {"torch": torch_risk(*model), **sklearn_risks(*model)}
    value, grad = risk.value_and_grad(theta)
    for peer in peers.values():
        check_agreement([value, *risk.split(grad)], peer())
    ours, compiled, *sklearn = race({"ours": partial(risk.value_and_grad, theta), **peers}).values()
    return (
        f"| {samples:,} × {features} | {classes} | {dtype}, {order} | {1e3 * ours:.3g} "
        f"| {X.nbytes / ours / 1e9:.0f} | {min(sklearn) / ours:.1f}× | {compiled / ours:.1f}× |"
    )


def sparse_lasso(samples: int, features: int, layout: str, intercept: bool = True) -> Fit:
    X = sparse.random_array((samples, features), density=0.002, format=layout, rng=rng)
    y = X[:, :100] @ rng.normal(size=100) + 0.1 * rng.normal(size=samples)
    alpha = 0.05 * abs((y - y.mean()) @ X).max() / samples
    name = (
        f"lasso, {samples:,} × {features:,} {layout.upper()}{'' if intercept else ', no intercept'}"
    )
    model = linear_model.Lasso(alpha, fit_intercept=intercept)
    return name, X, y, fl.Huber(delta=np.inf), fl.Penalty(l1=alpha), model


def fits() -> Iterator[Fit]:
    yield sparse_lasso(50_000, 10_000, "csr")
    yield sparse_lasso(5_000, 50_000, "csc")
    yield sparse_lasso(50_000, 10_000, "csc", intercept=False)
    X, y = datasets.load_breast_cancer(return_X_y=True)
    ridge = fl.Penalty(l2=1 / len(y))
    newton = linear_model.LogisticRegression(solver="newton-cholesky")
    yield "logistic, breast cancer", X, y, fl.Logistic(), ridge, newton
    yield "hinge, breast cancer", X, y, fl.Hinge(), ridge, svm.SVC(kernel="linear")
    X, y = datasets.load_diabetes(return_X_y=True)
    quantile = linear_model.QuantileRegressor(quantile=0.9, alpha=0)
    yield "pinball, diabetes", X, y, fl.Pinball(quantile=0.9), fl.Penalty(), quantile


def race_fit(name: str, X: Any, y: Any, loss: fl.Loss, penalty: fl.Penalty, model: Any) -> str:
    intercept = getattr(model, "fit_intercept", True)
    risk = partial(fl.LinearRisk, X, y, loss, penalty=penalty, intercept=intercept)
    ours, theirs = race(
        {"ours": lambda: fl.gradient_descent(risk()), "sklearn": partial(model.fit, X, y)}
    ).values()
    result = fl.gradient_descent(risk())
    their_risk = risk()(np.append(model.coef_, model.intercept_)[: len(result.x)])
    if not result.success or result.fun > 1.001 * their_risk:
        raise SystemExit(f"{name}: the descent fell short")
    return f"| {name} | {result.nit} | {1e3 * ours:.3g} | {theirs / ours:.2g}× |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--random", type=int, metavar="N", help="race N risks of random shapes")
    parser.add_argument("--seed", type=int, help="for those shapes")
    parser.add_argument("--fits", action="store_true", help="race only the whole fits")
    options = parser.parse_args()
    print("| Fit | Steps | ms | scikit-learn |\n|---|--:|--:|--:|")
    for fit in fits():
        print(race_fit(*fit), flush=True)
    if options.fits:
        return
    print("\n| X | Classes | Type, order | ms | GB/s | scikit-learn | Compiled PyTorch |")
    print("|---|--:|---|--:|--:|--:|--:|")
    for case in random_risks(options.random, options.seed) if options.random else RISKS:
        print(race_risk(*case), flush=True)


if __name__ == "__main__":
    main()
