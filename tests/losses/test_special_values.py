"""NaN is never hidden, infinities take their limits, and what does not count is not looked at."""

import math

import numpy as np
import pytest
from catalogue import every_float, every_loss, every_option, one_hot
from checks import PARTS, assert_all_close, assert_close
from inputs import fortran, ordinary
from numpy import inf, nan
from numpy.testing import assert_array_equal

import fusedloss as fl

pytestmark = [pytest.mark.usefixtures("isa"), every_float]

# Narrow rows, wide rows, and classes that are not contiguous each have a loop of their own.
ARRANGEMENTS = [((19, 3), np.copy), ((19, 203), np.copy), ((19, 40), fortran)]


def arranged(case, dtype):
    """Ordinary input in each arrangement, with each kind of target, and the loss for it."""
    for shape, layout in ARRANGEMENTS:
        for soft in {False, case.takes_soft_targets}:
            yield case.loss(shape[1]), *map(layout, ordinary(case, shape, dtype, soft=soft))


def assert_nan_only_in(sample, loss, z, y):
    value, grad = loss.value_and_grad(z, y, reduction="none")
    expected = np.zeros(value.shape, bool)
    expected[sample] = True
    assert_array_equal(np.isnan(value), expected)
    assert_array_equal(np.isnan(grad).T, np.broadcast_to(expected.T, grad.T.shape))
    assert_array_equal(np.isnan(loss(z, y, reduction="none")), expected)
    assert math.isnan(loss(z, y)) and math.isnan(loss(z, y, reduction="sum"))


@every_option()
def test_nan_in_a_prediction_spoils_its_sample_and_no_other(case, dtype):
    for loss, z, y in arranged(case, dtype):
        for index in [(0, 0), (7, 1), (18, -1)]:
            spoilt = z.copy("K")
            spoilt[index] = nan
            assert_nan_only_in(index[0] if case.has_rows else index, loss, spoilt, y)


@every_option(lambda case: case.targets in ("values", "sizes", "amounts", "teacher"))
def test_nan_in_a_regression_target_or_a_teacher(case, dtype):
    for loss, z, y in arranged(case, dtype):
        y[(7, 1)[: y.ndim]] = nan
        assert_nan_only_in(7 if case.has_rows else (7, 1), loss, z, y)


def assert_takes_limits(case, z, y, layout=np.copy):
    """Compare with the exact results at ±1e60 in place of ±inf; what grows with that is inf."""
    far = [np.nan_to_num(np.float64(x), posinf=1e60, neginf=-1e60) for x in (z, y)]
    results = case.loss(z.shape[-1]).value_grad_hess(layout(z), layout(y), reduction="none")
    for what, result, exact in zip(PARTS, results, case.exact(*far), strict=True):
        limit = np.where(np.abs(exact.high) > 1e40, np.copysign(inf, exact.high), exact.high)
        tolerance = 64 * np.finfo(z.dtype).eps
        np.testing.assert_allclose(result, limit, tolerance, tolerance, err_msg=what)


@every_option(lambda case: not case.has_rows and case.predictions not in ("probabilities", "sizes"))
def test_infinite_scores_take_their_limits(case, dtype):
    targets = [0, 1, 0.25] if case.targets != "signs" else [0, 1, -1]
    if case.needs_positive_targets:
        targets.remove(0)
    z, y = np.meshgrid(np.array([inf, -inf, 0.5], dtype), np.array(targets, dtype))
    assert_takes_limits(case, z.ravel(), y.ravel())


INFINITE_ROWS = [[1, -inf, 3], [1, inf, 3], [-inf, inf, 3], [-inf, -inf, 3], [inf, -inf, -inf]]


@every_option(lambda case: case.takes_labels and case.predictions == "logits")
@pytest.mark.parametrize("layout", [np.copy, fortran])
def test_masked_classes_and_a_lone_winner(case, dtype, layout):
    for padding in (0, 200):
        z = np.pad(np.repeat(INFINITE_ROWS, 3, 0), [(0, 0), (0, padding)], constant_values=-inf)
        z, labels = z.astype(dtype), np.tile([0, 1, 2], len(INFINITE_ROWS))
        assert_takes_limits(case, z, labels, layout)
        if case.takes_soft_targets:
            dense = one_hot(labels, z.shape[1], dtype)
            assert_takes_limits(case, z, dense, layout)
            assert_takes_limits(case, z, 0.25 * dense + 0.75 * np.roll(dense, 1, 0), layout)


@every_option(lambda case: case.targets == "teacher")
@pytest.mark.parametrize("layout", [np.copy, fortran])
def test_infinities_in_a_student_or_a_teacher(case, dtype, layout):
    for padding in (0, 200):
        rows = np.pad([*INFINITE_ROWS, [0, 2, 1]], [(0, 0), (0, padding)], constant_values=-inf)
        z, teacher = np.repeat(rows, len(rows), 0), np.tile(rows, (len(rows), 1))
        z, teacher = z.astype(dtype), teacher.astype(dtype)
        if case.settings.get("reverse"):  # the derivatives of an infinite loss have no one limit
            value, *derivatives = case.loss().value_grad_hess(z, teacher, reduction="none")
            assert_array_equal(value == inf, fl.softmax_kl(teacher, z, reduction="none") == inf)
            assert not np.isnan(derivatives).any()
            z, teacher = z[value < inf], teacher[value < inf]
        assert_takes_limits(case, z, teacher, layout)


