"""Threads: the same bits on any number, every limit obeyed, and no hang after a fork."""

import contextlib
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from catalogue import every_float, every_loss
from fresh import linux_only, run
from inputs import fortran, ordinary, strided

import fusedloss as fl
from fusedloss._config import MAX_THREADS, cgroup_cpus
from fusedloss._kernels.threads import OPENMP

COUNTS = (2, 3, 7)


@contextlib.contextmanager
def using_threads(count):
    fl.set_num_threads(count)
    try:
        yield
    finally:
        fl.set_num_threads(None)


def bits(results):
    return [np.asarray(result).tobytes() for result in results]


def assert_same_bits_on_any_count(call, *arguments):
    with using_threads(1):
        expected = bits(call(*arguments))
    for count in COUNTS:
        with using_threads(count):
            pairs = enumerate(zip(bits(call(*arguments)), expected, strict=True))
        differing = [position for position, (found, wanted) in pairs if found != wanted]
        assert not differing, f"on {count} threads"


def every_kind_of_call(loss, z, y, weight):
    """Fresh outputs, a weighted mean in place, and a tally."""
    own = z.copy(order="K")
    return [
        loss(z, y),
        *loss.value_grad_hess(z, y, reduction="none"),
        *loss.value_and_grad(own, y, sample_weight=weight, grad_out=own),
        loss.tally(z, y, weight),
    ]


def some_zero_weights(count):
    return np.resize([0.7, 0, 1.9], count)


# ---- The same bits ----


@every_loss(lambda case: not case.has_classes)
@every_float
def test_elementwise_bits(case, dtype):
    z, y = ordinary(case, (240_011,), dtype, soft=True)
    weight = some_zero_weights(len(z))
    assert_same_bits_on_any_count(every_kind_of_call, case.loss(), z, y, weight)


# Threads share a row when there are too few to go round, as in the last two.
ROWS = {"narrow": (24_007, 10), "wide": (241, 1003), "three": (3, 100_003), "one": (1, 250_007)}


@every_loss(lambda case: case.has_classes)
@pytest.mark.parametrize("shape", ROWS.values(), ids=ROWS)
def test_row_bits(case, shape):
    weight = some_zero_weights(shape[0])
    for dtype, soft, layout in [(np.float32, False, np.copy), (np.float64, True, fortran)]:
        z, y = map(layout, ordinary(case, shape, dtype, soft=soft))
        assert_same_bits_on_any_count(every_kind_of_call, case.loss(), z, y, weight)


@pytest.mark.parametrize("shape", [(2, 130_001), (40, 6007)], ids=["shared", "across"])
@pytest.mark.parametrize("layout", [np.copy, fortran, strided])
@every_float
def test_cross_entropy_bits_with_every_option(shape, layout, dtype, isa):
    rng = np.random.default_rng(0)
    z, y = layout(rng.normal(0, 3, shape).astype(dtype)), rng.integers(0, shape[1], shape[0])
    y[1::4] = -100
    loss = fl.SoftmaxCrossEntropy(
        class_weight=rng.random(shape[1]), label_smoothing=0.1, temperature=2, ignore_index=-100
    )
    assert_same_bits_on_any_count(every_kind_of_call, loss, z, y, None)


@pytest.mark.parametrize("shape", ROWS.values(), ids=ROWS)
@pytest.mark.parametrize("layout", [np.copy, fortran])
def test_row_function_bits(shape, layout):
    z = layout(np.random.default_rng(0).normal(size=shape).astype(np.float32))
    p, labels = fl.softmax(z), z.argmax(-1) // 2 * 2

    def call():
        results = [function(z) for function in (fl.logsumexp, fl.softmax, fl.log_softmax)]
        return [*results, fl.probability.entropy(p), fl.accuracy(z, labels, top_k=2)]

    assert_same_bits_on_any_count(call)


@pytest.mark.parametrize("count", [1, *COUNTS])
@pytest.mark.parametrize("shape", [ROWS["narrow"], ROWS["three"]], ids=["narrow", "three"])
def test_the_first_bad_value_is_the_one_reported(count, shape):
    z, first = np.zeros(shape, np.float32), shape[0] // 2
    p = np.full(shape, 1 / shape[1])
    p[first:, -1] = -1
    with using_threads(count), pytest.raises(ValueError, match=rf"target\[{first}, "):
        fl.SoftmaxCrossEntropy().value_and_grad(z, p, grad_out=z)
    assert not z.any()


# ---- Python's threads ----


def test_sixteen_threads_share_one_loss():
    loss = fl.SoftmaxCrossEntropy(class_weight=np.linspace(1, 2, 100), label_smoothing=0.1)
    rng, start = np.random.default_rng(0), threading.Barrier(16)
    batches = [
        (rng.normal(size=(rows, 100)).astype(dtype), rng.integers(0, 100, rows))
        for rows in (1, 50, 200, 700, 900, 1100, 1500, 2000)
        for dtype in (np.float32, np.float64)
    ]
    expected = [bits(loss.value_and_grad(*batch)) for batch in batches]

    def agrees(batch, wanted):
        start.wait()
        for _ in range(20):
            with pytest.raises(ValueError, match="target"):
                loss(batch[0], batch[1] + 100)
            if bits(loss.value_and_grad(*batch)) != wanted:
                return False
        return True

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(agrees, batches, expected))


