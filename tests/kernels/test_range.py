"""Results that are in range, where a term or an input on the way to them is not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fusedloss as fl

SQUARES = [fl.MSE(), fl.Huber(delta=np.inf), fl.Expectile(level=0.2), fl.Hinge(squared=True)]


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 4e19), (np.float64, 4e154)])
@pytest.mark.parametrize("loss", SQUARES, ids=repr)
def test_one_term_overflows_and_the_mean_does_not(loss, dtype, size, isa):
    z, y = np.zeros((2, 1000), dtype)
    z[0] = size
    expected = loss([1e15], [0]) * 1e-30 * (size / 1000) * size
    assert_allclose(loss(z, y), expected, rtol=1e-6)
    assert_allclose(loss(z, y, sample_weight=np.full(1000, 3, dtype)), expected, rtol=1e-6)
    assert_allclose(loss.value_and_grad(z, y)[0], expected, rtol=1e-6)
    assert_allclose(loss.value_and_grad(z, y, grad_out=z)[0], expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_sum_overflows_and_the_mean_does_not(dtype, isa):
    large = float(np.finfo(dtype).max) / 2
    z = np.full(100, large, dtype)
    assert_allclose(fl.mae(z, 0), large, rtol=1e-6)
    assert_allclose(fl.logistic(z, 0), large, rtol=1e-6)
    assert_allclose(fl.softmax_cross_entropy(np.c_[z, 0 * z], 1), large, rtol=1e-6)


def test_an_exponential_overflows_in_float32(isa):
    z = np.zeros(1000, np.float32)
    z[0] = 90
    value, grad = fl.Tweedie(power=1).value_and_grad(z, 1)
    assert_allclose([value, grad[0]], np.exp(90) / 1000, rtol=1e-6)


@pytest.mark.parametrize(
    ("start", "dtype"), [(18 * 10**17, np.int64), (-(2**63), np.int64), (2**64 - 3000, np.uint64)]
)
def test_large_integers_are_subtracted_before_rounding(start, dtype, isa):
    steps = np.arange(2500)
    y = np.full(2500, start, dtype)
    z = y + steps.astype(dtype)
    assert_array_equal(fl.mae(z, y, reduction="none"), steps)
    assert_array_equal(fl.reference.mae(z, y, reduction="none"), steps)
    assert_array_equal(fl.MSE().value_and_grad(y[::-1], z, reduction="sum")[1], -2 * steps)
    assert fl.pinball(z.astype(z.dtype.newbyteorder()), y) == steps.mean() / 2


def test_a_large_integer_against_a_float(isa):
    assert fl.mae([2**60 + 1], [2.0**60]) == fl.mae(np.float32([2**60]), [2**60 - 1]) == 1
    assert fl.mae([1800000000000000001], [1800000000000000000]) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("row", [[0.33] * 3, [0.34, 0.34, 0.33], [0.11] * 9, [0.0033] * 300])
def test_rounded_probabilities_on_the_limit_pass(row, dtype, isa):
    p = np.array([row], dtype)
    assert_allclose(fl.log_loss(p, [0]), -np.log(row[0]), rtol=1e-6)
    assert_allclose(fl.softmax_cross_entropy(0 * p, p), sum(row) * np.log(len(row)), rtol=1e-6)
    with pytest.raises(ValueError, match="sums to"):
        fl.log_loss(p * (1.0001 if sum(row) > 1 else 0.9999), [0])