def test_a_cap_takes_in_any_number_of_infinities(dtype):
    z = np.array([[inf, inf, 0, -inf], [-inf] * 4], dtype)
    value, grad = fl.SoftmaxCrossEntropy(softcap=2).value_and_grad(z, [0, 0], reduction="none")
    assert_close(value, [math.log(2 + math.exp(-2)), nan], dtype)
    assert_close(grad, [[0, 0, 1 / (1 + 2 * math.exp(2)), 0], [nan] * 4], dtype)


@every_option(lambda case: case.name.startswith("softmax") and "softcap" not in case.settings)
@pytest.mark.parametrize("trouble", ["all masked", "two winners"])
def test_a_row_with_no_limit_is_nan(case, dtype, trouble):
    for loss, z, y in arranged(case, dtype):
        if trouble == "all masked":
            z[7] = -inf
        else:
            z[7, [0, -1]] = inf
        assert_nan_only_in(7, loss, z, y)


@every_option(lambda case: case.predictions == "logits")
def test_the_largest_finite_logits_give_no_nan(case, dtype):
    for loss, z, y in arranged(case, dtype):
        z[:, 0], z[:, 1] = np.finfo(dtype).max, -np.finfo(dtype).max
        for result in loss.value_grad_hess(z, y, reduction="none"):
            assert not np.isnan(result).any()


def test_an_infinite_loss_makes_the_sum_infinite(dtype):
    """A compensated sum would subtract inf from inf."""
    z = np.zeros(200_000, dtype)
    z[1234] = -inf
    assert fl.logistic(z, 1) == fl.logistic(z, 1, reduction="sum") == inf
    assert fl.softmax_cross_entropy(z.reshape(-1, 2), np.zeros(100_000, int)) == inf


def test_probability_zero_on_the_true_class_costs_inf_unless_clipped(dtype):
    p = np.array([0, 1], dtype)
    assert_array_equal(fl.binary_log_loss(p, [1, 0], reduction="none"), [inf, inf])
    assert_array_equal(fl.binary_log_loss(p, [0, 1], reduction="none"), [0, 0])
    assert fl.log_loss([p], [0]) == inf
    assert fl.log_loss([p], [p]) == 0
    for loss, z, y in [(fl.BinaryLogLoss(eps=1e-15), p, [1, 0]), (fl.LogLoss(eps=1e-15), [p], [0])]:
        value, grad, hess = loss.value_grad_hess(np.array(z), y)
        assert_close(value, 15 * math.log(10), dtype)
        assert_array_equal([grad, hess], 0)


def assert_padding_counts_for_nothing(loss, z, y, padding, **weights):
    kept = {name: weight[~padding] for name, weight in weights.items()}
    for rubbish in (nan, inf, -7.0):
        z[padding] = rubbish
        for reduction in ("mean", "sum", "none"):
            results = loss.value_grad_hess(z, y, reduction=reduction, **weights)
            for result in filter(np.ndim, results):
                assert_array_equal(result[padding], 0)
            expected = loss.value_grad_hess(z[~padding], y[~padding], reduction=reduction, **kept)
            assert_all_close([x[~padding] if np.ndim(x) else x for x in results], expected, z.dtype)


PADDING = np.arange(19) % 3 == 0


@every_option()
def test_a_sample_of_weight_zero_may_hold_anything(case, dtype):
    for loss, z, y in arranged(case, dtype):
        y[PADDING] = -5
        y[0] = nan if y.dtype.kind == "f" else 10**12
        assert_padding_counts_for_nothing(loss, z, y, PADDING, sample_weight=1.5 * ~PADDING)


@every_option(lambda case: case.takes_labels)
@pytest.mark.parametrize("ignored", [-100, 0])
def test_an_ignored_sample_may_hold_anything(case, dtype, ignored):
    for shape, layout in ARRANGEMENTS:
        z, y = ordinary(case, shape, dtype)
        y[PADDING] = ignored
        loss = case.loss(shape[1], ignore_index=ignored)
        assert_padding_counts_for_nothing(loss, layout(z), y, y == ignored)


@every_loss()
@pytest.mark.parametrize("samples", [0, 5])
def test_the_mean_of_nothing_is_nan_and_its_sum_is_zero(case, dtype, samples):
    z, y = ordinary(case, (samples, 3), dtype)
    weight = np.zeros(samples) if samples else None
    mean, grad, hess = case.loss().value_grad_hess(z, y, sample_weight=weight)
    assert math.isnan(mean)
    assert case.loss()(z, y, sample_weight=weight, reduction="sum") == 0
    assert_array_equal([grad, hess], np.zeros((2, *z.shape)))


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_class_weights_can_make_the_denominator_zero(dtype, smoothing):
    loss = fl.SoftmaxCrossEntropy(class_weight=[0, 1], label_smoothing=smoothing)
    mean, grad = loss.value_and_grad(np.array([[1, 2], [4, 3]], dtype), [0, 0])
    assert math.isnan(mean)
    assert_array_equal(grad, 0)
