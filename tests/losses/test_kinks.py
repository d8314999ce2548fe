"""The derivatives at the points where a formula changes its branch."""

import numpy as np
import pytest
from catalogue import every_float, one_hot
from numpy.testing import assert_array_equal
from tolerance import assert_near

import fusedloss as fl

pytestmark = pytest.mark.usefixtures("isa")


def everything(loss, z, y):
    return loss.value_grad_hess(z, y, reduction="none")


@every_float
@pytest.mark.parametrize(
    ("loss", "z", "expected"),
    [
        (fl.MAE(), 1, (0, 0, 0)),
        (fl.Pinball(quantile=0.2), 1, (0, 0, 0)),
        (fl.Huber(delta=2), 3, (2, 2, 1)),
        (fl.Huber(delta=2), -1, (2, -2, 1)),
        (fl.Hinge(), 1, (0, 0, 0)),
        (fl.Hinge(squared=True), 1, (0, 0, 0)),
    ],
    ids=repr,
)
def test_derivatives_at_the_kinks(loss, z, expected, dtype):
    assert_array_equal(np.ravel(everything(loss, np.array([z], dtype), [1])), expected)


@every_float
@pytest.mark.parametrize("classes", [4, 300])
def test_the_first_of_tied_rivals_takes_the_hinge_gradient(dtype, classes):
    _, grad, _ = everything(fl.MulticlassHinge(), np.zeros((2, classes), dtype), [0, 2])
    assert_array_equal(grad, one_hot([1, 0], classes) - one_hot([0, 2], classes))


@every_float
@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_the_gradient_at_the_branch_point(dtype, zero):
    _, grad, hess = fl.Logistic().value_grad_hess(np.array([zero], dtype), [1])
    assert_near([grad[0], hess[0]], [-0.5, 0.25], 8, dtype)
