from .tasks cimport TaskSet


cdef void prepare(int size) noexcept
cdef void run(TaskSet* tasks) noexcept nogil
cdef void forget_workers() noexcept
