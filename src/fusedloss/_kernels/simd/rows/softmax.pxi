# The softmax that the losses on logits share.

cdef inline void model_logit(const Entry* x, Sums* out) noexcept nogil:
    out.of[0] = x.z


cdef inline void teacher_logit(const Entry* x, Sums* out) noexcept nogil:
    out.of[0] = x.t


cdef inline void keep_exp(const Entry* x, real* place, Vec exponent, Sums* out) noexcept nogil:
    out.of[0] = decay_of_difference(exponent)
    if x.kept:
        store(place, out.of[0])


cdef inline void plain_exps(const Entry* x, Sums* out) noexcept nogil:
    """For a finite top, and no temperature."""
    keep_exp(x, x.exp, x.z - x.row.model.top, out)


cdef inline void model_exps(const Entry* x, Sums* out) noexcept nogil:
    keep_exp(x, x.exp, below(x.z, x.row.model.top, x.formula), out)


cdef inline void teacher_exps(const Entry* x, Sums* out) noexcept nogil:
    keep_exp(x, x.teacher_exp, below(x.t, x.row.teacher.top, x.formula), out)


cdef inline Softmax* softmax_of(Panel* p, int g, Reads side) noexcept nogil:
    return &p.rows[g].model if side == Z else &p.rows[g].teacher


cdef inline void find_softmax(Panel* p, Reads side) noexcept nogil:
    """Each tile is scaled by its own maximum, so that a long row is read from memory once."""
    cdef Chunks chunks = own_chunks(p)
    cdef Softmax* f
    cdef Vec rest
    cdef Mask infinite
    cdef int g
    while advance(p, &chunks, side):
        fold_tile(p, model_logit if side == Z else teacher_logit, 1, MAXIMUM, side)
        infinite = 0
        for g in range(p.groups):
            softmax_of(p, g, side).top = p.sums[g].of[1] = p.sums[g].of[0]
            infinite = infinite | ((vabs(p.sums[g].of[0]) == INFINITY) & (p.rows[g].weight != 0))
        if side == T:
            fold_tile(p, teacher_exps, 1, ADD_BUT_ONE, T | FETCH_T)
        elif p.job.formula.sharpness != 1 or any_lane(infinite):
            fold_tile(p, model_exps, 1, ADD_BUT_ONE, Z | FETCH_Z | FETCH_T | FETCH_GRAD)
        else:
            fold_tile(p, plain_exps, 1, ADD_BUT_ONE, Z | FETCH_Z | FETCH_T | FETCH_GRAD)
        absorb(p, &chunks, 2, SOFTMAX)
    conclude(p, &chunks, 2, SOFTMAX)
    for g in range(p.groups):
        f = softmax_of(p, g, side)
        f.rest, f.top = p.sums[g].of[0], p.sums[g].of[1]
        rest = nan_where((f.top == -INFINITY) | ((f.top == INFINITY) & (f.rest > 0)), f.rest)
        f.inverse, f.log_sum = 1 / (1 + rest), log1p(rest)


cdef void normalise(Panel* p) noexcept nogil:
    find_softmax(p, Z)
    p.has_top = True


cdef void normalise_teacher(Panel* p) noexcept nogil:
    find_softmax(p, T)


cdef inline Vec gap_to(Vec z, Vec top) noexcept nogil:
    """top − z, which is 0 at an infinite top too. It hides NaN, which the row's loss will have."""
    return vmax(top - z, 0)


cdef inline Vec recall(const Entry* x, const real* place, Vec z, Vec top) noexcept nogil:
    if x.kept:
        return load(place)
    return decay_of_difference(gap_to(z, top) * -x.formula.sharpness)


cdef inline Vec exp_of(const Entry* x) noexcept nogil:
    """p·(1 + rest). It is 0 where its product with the row's gain would be subnormal, and slow."""
    cdef Vec e = recall(x, x.exp, x.z, x.row.model.top)
    return unless(e < vmin(SMALLEST_NORMAL / vabs(x.row.gain), 1e-20), e)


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
    cdef const Softmax* f = &x.row.model
    return chance(recall(x, x.exp, x.z, f.top), x.z, f, x.formula)


cdef inline Chance teacher_chance(const Entry* x) noexcept nogil:
    cdef const Softmax* f = &x.row.teacher
    return chance(recall(x, x.teacher_exp, x.t, f.top), x.t, f, x.formula)


cdef inline Chance label_chance(const Row* row, const Formula* formula) noexcept nogil:
    cdef Vec e = decay_of_difference(below(row.picked, row.model.top, formula))
    return chance(e, row.picked, &row.model, formula)
