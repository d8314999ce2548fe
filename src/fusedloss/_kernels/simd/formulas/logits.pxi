# Losses and functions of a row of logits. Each is a few passes; the functions above it are its
# terms, per-row steps and slopes. Slopes are multiplied by the row's gain.

# ---- Cross-entropy ----

cdef inline void label_cross_entropy(Row* row, const Sums* sums, const Formula* f) noexcept nogil:
    cdef Vec gap = gap_to(row.picked, row.model.top) * f.sharpness
    row.loss = muladd(row.label_weight, row.model.log_sum, vmax(row.label_weight * gap, 0))
    row.gain = row.label_weight * row.model.inverse * f.sharpness


cdef inline Slopes label_cross_entropy_slope(const Entry* x) noexcept nogil:
    cdef Vec e = exp_of(x), rest = others(e, &x.row.model)
    return slopes(where(x.is_label, (e - 1) - x.row.model.rest, e),
                  e * rest * (x.row.model.inverse * x.formula.sharpness))


cdef inline Vec smoothed(const Entry* x) noexcept nogil:
    """The class's weight in the loss: w·((1 − ε)·t + ε/K)."""
    cdef double smoothing = x.formula.option[0]
    return x.weight * muladd(x.t, 1 - smoothing, smoothing * x.formula.per_class)


cdef inline Vec weighted_gap(const Entry* x, Vec weight) noexcept nogil:
    """The maximum turns the NaN of a masked class with no weight, or an infinite top, into 0."""
    return vmax(weight * (x.row.model.top - x.z), 0)


cdef inline void general_term(const Entry* x, Sums* out) noexcept nogil:
    out.of[0], out.of[1] = weighted_gap(x, smoothed(x)), smoothed(x)


cdef inline void target_term(const Entry* x, Sums* out) noexcept nogil:
    out.of[0], out.of[1] = x.t, weighted_gap(x, x.t)


cdef inline void uniform_term(const Entry* x, Sums* out) noexcept nogil:
    out.of[0] = weighted_gap(x, x.formula.option[0] * x.formula.per_class)


cdef inline void conclude_soft(Row* row, Vec gaps, Vec weights, const Formula* f) noexcept nogil:
    row.loss = muladd(weights, row.model.log_sum, gaps * f.sharpness)
    row.kept[0] = weights
    row.gain = row.model.inverse * f.sharpness


cdef inline void general_cross_entropy(Row* row, const Sums* sums, const Formula* f) noexcept nogil:
    conclude_soft(row, sums.of[0], sums.of[1], f)


cdef inline void target_cross_entropy(Row* row, const Sums* sums, const Formula* f) noexcept nogil:
    conclude_soft(row, sums.of[1], sums.of[0], f)


cdef inline void smooth_cross_entropy(Row* row, const Sums* sums, const Formula* f) noexcept nogil:
    cdef Vec own = vmax((1 - f.option[0]) * gap_to(row.picked, row.model.top), 0)
    conclude_soft(row, own + sums.of[0], 1, f)


cdef inline Slopes soft_cross_entropy_slope(const Entry* x) noexcept nogil:
    """A·p − a as (A − a)·p − a·(1 − p), so that a one-hot target loses nothing."""
    cdef Vec total = x.row.kept[0], a = smoothed(x), e = exp_of(x), rest = others(e, &x.row.model)
    return slopes((total - a) * e - a * rest,
                  e * rest * (total * x.row.model.inverse * x.formula.sharpness))


cdef void softmax_cross_entropy(Panel* p) noexcept nogil:
    cdef bint labels = p.job.target_kind == LABELS, smoothing = p.job.formula.option[0] != 0
    normalise(p, p.job.grad.data != NULL)
    if labels and not smoothing:
        pick(p)
        each_row(p, label_cross_entropy)
        differentiate(p, label_cross_entropy_slope, Z)
        return
    if p.job.class_weight or smoothing and not labels:
        fold(p, general_term, 2, ADD, Z | T | OR_LABEL | FETCH_GRAD)
        each_row(p, general_cross_entropy)
    elif labels:
        fold(p, uniform_term, 1, ADD, Z)
        pick(p)
        each_row(p, smooth_cross_entropy)
    else:
        fold(p, target_term, 2, ADD_CHECKED, Z | T | FETCH_GRAD)
        if not target_sums_to_one(p):
            return
        each_row(p, target_cross_entropy)
    differentiate(p, soft_cross_entropy_slope, Z | T | OR_LABEL)


# ---- Focal loss ----

