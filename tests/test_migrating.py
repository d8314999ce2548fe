"""What docs/migrating.md says about PyTorch, optax and scikit-learn is true."""

import functools
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx, importorskip

import fusedloss as fl

PAGE = (Path(__file__).parents[1] / "docs" / "migrating.md").read_text(encoding="utf-8")


def pairs(library):
    """The rows of a library's table: its expression, then ours."""
    section = PAGE.split(f"### {library}\n")[1].split("###")[0]
    rows = re.findall(r"^\| `(.+)` \| `(.+)` \|$", section, re.MULTILINE)
    assert len(rows) == section.count("\n|") - 2
    return pytest.mark.parametrize(("theirs", "ours"), rows, ids=[row[0] for row in rows])


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    return {
        "z": rng.normal(size=12),
        "p": np.append(1, rng.random(11)),  # certain and wrong at first, so that clipping shows
        "y": np.arange(12.0) % 2,
        "w": rng.random(12),
        "logits": rng.normal(size=(12, 4)),
        "teacher": rng.normal(size=(12, 4)),
        "probabilities": np.vstack([[0, 1, 0, 0], rng.dirichlet(np.ones(4), 11)]),
        "soft": rng.dirichlet(np.ones(4), 12),
        "labels": np.arange(12) % 4,
        "c": rng.random(4),
    }


def evaluate(expression, *namespaces):
    return eval(expression, functools.reduce(dict.__or__, namespaces, {"np": np, "fl": fl}))


@pairs("PyTorch")
def test_the_same_number_as_pytorch(theirs, ours, data):
    torch = importorskip("torch")
    tensors = {name: torch.tensor(x) for name, x in data.items()}
    expected = evaluate(theirs, tensors, {"F": torch.nn.functional})
    assert evaluate(ours, data) == approx(expected.item(), rel=1e-12)


@pairs("optax")
def test_the_same_number_as_optax(theirs, ours, data):
    with importorskip("jax").enable_x64():
        expected = np.asarray(evaluate(theirs, data, dict(vars(importorskip("optax").losses))))
    unreduced = {n: functools.partial(getattr(fl, n), reduction="none") for n in fl.losses.BY_NAME}
    result = evaluate(ours, data, {"fl": SimpleNamespace(**unreduced)})
    np.testing.assert_allclose(result, expected, rtol=1e-9)


@pairs("scikit-learn")
def test_the_same_number_as_scikit_learn(theirs, ours, data):
    expected = evaluate(theirs, data, dict(vars(importorskip("sklearn.metrics"))))
    assert evaluate(ours, data) == approx(expected, rel=1e-12)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_where_pytorch_differs(data):
    torch = importorskip("torch")
    F, t = torch.nn.functional, SimpleNamespace(**{k: torch.tensor(x) for k, x in data.items()})
    assert F.mse_loss(t.z[:, None], t.y, reduction="none").shape == (12, 12)

    images, labels = (
        t.logits.reshape(3, 4, 4),
        torch.where(t.labels == 0, -100, t.labels).view(3, 4),
    )
    ours = fl.softmax_cross_entropy(images, labels, axis=1, ignore_index=-100)
    assert F.cross_entropy(images, labels).item() == approx(ours)

    by_element = F.kl_div(t.logits.log_softmax(1), t.teacher.softmax(1))
    assert by_element.item() == approx(fl.softmax_kl(t.logits, t.teacher) / 4)

    rivals = F.multi_margin_loss(torch.tensor([[0.0, 1.0, 2.0]]), torch.tensor([0]))
    assert rivals.item() == approx((2 + 3) / 3)
    assert fl.multiclass_hinge([[0, 1, 2]], [0]) == 3

    _, grad = fl.Tweedie(power=1).value_and_grad(t.z, t.labels)
    F.poisson_nll_loss(t.z.requires_grad_(), t.labels).backward()
    np.testing.assert_allclose(t.z.grad, grad)


def test_where_optax_differs(data):
    with pytest.raises(ValueError, match="hape"):
        importorskip("optax").losses.squared_error(data["z"][:, None], data["y"])


def test_where_scikit_learn_differs(data):
    metrics, z, p, y = importorskip("sklearn.metrics"), data["z"], data["p"], data["y"]
    both = np.stack([1 - p, p], axis=1)
    assert metrics.mean_squared_error(y, z[:, None]) == approx(fl.mse(z[:, None], y))
    assert metrics.brier_score_loss(y, both) == approx(fl.brier(both, y) / 2)

    assert metrics.mean_absolute_percentage_error([0], [1]) == 1 / np.finfo(float).eps

    text = np.where(y, "dog", "cat")
    ours = fl.log_loss(both, y, eps=np.finfo(float).eps, sample_weight=data["w"])
    assert metrics.log_loss(text, both, sample_weight=data["w"]) == approx(ours)

    assert metrics.top_k_accuracy_score([2], [[0, 0, 0]], k=1, labels=[0, 1, 2]) == 1
    assert fl.accuracy([[0, 0, 0]], [2]) == 0
