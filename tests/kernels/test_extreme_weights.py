"""Weights at the ends of the working type's range."""

import math

import numpy as np
import pytest
from catalogue import DEFAULTS
from numpy.testing import assert_allclose

import fusedloss as fl


@pytest.mark.parametrize("name", ["mse", "softmax_cross_entropy"])
def test_a_weight_too_small_for_float32_still_counts(name):
    loss = DEFAULTS[name].loss()
    z = np.ones((2, 2) if DEFAULTS[name].has_classes else 2, np.float32)
    assert fl.evaluate(loss, z, [0, 0], sample_weight=[1, 1e-50]).count == 2
    with pytest.raises(ValueError, match=r"sample_weight\[1\]"):
        loss(z, [0, 0], sample_weight=[1, -1e-50])
    z[1] = np.nan
    assert math.isnan(loss(z, [0, 0], sample_weight=[1, 1e-50]))


@pytest.mark.parametrize("scale", [1e-50, 1e40])
def test_the_linear_layer_s_mean_ignores_the_scale_of_weights(scale):
    rng = np.random.default_rng(0)
    hidden, weight = rng.normal(size=(2, 4, 3)).astype(np.float32)
    call, weights = fl.LinearCrossEntropy().value_and_grad, np.array([1.0, 2.0, 0.0, 3.0])
    expected, plain = call(hidden, weight, [0, 1, 2, 3], sample_weight=weights)
    value, scaled = call(hidden, weight, [0, 1, 2, 3], sample_weight=weights * scale)
    assert value == pytest.approx(expected, rel=1e-6)
    for result, part in zip(scaled[:2], plain[:2], strict=True):
        assert_allclose(result, part, rtol=1e-4)


def layer_mean(X, labels, class_weight=None, sample_weight=None):
    """The mean loss of a linear layer of zeros, and the gradient of its weights."""
    loss = fl.LinearCrossEntropy(class_weight=class_weight)
    zeros = np.zeros((2, X.shape[1]), X.dtype)
    value, (_, grad, _) = loss.value_and_grad(X, zeros, labels, sample_weight=sample_weight)
    return value, grad.ravel()


def risk_mean(X, labels, class_weight=None, sample_weight=None):
    loss = fl.SoftmaxCrossEntropy(class_weight=class_weight)
    risk = fl.LinearRisk(X, labels, loss, sample_weight=sample_weight, intercept=False)
    return risk.value_and_grad(np.zeros(risk.size))


@pytest.mark.parametrize("mean", [layer_mean, risk_mean])
@pytest.mark.parametrize("scale", [1e-50, 1, 1e40])
def test_a_linear_model_s_mean_ignores_the_scale_of_class_weights(mean, scale):
    value, grad = mean(np.float32([[1], [2]]), [0, 1], class_weight=[scale, 3 * scale])
    assert value == pytest.approx(math.log(2), rel=1e-6)
    slope = (1 * 1 * (0.5 - 1) + 3 * 2 * 0.5) / (1 + 3)  # Σ w·x·(p − t) / Σ w, for class 0
    assert_allclose(grad, [slope, -slope], rtol=1e-6)


@pytest.mark.parametrize("mean", [layer_mean, risk_mean])
def test_a_linear_model_refuses_weights_whose_sum_overflows(mean):
    with pytest.raises(ValueError, match="rescale sample_weight"):
        mean(np.ones((2, 1)), [0, 1], sample_weight=[1e308, 1e308])


def test_a_large_weight_does_not_cost_a_float32_mean_its_range():
    assert fl.mse(np.float32([1e12]), 0, sample_weight=[1e16]) == pytest.approx(1e24, rel=1e-6)
    _, grad = fl.Logistic().value_and_grad(np.float32([60]), [1], sample_weight=[1e17])
    assert_allclose(grad, -math.exp(-60), rtol=16 * np.finfo(np.float32).eps)


@pytest.mark.parametrize("scale", [1e-310, 1e308])
def test_weights_that_a_mean_cannot_divide_by_are_refused(scale):
    with pytest.raises(ValueError, match="rescale sample_weight"):
        fl.MSE().value_and_grad([1.0, 2.0], 0, sample_weight=[scale, scale])
