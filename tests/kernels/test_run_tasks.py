"""`run_tasks`, given Python functions as tasks: who runs them, and when threads stand down."""

import ctypes
import itertools
import signal
import threading
import time
from collections import Counter
from ctypes import c_char_p, c_int, c_ssize_t, c_void_p, py_object

import numpy as np
import pytest
from fresh import linux_only, run
from teams import every_kind, using_threads

import fusedloss as fl
from fusedloss._kernels import openmp, threads

Task = ctypes.CFUNCTYPE(None, c_void_p, c_ssize_t, c_int)
PATIENCE = 30  # seconds; only a failure waits this long

# Each power of 4 of the work has its own record, and no real call in the tests is this large.
unseen_sizes = (4**power for power in itertools.count(26))


def run_tasks(task, count, threads_allowed, work=2**20):
    capsule, api = threads.__pyx_capi__["run_tasks"], ctypes.pythonapi
    name = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", api))(capsule)
    get_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", api))
    signature = ctypes.PYFUNCTYPE(c_int, Task, c_void_p, c_ssize_t, c_int, c_ssize_t)
    callback = Task(lambda _, index, thread: task(index, thread))
    signature(get_pointer(capsule, name))(callback, None, count, threads_allowed, work)


@every_kind
@pytest.mark.parametrize(("count", "allowed"), [(0, 3), (1, 3), (2, 5), (7, 1), (7, 3), (500, 9)])
@pytest.mark.parametrize("work", [1, 2**20, 2**30])
def test_each_task_runs_once(kind, count, allowed, work):
    ran = []
    with using_threads(12, kind):
        run_tasks(lambda *numbers: ran.append(numbers), count, allowed, work)
    assert sorted(task for task, _ in ran) == list(range(count))
    assert all(thread < allowed for _, thread in ran)


@every_kind
def test_threads_work_at_once_each_under_its_own_number(kind):
    together, numbers = threading.Barrier(5), {}

    def task(_, thread):
        together.wait(PATIENCE)
        numbers[threading.get_ident()] = thread

    with using_threads(5, kind):
        run_tasks(task, 5, 5)
    assert sorted(numbers.values()) == list(range(5))
    assert numbers[threading.get_ident()] == 0


@every_kind
@pytest.mark.parametrize("slow", [0, 1])
def test_the_others_take_over_from_a_slow_thread(kind, slow):
    done, rest_is_done = [], threading.Event()

    def task(_, thread):
        if thread == slow:
            rest_is_done.wait(PATIENCE)
        done.append(thread)
        if len(done) == 39:
            rest_is_done.set()

    with using_threads(2, kind):
        run_tasks(task, 40, 2)
    assert len(done) == 40
    assert Counter(done)[slow] <= 1


@every_kind
@pytest.mark.parametrize("allowed", [1, 3])
def test_work_that_takes_several_rounds(kind, allowed):
    ran = []
    with using_threads(3, kind):
        run_tasks(lambda task, _: (ran.append(task), time.sleep(0.06)), 3 * allowed, allowed, 2**30)
    assert sorted(ran) == list(range(3 * allowed))


@every_kind
def test_a_call_that_finds_the_threads_in_use_runs_alone(kind):
    ran = []
    with using_threads(2, kind):
        run_tasks(lambda *_: run_tasks(lambda _, thread: ran.append(thread), 50, 2), 2, 2)
    assert ran == [0] * 100


@linux_only
@pytest.mark.skipif(not openmp.BUILT, reason="relies on OpenMP")
def test_a_small_job_leaves_the_rest_of_the_team_alive():
    script = """
        import os, numpy as np, fusedloss as fl
        fl.set_num_threads(8)
        fl._kernels.threads.insist_on("openmp")
        def team_after(size):
            fl.mse(np.ones(size), 0)
            return set(os.listdir("/proc/self/task"))
        print(len(team_after(10**6) & team_after(40_000) & team_after(10**6)))
    """
    assert run(script) == ["8"]


# ---- Crowded cores ----


def second_thread_helps(work, *, stall=0.0, wait=PATIENCE):
    """Runs two tasks. The caller's waits for another thread to start the other, and that stalls."""
    started = threading.Event()

    def task(_, thread):
        if thread == 0:
            started.wait(wait)
        else:
            started.set()
            time.sleep(stall)

    run_tasks(task, 2, 2, work)
    return started.is_set()


def overdraw(work):
    for _ in range(1 + openmp.BUILT):  # OpenMP's threads, and then the pool's
        assert second_thread_helps(work, stall=0.02)


def test_threads_that_stall_are_stood_down_and_later_tried_again():
    work = next(unseen_sizes)
    overdraw(work)
    assert not second_thread_helps(work, wait=0.02)
    assert any(second_thread_helps(work, wait=0.05) for _ in range(100))


def test_calls_of_another_size_keep_their_threads():
    overdraw(next(unseen_sizes))
    assert second_thread_helps(next(unseen_sizes))


@every_kind
def test_threads_that_are_insisted_on_are_not_stood_down(kind):
    work = next(unseen_sizes)
    overdraw(work)
    with using_threads(2, kind):
        assert second_thread_helps(work)


# ---- Ctrl-C ----


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="relies on POSIX's timers")
@pytest.mark.parametrize("team", [(1, None), (3, "openmp"), (3, "pool")], ids=str)
@pytest.mark.parametrize("shape", [(10**11, 1000), (1, 10**14)], ids=["many rows", "one row"])
def test_a_signal_stops_a_call_that_would_take_hours(team, shape):
    logits = np.broadcast_to(np.float32(0), shape)
    results = []

    def interrupt(*_):
        results.append(fl.mse(np.ones(10**6), 0))  # a handler may call the library too
        raise KeyboardInterrupt

    usual = signal.signal(signal.SIGALRM, interrupt)
    try:
        with using_threads(*team), pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            fl.softmax_cross_entropy(logits, np.broadcast_to(0, len(logits)))
    finally:
        signal.signal(signal.SIGALRM, usual)
    assert results == [1]
