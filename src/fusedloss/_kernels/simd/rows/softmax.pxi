# The softmax that the losses on logits share.

cdef inline void model_logit(const Entry* x, Sums* out) noexcept nogil:
    out.of[0] = x.z


cdef inline void teacher_logit(const Entry* x, Sums* out) noexcept nogil:
    out.of[0] = x.t


cdef inline void keep_exp(bint kept, real* place, Vec exponent, Sums* out) noexcept nogil:
    out.of[0] = decay_of_difference(exponent)
    if kept:
        store(place, out.of[0])


cdef inline void plain_exps(const Entry* x, Sums* out) noexcept nogil:
    """For a finite top, and no temperature."""
    keep_exp(x.kept, x.exp, x.z - x.row.model.top, out)


cdef inline void model_exps(const Entry* x, Sums* out) noexcept nogil:
    keep_exp(x.kept, x.exp, below(x.z, x.row.model.top, x.formula), out)


cdef inline void plain_teacher_exps(const Entry* x, Sums* out) noexcept nogil:
    keep_exp(x.teacher_kept, x.teacher_exp, x.t - x.row.teacher.top, out)


cdef inline void teacher_exps(const Entry* x, Sums* out) noexcept nogil:
    keep_exp(x.teacher_kept, x.teacher_exp, below(x.t, x.row.teacher.top, x.formula), out)


cdef inline Softmax* softmax_of(Panel* p, int g, Reads side) noexcept nogil:
    return &p.rows[g].model if side == Z else &p.rows[g].teacher


cdef inline void find_softmax(Panel* p, Reads side) noexcept nogil:
    """Each tile is scaled by its own maximum, so that a long row is read from memory once."""
    cdef Chunks chunks = own_chunks(p)
    cdef Softmax* f
    cdef Vec rest, top
    cdef Mask infinite
    cdef bint doubtful = p.job.plan.chunks > 1
    cdef int reads = Z | FETCH_Z | FETCH_T | FETCH_GRAD if side == Z else T | FETCH_T, g
    while advance(p, &chunks, side):
        fold_tile(p, model_logit if side == Z else teacher_logit, 1, PEAK, side)
        infinite = 0
        for g in range(p.groups):
            top = p.sums[g].of[0]
            infinite = infinite | ((vabs(top) == INFINITY) & (p.rows[g].weight != 0))
            softmax_of(p, g, side).top = p.sums[g].of[1] = top
        if side == Z and has_long_lines(&p.job.plan):
            p.tile_tops[chunks.next - 1] = (<real*>&p.rows.model.top)[0]
        doubtful |= any_lane(infinite)
        if p.job.formula.sharpness != 1 or any_lane(infinite):
            fold_tile(p, model_exps if side == Z else teacher_exps, 1, ADD_BUT_ONE, reads)
        else:
            fold_tile(p, plain_exps if side == Z else plain_teacher_exps, 1, ADD_BUT_ONE, reads)
        absorb(p, &chunks, 2, SOFTMAX)
    conclude(p, &chunks, 2, SOFTMAX)
    for g in range(p.groups):
        f = softmax_of(p, g, side)
        rest, top = p.sums[g].of[0], p.sums[g].of[1]
        f.rest, f.top = rest, top
        if doubtful:
            rest = nan_where((top == -INFINITY) | ((top == INFINITY) & (rest > 0)), rest)
        f.inverse, f.log_sum = 1 / (1 + rest), log1p(rest)
        if side == Z and not p.job.plan.across:
            p.rows[g].tile_top, p.rows[g].tile_scale = top, 1


cdef void normalise(Panel* p, bint keep_exps) noexcept nogil:
    p.keeps_exps = keep_exps
    find_softmax(p, Z)
    p.has_top = p.has_tile_tops = True


cdef void normalise_teacher(Panel* p) noexcept nogil:
    find_softmax(p, T)


cdef inline Vec gap_to(Vec z, Vec top) noexcept nogil:
    """top − z, which is 0 at an infinite top too. It hides NaN, which the row's loss will have."""
    return vmax(top - z, 0)


cdef inline Vec recall(bint kept, const real* place, Vec z, Vec top,
                       const Formula* formula) noexcept nogil:
    if likely(kept):
        return load(place)
    return decay_of_difference(gap_to(z, top) * -formula.sharpness)


cdef inline Vec exp_of(const Entry* x) noexcept nogil:
    """p·(1 + rest). It is 0 where its product with the row's gain would be subnormal, and slow."""
    cdef Vec e = recall(x.kept, x.exp, x.z, x.row.tile_top, x.formula)
    cdef Vec least = vmin(SMALLEST_NORMAL / vabs(x.row.gain), 1e-20) / x.row.tile_scale
    return unless(e < least, e) * x.row.tile_scale


cdef inline Vec model_exp(const Entry* x, Vec factor) noexcept nogil:
    return recall(x.kept, x.exp, x.z, x.row.tile_top, x.formula) * (x.row.tile_scale * factor)


cdef inline Vec teacher_exp(const Entry* x) noexcept nogil:
    return recall(x.teacher_kept, x.teacher_exp, x.t, x.row.teacher.top, x.formula)


cdef inline Vec others(Vec e, const Softmax* f) noexcept nogil:
    """(1 − p)·(1 + rest), which is exact at the top class."""
    return (1 - e) + f.rest


# A class's probability, its complement, and its logarithm.
cdef struct Chance:
    Vec p, q, log_p


cdef inline Chance chance(Vec e, Vec z, const Softmax* f, const Formula* formula) noexcept nogil:
    cdef Chance result
    result.p = unless(e < SMALLEST_NORMAL * (1 + f.rest), e) * f.inverse
    result.q = others(e, f) * f.inverse
    result.log_p = muladd(gap_to(z, f.top), -formula.sharpness, -f.log_sum)
    return result


cdef inline Chance model_chance(const Entry* x) noexcept nogil:
    return chance(model_exp(x, 1), x.z, &x.row.model, x.formula)


cdef inline Chance teacher_chance(const Entry* x) noexcept nogil:
    return chance(teacher_exp(x), x.t, &x.row.teacher, x.formula)