# For φ = −q^γ·log p as a function of log p: φ, −φ′ and φ″/(−φ′).
cdef struct Focal:
    Vec value, pull, bend


cdef inline Focal focal(Chance c, Vec weight, const Formula* f) noexcept nogil:
    cdef double gamma = f.option[0], alpha = f.option[1]
    cdef Focal result
    cdef Vec focus = weight * alpha * power(c.q, gamma)
    cdef Vec inverse = 1 / vmax(1e-33 if SINGLE else 1e-300, c.q)
    cdef Vec ratio = vmin(1000, -c.log_p) * inverse  # past the cap, p is 0
    cdef Vec boost = muladd(gamma * c.p, ratio, 1)
    result.value = product(focus, 0 - c.log_p)
    result.pull = focus * boost
    result.bend = gamma * c.p * (boost + 1 - ratio) * inverse / boost
    return result


cdef inline void keep_label_exp(Row* row, const Sums* sums, const Formula* f) noexcept nogil:
    row.kept[1] = decay_of_difference(below(row.picked, row.model.top, f))


cdef inline Focal focal_at_label(const Row* row, const Formula* f) noexcept nogil:
    return focal(chance(row.kept[1], row.picked, &row.model, f), row.label_weight, f)


cdef inline void label_focal(Row* row, const Sums* sums, const Formula* f) noexcept nogil:
    row.loss = nan_where(is_nan(row.model.log_sum), focal_at_label(row, f).value)


cdef inline void label_focal_gain(Row* row, const Sums* sums, const Formula* f) noexcept nogil:
    cdef Focal term = focal_at_label(row, f)
    row.gain = term.pull * row.model.inverse
    row.kept[0] = term.bend


cdef inline Slopes label_focal_slope(const Entry* x) noexcept nogil:
    cdef Slopes plain = label_cross_entropy_slope(x)
    cdef Vec bend = x.row.kept[0] * x.row.model.inverse
    return slopes(plain.grad, muladd(bend * plain.grad, plain.grad, plain.hess))


cdef inline void soft_focal_term(const Entry* x, Sums* out) noexcept nogil:
    out.of[0] = focal(model_chance(x), x.t * x.weight, x.formula).value


cdef inline void soft_focal_derivative_terms(const Entry* x, Sums* out) noexcept nogil:
    """A class with most of the probability can have a huge φ″, so it is summed apart."""
    cdef Chance c = model_chance(x)
    cdef Focal term = focal(c, x.t * x.weight, x.formula)
    out.of[0] = term.value
    out.of[1] = term.pull
    out.of[2] = unless(c.p > 0.6, term.pull * term.bend)
    out.of[3] = only(c.p > 0.6, term.pull * term.bend)


cdef inline void soft_focal(Row* row, const Sums* sums, const Formula* f) noexcept nogil:
    row.loss = nan_where(is_nan(row.model.log_sum), sums.of[0])
    row.kept[0], row.kept[1], row.kept[2] = sums.of[1], sums.of[2], sums.of[3]


cdef inline Slopes soft_focal_slope(const Entry* x) noexcept nogil:
    cdef Chance c = model_chance(x)
    cdef Focal term = focal(c, x.t * x.weight, x.formula)
    cdef Vec pulls = x.row.kept[0], own = term.pull * term.bend
    cdef Vec elsewhere = x.row.kept[1] + unless(c.p > 0.6, x.row.kept[2] - own)
    return slopes((pulls - term.pull) * c.p - term.pull * c.q,
                  muladd(elsewhere * c.p, c.p, muladd(own, c.q, pulls * c.p) * c.q))


cdef void softmax_focal(Panel* p) noexcept nogil:
    normalise(p, p.job.grad.data != NULL or has_rows(p.job))
    if p.job.target_kind == LABELS:
        pick(p)
        each_row(p, keep_label_exp)
        each_row(p, label_focal)
        if p.job.grad.data:
            each_row(p, label_focal_gain)
            differentiate(p, label_focal_slope, Z)
        return
    if p.job.grad.data:
        fold(p, soft_focal_derivative_terms, 4, ADD, Z | T | FETCH_GRAD)
    else:
        fold(p, soft_focal_term, 1, ADD, Z | T)
    each_row(p, soft_focal)
    differentiate(p, soft_focal_slope, Z | T)


# ---- Divergence from a teacher ----

