"""Calls leak nothing, and any of their allocations may fail."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest
from catalogue import DEFAULTS, every_float
from fresh import run
from inputs import ordinary

import fusedloss as fl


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
