"""Every limit on threads is obeyed, and one that the system enforces does not end the process."""

import os

import pytest
from fresh import linux_only, run
from teams import using_threads

import fusedloss as fl
from fusedloss._config import MAX_THREADS, cgroup_cpus
from fusedloss._kernels import openmp

PRELUDE = """
    import os, resource, numpy as np, fusedloss as fl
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
    return min(len(os.sched_getaffinity(0)), cgroup_cpus())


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
@pytest.mark.skipif(not openmp.BUILT, reason="threadpoolctl works through OpenMP")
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
    assert threads_after("fl.set_num_threads(5)") == 5


def test_none_restores_the_default():
    default = fl.get_num_threads()
    with using_threads(default + 1):
        assert fl.get_num_threads() == default + 1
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


NO_MORE_PROCESSES = """
    if os.getuid() == 0:  # whom the limit spares
        os.setuid(65534)
    resource.setrlimit(resource.RLIMIT_NPROC, (1, 1))
"""
LITTLE_ADDRESS_SPACE = """
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + {megabytes} * 2**20, resource.RLIM_INFINITY))
"""
REFUSALS = {
    "processes": (NO_MORE_PROCESSES, {}),
    "a few stacks fit": (LITTLE_ADDRESS_SPACE.format(megabytes=6), {}),
    "OpenMP's do not": (LITTLE_ADDRESS_SPACE.format(megabytes=500), {"OMP_STACKSIZE": "200M"}),
}


@linux_only
@pytest.mark.parametrize("before", [1, 2], ids=["first team", "larger team"])
@pytest.mark.parametrize(("limit", "variables"), REFUSALS.values(), ids=REFUSALS)
def test_a_call_goes_on_when_a_thread_cannot_start(limit, variables, before):
    start = f"fl.set_num_threads({before}); expected = fl.log_cosh(z, 0); fl.set_num_threads(16)"
    check = "print(all(fl.log_cosh(z, 0) == expected for _ in range(3)))"
    assert run(PRELUDE, start, limit, check, **variables) == ["True"]
