"""No read or write strays outside an array, even one that lies against an unreadable page."""

import ctypes
import mmap
import os

import numpy as np
import pytest
from catalogue import every_float, every_loss
from checks import assert_all_close, assert_close
from inputs import ordinary

import fusedloss as fl

posix_only = pytest.mark.skipif(os.name != "posix", reason="relies on mprotect")
LIBC = ctypes.CDLL(None) if os.name == "posix" else None


def fenced(x, at_end=True, order="C"):
    """A copy of `x` whose last byte, or first, lies against a page that cannot be touched."""
    page = mmap.PAGESIZE
    room = -(-x.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for fence in (memory, memory[-page:]):
        address, size = ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(page)
        assert LIBC.mprotect(address, size, 0) == 0
    start = page + (room - x.nbytes) * at_end
    copy = memory[start : start + x.nbytes].view(x.dtype).reshape(x.shape, order=order)
    copy[...] = x
    return copy


@posix_only
@pytest.mark.parametrize(("at_end", "offset"), [(True, 3), (False, -1)])
def test_the_fence_is_there(at_end, offset, tmp_path):
    x = fenced(np.zeros(3, np.uint8), at_end)
    outside = (ctypes.c_char * 1).from_address(x.ctypes.data + offset)
    with open(tmp_path / "file", "wb", buffering=0) as file, pytest.raises(OSError):
        file.write(outside)


FENCED_SIZES = [(n,) for n in (1, 2, 3, 7, 9, 15, 17, 31, 33, 63, 64, 1025, 8193)]
FENCED_ROWS = [(rows, k) for rows in (1, 9, 32, 33) for k in (2, 3, 5, 7, 16, 35, 37, 65)]
PLACES = [(at_end, order) for at_end in (True, False) for order in "CF"]


@posix_only
@every_loss()
@every_float
def test_nothing_outside_an_array_is_touched(case, dtype, isa):
    shapes = [*FENCED_ROWS, (2, 1001)] if case.has_rows else FENCED_SIZES
    for i, shape in enumerate(shapes):
        z, y = ordinary(case, shape, dtype, soft=i % 3 == 0)
        weight = np.arange(1, len(z) + 1, dtype=dtype)
        expected = case.loss().value_grad_hess(z, y, sample_weight=weight)
        unweighted = case.loss()(z, y)
        for place in PLACES:
            inputs = [fenced(x, *place) for x in (z, y)]
            weights, grad, hess = (fenced(x, *place) for x in (weight, z, z))
            results = case.loss().value_grad_hess(
                *inputs, sample_weight=weights, grad_out=grad, hess_out=hess
            )
            assert_all_close(results, expected, dtype)
            assert_close(case.loss()(*inputs), unweighted, dtype)


@posix_only
@pytest.mark.parametrize("dtype", ["?", "i1", "i2", "i4", "i8", "f2", "f4", "f8", ">f4"])
def test_conversions_touch_nothing_outside(dtype, isa):
    for shape in [*FENCED_ROWS, (1, 70_001)]:
        z = (np.arange(np.prod(shape)).reshape(shape) % 3 == 0).astype(dtype)
        loss = fl.SoftmaxCrossEntropy(class_weight=np.ones(shape[1]), label_smoothing=0.1)

        def results(z, labels, loss=loss):
            rows = loss.value_and_grad(z, labels, sample_weight=labels, reduction="sum")
            return *rows, fl.logistic(z, z), fl.softmax(z), fl.accuracy(z, labels)

        expected = results(z, z[:, 0])
        for place in PLACES:
            found = results(fenced(z, *place), fenced(z[:, 0], *place))
            assert_all_close(found, expected, np.float32)


@posix_only
@every_float
@pytest.mark.parametrize(
    "loss", [fl.Logistic(), fl.SoftmaxCrossEntropy()], ids=["binary", "classes"]
)
def test_a_linear_risk_touches_nothing_outside(loss, dtype, isa):
    rng = np.random.default_rng(0)
    for rows, features in FENCED_ROWS:
        X, y = rng.normal(0, 0.1, (rows + 1, features)).astype(dtype), np.arange(rows + 1) % 2
        risk = fl.LinearRisk(X, y, loss)
        theta = rng.normal(size=risk.size)
        for place in PLACES:
            results = fl.LinearRisk(fenced(X, *place), y, loss).value_and_grad(theta)
            assert_all_close(results, risk.value_and_grad(theta), dtype)
