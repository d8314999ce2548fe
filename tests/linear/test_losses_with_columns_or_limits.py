"""Linear models whose loss fixes the number of outputs, or refuses some predictions."""

import numpy as np
import pytest
from catalogue import every_float, every_option
from inputs import ordinary
from numpy.testing import assert_allclose
from scipy import optimize

import fusedloss as fl

X = np.random.default_rng(1).normal(size=(1500, 3))


@every_option(lambda case: case.has_column_option or case.has_spread)
@every_float
def test_the_risk_is_the_loss_of_the_scores(case, dtype):
    z, y = ordinary(case, (len(X), 3))
    y = y[:, 0] if y.ndim == 2 and case.targets == "values" else y
    loss, weight = case.loss(3), np.arange(len(X)) % 3
    risk = fl.LinearRisk(X.astype(dtype), y, loss, sample_weight=weight)
    theta = np.linspace(-0.3, 0.3, 4 * z.shape[1])
    expected, slopes = loss.value_and_grad(risk.predict(theta, X), y, sample_weight=weight)
    value, grad = risk.value_and_grad(theta)
    assert value == pytest.approx(expected, rel=1e-5)
    assert_allclose(grad, np.append(slopes.T @ X, slopes.sum(axis=0)), 1e-4, 1e-6)


def test_a_mean_and_a_spread_are_recovered():
    y = 10 + 2 * X[:, 0] + np.exp(0.5 * X[:, 1]) * np.random.default_rng(0).normal(size=len(X))
    result = fl.gradient_descent(fl.LinearRisk(X, y, fl.GaussianNLL()))
    assert result.success
    assert_allclose(result.x, [2, 0, 0, 0, 0.5, 0, 10, 0], atol=0.07)


def test_a_search_may_stray_outside_msles_domain():
    y = np.exp(3 * X[:, 0])
    risk = fl.LinearRisk(X, y, fl.MSLE())
    assert 1e3 < risk([1.0, 0, 0, 0]) < np.inf
    result = fl.gradient_descent(risk)
    assert result.success
    assert result.fun == pytest.approx(fl.msle(risk.predict(result.x, X), y), rel=1e-12)
    found = optimize.minimize(risk.value_and_grad, np.zeros(4), jac=True, method="L-BFGS-B")
    assert result.fun == pytest.approx(found.fun, rel=1e-5)
