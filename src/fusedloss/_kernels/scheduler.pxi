# Cuts a job into tasks, runs them, and adds up their totals.
#
# The cut depends on the job alone, and totals are merged in the tasks' order, so the result has
# the same bits on any number of threads.

cdef enum:
    TASK_VALUES = 8192  # at least
    MAX_TASKS = 512
    THREAD_BYTES = 131072  # less work than this does not pay for a thread
    ROW_COST = 6  # a row's own work, in values
    SCRATCH_LIMIT = 25165824  # 24 MiB for all threads together

cdef struct Schedule:
    const Job* job
    Runner run
    Py_ssize_t tasks, task_size
    char* scratch
    Py_ssize_t scratch_step
    char* shared
    Totals* totals  # for each task


cdef inline void run_range(const Schedule* s, Py_ssize_t task, int thread, const Team* team,
                           Totals* totals) noexcept nogil:
    clear(totals)
    s.run(s.job, task * s.task_size, min((task + 1) * s.task_size, s.job.samples),
          s.scratch + thread * s.scratch_step, team, totals)


cdef void run_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Schedule* s = <Schedule*>context
    cdef Totals totals  # on this thread's stack, so that no cache line is shared while it works
    run_range(s, task, thread, NULL, &totals)
    s.totals[task] = totals


cdef void run_member(void* context, int rank, int size) noexcept nogil:
    cdef const Schedule* s = <Schedule*>context
    cdef Team team = Team(rank, size, s.shared, barrier)
    cdef Totals totals
    cdef Py_ssize_t task
    for task in range(s.tasks):
        run_range(s, task, rank, &team, &totals)
        if rank == 0:
            s.totals[task] = totals


cdef inline double busy_threads(Py_ssize_t pieces, int threads) noexcept nogil:
    return <double>pieces / parts(pieces, threads)


cdef int run_schedule(Schedule* s, int threads, Py_ssize_t work) except -1:
    cdef const Job* job = s.job
    if threads > 1 and (busy_threads(job.plan.chunks, threads)
                        > 1.2 * busy_threads(s.tasks, threads)):
        with nogil:
            parallel_team(run_member, s, threads)
        return 0
    # One stretch for each thread keeps fresh pages and caches to itself. Skipped rows make
    # the work uneven, and need finer shares.
    cdef Py_ssize_t grain = parts(s.tasks, threads)
    if job.formula.over_classes and not job.plan.across and may_skip(job):
        grain = parts(grain, 8)
    return run_tasks(run_task, s, s.tasks, threads, grain, work)


cdef Py_ssize_t work_in(const Job* job, bint single) noexcept:
    """As the bytes that an elementwise loss would get through in the same time."""
    cdef Py_ssize_t values = job.classes + ROW_COST * job.formula.over_classes
    if job.stage == WEIGH and not (job.formula.weighs_mean and job.target_kind == DISTRIBUTIONS):
        values = 1
    return job.samples * values * (4 if single else 8)


cdef Totals execute(Job* job, bint single, int threads) except *:
    """Uses at most `threads` threads, or as many as the process allows if that is 0."""
    cdef Totals totals
    clear(&totals)
    if job.samples == 0:
        return totals
    tables[single].plan(job)

    cdef Schedule s
    cdef Py_ssize_t work = work_in(job, single), task
    s.job, s.run, s.tasks, s.task_size = job, tables[single].run, 1, job.samples
    if job.samples * job.classes > TASK_VALUES:
        s.task_size = max(parts(TASK_VALUES, job.classes), parts(job.samples, MAX_TASKS))
        s.task_size = round_up(s.task_size, job.plan.batch)
        s.tasks = parts(job.samples, s.task_size)
    s.scratch_step = round_up(job.plan.scratch_bytes, CACHE_LINE) + GAP
    if work < 2 * THREAD_BYTES:
        threads = 1
    else:
        threads = min(threads or thread_limit(), work // THREAD_BYTES,
                      SCRATCH_LIMIT // s.scratch_step)

    cdef Py_ssize_t scratch_bytes = threads * s.scratch_step - GAP
    cdef Py_ssize_t shared_bytes = job.plan.shared_bytes if threads > 1 else 0
    cdef void* memory = PyMem_RawMalloc(
        CACHE_LINE + scratch_bytes + shared_bytes + s.tasks * sizeof(Totals))
    if not memory:
        raise MemoryError("no memory for the kernels' scratch space")
    s.scratch = aligned(memory)
    s.shared = s.scratch + scratch_bytes
    s.totals = <Totals*>(s.shared + shared_bytes)
    try:
        run_schedule(&s, threads, work)
        for task in range(s.tasks):
            merge(&totals, s.totals + task)
    finally:
        PyMem_RawFree(memory)
    return totals
