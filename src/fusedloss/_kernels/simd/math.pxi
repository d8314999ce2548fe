# Elementary functions on vectors. `tools/coefficients.py` fits the polynomials.

cdef extern from *:
    """
    static constexpr double LN2 = 0.6931471805599453, LOG2_E = 1.4426950408889634;
    // ln 2 in two parts. The first is short, so its product with an exponent is exact.
    static constexpr double LN2_HIGH = SINGLE ? 0.693359375 : 0.6931471803691238;
    static constexpr double LN2_LOW = SINGLE ? -2.1219444005469057e-4 : 1.9082149292705877e-10;
    static constexpr double FIRST_WHOLE = 1ull << MANTISSA_BITS;  // from here up, no fractions
    static constexpr double SERIES_RANGE = 0.3466;  // just over half of ln 2
    """
    const double LN2, LOG2_E, LN2_HIGH, LN2_LOW, FIRST_WHOLE, SERIES_RANGE


cdef inline bint equals(double option, double constant) noexcept nogil:
    """Compares on the integer units, which a vector loop leaves idle."""
    return memcmp(&option, &constant, sizeof(double)) == 0


cdef inline Vec vabs(Vec x) noexcept nogil:
    return from_bits(bits(x) & ~bits(-0.0))


cdef inline Vec with_sign(Vec magnitude, Vec sign) noexcept nogil:
    return from_bits(bits(magnitude) | (bits(sign) & bits(-0.0)))


cdef inline Vec only(Mask mask, Vec x) noexcept nogil:
    return from_bits(bits(x) & mask)


cdef inline Vec unless(Mask mask, Vec x) noexcept nogil:
    return from_bits(bits(x) & ~mask)


cdef inline Vec nan_where(Mask mask, Vec x) noexcept nogil:
    return from_bits(bits(x) | mask)


cdef inline Mask is_nan(Vec x) noexcept nogil:
    return x != x


cdef inline Vec clamp(Vec x, Vec low, Vec high) noexcept nogil:
    return vmin(high, vmax(low, x))


cdef inline Vec product(Vec weight, Vec x) noexcept nogil:
    """weight·x, with 0·inf = 0."""
    return unless(weight == 0, weight * x)


cdef inline Vec unless_tiny(Vec x) noexcept nogil:
    """0 where the square would be subnormal, which is slow."""
    return unless(vabs(x) < (2e-19 if SINGLE else 2e-154), x)


cdef inline Vec nearest_whole(Vec x) noexcept nogil:
    return (x + 1.5 * FIRST_WHOLE) - 1.5 * FIRST_WHOLE


cdef inline Vec exp_series(Vec r) noexcept nogil:
    """(expm1(r) − r) / r², for |r| ≤ SERIES_RANGE. It leaves expm1 within 0.11 eps."""
    cdef Vec square = r * r, even, odd
    if SINGLE:
        even = muladd(muladd(0.0013882496, square, 0.0416672), square, 0.49999997)
        odd = muladd(0.008366539, square, 0.16666543)
    else:
        even = muladd(2.762608556230241e-07, square, 2.4801505153522445e-05)
        odd = muladd(2.5054271492902816e-08, square, 2.7557406102153944e-06)
        even = muladd(even, square, 0.0013888888931666912)
        odd = muladd(odd, square, 0.00019841269720481848)
        even = muladd(even, square, 0.041666666666576424)
        odd = muladd(odd, square, 0.008333333333388931)
        even = muladd(even, square, 0.5000000000000006)
        odd = muladd(odd, square, 0.1666666666666659)
    return muladd(odd, r, even)


cdef inline Vec reduced_exp(Vec r) noexcept nogil:
    """exp(r), for |r| ≤ SERIES_RANGE. Each approximation is within 1 eps."""
    cdef Vec square = r * r, even, odd
    if SINGLE:
        odd = muladd(muladd(muladd(0.008290266, r, 0.041898105), r, 0.16667637), r, 0.49999148)
        return muladd(muladd(odd, r, 0.9999997), r, 1)
    if QUICK_DIVISION:  # a quotient halves the multiplications
        even = muladd(30.013658155556993, square, 3362.459425824745)
        even = muladd(even, square, 30262.955280070662)
        odd = muladd(square + 420.27324290945876, square, 15131.477640035331)
        return muladd(r, odd, even) / muladd(-r, odd, even)
    even = muladd(2.7639248350963092e-06, square, 0.0001984117294222906)
    odd = muladd(2.749196813372723e-07, square, 2.4801900667917863e-05)
    even = muladd(even, square, 0.008333333383054881)
    odd = muladd(odd, square, 0.0013888888528314556)
    even = muladd(even, square, 0.16666666666564323)
    odd = muladd(odd, square, 0.04166666666820736)
    even = muladd(even, square, 1.0000000000000056)
    odd = muladd(odd, square, 0.49999999999997974)
    return muladd(muladd(odd, r, even), r, 1)


