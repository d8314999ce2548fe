import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special

import fusedloss as fl

SCORE_LOSSES = [loss() for loss in fl.losses.BY_NAME.values() if loss.takes != "probabilities"]
CE = fl.SoftmaxCrossEntropy()


def problem(loss, n=203, d=13, classes=3, dtype="f8"):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(n, d)) / np.sqrt(max(d, 1))).astype(dtype)
    if "scores" in loss.targets:
        return X, rng.normal(size=(n, classes))
    if "labels" in loss.targets:
        return X, np.r_[classes - 1, rng.integers(classes, size=n - 1)]
    return X, rng.integers(2, size=n) if loss.takes in ("logits", "margins") else rng.random(n)


def some_theta(risk):
    return np.random.default_rng(1).normal(size=risk.size)


def assert_is_the_chain_rule(X, y, loss, held=None, **options):
    """Compare with NumPy's float64 products around the loss."""
    risk = fl.LinearRisk(X if held is None else held, y, loss, **options)
    theta = some_theta(risk) / (1 if loss.lowest_prediction == -np.inf else 10)
    coef, intercept = risk.split(theta)
    X = X.astype(np.float64)
    scores = X @ coef.T + intercept
    value, d_scores = loss.value_and_grad(scores, y, sample_weight=options.get("sample_weight"))
    grad = np.r_[(d_scores.T @ X).ravel(), d_scores.sum(axis=0)][: risk.size]
    magnitude = np.r_[(abs(d_scores.T) @ abs(X)).ravel(), abs(d_scores).sum(axis=0)][: risk.size]

    tolerance = 16 * float(np.finfo(risk.dtype).eps)
    found, found_grad = risk.value_and_grad(theta)
    assert found == risk(theta) == pytest.approx(value, rel=tolerance)
    assert found_grad.dtype == np.float64
    assert abs(found_grad - grad).max() <= tolerance * magnitude.max()
    assert abs(risk.predict(theta, X) - scores).max() <= 1e-14 * abs(scores).max()
    return risk


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("loss", SCORE_LOSSES, ids=lambda loss: loss.name)
def test_every_loss_on_scores(isa, loss, dtype, order):
    X, y = problem(loss, dtype=dtype)
    X = X.copy(order)
    assert_is_the_chain_rule(X, y, loss)
    weights = np.arange(len(y)) % 4 / 3
    assert_is_the_chain_rule(X, y, loss, sample_weight=weights[::-1], intercept=False)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_every_shape_of_tile_block_and_task(isa, dtype, order):
    rng = np.random.default_rng(2)
    shapes = [(1, 1, 1), (5000, 1, 1), (9001, 40, 5), (70, 3000, 1), (300, 9, 70), (5, 0, 2)]
    shapes += rng.integers(1, [1500, 70, 14], size=(40, 3)).tolist()
    for n, d, outputs in shapes:
        loss = CE if outputs > 1 else fl.Logistic()
        X, y = problem(loss, n, d, outputs, dtype)
        # Anything read beyond the view's edges would spoil the result.
        framed = np.full((n + 2, d + 2), np.nan, dtype, order)
        framed[1:-1, 1:-1] = X
        assert_is_the_chain_rule(framed[1:-1, 1:-1], y, loss)


def test_gradient_against_finite_differences():
    X, y = problem(CE)

    def objective(theta):
        coef, intercept = theta[:-3].reshape(3, -1), theta[-3:]
        log_p = special.log_softmax(X @ coef.T + intercept, axis=1)
        return -log_p[np.arange(len(y)), y].mean() + 0.1 * abs(coef).sum() + 0.15 * (coef**2).sum()

    risk = fl.LinearRisk(X, y, CE, penalty=fl.Penalty(l1=0.1, l2=0.3))
    theta = some_theta(risk)
    value, grad = risk.value_and_grad(theta)
    assert value == risk(theta) == pytest.approx(objective(theta), rel=1e-14)
    slopes = [(objective(theta + h) - objective(theta - h)) / 2e-5 for h in 1e-5 * np.eye(42)]
    np.testing.assert_allclose(grad, slopes, rtol=1e-6)


def unaligned(X):
    records = np.zeros(len(X), [("flag", "u1"), ("row", X.dtype, X.shape[1])])
    records["row"] = X
    return records["row"]


HOLDERS = {
    "list": np.ndarray.tolist,
    "frame": pd.DataFrame,
    "int8": lambda X: X.astype("i1"),
    "float16": lambda X: X.astype("f2"),
    "bfloat16": lambda X: X.astype(ml_dtypes.bfloat16),
    "big-endian": lambda X: X.astype(">f8"),
    "unaligned": unaligned,
    "every other column": lambda X: X.repeat(2, axis=1)[:, ::2],
    "every other row": lambda X: X.repeat(2, axis=0)[::2],
    "rows backwards": lambda X: X[::-1].copy()[::-1],
    "columns backwards": lambda X: X[:, ::-1].copy("F")[:, ::-1],
    "csr": sparse.csr_array,
    "csc float32": lambda X: sparse.csc_matrix(X, dtype="f4"),
    "coo int": lambda X: sparse.coo_array(X, dtype=int),
    "lil": sparse.lil_matrix,
}


