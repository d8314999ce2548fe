# Tweedie's loss, with a = 2 − power, b = 1 − power and d = z − log y, is
# yᵃ·[expm1(ad)/a − expm1(bd)/b]. The textbook's three terms would cancel near power 1 or 2.

from libc.math cimport INFINITY

from ..elementwise.api cimport Mask, Options, Sample, Terms, Vec, halfway, refusing_target, terms
from ..math cimport (
    FIRST_WHOLE, SERIES_RANGE, Split, exp, is_nan, joined, less_doublings, log1p, log_mantissa,
    reduced_expm1, split, split_normal, split_power, times_exp, vabs, with_sign,
)
from ..vec cimport (
    LARGEST, SMALLEST_NORMAL, any_lane, keep_if, muladd, nan_if, unlikely, vmax, vmin, vsqrt, where,
    zero_if,
)


cdef inline Split split_target(Sample s) noexcept nogil:
    return split(where(s.y == 0, 1, s.y))  # a target of 0 is dealt with at the end


cdef inline Vec deviation(Sample s, Split y) noexcept nogil:
    return less_doublings(s.z, y.exponent) - log_mantissa(y)


cdef inline Vec growth(double c, Vec d, Vec level, Vec grown) noexcept nogil:
    """level·expm1(cd)/c. The caller has level·exp(cd) from z itself, free of the rounding in d."""
    return where(vabs(c * d) < SERIES_RANGE, level * reduced_expm1(c * d), grown - level) * (1 / c)


cdef inline Terms tweedie_terms(Sample s, double a, Vec value, Vec rising,
                                Vec falling) noexcept nogil:
    """The gradient's two terms are exp(az) and y·exp(bz)."""
    falling = keep_if(s.y != 0, falling)
    return refusing_target((s.y < 0) | (s.y == INFINITY),
                           terms(value, rising - falling, muladd(a, rising, (1 - a) * falling)))


cdef inline Terms with_limits(Sample s, double a, Vec value, Vec rising,
                              Vec falling) noexcept nogil:
    """For a value that takes log y. An infinite term wins over the NaN that it leaves behind."""
    value = where(s.y == 0, rising * (1 / a), vmax(0, value))
    if unlikely(any_lane(is_nan(value + s.y))):
        value = nan_if(is_nan(s.z) | is_nan(s.y), vmin(value, INFINITY))
    return tweedie_terms(s, a, value, rising, falling)


cdef inline Terms tweedie(Sample s, const Options* o) noexcept nogil:
    cdef double a = 2 - o.power, b = 1 - o.power
    cdef Split y = split_target(s)
    cdef Vec log_of_mantissa = halfway(s, log_mantissa(y))
    cdef Split powered = split_power(y.exponent, log_of_mantissa, a)
    cdef Vec level = joined(powered.mantissa, powered.exponent)
    cdef Vec d = less_doublings(s.z, y.exponent) - log_of_mantissa
    cdef Vec rising = exp(a * s.z), falling = times_exp(y, b * s.z)
    cdef Vec value = growth(a, d, level, rising) - growth(b, d, level, falling)
    cdef Terms t = with_limits(s, a, value, rising, falling)
    if o.power < 2:
        return t
    if unlikely(any_lane(is_nan(t.grad + t.hess))):  # both terms overflowed, and d gives the sign
        t.grad = where(is_nan(t.grad), with_sign(INFINITY, d), t.grad)
        t.hess = where(is_nan(t.hess), with_sign(INFINITY, log1p(1 / (o.power - 2)) - d), t.hess)
    return refusing_target(s.y == 0, t)


cdef inline Terms poisson(Sample s, const Options* o) noexcept nogil:
    # d is multiplied by y, so a subnormal y need not have its own.
    cdef Vec d = halfway(s, deviation(s, split_normal(vmax(s.y, SMALLEST_NORMAL))))
    cdef Vec mean = exp(s.z)
    return with_limits(s, 1, muladd(-s.y, d, growth(1, d, s.y, mean)), mean, s.y)


cdef inline Terms gamma_deviance(Sample s, const Options* o) noexcept nogil:
    cdef Vec d = halfway(s, deviation(s, split_target(s))), ratio = times_exp(split_target(s), -s.z)
    return refusing_target(s.y == 0, with_limits(s, 0, d - growth(-1, d, 1, ratio), 1, ratio))


cdef inline Terms tweedie_three_halves(Sample s, const Options* o) noexcept nogil:
    """At the default power, the loss is 2·(√μ − √y)²/√μ, with no logarithm."""
    cdef Vec root = halfway(s, exp(0.5 * s.z)), gap = root - vsqrt(s.y)
    # The roots' own rounding. The offset takes in the 0/0 where both vanish.
    cdef Mask noise = vabs(gap) < muladd(root, 2 / FIRST_WHOLE, SMALLEST_NORMAL)
    cdef Vec value = 2 * gap * (gap / vmin(LARGEST, root)), falling = s.y / root
    if unlikely(any_lane(root == 0)):  # y/√μ can be finite even so, and then it is all that counts
        falling = where(root == 0, times_exp(split_target(s), -0.5 * s.z), falling)
        value = where(root == 0, nan_if(is_nan(s.y), 2 * falling), value)
    return tweedie_terms(s, 0.5, zero_if(noise, value), root, falling)


cdef inline Terms inverse_gaussian(Sample s, const Options* o) noexcept nogil:
    """At power 3, it is (1 − y/μ)²/2y. Two factors of 1/√μ reach further than 1/μ."""
    cdef Vec root = halfway(s, exp(-0.5 * s.z)), ratio = s.y * root * root, gap = 1 - ratio
    gap = zero_if(vabs(gap) < 2 / FIRST_WHOLE, gap)  # the ratio's own rounding
    return refusing_target((s.y <= 0) | (s.y == INFINITY), terms(
        0.5 * gap * (gap / s.y), root * (root * gap), root * (root * (ratio - gap))))
