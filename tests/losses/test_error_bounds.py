"""The documented error bounds, against mpmath, on every instruction set."""

import functools
import itertools

import numpy as np
import oracle
import pytest
from catalogue import (
    DEFAULTS,
    Case,
    every_float,
    every_loss,
    every_option,
    one_hot,
    per_class,
    tweedie_bound,
)
from checks import ISAS, assert_all_within, assert_within, using_isa
from inputs import fortran, hard_elements, hard_rows, ordinary

import fusedloss as fl

pytestmark = every_float

SUM_ALLOWANCE = 8

# Classes and rows: either side of each vector width, and long enough for a plain sum to drift.
NARROW = [(2, 37), (3, 19), (4, 9), (7, 9), (8, 9), (10, 19), (16, 9), (17, 9), (33, 9)]
WIDE = [(64, 5), (100, 9), (257, 5), (1000, 9), (4099, 5)]


@functools.cache
def solved(case, dtype, shape=None, soft=False):
    """Hard input and its exact results, shared by the instruction sets."""
    z, y = hard_rows(case, dtype, *shape, soft=soft) if shape else hard_elements(case, dtype)
    return z, y, case.exact(z, y)


def check_each_order(loss, z, y, exact, bound):
    """The value alone, with the gradient, and with both derivatives run different code."""
    assert_all_within([loss(z, y, reduction="none")], exact, bound)
    assert_all_within(loss.value_and_grad(z, y, reduction="none"), exact, bound)
    assert_all_within(loss.value_grad_hess(z, y, reduction="none"), exact, bound)


@every_option(lambda case: not case.has_classes)
def test_losses_without_classes(case, dtype, isa):
    z, y, exact = solved(case, dtype)
    check_each_order(case.loss(len(z)), z, y, exact, case.bound(z, y))
    # A float32 call whose sum overflows is run again in double, which would hide its errors.
    fits = exact[0].scale < np.finfo(dtype).max / 4
    if not fits.all():
        z, y, exact = z[fits], y[fits], [part.map(lambda x: x[fits]) for part in exact]
        check_each_order(case.loss(), z, y, exact, case.bound(z, y))


@every_option(lambda case: case.has_classes)
@pytest.mark.parametrize("layout", [np.copy, fortran], ids=["C", "Fortran"])
def test_narrow_and_wide_rows(case, dtype, layout, isa):
    for shape in NARROW + WIDE:
        for soft in {False, case.takes_soft_targets}:
            z, y, exact = solved(case, dtype, shape, soft)
            check_each_order(case.loss(shape[0]), layout(z), layout(y), exact, case.bound(z, y))


@every_option(lambda case: case.has_classes)
def test_rows_past_65536_classes(case, dtype):
    """These exact results are too large to keep, so one test covers every instruction set."""
    loss = case.loss(70_001)
    for soft in {False, case.takes_soft_targets}:
        z, y = hard_rows(case, dtype, 70_001, 4, soft=soft)
        exact = case.exact(z, y)
        for isa, layout in itertools.product(ISAS, [np.copy, fortran]):
            with using_isa(isa):
                results = loss.value_grad_hess(layout(z), layout(y), reduction="none")
            assert_all_within(results, exact, case.bound(z, y))


@every_option(lambda case: case.targets == "classes")
def test_one_hot_rows_are_as_accurate_as_labels(case, dtype, isa):
    for shape in [(2, 37), (10, 19), (1000, 9)]:
        z, y, exact = solved(case, dtype, shape, False)
        dense = one_hot(y, shape[0], dtype)
        check_each_order(case.loss(shape[0]), z, dense, exact, case.bound(z, y))


@every_loss(lambda case: case.targets in ("values", "sizes"))
def test_a_wider_target_is_subtracted_before_rounding(case, dtype, isa):
    z = np.linspace(1000, 2000, 41).astype(dtype)
    y = z + np.linspace(-1e-5, 1e-5, 41)
    z = np.stack([z, np.full_like(z, -12)], axis=1) if case.has_spread else z
    check_each_order(case.loss(), z, y, case.exact(z, y), case.bound(z, y))


