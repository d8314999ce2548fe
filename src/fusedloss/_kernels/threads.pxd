ctypedef void (*Task)(void* context, Py_ssize_t task, int thread) noexcept nogil
ctypedef void (*Member)(void* context, int rank, int size) noexcept nogil

cdef int thread_limit() noexcept nogil
cdef double parallel_for(Task run, void* context, Py_ssize_t tasks, int threads,
                         Py_ssize_t grain) noexcept nogil
cdef void parallel_team(Member run, void* context, int threads) noexcept nogil
cdef void barrier() noexcept nogil