cdef inline Vec less_doublings(Vec x, Vec n, bint precise) noexcept nogil:
    """x − n·ln 2. In one fused step it is off by |x|/40 eps in float32, and |x|/6 in float64."""
    if FUSED and not precise:
        return muladd(n, -LN2, x)
    return muladd(n, -LN2_LOW, muladd(n, -LN2_HIGH, x))


# exp(x) = scale·exp(r). Below the smallest normal number, the scale is 0.
cdef struct Reduced:
    Vec scale, r


cdef inline Reduced reduce_within(Vec x, int bias, bint precise) noexcept nogil:
    """For an x whose doublings, plus the bias, fit the scale's exponent field."""
    cdef Reduced result
    cdef double rounder = 1.5 * FIRST_WHOLE + bias
    cdef Vec biased = muladd(x, LOG2_E, rounder)  # its low bits are that field
    result.scale = from_bits(bits(biased) << MANTISSA_BITS)
    result.r = less_doublings(x, biased - rounder, precise)
    return result


cdef inline Reduced reduce(Vec x, bint precise) noexcept nogil:
    """For x ≤ 0."""
    return reduce_within(vmax(-EXPONENT_BIAS * LN2, x), EXPONENT_BIAS, precise)


cdef inline Vec decay(Vec x) noexcept nogil:
    """exp(x) for x ≤ 0, within 2 eps."""
    cdef Reduced e = reduce(x, True)
    return e.scale * reduced_exp(e.r)


cdef inline Vec decay_of_difference(Vec x) noexcept nogil:
    """The same, for an x whose own rounding already costs |x|/2 eps."""
    cdef Reduced e = reduce(x, False)
    return e.scale * reduced_exp(e.r)


cdef inline Vec reduced_expm1(Vec r) noexcept nogil:
    return muladd(r * r, exp_series(r), r)


cdef inline Vec decay_minus(Vec x, Vec offset) noexcept nogil:
    """exp(x) − offset for x ≤ 0 and an offset of 0 or 1, within 1 eps."""
    cdef Reduced e = reduce(x, True)
    return muladd(e.scale, reduced_expm1(e.r), e.scale - offset)


# A number whose parts cannot overflow: mantissa·2^exponent, with a whole exponent.
cdef struct Split:
    Vec mantissa, exponent


cdef inline Vec joined(Vec mantissa, Vec exponent) noexcept nogil:
    # Half the scale and twice the mantissa reach the largest finite number.
    cdef Vec field = clamp(exponent + (EXPONENT_BIAS - 1), 0, 2 * EXPONENT_BIAS + 1)
    return from_bits(bits(field + FIRST_WHOLE) << MANTISSA_BITS) * (mantissa + mantissa)


cdef inline Split split_exp(Vec x) noexcept nogil:
    """exp(x), for any x."""
    cdef Split result
    cdef Vec bounded = clamp(x, -2000, 2000)
    result.exponent = muladd(bounded, LOG2_E, 1.5 * FIRST_WHOLE) - 1.5 * FIRST_WHOLE
    result.mantissa = 1 + reduced_expm1(less_doublings(bounded, result.exponent, True))
    return result


cdef inline Vec vexp(Vec x) noexcept nogil:
    """exp(x), for any x. Half the scale and twice the mantissa reach the largest finite number."""
    cdef Vec bounded = clamp(x, (1 - EXPONENT_BIAS) * LN2, (EXPONENT_BIAS + 2) * LN2)
    cdef Reduced half = reduce_within(bounded, EXPONENT_BIAS - 1, True)
    return half.scale * muladd(2, reduced_expm1(half.r), 2)


cdef inline Vec times_exp(Split factor, Vec x) noexcept nogil:
    cdef Split e = split_exp(x)
    return joined(factor.mantissa * e.mantissa, factor.exponent + e.exponent)


cdef inline Vec log_quotient(Vec s) noexcept nogil:
    """log((1 + s) / (1 − s)) = 2·atanh(s), for |s| ≤ 1/3."""
    # The offset is too small to matter, and keeps the powers of s from being subnormal.
    cdef Vec square = muladd(s, s, 1e-12 if SINGLE else 1e-30)
    cdef Vec fourth = square * square, even, odd
    if SINGLE:
        odd = muladd(muladd(0.28024518, square, 0.27999127), square, 0.400217)
        even = 0.6666641
    else:
        even = muladd(0.17748840334944455, fourth, 0.1358724534496707)
        even = muladd(even, fourth, 0.18182820731448857)
        odd = muladd(0.0989831171635238, fourth, 0.15364192148052822)
        odd = muladd(odd, fourth, 0.22222192654634387)
        even = muladd(muladd(even, fourth, 0.28571429063192894), fourth, 0.6666666666667788)
        odd = muladd(odd, fourth, 0.39999999995997443)
    return s * muladd(square, muladd(odd, square, even), 2)


