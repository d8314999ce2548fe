"""Worst errors against mpmath, beside PyTorch's, optax's and scikit-learn's on the same inputs.

Run `python -m benchmarks accuracy`. The inputs and the exact results are the tests' own.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
from numpy.typing import NDArray
from optax import losses as optax
from sklearn._loss import loss as sklearn
from torch.nn import functional

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from catalogue import CASES, DEFAULTS, FLOATS, Case
from checks import ISAS, using_isa
from inputs import hard_elements, hard_rows
from oracle import Exact

Array = NDArray[Any]
Function = Callable[[Any, Any], Any]
Problem = tuple[Array, Array, tuple[Exact, ...]]

ELEMENTS = 4000
ROWS = [(2, 200), (10, 200), (1000, 50), (50_257, 8)]  # classes, rows


def on_torch(function: Function, z: Array, y: Array) -> tuple[Array, Array]:
    prediction = torch.tensor(z, requires_grad=True)
    losses = function(prediction, torch.tensor(y))
    return losses.detach().numpy(), torch.autograd.grad(losses.sum(), prediction)[0].numpy()


def on_jax(function: Function, z: Array, y: Array) -> tuple[Array, Array]:
    with jax.enable_x64():
        losses, pull_back = jax.vjp(lambda prediction: function(prediction, y), z)
        return np.asarray(losses), np.asarray(pull_back(np.ones_like(losses))[0])


def on_sklearn(make: Callable[[], Any], z: Array, y: Array) -> tuple[Array, Array]:
    loss, y = make(), y.astype(z.dtype)
    losses, grad = loss.loss_gradient(y, z)
    return losses + loss.constant_to_optimal_zero(y).astype(z.dtype), grad


def torch_kl(z: Any, teacher: Any) -> Any:
    logs = z.log_softmax(-1), teacher.log_softmax(-1)
    return functional.kl_div(*logs, reduction="none", log_target=True).sum(-1)


def optax_kl(z: Any, teacher: Any) -> Any:
    return optax.kl_divergence_with_log_targets(jax.nn.log_softmax(z), jax.nn.log_softmax(teacher))


# Only where the library computes the same function: none that clips, or that has another factor.
PEERS: dict[str, tuple[Callable[..., tuple[Array, Array]], dict[str, Any]]] = {
    "PyTorch": (
        on_torch,
        {
            "mse": partial(functional.mse_loss, reduction="none"),
            "mae": partial(functional.l1_loss, reduction="none"),
            "huber": partial(functional.huber_loss, reduction="none"),
            "logistic": partial(functional.binary_cross_entropy_with_logits, reduction="none"),
            "softmax_cross_entropy": partial(functional.cross_entropy, reduction="none"),
            "softmax_kl": torch_kl,
        },
    ),
    "optax": (
        on_jax,
        {
            "mse": optax.squared_error,
            "huber": optax.huber_loss,
            "log_cosh": optax.log_cosh,
            "logistic": optax.sigmoid_binary_cross_entropy,
            "sigmoid_focal": optax.sigmoid_focal_loss,
            "hinge": lambda z, y: optax.hinge_loss(z, np.where(y == 1, 1, -1).astype(y.dtype)),
            "softmax_cross_entropy": optax.softmax_cross_entropy_with_integer_labels,
            "softmax_kl": optax_kl,
        },
    ),
    "scikit-learn": (
        on_sklearn,
        {
            "mae": sklearn.AbsoluteError,
            "huber": partial(sklearn.HuberLoss, delta=1.0),
            "pinball": sklearn.PinballLoss,
            "tweedie": partial(sklearn.HalfTweedieLoss, power=1.5),
            "logistic": sklearn.HalfBinomialLoss,
            "softmax_cross_entropy": sklearn.HalfMultinomialLoss,
        },
    ),
}


def problems(case: Case, dtype: type) -> Iterator[Problem]:
    if case.has_classes:
        inputs = [hard_rows(case, dtype, *shape) for shape in ROWS]
    else:
        z, y = hard_elements(case, dtype, ELEMENTS)
        # Not the kinks, where a derivative is a matter of convention, nor absurdly large scores.
        score = z[:, 0] if case.has_spread else z
        fair = (score != y) & (np.abs(score) != 1) & (np.abs(score) < 1000)
        # Nor a loss that overflows, which would have a float32 call run again in double.
        fair &= np.isfinite(case.loss(len(z))(z, y, reduction="none"))
        inputs = [(z[fair], y[fair])]
    return ((z, y, case.exact(z, y)) for z, y in inputs)


def worst(results: Iterable[Array], exact: Iterable[Exact], unit: Any = 1) -> list[float]:
    """An error has no measure where the terms that it is relative to overflow."""
    return [
        np.max(np.where(part.scale < np.inf, part.errors(x), 0).T / unit)
        for x, part in zip(results, exact, strict=False)
    ]


def our_worst(case: Case, solved: Iterable[Problem], *, of_bound: bool = False) -> Array:
    errors = []
    for z, y, exact in solved:
        for isa in ISAS:
            with using_isa(isa):
                results = case.loss(z.shape[-1]).value_grad_hess(z, y, reduction="none")
            errors.append(worst(results, exact, case.bound(z, y) if of_bound else 1))
    return np.max(errors, axis=0)


def figure(error: float) -> str:
    return format(error, ".1f" if error < 10 else ".0f" if error < 1e4 else ".0e")


def cell(errors: Iterable[float], dtype: type) -> str:
    """An error of half the result or more leaves no correct digit."""
    lost = 0.5 / np.finfo(dtype).eps
    return " / ".join("lost" if error >= lost else figure(error) for error in errors)


def row(default: Case, dtype: type) -> list[str]:
    solved = list(problems(default, dtype))
    cells = [f"`{default.name}`", cell(our_worst(default, solved)[:2], dtype)]
    for run, functions in PEERS.values():
        function = functions.get(default.name)
        errors = [worst(run(function, z, y), exact) for z, y, exact in solved if function]
        cells.append(cell(np.max(errors, axis=0), dtype) if errors else "")
    shares = (
        our_worst(case, solved if case is default else problems(case, dtype), of_bound=True).max()
        for case in CASES
        if case.name == default.name
    )
    return [*cells, f"{max(shares):.0%}"]


def main() -> None:
    print(f"Worst error of the value / gradient, in epsilons, on {', '.join(ISAS)}")
    for dtype in FLOATS:
        titles = [dtype.__name__, "fusedloss", *PEERS, "Share of bound"]
        print(f"\n| {' | '.join(titles)} |\n|---|{'--:|' * (len(titles) - 1)}")
        for case in DEFAULTS.values():
            print(f"| {' | '.join(row(case, dtype))} |", flush=True)