@pytest.mark.parametrize("loss", [fl.Huber(), CE], ids=["huber", "softmax"])
@pytest.mark.parametrize("holder", HOLDERS)
def test_X_as_users_hold_it(holder, loss):
    X, y = problem(loss, d=5)
    X = (2 * X).round()
    risk = assert_is_the_chain_rule(X, y, loss, HOLDERS[holder](X))
    theta = some_theta(risk)
    np.testing.assert_allclose(
        risk.predict(theta, HOLDERS[holder](X)), risk.predict(theta, X), atol=1e-5
    )


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_a_memory_map_is_never_copied(tmp_path, dtype, order):
    X, y = problem(CE, 40_000, 300, dtype=dtype)
    np.save(tmp_path / "X.npy", X.copy(order))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    tracemalloc.start()
    risk = fl.LinearRisk(mapped, y, CE)
    risk.value_and_grad(some_theta(risk))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert_is_the_chain_rule(X, y, CE, mapped)


@pytest.mark.parametrize("holder", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_options_and_kinds_of_target(holder, dtype):
    X, y = problem(CE, dtype=dtype)
    rng = np.random.default_rng(3)
    soft = rng.dirichlet(np.ones(3), len(y))
    padded = np.where(rng.random(len(y)) < 0.3, 255, y).astype("u1")
    options = {"class_weight": [1, 0, 3], "label_smoothing": 0.1, "temperature": 2}
    for target, loss in [
        (padded, fl.SoftmaxCrossEntropy(ignore_index=255, **options)),
        (soft, fl.SoftmaxCrossEntropy(axis=1, **options)),
        (y[:, None], fl.SoftmaxCrossEntropy(class_weight=[1e-20, 2e-20, 3e-20])),
        (soft, fl.Logistic()),
        (soft[:, :1], fl.MSE()),
    ]:
        for weights in (None, 1e200 * rng.random(len(y))):
            assert_is_the_chain_rule(X, target, loss, holder(X), sample_weight=weights)


def test_rows_of_weight_zero_may_hold_any_target():
    X, y = problem(CE)
    weights = np.arange(len(y)) < 100
    for rubbish, loss in [(np.nan, CE), (1e9, CE), (np.nan, fl.MSE())]:
        whole = fl.LinearRisk(X, np.where(weights, y, rubbish), loss, sample_weight=weights)
        part = fl.LinearRisk(X[:100], y[:100], loss)
        theta = some_theta(part)
        np.testing.assert_allclose(whole.value_and_grad(theta)[1], part.value_and_grad(theta)[1])


@pytest.mark.parametrize("order", "CF")
def test_a_long_float32_gradient_does_not_drift(order):
    X = np.full((2_000_000, 2), 0.1, "f4", order)
    grad = fl.LinearRisk(X, np.full(len(X), 0.3, "f4"), fl.MSE()).value_and_grad(np.zeros(3))[1]
    np.testing.assert_allclose(grad, [-0.06, -0.06, -0.6], rtol=4e-6)


@pytest.mark.parametrize("order", "CF")
def test_same_bits_on_any_number_of_threads(order):
    X, y = problem(CE, 30_001, 37, 5, "f4")
    risk = fl.LinearRisk(X.copy(order), y, CE)
    before, results = fl.get_num_threads(), set()
    try:
        for threads in (1, 2, 5):
            fl.set_num_threads(threads)
            value, grad = risk.value_and_grad(some_theta(risk))
            results.add((value, grad.tobytes()))
    finally:
        fl.set_num_threads(before)
    assert len(results) == 1


def test_sparse_X_holds_few_scores():
    rng = np.random.default_rng(0)
    X = sparse.random_array((60_000, 30), density=0.05, format="csc", rng=rng)
    y, weights = np.arange(60_000) % 200, rng.random(60_000)
    risk = fl.LinearRisk(X, y, CE, sample_weight=weights)
    theta = some_theta(risk)
    tracemalloc.start()
    value, grad = risk.value_and_grad(theta)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 * 2**20  # all the scores take 92 MiB
    dense = fl.LinearRisk(X.toarray(), y, CE, sample_weight=weights).value_and_grad(theta)
    assert value == pytest.approx(dense[0], rel=1e-13)
    np.testing.assert_allclose(grad, dense[1], atol=1e-15)


@pytest.mark.parametrize("holder", [np.asarray, sparse.csr_array])
def test_a_custom_loss(holder):
    loss = fl.custom(lambda z, y: (np.cosh(z - y), np.sinh(z - y), np.cosh(z - y)))
    X, y = problem(loss)
    for target in y, np.column_stack([y, -y]):
        assert_is_the_chain_rule(X, target, loss, holder(X), sample_weight=np.arange(len(y)) % 3)


def test_a_tables_features_are_matched_by_name():
    table = pd.DataFrame({"age": [1.0, 2.0], "dose": [10.0, 30.0]})
    risk = fl.LinearRisk(table, [0.0, 1.0], fl.MSE())
    assert risk.predict([1, 2, 3], table[["dose", "age"]]).tolist() == [24, 65]
    with pytest.raises(ValueError, match="dose"):
        risk.predict([1, 2, 3], table.set_axis(["dose", "weight"], axis=1))


def test_theta_holds_the_coefficients_first():
    X = np.ones((3, 2))
    coef, intercept = fl.LinearRisk(X, [0, 2, 2], CE).split(np.arange(9))
    assert (coef.tolist(), intercept.tolist()) == ([[0, 1], [2, 3], [4, 5]], [6, 7, 8])
    coef, intercept = fl.LinearRisk(X, [0, 1, 1], fl.Logistic()).split([1, 2, 3])
    assert (coef.tolist(), intercept) == ([1, 2], 3)
    assert fl.LinearRisk(X, [0, 1, 1], fl.MSE(), intercept=False).split([1, 2])[1] == 0


def test_later_changes_to_targets_and_results_do_not_reach_the_risk():
    X, y = problem(CE)
    weights = np.ones(len(y))
    risk = fl.LinearRisk(X, y, CE, sample_weight=weights)
    theta = some_theta(risk)
    value, grad = risk.value_and_grad(theta)
    kept = grad.copy()
    y[:], weights[:], risk.split(theta)[0][:] = 99, -1, 0
    risk.value_and_grad(2 * theta)
    np.testing.assert_array_equal(grad, kept)
    assert risk(theta) == pickle.loads(pickle.dumps(risk))(theta) == value


X4, Y4 = np.ones((4, 2)), np.array([0, 1, 1, 0])
HOLED = np.array([[1, 1], [1, 1], [1, np.nan], [np.inf, 1]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": HOLED}, r"X\[2, 1\] is nan"),
        ({"X": sparse.csc_array(HOLED)}, r"X\[2, 1\] is nan"),
        ({"X": np.r_[np.ones((600_000, 2)), HOLED]}, r"X\[600002, 1\] is nan"),
        ({"X": np.ones(4)}, "reshape"),
        ({"X": X4 * 1j}, "real numbers"),
        ({"X": sparse.csr_array(X4 * 1j)}, "real numbers"),
        ({"X": X4[:0], "y": []}, "no sample counts"),
        ({"y": Y4[:3]}, r"y has shape \(3,\)"),
        ({"y": [0, 1, 2, 0]}, r"y\[2\] is 2"),
        ({"y": [0, np.nan, 2, 0], "loss": fl.MSE()}, r"y\[1\] is nan"),
        ({"y": [0, np.nan, 2, 0], "loss": CE}, r"y\[1\] is nan"),
        ({"y": [0, 1.5, 2, 0], "loss": CE}, r"y\[1\] is 1.5"),
        ({"y": [0, 1, -100, 0], "loss": CE}, "ignore_index"),
        ({"y": [0, 0, 0, 0], "loss": CE}, "at least two"),
        ({"y": list("abba")}, "text"),
        ({"sample_weight": [1, -1, 1, 1]}, r"sample_weight\[1\]"),
        ({"sample_weight": [1, 1]}, "sample_weight has shape"),
        ({"sample_weight": np.zeros(4)}, "no sample counts"),
        ({"loss": fl.LogLoss()}, "raw scores"),
        ({"loss": fl.logistic}, "loss object"),
        ({"penalty": 0.1}, "Penalty"),
        ({"intercept": "no"}, "intercept"),
    ],
)
def test_bad_input_is_named_when_the_risk_is_made(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fl.LinearRisk(**{"X": X4, "y": Y4, "loss": fl.Logistic(), **changes})


def test_bad_theta_and_new_rows_are_named():
    risk = fl.LinearRisk(X4, Y4, fl.Logistic())
    for call in (risk, risk.value_and_grad, risk.split):
        with pytest.raises(ValueError, match=r"needs \(3,\)"):
            call(np.zeros(2))
        with pytest.raises(ValueError, match=r"theta\[1\] is inf"):
            call([0, np.inf, 0])
    with pytest.raises(ValueError, match="3 features"):
        risk.predict(np.zeros(3), np.ones((4, 3)))
    with pytest.raises(ValueError, match=r"X\[2, 1\]"):
        risk.predict(np.zeros(3), HOLED)
