"""Each instruction set agrees with the baseline at the sizes where its blocks begin and end.

The inputs are small and need no oracle, so that these tests also suit an emulated processor.
"""

import numpy as np
import pytest
from catalogue import every_float, every_loss, every_option
from checks import assert_all_close, using_isa
from inputs import fortran, ordinary

import fusedloss as fl

# Rows and classes, either side of one and two vectors of any width.
SHAPES = [(67, 2), (33, 3), (35, 5), (17, 15), (33, 31), (9, 33), (33, 63), (3, 64), (18, 65)]
SHAPES += [(530, 4), (2, 1001)]


def on_baseline(call, *arguments, **keywords):
    with using_isa("baseline"):
        return call(*arguments, **keywords)


def check(loss, z, y, dtype, **keywords):
    expected = on_baseline(loss.value_grad_hess, z, y, **keywords)
    assert_all_close(loss.value_grad_hess(z, y, **keywords), expected, dtype)
    assert_all_close(loss.value_and_grad(z, y, **keywords), expected[:2], dtype)
    assert_all_close([loss(z, y, **keywords)], expected[:1], dtype)


@every_option(lambda case: not case.has_rows)
@every_float
def test_elementwise_losses(case, dtype, isa):
    for size in (31, 1057):
        z, y = ordinary(case, (size,), dtype)
        check(case.loss(size), z, y, dtype, reduction="none")
    check(case.loss(size), z, y.astype(np.float64), dtype, sample_weight=np.arange(size) % 3)


@every_loss(lambda case: case.has_rows)
@every_float
def test_rows_with_labels(case, dtype, isa):
    for shape in SHAPES:
        check(case.loss(), *ordinary(case, shape, dtype), dtype, reduction="none")


@every_option(lambda case: case.has_rows)
@every_float
@pytest.mark.parametrize("layout", [np.copy, fortran], ids=["C", "Fortran"])
def test_rows_with_options_and_weights(case, dtype, layout, isa):
    for (rows, classes), soft in [((35, 7), False), ((19, 70), True)]:
        z, y = map(layout, ordinary(case, (rows, classes), dtype, soft=soft))
        check(case.loss(classes), z, y, dtype, sample_weight=np.arange(rows) % 3)


@every_float
def test_a_row_of_several_chunks(dtype, isa):
    z = np.resize(np.linspace(-9, 9, 101, dtype=dtype), (1, 66_001))
    check(fl.SoftmaxCrossEntropy(), z, [66_000], dtype)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_row_functions(dtype, isa):
    for shape in SHAPES:
        z = np.random.default_rng(0).normal(size=shape).astype(dtype)
        for function in (fl.softmax, fl.log_softmax, fl.logsumexp):
            result = function(z)
            assert_all_close([result], [on_baseline(function, z)], result.dtype)
        assert fl.accuracy(z, z.argmax(-1)) == 1
        assert fl.accuracy(z, z.argmin(-1)) == 0


@every_float
@pytest.mark.parametrize("layout", [np.copy, fortran], ids=["C", "Fortran"])
def test_linear_risks(dtype, layout, isa):
    rng = np.random.default_rng(0)
    for rows, features in [(67, 3), (35, 16), (33, 31), (130, 70)]:
        X = layout((rng.normal(size=(rows, features)) / features).astype(dtype))
        for loss, classes in [
            (fl.Logistic(), 2),
            *((fl.SoftmaxCrossEntropy(), k) for k in (3, 10)),
        ]:
            risk = fl.LinearRisk(X, np.arange(rows) % classes, loss)
            theta = rng.normal(size=risk.size)
            expected = on_baseline(risk.value_and_grad, theta)
            assert_all_close(risk.value_and_grad(theta), expected, dtype)


@every_float
def test_a_bad_value_is_found_in_any_lane(dtype, isa):
    for lane in range(33):
        bad = 2 * (np.arange(33) == lane)
        with pytest.raises(ValueError, match=rf"target\[{lane}\]"):
            fl.logistic(np.zeros(33, dtype), bad)
        with pytest.raises(ValueError, match=rf"target\[{lane}\]"):
            fl.softmax_cross_entropy(np.zeros((33, 2), dtype), bad)
