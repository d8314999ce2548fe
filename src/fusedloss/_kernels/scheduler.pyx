"""Cuts a job into tasks, runs them, and adds up their totals.

The cut depends on the job alone, and totals are merged in the tasks' order, so the result has the
same bits on any number of threads.
"""

from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from libcpp cimport bool
from libcpp.atomic cimport atomic, memory_order_release

from .job cimport (
    CACHE_LINE, DISTRIBUTIONS, OVER_CLASSES, WEIGH, Job, Loops, Team, TileTask, has_trait,
    has_weighted_mean, parts, round_up,
)
from .table cimport loops_for
from .threads cimport SHORT_WORK, run_tasks, thread_limit
from .totals cimport clear, merge

cdef enum:
    LEAST_TASK = 16384  # values, and more where there are tasks enough for many threads
    LONGEST_TASK = 2097152  # Ctrl-C is seen between tasks
    ROUND = 512  # tasks whose totals are held at once
    THREAD_BYTES = 131072  # less work than this does not pay for a thread
    ROW_COST = 6  # a row's own work, in values
    SCRATCH_LIMIT = 25165824  # 24 MiB for all threads together
    # Bytes between threads' scratch. With less, one's prefetcher steals the other's cache lines.
    GAP = 65536
    SPARE_BYTES = 131072

cdef struct Run:
    Team team  # first, so that a Team* is a Run* too
    Schedule schedule
    int threads
    char* scratch
    Py_ssize_t scratch_step, first_task
    Totals* totals  # for each task of the round
    TileTask tile_task
    void* tile_context
    void* errors  # a list, for an interruption that cannot be raised through a kernel

# Scratch for short jobs, which would spend a fifth of their time on getting and merging their own.
cdef char spare[SPARE_BYTES + CACHE_LINE]
cdef atomic[bool] spare_in_use


cdef void run_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Run* r = <Run*>context
    cdef Py_ssize_t start = (r.first_task + task) * r.schedule.task_size
    cdef Totals totals  # on this thread's stack, so that no cache line is shared while it works
    clear(&totals)
    r.schedule.run(r.schedule.job, start, min(start + r.schedule.task_size, r.schedule.samples),
                   r.scratch + thread * r.scratch_step, &totals)
    r.totals[task] = totals


cdef void run_tile(void* context, Py_ssize_t tile, int thread) noexcept nogil:
    cdef const Run* r = <Run*>context
    r.tile_task(r.tile_context, tile, r.scratch + thread * r.scratch_step)


cdef bint share_tiles(const Team* team, TileTask task, void* context,
                      Py_ssize_t tiles) noexcept with gil:
    cdef Run* r = <Run*>team
    r.tile_task, r.tile_context = task, context
    try:
        if not <list>r.errors:
            run_tasks(run_tile, r, tiles, r.threads, tiles * THREAD_BYTES)
    except BaseException as error:
        (<list>r.errors).append(error)
    return not <list>r.errors


cdef inline double busy_threads(Py_ssize_t pieces, int threads) noexcept:
    return <double>pieces / parts(pieces, threads)


cdef int run_rounds(Run* r, Py_ssize_t tasks, int threads, Totals* totals) except -1:
    cdef Py_ssize_t count, task
    r.first_task = 0
    while r.first_task < tasks and not totals.is_refused:
        count = min(tasks - r.first_task, ROUND)
        run_tasks(run_task, r, count, threads, r.schedule.work // parts(tasks, count))
        for task in range(count):
            merge(totals, r.totals + task)
        r.first_task += count
    return 0


cdef int run_with_team(Run* r, Py_ssize_t tasks, Totals* totals) except -1:
    """The calling thread takes the rows in turn, and shares out their tiles."""
    errors = []
    r.team.run, r.errors, r.schedule.tiled.team = share_tiles, <void*>errors, &r.team
    run_rounds(r, tasks, 1, totals)
    if errors:
        raise errors[0]
    return 0


cdef int run_schedule(Schedule schedule, int threads, Totals* totals) except -1:
    cdef Py_ssize_t tasks = parts(schedule.samples, schedule.task_size)
    cdef Job* tiled = schedule.tiled
    cdef Run r
    r.schedule, r.threads = schedule, 1
    r.scratch_step = round_up(schedule.scratch_bytes, CACHE_LINE) + GAP
    if schedule.work >= 2 * THREAD_BYTES:
        r.threads = max(1, min(threads or thread_limit(), schedule.work // THREAD_BYTES,
                               SCRATCH_LIMIT // r.scratch_step))
    cdef Py_ssize_t scratch_bytes = r.threads * r.scratch_step - GAP
    cdef void* memory = PyMem_RawMalloc(CACHE_LINE + scratch_bytes
                                        + min(tasks, ROUND) * sizeof(Totals))
    if not memory:
        raise MemoryError("no memory for the kernels' scratch space")
    r.scratch = aligned(memory)
    r.totals = <Totals*>(r.scratch + scratch_bytes)
    try:
        if tiled and (tiled.classes * tiled.plan.batch > 8 * LONGEST_TASK
                      or busy_threads(tiled.plan.tiles, r.threads)
                      > 1.2 * busy_threads(tasks, r.threads)):
            return run_with_team(&r, tasks, totals)
        return run_rounds(&r, tasks, r.threads, totals)
    finally:
        PyMem_RawFree(memory)


cdef int run_job(Job* job, bint single, int threads, Totals* totals) except -1:
    clear(totals)
    if job.samples == 0:
        return 0
    cdef const Loops* loops = loops_for(single)
    job.team = NULL
    loops.plan(job)
    cdef Py_ssize_t values = job.classes + ROW_COST * has_trait(job, OVER_CLASSES)
    if job.stage == WEIGH and not (has_weighted_mean(job) and job.target_kind == DISTRIBUTIONS):
        values = 1
    cdef Py_ssize_t task_size = job.samples, tasks = 1
    cdef Py_ssize_t work = job.samples * values * (4 if single else 8)
    if (work < SHORT_WORK and job.plan.scratch_bytes <= SPARE_BYTES
            and not spare_in_use.exchange(True)):
        loops.run(job, 0, job.samples, aligned(spare), totals)
        spare_in_use.store(False, memory_order_release)
        return 0
    while tasks < ROUND and job.samples * values >= 2 * tasks * LEAST_TASK * max(1, tasks // 32):
        tasks *= 2  # which shares out evenly among the usual numbers of threads
    if tasks > 1:
        task_size = round_up(min(parts(job.samples, tasks), parts(LONGEST_TASK, job.classes)),
                             job.plan.batch)
    cdef Job* tiled = job if job.plan.tiles > 1 else NULL
    cdef Schedule schedule = Schedule(loops.run, job, job.samples, task_size,
                                      job.plan.scratch_bytes, work, tiled)
    return run_schedule(schedule, threads, totals)
