# All that an elementwise formula may use. It maps a vector of samples to their terms; the loop
# owns weights, sums and outputs, and spreads a NaN value to the derivatives.

from ...options cimport Options  # no-cython-lint
from ..vec cimport Mask, Vec, load, real, store

# A number in [0, 1], with 1 minus it to full accuracy.
cdef struct Fraction:
    Vec value, complement

cdef enum Half:
    WHOLE, FIRST_HALF, SECOND_HALF

cdef struct Sample:
    Vec z  # the prediction
    Vec y  # the target
    Vec residual  # z − y
    Vec complement, successor  # 1 − y and 1 + y
    # The rest is for the functions below.
    bint has_column_option
    Fraction column_option
    Half half
    real* checkpoint

cdef struct Terms:
    Vec value, factor  # the loss is their product
    Vec grad, hess
    Mask bad_prediction, bad_target

ctypedef Terms (*ElementFormula)(Sample, const Options*) noexcept nogil


cdef inline Terms terms(Vec value, Vec grad, Vec hess) noexcept nogil:
    return product_terms(value, 1, grad, hess)


cdef inline Terms product_terms(Vec larger, Vec smaller, Vec grad, Vec hess) noexcept nogil:
    """For a value that is a product, which may overflow where its weighted value does not."""
    cdef Terms t
    t.value, t.factor, t.grad, t.hess = larger, smaller, grad, hess
    t.bad_prediction = t.bad_target = 0
    return t


cdef inline Terms refusing_target(Mask bad, Terms t) noexcept nogil:
    t.bad_target = t.bad_target | bad
    return t


cdef inline Terms refusing_prediction(Mask bad, Terms t) noexcept nogil:
    t.bad_prediction = t.bad_prediction | bad
    return t


cdef inline Fraction per_column(Sample s, double option) noexcept nogil:
    """An option that may have been given for each column."""
    cdef Fraction result = s.column_option
    if not s.has_column_option:
        result.value, result.complement = option, 1 - option
    return result


cdef inline Vec halfway(Sample s, Vec x) noexcept nogil:
    """Returns x. A long formula marks one value so, and the steps up to it run a little ahead."""
    if s.half == FIRST_HALF:
        store(s.checkpoint, x)
    return load(s.checkpoint) if s.half == SECOND_HALF else x
