# Elementary functions on vectors. `tools/coefficients.py` fits the polynomials, and
# `tests/kernels/test_math.py` holds each function to the error in its docstring.

from libc.math cimport INFINITY

from .vec cimport (
    EXPONENT_BIAS, HAS_LOOKUP, LANES, MANTISSA_BITS, SINGLE, SMALLEST_NORMAL, Bits, Mask, Vec,
    any_lane, bits, from_bits, keep_if, lane_numbers, load, lookup, max_of_lanes, muladd, not_below,
    real, scale_by, vmax, vmin, vsqrt, where, zero_if,
)

cdef extern from *:
    """
    static constexpr double LN2 = 0.6931471805599453, LOG2_E = 1.4426950408889634;
    // ln 2 in two parts. The first is short, so its product with an exponent is exact.
    static constexpr double LN2_HIGH = SINGLE ? 0.693359375 : 0.6931471803691238;
    static constexpr double LN2_LOW = SINGLE ? -2.1219444005469057e-4 : 1.9082149292705877e-10;
    static constexpr double FIRST_WHOLE = 1ull << MANTISSA_BITS;  // from here up, no fractions
    static constexpr double SERIES_RANGE = 0.3466;  // just over half of ln 2
    static constexpr struct Powers {  // 2^(j/LANES), by Taylor's series
        real of[LANES] = {};
        constexpr Powers() {
            for (int j = 0; j < LANES; j++) {
                long double x = 0.693147180559945309417232L * j / LANES, sum = 1;
                for (int n = 24; n; n--) sum = 1 + sum * x / n;
                of[j] = sum;
            }
        }
    } POWERS;
    """
    const real* POWERS_OF_TWO "POWERS.of"
    const double LN2, LOG2_E, LN2_HIGH, LN2_LOW, FIRST_WHOLE, SERIES_RANGE


cdef inline Vec vabs(Vec x) noexcept nogil:
    return from_bits(bits(x) & ~bits(-0.0))


cdef inline Vec with_sign(Vec magnitude, Vec sign) noexcept nogil:
    return from_bits(bits(magnitude) | (bits(sign) & bits(-0.0)))


cdef inline Mask is_nan(Vec x) noexcept nogil:
    return x != x


cdef inline Vec clamp(Vec x, Vec low, Vec high) noexcept nogil:
    return vmin(high, vmax(low, x))


cdef inline Vec product(Vec weight, Vec x) noexcept nogil:
    """weight·x, with 0·inf = 0."""
    return zero_if(weight == 0, weight * x)


cdef inline Vec zero_if_tiny(Vec x) noexcept nogil:
    """0 where the square would be subnormal, which is slow."""
    return zero_if(vabs(x) < (2e-19 if SINGLE else 2e-154), x)


cdef inline Vec nearest_whole(Vec x) noexcept nogil:
    return (x + 1.5 * FIRST_WHOLE) - 1.5 * FIRST_WHOLE


cdef inline Vec next_up(Vec x) noexcept nogil:
    """The least number above x. After +inf, that is NaN."""
    return where(x < 0, from_bits(bits(x) - 1), from_bits(bits(vabs(x)) + 1))


cdef inline int first_true_lane(Mask mask) noexcept nogil:
    return <int>-max_of_lanes(where(mask, -lane_numbers(), -LANES))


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


cdef inline Vec reduced_expm1(Vec r) noexcept nogil:
    return muladd(r * r, exp_series(r), r)


# exp(x) = 2ⁿ·exp(r), where n is x/ln 2 rounded to a whole number. With a table of the powers in
# between, n is rounded to a multiple of 1/LANES, which leaves r a shorter series.
cdef struct Doublings:
    Vec n
    Vec biased  # n plus a constant, which leaves n in the low bits


cdef inline Doublings doublings_in(Vec x, Vec factor, bint fractional) noexcept nogil:
    cdef Doublings result
    cdef double rounder = (1.5 * FIRST_WHOLE / LANES if fractional
                           else 1.5 * FIRST_WHOLE + EXPONENT_BIAS)
    result.biased = muladd(x, factor, rounder)
    result.n = result.biased - rounder
    return result


cdef inline Vec less_doublings(Vec x, Vec n) noexcept nogil:
    """x − n·ln 2."""
    return muladd(n, -LN2_LOW, muladd(n, -LN2_HIGH, x))


cdef inline Vec power_of_two(Doublings d) noexcept nogil:
    """For a whole n. Below the smallest normal number, it is 0."""
    return from_bits(bits(d.biased) << MANTISSA_BITS)


