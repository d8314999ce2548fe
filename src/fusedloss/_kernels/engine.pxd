cimport numpy as cnp

from .job cimport Formula, Job, Kernels, Pass, Totals


cdef enum Reduction:
    MEAN, SUM, NONE


cdef class Kernel:
    cdef Formula formula
    cdef int axis, least_classes
    cdef bint takes_values, takes_labels, takes_distributions, takes_scores, needs_double
    cdef const double[::1] class_weight
    cdef const float[::1] class_weight_single
    cdef readonly str name
    cdef object rules

    cdef object call(self, prediction, target, sample_weight, Reduction reduction, int order,
                     grad_out, hess_out, Pass stage, int threads)
    cdef int find_class_axis(self, cnp.ndarray prediction) except -2
    cdef void choose_precision(self, Job* job, bint single) noexcept
    cdef Totals run(self, Job* job, bint single, bint mean, bint in_place, int threads) except *


cdef const Kernels* kernels_for(bint single) noexcept
