from .tasks cimport TaskSet


cdef int max_threads() noexcept nogil
cdef bint prepare(int size) noexcept
cdef void run(TaskSet* tasks, int size) noexcept nogil
