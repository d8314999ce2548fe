# The elementwise losses. Each gives its value and two derivatives, and says what input is bad.
# The loop spreads a NaN value to the derivatives.

# ---- Regression ----

cdef inline Terms mse(Sample s, const double* option) noexcept nogil:
    return terms(s.residual * s.residual, 2 * s.residual, 2)


cdef inline Terms mae(Sample s, const double* option) noexcept nogil:
    return terms(vabs(s.residual), only(s.residual != 0, with_sign(1, s.residual)), 0)


cdef inline Terms huber(Sample s, const double* option) noexcept nogil:
    cdef Vec delta = option[0], size = vabs(s.residual), slope = vmin(delta, size)
    return terms(slope * muladd(-0.5, vmin(LARGEST, slope), size), with_sign(slope, s.residual),
                 only(size <= delta, 1))


cdef inline Terms pinball(Sample s, const double* option) noexcept nogil:
    cdef double quantile = option[0]
    cdef Vec slope = only(s.residual > 0, 1 - quantile) + only(s.residual < 0, -quantile)
    # At quantile 0 or 1 one side costs nothing, however far out.
    return terms(nan_where(is_nan(s.residual), product(slope, s.residual)), slope, 0)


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
    return split(where(s.y == 0, 1, s.y))  # then exp(ad) is exp(az), which is all that y = 0 needs


cdef inline Vec deviation(Sample s) noexcept nogil:
    cdef Split y = split_target(s)
    return less_doublings(s.z, y.exponent, True) - log_mantissa(y)


# level·exp(cd), and level·expm1(cd)/c, which tends to level·d with c.
cdef struct Growth:
    Vec total, change


cdef inline Growth growth(double c, Vec d, Split parts, Vec level) noexcept nogil:
    cdef Growth result
    cdef Split e = split_expm1(c * d)
    result.total = joined(muladd(parts.mantissa, e.mantissa, parts.mantissa),
                          parts.exponent + e.exponent)
    result.change = where(e.exponent == 0, level * e.mantissa, result.total - level) * (1 / c)
    return result


cdef inline Terms tweedie_terms(Sample s, double a, Vec value, Vec rising,
                                Vec falling) noexcept nogil:
    """The gradient's two terms are exp(az) and y·exp(bz)."""
    cdef Mask zero = s.y == 0
    # An infinite term wins over the NaN that it leaves behind.
    cdef Vec deviance = where(zero, rising * (1 / a), vmax(0, vmin(value, INFINITY)))
    cdef Terms t = terms(nan_where(is_nan(s.z) | is_nan(s.y), deviance),
                         rising - unless(zero, falling),
                         muladd(a, rising, (1 - a) * unless(zero, falling)))
    t.bad_target = (s.y < 0) | (s.y == INFINITY)
    return t


cdef inline Terms tweedie(Sample s, const double* option) noexcept nogil:
    cdef double a = 2 - option[0], b = 1 - option[0]
    cdef Split parts = split_power(split_target(s), a)
    cdef Vec level = joined(parts.mantissa, parts.exponent), d = deviation(s)
    cdef Growth up = growth(a, d, parts, level), down = growth(b, d, parts, level)
    return tweedie_terms(s, a, up.change - down.change, up.total, down.total)


cdef inline Terms poisson(Sample s, const double* option) noexcept nogil:
    cdef Growth up = growth(1, s.prelude, split_target(s), s.y)
    return tweedie_terms(s, 1, muladd(-s.y, s.prelude, up.change), up.total, s.y)


cdef inline Terms gamma_deviance(Sample s, const double* option) noexcept nogil:
    cdef Growth down = growth(-1, s.prelude, split(1), 1)
    cdef Terms t = tweedie_terms(s, 0, s.prelude - down.change, 1, down.total)
    t.bad_target = t.bad_target | (s.y == 0)
    return t


cdef inline Vec root_of_mean(Sample s) noexcept nogil:
    cdef Split e = split_expm1(0.5 * s.z)
    return joined(e.mantissa + 1, e.exponent)


cdef inline Terms halfway_tweedie(Sample s, const double* option) noexcept nogil:
    """At the default power of 1.5, the loss is 2·(√μ − √y)²/√μ, with no logarithm."""
    cdef Vec root = s.prelude, gap = root - vsqrt(s.y)
    return tweedie_terms(s, 0.5, 2 * gap * (gap / root), root, s.y / root)


# ---- Binary classification ----

# p = σ(z) and q = 1 − p, each to full relative accuracy.
cdef struct Sigmoid:
    Vec p, q
    Vec larger, slope  # max(p, q), and p·q
    Vec softplus  # log1p(exp(−|z|)), the part that −log p and −log q share


