"""`stderr`, `cluster`, `evaluate_by` and `compare`, against SciPy, statsmodels and the formula."""

import copy
import math
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from data_sets import close, keys_for
from scipy import stats

import fusedloss as fl

MAE, CE = fl.MAE(), fl.SoftmaxCrossEntropy(ignore_index=-100)


def by_the_formula(loss, prediction, target, weight, cluster=None, rival=None):
    """(stderr, units), from a call of the loss for each unit."""
    losses = np.atleast_1d(loss(prediction, target, sample_weight=weight, reduction="none"))
    shape = np.shape(loss(prediction, target, reduction="none"))
    weight = np.broadcast_to(leading(1.0 if weight is None else weight, losses), losses.shape)
    if rival is not None:
        losses = losses - loss(rival, target, sample_weight=weight.reshape(shape), reduction="none")
    ids = np.arange(len(losses)) if cluster is None else np.atleast_1d(cluster)
    a, b = [], []
    for unit in np.unique(ids):
        own = (weight * leading(ids == unit, losses)).reshape(shape)
        if (result := fl.evaluate(loss, prediction, target, sample_weight=own)).count:
            a.append(losses[ids == unit].sum())
            b.append(result.weight)
    a, b, m = np.array(a), np.array(b), len(a)
    if m < 2:
        return math.nan, m
    return math.sqrt(m / (m - 1) * np.sum((a - a.sum() / b.sum() * b) ** 2)) / b.sum(), m


def leading(array, like):
    return np.reshape(array, (*np.shape(array), *[1] * like.ndim)[: like.ndim])


@pytest.mark.parametrize("clustered", [False, True])
def test_every_layout_follows_the_formula(layout, clustered, small_batches, monkeypatch):
    loss, prediction, target, weight = layout
    by, cluster = keys_for(layout)
    options = {"sample_weight": weight, "cluster": cluster if clustered else None}
    rival = np.flip(prediction, loss.class_axis or 0) * (1 if loss.takes == "probabilities" else 2)
    result = fl.evaluate(loss, prediction, target, **options)
    groups = fl.evaluate_by(loss, prediction, target, by, **options)
    both = fl.compare(loss, prediction, rival, target, **options)
    monkeypatch.undo()

    arrays = loss, prediction, target
    assert result[-2:] == close(by_the_formula(*arrays, weight, options["cluster"]), 1e-12)
    assert (both.a, both.b) == close((result, fl.evaluate(loss, rival, target, **options)), 1e-12)
    assert both.difference == both.a.mean - both.b.mean
    paired = by_the_formula(*arrays, weight, options["cluster"], rival)
    assert both.stderr == close(paired[0], 1e-12)

    assert groups.count.sum() == result.count
    for key, *fields in zip(*(f if f is not None else [None] * 9 for f in groups), strict=False):
        own = (by == key) * leading(1.0 if weight is None else weight, by)
        alone = fl.evaluate(*arrays, sample_weight=own, cluster=options["cluster"])
        assert tuple(fields) == close(alone, 1e-12)


@pytest.mark.parametrize("offset", [0, 1e6])
@pytest.mark.parametrize("size", [2, 1000, 300_001])
def test_scipys_standard_error_however_large_the_mean(size, offset):
    a, b = np.random.default_rng(size).random((2, size)) + offset
    expected, keys = close(stats.sem(a), 1e-8), np.zeros(size, int)
    assert fl.evaluate(MAE, a, 0.0).stderr == expected
    assert fl.evaluate(MAE, a, 0.0, cluster=np.arange(size)).stderr == expected
    assert fl.evaluate(MAE, np.stack([a, a], 1), 0.0).stderr == expected
    assert fl.evaluate_by(MAE, a, 0.0, keys).stderr[0] == expected
    both = fl.compare(MAE, a, b, 0.0)
    assert both.stderr == close(stats.sem(a - b), 1e-8)
    if not offset:
        assert both.difference / both.stderr == close(stats.ttest_rel(a, b).statistic, 1e-8)


