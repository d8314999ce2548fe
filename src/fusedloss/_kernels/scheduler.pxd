from .job cimport CACHE_LINE, Job, Runner
from .totals cimport Totals

cdef struct Schedule:
    Runner run
    const void* job
    Py_ssize_t samples, task_size
    Py_ssize_t scratch_bytes  # for each thread
    Py_ssize_t work  # the bytes that an elementwise loss would get through in the same time
    Job* tiled  # the job again, if it has long rows whose tiles threads may share


cdef inline char* aligned(void* memory) noexcept nogil:
    return <char*>memory + (-<size_t>memory) % CACHE_LINE


# Both use at most `threads` threads, or as many as the process allows if that is 0.
cdef int run_schedule(Schedule schedule, int threads, Totals* totals) except -1
cdef int run_job(Job* job, bint single, int threads, Totals* totals) except -1