cdef inline Vec lesser_odds(Sample s) noexcept nogil:
    return decay(with_sign(s.z, -1))


cdef inline Vec opposing(Sample s) noexcept nogil:
    """The target's mass on the class that z speaks against."""
    return where_negative(s.z, s.y, s.complement)


cdef inline Vec agreeing(Sample s) noexcept nogil:
    return where_negative(s.z, s.complement, s.y)


cdef inline Sigmoid sigmoid(Sample s) noexcept nogil:
    """For a formula whose prelude is `lesser_odds`."""
    cdef Sigmoid result
    cdef Vec e = s.prelude, larger = 1 / (1 + e)
    result.p = where_negative(s.z, e * larger, larger)
    result.q = where_negative(s.z, larger, e * larger)
    result.larger, result.slope = larger, e * larger * larger
    result.softplus = log1p_unit(e)
    return result


cdef inline Terms log_loss_of_logit(Sample s, Vec positive, Vec negative, Vec both) noexcept nogil:
    """−positive·log p − negative·log q."""
    cdef Sigmoid f = sigmoid(s)
    # The maximum turns the NaN of 0·inf into 0.
    cdef Vec wrong_side = vmax(where_negative(s.z, positive, negative) * vabs(s.z), 0)
    return on_unit_target(s, terms(both * f.softplus + wrong_side,
                                   muladd(negative, f.p, -positive * f.q), both * f.slope))


cdef inline Terms on_unit_target(Sample s, Terms t) noexcept nogil:
    t.bad_target = ~(vmin(s.complement, s.y) >= 0)
    return t


cdef inline Terms logistic(Sample s, const double* option) noexcept nogil:
    return log_loss_of_logit(s, s.y, s.complement, 1)


cdef inline Terms weighted_logistic(Sample s, const double* option) noexcept nogil:
    cdef double pos_weight = option[0], smoothing = option[1]
    cdef Vec positive = muladd(s.y, pos_weight * (1 - smoothing), pos_weight * smoothing / 2)
    cdef Vec negative = muladd(s.complement, 1 - smoothing, smoothing / 2)
    return log_loss_of_logit(s, positive, negative, positive + negative)


cdef inline Terms focal_of_logit(Sample s, double gamma, const double* option) noexcept nogil:
    """α·m^γ·ℓ for the missed mass m = 1 − p_t. With ρ = m′/m, m″/m = ρ·(q − p)."""
    cdef double alpha_positive = option[1], alpha_negative = option[2]
    cdef Sigmoid f = sigmoid(s)
    cdef Terms plain = logistic(s, option)
    cdef Vec missed = muladd(agreeing(s), s.prelude, opposing(s)) * f.larger
    # Below this plain loss the result is under 1e-34 (or 1e-300), and would soon be subnormal.
    cdef Mask negligible = plain.value < exp((-78.5 if SINGLE else -691) / (gamma + 1))
    cdef Vec focus = (muladd(s.y, alpha_positive, s.complement * alpha_negative)
                      * power(unless(negligible, missed), gamma))
    cdef Vec rho = (s.complement - s.y) * f.slope / vmax(SMALLEST_NORMAL, missed)
    cdef Vec pull = gamma * rho * vmin(LARGEST, plain.value)
    cdef Vec bend = pull * muladd(gamma - 1, rho, f.q - f.p) + 2 * gamma * rho * plain.grad
    return on_unit_target(s, terms(nan_where(is_nan(s.z), vmax(focus * plain.value, 0)),
                                   focus * (pull + plain.grad), focus * (bend + plain.hess)))


cdef inline Terms sigmoid_focal(Sample s, const double* option) noexcept nogil:
    return focal_of_logit(s, option[0], option)


cdef inline Terms squared_focal(Sample s, const double* option) noexcept nogil:
    return focal_of_logit(s, 2, option)


cdef inline Terms sigmoid_mse(Sample s, const double* option) noexcept nogil:
    cdef Sigmoid f = sigmoid(s)
    cdef Vec size = unless_tiny(muladd(-agreeing(s), s.prelude, opposing(s)) * f.larger)
    cdef Vec error = where_negative(s.z, -size, size)  # p − y
    return on_unit_target(s, terms(size * size, 2 * f.slope * error,
                                   2 * f.slope * muladd(error, f.q - f.p, unless_tiny(f.slope))))


cdef inline Terms hinge(Sample s, const double* option) noexcept nogil:
    cdef bint squared = equals(option[0], 1)
    cdef Mask positive = s.complement == 0
    cdef Vec against = where(positive, -1, 1)
    cdef Vec margin = vmax(0, muladd(against, s.z, 1))
    cdef Terms t
    if squared:
        t = terms(margin * margin, 2 * against * margin, only(margin > 0, 2))
    else:
        t = terms(margin, only(margin > 0, against), 0)
    t.bad_target = ~(positive | (s.y == 0) | (s.y == -1))
    return t


