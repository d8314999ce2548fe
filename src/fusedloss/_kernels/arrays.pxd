cimport cython
cimport numpy as cnp

from .job cimport Job
from .operands cimport Axes


cdef cnp.ndarray array_of(values, str name)


@cython.final
cdef class Arrays:
    cdef list by_role
    cdef Axes* axes  # the caller's, since clearing them here would slow a small call
    cdef bint in_place

    cdef tuple index_of(self, Py_ssize_t sample)
    cdef add_weight(self, sample_weight)
    cdef add_per_sample(self, int role, int type_number)
    cdef add_derivatives(self, int type_number, int order, grad_out, hess_out)
    cdef keep_apart(self, int role, int other)
    cdef void describe_to(self, Job* job) noexcept


cdef Arrays arrays_for(cnp.ndarray prediction, int class_axis, Axes* axes)