def test_statsmodels_cluster_robust_error():
    from statsmodels.regression.linear_model import WLS

    rng = np.random.default_rng(0)
    ids, weights = rng.integers(30, size=500), rng.random(500)
    values = rng.random(30)[ids] + rng.random(500)
    fit = WLS(values, np.ones(500), weights).fit(cov_type="cluster", cov_kwds={"groups": ids})
    total = fl.Accumulator(MAE)
    for rows in np.array_split(np.arange(500), 7):
        part = fl.Accumulator(MAE)
        part.update(values[rows], 0.0, weights[rows], cluster=[f"doc {i}" for i in ids[rows]])
        total.merge(pickle.loads(pickle.dumps(part)))
        result = total.result()  # which must leave the clusters open
    assert (result.mean, result.stderr, result.units) == close((*fit.params, *fit.bse, 30), 1e-12)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
@pytest.mark.parametrize("shape", [(600,), (200, 3)])
def test_the_scale_of_the_weights_does_not_matter(shape, scale):
    values, weights = np.random.default_rng(0).random((2, *shape))
    expected = close(fl.evaluate(MAE, values, 0.0, sample_weight=weights).stderr, 1e-12)
    assert fl.evaluate(MAE, values, 0.0, sample_weight=scale * weights).stderr == expected
    assert fl.evaluate_by(MAE, values, 0.0, 7, sample_weight=scale * weights).stderr[0] == expected


def test_a_first_sample_that_is_far_off_and_weighs_little_costs_no_digits():
    values, weights = np.random.default_rng(0).random(100), np.ones(100)
    values[0], weights[0] = 1e9, 1e-15
    expected, _ = by_the_formula(MAE, values, 0.0, weights)
    assert fl.evaluate_by(MAE, values, 0.0, 0, sample_weight=weights).stderr[0] == close(expected)


def test_sums_by_key_keep_their_digits():
    tenths = np.full(10**6, 0.1)
    groups = fl.evaluate_by(MAE, tenths, 0.0, np.arange(10**6) % 2, sample_weight=tenths)
    assert (groups.mean, groups.weight) == close(([0.1, 0.1], [5e4, 5e4]), 1e-14)


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_loss_that_is_not_finite_spoils_its_own_key_alone(bad):
    groups = fl.evaluate_by(MAE, [1, bad, 3, 1], 0.0, [0, 1, 0, 1])
    assert (groups.mean, groups.stderr) == close(([2, bad], [1, np.nan]))
    assert math.isnan(fl.compare(MAE, [1, bad], [2, bad], 0.0).stderr)


def test_a_class_of_weight_0_still_counts():
    loss = fl.SoftmaxCrossEntropy(class_weight=[0, 1])
    groups = fl.evaluate_by(loss, [[1.0, 0.0]] * 3, [0, 0, 1], [5, 6, 6])
    assert (groups.count.tolist(), groups.accuracy.tolist()) == ([1, 2], [1, 0.5])


def test_the_bits_are_the_same_on_any_number_of_threads():
    values = np.random.default_rng(0).random((2, 50_000, 7), np.float32)
    before, results = fl.get_num_threads(), set()
    for threads in (1, 2, 5):
        fl.set_num_threads(threads)
        groups = (fl.evaluate_by(MAE, values[0], 0.0, np.arange(50_000) % n) for n in (7, 5000))
        results.add((fl.compare(MAE, *values, 0.0), *(g.stderr.tobytes() for g in groups)))
    fl.set_num_threads(before)
    assert len(results) == 1


def test_batches_with_and_without_clusters_do_not_mix():
    total = fl.Accumulator(MAE)
    total.update([1.0, 2.0], 0.0, cluster=[1, 2])
    before, twin = total.result(), copy.copy(total)
    with pytest.raises(ValueError, match="cluster"):
        total.update([1.0], 0.0)
    with pytest.raises(TypeError, match="both text and integers"):
        total.update([1.0], 0.0, cluster=["1"])
    twin.update([5.0], 0.0, cluster=[1])
    assert total.result() == before


