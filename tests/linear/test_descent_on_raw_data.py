"""With default settings the descent reaches the minimum, on data as it comes."""

import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn import datasets, linear_model, svm
from sklearn.preprocessing import scale

import fusedloss as fl

CANCER = datasets.load_breast_cancer(return_X_y=True)
IRIS = datasets.load_iris(return_X_y=True)
WINE = datasets.load_wine(return_X_y=True)
DIABETES = datasets.load_diabetes(return_X_y=True, scaled=False)
HOLDERS = pytest.mark.parametrize(
    "hold", [np.asarray, np.float32, sparse.csr_array], ids=["float64", "float32", "sparse"]
)


def parameters(model):
    return np.append(model.coef_, model.intercept_)


def assert_reaches(risk, best, within=1e-4):
    result = fl.gradient_descent(risk)
    assert result.success, result.message
    assert result.fun == pytest.approx(risk(result.x), rel=1e-5)
    assert result.fun <= risk(best[: risk.size]) * (1 + within)
    return result


def least_squares(X, y):
    spread = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), np.inf)
    coef = np.linalg.lstsq((X - X.mean(axis=0)) / spread, y - y.mean())[0] / spread
    return np.append(coef, y.mean() - X.mean(axis=0) @ coef)


def least_hinge(X, labels, l1):
    """Crammer and Singer's model under L1, as a linear programme."""
    classes = np.eye(labels.max() + 1)
    rows, rivals = np.nonzero(classes[labels] == 0)
    signs = classes[rivals] - classes[labels[rows]]
    margins = np.c_[(signs[:, :, None] * X[rows, None]).reshape(len(rows), -1), signs]
    costs = np.r_[np.full(len(classes) * X.shape[1], l1), np.zeros(len(classes))]
    solution = optimize.linprog(
        np.r_[costs, costs, np.full(len(X), 1 / len(X))],
        np.c_[margins, -margins, -np.eye(len(X))[rows]],
        -np.ones(len(rows)),
    ).x
    return solution[: len(costs)] - solution[len(costs) : 2 * len(costs)]


@pytest.mark.parametrize("loss", [fl.MSE(), fl.MAE(), fl.Pinball(quantile=0.9)], ids=repr)
@pytest.mark.parametrize(
    ("x_unit", "y_unit"), [(0.3, 1e-6), (1e9, 1e7), (np.geomspace(1e-8, 1e8, 10), 3.0)]
)
def test_units_change_neither_the_steps_nor_the_verdict(loss, x_unit, y_unit):
    X, y = DIABETES
    plain = fl.gradient_descent(fl.LinearRisk(X, y, loss))
    scaled = fl.gradient_descent(fl.LinearRisk(X * x_unit, y * y_unit, loss))
    assert (plain.success, scaled.success, scaled.nit) == (True, True, plain.nit)
    np.testing.assert_allclose(scaled.x[:-1] * x_unit / y_unit, plain.x[:-1], rtol=1e-6)


def test_a_fixed_step_has_the_same_verdict_in_any_unit():
    rng = np.random.default_rng(0)
    X = 0.3 * rng.normal(size=(500, 5))
    y = X[:, 0] + 0.5 * rng.normal(size=500)
    plain, tiny = (
        fl.gradient_descent(fl.LinearRisk(X, y * unit, fl.MSE()), step=0.5) for unit in (1, 1e-6)
    )
    assert (tiny.success, tiny.nit) == (True, plain.nit)
    np.testing.assert_allclose(tiny.x, 1e-6 * least_squares(X, y), atol=1e-11)


@HOLDERS
@pytest.mark.parametrize(
    ("data", "loss"), [(CANCER, fl.Logistic()), (WINE, fl.SoftmaxCrossEntropy())], ids=["2", "3"]
)
def test_features_of_unlike_scale(data, loss, hold):
    X, y = data
    best = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X, y)
    risk = fl.LinearRisk(hold(X), y, loss, penalty=fl.Penalty(l2=1 / len(y)))
    assert_reaches(risk, parameters(best), within=1e-6)


