"""The only module that knows of OpenMP. Without it, everything runs on the calling thread."""

from cpython.time cimport monotonic
from cython.parallel cimport parallel, prange, threadid

from .job cimport parts

cdef extern from * nogil:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #include <pthread.h>
    #include <time.h>
    #define HAS_OPENMP 1
    static double thread_seconds() {
        timespec used;
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
        return used.tv_sec + 1e-9 * used.tv_nsec;
    }
    static void team_barrier() { _Pragma("omp barrier") }
    // A forked child would wait for ever on libgomp's workers, so they are dismissed first.
    // LLVM's runtime looks after forks itself.
    static void survive_forks() {
    #ifndef KMP_VERSION_MAJOR
        pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
    #endif
    }
    #else
    #define HAS_OPENMP 0
    static double thread_seconds() { return 0; }
    static double omp_get_wtime() { return 0; }
    static void team_barrier() {}
    static void survive_forks() {}
    static int omp_get_max_threads() { return 1; }
    static int omp_get_num_threads() { return 1; }
    static int omp_get_num_procs() { return 1; }
    #endif
    """
    const bint HAS_OPENMP
    double thread_seconds()
    double omp_get_wtime()
    void team_barrier()
    void survive_forks()
    int omp_get_max_threads()
    int omp_get_num_threads()
    int omp_get_num_procs()

OPENMP = HAS_OPENMP
survive_forks()

cdef int quota = 1 << 30
cdef int chosen = 0
cdef int allowed_when_chosen = 0


def set_quota(int cpus):
    global quota
    quota = cpus


def choose(int threads):
    """Sets the library's own count. OpenMP's, which other libraries may share, stays as it is."""
    global chosen, allowed_when_chosen
    chosen, allowed_when_chosen = threads, omp_get_max_threads()


def limit():
    return thread_limit()


cdef int thread_limit() noexcept nogil:
    cdef int allowed = omp_get_max_threads()  # follows OMP_NUM_THREADS and threadpoolctl
    if not (chosen and HAS_OPENMP):
        return min(allowed, quota, omp_get_num_procs())
    return min(chosen, allowed) if allowed < allowed_when_chosen else chosen


# Stands threads down while the cores are crowded.
#
# Another pool's idle threads spin on the cores, as BLAS's do between matrix products. Ours then
# wait whole time slices for their turn, and in spinning make the other pool wait too: a loop of
# `loss(X @ w, y)` can run 50 times slower. So when threads keep losing to a single one, calls of
# about that size go without them for a while. The GIL guards this state.

cdef double NOTICEABLE = 5e-4  # seconds; waking a sleeping thread takes less
cdef double LONGEST_PAUSE = 1.0

cdef int setbacks = 0
cdef bint resuming = False
cdef double paused_until = 0
cdef Py_ssize_t paused_work = 0


cdef inline bint cores_are_crowded(Py_ssize_t work) noexcept:
    return work <= paused_work and monotonic() < paused_until


cdef void note_time_lost(double seconds, Py_ssize_t work) noexcept:
    global setbacks, resuming, paused_until, paused_work
    if resuming:  # the first call after a pause has to wake the threads and find them cores
        resuming = False
        return
    if seconds < NOTICEABLE:
        setbacks = max(setbacks - 1, 0)
        return
    setbacks = min(setbacks + 1, 6)
    if setbacks > 1:  # one could be chance
        paused_until = monotonic() + min(seconds * 6.0 ** (setbacks - 1), LONGEST_PAUSE)
        paused_work, resuming = 4 * work, True


cdef int run_tasks(Task run, void* context, Py_ssize_t tasks, int threads, Py_ssize_t grain,
                   Py_ssize_t work) except -1:
    cdef Py_ssize_t task
    cdef double lost
    threads = min(threads, tasks)
    if threads > 1 and not cores_are_crowded(work):
        with nogil:
            lost = parallel_for(run, context, tasks, threads, grain)
        note_time_lost(lost, work)
    elif work > 65536:  # long enough to be worth releasing the GIL
        with nogil:
            for task in range(tasks):
                run(context, task, 0)
    else:
        for task in range(tasks):
            run(context, task, 0)
    return 0


cdef double parallel_for(Task run, void* context, Py_ssize_t tasks, int threads,
                         Py_ssize_t grain) noexcept nogil:
    """Runs each task once. A free thread takes the next `grain` of them.

    Returns the seconds that this took beyond what the calling thread alone would have needed.
    """
    cdef Py_ssize_t shares = parts(tasks, grain), share
    cdef Effort own = Effort(0, 0)
    cdef double start = omp_get_wtime()
    for share in prange(shares, num_threads=threads, schedule="dynamic"):
        run_share(run, context, share * grain, min((share + 1) * grain, tasks), threadid(), &own)
    cdef double lost = omp_get_wtime() - start - own.seconds * tasks / max(own.tasks, 1)
    # Whoever asks for more threads than there are cores expects them to wait.
    return 0 if lost <= 0 or threads > omp_get_num_procs() else lost


cdef struct Effort:
    double seconds
    Py_ssize_t tasks


cdef void run_share(Task run, void* context, Py_ssize_t first, Py_ssize_t stop, int thread,
                    Effort* own) noexcept nogil:
    cdef double start = thread_seconds() if thread == 0 else 0
    cdef Py_ssize_t task
    for task in range(first, stop):
        run(context, task, thread)
    if thread == 0:
        own.seconds += thread_seconds() - start
        own.tasks += stop - first


cdef void parallel_team(Member run, void* context, int threads) noexcept nogil:
    """Runs once on each thread of a team, which may be smaller than asked for."""
    with parallel(num_threads=threads):
        run(context, threadid(), omp_get_num_threads())


cdef void barrier() noexcept nogil:
    team_barrier()
