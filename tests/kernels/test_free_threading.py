"""Many Python threads at once. These tests bite hardest on a Python that has no GIL."""

import pickle
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from catalogue import CASES
from fresh import run
from inputs import ordinary
from teams import using_threads

import fusedloss as fl

THREADS = 6


def at_once(job):
    """The results of `job(thread)` on each of several threads, which start together."""
    start, interval = threading.Barrier(THREADS), sys.getswitchinterval()

    def wait_and_run(thread):
        start.wait()
        return job(thread)

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(wait_and_run, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL")
def test_no_compiled_module_turns_the_gil_on():
    script = """
        import importlib, pkgutil, sys
        from fusedloss import _kernels
        for module in pkgutil.iter_modules(_kernels.__path__):
            importlib.import_module(f"fusedloss._kernels.{module.name}")
        for isa in _kernels.available_isas():
            _kernels.use_isa(isa)
        print(sys._is_gil_enabled())
    """
    assert run(script) == ["False"]


def test_threads_share_every_loss():
    calls = [
        (case.loss(7), *ordinary(case, (rows, 7), dtype))
        for case in CASES
        for rows, dtype in [(3, np.float64), (300, np.float32)]
    ]

    def call_all(_):
        return [pickle.dumps(loss.value_and_grad(z, y)) for loss, z, y in calls]

    assert at_once(call_all) == [call_all(None)] * THREADS


def test_threads_make_and_evict_cached_kernels():
    z = np.linspace(-9, 9, 50)
    deltas = np.linspace(0.1, 8, 300).tolist()  # more than any cache holds

    def call_all(_):
        return [
            (fl.huber(z, 0, delta=delta), fl.accuracy(z, z > 0, threshold=delta))
            for delta in deltas
        ]

    assert at_once(call_all) == [call_all(None)] * THREADS


def test_threads_never_share_a_recycled_output():
    zeros = np.zeros(2**23, np.float32)  # the least that is recycled

    def keeps_its_own(thread):
        gradients = (fl.MSE().value_and_grad(zeros, -thread, reduction="sum")[1] for _ in range(3))
        return all(grad.min() == grad.max() == 2 * thread for grad in gradients)

    with using_threads(2):
        assert all(at_once(keeps_its_own))


@pytest.mark.parametrize("id_type", [None, np.int64, str])
def test_threads_share_an_accumulator(id_type):
    rng, loss = np.random.default_rng(0), fl.MAE()
    errors = rng.normal(size=(THREADS, 30, 50))
    ids = rng.integers(0, 2000, errors.shape) * 1009
    shared, empty = fl.Accumulator(loss), fl.Accumulator(loss)

    def clusters(ids):
        return {"cluster": ids.ravel().astype(id_type)} if id_type else {}

    def add_and_read(thread):
        for batch, of_batch in zip(errors[thread], ids[thread], strict=True):
            shared.update(batch, 0, **clusters(of_batch))
            shared.merge(empty)
            seen = pickle.loads(pickle.dumps(shared)) if thread % 2 else fl.Accumulator(loss)
            seen.merge(shared)
            assert seen.result().count % len(batch) == shared.result().count % len(batch) == 0

    at_once(add_and_read)
    result, expected = shared.result(), fl.evaluate(loss, errors.ravel(), 0, **clusters(ids))
    assert (result.count, result.units) == (expected.count, expected.units)
    assert (result.mean, result.stderr) == pytest.approx((expected.mean, expected.stderr), 1e-12)
