# Elementwise losses and measures for yes-or-no targets.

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
    cdef Mask negligible = plain.value < decay((-78.5 if SINGLE else -691) / (gamma + 1))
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
    t.bad_target = s.complement * muladd(s.y, s.y, s.y) != 0  # the roots are 1, 0 and −1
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
    if not equals(eps, 0):
        log_of_chance = vmax(log(eps), log_of_chance)
    return terms(weight * (0 - log_of_chance), where(happened, -slope, slope),
                 unless(clipped, slope / chance))


cdef inline Terms on_probability(Sample s, Terms t) noexcept nogil:
    t.bad_prediction = vmin(1 - s.z, s.z) < 0
    return t


cdef inline Terms binary_log_loss(Sample s, const double* option) noexcept nogil:
    cdef double eps = option[0]
    cdef Mask happened = s.y > 0, both = vmin(s.complement, s.y) > 0
    cdef Terms t = outcome_loss(s.z, happened, s.prelude, 1, eps), other
    if unlikely(any_lane(both)):  # hard labels need one logarithm, soft ones two
        t = outcome_loss(s.z, happened, s.prelude, where(both, s.y, 1), eps)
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