@pytest.mark.parametrize("hold", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("samples", [300, 40_000])  # Newton from the start, and L-BFGS first
def test_offset_constant_and_nearly_equal_columns(samples, hold):
    Z, (signal, noise) = np.split(np.random.default_rng(0).normal(size=(7, samples)), [5])
    X = np.column_stack([*(Z + 1e5), np.full(samples, 0.1), 0 * noise, Z[1] + 1e-5 * signal])
    y = 1e7 + Z[0] + 0.2 * signal + noise
    result = assert_reaches(fl.LinearRisk(hold(X), y, fl.MSE()), least_squares(X, y))
    assert result.x[5:7].tolist() == [0, 0]


@pytest.mark.parametrize("unit", [1, 1e-25, 1e25])
def test_many_float32_rows(unit):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(30_000, 20)) * np.geomspace(0.01, 100, 20) + 50).astype("f4")
    wide = X.astype("f8")
    y = np.float32(unit * (scale(wide).sum(axis=1) + rng.normal(size=len(X))))
    result = fl.gradient_descent(fl.LinearRisk(X, y, fl.MSE()))
    assert result.success
    np.testing.assert_allclose(result.x, least_squares(wide, y.astype("f8")), rtol=1e-4)


def test_a_fixed_step_outlasts_float32s_rounding():
    X, noise = np.split(np.random.default_rng(0).normal(size=(500, 4)), [3], axis=1)
    risk = fl.LinearRisk(np.float32(X), 1000 + X[:, 0] + noise[:, 0], fl.MSE())
    assert fl.gradient_descent(risk, step=0.3, max_iter=100).success


@pytest.mark.parametrize("loss", [fl.SigmoidMSE(), fl.Hinge(), fl.Logistic()], ids=repr)
def test_a_hopeless_start_reaches_the_same_minimum(loss):
    risk = fl.LinearRisk(IRIS[0], IRIS[1] == 1, loss)
    result = fl.gradient_descent(risk, np.full(risk.size, 100.0))
    assert result.success
    assert result.fun == pytest.approx(fl.gradient_descent(risk).fun, rel=1e-4)


@HOLDERS
@pytest.mark.parametrize(("quantile", "l1"), [(0.9, 0.0), (0.5, 0.1), (0.02, 0.01)])
def test_quantile_regression(quantile, l1, hold):
    X, y = DIABETES
    weights = np.arange(len(y)) % 4
    best = linear_model.QuantileRegressor(quantile=quantile, alpha=l1).fit(X, y, weights)
    loss, penalty = fl.Pinball(quantile=quantile), fl.Penalty(l1=l1)
    risk = fl.LinearRisk(hold(X), y, loss, penalty=penalty, sample_weight=weights)
    result = assert_reaches(risk, parameters(best))
    assert (result.x == 0).any() == (l1 > 0)


def test_outliers_do_not_loosen_a_robust_fit():
    X = np.random.default_rng(0).normal(size=(500, 2))
    y = X @ [1, 2] + 3 + 1e6 * (np.arange(500) < 30)
    result = fl.gradient_descent(fl.LinearRisk(X, y, fl.MAE()))
    np.testing.assert_allclose(result.x, [1, 2, 3], atol=0.01)


def test_hubers_loss_on_huge_targets_is_the_absolute_error():
    X, y = DIABETES
    best = linear_model.QuantileRegressor(alpha=0).fit(X, y)
    assert_reaches(fl.LinearRisk(X, y * 1e6, fl.Huber()), 1e6 * parameters(best))


@pytest.mark.parametrize("C", [0.01, 1, 100])
def test_support_vector_machine(C):
    X, y = scale(CANCER[0]) + 5, CANCER[1]
    best = svm.SVC(C=C, kernel="linear", tol=1e-6).fit(X, y)
    risk = fl.LinearRisk(X, y, fl.Hinge(), penalty=fl.Penalty(l2=1 / (C * len(y))))
    assert_reaches(risk, parameters(best))


