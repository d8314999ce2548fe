# From NumPy arrays to the operands of a job.

cimport numpy as cnp
from libc.stdlib cimport llabs

from .job cimport (
    BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT16, INT32, INT64, INT8, LONG_DOUBLE, MAX_AXES,
    Format, Operand,
)

# The axes that index samples: all of the prediction's but its class axis.
cdef struct Axes:
    int count
    int class_axis  # −1 for none
    cnp.npy_intp shape[MAX_AXES]
    int order[MAX_AXES]  # of the walk, innermost first


cdef inline Format format_of(cnp.ndarray array) noexcept:
    cdef int number = cnp.PyArray_TYPE(array), size = cnp.PyArray_ITEMSIZE(array)
    if number == cnp.NPY_FLOAT:
        return FLOAT32
    if number == cnp.NPY_DOUBLE or number == cnp.NPY_LONGDOUBLE:
        return FLOAT64 if size == 8 else LONG_DOUBLE
    if number == cnp.NPY_FLOAT16:
        return FLOAT16
    if number == cnp.NPY_BOOL:
        return BOOL
    if cnp.PyTypeNum_ISINTEGER(number):
        return <Format>((INT8 if size == 1 else INT16 if size == 2 else INT32 if size == 4
                         else INT64) + cnp.PyTypeNum_ISUNSIGNED(number))
    return BFLOAT16  # the only other type that `as_array` lets through


cdef inline bint fits_single(Format format) noexcept:
    return FLOAT16 <= format <= FLOAT32


cdef inline void find_axes(Axes* axes, cnp.ndarray prediction, int class_axis) noexcept:
    cdef int axis
    axes.count, axes.class_axis = 0, class_axis
    for axis in range(prediction.ndim):
        if axis != class_axis:
            axes.shape[axes.count] = prediction.shape[axis]
            axes.count += 1


cdef inline bint follow_indices(Axes* axes) noexcept:
    """Walks the samples in C order. Says if that is a change."""
    cdef bint changed = False
    cdef int axis
    for axis in range(axes.count):
        changed |= axes.order[axis] != axes.count - 1 - axis
        axes.order[axis] = axes.count - 1 - axis
    return changed


cdef inline Py_ssize_t stride_along(cnp.ndarray array, int axis, int class_axis) noexcept:
    """The stride along a sample axis, which is 0 where the array repeats."""
    axis += 0 <= class_axis <= axis
    return array.strides[axis] if axis < array.ndim and array.shape[axis] != 1 else 0


cdef inline void follow_memory(Axes* axes, cnp.ndarray prediction) noexcept:
    """Walks the samples as the prediction lies in memory."""
    cdef size_t distance[MAX_AXES]
    cdef int i, j
    for i in range(axes.count):  # a stride of 0 wraps around, and goes outermost
        axes.order[i] = axes.count - 1 - i
        distance[i] = <size_t>llabs(stride_along(prediction, i, axes.class_axis)) - 1
    for i in range(1, axes.count):
        j = i
        while j and distance[axes.order[j]] < distance[axes.order[j - 1]]:
            axes.order[j], axes.order[j - 1] = axes.order[j - 1], axes.order[j]
            j -= 1


cdef inline void describe(Operand* x, cnp.ndarray array, const Axes* axes,
                          bint has_classes) noexcept:
    cdef int class_axis = axes.class_axis if has_classes else -1, i
    cdef Py_ssize_t length, stride
    x.data, x.format, x.itemsize = array.data, format_of(array), cnp.PyArray_ITEMSIZE(array)
    x.swapped = cnp.PyArray_ISBYTESWAPPED(array)
    x.plain = cnp.PyArray_ISALIGNED(array) and not x.swapped
    x.class_stride = stride_along(array, class_axis, -1) if class_axis >= 0 else 0
    x.ndim, x.shape[0], x.strides[0] = 0, 1, 0
    for i in range(axes.count):
        length, stride = axes.shape[axes.order[i]], stride_along(array, axes.order[i], class_axis)
        if length == 1:
            continue
        if x.ndim and stride == x.shape[x.ndim - 1] * x.strides[x.ndim - 1]:
            x.shape[x.ndim - 1] *= length
        else:
            x.shape[x.ndim], x.strides[x.ndim] = length, stride
            x.ndim += 1
    x.ndim = max(x.ndim, 1)
