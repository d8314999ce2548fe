"""Huge arrays, the edge of readable memory, leaks, failed allocations, floating-point modes."""

import ctypes
import gc
import mmap
import os
import platform
import sys
import tracemalloc

import numpy as np
import pytest
from catalogue import DEFAULTS, every_float, every_loss
from checks import assert_all_close, assert_close
from fresh import linux_only, run
from inputs import ordinary

import fusedloss as fl

# ---- Past 32-bit indices. Zeros that are never written take no memory. ----

HUGE = 2**31 + 1001


@pytest.fixture(scope="module")
def huge_bytes():
    x = np.zeros(HUGE, np.uint8)
    x[[5, -1]] = 1, 30
    return x


def test_huge_count_of_elements(huge_bytes):
    assert fl.mse(huge_bytes, 0) == 901 / HUGE


def test_huge_index_in_an_error(huge_bytes):
    with pytest.raises(ValueError, match=rf"target\[{HUGE - 1}\]"):
        fl.hinge(np.broadcast_to(np.float32(0), HUGE), huge_bytes)


def test_huge_row_and_label(huge_bytes):
    expected = np.log1p((HUGE - 2 + np.e) / np.exp(30))
    assert fl.softmax_cross_entropy(huge_bytes, HUGE - 1) == pytest.approx(expected, rel=1e-14)


@every_loss()
@pytest.mark.parametrize("axis", [0, 1])
def test_huge_strides(case, axis, isa):
    z, y = ordinary(case, (3, 3), np.float32)
    expected = case.loss().value_and_grad(z, y)
    far_apart = np.zeros((3, 2**29 + 1), np.float32)[:, :3].swapaxes(0, axis)
    far_apart[...] = z
    assert_all_close(
        case.loss().value_and_grad(far_apart, y, grad_out=far_apart), expected, z.dtype
    )


# ---- Arrays that touch an unreadable page ----

posix_only = pytest.mark.skipif(os.name != "posix", reason="relies on mprotect")


