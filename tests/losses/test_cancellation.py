"""Input on which the plain formula loses its digits or overflows. The values are from mpmath."""

import math

import numpy as np
import pytest
from catalogue import every_float, every_loss, gap
from checks import assert_all_close
from inputs import ordinary
from tolerance import assert_near

import fusedloss as fl

pytestmark = pytest.mark.usefixtures("isa")


@every_float
def test_a_confident_prediction_does_not_round_to_zero(dtype):
    z = np.array([45, 0, -1], dtype)
    value, grad = fl.SoftmaxCrossEntropy().value_and_grad(z, 0)
    assert_near([value, -grad[0]], 3.9155803163047749e-20, 12 + gap(z), dtype)


def test_a_large_common_offset():
    z = np.full(3, 3e8, np.float32)
    assert_near(fl.softmax_cross_entropy(z, 0), math.log(3), 12, np.float32)


@every_loss(lambda case: case.has_classes and case.predictions == "logits")
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 3e8), (np.float64, -1e300)])
@pytest.mark.parametrize("classes", [3, 300])
def test_no_loss_on_logits_sees_a_common_offset(case, dtype, offset, classes):
    z, y = ordinary(case, (20, classes), dtype)
    results = (case.loss().value_grad_hess(np.full_like(z, x), y) for x in (offset, 0))
    assert_all_close(*results, dtype)


@every_float
def test_focal_with_gamma_under_one(dtype):
    results = fl.SigmoidFocal(gamma=0.5).value_grad_hess(np.array([20], dtype), [1])
    expected = [9.3576229495526762e-14, -1.4036434405041516e-13, 2.1054651559343528e-13]
    assert_near(np.hstack(results), expected, 9, dtype)


def test_a_long_float32_sum_does_not_drift():
    residuals = np.broadcast_to(np.full(10**4, 0.1, np.float32), (10**4, 10**4))
    assert_near(fl.mae(residuals, 0.0), float(np.float32(0.1)), 12, np.float32)


def test_half_precision_does_not_overflow():
    z, labels = np.zeros((10**5, 3), np.float16), np.zeros(10**5, int)
    total = fl.softmax_cross_entropy(z, labels, reduction="sum")
    assert_near(total, 10**5 * math.log(3), 20, np.float32)
    assert fl.mse(np.float16([60_000]), np.float16([-60_000])) == pytest.approx(1.44e10, rel=1e-6)
