"""Information, entropies, divergence and moments."""

import functools
import math

import numpy as np
import oracle
import pytest
from catalogue import DEFAULTS, every_float
from checks import assert_close, assert_within
from inputs import LAYOUTS, fortran, hard_rows
from numpy import inf, nan
from numpy.testing import assert_array_equal
from oracle import mp

from fusedloss import probability

pytestmark = pytest.mark.usefixtures("isa")

P, Q = np.random.default_rng(0).dirichlet(np.ones(5), (2, 4, 6))


@functools.cache
def solved(dtype, classes):
    """Two sets of distributions; the exact entropy, cross-entropy and divergence."""
    log_loss = DEFAULTS["log_loss"]
    q, p = hard_rows(log_loss, dtype, classes, 19 if classes < 999 else 4, soft=True)
    q = np.maximum(q, np.finfo(dtype).tiny)
    entropy, cross = (log_loss.exact(x, p)[0] for x in (p, q))
    divergence = oracle.Exact.of(
        [a, b, -c, -d] for a, b, c, d in zip(*cross[:2], *entropy[:2], strict=True)
    )
    return p, q, entropy, cross, divergence.map(lambda x: x * (divergence.high > 0))


@every_float
@pytest.mark.parametrize("classes", [2, 10, 100, 70_001])
@pytest.mark.parametrize("layout", [np.copy, fortran])
def test_entropies_are_within_eight_epsilons(dtype, classes, layout):
    p, q, entropy, cross, divergence = solved(dtype, classes)
    p, q = layout(p), layout(q)
    divergence = divergence._replace(scale=entropy.scale + cross.scale)
    assert_within(probability.entropy(p), entropy, 8, dtype=dtype)
    assert_within(probability.cross_entropy(p, q), cross, 8, dtype=dtype)
    assert_within(probability.kl_divergence(p, q), divergence, 8, dtype=dtype)


@every_float
def test_information_is_within_eight_epsilons(dtype):
    info = np.finfo(dtype)
    tails = np.geomspace(info.smallest_subnormal, 1, 50), 1 - np.geomspace(info.eps, 0.5, 50)
    p = np.concatenate(tails).astype(dtype)
    exact = oracle.Exact.of([-mp.log(float(x))] for x in p)
    assert_within(probability.information(p), exact, 8, dtype=dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_one_value_a_distribution_along_any_axis_and_in_any_base(layout, axis):
    p, q = (layout(np.moveaxis(x, -1, axis)) for x in (P, Q))
    options = {"axis": axis, "base": 2}
    assert_close(probability.information(p, base=10), -np.log10(p))
    assert_close(probability.entropy(p, **options), -np.sum(P * np.log2(P), -1))
    assert_close(probability.cross_entropy(p, q, **options), -np.sum(P * np.log2(Q), -1))
    assert_close(probability.kl_divergence(p, q, **options), np.sum(P * np.log2(P / Q), -1))


def test_certain_and_impossible_events():
    assert_array_equal(probability.information([1, 0]), [0, inf])
    assert probability.entropy([0, 1, 0]) == 0
    assert probability.cross_entropy([0, 1], [0, 1]) == 0
    assert probability.cross_entropy([0.5, 0.5], [0, 1]) == inf
    assert probability.kl_divergence([0.5, 0.5], [0, 1]) == inf
    assert_array_equal(probability.kl_divergence(P, P), 0)


def test_nan_is_not_clamped_away():
    assert math.isnan(probability.kl_divergence([0.5, 0.5], [nan, 0.5]))
    assert math.isnan(probability.cross_entropy([0, 1], [nan, 0.5]))


@pytest.mark.parametrize("bad", [[0.5, 0.4], [1.25, -0.25]], ids=str)
def test_what_is_not_a_distribution_is_refused_by_its_own_name(bad):
    fair = [0.5, 0.5]
    for name, function, *arguments in [
        ("p", probability.entropy, bad),
        ("p", probability.cross_entropy, bad, fair),
        ("q", probability.cross_entropy, fair, bad),
        ("p", probability.kl_divergence, bad, fair),
        ("q", probability.kl_divergence, fair, bad),
        ("p", probability.expectation, [1, 2], bad),
    ]:
        with pytest.raises(ValueError, match=rf"\b{name}\b"):
            function(*arguments)


def test_other_bad_input():
    with pytest.raises(ValueError, match=r"1\.5"):
        probability.information([0.5, 1.5])
    with pytest.raises(ValueError, match="shape"):
        probability.cross_entropy([1, 0], np.eye(2, 3))
    for base in (1, 0, -2, nan):
        with pytest.raises(ValueError, match="base"):
            probability.entropy([0.5, 0.5], base=base)


def test_the_moments_of_a_die():
    faces, fair = np.arange(1, 7), np.full(6, 1 / 6)
    assert_close(probability.expectation(faces, fair), 3.5)
    assert_close(probability.variance(faces, fair), 35 / 12)
    assert_close(probability.covariance(faces, 7 - 2 * faces, fair), -35 / 6)


def test_moments_along_an_axis():
    f, g, p = P[0].T, Q[1].T, Q[0].T
    matrices = np.array(
        [np.cov(*x[:2], aweights=x[2], ddof=0) for x in zip(f.T, g.T, p.T, strict=True)]
    )
    assert_close(probability.expectation(f, p, axis=0), np.average(f, axis=0, weights=p))
    assert_close(probability.variance(f, p, axis=0), matrices[:, 0, 0])
    assert_close(probability.covariance(f, g, p, axis=0), matrices[:, 0, 1])


def test_variance_survives_a_large_mean():
    assert_close(probability.variance([1e9, 1e9 + 1], [0.5, 0.5]), 0.25)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_large_mean_does_not_magnify_the_rounding_of_p(dtype):
    thirds, values = np.full(3, 1 / 3, dtype), 1e9 + np.arange(3)
    expected = pytest.approx(2 / 3, rel=float(np.finfo(dtype).eps))
    assert probability.variance(values, thirds) == expected
    assert -probability.covariance(values, -values, thirds) == expected


def test_a_missing_q_is_named():
    with pytest.raises(TypeError, match="q is None"):
        probability.kl_divergence([0.5, 0.5], None)
