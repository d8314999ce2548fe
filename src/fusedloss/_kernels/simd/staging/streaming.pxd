# Writes transposed rows past the cache, where their layout gives whole cache lines.

from ...job cimport CACHE_LINE, Operand
from ..vec cimport LANES, load, real, stream
from .boxes cimport Box, Place, holds, locate
from .copying cimport Grid, copy, moved


cdef inline bint is_dense(const Operand* x, Py_ssize_t classes) noexcept nogil:
    return x.class_stride == sizeof(real) and x.strides[0] == classes * x.class_stride


cdef inline bint can_stream(const Operand* x, Py_ssize_t classes) noexcept nogil:
    if not holds(x, sizeof(real)) or x.ndim > 2:
        return False
    if x.strides[0] == sizeof(real):
        return (<size_t>x.data | x.class_stride | x.strides[x.ndim - 1] * (x.ndim - 1)
                ) % CACHE_LINE == 0
    return x.ndim == 1 and is_dense(x, classes) and <size_t>x.data % 16 == 0


cdef inline void stream_vectors(char* destination, const char* source,
                                Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        stream(<real*>destination + i * LANES, load(<const real*>source + i * LANES))


cdef inline bint stream_box(const Operand* x, Box box, Grid buffer, real* rows) noexcept nogil:
    """Like `scatter`, but it declines a box that is ragged, or crosses the end of an axis. Dense
    rows pass through `rows`, a vector of them at a time."""
    cdef Place place = locate(x, box.start)
    cdef Py_ssize_t i
    if box.count % LANES or place.run < box.count or <size_t>place.address % 16:
        return False
    if x.strides[0] == sizeof(real):
        for i in range(box.width):
            stream_vectors(place.address + (box.first + i) * x.class_stride,
                           moved(buffer, 0, i).data, box.count // LANES)
    else:
        for i in range(box.count // LANES):
            copy(moved(buffer, i * LANES, 0), Grid(<char*>rows, x.strides[0], sizeof(real)), LANES,
                 box.width, sizeof(real))
            stream_vectors(place.address + i * LANES * x.strides[0], <char*>rows, box.width)
    return True
