from .tasks cimport Task

cdef enum:
    SHORT_WORK = 65536  # not worth releasing the GIL

cdef int thread_limit() noexcept nogil
# Called with the GIL. Runs each task once, on at most `threads` threads (`thread` < `threads`
# indexes scratch). `work` is the job's size, as the bytes that an elementwise loss would get
# through in the same time. Raises on Ctrl-C, between tasks.
cdef int run_tasks(Task run, void* context, Py_ssize_t tasks, int threads,
                   Py_ssize_t work) except -1
