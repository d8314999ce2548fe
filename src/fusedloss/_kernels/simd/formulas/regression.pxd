# Losses on real values, with r the residual.

from libc.math cimport INFINITY

from ..elementwise.api cimport *
from ..math cimport *
from ..vec cimport *


cdef inline Terms mse(Sample s, const Options* o) noexcept nogil:
    return product_terms(s.residual, s.residual, 2 * s.residual, 2)


cdef inline Terms mae(Sample s, const Options* o) noexcept nogil:
    return terms(vabs(s.residual), keep_if(s.residual != 0, with_sign(1, s.residual)), 0)


cdef inline Terms huber(Sample s, const Options* o) noexcept nogil:
    cdef Vec delta = o.delta, size = vabs(s.residual), slope = vmin(vmin(LARGEST, delta), size)
    return product_terms(muladd(-0.5, slope, size), slope,
                         with_sign(vmin(delta, size), s.residual), keep_if(size <= delta, 1))


cdef inline Terms pinball(Sample s, const Options* o) noexcept nogil:
    cdef Fraction quantile = per_column(s, o.quantile)
    cdef Vec slope = where_negative(s.residual, 0 - quantile.value, quantile.complement)
    # At a quantile of 0 or 1, one side costs nothing, however far out.
    cdef Vec value = nan_if(is_nan(s.residual), vmax(slope * s.residual, 0))
    return terms(value, keep_if(s.residual != 0, slope), 0)


cdef inline Terms log_cosh(Sample s, const Options* o) noexcept nogil:
    """With a = |r|, it is 2·atanh(tanh²(a/2)) near 0, and a − ln 2 + log1p(exp(−2a)) further out."""
    cdef Mask near = vabs(s.residual) < 1.3
    cdef Vec v = halfway(s, exp_minus(with_sign(s.residual, -1), keep_if(near, 1)))
    cdef Vec square = zero_if_tiny(v) * v
    cdef Vec drop = where(near, v * (2 + v), square - 1)  # expm1(−2a)
    cdef Vec e = where(near, (1 + v) * (1 + v), square), inverse = 1 / (1 + e)
    cdef Vec curved = log_quotient(square / where(near, (2 + v) * (2 + v), 2 + square))
    return terms(curved + zero_if(near, vabs(s.residual) - LN2),
                 with_sign(vabs(drop) * inverse, s.residual), 4 * e * inverse * inverse)
