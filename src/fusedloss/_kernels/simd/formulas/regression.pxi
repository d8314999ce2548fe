# Elementwise losses on real values. Each gives its value and two derivatives, and says what input
# is bad. The loop spreads a NaN value to the derivatives.

cdef inline Terms mse(Sample s, const double* option) noexcept nogil:
    return terms(s.residual * s.residual, 2 * s.residual, 2)


cdef inline Terms mae(Sample s, const double* option) noexcept nogil:
    return terms(vabs(s.residual), only(s.residual != 0, with_sign(1, s.residual)), 0)


cdef inline Terms huber(Sample s, const double* option) noexcept nogil:
    cdef Vec delta = option[0], size = vabs(s.residual), slope = vmin(vmin(LARGEST, delta), size)
    return terms(slope * muladd(-0.5, slope, size), with_sign(vmin(delta, size), s.residual),
                 only(size <= delta, 1))


cdef inline Terms pinball(Sample s, const double* option) noexcept nogil:
    cdef double quantile = option[0]
    cdef Vec slope = where_negative(s.residual, 0 - quantile, 1 - quantile)
    cdef Vec value = slope * s.residual
    if quantile == 0 or quantile == 1:  # one side costs nothing, however far out
        value = nan_where(is_nan(s.residual), product(slope, s.residual))
    return terms(value, only(s.residual != 0, slope), 0)


cdef inline Mask is_near(Sample s) noexcept nogil:
    return vabs(s.residual) < 1.3


cdef inline Vec log_cosh_prelude(Sample s) noexcept nogil:
    """exp(−|r|), less 1 near 0."""
    return decay_minus(with_sign(s.residual, -1), only(is_near(s), 1))


cdef inline Terms log_cosh(Sample s, const double* option) noexcept nogil:
    """Near 0, log cosh a = 2·atanh(tanh²(a/2)). Further out, a − ln 2 + log1p(exp(−2a))."""
    cdef Mask near = is_near(s)
    cdef Vec v = s.prelude, square = unless_tiny(v) * v
    cdef Vec drop = where(near, v * (2 + v), square - 1)  # expm1(−2a)
    cdef Vec e = where(near, (1 + v) * (1 + v), square), inverse = 1 / (1 + e)
    cdef Vec curved = log_quotient(square / where(near, (2 + v) * (2 + v), 2 + square))
    return terms(curved + unless(near, vabs(s.residual) - LN2),
                 with_sign(vabs(drop) * inverse, s.residual), 4 * e * inverse * inverse)


# Tweedie's loss, with a = 2 − power, b = 1 − power and d = z − log y, is
# yᵃ·[expm1(ad)/a − expm1(bd)/b]. The textbook's three terms would cancel near power 1 or 2.

cdef inline Split split_target(Sample s) noexcept nogil:
    return split(where(s.y == 0, 1, s.y))  # a target of 0 is dealt with at the end


cdef inline Vec log_target_mantissa(Sample s) noexcept nogil:
    return log_mantissa(split_target(s))


cdef inline Vec deviation_from(Sample s, Split y) noexcept nogil:
    return less_doublings(s.z, y.exponent, True) - log_mantissa(y)


cdef inline Vec deviation(Sample s) noexcept nogil:
    return deviation_from(s, split_target(s))


cdef inline Vec poisson_deviation(Sample s) noexcept nogil:
    """It is multiplied by y, so a subnormal y need not have its own."""
    return deviation_from(s, split_normal(vmax(s.y, SMALLEST_NORMAL)))


cdef inline Vec growth(double c, Vec d, Vec level, Vec grown) noexcept nogil:
    """level·expm1(cd)/c. The caller has level·exp(cd) from z itself, free of the rounding in d."""
    return where(vabs(c * d) < SERIES_RANGE, level * reduced_expm1(c * d), grown - level) * (1 / c)


cdef inline Terms tweedie_terms(Sample s, double a, Vec value, Vec rising,
                                Vec falling) noexcept nogil:
    """The gradient's two terms are exp(az) and y·exp(bz)."""
    falling = unless(s.y == 0, falling)
    cdef Terms t = terms(value, rising - falling, muladd(a, rising, (1 - a) * falling))
    t.bad_target = (s.y < 0) | (s.y == INFINITY)
    return t


cdef inline Terms with_limits(Sample s, double a, Vec value, Vec rising,
                              Vec falling) noexcept nogil:
    """For a value that takes log y. An infinite term wins over the NaN that it leaves behind."""
    value = where(s.y == 0, rising * (1 / a), vmax(0, vmin(value, INFINITY)))
    return tweedie_terms(s, a, nan_where(is_nan(s.z) | is_nan(s.y), value), rising, falling)


cdef inline Terms tweedie(Sample s, const double* option) noexcept nogil:
    cdef double a = 2 - option[0], b = 1 - option[0]
    cdef Split y = split_target(s), powered = split_power(y.exponent, s.prelude, a)
    cdef Vec level = joined(powered.mantissa, powered.exponent)
    cdef Vec d = less_doublings(s.z, y.exponent, True) - s.prelude
    cdef Vec rising = vexp(a * s.z), falling = times_exp(y, b * s.z)
    return with_limits(s, a, growth(a, d, level, rising) - growth(b, d, level, falling), rising,
                       falling)


cdef inline Terms poisson(Sample s, const double* option) noexcept nogil:
    cdef Vec d = s.prelude, mean = vexp(s.z)
    return with_limits(s, 1, muladd(-s.y, d, growth(1, d, s.y, mean)), mean, s.y)


cdef inline Terms gamma_deviance(Sample s, const double* option) noexcept nogil:
    cdef Vec d = s.prelude, ratio = times_exp(split_target(s), -s.z)
    cdef Terms t = with_limits(s, 0, d - growth(-1, d, 1, ratio), 1, ratio)
    t.bad_target = t.bad_target | (s.y == 0)
    return t


cdef inline Vec root_of_mean(Sample s) noexcept nogil:
    return vexp(0.5 * s.z)


cdef inline Terms halfway_tweedie(Sample s, const double* option) noexcept nogil:
    """At the default power of 1.5, the loss is 2·(√μ − √y)²/√μ, with no logarithm."""
    cdef Vec root = s.prelude, gap = root - vsqrt(s.y)
    # The roots' own rounding. The offset takes in the 0/0 where both vanish.
    cdef Mask noise = vabs(gap) < muladd(root, 2 / FIRST_WHOLE, SMALLEST_NORMAL)
    cdef Vec value = 2 * gap * (gap / vmin(LARGEST, root)), falling = s.y / root
    if unlikely(any_lane(root == 0)):  # y/√μ can be finite even so, and then it is all that counts
        falling = where(root == 0, times_exp(split_target(s), -0.5 * s.z), falling)
        value = where(root == 0, nan_where(is_nan(s.y), 2 * falling), value)
    return tweedie_terms(s, 0.5, unless(noise, value), root, falling)
