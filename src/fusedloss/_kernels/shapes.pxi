# Which shapes fit together, and which arrays may be written.

cdef bint has_shape(cnp.ndarray array, const cnp.npy_intp* shape, int ndim) noexcept:
    """Whether the shapes are equal, but for one trailing axis of length 1."""
    cdef int common = min(array.ndim, ndim), axis
    for axis in range(common):
        if array.shape[axis] != shape[axis]:
            return False
    if array.ndim > ndim:
        return array.ndim == ndim + 1 and array.shape[common] == 1
    return array.ndim == ndim or ndim == common + 1 and shape[common] == 1


cdef bint covers(cnp.ndarray weight, const Axes* axes) noexcept:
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


cdef Extent extent_of(cnp.ndarray array) noexcept:
    cdef Extent extent = Extent(array.data, array.data + cnp.PyArray_ITEMSIZE(array))
    cdef Py_ssize_t reach
    cdef int axis
    for axis in range(array.ndim):
        reach = (array.shape[axis] - 1) * array.strides[axis]
        extent.low += min(reach, 0)
        extent.high += max(reach, 0)
    return extent


cdef bint is_same_view(cnp.ndarray a, cnp.ndarray b) noexcept:
    """For arrays of one shape."""
    cdef int axis
    for axis in range(a.ndim):
        if a.shape[axis] > 1 and a.strides[axis] != b.strides[axis]:
            return False
    return a.data == b.data and format_of(a) == format_of(b) and cnp.PyArray_ISNOTSWAPPED(b)


cdef keep_apart(cnp.ndarray output, str name, cnp.ndarray other, str other_name):
    cdef Extent a, b
    if output is not None and other is not None and cnp.PyArray_SIZE(output):
        a, b = extent_of(output), extent_of(other)
        if a.low < b.high and b.low < a.high:
            outputs.refuse_overlap(output, name, other, other_name)


cdef cnp.ndarray output_for(cnp.ndarray prediction, int type_number, given, str name):
    if given is None:
        return new_output(prediction, prediction.ndim, prediction.shape, type_number)
    if (type(given) is ndarray and cnp.PyArray_TYPE(given) == type_number
            and cnp.PyArray_SAMESHAPE(given, prediction)
            and (cnp.PyArray_ISCARRAY(given) or cnp.PyArray_ISFARRAY(given))):
        return given
    return outputs.as_output(given, name, (<object>prediction).shape,
                             cnp.PyArray_DescrFromType(type_number))
