"""logsumexp, softmax and log_softmax, compiled and in the reference."""

import functools

import numpy as np
import oracle
import pytest
from catalogue import DEFAULTS, every_float, softmax_bound
from checks import assert_close, assert_within
from inputs import LAYOUTS, fortran, hard_rows
from numpy import inf, nan
from numpy.testing import assert_array_equal

import fusedloss as fl
from fusedloss import reference

pytestmark = pytest.mark.usefixtures("isa")

NAMES = ["logsumexp", "softmax", "log_softmax"]
both_modules = pytest.mark.parametrize("module", [fl, reference], ids=["kernels", "reference"])


def exact_row_functions(row, _):
    p, _, log_p = row.softmax()
    return [row.z[row.top], -log_p[row.top]], [[x] for x in p], [[x] for x in log_p]


@functools.cache
def solved(dtype, classes):
    z, _ = hard_rows(DEFAULTS["softmax_cross_entropy"], dtype, classes, 19 if classes < 999 else 4)
    z[1] -= z[1].max()  # so that logsumexp is all tail
    return z, oracle.rows(exact_row_functions, z, np.zeros_like(z))


@every_float
@pytest.mark.parametrize("classes", [2, 3, 10, 17, 100, 1001, 70_001])
@pytest.mark.parametrize("layout", [np.copy, fortran])
def test_the_softmax_bound_holds(dtype, classes, layout):
    z, exact = solved(dtype, classes)
    for name, expected in zip(NAMES, exact, strict=True):
        result = getattr(fl, name)(layout(z))
        assert result.dtype == dtype
        assert_within(result, expected, softmax_bound(z, None), name)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int16])
def test_any_axis_layout_and_type(name, dtype):
    x = np.random.default_rng(0).normal(0, 3, (3, 50, 7)).astype(dtype)
    working = np.float32 if dtype in (np.float16, np.float32) else np.float64
    for axis in (0, 1, -1):
        expected = getattr(reference, name)(np.float64(x), axis)
        for layout in LAYOUTS:
            result = getattr(fl, name)(layout(x), axis)
            assert result.dtype == working
            assert_close(result, expected, working)


@both_modules
@every_float
@pytest.mark.parametrize("padding", [0, 200])
def test_infinities_and_nan(module, dtype, padding):
    rows = [[5, -inf], [inf, 1], [-inf, -inf], [nan, 1], [inf, nan], [-inf, nan], [inf, inf]]
    x = np.pad(rows, [(0, 0), (0, padding)], constant_values=-inf).astype(dtype)
    assert_array_equal(module.logsumexp(x)[:6], [5, inf, -inf, nan, nan, nan])
    assert_array_equal(module.softmax(x)[:, :2], [[1, 0]] * 2 + [[nan, nan]] * 5)
    assert_array_equal(module.log_softmax(x)[:, :2], [[0, -inf]] * 2 + [[nan, nan]] * 5)


@both_modules
def test_a_single_row_a_single_column_and_no_rows(module):
    assert_close(module.logsumexp([0, 0]), np.log(2))
    assert_array_equal(module.logsumexp([[3], [4]]), [3, 4])
    assert_array_equal(module.softmax([[3], [4]]), [[1], [1]])
    assert module.log_softmax(np.zeros((0, 3))).shape == (0, 3)


@pytest.mark.parametrize("name", NAMES)
def test_bad_input(name):
    with pytest.raises(ValueError, match="axis"):
        getattr(fl, name)(np.zeros((2, 3)), axis=2)
    with pytest.raises((TypeError, ValueError), match="complex"):
        getattr(fl, name)([1j, 2])
