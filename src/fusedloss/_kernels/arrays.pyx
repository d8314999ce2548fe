"""The arrays of one call, by their roles."""

cimport cython
cimport numpy as cnp
from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject

from .job cimport GRAD, HESS, LOSS, OPERANDS, PREDICTION, TARGET, WEIGHT, Job, has_target_rows
from .operands cimport describe, find_axes
from .recycling cimport new_output
from .shapes cimport covers, is_same_view, may_overlap

import numpy as np

from .._arrays import as_array
from . import faults, outputs

cnp.import_array()
cdef object ndarray = np.ndarray
cdef dict NAMES = {PREDICTION: "prediction", TARGET: "target", WEIGHT: "sample_weight",
                   GRAD: "grad_out", HESS: "hess_out"}


cdef cnp.ndarray array_of(values, str name):
    cdef int number
    if type(values) is ndarray:
        number = cnp.PyArray_TYPE(values)
        if 0 <= number <= cnp.NPY_DOUBLE or number == cnp.NPY_FLOAT16:
            return values
    return as_array(values, name)


cdef cnp.ndarray output_for(cnp.ndarray prediction, int type_number, given, str name):
    if given is None:
        return new_output(prediction, prediction.ndim, prediction.shape, type_number)
    if (type(given) is ndarray and cnp.PyArray_TYPE(given) == type_number
            and cnp.PyArray_SAMESHAPE(given, prediction)
            and (cnp.PyArray_ISCARRAY(given) or cnp.PyArray_ISFARRAY(given))):
        return given
    return outputs.as_output(given, name, (<object>prediction).shape,
                             cnp.PyArray_DescrFromType(type_number))


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Arrays:
    cdef tuple index_of(self, Py_ssize_t sample):
        """From a place in the present walk."""
        index = [0] * self.axes.count
        for axis in self.axes.order[:self.axes.count]:
            sample, index[axis] = divmod(sample, self.axes.shape[axis])
        return tuple(index)

    cdef add_weight(self, sample_weight):
        cdef cnp.ndarray weight = array_of(sample_weight, "sample_weight")
        if not covers(weight, self.axes):
            shape = [self.axes.shape[i] for i in range(self.axes.count)]
            raise faults.weight_misfit(weight, shape)
        self.by_role[WEIGHT] = weight

    cdef add_per_sample(self, int role, int type_number):
        if role > LOSS:
            self.by_role += [None] * (OPERANDS - len(self.by_role))
        self.by_role[role] = new_output(<cnp.ndarray>self.by_role[PREDICTION], self.axes.count,
                                        self.axes.shape, type_number)

    cdef add_derivatives(self, int type_number, int order, grad_out, hess_out):
        cdef cnp.ndarray prediction = <cnp.ndarray>self.by_role[PREDICTION]
        self.by_role[GRAD] = output_for(prediction, type_number, grad_out, "grad_out")
        if order == 2:
            self.by_role[HESS] = output_for(prediction, type_number, hess_out, "hess_out")
        if grad_out is not None:
            self.in_place = is_same_view(<cnp.ndarray>self.by_role[GRAD], prediction)
            for other in (PREDICTION, TARGET, WEIGHT):
                if other != PREDICTION or not self.in_place:
                    self.keep_apart(GRAD, other)
        if hess_out is not None:
            for other in (PREDICTION, TARGET, WEIGHT, GRAD):
                self.keep_apart(HESS, other)

    cdef keep_apart(self, int role, int other):
        output, array = self.by_role[role], self.by_role[other]
        if array is not None and may_overlap(<cnp.ndarray>output, <cnp.ndarray>array):
            outputs.refuse_overlap(output, NAMES[role], array, NAMES[other])

    cdef void describe_to(self, Job* job) noexcept:
        """In the present order of the axes."""
        cdef int role
        cdef PyObject* array  # counting references to None would take half the time
        for role in range(OPERANDS):
            job.operand[role].data = NULL
        for role in range(len(self.by_role)):
            array = PyList_GET_ITEM(self.by_role, role)
            if array != <PyObject*>None:
                describe(&job.operand[role], <cnp.ndarray>array, self.axes,
                         role <= HESS and (role != TARGET or has_target_rows(job)))


cdef Arrays arrays_for(cnp.ndarray prediction, int class_axis, Axes* axes):
    cdef Arrays arrays = Arrays.__new__(Arrays)
    arrays.by_role = [None] * (LOSS + 1)  # most calls have no later role
    arrays.by_role[PREDICTION] = prediction
    arrays.axes = axes
    find_axes(axes, prediction, class_axis)
    return arrays
