# Checks that rows of probabilities are distributions.

cdef inline void prediction_mass(const Entry* x, Sums* out) noexcept nogil:
    out.of[0] = x.z


cdef inline void target_mass(const Entry* x, Sums* out) noexcept nogil:
    out.of[0] = x.t


cdef inline void weighted_target(const Entry* x, Sums* out) noexcept nogil:
    out.of[0] = x.weight * x.t


cdef bint sums_to_one(Panel* p, const Operand* x, Culprit culprit, bint may_be_nan) noexcept nogil:
    cdef real tolerance = 0.05 if x.format == FLOAT16 or x.format == BFLOAT16 else 0.01
    cdef Vec total
    cdef Mask bad
    cdef int g, lane
    for g in range(p.groups):
        total = p.sums[g].of[0]
        p.rows[g].loss = nan_where(is_nan(total), p.rows[g].loss)
        bad = ~(vabs(total - 1) <= tolerance) & (p.rows[g].weight != 0)
        if may_be_nan:
            bad = bad & ~is_nan(total)
        if any_lane(bad):
            lane = first_lane(bad)
            blame(p.totals, culprit,
                  p.line[g].sample + lane if p.job.plan.across else p.line[g * LANES + lane].sample)
            return False
    return True


cdef inline bint target_sums_to_one(Panel* p) noexcept nogil:
    return sums_to_one(p, &p.job.target, TARGET, p.job.formula.symmetric)


cdef inline bint fold_probabilities(Panel* p, Term term, int count) noexcept nogil:
    """Sums one or two terms, the first being the prediction, and says if that is a distribution."""
    fold(p, term, count, ADD_CHECKED, Z | T | OR_LABEL | FETCH_Z | FETCH_T | FETCH_GRAD)
    return sums_to_one(p, &p.job.prediction, PREDICTION, True)


cdef inline bint reads_predictions(const Job* job) noexcept nogil:
    return job.stage >= COMPUTE or job.stage == CHECK and job.formula.on_probabilities


cdef inline bint reads_distributions(const Job* job) noexcept nogil:
    return job.target_kind == DISTRIBUTIONS and (job.stage >= CHECK or job.formula.weighs_mean)


cdef bint inspect(Panel* p) noexcept nogil:
    cdef const Job* job = p.job
    cdef int g
    if reads_distributions(job) and not checks_its_target(job):
        fold(p, target_mass, 1, ADD_CHECKED, T)
        if not target_sums_to_one(p):
            return False
        if job.formula.weighs_mean:
            fold(p, weighted_target, 1, ADD, T)
            for g in range(p.groups):
                p.rows[g].share = p.sums[g].of[0]
    if job.formula.on_probabilities and job.stage == CHECK:  # later, the formula checks them
        return fold_probabilities(p, prediction_mass, 1)
    return True
