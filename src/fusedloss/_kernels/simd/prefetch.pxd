# Asks memory for a loop's later input while it computes.

from ..job cimport CACHE_LINE, parts
from .vec cimport SINGLE, Vec, prefetch, unlikely

cdef enum:
    LEAD = 4096  # bytes ahead of a stream

# Where the later input lies, and how far it moves for each vector.
cdef struct Ahead:
    const char* address
    Py_ssize_t step


cdef inline void fetch_ahead(Ahead* ahead) noexcept nogil:
    cdef Py_ssize_t line
    for line in range(parts(sizeof(Vec), CACHE_LINE)):
        prefetch(ahead.address + line * CACHE_LINE)
    ahead.address += ahead.step


cdef inline void fetch_ahead_wide(Ahead* ahead) noexcept nogil:
    """For values that may be twice as wide as a real."""
    cdef Ahead later = Ahead(ahead.address + sizeof(Vec), 0)
    if SINGLE and unlikely(ahead.step == 2 * sizeof(Vec)):
        fetch_ahead(&later)
    fetch_ahead(ahead)
