# Losses and measures of a row of probabilities. The pass that sums their terms checks the row too.
# It marks one that holds NaN with a NaN loss, which these formulas add to.

cdef inline void add_sum(Row* row, const Sums* sums, const Formula* f) noexcept nogil:
    row.loss = row.loss + vmax(0, sums.of[1])


cdef inline bint sum_as_loss(Panel* p, Term term) noexcept nogil:
    if not fold_probabilities(p, term, 2):
        return False
    each_row(p, add_sum)
    return True


# ---- Log loss ----

cdef inline Terms clipped_log_loss(Vec p, Vec t, const Formula* f) noexcept nogil:
    cdef double eps = f.option[0]
    cdef Mask flat = (p < eps) | (t == 0)
    return terms(t * (0 - log(where(t == 0, 1, vmax(eps, p)))),
                 unless(flat, -t / p), unless(flat, t / p / p))


cdef inline void label_log_loss(Row* row, const Sums* sums, const Formula* f) noexcept nogil:
    row.loss = row.loss + clipped_log_loss(row.picked, 1, f).value


cdef inline void keep_label_slopes(Row* row, const Sums* sums, const Formula* f) noexcept nogil:
    cdef Terms t = clipped_log_loss(row.picked, 1, f)
    row.kept[0], row.kept[1] = t.grad, t.hess


cdef inline Slopes label_log_loss_slope(const Entry* x) noexcept nogil:
    return slopes(only(x.is_label, x.row.kept[0]), only(x.is_label, x.row.kept[1]))


cdef inline void soft_log_loss_term(const Entry* x, Sums* out) noexcept nogil:
    out.of[0], out.of[1] = x.z, clipped_log_loss(x.z, x.t, x.formula).value


cdef inline Slopes soft_log_loss_slope(const Entry* x) noexcept nogil:
    cdef Terms t = clipped_log_loss(x.z, x.t, x.formula)
    return slopes(t.grad, t.hess)


cdef void log_loss(Panel* p) noexcept nogil:
    if has_rows(p.job):
        if sum_as_loss(p, soft_log_loss_term):
            differentiate(p, soft_log_loss_slope, Z | T)
    elif fold_probabilities(p, prediction_mass, 1):
        pick(p)
        each_row(p, label_log_loss)
        if p.job.grad.data:
            each_row(p, keep_label_slopes)
            differentiate(p, label_log_loss_slope, 0)


# ---- Brier score ----

cdef inline void brier_term(const Entry* x, Sums* out) noexcept nogil:
    out.of[0], out.of[1] = x.z, (x.z - x.t) * (x.z - x.t)


cdef inline Slopes brier_slope(const Entry* x) noexcept nogil:
    return slopes(2 * (x.z - x.t), 2)


cdef void brier(Panel* p) noexcept nogil:
    if sum_as_loss(p, brier_term):
        differentiate(p, brier_slope, Z | T | OR_LABEL)


# ---- Entropy and divergence ----

cdef inline void entropy_term(const Entry* x, Sums* out) noexcept nogil:
    out.of[0], out.of[1] = x.z, x.z * (0 - log_normal(0, vmax(x.z, SMALLEST_NORMAL)))


cdef void entropy(Panel* p) noexcept nogil:
    sum_as_loss(p, entropy_term)


cdef inline void divergence_term(const Entry* x, Sums* out) noexcept nogil:
    out.of[0], out.of[1] = x.z, product(x.t, log_ratio(x.t, x.z))


cdef void kl_divergence(Panel* p) noexcept nogil:
    sum_as_loss(p, divergence_term)
