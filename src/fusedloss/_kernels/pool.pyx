"""Runs tasks on plain threads, where OpenMP's are missing, unsafe or slow.

The caller invites workers, sets to work itself, and then takes back the invitations that are still
open. So, unlike an OpenMP region, it never waits for a thread that found no core. One caller at a
time may use the pool.
"""

from cpython.pythread cimport (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_release_lock,
    PyThread_type_lock,
)
from libcpp.atomic cimport atomic

from .system cimport start_thread, wall_seconds, yield_core
from .tasks cimport TaskSet, take_part

cdef enum:
    MAX_THREADS = 1024

cdef enum State:
    IDLE
    ASLEEP
    INVITED
    WORKING

cdef struct Worker:
    atomic[State] state
    TaskSet* tasks
    PyThread_type_lock alarm  # held, except to wake the worker
    char padding[104]  # so that no two workers' states share a cache line

cdef double STAY_AWAKE = 3e-4  # seconds after a call, since the next often follows at once
cdef double SHORT_WAIT = 5e-5  # seconds; not worth offering the core to another thread

cdef Worker workers[MAX_THREADS]  # the first stands for the caller, and is not used
cdef int pool_size = 1


cdef void prepare(int size) noexcept:
    """Grows the pool to this many threads, the caller among them, or as far as the system lets."""
    global pool_size
    while pool_size < min(size, MAX_THREADS) and start(workers + pool_size):
        pool_size += 1


cdef void forget_workers() noexcept:
    """For a forked child, which has none."""
    global pool_size
    pool_size = 1


cdef void run(TaskSet* tasks) noexcept nogil:
    cdef int size = min(tasks.threads, pool_size), thread
    for thread in range(1, size):
        workers[thread].tasks = tasks
        if workers[thread].state.exchange(INVITED) == ASLEEP:
            PyThread_release_lock(workers[thread].alarm)
    take_part(tasks, 0)
    for thread in range(1, size):
        if not change(workers + thread, INVITED, IDLE):
            wait_for(workers + thread)


cdef void wait_for(Worker* worker) noexcept nogil:
    cdef double patience = wall_seconds() + SHORT_WAIT
    while worker.state.load() == WORKING:
        if wall_seconds() > patience:
            yield_core()


cdef bint start(Worker* worker) noexcept:
    worker.state.store(IDLE)
    worker.alarm = PyThread_allocate_lock()
    if not worker.alarm:
        return False
    PyThread_acquire_lock(worker.alarm, WAIT_LOCK)
    if not start_thread(serve, worker):
        PyThread_free_lock(worker.alarm)
        return False
    return True


cdef void* serve(void* address) noexcept nogil:
    cdef Worker* worker = <Worker*>address
    while True:
        await_invitation(worker)
        if change(worker, INVITED, WORKING):
            take_part(worker.tasks, worker - workers)
            worker.state.store(IDLE)


cdef void await_invitation(Worker* worker) noexcept nogil:
    cdef double bedtime = wall_seconds() + STAY_AWAKE
    while worker.state.load() != INVITED:
        yield_core()
        if wall_seconds() > bedtime and change(worker, IDLE, ASLEEP):
            PyThread_acquire_lock(worker.alarm, WAIT_LOCK)
            return


cdef inline bint change(Worker* worker, State old, State new) noexcept nogil:
    return worker.state.compare_exchange_strong(old, new)
