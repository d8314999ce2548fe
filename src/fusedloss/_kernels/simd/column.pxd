# A column has one value for each of a batch of samples, in whole vectors. These are its sums.

from libc.math cimport INFINITY

from ..job cimport parts
from ..totals cimport Compensated, Moments, add, add_moments
from .vec cimport (
    LANES, SINGLE, Doubles, Vec, Wide, add_exactly, keep_if, load, load_wide, load_widened,
    max_of_lanes, muladd, narrow, real, sum_of_lanes, vmin, widen,
)

cdef enum:
    FLUSH = 16  # plain additions in a lane before a sum is flushed to a compensated one

# A column that may be wider than the working type. One pointer is NULL.
cdef struct Column:
    const real* narrow
    const double* wide


cdef inline bint is_wide(Column y) noexcept nogil:
    return SINGLE and y.wide != NULL


cdef inline Vec value_at(Column y, Py_ssize_t i) noexcept nogil:
    if is_wide(y):
        return narrow(load_wide(y.wide + i))
    return load(y.narrow + i)


cdef inline Vec minus(Vec x, Column y, Py_ssize_t i) noexcept nogil:
    """x − y, subtracted before anything is rounded."""
    if is_wide(y):
        return narrow(widen(x) - load_wide(y.wide + i))
    return x - load(y.narrow + i)


cdef inline Vec weight_or_one(const real* weights, Py_ssize_t i) noexcept nogil:
    if weights:
        return load(weights + i)
    return 1


cdef inline Vec weigh(Vec term, Vec weight) noexcept nogil:
    """A sample of weight 0 counts for nothing, whatever it holds."""
    return keep_if(weight != 0, term * weight)


cdef inline real add_column(Compensated* total, const real* values,
                            Py_ssize_t count) noexcept nogil:
    """Returns the least value, if that is negative."""
    cdef Py_ssize_t i = 0, stop
    cdef Doubles part
    cdef Vec least = 0
    while i < count:
        part = 0
        stop = count if SINGLE else min(i + FLUSH * LANES, count)
        while i < stop:
            part = add_exactly(part, load_widened(values + i))
            least = vmin(least, load(values + i))
            i += LANES
        add(total, sum_of_lanes(part))
    return -max_of_lanes(-least)


cdef inline double count_nonzero(const real* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef Vec counts = 0
    for i in range(parts(count, LANES)):
        counts = counts + keep_if(load(values + i * LANES) != 0, 1)
    return sum_of_lanes(counts)


cdef inline void add_spread(Moments* total, const real* losses, const real* denominators,
                            Py_ssize_t count, double centre) noexcept nogil:
    """Adds the moments about a centre near the samples' mean. NULL stands for ones."""
    cdef Wide squares = 0, products = 0, weights = 0, a, b
    cdef Py_ssize_t i = 0
    if not -INFINITY < centre < INFINITY:  # as when no sample counts
        centre = 0
    while i < count:
        a = load_widened(losses + i)
        if denominators:
            b = load_widened(denominators + i)
            a = muladd(b, -centre, a)
            products = muladd(a, b, products)
            weights = muladd(b, b, weights)
        else:
            a = a - centre
        squares = muladd(a, a, squares)
        i += LANES
    add_moments(total, Moments(centre, sum_of_lanes(squares), sum_of_lanes(products),
                               sum_of_lanes(weights) if denominators else count))
