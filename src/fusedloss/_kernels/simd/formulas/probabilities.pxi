# Losses and measures of a row of probabilities. The loop has checked them, and it marks a row
# that holds NaN with a NaN loss, which these formulas add to.

cdef inline void add_sum(Row* row, const Sums* sums, const Formula* f) noexcept nogil:
    row.loss = row.loss + vmax(0, sums.of[0])


# ---- Log loss ----

cdef inline Terms clipped_log_loss(Vec p, Vec t, const Formula* f) noexcept nogil:
    cdef double eps = f.option[0]
    cdef Mask flat = (p < eps) | (t == 0)
    return terms(t * (0 - log(where(t == 0, 1, vmax(eps, p)))),
                 unless(flat, -t / p), unless(flat, t / p / p))


cdef inline void label_log_loss(Row* row, const Sums* sums, const Formula* f) noexcept nogil:
    cdef Terms t = clipped_log_loss(row.picked, 1, f)
    row.loss = row.loss + t.value
    row.kept[0], row.kept[1] = t.grad, t.hess


cdef inline Slopes label_log_loss_slope(const Entry* x) noexcept nogil:
    return slopes(only(x.is_label, x.row.kept[0]), only(x.is_label, x.row.kept[1]))


cdef inline void soft_log_loss_term(const Entry* x, Sums* out) noexcept nogil:
    out.of[0] = clipped_log_loss(x.z, x.t, x.formula).value


cdef inline Slopes soft_log_loss_slope(const Entry* x) noexcept nogil:
    cdef Terms t = clipped_log_loss(x.z, x.t, x.formula)
    return slopes(t.grad, t.hess)


cdef void log_loss(Panel* p) noexcept nogil:
    if p.job.target_kind == LABELS:
        pick(p)
        each_row(p, label_log_loss)
        differentiate(p, label_log_loss_slope, 0)
    else:
        fold(p, soft_log_loss_term, 1, ADD, Z | T | FETCH_T)
        each_row(p, add_sum)
        differentiate(p, soft_log_loss_slope, Z | T)


# ---- Brier score ----

cdef inline void brier_term(const Entry* x, Sums* out) noexcept nogil:
    out.of[0] = (x.z - x.t) * (x.z - x.t)


cdef inline Slopes brier_slope(const Entry* x) noexcept nogil:
    return slopes(2 * (x.z - x.t), 2)


cdef void brier(Panel* p) noexcept nogil:
    fold(p, brier_term, 1, ADD, Z | T | FETCH_Z | FETCH_T)
    each_row(p, add_sum)
    differentiate(p, brier_slope, Z | T)


# ---- Entropy and divergence ----

cdef inline void entropy_term(const Entry* x, Sums* out) noexcept nogil:
    out.of[0] = x.z * (0 - log_normal(0, vmax(x.z, SMALLEST_NORMAL)))


cdef void entropy(Panel* p) noexcept nogil:
    fold(p, entropy_term, 1, ADD, Z)
    each_row(p, add_sum)


cdef inline void divergence_term(const Entry* x, Sums* out) noexcept nogil:
    out.of[0] = product(x.t, log_ratio(x.t, x.z))


cdef void kl_divergence(Panel* p) noexcept nogil:
    fold(p, divergence_term, 1, ADD, Z | T | FETCH_T)
    each_row(p, add_sum)
