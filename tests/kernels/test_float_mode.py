"""A caller's floating-point mode changes no result, and is as it was after the call."""

import contextlib
import ctypes
import platform
import sys

import numpy as np
import pytest
from fresh import run
from teams import every_kind, using_threads

import fusedloss as fl

# Which 32-bit word of the C library's fenv_t holds the mode, and the bits that change it.
WORD, MODES = {
    "x86_64": (7, {"flush to zero": 0x8040, "round up": 0x4000}),
    "aarch64": (0, {"flush to zero": 1 << 24, "round up": 1 << 22}),
}.get(platform.machine(), (0, {}))

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not MODES, reason="relies on fenv_t")
every_mode = pytest.mark.parametrize("mode", MODES)


def environment():
    words = (ctypes.c_uint32 * 8)()
    ctypes.CDLL(None).fegetenv(words)
    return words


@contextlib.contextmanager
def in_mode(mode):
    usual, changed = environment(), environment()
    changed[WORD] |= MODES[mode]
    ctypes.CDLL(None).fesetenv(changed)
    try:
        yield
        assert environment()[WORD] & MODES[mode] == MODES[mode]
    finally:
        ctypes.CDLL(None).fesetenv(usual)


def test_the_modes_change_numpy():
    tiny, one = np.float32([1e-40]), np.float32([1])
    with in_mode("flush to zero"):
        flushed = tiny * one
    with in_mode("round up"):
        rounded = tiny + one
    assert flushed == 0
    assert rounded > 1


def test_a_subnormal_float16(isa):
    prediction = np.float16([3e-6])
    with in_mode("flush to zero"):
        found = fl.mae(prediction, 0)
    assert found == 50 * 2.0**-24


@every_mode
@every_kind
@pytest.mark.parametrize("rows", [1, 1000, 30_000])
def test_the_same_bits(mode, kind, rows):
    z = np.random.default_rng(0).normal(-50, 40, (rows, 10)).astype(np.float32)
    labels = z.argmax(-1)

    def call():
        _, grad = fl.SoftmaxCrossEntropy().value_and_grad(z, labels, reduction="sum")
        return grad.tobytes(), fl.logistic(z, 0, reduction="none").tobytes()

    with using_threads(3, kind):
        expected = call()
        with in_mode(mode):
            found = call()
    assert found == expected


@every_kind
def test_threads_that_were_started_in_another_mode(kind):
    script = f"""
        import ctypes, numpy as np, fusedloss as fl
        z = np.full(10**7, 1e-40, np.float32)
        libc, words = ctypes.CDLL(None), (ctypes.c_uint32 * 8)()
        libc.fegetenv(words)
        words[{WORD}] |= {MODES["flush to zero"]}
        libc.fesetenv(words)
        fl.set_num_threads(3)
        fl._kernels.threads.insist_on({kind!r})
        print(fl.mae(z, 0, reduction="none").tobytes() == z.tobytes())
    """
    assert run(script) == ["True"]
