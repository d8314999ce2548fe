# A gradient that is written past the cache goes in whole, aligned vectors. The one that holds the
# end of a row and the start of the next is put together here.

from libc.string cimport memcpy

from ..vec cimport LANES, MAX_LANES, Vec, load, real, store, stream_aligned

cdef struct Bridge:
    real lanes[3 * MAX_LANES]  # the vector is the second, and the others take what sticks out
    real* start  # where the values that it holds belong
    real* end


cdef inline Py_ssize_t lanes_past_vector(const real* address) noexcept nogil:
    return <size_t>address % sizeof(Vec) // sizeof(real)


cdef inline void release(Bridge* b) noexcept nogil:
    if b.end - b.start == LANES:
        stream_aligned(b.start, load(b.lanes + LANES))
    elif b.end != b.start:
        memcpy(b.start, b.lanes + LANES + lanes_past_vector(b.start),
               (b.end - b.start) * sizeof(real))
    b.start = b.end


cdef inline void hold(Bridge* b, real* address, Py_ssize_t overlap, Vec values) noexcept nogil:
    """Takes a row's first vector (overlap < 0) or its last, less the lanes that overlap."""
    cdef real* start = address + max(overlap, 0)
    if start != b.end:
        release(b)
        b.start = start
    store(b.lanes + LANES - overlap, values)
    b.end = address + LANES + min(overlap, 0)
    if overlap < 0:
        release(b)
