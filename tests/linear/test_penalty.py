import pickle

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import fusedloss as fl


def test_value_and_gradient():
    theta = np.array([[3.0, 0.0], [-1.0, 0.5]])
    penalty = fl.Penalty(l1=0.25, l2=2.0)
    value, grad = penalty.value_and_grad(theta)
    assert value == penalty(theta) == 0.25 * 4.5 + 10.25
    np.testing.assert_array_equal(grad, [[6.25, 0.0], [-2.25, 1.25]])


@pytest.mark.parametrize(("l1", "l2"), [(0.7, 0.0), (0.0, 0.7), (0.4, 1.5)])
@pytest.mark.parametrize("theta", [-2.0, -0.1, 0.0, 0.9])
def test_prox_solves_its_minimisation(l1, l2, theta):
    penalty = fl.Penalty(l1=l1, l2=l2)
    best = minimize_scalar(lambda x: 0.5 * penalty(x) + 0.5 * (x - theta) ** 2, tol=1e-12)
    assert penalty.prox(theta, 0.5) == pytest.approx(best.x, abs=1e-7)


def test_prox_gives_exact_zeros_and_leaves_its_input():
    theta = np.array([0.3, -0.5, 2.0])
    np.testing.assert_array_equal(fl.Penalty(l1=1.0).prox(theta, 0.5), [0.0, 0.0, 1.5])
    np.testing.assert_array_equal(theta, [0.3, -0.5, 2.0])


def test_narrow_types_do_not_wrap():
    assert fl.Penalty(l1=1.0, l2=2.0)(np.int8([-128])) == 128 + 128**2


def test_a_term_that_is_off_cannot_overflow():
    assert fl.Penalty(l1=1.0)([1e200]) == 1e200


@pytest.mark.parametrize("name", ["l1", "l2"])
@pytest.mark.parametrize("bad", [-1.0, np.nan, np.inf])
def test_strength_out_of_range(name, bad):
    with pytest.raises(ValueError, match=name):
        fl.Penalty(**{name: bad})


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"theta\[1\]"):
        fl.Penalty()([0.0, np.nan])
    with pytest.raises(ValueError, match="step"):
        fl.Penalty().prox([0.0], -1.0)


def test_is_an_immutable_value():
    penalty = fl.Penalty(l1=1, l2=2)
    assert pickle.loads(pickle.dumps(penalty)) == penalty
    with pytest.raises(AttributeError):
        penalty.l1 = 3.0
