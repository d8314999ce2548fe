# Checks that a row of probabilities is a distribution, in the course of a pass.

from libc.math cimport INFINITY

from ...job cimport BFLOAT16, FLOAT16, FLOAT32, PREDICTION, SYMMETRIC, Format, has_trait
from ..math cimport vabs
from ..vec cimport SINGLE, Vec, keep_if, vmax, vmin
from .classes cimport Classes, Sum, add, empty_sum, total
from .row cimport Row, refuse_if

cdef struct Mass:
    Sum sum
    Vec least, most


cdef inline Mass no_mass() noexcept nogil:
    cdef Mass mass
    mass.sum, mass.least, mass.most = empty_sum(), 0, 0
    return mass


cdef inline void add_mass(Mass* mass, const Classes* k, Vec p) noexcept nogil:
    add(&mass.sum, k, vabs(p))  # so that only NaN makes NaN
    mass.least, mass.most = vmin(p, mass.least), vmax(p, mass.most)


cdef inline double tolerance(Format format) noexcept nogil:
    """1% or 5%, plus rounding, so that a sum which is on the limit as written passes."""
    if format == FLOAT16 or format == BFLOAT16:
        return 0.05 + (5e-4 if format == FLOAT16 else 4e-3)
    return 0.01 + (2e-6 if SINGLE or format == FLOAT32 else 4e-15)


cdef inline Vec require_distribution(Classes* k, Mass mass, int operand) noexcept nogil:
    """Refuses a row that is none. Returns its sum, which is NaN if it may hold NaN and does."""
    cdef const Row* row = k.row
    mass.sum.part = mass.sum.part + keep_if((mass.least < 0) | (mass.most > 1), INFINITY)
    cdef Vec whole = total(k, mass.sum), excess = vabs(whole - 1)
    cdef Vec limit = tolerance(row.panel.job.operand[operand].format)
    if operand == PREDICTION or has_trait(row.panel.job, SYMMETRIC):
        refuse_if(row, excess > limit, operand)
    else:
        refuse_if(row, ~(excess <= limit), operand)
    return whole
