# Which shapes fit together, and which arrays share memory.

cimport numpy as cnp

from .operands cimport Axes, format_of


cdef inline bint has_shape(cnp.ndarray array, const cnp.npy_intp* shape, int ndim) noexcept:
    """Whether the shapes are equal, but for one trailing axis of length 1."""
    cdef int common = min(array.ndim, ndim), axis
    for axis in range(common):
        if array.shape[axis] != shape[axis]:
            return False
    if array.ndim > ndim:
        return array.ndim == ndim + 1 and array.shape[common] == 1
    return array.ndim == ndim or ndim == common + 1 and shape[common] == 1


cdef inline bint covers(cnp.ndarray weight, const Axes* axes) noexcept:
    """Whether weights fit the leading axes, or all of them with length 1 where they repeat."""
    cdef int axis
    if weight.ndim > axes.count:
        return has_shape(weight, axes.shape, axes.count)
    for axis in range(weight.ndim):
        if weight.shape[axis] != axes.shape[axis] and (weight.shape[axis] != 1
                                                       or weight.ndim < axes.count):
            return False
    return True


cdef struct Extent:
    char* low
    char* high


cdef inline Extent extent_of(cnp.ndarray array) noexcept:
    cdef Extent extent = Extent(array.data, array.data + cnp.PyArray_ITEMSIZE(array))
    cdef Py_ssize_t reach
    cdef int axis
    for axis in range(array.ndim):
        reach = (array.shape[axis] - 1) * array.strides[axis]
        extent.low += min(reach, 0)
        extent.high += max(reach, 0)
    return extent


cdef inline bint is_same_view(cnp.ndarray a, cnp.ndarray b) noexcept:
    """For arrays of one shape."""
    cdef int axis
    for axis in range(a.ndim):
        if a.shape[axis] > 1 and a.strides[axis] != b.strides[axis]:
            return False
    return a.data == b.data and format_of(a) == format_of(b) and cnp.PyArray_ISNOTSWAPPED(b)


cdef inline bint may_overlap(cnp.ndarray a, cnp.ndarray b) noexcept:
    cdef Extent first = extent_of(a), second = extent_of(b)
    return cnp.PyArray_SIZE(a) and first.low < second.high and second.low < first.high