cdef inline Vec tabled_exp(Doublings d, Vec r, double u) noexcept nogil:
    """With HAS_LOOKUP: exp(u·r), times 2 to the fraction in n."""
    cdef Vec series, entry = lookup(load(POWERS_OF_TWO), bits(d.biased))
    cdef double u2 = u * u, u3 = u2 * u, u4 = u2 * u2
    if SINGLE:
        series = muladd(0.5000012 * u2, r, 1.0000147 * u)
    else:
        series = muladd(0.001388879774168812 * u4 * u2, r, 0.008333496349015476 * u4 * u)
        series = muladd(series, r, 0.04166666668128705 * u4)
        series = muladd(series, r, 0.16666666662840687 * u3)
        series = muladd(muladd(series, r, 0.49999999999999745 * u2), r, 1.0000000000000022 * u)
    return muladd(entry * r, series, entry)


cdef inline Vec exp_from(Doublings d, Vec r, double u) noexcept nogil:
    """2ⁿ·exp(u·r), for a constant u."""
    cdef Vec series, square = r * r, even, odd
    cdef double u2 = u * u, u3 = u2 * u, u4 = u2 * u2
    if HAS_LOOKUP:
        return scale_by(tabled_exp(d, r, u), d.n)
    if SINGLE:
        series = muladd(muladd(0.008290266 * u4 * u, r, 0.041898105 * u4), r, 0.16667637 * u3)
        series = muladd(muladd(series, r, 0.49999148 * u2), r, 0.9999997 * u)
        return power_of_two(d) * muladd(series, r, 1)
    # A quotient halves the multiplications.
    even = muladd(muladd(30.013658155556993 / u, square, 3362.459425824745 / u3), square,
                  30262.955280070662 / u4 / u)
    odd = muladd(square + 420.27324290945876 / u2, square, 15131.477640035331 / u4)
    return power_of_two(d) * (muladd(r, odd, even) / muladd(-r, odd, even))


cdef inline Vec exp_nonpositive(Vec x) noexcept nogil:
    """exp(x) for x ≤ 0, within 2 eps. It is 0 where it would be subnormal."""
    cdef Vec bounded = x if HAS_LOOKUP else vmax(-EXPONENT_BIAS * LN2, x)
    cdef Doublings d = doublings_in(bounded, LOG2_E, HAS_LOOKUP)
    cdef Vec result = exp_from(d, less_doublings(bounded, d.n), 1)
    return keep_if(not_below(x, (1 - EXPONENT_BIAS) * LN2), result) if HAS_LOOKUP else result


# A factor c of an exponent.
cdef struct Rate:
    Vec doublings  # c/ln 2
    Vec lowest  # the x from which exp(c·x) is subnormal


cdef inline Rate rate_of(double factor) noexcept nogil:
    cdef Rate rate
    rate.doublings = factor * LOG2_E
    rate.lowest = (HAS_LOOKUP - EXPONENT_BIAS) * LN2 / factor
    return rate


cdef inline Vec exp_of_difference(Vec x, Rate rate) noexcept nogil:
    """exp(c·x) for c·x ≤ 80, within 2 + |x|/8 eps at c = 1 (2 + 0.6·|x| without FMA). It is for
    a difference x, whose own rounding already costs |x|/2 eps."""
    cdef Vec bounded = x if HAS_LOOKUP else vmax(rate.lowest, x)
    cdef Doublings d = doublings_in(bounded, rate.doublings, HAS_LOOKUP)
    cdef Vec result = exp_from(d, muladd(bounded, rate.doublings, -d.n), LN2)
    return keep_if(not_below(x, rate.lowest), result) if HAS_LOOKUP else result


cdef inline Vec exp_or_huge(Vec x, Rate rate) noexcept nogil:
    """The same, for any x. Above c·x = 43 it may be NaN, or any number over exp(43)."""
    return exp_of_difference(x if HAS_LOOKUP else vmin(-0.5 * rate.lowest, x), rate)


cdef inline Vec exp_minus(Vec x, Vec offset) noexcept nogil:
    """exp(x) − offset for x ≤ 0 and an offset of 0 or 1, within 1.5 eps."""
    cdef Vec bounded = vmax(-EXPONENT_BIAS * LN2, x)
    cdef Doublings d = doublings_in(bounded, LOG2_E, False)
    cdef Vec scale = power_of_two(d)
    return muladd(scale, reduced_expm1(less_doublings(bounded, d.n)), scale - offset)


cdef inline Vec tanh(Vec x) noexcept nogil:
    """Within 3 eps."""
    cdef Vec drop = exp_minus(-2 * vabs(x), 1)
    return with_sign(vabs(drop / (2 + drop)), x)


# A number whose parts cannot overflow: mantissa·2^⌊exponent⌋.
cdef struct Split:
    Vec mantissa, exponent


cdef inline Vec joined(Vec mantissa, Vec exponent) noexcept nogil:
    if HAS_LOOKUP:
        return keep_if(not_below(exponent, 1 - EXPONENT_BIAS), scale_by(mantissa, exponent))
    # Half the scale and twice the mantissa reach the largest finite number.
    cdef Vec field = clamp(exponent + (EXPONENT_BIAS - 1), 0, 2 * EXPONENT_BIAS + 1)
    return from_bits(bits(field + FIRST_WHOLE) << MANTISSA_BITS) * (mantissa + mantissa)


