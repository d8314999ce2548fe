# Converts a grid of values of any type and byte order to floats. Each function says whether it
# kept every value.

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from ...job cimport (
    BFLOAT16, BOOL, CACHE_LINE, FLOAT16, FLOAT32, FLOAT64, INT16, INT32, INT64, INT64_REMAINDER,
    INT8, UINT16, UINT32, UINT64, UINT64_REMAINDER, UINT8, Format, Operand,
)
from ..vec cimport from_bytes, from_halves, prefetch
from .copying cimport Grid, copy, is_aligned, is_dense, moved, outer_is_nearer, turned

ctypedef fused Stored:
    int8_t
    int16_t
    uint16_t
    int32_t
    uint32_t
    int64_t
    uint64_t
    float
    double
    long double

ctypedef fused Long:
    int32_t
    uint32_t
    int64_t
    uint64_t

ctypedef fused Staged:
    float
    double

cdef enum:
    RELAY = 1024  # values in a conversion's own buffers
    STRETCH = 128  # values between prefetches


cdef inline bint cast(const Stored* source, Py_ssize_t count, Staged* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = <Staged>source[i]
    return sizeof(Stored) <= 2


cdef inline bint cast_long(const Long* source, Py_ssize_t count, Staged* out) noexcept nogil:
    """Labels are small, and only 32-bit signed integers convert in vectors on every processor."""
    cdef Py_ssize_t i, done = 0
    cdef bint exact = Staged is double
    cdef Long spread = 0, offset = 1 << 23 if <Long>-1 < 0 else 0
    while done < count:
        for i in range(<int>(STRETCH * sizeof(Long) // CACHE_LINE)):  # the next call's
            prefetch(<const char*>(source + count + done) + i * CACHE_LINE)
        for i in range(done, min(done + STRETCH, count)):
            out[i] = <Staged><int32_t>source[i]
            spread |= <Long>(<uint64_t>source[i] + offset)
        done += STRETCH
    if spread >> 24 == 0:
        return True
    for i in range(count):
        out[i] = <Staged>source[i]
        exact &= -(2.0 ** 53) < out[i] < 2.0 ** 53
    return exact


cdef inline bint remainders(const Long* source, Py_ssize_t count, Staged* out) noexcept nogil:
    """What rounding to a double takes off each integer."""
    cdef Py_ssize_t i
    cdef Long last_digits
    for i in range(count):
        last_digits = source[i] & 2047  # without these, an integer fits a double
        out[i] = <double>(source[i] - last_digits) - <double>source[i] + last_digits
    return True


cdef inline bint convert(const char* source, Format format, Py_ssize_t count,
                         Staged* out) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint32_t pattern
    cdef float single
    if format == BOOL or format == UINT8:
        from_bytes(source, count, out, 1 if format == BOOL else 255)
    elif format == BFLOAT16:
        for i in range(count):
            pattern = <uint32_t>(<const uint16_t*>source)[i] << 16
            memcpy(&single, &pattern, 4)
            out[i] = single
    elif format == FLOAT16:
        from_halves(source, count, out)
    elif format == INT8:
        cast(<const int8_t*>source, count, out)
    elif format == INT16:
        cast(<const int16_t*>source, count, out)
    elif format == UINT16:
        cast(<const uint16_t*>source, count, out)
    elif format == FLOAT32:
        cast(<const float*>source, count, out)
    elif format == INT32:
        return cast_long(<const int32_t*>source, count, out)
    elif format == UINT32:
        return cast_long(<const uint32_t*>source, count, out)
    elif format == INT64:
        return cast_long(<const int64_t*>source, count, out)
    elif format == UINT64:
        return cast_long(<const uint64_t*>source, count, out)
    elif format == INT64_REMAINDER:
        remainders(<const int64_t*>source, count, out)
    elif format == UINT64_REMAINDER:
        remainders(<const uint64_t*>source, count, out)
    elif format == FLOAT64:
        return cast(<const double*>source, count, out)
    else:
        return cast(<const long double*>source, count, out)
    return True


cdef inline bint convert_to(const char* source, Format format, Py_ssize_t count, char* out,
                            int itemsize) noexcept nogil:
    if itemsize == 4:
        return convert(source, format, count, <float*>out)
    return convert(source, format, count, <double*>out)


cdef inline void swap_bytes(char* values, Py_ssize_t count, int itemsize) noexcept nogil:
    cdef Py_ssize_t _
    cdef int j
    for _ in range(count):
        for j in range(itemsize // 2):
            values[j], values[itemsize - 1 - j] = values[itemsize - 1 - j], values[j]
        values += itemsize


cdef inline bint relay(const Operand* x, Grid source, Grid destination, Py_ssize_t rows,
                       Py_ssize_t columns, int itemsize) noexcept nogil:
    """Converts up to RELAY values: packs them, converts them, and lays them out."""
    cdef long double packed[RELAY]
    cdef double converted[RELAY]
    cdef Py_ssize_t distinct = columns if source.inner else 1
    cdef bint exact
    if not (x.plain and is_dense(source, rows, distinct, x.itemsize)):
        copy(source, Grid(<char*>packed, distinct * x.itemsize, x.itemsize), rows, distinct,
             x.itemsize)
        source.data = <char*>packed
        if x.swapped:
            swap_bytes(source.data, rows * distinct, x.itemsize)
    if (distinct == columns and is_dense(destination, rows, columns, itemsize)
            and is_aligned(destination, itemsize)):
        return convert_to(source.data, x.format, rows * columns, destination.data, itemsize)
    exact = convert_to(source.data, x.format, rows * distinct, <char*>converted, itemsize)
    copy(Grid(<char*>converted, distinct * itemsize, itemsize if source.inner else 0), destination,
         rows, columns, itemsize)
    return exact


cdef inline bint transfer(const Operand* x, Grid source, Grid destination, Py_ssize_t rows,
                          Py_ssize_t columns, int itemsize) noexcept nogil:
    """Converts values in x's format to floats of the given size."""
    if outer_is_nearer(source, rows, columns):
        source, destination, rows, columns = turned(source), turned(destination), columns, rows
    cdef bint exact = True
    cdef Py_ssize_t i = 0, j, height, width = min(columns, RELAY)
    if (x.plain and source.inner == x.itemsize and destination.inner == itemsize
            and is_aligned(destination, itemsize) and (columns >= 64 or rows == 1)):
        for i in range(rows):
            exact &= convert_to(moved(source, i, 0).data, x.format, columns,
                                moved(destination, i, 0).data, itemsize)
    else:
        height = RELAY // width
        while i < rows:
            j = 0
            while j < columns:
                exact &= relay(x, moved(source, i, j), moved(destination, i, j),
                               min(height, rows - i), min(width, columns - j), itemsize)
                j += width
            i += height
    return exact
