"""Both sides of a fork go on using threads, whoever started them and whenever."""

import os

import pytest
from fresh import linux_only, run
from teams import every_kind

from fusedloss._kernels import openmp

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="relies on fork")

FORKS = """
    import multiprocessing, os, signal, sys, threading, numpy as np, fusedloss as fl
    z = np.linspace(-3, 3, 10**6)
    fl.set_num_threads(3)

    def call(_=None):
        return fl.log_cosh(z, 0), float(fl.logsumexp(z))  # many samples, and one long row

    def has_threads():
        return sys.platform != "linux" or len(os.listdir("/proc/self/task")) >= 3

    def fork_and_call(generations=1):
        if (child := os.fork()) == 0:
            signal.alarm(60)  # a child that hangs must not outlive the test
            same = call() == expected and has_threads()
            os._exit(0 if same and (generations == 1 or fork_and_call(generations - 1)) else 1)
        return call() == expected and os.waitpid(child, 0)[1] == 0
"""


def insisting_on(kind):
    return f"fl._kernels.threads.insist_on({kind!r}); expected = call()"


@every_kind
def test_a_fork_after_threaded_calls(kind):
    script = "print(fork_and_call(), fork_and_call(generations=3))"
    assert run(FORKS, insisting_on(kind), script) == ["True", "True"]


@every_kind
def test_a_fork_while_another_thread_is_in_a_call(kind):
    script = """
        stop, results = threading.Event(), set()
        def keep_calling():
            while not stop.is_set():
                results.add(call())
        other = threading.Thread(target=keep_calling)
        other.start()
        print(all(fork_and_call() for _ in range(10)))
        stop.set()
        other.join()
        print(results == {expected})
    """
    assert run(FORKS, insisting_on(kind), script) == ["True", "True"]


@every_kind
def test_a_pool_of_forked_workers(kind):
    script = """
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            print(set(pool.map_async(call, range(4), 1).get(120)) == {expected} == {call()})
    """
    assert run(FORKS, insisting_on(kind), script) == ["True"]


def another_library():
    """Defines a function that runs a parallel region in our own OpenMP runtime, as PyTorch does."""
    return f"""
        import ctypes, os, signal, sys
        def parallel_region():
            runtime, idle = ctypes.CDLL({openmp.__file__!r}), ctypes.CDLL(None).getpid
            runtime.GOMP_parallel(idle, None, 3, 0)
    """


with_openmp = pytest.mark.skipif(not openmp.BUILT, reason="relies on OpenMP")


@linux_only
@with_openmp
def test_a_fork_before_the_import():
    parent = """
        parallel_region()
        if child := os.fork():
            sys.exit(os.waitpid(child, 0)[1] != 0)
        signal.alarm(60)
    """
    child = "print(has_threads(), fork_and_call(generations=2))"
    assert run(another_library(), parent, FORKS, insisting_on("openmp"), child) == ["True", "True"]


@linux_only
@with_openmp
def test_our_threads_do_not_hang_another_library_in_a_child():
    script = """
        if (child := os.fork()) == 0:
            signal.alarm(60)
            parallel_region()
            os._exit(0)
        print(os.waitpid(child, 0)[1])
    """
    assert run(another_library(), FORKS, insisting_on("openmp"), script) == ["0"]
