"""The relations between losses that their definitions imply."""

import numpy as np
import pytest
from catalogue import DEFAULTS, every_float, every_option, one_hot
from checks import assert_all_close, assert_close
from inputs import hard_elements, hard_rows, ordinary

import fusedloss as fl

pytestmark = pytest.mark.usefixtures("isa")

LOGITS, LABELS = ordinary(DEFAULTS["softmax_cross_entropy"], (25, 4))
SCORES, OUTCOMES = ordinary(DEFAULTS["logistic"], (25,))
P = np.exp(LOGITS) / np.exp(LOGITS).sum(axis=1, keepdims=True)
SIGMOIDS = 1 / (1 + np.exp(-SCORES))


def everything(loss, z, y):
    return loss.value_grad_hess(z, y, reduction="none")


def test_the_cross_entropy_gradient_is_p_minus_y():
    assert_close(everything(fl.SoftmaxCrossEntropy(), LOGITS, LABELS)[1], P - one_hot(LABELS, 4))
    assert_close(everything(fl.Logistic(), SCORES, OUTCOMES)[1], SIGMOIDS - OUTCOMES)


@pytest.mark.parametrize(
    ("softmax", "sigmoid"),
    [(fl.SoftmaxCrossEntropy(), fl.Logistic()), (fl.SoftmaxFocal(), fl.SigmoidFocal())],
)
def test_two_class_softmax_is_the_sigmoid(softmax, sigmoid):
    value, grad, hess = everything(softmax, np.stack([0 * SCORES, SCORES], axis=1), OUTCOMES)
    assert_all_close((value, grad[:, 1], hess[:, 1]), everything(sigmoid, SCORES, OUTCOMES))


def test_focal_with_gamma_zero_is_cross_entropy():
    for focal, plain, z, y in [
        (fl.SoftmaxFocal, fl.SoftmaxCrossEntropy, LOGITS, LABELS),
        (fl.SigmoidFocal, fl.Logistic, SCORES, OUTCOMES),
    ]:
        assert_all_close(everything(focal(gamma=0), z, y), everything(plain(), z, y))


def test_log_loss_of_the_probabilities_is_cross_entropy_of_the_logits():
    assert_close(fl.log_loss(P, LABELS), fl.softmax_cross_entropy(LOGITS, LABELS))
    assert_close(fl.binary_log_loss(SIGMOIDS, OUTCOMES), fl.logistic(SCORES, OUTCOMES))


def test_mse_through_a_sigmoid_stalls_on_a_confident_mistake_and_logistic_does_not():
    assert -1e-12 < everything(fl.SigmoidMSE(), [-30.0], [1])[1][0] < 0
    assert everything(fl.Logistic(), [-30.0], [1])[1][0] == pytest.approx(-1)


def test_huber_and_pinball_meet_mse_and_mae():
    assert_close(fl.huber(SCORES, OUTCOMES, delta=np.inf), fl.mse(SCORES, OUTCOMES) / 2)
    assert_close(fl.pinball(SCORES, OUTCOMES), fl.mae(SCORES, OUTCOMES) / 2)


def test_tweedie_is_poisson_at_power_one_and_gamma_at_power_two():
    y, mean = OUTCOMES + 2, np.exp(SCORES)
    assert_close(fl.tweedie(SCORES, y, power=1), np.mean(y * np.log(y / mean) - y + mean))
    assert_close(fl.tweedie(SCORES, y, power=2), np.mean(np.log(mean / y) + y / mean - 1))


@every_option(lambda case: not case.has_spread)  # a density may exceed 1
@every_float
def test_losses_are_not_negative(case, dtype):
    if case.has_classes:
        z, y = hard_rows(case, dtype, 5, 2000, soft=case.takes_soft_targets)
    else:
        z, y = hard_elements(case, dtype, size=20_000)
    assert case.loss(z.shape[-1])(z, y, reduction="none").min() >= 0