BIG = 2**62 + 1


@pytest.mark.parametrize(
    ("by", "keys"),
    [
        (["b", None, "a", "b"], ["a", "b"]),
        (["b", math.nan, "a", "b"], ["a", "b"]),
        (np.array([b"b", b"c", b"a", b"b"]), ["a", "b"]),
        (np.array(["nan", "c", "007", "nan"]), ["007", "nan"]),
        (pd.Series(["b", None, "a", "b"], dtype="category"), ["a", "b"]),
        (pd.Series(["b", None, "a", "b"], dtype="string"), ["a", "b"]),
        (pd.DataFrame({"domain": ["b", None, "a", "b"]}), ["a", "b"]),
        (pl.Series(["b", None, "a", "b"], dtype=pl.Categorical), ["a", "b"]),
        (pa.chunked_array([["b", None], ["a", "b"]]).dictionary_encode(), ["a", "b"]),
        (pd.Series([BIG, None, BIG - 1, BIG], dtype="Int64"), [BIG - 1, BIG]),
        (pl.Series([BIG, None, BIG - 1, BIG]), [BIG - 1, BIG]),
        (pa.array([BIG, None, BIG - 1, BIG]), [BIG - 1, BIG]),
        (np.ma.array([5, 0, -3, 5], mask=[0, 1, 0, 0]), [-3, 5]),
        (np.array([5, np.nan, -3, 5]), [-3, 5]),
        (np.array([2**64 - 1, 0, 1, 2**64 - 1], np.uint64), [1, 2**64 - 1]),
        (np.array([5, 0, -3, 5], ">i2"), [-3, 5]),
        (np.array([True, True, False, True]), [False, True]),
    ],
)
def test_keys_as_users_hold_them(by, keys, small_batches):
    values, weights = [1.0, 9.0, 4.0, 3.0], [1, 0, 1, 1]
    table = pd.DataFrame(fl.evaluate_by(MAE, values, 0.0, by, sample_weight=weights)._asdict())
    assert (table["key"].tolist(), table["mean"].tolist()) == (keys, [4, 2])
    assert fl.evaluate(MAE, values, 0.0, sample_weight=weights, cluster=by).units == 2


