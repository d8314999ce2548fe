"""A user's formula behaves as the built-in loss with the same mathematics does."""

import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from data_sets import close
from numpy.testing import assert_allclose
from scipy.special import expit

import fusedloss as fl

rng = np.random.default_rng(0)


def squared(prediction, target):
    r = prediction - target
    return r**2, 2 * r, np.full_like(r, 2)


def logistic(z, y):
    return np.logaddexp(0, z) - y * z, expit(z) - y, expit(z) * expit(-z)


SQUARED = fl.custom(squared)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("dtype", ["f8", ">f4", "i2", ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    "shapes",
    [
        ((), (), None),
        ((0, 3), (0, 3), (0,)),
        ((5, 1), (5,), (5,)),
        ((5,), (5, 1), (5, 1)),
        ((4, 3, 2), (), (4, 1, 2)),
        ((4, 4), (4, 4), (4,)),
        ((3, 9000), (3, 9000), (3, 9000)),
    ],
    ids=str,
)
def test_results_are_the_built_in_ones(shapes, dtype, reduction):
    z = np.asarray(rng.normal(0, 3, shapes[0][::-1])).astype(dtype).T
    y = rng.normal(size=shapes[1])
    weight = None if shapes[2] is None else rng.integers(0, 3, shapes[2])
    keywords = {"sample_weight": weight, "reduction": reduction}
    ours, theirs = (
        (loss(z, y, **keywords), *loss.value_grad_hess(z, y, **keywords))
        for loss in (SQUARED, fl.MSE())
    )
    for mine, built_in in zip(ours, theirs, strict=True):
        assert type(mine) is type(built_in)
        assert_allclose(mine, built_in, rtol=1e-5, strict=True)


def test_outputs_are_filled_and_may_be_the_prediction():
    z, y, hess = rng.normal(size=(3, 40_000))
    expected = fl.MSE().value_grad_hess(z, y)
    result = SQUARED.value_grad_hess(z, y, grad_out=z, hess_out=hess)
    assert result[1] is z and result[2] is hess
    for mine, built_in in zip(result, expected, strict=True):
        assert_allclose(mine, built_in, 1e-12)


Z, Y = np.zeros(3), np.ones(3)


@pytest.mark.parametrize(
    "bad",
    [
        {"target": np.ones(4)},
        {"target": ["a", "b", "c"]},
        {"sample_weight": [1, -1, 1]},
        {"sample_weight": [1, 1]},
        {"sample_weight": [1e308] * 3},
        {"reduction": "max"},
        {"grad_out": Y},
        {"hess_out": Z},
        {"grad_out": np.zeros(3, np.float32)},
    ],
    ids=str,
)
def test_errors_are_the_built_in_ones(bad):
    messages = []
    for loss in (SQUARED, fl.MSE()):
        with pytest.raises((ValueError, TypeError)) as error:
            loss.value_grad_hess(**{"prediction": Z, "target": Y} | bad)
        messages.append(str(error.value))
    assert messages[0] == messages[1]


def test_samples_of_weight_zero_never_reach_the_function():
    seen = []
    loss = fl.custom(lambda z, y: seen.append(y.tolist()) or squared(z, y))
    assert loss([1, 2, 3], [0, np.nan, 1], sample_weight=[1, 0, 1]) == 2.5
    assert np.isnan(loss([1], [2], sample_weight=[0]))
    assert seen == [[0, 1]]


@pytest.mark.parametrize("wrong", [lambda r: r, lambda r: (r, r), lambda r: (r.sum(), r, r)])
def test_a_result_of_the_wrong_shape_names_the_function(wrong):
    def mine(z, y):
        return wrong(z - y)

    with pytest.raises(ValueError, match="mine must return"):
        fl.custom(mine)(Z, Y)


def test_columns_are_matched_by_name():
    table = pd.DataFrame({"a": [1.0], "b": [5.0]})
    assert SQUARED(table, table[["b", "a"]]) == 0


def test_arguments_are_checked():
    with pytest.raises(TypeError, match="callable"):
        fl.custom("mse")
    with pytest.raises(ValueError, match=r"takes.*logits"):
        fl.custom(squared, takes="logit")


def test_it_is_a_value():
    assert pickle.loads(pickle.dumps(SQUARED)) == SQUARED != fl.custom(squared, takes="margins")
    assert (SQUARED.name, SQUARED.kernel) == ("squared", None)


def test_it_tallies_and_finds_its_constant():
    z, y, weight = rng.normal(size=50), rng.integers(0, 2, 50), rng.integers(0, 3, 50)
    ours, theirs = fl.custom(logistic, takes="logits"), fl.Logistic()
    assert ours.tally(z, y, weight) == close(theirs.tally(z, y, weight))
    assert ours.per_sample(z, y, weight) == close(theirs.per_sample(z, y, weight))
    assert ours.best_constant(y) == pytest.approx(np.log(y.mean() / (1 - y.mean())))
    assert fl.custom(logistic).best_constant(y) == pytest.approx(ours.best_constant(y))


def test_memory_does_not_grow_with_the_input():
    z = np.broadcast_to(np.float32(1), 4_000_000)
    tracemalloc.start()
    assert SQUARED(z, 0) == 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 << 20
