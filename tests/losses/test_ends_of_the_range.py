"""Nothing overflows before the result does, and no rounding puts a target out of its domain."""

import itertools
import math

import numpy as np
import pytest
from catalogue import DEFAULTS, every_float, every_option
from checks import assert_all_within
from numpy import inf
from numpy.testing import assert_array_equal
from tolerance import assert_near

import fusedloss as fl


def assert_each_within_bounds(case, z, y):
    """One at a time, since a float32 call whose sum overflows is run again in double."""
    exact, bound = case.exact(z, y), case.bound(z, y)
    loss = case.loss()
    each = [loss.value_grad_hess(a, b, reduction="none") for a, b in zip(z, y, strict=True)]
    assert_all_within(map(np.array, zip(*each, strict=True)), exact, bound)


def sizes(dtype):
    info = np.finfo(dtype)
    return [
        info.smallest_subnormal,
        info.tiny,
        1e-20,
        0.7,
        3 * info.max**0.5,
        info.max / 3,
        info.max,
    ]


def pairs(first, second, dtype):
    return np.array(list(itertools.product(first, second)), dtype).T


@every_float
@every_option(lambda case: case.name in ("pseudo_huber", "mape", "msle"))
def test_elements_of_any_size(case, dtype, isa):
    values = [*sizes(dtype), *(-x for x in sizes(dtype) if x < 1 or case.name == "mape")]
    assert_each_within_bounds(case, *pairs([0, *values], values, dtype))


@every_float
def test_a_spread_of_any_size(dtype, isa):
    logs = np.log(np.finfo(dtype).max) * np.array([-9, -1.6, -1.1, -0.6, 0, 0.6, 0.99, 1.1, 9])
    z = pairs([0, *sizes(dtype)], logs, dtype).T
    assert_each_within_bounds(DEFAULTS["gaussian_nll"], z, np.zeros(len(z), dtype))


@every_float
def test_limits_of_the_gaussian(dtype, isa):
    z = np.array([[inf, 0], [-inf, 900], [1, inf], [1, -inf], [0, -inf]], dtype)
    value, grad, hess = fl.GaussianNLL().value_grad_hess(z, 0, reduction="none")
    assert_array_equal(value, [inf, inf, inf, inf, -inf])
    assert_array_equal(grad, [[inf, -inf], [-inf, -inf], [0, 1], [inf, -inf], [0, 1]])
    assert_array_equal(hess, [[1, inf], [0, inf], [0, 0], [inf, inf], [inf, 0]])


@every_float
def test_limits_of_the_relative_errors(dtype, isa):
    assert fl.MSLE().value_grad_hess(dtype(inf), 3) == (inf, 0, 0)
    assert fl.MAPE().value_and_grad(dtype(3), inf) == (1, 0)
    assert fl.MSLE().value_and_grad(dtype(3), inf) == (inf, -inf)


def test_a_wider_target_is_judged_before_rounding(isa):
    zero = np.float32([0])
    assert fl.mape(zero, [1e-50]) == 1
    for y in (-1 + 1e-6, -1 + 1e-12):
        assert_near(fl.msle(zero, [y]), math.log1p(y) ** 2, 8, np.float32)


@pytest.mark.parametrize("delta", [1e-200, 1e-20, 1e20, 1e200])
def test_pseudo_huber_in_any_unit(delta):
    assert_near(fl.PseudoHuber(delta=3 * delta).value_and_grad(4 * delta, 0)[1], 2.4 * delta, 8)


def test_pseudo_huber_with_no_delta_is_half_the_square():
    assert fl.pseudo_huber(3, 0, delta=inf) == 4.5


@every_float
def test_the_extended_msle_follows_its_tangent(dtype, isa):
    loss, z = fl.MSLE().extended, np.array([-3, -1, -0.999, 5], dtype)
    value, grad, hess = loss.value_grad_hess(z, 0, reduction="none")
    slope = 2e6 * math.log(1e-6)
    assert_near(grad[:2], slope, 8, dtype)
    assert_near(value[:2], math.log(1e-6) ** 2 + slope * (1 + np.float64(z[:2]) - 1e-6), 8, dtype)
    assert_array_equal(hess[:2], 0)
    assert_array_equal(value[2:], fl.msle(z[2:], 0, reduction="none"))
