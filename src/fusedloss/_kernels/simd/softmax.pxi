# The softmax that the losses on logits share.

cdef inline void model_logit(const Entry* x, Sums* out) noexcept nogil:
    out.of[0] = x.z


cdef inline void teacher_logit(const Entry* x, Sums* out) noexcept nogil:
    out.of[0] = x.t


cdef inline Vec exp_below(Vec z, Vec top, const Formula* formula) noexcept nogil:
    """exp((z − top)/T), but NaN at an infinite top."""
    if formula.sharpness == 1:
        return decay(z - top).value
    return decay((z - top) * formula.sharpness).value


cdef inline void sum_exps(Vec z, Vec top, const Formula* formula, real* keep,
                          Sums* out) noexcept nogil:
    cdef Mask at_top = z == top
    out.of[0] = unless(at_top, exp_below(z, top, formula))
    out.of[1] = only(at_top, 1)
    if keep:
        store(keep, from_bits(bits(out.of[0]) | bits(out.of[1])))


cdef inline void model_exps(const Entry* x, Sums* out) noexcept nogil:
    sum_exps(x.z, x.row.model.top, x.formula, x.exp, out)


cdef inline void teacher_exps(const Entry* x, Sums* out) noexcept nogil:
    sum_exps(x.t, x.row.teacher.top, x.formula, x.teacher_exp, out)


cdef inline Softmax* softmax_of(Panel* p, int g, Reads side) noexcept nogil:
    return &p.rows[g].model if side == Z else &p.rows[g].teacher


cdef inline void find_softmax(Panel* p, Reads side, Term logit, Term exps) noexcept nogil:
    """Each tile is scaled by its own maximum, so that a long row is read from memory once."""
    cdef Chunks chunks = own_chunks(p)
    cdef Softmax* f
    cdef Vec rest
    cdef int g
    while advance(p, &chunks, side):
        fold_tile(p, logit, 1, MAXIMUM, side)
        for g in range(p.groups):
            softmax_of(p, g, side).top = p.sums[g].of[2] = p.sums[g].of[0]
        fold_tile(p, exps, 2, ADD, side | (FETCH_AHEAD if side == Z else 0))
        for g in range(p.groups):
            p.sums[g].of[0] = p.sums[g].of[0] + (p.sums[g].of[1] - 1)
        absorb(p, &chunks, 3, SOFTMAX)
    conclude(p, &chunks, 3, SOFTMAX)
    for g in range(p.groups):
        f = softmax_of(p, g, side)
        f.rest, f.top = p.sums[g].of[0], p.sums[g].of[2]
        rest = nan_where((f.top == -INFINITY) | ((f.top == INFINITY) & (f.rest > 0)), f.rest)
        f.inverse, f.log_sum = 1 / (1 + rest), log1p(rest)


cdef void normalise(Panel* p) noexcept nogil:
    cdef int g
    find_softmax(p, Z, model_logit, model_exps)
    for g in range(p.groups):
        p.rows[g].ties = p.sums[g].of[1]
    p.normalised = True


cdef void normalise_teacher(Panel* p) noexcept nogil:
    find_softmax(p, T, teacher_logit, teacher_exps)


cdef inline Vec recall(const real* kept, Vec z, Vec top, const Formula* formula) noexcept nogil:
    if kept:
        return load(kept)
    return where(z == top, 1, exp_below(z, top, formula))


cdef inline Vec exp_of(const Entry* x) noexcept nogil:
    """p·(1 + rest). It is 0 where its product with the row's gain would be subnormal, and slow."""
    cdef Vec e = recall(x.exp, x.z, x.row.model.top, x.formula)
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
    result.log_p = below(z, f.top, formula) - f.log_sum
    return result


cdef inline Chance model_chance(const Entry* x) noexcept nogil:
    cdef const Softmax* f = &x.row.model
    return chance(recall(x.exp, x.z, f.top, x.formula), x.z, f, x.formula)


cdef inline Chance teacher_chance(const Entry* x) noexcept nogil:
    cdef const Softmax* f = &x.row.teacher
    return chance(recall(x.teacher_exp, x.t, f.top, x.formula), x.t, f, x.formula)


cdef inline Chance label_chance(const Row* row, const Formula* formula) noexcept nogil:
    return chance(recall(NULL, row.picked, row.model.top, formula), row.picked, &row.model, formula)
