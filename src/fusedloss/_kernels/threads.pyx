"""Decides which threads run a job's tasks: OpenMP's, else the pool's, else the caller alone."""

from cpython.exc cimport PyErr_CheckSignals
from libc.limits cimport INT_MAX
from libc.math cimport ilogb
from libcpp cimport bool
from libcpp.atomic cimport atomic
from libcpp.vector cimport vector

from . cimport openmp, pool
from .crowding cimport after_rest, after_use, is_overdrawn
from .float_mode cimport FloatMode, enter_default_mode, restore_mode
from .system cimport allowed_processors, wall_seconds
from .tasks cimport Stretch, Task, TaskSet, count_left, divide, take_tasks

import os

cdef enum:
    LONG_WORK = 16777216  # may keep Ctrl-C waiting

cdef enum:  # kinds of threads, the best first
    OPENMP
    POOL
    ALONE

cdef double[2] REPAYMENT = [0.02, 0.06]  # the pool is the last resort, so it is retried sooner
cdef double SIGNAL_INTERVAL = 0.1  # seconds

cdef atomic[int] quota, chosen, allowed_when_chosen
quota.store(INT_MAX)

# One call at a time uses threads, and any others run alone, so Python's threads do not multiply
# ours. This flag guards the balances, the pool and OpenMP's state, with or without the GIL.
cdef atomic[bool] in_use
cdef double balances[32][2]  # for each power of 4 of the work, and each kind of threads
cdef atomic[int] insisted
insisted.store(ALONE)


def set_quota(int cpus):
    quota.store(cpus)


def choose(int threads):
    """Sets the library's own count. OpenMP's, which other libraries may share, stays as it is."""
    allowed_when_chosen.store(openmp.max_threads())
    chosen.store(threads)


def limit():
    return thread_limit()


def insist_on(kind):
    """For tests and benchmarks: use this kind of threads where it is safe, however slow it is."""
    insisted.store({"openmp": OPENMP, "pool": POOL, None: ALONE}[kind])


def after_fork():
    pool.forget_workers()
    in_use.store(False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=after_fork)


cdef int thread_limit() noexcept nogil:
    cdef int allowed = openmp.max_threads(), threads = chosen.load()
    if not threads:
        return min(allowed, quota.load(), allowed_processors())
    return min(threads, allowed) if allowed < allowed_when_chosen.load() else threads


cdef int run_tasks(Task run, void* context, Py_ssize_t tasks, int threads,
                   Py_ssize_t work) except -1:
    threads = min(threads, tasks)
    if threads > 1 or work >= LONG_WORK:
        share_out(run, context, tasks, threads, work)
    elif work > SHORT_WORK:
        with nogil:
            run_in_order(run, context, tasks)
        PyErr_CheckSignals()  # this may be one of a long job's many steps
    else:
        run_in_order(run, context, tasks)
    return 0


cdef inline void run_in_order(Task run, void* context, Py_ssize_t tasks) noexcept nogil:
    cdef FloatMode mode = enter_default_mode()
    cdef Py_ssize_t task
    for task in range(tasks):
        run(context, task, 0)
    restore_mode(mode)


cdef int share_out(Task run, void* context, Py_ssize_t count, int threads,
                   Py_ssize_t work) except -1:
    """Long work goes in rounds, so that a signal's handler runs while no task does."""
    cdef vector[Stretch] stretches = vector[Stretch](threads)
    cdef TaskSet tasks = TaskSet(run, context, threads, stretches.data(), 0, 0)
    divide(&tasks, count)
    while count:
        if work >= LONG_WORK:
            tasks.deadline = wall_seconds() + SIGNAL_INTERVAL
        if threads > 1 and not in_use.exchange(True):
            run_round(&tasks, count, balances[ilogb(max(work, 1)) // 2])
        else:
            with nogil:
                take_tasks(&tasks, 0)
        PyErr_CheckSignals()
        count = count_left(&tasks)
    return 0


cdef void run_round(TaskSet* tasks, Py_ssize_t count, double* balance) noexcept:
    """Runs on the best threads to be had, keeps their balances, and clears `in_use`."""
    cdef double start = wall_seconds(), seconds, seconds_alone
    cdef int kind = ALONE, team_size = 0, better
    if is_wanted(OPENMP, balance):
        team_size = max(tasks.threads, thread_limit())
    if team_size and openmp.prepare(team_size):
        kind = OPENMP
    elif is_wanted(POOL, balance):
        kind = POOL
        pool.prepare(tasks.threads)
    with nogil:
        if kind == OPENMP:
            openmp.run(tasks, team_size)
        elif kind == POOL:
            pool.run(tasks)
        else:
            take_tasks(tasks, 0)
        seconds = wall_seconds() - start
        if kind != ALONE:
            seconds_alone = tasks.seconds_per_task * (count - count_left(tasks))
            balance[kind] = after_use(balance[kind], seconds, seconds_alone)
        if kind == OPENMP:  # if its threads found cores, the pool's would have too
            balance[<int>POOL] = max(balance[<int>POOL], balance[<int>OPENMP])
        for better in range(kind):
            balance[better] = after_rest(balance[better], REPAYMENT[better] * seconds)
        in_use.store(False)


cdef inline bint is_wanted(int kind, const double* balance) noexcept:
    if insisted.load() != ALONE:
        return kind >= insisted.load()
    return not is_overdrawn(balance[kind])