cdef inline Vec log_chance(Vec p, Mask happened) noexcept nogil:
    """log p if the event happened, and log(1 − p) if not."""
    return log_plus(unless(happened, 1), where(happened, p, -p))


cdef inline Vec log_of_outcome(Sample s) noexcept nogil:
    return log_chance(s.z, s.y > 0)


cdef inline Terms outcome_loss(Vec p, Mask happened, Vec log_of_chance, Vec weight,
                               double eps) noexcept nogil:
    cdef Vec chance = where(happened, p, 1 - p)
    cdef Mask clipped = chance < eps
    cdef Vec slope = unless(clipped, weight / chance)
    return terms(weight * (0 - vmax(log_scalar(eps), log_of_chance)), where(happened, -slope, slope),
                 unless(clipped, slope / chance))


cdef inline Terms on_probability(Sample s, Terms t) noexcept nogil:
    t.bad_prediction = vmin(1 - s.z, s.z) < 0
    return t


cdef inline Terms binary_log_loss(Sample s, const double* option) noexcept nogil:
    cdef double eps = option[0]
    cdef Mask happened = s.y > 0, both = happened & (s.complement > 0)
    cdef Terms t = outcome_loss(s.z, happened, s.prelude, where(happened, s.y, 1), eps), other
    if any_lane(both):  # hard labels need one logarithm, soft ones two
        other = outcome_loss(s.z, 0, log_chance(s.z, 0), s.complement, eps)
        t = terms(t.value + only(both, other.value), t.grad + only(both, other.grad),
                  t.hess + only(both, other.hess))
    return on_unit_target(s, on_probability(s, t))


# ---- Measures ----

cdef inline Terms information(Sample s, const double* option) noexcept nogil:
    return on_probability(s, terms(0 - log(s.z), 0, 0))


cdef inline Terms binary_hit(Sample s, const double* option) noexcept nogil:
    cdef double threshold = option[0]
    cdef Mask missed = (s.z > threshold) ^ (s.complement < 0.5)
    return terms(nan_where(is_nan(s.z), unless(missed, 1)), 0, 0)


cdef inline Terms binary_accuracy(Sample s, const double* option) noexcept nogil:
    cdef Terms t = on_unit_target(s, binary_hit(s, option))
    t.bad_target = t.bad_target & (s.y != -1)
    return t


cdef void element_formula(const Formula* f, const Piece* p, Totals* totals) noexcept nogil:
    if is_named(f, "mse"):
        apart(run(mse, NULL, p, totals))
    elif is_named(f, "mae"):
        apart(run(mae, NULL, p, totals))
    elif is_named(f, "huber"):
        apart(run(huber, NULL, p, totals))
    elif is_named(f, "pinball"):
        apart(run(pinball, NULL, p, totals))
    elif is_named(f, "log_cosh"):
        apart(run(log_cosh, log_cosh_prelude, p, totals))
    elif is_named(f, "tweedie") and f.option[0] == 1:
        apart(run(poisson, deviation, p, totals))
    elif is_named(f, "tweedie") and f.option[0] == 1.5:
        apart(run(halfway_tweedie, root_of_mean, p, totals))
    elif is_named(f, "tweedie") and f.option[0] == 2:
        apart(run(gamma_deviance, deviation, p, totals))
    elif is_named(f, "tweedie"):
        apart(run(tweedie, NULL, p, totals))
    elif is_named(f, "logistic") and (f.option[0] != 1 or f.option[1] != 0):
        apart(run(weighted_logistic, lesser_odds, p, totals))
    elif is_named(f, "logistic"):
        apart(run(logistic, lesser_odds, p, totals))
    elif is_named(f, "sigmoid_focal") and f.option[0] == 2:
        apart(run(squared_focal, lesser_odds, p, totals))
    elif is_named(f, "sigmoid_focal"):
        apart(run(sigmoid_focal, lesser_odds, p, totals))
    elif is_named(f, "sigmoid_mse"):
        apart(run(sigmoid_mse, lesser_odds, p, totals))
    elif is_named(f, "hinge"):
        apart(run(hinge, NULL, p, totals))
    elif is_named(f, "binary_log_loss"):
        apart(run(binary_log_loss, log_of_outcome, p, totals))
    elif is_named(f, "information"):
        apart(run(information, NULL, p, totals))
    elif is_named(f, "binary_accuracy"):
        apart(run(binary_accuracy, NULL, p, totals))
    else:
        blame(totals, FORMULA, 0)