cdef inline Split split_exp(Vec x) noexcept nogil:
    """exp(x), for any x."""
    cdef Split result
    cdef Vec bounded = clamp(x, -2000, 2000)
    cdef Doublings d = doublings_in(bounded, LOG2_E, HAS_LOOKUP)
    cdef Vec r = less_doublings(bounded, d.n)
    result.mantissa = tabled_exp(d, r, 1) if HAS_LOOKUP else 1 + reduced_expm1(r)
    result.exponent = d.n
    return result


cdef inline Vec exp(Vec x) noexcept nogil:
    """For any x, within 1.5 eps. It is 0 where it would be subnormal."""
    cdef Vec bounded = clamp(x, (1 - EXPONENT_BIAS) * LN2, (EXPONENT_BIAS + 2) * LN2)
    cdef Doublings d = doublings_in(bounded, LOG2_E, HAS_LOOKUP)
    cdef Vec r = less_doublings(bounded, d.n)
    if HAS_LOOKUP:
        return keep_if(not_below(x, (1 - EXPONENT_BIAS) * LN2), exp_from(d, r, 1))
    d.biased = d.biased - 1  # half the scale and twice the mantissa reach the largest number
    return power_of_two(d) * muladd(2, reduced_expm1(r), 2)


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
    """log(1 + x) for x in [0, 1], within 2 eps."""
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
    result.exponent = result.exponent - keep_if(subnormal, MANTISSA_BITS)
    return result


cdef inline Vec log_mantissa(Split x) noexcept nogil:
    return log_quotient((x.mantissa - 1) / (x.mantissa + 1))


cdef inline Vec log_normal(Vec offset, Vec x) noexcept nogil:
    """log(offset + x), for an offset of 0 or 1, and a sum that is normal and under 1e30."""
    cdef Bits field = nearest_exponent_field(offset + x)
    cdef Vec scale = from_bits(field << MANTISSA_BITS), excess = x + (offset - scale)
    return muladd(exponent_in(field), LN2, log_quotient(excess / muladd(2, scale, excess)))


cdef inline Vec log1p(Vec x) noexcept nogil:
    """For x above −1 and under 1e30, within 2 eps."""
    return log_normal(1, x)


cdef inline Vec log_plus(Vec offset, Vec x) noexcept nogil:
    """As `log_normal`, for a sum that may be subnormal or 0."""
    cdef Mask small = offset + x < SMALLEST_NORMAL
    if not any_lane(small):
        return log_normal(offset, x)
    return where(offset + x == 0, -INFINITY,
                 log_normal(offset, where(small, x * FIRST_WHOLE, x))
                 - keep_if(small, MANTISSA_BITS * LN2))


cdef inline Vec log(Vec x) noexcept nogil:
    """For x from 0 to 1e30, within 2 eps."""
    return log_plus(0, x)


cdef inline Vec log_ratio(Vec x, Vec y) noexcept nogil:
    """log(x / y) for x in (0, 1] and y in [0, 1], within 3 eps, where they are close too."""
    cdef Split u = split(x), v = split(y)
    cdef Mask close = 3 * vabs(x - y) < x + y
    cdef Vec a = where(close, x, u.mantissa), b = where(close, y, v.mantissa)
    cdef Vec doublings = zero_if(close, u.exponent - v.exponent)
    return where(y == 0, INFINITY, muladd(doublings, LN2, log_quotient((a - b) / (a + b))))


cdef inline Vec log_ratio_given(Vec x, Vec y, Vec difference) noexcept nogil:
    """log(x / y) for normal numbers, from an x − y free of their rounding. Finite at 0."""
    cdef Split u = split_normal(x), v = split_normal(y)
    cdef Mask close = vabs(difference) < vmin(x, y)
    cdef Vec quotient = (where(close, 0.5 * difference, u.mantissa - v.mantissa)
                         / where(close, muladd(0.5, difference, y), u.mantissa + v.mantissa))
    return muladd(zero_if(close, u.exponent - v.exponent), LN2, log_quotient(quotient))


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
    """x^exponent for x ≥ 0 and exponent ≥ 0, within 2 + exponent eps."""
    cdef Vec result = 1
    cdef int _
    if exponent == 2:
        return x * x
    if exponent <= 5 and 2 * exponent == <int>(2 * exponent):
        if <int>(2 * exponent) % 2:
            result = vsqrt(x)
        for _ in range(<int>exponent):
            result = result * x
        return result
    cdef Split base = split(x), powered = split_power(base.exponent, log_mantissa(base), exponent)
    return zero_if(x == 0, joined(powered.mantissa, powered.exponent))