@every_option()
@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_weighted_reductions(case, dtype, reduction, isa):
    z, y, exact = solved(case, dtype, (10, 19), False) if case.has_classes else solved(case, dtype)
    # A huge loss would hide the rest of the sum, and a term overflows before it is weighted.
    overflows = exact[2].scale.reshape(len(z), -1).max(axis=1) > np.finfo(dtype).max
    moderate = (exact[0].scale < 1e4) & ~overflows
    weight = np.random.default_rng(0).uniform(0.1, 3, len(z)).astype(dtype) * moderate
    sizes = per_class(10)[y] if "class_weight" in case.settings else 1.0
    factor = weight / np.sum(weight * np.float64(sizes)) if reduction == "mean" else weight
    bound = case.bound(z, y) + SUM_ALLOWANCE

    loss = case.loss(z.shape[-1])
    value, *derivatives = loss.value_grad_hess(z, y, sample_weight=weight, reduction=reduction)

    total = exact[0].map(lambda x: np.sum(x[moderate] * factor[moderate]))
    assert_within(value, total, bound[moderate].max(), dtype=dtype)
    for result, part in zip(derivatives, exact[1:], strict=True):
        scaled = part.map(lambda x: (x[moderate].T * factor[moderate]).T)
        assert_within(result[moderate], scaled, bound[moderate])
        assert not result[~moderate].any()


@every_loss()
def test_long_sums_do_not_drift(case, dtype):
    """Equal terms all round the same way, which is the worst case for a running sum."""
    count = 3_000_001
    z, y = ordinary(case, (8, 2) if case.has_rows else (8,), dtype)
    value = case.exact(z, y)[0]
    k = np.argmax(value.high)
    many = [np.repeat(x[[k]], count, axis=0) for x in (z, y)]
    bound = case.bound(z, y)[k] + SUM_ALLOWANCE
    for isa in ISAS:
        with using_isa(isa):
            assert_within(case.loss()(*many), value.map(lambda x: x[k]), bound, dtype=dtype)


def test_a_long_sum_of_weights_does_not_drift(dtype, isa):
    weight = np.full(3_000_001, 0.1, dtype)
    mean = DEFAULTS["mae"].loss()(np.ones_like(weight), 0.0, sample_weight=weight)
    assert_within(mean, oracle.Exact(*np.array([1.0, 0.0, 1.0])), 4 + SUM_ALLOWANCE, dtype=dtype)


@pytest.mark.parametrize("power", [1.0, 1.001, 1.05, 1.9, 1.999, 2.0, 3.0])
def test_tweedie_far_from_its_minimum(dtype, power, isa):
    """Each rounding of z − log y costs most just past a power of two."""
    rng = np.random.default_rng(0)
    distance = rng.choice([16, 32, 64], 1500) * rng.uniform(1, 1.1, 1500)
    distance *= 1 if power < 1.5 else -1 if power < 3 else -0.5
    log_y = -distance * rng.uniform(0, 0.5, 1500)
    z, y = (distance + log_y).astype(dtype), np.exp(log_y).astype(dtype)
    case = Case("tweedie", "log_means", "amounts", tweedie_bound, {"power": power})
    results = case.loss().value_grad_hess(z, y, reduction="none")
    assert_all_within(results, case.exact(z, y), case.bound(z, y))


@pytest.mark.parametrize("power", [1.5, 3.0])
def test_tweedie_at_its_minimum_near_a_mean_of_one(dtype, power, isa):
    y = (1 + np.finfo(dtype).eps * np.arange(-400, 400)).astype(dtype)
    z = (np.log(y) + np.finfo(dtype).eps / 10).astype(dtype)
    case = Case("tweedie", "log_means", "amounts", tweedie_bound, {"power": power})
    check_each_order(case.loss(), z, y, case.exact(z, y), case.bound(z, y))


def test_tweedie_keeps_both_terms_down_to_the_least_normal_number(dtype, isa):
    """At its minimum, the Hessian at power 4 is 3·y·exp(−3z) − 2·exp(−2z) = exp(−2z)."""
    z = np.array([-0.5 * np.log(1.56 * float(np.finfo(dtype).tiny))], dtype)
    _, _, hess = fl.Tweedie(power=4).value_grad_hess(z, np.exp(z))
    np.testing.assert_allclose(hess, np.exp(-2 * z.astype(np.float64)), rtol=1e-3)


def test_tweedie_where_the_root_of_the_mean_underflows(dtype, isa):
    z = np.log(np.finfo(dtype).tiny) * np.array([1.99, 2.001, 2.06, 2.3, 2.3], dtype)
    y = np.array([1e-3, 1e-3, 1e-30, np.finfo(dtype).tiny, 0], dtype)
    case = DEFAULTS["tweedie"]
    check_each_order(case.loss(), z, y, case.exact(z, y), case.bound(z, y))