def fenced(x, at_end=True, order="C"):
    """A copy of `x` whose last byte, or first, lies against a page that cannot be touched."""
    page = mmap.PAGESIZE
    room = -(-x.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for fence in (memory, memory[-page:]):
        address, size = ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(page)
        assert ctypes.CDLL(None).mprotect(address, size, 0) == 0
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
    shapes = [*FENCED_ROWS, (2, 1001)] if case.has_classes else FENCED_SIZES
    for i, shape in enumerate(shapes):
        z, y = ordinary(case, shape, dtype, soft=i % 3 == 0)
        weight = np.arange(1, len(z) + 1, dtype=dtype)
        expected = case.loss().value_grad_hess(z, y, sample_weight=weight)
        for place in PLACES:
            inputs = [fenced(x, *place) for x in (z, y)]
            weights, grad, hess = (fenced(x, *place) for x in (weight, z, z))
            results = case.loss().value_grad_hess(
                *inputs, sample_weight=weights, grad_out=grad, hess_out=hess
            )
            assert_all_close(results, expected, dtype)
            assert_close(case.loss()(*inputs), case.loss()(z, y), dtype)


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


# ---- Leaks ----


def good_and_bad_calls(z, y, weight, out):
    loss = fl.SoftmaxCrossEntropy(class_weight=[1, 2, 3], ignore_index=-100)
    loss.value_grad_hess(z, y, sample_weight=weight, reduction="none", grad_out=out)
    loss.tally(z, y, weight)
    fl.Huber().value_and_grad(z.tolist()[:2], 0)
    fl.softmax(z), fl.accuracy(z, y)
    for arguments, keywords in [
        ((z, y + 3), {}),
        ((z.T.copy().T, y - 1), {"grad_out": out}),
        ((z, y[1:]), {}),
        ((z, z), {}),
        ((z, y), {"sample_weight": -weight}),
        ((z, y), {"grad_out": out[1:]}),
        ((z, y), {"hess_out": z}),
        ((z, y), {"reduction": "median"}),
        ((z.astype(complex), y), {}),
    ]:
        with pytest.raises((ValueError, TypeError)):
            loss.value_grad_hess(*arguments, **keywords)


@every_float
def test_repeated_calls_leak_nothing(dtype):
    z, y = ordinary(DEFAULTS["softmax_cross_entropy"], (20, 3), dtype)
    arrays, rounds = (z, y, np.ones(len(z)), np.empty_like(z)), 200

    def held_after_many_calls():
        for _ in range(rounds):
            good_and_bad_calls(*arrays)
        gc.collect()
        sys._clear_type_cache()  # which keeps the names of attributes that were looked up
        references = [sys.getrefcount(x) for x in (*arrays, z.dtype, fl.SoftmaxCrossEntropy)]
        return tracemalloc.get_traced_memory()[0], references

    tracemalloc.start()
    try:
        memory, references = held_after_many_calls()
        later_memory, later_references = held_after_many_calls()
    finally:
        tracemalloc.stop()
    assert later_references == references
    assert later_memory - memory < 8 * rounds  # half the smallest object, once a round


# ---- Allocations that fail ----


def test_an_output_too_large_to_allocate():
    z = np.broadcast_to(np.float32(0), (2**48, 4))
    for call in (fl.MSE().value_and_grad, fl.SoftmaxCrossEntropy().value_grad_hess):
        with pytest.raises(MemoryError):
            call(z, 0)
    with pytest.raises(MemoryError):
        fl.softmax(z)


def test_each_allocation_of_a_call_may_fail():
    """CPython's own test hook fails the nth allocation, for n = 0, 1, 2 and so on."""
    pytest.importorskip("_testcapi")
    script = """
        import _testcapi, numpy as np, fusedloss as fl
        z, y = np.random.default_rng(0).normal(size=(1000, 100)), np.arange(1000) % 100
        call = fl.SoftmaxCrossEntropy(ignore_index=0).value_grad_hess
        expected, messages = call(z, y), set()
        for n in range(50):
            own = z.copy()
            try:
                _testcapi.set_nomemory(n, n + 1)
                try:
                    results = call(own, y, grad_out=own)
                finally:
                    _testcapi.remove_mem_hooks()
            except MemoryError as error:
                messages.add(str(error))
                assert np.array_equal(own, z) or np.array_equal(own, expected[1])
            else:
                assert all(map(np.array_equal, results, expected))
        print(*messages)
    """
    assert "scratch" in run(script)


# ---- The floating-point mode ----


@linux_only
@pytest.mark.parametrize("rounding", ["nearest", "towards zero"])
def test_the_floating_point_mode_never_changes(rounding, isa):
    # FE_TOWARDZERO, and the bits of fenv_t that are modes and not flags.
    towards_zero, modes = {
        "x86_64": (0xC00, 0xFFC0 << 224 | 0xFFFF),
        "aarch64": (0xC00000, 0xFFFFFFFF),
    }[platform.machine()]
    script = f"""
        import ctypes, numpy as np
        libm, environment = ctypes.CDLL("libm.so.6"), ctypes.create_string_buffer(32)

        def mode():
            libm.fegetenv(environment)
            return int.from_bytes(environment.raw, "little") & {modes}

        default = mode()
        libm.fesetround({towards_zero * (rounding != "nearest")})
        before = mode()
        print(before == default)

        import fusedloss as fl
        assert mode() == before
        for dtype in (np.float32, np.float64):
            z = np.resize([-745, -100, 0, 1e-40, np.inf, np.nan, 3], (30_000, 4)).astype(dtype)
            fl.Logistic().value_grad_hess(z, 0), fl.SoftmaxFocal().value_grad_hess(z, 1)
            assert mode() == before
            smallest = np.ones(1, f"u{{z.itemsize}}")  # a subnormal, by its bits
            assert (smallest.view(dtype) * dtype(1)).view(smallest.dtype) == 1
    """
    assert run(script, FUSEDLOSS_ISA=isa) == [str(rounding == "nearest")]
