"""Infinite logits and ignored rows, alone and with other options. The values are from mpmath."""

import math

import numpy as np
import pytest
from catalogue import every_float, every_loss
from checks import assert_close
from inputs import ordinary
from numpy import inf, nan
from numpy.testing import assert_array_equal
from tolerance import assert_near

import fusedloss as fl

pytestmark = pytest.mark.usefixtures("isa")


def test_a_masked_class_with_a_soft_target():
    value, grad = fl.SoftmaxCrossEntropy().value_and_grad([1, -inf, 3], [0.25, 0, 0.75])
    assert_near(value, 0.6269280110429725, 14)
    assert_close(grad, [-0.13079707797788244, 0, 0.13079707797788244])


def test_a_masked_class_with_smoothing():
    assert fl.softmax_cross_entropy([1, -inf, 3], 0, label_smoothing=0.1) == inf


@every_float
def test_infinite_logits(dtype):
    z = np.array([inf, -inf, inf, -inf], dtype)
    assert_array_equal(fl.logistic(z, [1, 0, 0, 1], reduction="none"), [0, 0, inf, inf])


@every_loss(lambda case: case.takes_labels)
@every_float
def test_everything_ignored(case, dtype):
    z, _ = ordinary(case, (21, 3), dtype)
    loss, labels = case.loss(ignore_index=-100), np.full(21, -100)
    mean, grad, hess = loss.value_grad_hess(z, labels)
    assert math.isnan(mean)
    assert loss(z, labels, reduction="sum") == 0
    assert_array_equal([grad, hess], 0)


def test_padding_holds_rubbish():
    loss = fl.SoftmaxCrossEntropy(ignore_index=-100)
    value, grad = loss.value_and_grad([[2, 0], [nan, nan], [2, 0]], [0, -100, 1])
    assert_near(value, 1.1269280110429725, 22)
    assert_array_equal(grad[1], 0)


@every_float
def test_options_together(dtype):
    loss = fl.SoftmaxCrossEntropy(class_weight=[1, 2, 3], label_smoothing=0.25, ignore_index=-100)
    value = loss(np.array([[1, 2, 4], [0, 3, 1]], dtype), [2, -100])
    assert_near(value, 0.3501366290377063, 23, dtype)