def test_support_vector_machine_too_wide_for_a_hessian():
    rng = np.random.default_rng(0)
    X = sparse.random_array((500, 3000), density=0.01, format="csr", rng=rng)
    y = X @ rng.normal(size=3000) > 0
    best = svm.LinearSVC(loss="hinge", fit_intercept=False, tol=1e-8, max_iter=10**5).fit(X, y)
    risk = fl.LinearRisk(X, y, fl.Hinge(), penalty=fl.Penalty(l2=1 / 500), intercept=False)
    assert_reaches(risk, parameters(best), within=2e-4)


@pytest.mark.parametrize(("data", "l1"), [(IRIS, 0.0), (IRIS, 0.01), (WINE, 0.01)])
def test_multiclass_hinge_under_l1(data, l1):
    risk = fl.LinearRisk(*data, fl.MulticlassHinge(), penalty=fl.Penalty(l1=l1))
    assert_reaches(risk, least_hinge(*data, l1))


def test_multiclass_hinge_under_l2():
    best = svm.LinearSVC(
        multi_class="crammer_singer", fit_intercept=False, tol=1e-6, max_iter=10**5, random_state=0
    ).fit(*IRIS)
    penalty = fl.Penalty(l2=1 / 150)
    risk = fl.LinearRisk(*IRIS, fl.MulticlassHinge(), penalty=penalty, intercept=False)
    assert_reaches(risk, parameters(best))


def test_a_custom_loss_with_two_kinks():
    def insensitive(prediction, target):
        r = prediction - target
        return np.maximum(abs(r) - 10, 0), np.sign(r) * (abs(r) > 10), np.ones_like(r)

    X, y = scale(DIABETES[0]), DIABETES[1]
    best = svm.SVR(kernel="linear", epsilon=10, C=10, tol=1e-6).fit(X, y)
    risk = fl.LinearRisk(X, y, fl.custom(insensitive), penalty=fl.Penalty(l2=0.1 / len(y)))
    assert_reaches(risk, parameters(best))


def test_a_custom_loss_that_is_negative():
    poisson = fl.custom(
        lambda z, y: (np.exp(z) - y * z, np.exp(z) - y, np.exp(z)), takes="log_means"
    )
    best = linear_model.PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-10)
    result = fl.gradient_descent(fl.LinearRisk(*DIABETES, poisson))
    assert result.success
    np.testing.assert_allclose(result.x, parameters(best.fit(*DIABETES)), rtol=1e-3)


def test_a_wrong_gradient_is_no_success():
    backwards = fl.custom(lambda z, y: ((z - y) ** 2, 2 * (y - z), np.full_like(z, 2)))
    risk = fl.LinearRisk([[1.0], [2.0], [4.0]], [1.0, 3.0, 2.0], backwards)
    assert not fl.gradient_descent(risk, max_iter=10).success


@pytest.mark.parametrize("loss", [fl.SoftmaxCrossEntropy(), fl.MulticlassHinge()], ids=repr)
def test_separable_classes_lose_all_their_risk(loss):
    result = fl.gradient_descent(fl.LinearRisk(*WINE, loss))
    assert result.success
    assert result.fun < 1e-20


@pytest.mark.parametrize("loss", [fl.MSE(), fl.Pinball(quantile=0.8)], ids=repr)
def test_an_exact_fit(loss):
    X, theta = DIABETES[0], np.arange(1.0, 12.0)
    result = fl.gradient_descent(fl.LinearRisk(X, X @ theta[:-1] + theta[-1], loss))
    assert result.success
    np.testing.assert_allclose(result.x, theta, rtol=1e-7)


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("shape", [(3000, 1500), (300, 5000)])
def test_sparse_lasso(shape, layout):
    rng = np.random.default_rng(0)
    X = sparse.random_array(shape, density=0.02, format=layout, rng=rng)
    y = X[:, :20] @ rng.normal(size=20) + 0.1 * rng.normal(size=shape[0])
    best = linear_model.Lasso(alpha=1e-3, tol=1e-12, max_iter=10**4).fit(X, y)
    risk = fl.LinearRisk(X, y, fl.Huber(delta=np.inf), penalty=fl.Penalty(l1=1e-3))
    result = assert_reaches(risk, parameters(best), within=1e-9)
    np.testing.assert_array_equal(result.x == 0, parameters(best) == 0)
