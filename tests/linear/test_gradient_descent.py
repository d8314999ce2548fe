import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, stats
from sklearn import datasets, linear_model
from sklearn.preprocessing import scale

import fusedloss as fl


def load(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return scale(X), y


CANCER, WINE, DIABETES = load("breast_cancer"), load("wine"), load("diabetes")


def fit(risk):
    result = fl.gradient_descent(risk, tol=1e-10, max_iter=5000)
    assert result.success, result.message
    assert result.fun == pytest.approx(risk(result.x), rel=1e-14)
    return risk.split(result.x)


def assert_same_model(ours, theirs):
    coef, intercept = ours
    expected = theirs.coef_.reshape(coef.shape)
    np.testing.assert_array_equal(coef == 0, expected == 0)
    np.testing.assert_allclose(coef, expected, rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(intercept, theirs.intercept_, rtol=1e-5)


@pytest.mark.parametrize(("l1", "l2"), [(0.0, 0.01), (0.02, 0.01), (0.03, 0.0)])
@pytest.mark.parametrize(
    ("data", "loss"), [(CANCER, fl.Logistic()), (WINE, fl.SoftmaxCrossEntropy())], ids=["2", "3"]
)
def test_optimum_is_logistic_regressions(data, loss, l1, l2):
    X, y = data
    theirs = linear_model.LogisticRegression(
        C=1 / (len(y) * (l1 + l2)),
        l1_ratio=l1 / (l1 + l2),
        solver="saga" if l1 else "newton-cg",
        tol=1e-11,
        max_iter=100_000,
        random_state=0,
    ).fit(X, y)
    assert (theirs.coef_ == 0).any() == (l1 > 0)
    assert_same_model(fit(fl.LinearRisk(X, y, loss, penalty=fl.Penalty(l1, l2))), theirs)


def test_optimum_is_ridges():
    X, y = DIABETES
    weights = np.random.default_rng(0).uniform(0, 2, len(y))
    theirs = linear_model.Ridge(alpha=30.0).fit(X, y, sample_weight=weights)
    penalty = fl.Penalty(l2=2 * 30.0 / weights.sum())
    risk = fl.LinearRisk(X, y, fl.MSE(), penalty=penalty, sample_weight=weights)
    assert_same_model(fit(risk), theirs)


@pytest.mark.parametrize("ratio", [0.9, 1.0])
def test_optimum_is_elastic_nets(ratio):
    theirs = linear_model.ElasticNet(alpha=2.0, l1_ratio=ratio, tol=1e-14).fit(*DIABETES)
    assert (theirs.coef_ == 0).any()
    penalty = fl.Penalty(l1=2.0 * ratio, l2=2.0 * (1 - ratio))
    risk = fl.LinearRisk(*DIABETES, fl.Huber(delta=np.inf), penalty=penalty)
    assert_same_model(fit(risk), theirs)


def test_least_squares_is_the_gaussian_maximum_likelihood():
    X, y = DIABETES
    risk = fl.LinearRisk(X, y, fl.MSE())
    result = fl.gradient_descent(risk, tol=1e-9)
    design = np.column_stack([X, np.ones(len(y))])
    np.testing.assert_allclose(result.x, np.linalg.lstsq(design, y)[0], rtol=1e-7)

    def surprise(parameters):
        mean, log_variance = design @ parameters[:-1], parameters[-1]
        return -stats.norm.logpdf(y, mean, np.exp(log_variance / 2)).sum()

    likeliest = optimize.minimize(surprise, np.r_[np.zeros(risk.size), 10.0], jac="3-point").x
    np.testing.assert_allclose(result.x, likeliest[:-1], rtol=1e-3)
    assert result.fun == pytest.approx(np.exp(likeliest[-1]), rel=1e-5)


def test_scipy_finds_the_same_optimum():
    risk = fl.LinearRisk(*WINE, fl.SoftmaxCrossEntropy(), penalty=fl.Penalty(l2=0.1))
    theirs = optimize.minimize(
        risk.value_and_grad, np.zeros(risk.size), jac=True, method="L-BFGS-B", tol=1e-14
    )
    np.testing.assert_allclose(fl.gradient_descent(risk, tol=1e-9).x, theirs.x, atol=1e-5)


def test_a_fixed_step_is_the_textbook_update():
    risk = fl.LinearRisk(*CANCER, fl.Logistic(), penalty=fl.Penalty(l2=0.1))
    start = np.linspace(-1, 1, risk.size)
    path = [start.copy()]
    for _ in range(3):
        path.append(path[-1] - 0.5 * risk.value_and_grad(path[-1])[1])
    seen = []
    result = fl.gradient_descent(risk, start, step=0.5, max_iter=3, callback=seen.append)
    np.testing.assert_array_equal([start, *seen], path)
    np.testing.assert_array_equal(result.history, [risk(theta) for theta in path])
    assert (result.nit, result.success) == (3, False)
    assert "max_iter" in result.message


def test_the_default_beats_the_best_fixed_step_and_never_climbs():
    X, y = DIABETES
    risk = fl.LinearRisk(X, y, fl.MSE())
    curvature = 2 * np.linalg.eigvalsh(X.T @ X / len(y))[-1]
    fixed = fl.gradient_descent(risk, step=1.9 / curvature, max_iter=10_000)
    searched = fl.gradient_descent(risk)
    assert fixed.success
    assert searched.success
    assert searched.nit < fixed.nit / 5
    assert np.diff(searched.history).max() < 1e-13 * searched.fun


def test_float32_data_meets_the_default_tolerance():
    X, y = CANCER
    single, double = (
        fl.gradient_descent(fl.LinearRisk(held, y, fl.Logistic(), penalty=fl.Penalty(0.01, 0.01)))
        for held in (X.astype("f4"), X)
    )
    assert single.success
    np.testing.assert_allclose(single.x, double.x, atol=1e-3)


@pytest.mark.parametrize("unit", [1e-4, 1e6])
def test_the_scale_is_found_without_an_intercept(unit):
    X, y = DIABETES
    risk = fl.LinearRisk(X * unit, y, fl.MSE(), intercept=False)
    result = fl.gradient_descent(risk, tol=1e-7)
    assert result.success
    np.testing.assert_allclose(result.x * unit, np.linalg.lstsq(X, y)[0], rtol=1e-4)


@pytest.mark.parametrize("step", [1.0, 1e30, 1e308])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("loss", [fl.MSE(), fl.Tweedie()], ids=["mse", "tweedie"])
def test_divergence_is_reported(loss, dtype, step):
    X, y = DIABETES
    risk = fl.LinearRisk(X.astype(dtype), y, loss, penalty=fl.Penalty(1.0, 1.0))
    result = fl.gradient_descent(risk, step=step)
    assert not result.success
    assert "diverged" in result.message
    assert np.isfinite([*result.x, result.fun, *result.history]).all()


def test_an_overflowing_start_is_reported():
    risk = fl.LinearRisk(*DIABETES, fl.Tweedie())
    result = fl.gradient_descent(risk, np.full(risk.size, 1e4))
    assert not result.success
    assert "start" in result.message


def test_a_kink_does_not_pass_for_convergence_under_a_fixed_step():
    result = fl.gradient_descent(fl.LinearRisk(*DIABETES, fl.MAE()), step=10.0, max_iter=300)
    assert not result.success


def test_the_step_stays_finite_where_the_risk_has_no_minimum():
    risk = fl.LinearRisk([[1e-3], [-1e-3]], [1, 0], fl.Logistic(), intercept=False)
    result = fl.gradient_descent(risk, tol=0)
    assert result.fun < 1e-290


def test_a_start_at_the_optimum_takes_no_step():
    result = fl.gradient_descent(fl.LinearRisk([[1.0], [2.0]], [0.0, 0.0], fl.MSE()), tol=0)
    assert (result.success, result.nit, result.fun) == (True, 0, 0.0)


@pytest.mark.parametrize(
    "bad",
    [
        {"step": 0.0},
        {"step": np.inf},
        {"max_iter": -1},
        {"tol": -1.0},
        {"theta0": np.zeros(3)},
        {"theta0": np.full(11, np.nan)},
    ],
    ids=str,
)
def test_bad_options_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        fl.gradient_descent(fl.LinearRisk(*DIABETES, fl.MSE()), **bad)


def test_the_training_example(tmp_path, monkeypatch, capsys):
    script, plot = Path(__file__).parents[2] / "examples" / "train_linear.py", tmp_path / "plot.png"
    monkeypatch.setattr(sys, "argv", [str(script), str(plot)])
    runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr().out
    ends = dict(re.findall(r"(.*): accuracy .* ([\d.]+)% at the end", printed))
    assert float(ends["logistic"]) > 80
    assert float(ends["MSE of a sigmoid"]) < 5
    assert plot.read_bytes().startswith(b"\x89PNG")
