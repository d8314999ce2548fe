from .tasks cimport Task

ctypedef void (*Member)(void* context, int rank, int size) noexcept nogil

cdef int thread_limit() noexcept nogil
# Called with the GIL. Runs each task once, on at most `threads` threads (`thread` < `threads`
# indexes scratch), a free thread taking the next `grain`. `work` is the job's size, as the bytes
# that an elementwise loss would get through in the same time. Raises on Ctrl-C, between tasks.
cdef int run_tasks(Task run, void* context, Py_ssize_t tasks, int threads, Py_ssize_t grain,
                   Py_ssize_t work) except -1

cdef void parallel_team(Member run, void* context, int threads) noexcept nogil
cdef void barrier() noexcept nogil
