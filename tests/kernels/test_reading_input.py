"""Input is read as it stands: never written, broadcast, or wrapped around in its own type."""

import numpy as np
import pytest
from catalogue import every_float, every_loss
from checks import assert_all_close, assert_close
from inputs import fortran, ordinary
from numpy.testing import assert_array_equal

import fusedloss as fl

pytestmark = pytest.mark.usefixtures("isa")


@every_loss()
@every_float
@pytest.mark.parametrize("shape", [(40, 3), (3, 700)])
def test_inputs_are_not_overwritten(case, dtype, shape):
    originals = *ordinary(case, shape, dtype, soft=True), np.ones(shape[0], dtype)
    for layout in (np.copy, fortran):
        z, y, weight = copies = [layout(x) for x in originals]
        case.loss().value_and_grad(z, y, sample_weight=weight)
        case.loss().value_grad_hess(z, y, sample_weight=weight, reduction="none")
        for copy, original in zip(copies, originals, strict=True):
            assert_array_equal(copy, original)


@every_loss()
def test_a_read_only_memory_map(case, tmp_path):
    z, y = ordinary(case, (30, 4))
    np.save(tmp_path / "z.npy", z)
    np.save(tmp_path / "y.npy", y)
    mapped = (np.load(tmp_path / name, mmap_mode="r") for name in ("z.npy", "y.npy"))
    assert_all_close(case.loss().value_and_grad(*mapped), case.reference(z, y))


@every_loss(lambda case: not case.has_rows)
def test_a_column_against_a_vector_is_not_broadcast(case):
    z, y = ordinary(case, (7,))
    value, grad = case.reference(z, y)
    assert_all_close(case.loss().value_and_grad(z[:, None], y), (value, grad[:, None]))
    assert_all_close(case.loss().value_and_grad(z, y[:, None]), (value, grad))
    assert case.loss()(z[:, None], y, reduction="none").size == 7


def test_an_unsigned_residual_does_not_wrap():
    assert fl.mse(np.uint8([10, 200]), np.uint8([30, 100])) == 5200


@every_loss(lambda case: case.predictions == case.targets == "values")
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int32, np.uint64, np.int64])
def test_no_integer_residual_wraps(case, dtype):
    z = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    expected = case.reference(np.float64(z), np.float64(z[::-1]))
    assert_all_close(case.loss().value_and_grad(z, z[::-1]), expected)


@every_loss(lambda case: case.takes_labels)
@pytest.mark.parametrize(("labels", "ignored"), [(np.uint8([156]), -100), (np.int8([44]), 300)])
def test_narrow_labels_do_not_wrap(case, labels, ignored):
    z, _ = ordinary(case, (1, 200))
    assert_close(case.loss(ignore_index=ignored)(z, labels), case.reference(z, labels)[0])
