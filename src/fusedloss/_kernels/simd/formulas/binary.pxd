# Losses and measures for yes-or-no targets.

from ..elementwise.api cimport (
    Fraction, Mask, Options, Sample, Terms, Vec, halfway, per_column, product_terms,
    refusing_prediction, refusing_target, terms,
)
from ..math cimport (
    exp_nonpositive, is_nan, log, log1p_unit, log_plus, power, vabs, with_sign, zero_if_tiny,
)
from ..vec cimport (
    LARGEST, SINGLE, SMALLEST_NORMAL, any_lane, keep_if, muladd, nan_if, not_at_least, not_below,
    unlikely, vmax, vmin, where, where_negative, zero_if,
)

# p = σ(z) and q = 1 − p, each to full relative accuracy.
cdef struct Sigmoid:
    Vec p, q
    Vec odds  # of the less likely class, exp(−|z|)
    Vec larger, slope  # max(p, q), and p·q
    Vec softplus  # log1p(odds), the part that −log p and −log q share


cdef inline Sigmoid sigmoid(Sample s) noexcept nogil:
    cdef Sigmoid f
    f.odds = halfway(s, exp_nonpositive(with_sign(s.z, -1)))
    f.larger = 1 / (1 + f.odds)
    f.p = where_negative(s.z, f.odds * f.larger, f.larger)
    f.q = where_negative(s.z, f.larger, f.odds * f.larger)
    f.slope, f.softplus = f.odds * f.larger * f.larger, log1p_unit(f.odds)
    return f


cdef inline Vec opposing(Sample s) noexcept nogil:
    """The target's mass on the class that z speaks against."""
    return where_negative(s.z, s.y, s.complement)


cdef inline Vec agreeing(Sample s) noexcept nogil:
    return where_negative(s.z, s.complement, s.y)


cdef inline Mask outside_unit(Sample s) noexcept nogil:
    return not_at_least(vmin(s.complement, s.y), 0)


cdef inline Terms log_loss_of_logit(Sample s, Sigmoid f, Vec positive, Vec negative,
                                    Vec both) noexcept nogil:
    """−positive·log p − negative·log q."""
    # The maximum turns the NaN of 0·inf into 0.
    cdef Vec wrong_side = vmax(where_negative(s.z, positive, negative) * vabs(s.z), 0)
    return refusing_target(outside_unit(s), terms(
        both * f.softplus + wrong_side, muladd(negative, f.p, -positive * f.q), both * f.slope))


cdef inline Terms logistic(Sample s, const Options* o) noexcept nogil:
    return log_loss_of_logit(s, sigmoid(s), s.y, s.complement, 1)


cdef inline Terms weighted_logistic(Sample s, const Options* o) noexcept nogil:
    cdef double kept = 1 - o.label_smoothing, spread = o.label_smoothing / 2
    cdef Vec positive = per_column(s, o.pos_weight).value * muladd(s.y, kept, spread)
    cdef Vec negative = muladd(s.complement, kept, spread)
    return log_loss_of_logit(s, sigmoid(s), positive, negative, positive + negative)


cdef inline Terms focal_of_logit(Sample s, double gamma, const Options* o) noexcept nogil:
    """α·m^γ·ℓ for the missed mass m = 1 − p_t. With ρ = m′/m, m″/m = ρ·(q − p)."""
    cdef Sigmoid f = sigmoid(s)
    cdef Terms plain = log_loss_of_logit(s, f, s.y, s.complement, 1)
    cdef Vec missed = muladd(agreeing(s), f.odds, opposing(s)) * f.larger
    # Below this plain loss the result is under 1e-34 (or 1e-300), and would soon be subnormal.
    cdef Mask matters = not_below(plain.value,
                                  exp_nonpositive((-78.5 if SINGLE else -691) / (gamma + 1)))
    cdef Vec focus = power(keep_if(matters, missed), gamma)
    cdef Fraction alpha = per_column(s, o.alpha)
    if o.has_alpha:
        focus = focus * muladd(s.y, alpha.value, s.complement * alpha.complement)
    cdef Vec rho = (s.complement - s.y) * f.slope / vmax(SMALLEST_NORMAL, missed)
    cdef Vec pull = gamma * rho * vmin(LARGEST, plain.value)
    cdef Vec bend = pull * muladd(gamma - 1, rho, f.q - f.p) + 2 * gamma * rho * plain.grad
    return refusing_target(outside_unit(s), terms(
        nan_if(is_nan(s.z), vmax(focus * plain.value, 0)), focus * (pull + plain.grad),
        focus * (bend + plain.hess)))


