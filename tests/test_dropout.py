import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import fusedloss as fl

X = np.random.default_rng(0).uniform(1, 2, (500, 401))


@pytest.mark.parametrize("rate", [0.001, 0.3, 0.9])
@pytest.mark.parametrize("inverted", [True, False])
def test_drops_at_the_rate_and_keeps_the_test_time_mean(rate, inverted):
    trained = fl.dropout(X, rate, rng=1, inverted=inverted)
    kept = trained != 0
    assert abs((~kept).mean() - rate) < 4 * np.sqrt(rate * (1 - rate) / X.size)
    np.testing.assert_allclose(trained[kept], X[kept] / (1 - rate if inverted else 1), rtol=1e-15)
    tested = fl.dropout(X, rate, training=False, inverted=inverted)
    np.testing.assert_array_equal(tested, X if inverted else X * (1 - rate))
    assert trained.mean() == pytest.approx(tested.mean(), rel=0.03)


@pytest.mark.parametrize("inverted", [True, False])
def test_rates_at_their_edges(inverted):
    x = np.array([1.0, -np.inf, np.nan])
    np.testing.assert_array_equal(fl.dropout(x, 1.0, inverted=inverted), np.zeros(3))
    np.testing.assert_array_equal(fl.dropout(x, 0.0, inverted=inverted), x)


@pytest.mark.parametrize(
    "held",
    [X.astype("f4"), X.astype("f2"), X.astype(">f8"), np.asfortranarray(X), X[::-1], X.tolist()],
    ids=["float32", "float16", "big-endian", "fortran", "reversed", "list"],
)
def test_the_mask_depends_on_seed_and_shape_alone(held):
    np.testing.assert_array_equal(fl.dropout(held, 0.4, rng=7) == 0, fl.dropout(X, 0.4, rng=7) == 0)


def test_the_call_on_a_gradient_is_the_backward_pass():
    upstream = np.cos(X)
    forward, backward = fl.dropout(X, 0.4, rng=3), fl.dropout(upstream, 0.4, rng=3)
    assert np.vdot(forward, upstream) == pytest.approx(np.vdot(X, backward), rel=1e-12)


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937])
def test_a_generator_gives_a_new_mask_each_call(bits):
    rng = np.random.Generator(bits(0))
    first, second = (fl.dropout(X, 0.5, rng=rng) == 0 for _ in range(2))
    assert (first & second).mean() == pytest.approx(0.25, abs=0.005)


@pytest.mark.parametrize(
    ("given", "returned"),
    [("f2", "f4"), (ml_dtypes.bfloat16, "f4"), ("f4", "f4"), ("f8", "f8"), ("u1", "f8")],
)
def test_result_has_the_working_type(given, returned):
    result = fl.dropout(np.full(64, 200, given), 0.5, rng=0)
    assert result.dtype == returned
    assert set(result) == {0, 400}


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("shape", [(), (0, 3), (5,)])
def test_result_is_a_new_array(training, shape):
    x = np.ones(shape)
    result = fl.dropout(x, 0.5, training=training)
    assert result.shape == shape
    assert not np.shares_memory(result, x)
    assert (x == 1).all()


def test_needs_no_memory_beyond_its_result():
    x = np.broadcast_to(np.float32(1), (2000, 4000))
    tracemalloc.start()
    result = fl.dropout(x, 0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result.nbytes + 2**21


@pytest.mark.parametrize("rate", [-0.1, 1.1, np.nan])
def test_rate_out_of_range(rate):
    with pytest.raises(ValueError, match="rate"):
        fl.dropout(X, rate)


@pytest.mark.parametrize("rng", [-1, 1.5, "seed"])
def test_a_bad_seed_is_named(rng):
    with pytest.raises((TypeError, ValueError), match="rng must be a seed"):
        fl.dropout(X, 0.5, rng=rng)