cdef inline Vec log1p_unit(Vec x) noexcept nogil:
    """log(1 + x), for x in [0, 1]."""
    return log_quotient(x / (2 + x))


cdef inline Bits nearest_exponent_field(Vec x) noexcept nogil:
    """Of the power of two within a factor √2 of x, which is a normal number."""
    return (bits(x) + (bits(1) - bits(0.7071067811865476))) >> MANTISSA_BITS


cdef inline Vec exponent_in(Bits field) noexcept nogil:
    return from_bits(field | bits(FIRST_WHOLE)) - (FIRST_WHOLE + EXPONENT_BIAS)


cdef inline Split split_normal(Vec x) noexcept nogil:
    """For a normal x > 0. The mantissa lies in [√½, √2)."""
    cdef Split result
    cdef Bits field = nearest_exponent_field(x)
    result.mantissa = from_bits(bits(x) - (field << MANTISSA_BITS) + bits(1))
    result.exponent = exponent_in(field)
    return result


cdef inline Split split(Vec x) noexcept nogil:
    """The same, for an x that may be subnormal."""
    cdef Mask subnormal = x < SMALLEST_NORMAL
    cdef Split result = split_normal(where(subnormal, x * FIRST_WHOLE, x))
    result.exponent = result.exponent - only(subnormal, MANTISSA_BITS)
    return result


cdef inline Vec log_mantissa(Split x) noexcept nogil:
    return log_quotient((x.mantissa - 1) / (x.mantissa + 1))


cdef inline Vec log_normal(Vec offset, Vec x) noexcept nogil:
    """log(offset + x), for an offset of 0 or 1, and a sum that is normal and under 1e30."""
    cdef Bits field = nearest_exponent_field(offset + x)
    cdef Vec scale = from_bits(field << MANTISSA_BITS), excess = x + (offset - scale)
    return muladd(exponent_in(field), LN2, log_quotient(excess / muladd(2, scale, excess)))


cdef inline Vec log1p(Vec x) noexcept nogil:
    return log_normal(1, x)


cdef inline Vec log_plus(Vec offset, Vec x) noexcept nogil:
    """The same, for a sum that may be subnormal or 0."""
    cdef Mask small = offset + x < SMALLEST_NORMAL
    if not any_lane(small):
        return log_normal(offset, x)
    return where(offset + x == 0, -INFINITY,
                 log_normal(offset, where(small, x * FIRST_WHOLE, x))
                 - only(small, MANTISSA_BITS * LN2))


cdef inline Vec log(Vec x) noexcept nogil:
    return log_plus(0, x)


cdef inline Vec log_ratio(Vec x, Vec y) noexcept nogil:
    """log(x / y), for x in (0, 1] and y in [0, 1]. It keeps its digits where they are close."""
    cdef Split u = split(x), v = split(y)
    cdef Mask close = 3 * vabs(x - y) < x + y
    cdef Vec a = where(close, x, u.mantissa), b = where(close, y, v.mantissa)
    cdef Vec doublings = unless(close, u.exponent - v.exponent)
    return where(y == 0, INFINITY, muladd(doublings, LN2, log_quotient((a - b) / (a + b))))


cdef inline Split split_power(Vec doublings, Vec log_of_mantissa, double exponent) noexcept nogil:
    """exp(γ·log x) would magnify the logarithm's rounding. Instead, the 12 leading bits of γ give
    an exact product with x's exponent, whose whole part goes straight to the result's."""
    cdef double spread = exponent * (2.0 ** 41 + 1)
    cdef double leading = spread - (spread - exponent)
    cdef Vec whole = nearest_whole(leading * doublings)
    cdef Vec fraction = muladd(exponent - leading, doublings, muladd(leading, doublings, -whole))
    cdef Split result = split_exp(muladd(exponent, log_of_mantissa, fraction * LN2))
    result.exponent = result.exponent + whole
    return result


cdef inline Vec power(Vec x, double exponent) noexcept nogil:
    """x^exponent, for x ≥ 0 and exponent ≥ 0."""
    cdef Vec result = 1
    cdef int _
    if equals(exponent, 2):
        return x * x
    if exponent <= 5 and 2 * exponent == <int>(2 * exponent):
        if <int>(2 * exponent) % 2:
            result = vsqrt(x)
        for _ in range(<int>exponent):
            result = result * x
        return result
    cdef Split base = split(x), powered = split_power(base.exponent, log_mantissa(base), exponent)
    return unless(x == 0, joined(powered.mantissa, powered.exponent))
