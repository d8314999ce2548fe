# Losses on real values, with r the residual.

from libc.math cimport INFINITY

from ..elementwise.api cimport (
    Fraction, Mask, Options, Sample, Terms, Vec, halfway, per_column, product_terms,
    refusing_prediction, refusing_target, terms,
)
from ..math cimport (
    LN2, clamp, exp_minus, is_nan, log_quotient, log_ratio_given, product, vabs, with_sign,
    zero_if_tiny,
)
from ..vec cimport (
    LARGEST, SINGLE, any_lane, keep_if, muladd, nan_if, not_below, unlikely, vmax, vmin, vsqrt,
    where, where_negative, zero_if,
)


cdef inline Terms mse(Sample s, const Options* o) noexcept nogil:
    return product_terms(s.residual, s.residual, 2 * s.residual, 2)


cdef inline Terms mae(Sample s, const Options* o) noexcept nogil:
    return terms(vabs(s.residual), keep_if(s.residual != 0, with_sign(1, s.residual)), 0)


cdef inline Terms huber(Sample s, const Options* o) noexcept nogil:
    cdef Vec delta = o.delta, size = vabs(s.residual), slope = vmin(vmin(LARGEST, delta), size)
    return product_terms(muladd(-0.5, slope, size), slope,
                         with_sign(vmin(delta, size), s.residual), keep_if(size <= delta, 1))


cdef inline Terms pseudo_huber(Sample s, const Options* o) noexcept nogil:
    """With u = r/δ, it is r²/(1 + √(1 + u²)). It is straight long before u² would overflow."""
    cdef Vec far = vmin(LARGEST, o.delta * (1e18 if SINGLE else 1e150))
    cdef Vec r = clamp(s.residual, -far, far), u = r * vmin(LARGEST, 1 / o.delta)
    cdef Vec square = muladd(u, u, 1), root = vsqrt(square), inverse = 1 / (root + square)
    return product_terms(s.residual, r * (root * inverse), r * muladd(root, inverse, inverse),
                         1 / (root * square))


cdef inline Terms pinball(Sample s, const Options* o) noexcept nogil:
    cdef Fraction quantile = per_column(s, o.quantile)
    cdef Vec slope = where_negative(s.residual, 0 - quantile.value, quantile.complement)
    # At a quantile of 0 or 1, one side costs nothing, however far out.
    cdef Vec value = nan_if(is_nan(s.residual), vmax(slope * s.residual, 0))
    return terms(value, keep_if(s.residual != 0, slope), 0)


cdef inline Terms expectile(Sample s, const Options* o) noexcept nogil:
    cdef Fraction level = per_column(s, o.level)
    cdef Vec weight = where(s.residual > 0, level.complement, level.value)
    cdef Vec r = keep_if((weight != 0) | is_nan(s.residual), s.residual)
    return product_terms(r, weight * r, 2 * (weight * r), 2 * weight)


cdef inline Terms log_cosh(Sample s, const Options* o) noexcept nogil:
    """With a = |r|, 2·atanh(tanh²(a/2)) near 0, and a − ln 2 + log1p(exp(−2a)) further out."""
    cdef Mask near = vabs(s.residual) < 1.3
    cdef Vec v = halfway(s, exp_minus(with_sign(s.residual, -1), keep_if(near, 1)))
    cdef Vec square = zero_if_tiny(v) * v
    cdef Vec drop = where(near, v * (2 + v), square - 1)  # expm1(−2a)
    cdef Vec e = where(near, (1 + v) * (1 + v), square), inverse = 1 / (1 + e)
    cdef Vec curved = log_quotient(square / where(near, (2 + v) * (2 + v), 2 + square))
    return terms(curved + zero_if(near, vabs(s.residual) - LN2),
                 with_sign(vabs(drop) * inverse, s.residual), 4 * e * inverse * inverse)


cdef inline Terms mape(Sample s, const Options* o) noexcept nogil:
    cdef Vec slope = 1 / vabs(s.y), size = vabs(s.residual), value = size * slope
    cdef Mask overflowed = not_below(value, INFINITY)
    if unlikely(any_lane(overflowed)):  # perhaps only a factor has
        value = where(overflowed, vabs(where(size < INFINITY, size / s.y, s.z / s.y - 1)), value)
    return refusing_target(s.y == 0,
                           terms(value, keep_if(size != 0, with_sign(slope, s.residual)), 0))


cdef inline Terms squared_log_ratio(Sample s, Vec successor) noexcept nogil:
    """d², for d = log((1 + z)/(1 + y)). The caller gives 1 + z."""
    cdef Vec d = halfway(s, log_ratio_given(successor, s.successor, s.residual))
    cdef Vec inverse = 1 / successor
    d = where(vabs(s.residual) < INFINITY, d, s.residual)
    return refusing_target(s.successor <= 0, terms(d * d, product(inverse, 2 * d),
                                                   product(inverse, 2 - 2 * d) * inverse))


cdef inline Terms msle(Sample s, const Options* o) noexcept nogil:
    return refusing_prediction(s.z <= -1, squared_log_ratio(s, 1 + s.z))


cdef inline Terms extended_msle(Sample s, const Options* o) noexcept nogil:
    """From just above −1 down, it follows its tangent."""
    cdef Vec edge = 1e-6 * vmin(1, s.successor), beyond = vmin(0, (1 + s.z) - edge)
    s.residual = where(beyond < 0, edge - s.successor, s.residual)
    cdef Terms t = squared_log_ratio(s, vmax(edge, 1 + s.z))
    t.value, t.hess = t.value + product(beyond, t.grad), zero_if(beyond < 0, t.hess)
    return t
