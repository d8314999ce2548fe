# Moves a box of values between an operand of any type and layout, and a small buffer. The formulas
# only ever see contiguous values of one type.

from ...job cimport INT64, Operand, float_format
from ..vec cimport real
from .converting cimport transfer
from .copying cimport Grid, copy, moved

# Samples [start, start + count), classes [first, first + width).
cdef struct Box:
    Py_ssize_t start, count, first, width

cdef struct Place:
    char* address
    Py_ssize_t run  # samples from here to the end of the innermost axis
    Py_ssize_t runs  # runs from here to the end of the next


cdef inline Place locate(const Operand* x, Py_ssize_t sample) noexcept nogil:
    cdef Place place = Place(x.data, x.shape[0] - sample, 1)
    cdef Py_ssize_t index
    cdef int axis
    if x.ndim == 1:
        place.address += sample * x.strides[0]
        return place
    for axis in range(x.ndim):
        index = sample % x.shape[axis]
        sample //= x.shape[axis]
        place.address += index * x.strides[axis]
        if axis == 0:
            place.run = x.shape[0] - index
        elif axis == 1:
            place.runs = x.shape[1] - index
    return place


cdef inline bint holds(const Operand* x, size_t itemsize) noexcept nogil:
    """Whether its values can be read as they are, as floats of this size."""
    return x.plain and x.format == float_format(itemsize)


cdef inline bint exchange(const Operand* x, Box box, Grid buffer, int itemsize,
                          bint inward) noexcept nogil:
    """Fills a buffer of samples × classes from x, or writes it to x. The buffer holds floats, or
    the integers of an integer output."""
    cdef Py_ssize_t done = 0, rows, columns, samples
    cdef bint exact = True
    cdef Place place
    cdef Grid outside, inside
    cdef Operand staged
    staged.format, staged.itemsize = float_format(itemsize), itemsize
    staged.plain, staged.swapped = True, False
    while done < box.count:
        place = locate(x, box.start + done)
        samples = rows = min(place.run, box.count - done)
        columns = box.width
        outside = Grid(place.address + box.first * x.class_stride, x.strides[0], x.class_stride)
        inside = moved(buffer, done, 0)
        if box.width == 1 and x.ndim > 1 and samples == x.shape[0]:
            # With no class axis to walk, the second axis can take many short runs at once.
            columns = samples
            rows = min(place.runs, (box.count - done) // columns)
            samples = rows * columns
            outside = Grid(outside.data, x.strides[1], x.strides[0])
            inside = Grid(inside.data, columns * buffer.outer, buffer.outer)
        if (x.format == staged.format or x.format == INT64 and not inward) and not x.swapped:
            copy(outside if inward else inside, inside if inward else outside, rows, columns,
                 itemsize)
        elif inward:
            exact &= transfer(x, outside, inside, rows, columns, itemsize)
        else:
            transfer(&staged, inside, outside, rows, columns, x.itemsize)
        done += samples
    return exact


cdef inline bint gather(const Operand* x, Box box, Grid buffer) noexcept nogil:
    return exchange(x, box, buffer, sizeof(real), True)


cdef inline void scatter(const Operand* x, Box box, Grid buffer) noexcept nogil:
    exchange(x, box, buffer, sizeof(real), False)
