# Reads and writes the columns of a batch of samples. A column points into the user's array where it
# can, and into scratch where it cannot.

from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from ...job cimport FLOAT64, INT64, WEIGHT, Job, Operand, has_ignore_index, parts
from ...totals cimport Compensated, Totals, refuse
from ..column cimport Column, add_column, is_wide, weight_or_one
from ..prefetch cimport Ahead
from ..vec cimport (
    LANES, SINGLE, SMALLEST_NORMAL, Vec, any_lane, keep_if, lane_numbers, load, load_wide, narrow,
    real, store, vmax, vmin, where,
)
from .boxes cimport Box, Place, exchange, holds, locate, scatter
from .copying cimport Grid

cdef extern from *:
    """
    static constexpr int BLOCK = 8192 / sizeof(real);
    """
    enum:
        BLOCK  # samples at most, so that the buffers in use stay in the first-level cache

# Samples [start, start + count).
cdef struct Span:
    Py_ssize_t start, count


cdef inline Ahead ahead_of(const Operand* x, Py_ssize_t start, Py_ssize_t lead) noexcept nogil:
    if not x.data:
        return Ahead(<const char*>x, 0)
    return Ahead(locate(x, start).address + lead * x.strides[0], LANES * x.strides[0])


cdef inline void* contiguous(const Operand* x, Span span, size_t itemsize) noexcept nogil:
    """The samples' address if they are a run of such floats, or NULL."""
    cdef Place place
    if holds(x, itemsize) and x.strides[0] == <Py_ssize_t>itemsize:
        place = locate(x, span.start)
        if place.run >= span.count:
            return place.address
    return NULL


cdef inline void* in_place(const Operand* x, Span span, size_t itemsize) noexcept nogil:
    if span.count % LANES:
        return NULL
    return contiguous(x, span, itemsize)


cdef inline bint stage_column(const Operand* x, Span span, void* buffer,
                              int itemsize) noexcept nogil:
    """Says whether every value was kept exactly."""
    cdef void* values = contiguous(x, span, itemsize)
    if span.count % LANES:
        memset(<char*>buffer + span.count // LANES * LANES * itemsize, 0, LANES * itemsize)
    if values:
        memcpy(buffer, values, span.count * itemsize)
        return True
    return exchange(x, Box(span.start, span.count, 0, 1), Grid(<char*>buffer, itemsize, 0),
                    itemsize, True)


cdef inline const real* read_column(const Operand* x, Span span, real* buffer,
                                    bint* exact) noexcept nogil:
    cdef void* values = in_place(x, span, sizeof(real))
    if values:
        return <real*>values
    exact[0] &= stage_column(x, span, buffer, sizeof(real))
    return buffer


cdef inline Column read_wide_column(const Operand* x, Span span, double* buffer,
                                    bint* exact) noexcept nogil:
    """In doubles, if the working type would round it."""
    cdef bint fits = True
    cdef const real* values
    if not SINGLE or x.format < FLOAT64:
        values = read_column(x, span, <real*>buffer, &fits if SINGLE else exact)
        if fits:
            return Column(values, NULL)
    cdef void* doubles = in_place(x, span, sizeof(double))
    if doubles:
        return Column(NULL, <double*>doubles)
    exact[0] &= stage_column(x, span, buffer, sizeof(double))
    return Column(NULL, buffer)


cdef inline real* output_column(const Operand* x, Span span, real* buffer) noexcept nogil:
    if not x.data:
        return NULL
    cdef real* values = <real*>in_place(x, span, sizeof(real))
    return values if values else buffer


cdef inline void write_integers(const Operand* x, Span span, const real* values) noexcept nogil:
    """With −1 for NaN."""
    cdef int64_t whole[BLOCK]
    cdef Py_ssize_t i
    for i in range(span.count):
        whole[i] = <int64_t>(values[i] if values[i] == values[i] else -1)
    exchange(x, Box(span.start, span.count, 0, 1), Grid(<char*>whole, sizeof(int64_t), 0),
             sizeof(int64_t), False)


cdef inline void write_column(const Operand* x, Span span, const real* values) noexcept nogil:
    if not x.data:
        return
    cdef void* destination = contiguous(x, span, sizeof(real))
    if destination:
        memcpy(destination, values, span.count * sizeof(real))
    elif x.format == INT64:
        write_integers(x, span, values)
    else:
        scatter(x, Box(span.start, span.count, 0, 1), Grid(<char*>values, sizeof(real), 0))


# ---- Weights ----

cdef inline const real* narrow_weights(const Operand* x, Span span, real* buffer) noexcept nogil:
    """Rounds weights, but never to 0: a sample with any weight at all counts."""
    cdef double staged[BLOCK]
    cdef bint exact = True
    cdef const double* wide = read_wide_column(x, span, staged, &exact).wide
    cdef Py_ssize_t i = 0
    cdef Vec weight, magnified
    while i < span.count:
        weight = narrow(load_wide(wide + i))
        if any_lane(weight == 0):
            magnified = narrow(load_wide(wide + i) * 1e300)
            weight = where(weight == 0, vmin(SMALLEST_NORMAL, vmax(-SMALLEST_NORMAL, magnified)),
                           weight)
        store(buffer + i, weight)
        i += LANES
    return buffer


cdef inline const real* read_weights(const Job* job, Span span, real* buffer) noexcept nogil:
    """NULL stands for whole vectors of ones. Past the last sample, a weight is 0."""
    cdef const Operand* x = &job.operand[<int>WEIGHT]
    cdef bint exact = True
    cdef Py_ssize_t i
    if x.data and SINGLE and x.format >= FLOAT64:
        return narrow_weights(x, span, buffer)
    if x.data:
        return read_column(x, span, buffer, &exact)
    if span.count % LANES == 0:
        return NULL
    for i in range(parts(span.count, LANES)):
        store(buffer + i * LANES, keep_if(lane_numbers() < <real>(span.count - i * LANES), 1))
    return buffer


cdef inline void check_weights(const real* weights, Span span, Compensated* total,
                               Totals* totals) noexcept nogil:
    """Adds them to the total too."""
    cdef Py_ssize_t i
    if add_column(total, weights, span.count) < 0 or not total.high < INFINITY:
        for i in range(span.count):
            if not 0 <= weights[i] < INFINITY:
                refuse(totals, WEIGHT, span.start + i)
                break


cdef inline const real* effective_weights(const Job* job, Span span, const real* weights,
                                          Column target, real* buffer) noexcept nogil:
    """The weights times the job's scale, with 0 where the target is the ignored one."""
    cdef Py_ssize_t i = 0
    cdef Vec weight
    if not has_ignore_index(job) and job.weight_scale == 1:
        return weights
    while i < span.count:
        weight = weight_or_one(weights, i)
        if job.weight_scale != 1:
            weight = keep_if(weight != 0, vmax(SMALLEST_NORMAL, weight * job.weight_scale))
        if is_wide(target):
            weight = keep_if(narrow(load_wide(target.wide + i) - job.ignore_index) != 0, weight)
        elif target.narrow:
            weight = keep_if(load(target.narrow + i) != job.ignore_index, weight)
        store(buffer + i, weight)
        i += LANES
    return buffer
