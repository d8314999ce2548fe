"""Runs tasks on OpenMP's threads, which PyTorch and the boosters may share. They spin between
calls, so they join in sooner than any others could. The only module that knows of OpenMP.
"""

from cython.parallel cimport parallel, threadid

from .system cimport address_space_is_limited
from .tasks cimport TaskSet, take_part

import os

cdef extern from * nogil:
    """
    static thread_local int team_size = 1;
    #ifdef _OPENMP
    #include <omp.h>
    #include <pthread.h>
    #define HAS_OPENMP 1
    // Each thread starts the next and waits for it, so all are alive at once. Null is success.
    static void* start_chain(void* length) {
        pthread_t next;
        if (length && pthread_create(&next, nullptr, start_chain, (void*)((size_t)length - 1)) == 0)
            pthread_join(next, &length);
        return length;
    }
    static bool can_start_threads(size_t count) { return !start_chain((void*)count); }
    static void dismiss_team() {
    #ifndef KMP_VERSION_MAJOR  // LLVM's runtime looks after forks itself
        omp_pause_resource_all(omp_pause_soft);
    #endif
    }
    #else
    #define HAS_OPENMP 0
    static bool can_start_threads(size_t) { return false; }
    static void dismiss_team() {}
    static int omp_get_max_threads() { return INT_MAX; }
    #endif
    """
    int team_size  # OpenMP keeps a team for each calling thread
    const bint HAS_OPENMP
    bint can_start_threads(size_t count)
    void dismiss_team()
    int omp_get_max_threads()

cdef enum:
    PF_FORKNOEXEC = 0x40  # Linux's flag for a process that has forked and not run a new program


cdef bint may_be_forked():
    try:
        with open("/proc/self/stat", "rb") as stat:
            flags = int(stat.read().rpartition(b")")[2].split()[6])
    except OSError:
        return True
    return flags == 0 or flags & PF_FORKNOEXEC  # sandboxes that mimic Linux report no flags


def before_fork():
    global team_size
    dismiss_team()
    team_size = 1


BUILT = HAS_OPENMP

# A forked child inherits libgomp's team without its threads, and would wait for them for ever. So
# the team is dismissed before each fork, and never used if a fork came before this import.
cdef bint usable = HAS_OPENMP and not may_be_forked()
if usable:
    os.register_at_fork(before=before_fork)


cdef int max_threads() noexcept nogil:
    """Follows OMP_NUM_THREADS and threadpoolctl."""
    return omp_get_max_threads()


cdef bint prepare(int size) noexcept:
    """Whether a team of this size is safe. One caller at a time may ask.

    libgomp ends the process if it cannot start a thread, so more than it will need are tried
    first. That proves nothing about address space, as its stacks may be larger.
    """
    global usable
    if usable and size > team_size:
        usable = not address_space_is_limited() and can_start_threads(2 * size)
    return usable


cdef void run(TaskSet* tasks, int size) noexcept nogil:
    """The team may be larger than the tasks need, because libgomp ends the threads that a region
    leaves out, and the next one would have to start them again."""
    global team_size
    team_size = size
    with parallel(num_threads=size):
        if threadid() < tasks.threads:
            take_part(tasks, threadid())