def test_a_missing_key_on_a_sample_that_counts(small_batches):
    logits, labels, keys = np.zeros((9, 4, 2)), np.zeros((9, 4), int), np.full((9, 4), "a", object)
    keys[2], labels[2], keys[7, 3] = None, -100, None
    with pytest.raises(ValueError, match=r"by\[7, 3\] is missing"):
        fl.evaluate_by(CE, logits, labels, keys)
    with pytest.raises(ValueError, match=r"cluster\[7\] is missing"):
        fl.evaluate(CE, logits, labels, cluster=keys[:, 3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": [1, 2]}, r"by has shape \(2,\)"),
        ({"by": [0.5, 1, 2]}, "integers or text"),
        ({"by": np.zeros(3, "M8[D]")}, "integers or text"),
        ({"by": [1, "a", 2]}, "both text and integers"),
        ({"by": None}, "use evaluate"),
        ({"by": 0, "cluster": np.zeros((3, 2), int)}, r"cluster has shape \(3, 2\).*\(3,\)"),
    ],
)
def test_keys_that_cannot_be_used(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fl.evaluate_by(MAE, np.ones((3, 2)), 0.0, **options)


def test_many_scattered_keys_match_pandas():
    rng = np.random.default_rng(0)
    keys = rng.integers(-(2**63), 2**63, size=100_000)[rng.integers(100_000, size=600_000)]
    values = rng.random(keys.size)
    expected = pd.Series(values).groupby(keys).agg(["mean", "sem", "count"])
    groups = fl.evaluate_by(MAE, values, 0.0, keys)
    np.testing.assert_array_equal([groups.key, groups.count], [expected.index, expected["count"]])
    np.testing.assert_allclose(groups.mean, expected["mean"], rtol=1e-14)
    np.testing.assert_allclose(groups.stderr, expected["sem"], rtol=1e-9)


def test_rivals_need_the_same_samples_but_not_the_same_classes():
    assert fl.compare(CE, np.zeros((3, 2)), np.zeros((3, 4)), 1).difference == close(-math.log(2))
    assert fl.compare(MAE, [[1.0], [2.0]], [2.0, 5.0], [0, 0])[2:] == (-2, 1)
    assert fl.compare(MAE, [1.0, 2.0], [[2.0], [5.0]], [0, 0])[2:] == (-2, 1)
    with pytest.raises(ValueError, match="same samples"):
        fl.compare(MAE, np.ones((2, 3)), np.ones((3, 2)), 0.0)
    with pytest.raises(ValueError, match=r"b\[1\] is 2"):
        fl.compare(fl.BinaryLogLoss(), [0.5, 0.5], [0.5, 2], 1)


def test_tables_are_matched_by_name(small_batches):
    rng = np.random.default_rng(0)
    a, b = rng.dirichlet(np.ones(3), size=(2, 20))
    names, labels, loss = np.array(["cat", "dog", "eel"]), rng.integers(3, size=20), fl.LogLoss()
    first, second = pd.DataFrame(a, columns=names), pl.DataFrame(b[:, ::-1], list(names[::-1]))
    one_hot = pd.DataFrame(np.eye(3)[labels], columns=names)[["dog", "eel", "cat"]]
    expected = close(fl.compare(loss, a, b, labels))
    for target in (labels, names[labels], pd.Series(names[labels], dtype="category"), one_hot):
        assert fl.compare(loss, first, second, target) == expected
        assert fl.calibration(loss, first, target) == close(fl.calibration(loss, a, labels))
    assert fl.evaluate(MAE, first, one_hot) == close(fl.evaluate(MAE, a, np.eye(3)[labels]))
    with pytest.raises(ValueError, match=r"target\[17\] is fox"):
        fl.evaluate(loss, first, np.where(np.arange(20) == 17, "fox", "cat"))


def test_a_custom_loss_and_a_bound_layer(small_batches):
    rng = np.random.default_rng(0)
    hidden, weight = rng.normal(size=(6, 4, 3)), rng.normal(size=(5, 3))
    labels = np.where(rng.random((6, 4)) < 0.2, -100, rng.integers(5, size=(6, 4)))
    custom = fl.custom(lambda z, y: ((z - y) ** 2, 2 * (z - y), np.full_like(z, 2)))
    bound = fl.LinearCrossEntropy(ignore_index=-100).bind(weight)

    def tools(loss, prediction, target):
        return (
            fl.evaluate_by(loss, prediction, target, [[0, 1, 0, 2]]),
            fl.compare(loss, prediction, 2 * prediction, target),
            fl.worst(loss, prediction, target),
        )

    assert tools(custom, hidden[..., 0], labels) == close(tools(fl.MSE(), hidden[..., 0], labels))
    assert tools(bound, hidden, labels) == close(tools(CE, hidden @ weight.T, labels), 1e-12)
    expected = fl.calibration(CE, hidden @ weight.T, labels)
    assert fl.calibration(bound, hidden, labels) == close(expected, 1e-12)


@pytest.mark.parametrize(
    ("shape", "order"), [((6_000_000,), "C"), ((2, 3_000_000), "C"), ((2_000_000, 3), "F")]
)
def test_memory_does_not_grow_with_the_samples(shape, order):
    values, keys = np.zeros(shape, order=order), np.zeros(shape, np.int8)
    tracemalloc.start()
    fl.evaluate_by(fl.Logistic(), values, keys, keys, sample_weight=2.0)
    fl.compare(fl.Logistic(), values, values, keys)
    fl.worst(fl.Logistic(), values, keys)
    fl.calibration(fl.Logistic(), values, keys)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 * 2**20