cdef inline void teacher_term(const Entry* x, Sums* out) noexcept nogil:
    """p − t − t·d for d = log(p/t), times the teacher's 1 + rest. It is never negative, and over a
    row the p and t cancel. The minima turn the NaNs of masked classes into their limits."""
    cdef const Softmax* model = &x.row.model
    cdef const Softmax* teacher = &x.row.teacher
    cdef Vec t = teacher_exp(x)
    cdef Vec p = model_exp(x, (1 + teacher.rest) * model.inverse)
    cdef Vec half = vmin(muladd(gap_to(x.t, teacher.top) - gap_to(x.z, model.top),
                                0.5 * x.formula.sharpness,
                                0.5 * (teacher.log_sum - model.log_sum)), 1e30)  # d/2
    cdef Vec curve = half * half * exp_series(half), change = half + curve  # expm1(d/2)
    cdef Vec near = t * muladd(change, change, curve + curve)
    out.of[0] = where(vabs(half) < SERIES_RANGE, near,
                      vmin(muladd(t, muladd(-2, half, -1), p), INFINITY))


cdef inline void teacher_divergence(Row* row, const Sums* sums, const Formula* f) noexcept nogil:
    row.loss = nan_where(is_nan(row.model.inverse), sums.of[0] * row.teacher.inverse)
    row.gain = f.sharpness


cdef inline Slopes teacher_slope(const Entry* x) noexcept nogil:
    cdef Chance model = model_chance(x), teacher = teacher_chance(x)
    return slopes(model.p * teacher.q - teacher.p * model.q,
                  model.p * model.q * x.formula.sharpness)


cdef void softmax_kl(Panel* p) noexcept nogil:
    normalise_teacher(p)
    normalise(p, True)
    fold(p, teacher_term, 1, ADD, Z | T | FETCH_GRAD)
    each_row(p, teacher_divergence)
    differentiate(p, teacher_slope, Z | T)


# ---- Multiclass hinge ----

cdef inline void rival_term(const Entry* x, Sums* out) noexcept nogil:
    out.of[0] = where(x.is_label, -INFINITY, x.z)
    out.of[1] = only(is_nan(x.z), 1)


cdef inline void margin_loss(Row* row, const Sums* sums, const Formula* f) noexcept nogil:
    row.kept[0] = sums.of[0]
    row.loss = nan_where(sums.of[1] > 0, vmax(0, (sums.of[0] - row.picked) + 1))
    row.gain = only(row.loss > 0, 1)
    row.model.top = vmax(sums.of[0], row.picked)
    row.model.rest = nan_where(sums.of[1] > 0, only(sums.of[0] == row.picked, 1))


cdef inline void first_rival_term(const Entry* x, Sums* out) noexcept nogil:
    out.of[0] = where((x.z == x.row.kept[0]) & ~x.is_label, -x.index, -INFINITY)


cdef inline void keep_rival(Row* row, const Sums* sums, const Formula* f) noexcept nogil:
    row.kept[1] = -sums.of[0]


cdef inline Slopes margin_slope(const Entry* x) noexcept nogil:
    return slopes(only(x.index == x.row.kept[1], 1) - only(x.is_label, 1), 0)


cdef void multiclass_hinge(Panel* p) noexcept nogil:
    fold(p, rival_term, 2, MAXIMUM, Z | FETCH_Z | FETCH_GRAD)
    pick(p)
    each_row(p, margin_loss)
    p.has_top = True
    if p.job.grad.data:
        fold(p, first_rival_term, 1, MAXIMUM, Z)
        each_row(p, keep_rival)
        differentiate(p, margin_slope, 0)


# ---- The softmax on its own ----
# A function with a value for each class writes it where a loss writes its gradient.

cdef inline void log_sum_exp(Row* row, const Sums* sums, const Formula* f) noexcept nogil:
    cdef Vec top = row.model.top
    row.loss = nan_where(is_nan(row.model.rest),
                         top + unless(vabs(top) == INFINITY, row.model.log_sum))


cdef inline void normalising_gain(Row* row, const Sums* sums, const Formula* f) noexcept nogil:
    row.gain = row.model.inverse


cdef inline Slopes exponential(const Entry* x) noexcept nogil:
    return slopes(exp_of(x), 0)


cdef inline Slopes log_probability(const Entry* x) noexcept nogil:
    return slopes(model_chance(x).log_p, 0)


cdef void logsumexp(Panel* p) noexcept nogil:
    normalise(p, False)
    each_row(p, log_sum_exp)


cdef void softmax(Panel* p) noexcept nogil:
    normalise(p, True)
    each_row(p, normalising_gain)
    differentiate(p, exponential, Z)


cdef void log_softmax(Panel* p) noexcept nogil:
    normalise(p, False)
    differentiate(p, log_probability, Z)