def test_a_large_call_lets_other_threads_run():
    z, go, ran = np.zeros(10**6), threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that only a release of the GIL lets the other thread in
    try:
        go.set()
        assert any(fl.log_cosh(z, z) == 0 and ran for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


# ---- Limits ----

PRELUDE = """
    import os, numpy as np, fusedloss as fl
    z = np.linspace(-3, 3, 10**6)

    def show_threads():
        "How many the library says it may use, and how many the process has after a large call."
        fl.log_cosh(z, 0)
        print(fl.get_num_threads(), len(os.listdir("/proc/self/task")))
"""


def threads_after(script, **variables):
    said, started = map(int, run(PRELUDE, script, "show_threads()", **variables))
    assert min(said, 8) <= started <= said  # the call has work for at least 8
    return said


def default_threads():
    return min(len(os.sched_getaffinity(0)), cgroup_cpus()) if OPENMP else 1


@linux_only
def test_the_default_is_every_processor_allowed():
    assert threads_after("") == default_threads()


@linux_only
def test_omp_num_threads():
    assert threads_after("", OMP_NUM_THREADS="1") == 1


@linux_only
def test_omp_num_threads_does_not_lift_the_other_limits():
    assert threads_after("", OMP_NUM_THREADS="999") == default_threads()


@linux_only
@pytest.mark.parametrize("chosen", [None, 3])
def test_threadpoolctl(chosen):
    script = f"""
        import threadpoolctl
        fl.set_num_threads({chosen})
        before = fl.get_num_threads()
        with threadpoolctl.threadpool_limits(1):
            pass
        assert fl.get_num_threads() == before
        threadpoolctl.threadpool_limits(1)
    """
    assert threads_after(script, OMP_NUM_THREADS="4") == 1


@linux_only
def test_affinity_set_before_the_import_or_after_it():
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    assert run(pin, PRELUDE, "show_threads()") == ["1", "1"]
    assert threads_after(pin) == 1


@linux_only
def test_the_quota_that_the_import_reads():
    a_quota_of_one = """
        import builtins, io, numpy
        real_open = open
        def mock_open(path, *args, **keywords):
            if path == "/sys/fs/cgroup/cpu.max":
                return io.StringIO("100000 100000")
            return real_open(path, *args, **keywords)
        builtins.open = mock_open
    """
    assert run(a_quota_of_one, PRELUDE, "show_threads()") == ["1", "1"]


@linux_only
def test_set_num_threads():
    assert threads_after("fl.set_num_threads(1)") == 1
    assert threads_after("fl.set_num_threads(5)") == (5 if OPENMP else 1)


def test_none_restores_the_default():
    default = fl.get_num_threads()
    with using_threads(default + 1):
        assert fl.get_num_threads() == (default + 1 if OPENMP else 1)
    assert fl.get_num_threads() == default


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", MAX_THREADS + 1])
def test_a_bad_count_is_refused(count):
    with pytest.raises((ValueError, TypeError), match=r"^n "):
        fl.set_num_threads(count)


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


CGROUPS = {
    "none": ("", {}, MAX_THREADS),
    "unlimited": ("0::/", {"cpu.max": "max 100000"}, MAX_THREADS),
    "container": ("0::/", {"cpu.max": "400000 100000"}, 4),
    "rounded up": ("0::/", {"cpu.max": "250000 100000"}, 3),
    "under one": ("0::/", {"cpu.max": "1000 100000"}, 1),
    "own group": ("0::/a/b", {"a/cpu.max": "max 100000", "a/b/cpu.max": "100000 50000"}, 2),
    "parent": ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "800000 100000"}, 2),
    "sibling": ("0::/a/b", {"a/c/cpu.max": "100000 100000"}, MAX_THREADS),
    "colons": ("0::/pod.slice:cri:7f", {"pod.slice:cri:7f/cpu.max": "200000 100000"}, 2),
    "spaces": ("0::/my jobs/b", {"my jobs/b/cpu.max": "200000 100000"}, 2),
    "empty file": ("0::/", {"cpu.max": ""}, MAX_THREADS),
    "v1 unlimited": ("3:cpu,cpuacct:/", version_1("cpu", "-1"), MAX_THREADS),
    "v1 container": ("3:cpu,cpuacct:/docker/7f", version_1("cpu", "300000"), 3),
    "v1 host": ("4:memory:/x\n3:cpu,cpuacct:/jobs/1", version_1("cpu/jobs/1", "200000"), 2),
    "v1 other": ("4:memory:/x\n3:cpu,cpuacct:/", version_1("cpu/x", "200000"), MAX_THREADS),
}


@linux_only
@pytest.mark.parametrize(("membership", "files", "cpus"), CGROUPS.values(), ids=CGROUPS)
def test_cgroup_quotas(membership, files, cpus, tmp_path):
    if membership:
        files = files | {"membership": membership}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cgroup_cpus(str(tmp_path), str(tmp_path / "membership")) == cpus


# ---- Forks ----

FORKS = """
    import multiprocessing, signal, threading
    fl.set_num_threads(3)

    def call(_=None):
        return fl.log_cosh(z, 0), float(fl.logsumexp(z))  # by tasks, and by a team on one row

    def fork_and_call(generations=1):
        if (child := os.fork()) == 0:
            signal.alarm(120)  # a child that hangs must not outlive the test
            same = call() == expected and (generations == 1 or fork_and_call(generations - 1))
            os._exit(0 if same else 1)
        return call() == expected and os.waitpid(child, 0)[1] == 0

    expected = call()
"""
can_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="relies on fork")


@can_fork
def test_a_fork_after_threaded_calls():
    script = "print(fork_and_call(), fork_and_call(generations=3))"
    assert run(PRELUDE, FORKS, script) == ["True", "True"]


@can_fork
def test_a_fork_while_another_thread_is_in_a_call():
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
    assert run(PRELUDE, FORKS, script) == ["True", "True"]


@can_fork
def test_a_pool_of_forked_workers():
    script = """
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            print(set(pool.map_async(call, range(4), 1).get(120)) == {expected} == {call()})
    """
    assert run(PRELUDE, FORKS, script) == ["True"]
