cimport cython
cimport numpy as cnp

from .arrays cimport Arrays
from .options cimport Options
from .passes cimport Call


@cython.final
cdef class Kernel:
    cdef readonly str name
    cdef Py_ssize_t formula
    cdef Options options
    cdef int traits, axis
    cdef double ignore_index
    cdef bint needs_double
    cdef const double[::1] class_weight
    cdef const float[::1] class_weight_single
    cdef cnp.ndarray column_option
    cdef object rules
    cdef tuple names

    cdef void start(self, Call* call, Py_ssize_t samples, Py_ssize_t classes) noexcept
    cdef int find_class_axis(self, cnp.ndarray prediction) except -2
    cdef int add_target(self, Arrays arrays, target) except -1
    cdef Arrays prepare(self, Call* call, prediction, target, sample_weight, int threads)
    cdef run(self, Call* call, Arrays arrays, int stage)
    cdef object fault(self, Call* call, Arrays arrays)
