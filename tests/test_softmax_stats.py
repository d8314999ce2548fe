"""`softmax_stats`, against mpmath and plain NumPy."""

import mpmath as mp
import numpy as np
import pytest
from catalogue import every_float, gap
from inputs import fortran, strided
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import fusedloss as fl

rng = np.random.default_rng(0)
LAYOUTS = pytest.mark.parametrize("layout", [np.copy, fortran, strided])


def exact(row, label, temperature):
    """log p of the label and of the top, the entropy, and logsumexp with the size of its terms."""
    with mp.workdps(60):
        u = [mp.mpf(z) / temperature for z in row.tolist()]
        top = max(u)
        log_sum = mp.log1p(mp.fsum(mp.exp(x - top) for x in sorted(u)[:-1]))
        entropy = mp.fsum(mp.exp(x - top - log_sum) * (top - x + log_sum) for x in u)
        return u[label] - top - log_sum, -log_sum, entropy, top + log_sum, abs(top) + log_sum


def ranks(z, labels):
    return np.argmax(np.argsort(-z, axis=-1, kind="stable") == labels[:, None], axis=-1)


@every_float
@pytest.mark.parametrize(("classes", "temperature"), [(2, 1), (10, 1), (10, 0.3), (333, 1)])
def test_error_bounds(classes, temperature, dtype, isa):
    z = rng.normal(size=(6, classes)) * np.array([[1e-3], [1], [4], [1], [1], [1]])
    z[3, -1], z[4, 0], z[5] = 20, 9, z[5] - 300  # two confident rows, and one far from 0
    z, labels = z.astype(dtype), np.array([0, 1, 1, classes - 1, 1, 0])
    stats = fl.softmax_stats(z, labels, temperature=temperature)
    *expected, size = np.array(
        [exact(*pair, temperature) for pair in zip(z, labels, strict=True)], float
    ).T
    bound = (12 + gap(z, temperature)) * (1 if temperature == 1 else 2) * np.finfo(dtype).eps
    assert (abs(stats.log_prob / expected[0] - 1) <= bound).all()
    assert (abs(stats.top_log_prob / expected[1] - 1) <= bound).all()
    assert (abs(stats.entropy / expected[2] - 1) <= 2 * bound).all()
    assert (abs(stats.logsumexp - expected[3]) <= bound * size).all()
    assert stats.entropy.dtype == dtype


@every_float
@LAYOUTS
@pytest.mark.parametrize("shape", [(70, 3), (33, 100), (20, 301), (18, 5000), (3, 600_001)])
def test_ties_go_to_the_lower_index(shape, layout, dtype, isa):
    z = rng.integers(-3, 4, shape).astype(dtype)
    z[0, : shape[1] // 2] = -inf
    labels = rng.integers(0, shape[1], len(z))
    stats = fl.softmax_stats(layout(z), labels)
    label_logit = z[np.arange(len(z)), labels][:, None]
    is_earlier = np.arange(shape[1]) < labels[:, None]
    assert_array_equal(stats.rank, np.where(is_earlier, z >= label_logit, z > label_logit).sum(1))
    assert_array_equal(stats.top_class, z.argmax(axis=1))
    log_p = fl.reference.log_softmax(z.astype(np.float64))
    entropy = -np.sum(np.exp(log_p) * np.nan_to_num(log_p), axis=1)
    assert_allclose(stats.entropy, entropy, rtol=40 * np.finfo(dtype).eps)
    assert_allclose(stats.top_log_prob, log_p.max(axis=1), rtol=40 * np.finfo(dtype).eps)
    assert stats.rank.dtype == stats.top_class.dtype == np.int64


@pytest.mark.parametrize("classes", [4, 300])
def test_ignored_rows_and_nan(classes, isa):
    z = rng.normal(size=(4, classes))
    z[0, 1] = z[1, 1] = nan
    z[2, 2] = inf
    stats = fl.softmax_stats(z, [-100, 0, 2, 0], ignore_index=-100)
    for field in (stats.log_prob, stats.top_log_prob, stats.entropy):
        assert_array_equal(field[:3], [0, nan, 0])
    assert_array_equal(stats.logsumexp[:3], [0, nan, inf])
    assert_array_equal(stats.rank[:3], [-1, -1, 0])
    assert_array_equal(stats.top_class, [-1, -1, 2, z[3].argmax()])


@pytest.mark.parametrize("classes", [5, 300])
def test_a_cap_changes_the_probabilities_but_not_the_order(classes, isa):
    z, labels = rng.normal(size=(9, classes)) * 100, rng.integers(0, classes, 9)
    stats = fl.softmax_stats(z, labels, softcap=2.0, temperature=0.5)
    plain = fl.softmax_stats(2 * np.tanh(z / 2) / 0.5, labels)
    for name in ("log_prob", "top_log_prob", "entropy", "logsumexp"):
        assert_allclose(getattr(stats, name), getattr(plain, name), rtol=1e-12)
    assert_array_equal(stats.rank, ranks(z, labels))
    assert_array_equal(stats.top_class, z.argmax(axis=1))


def test_any_axis_and_no_labels():
    z = rng.normal(size=(3, 7, 40)).astype(np.float16)
    stats = fl.softmax_stats(z, axis=1)
    assert stats.log_prob is stats.rank is None
    assert_array_equal(stats.top_class, z.argmax(axis=1))
    assert_allclose(stats.logsumexp, np.log(np.exp(z.astype(float)).sum(axis=1)), rtol=1e-5)
    assert fl.softmax_stats([1.0, 3.0], 0).rank == 1
    assert fl.softmax_stats(np.zeros((0, 3))).entropy.shape == (0,)


def test_a_bad_label_is_named():
    with pytest.raises(ValueError, match=r"labels\[1\] is 3"):
        fl.softmax_stats(np.zeros((2, 3)), [0, 3])