cdef inline Terms sigmoid_focal(Sample s, const Options* o) noexcept nogil:
    return focal_of_logit(s, o.gamma, o)


cdef inline Terms sigmoid_focal_squared(Sample s, const Options* o) noexcept nogil:
    return focal_of_logit(s, 2, o)


cdef inline Terms sigmoid_mse(Sample s, const Options* o) noexcept nogil:
    cdef Sigmoid f = sigmoid(s)
    cdef Vec size = zero_if_tiny(muladd(-agreeing(s), f.odds, opposing(s)) * f.larger)
    cdef Vec error = where_negative(s.z, -size, size)  # p − y
    return refusing_target(outside_unit(s), terms(
        size * size, 2 * f.slope * error,
        2 * f.slope * muladd(error, f.q - f.p, zero_if_tiny(f.slope))))


# ---- Margins ----

cdef inline Terms hinge(Sample s, const Options* o) noexcept nogil:
    cdef Vec against = where(s.complement == 0, -1, 1)
    cdef Vec margin = vmax(0, muladd(against, s.z, 1))
    cdef Mask no_label = s.complement * muladd(s.y, s.y, s.y) != 0  # the roots are 1, 0 and −1
    return refusing_target(no_label, terms(margin, keep_if(margin > 0, against), 0))


cdef inline Terms squared_hinge(Sample s, const Options* o) noexcept nogil:
    cdef Terms t = hinge(s, o)
    return refusing_target(t.bad_target, product_terms(t.value, t.value, 2 * t.value * t.grad,
                                                       keep_if(t.value > 0, 2)))


# ---- Probabilities ----

cdef inline Vec log_of_outcome(Vec p, Mask happened) noexcept nogil:
    """log p if the event happened, and log(1 − p) if not."""
    return log_plus(zero_if(happened, 1), where(happened, p, -p))


cdef inline Terms outcome_loss(Vec p, Mask happened, Vec log_likelihood, Vec weight,
                               const Options* o) noexcept nogil:
    cdef Vec likelihood = where(happened, p, 1 - p)
    cdef Mask unclipped = not_below(likelihood, o.eps)
    cdef Vec slope = keep_if(unclipped, weight / likelihood)
    return terms(weight * (0 - vmax(o.log_eps, log_likelihood)), where(happened, -slope, slope),
                 keep_if(unclipped, slope / likelihood))


cdef inline Mask no_probability(Sample s) noexcept nogil:
    return vmin(1 - s.z, s.z) < 0


cdef inline Terms binary_log_loss(Sample s, const Options* o) noexcept nogil:
    cdef Mask happened = s.y > 0, soft = vmin(s.complement, s.y) > 0
    cdef Vec log_likelihood = halfway(s, log_of_outcome(s.z, happened))
    cdef Terms t = outcome_loss(s.z, happened, log_likelihood, 1, o), other
    if unlikely(any_lane(soft)):  # hard labels need one logarithm, soft ones two
        t = outcome_loss(s.z, happened, log_likelihood, where(soft, s.y, 1), o)
        other = outcome_loss(s.z, 0, log_of_outcome(s.z, 0), s.complement, o)
        t = terms(t.value + keep_if(soft, other.value), t.grad + keep_if(soft, other.grad),
                  t.hess + keep_if(soft, other.hess))
    return refusing_target(outside_unit(s), refusing_prediction(no_probability(s), t))


# ---- Measures ----

cdef inline Terms information(Sample s, const Options* o) noexcept nogil:
    return refusing_prediction(no_probability(s), terms(0 - log(s.z), 0, 0))


cdef inline Terms binary_accuracy(Sample s, const Options* o) noexcept nogil:
    cdef Mask missed = (s.z > o.threshold) ^ (s.complement < 0.5)
    return refusing_target(outside_unit(s) & (s.y != -1),
                           terms(nan_if(is_nan(s.z), zero_if(missed, 1)), 0, 0))
