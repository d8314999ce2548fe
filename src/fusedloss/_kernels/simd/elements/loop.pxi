# The elementwise loop. It owns blocks, weights, checks, sums and outputs; a formula only maps
# a vector of samples to its terms.

cdef extern from * nogil:
    """
    #define APART(call) [&]() __attribute__((noinline)) { call; }()
    """
    void apart "APART"(int)  # compiles a call into a function of its own

cdef enum:
    LONG_INPUT = 16777216  # bytes; shorter input tends to come from a cache
    LONG_PIECE = 1048576  # bytes
    SHORT_LEAD = 1024  # bytes to fetch ahead where memory is the limit

cdef struct Sample:
    Vec z  # the prediction
    Vec y  # the target
    Vec residual  # z − y
    Vec complement  # 1 − y
    Vec prelude

cdef struct Terms:
    Vec value, grad, hess
    Mask bad_prediction, bad_target

ctypedef Terms (*ElementFormula)(Sample, const double*) noexcept nogil
# The first steps of a long formula, which get a loop of their own. The processor overlaps the
# rounds of two short loops better than those of a long one.
ctypedef Vec (*Prelude)(Sample) noexcept nogil

cdef struct Piece:
    Py_ssize_t start, count
    const real* z
    Targets y
    const real* weights
    real* prelude
    real* losses
    real* grad
    real* hess
    real scale
    bint checking
    bint is_long  # more than the scratch holds: everything is read and written where it lies
    double option[MAX_OPTIONS]
    Ahead next_z, next_y, next_weights

cdef struct ElementScratch:
    double y[PIECE]
    real z[PIECE]
    real weights[PIECE]
    real prelude[PIECE]
    real losses[PIECE]
    real grad[PIECE]
    real hess[PIECE]


cdef inline Terms terms(Vec value, Vec grad, Vec hess) noexcept nogil:
    cdef Terms result
    result.value, result.grad, result.hess = value, grad, hess
    result.bad_prediction = result.bad_target = 0
    return result


cdef inline Sample sample_at(const Piece* p, Py_ssize_t i, bint prepared) noexcept nogil:
    cdef Sample s
    s.z = load(p.z + i)
    s.y = target_at(p.y, i)
    s.residual = minus_target(s.z, p.y, i)
    s.complement = minus_target(1, p.y, i)
    s.prelude = 0
    if prepared:
        s.prelude = load(p.prelude + i)
    return s


cdef inline void prepare(Prelude prelude, Piece p) noexcept nogil:
    cdef Py_ssize_t i = 0
    while i < p.count:
        store(p.prelude + i, prelude(sample_at(&p, i, False)))
        i += LANES


cdef inline void check(ElementFormula formula, Piece p, Totals* totals) noexcept nogil:
    """The compiler keeps nothing of the formula here but its checks."""
    cdef Py_ssize_t i = 0
    cdef Terms t
    cdef Mask counted
    while i < p.count:
        t = formula(sample_at(&p, i, False), p.option)
        counted = weight_or_one(p.weights, i) != 0
        if any_lane(t.bad_target & counted):
            blame(totals, TARGET, p.start + i + first_lane(t.bad_target & counted))
            return
        if any_lane(t.bad_prediction & counted):
            blame(totals, PREDICTION, p.start + i + first_lane(t.bad_prediction & counted))
            return
        i += LANES


cdef inline bint sweep(ElementFormula formula, bint cheap, bint derivatives, bint plain, Piece p,
                       Sum* total) noexcept nogil:
    """Gives up at bad input. The three flags are constants, so that unused work compiles away."""
    cdef Py_ssize_t done = 0, stop
    # Two cursors take turns. In a long piece they are far apart, which memory serves faster.
    cdef Py_ssize_t i = 0, waiting = LANES, stride = 2 * LANES
    cdef Doubles part
    cdef Terms t
    cdef Vec weight
    if plain:
        p.weights = NULL
        p.losses = NULL
        p.y.wide = NULL
    if cheap and p.is_long:
        waiting, stride = p.count // 2, LANES
    while done < p.count:
        part = 0
        stop = p.count if SINGLE else min(done + FLUSH * LANES, p.count)
        while done < stop:
            if cheap and p.is_long:
                p.next_z.address = <const char*>(p.z + i) + SHORT_LEAD
                p.next_y.address = <const char*>(p.y.narrow + i) + SHORT_LEAD
            fetch_ahead(&p.next_z)
            fetch_ahead_wide(&p.next_y)
            t = formula(sample_at(&p, i, not cheap), p.option)
            weight = weight_or_one(p.weights, i)
            if any_lane((t.bad_prediction | t.bad_target) & (weight != 0)):
                return False
            if derivatives:
                if not cheap and not p.weights:  # exponential tails reach the slow subnormals
                    t.grad = unless(vabs(t.grad) < SMALLEST_NORMAL / p.scale, t.grad)
                store(p.grad + i, finished(t.grad, t.value, &p, weight))
                if unlikely(p.hess != NULL):
                    store(p.hess + i, finished(t.hess, t.value, &p, weight))
            if p.weights:
                fetch_ahead_wide(&p.next_weights)
                t.value = weigh(t.value, weight)
            if p.losses:
                store(p.losses + i, t.value)
            part = add_exactly(part, t.value)
            done += LANES
            if cheap:
                i, waiting = waiting, i + stride
            else:
                i = done
        add(total, sum_of_lanes(part))
    return True


cdef inline Vec finished(Vec derivative, Vec value, const Piece* p, Vec weight) noexcept nogil:
    if p.weights:
        return only(weight != 0, nan_where(is_nan(value), derivative * (weight * p.scale)))
    return nan_where(is_nan(value), derivative * p.scale)


cdef inline int run(ElementFormula formula, Prelude prelude, const Piece* p,
                    Totals* totals) noexcept nogil:
    cdef bint plain = not (p.weights or p.losses or p.y.wide), done = False
    cdef Sum* total = &totals.loss
    if not p.checking:
        if prelude:
            prepare(prelude, p[0])
        if plain and p.grad:
            done = sweep(formula, not prelude, True, True, p[0], total)
        elif plain:
            done = sweep(formula, not prelude, False, True, p[0], total)
        elif p.grad:
            done = sweep(formula, not prelude, True, False, p[0], total)
        else:
            done = sweep(formula, not prelude, False, False, p[0], total)
    if not done:
        check(formula, p[0], totals)
    return 0


cdef const real* without_ignored(const Job* job, Py_ssize_t start, Py_ssize_t count,
                                 const real* weights, ElementScratch* scratch) noexcept nogil:
    cdef Targets y = read_targets(&job.target, start, count, scratch.y)
    cdef Py_ssize_t i = 0
    while i < count:
        store(scratch.weights + i, weight_at(weights, y, i, job.formula.ignore_index))
        i += LANES
    return scratch.weights


cdef void run_piece(const Job* job, Py_ssize_t start, Py_ssize_t count, ElementScratch* scratch,
                    Totals* totals) noexcept nogil:
    cdef Piece p
    cdef Sum weight = totals.weight
    p.weights = read_weights(job, start, count, scratch.weights, &totals.weight, totals)
    if job.formula.ignore_index == job.formula.ignore_index:
        p.weights = without_ignored(job, start, count, p.weights, scratch)
        add_column(&weight, p.weights, count)
        totals.weight = weight
    totals.denominator = totals.weight
    if totals.culprit or job.stage == WEIGH:
        return

    p.start, p.count, p.scale, p.prelude = start, count, job.scale, scratch.prelude
    p.checking = job.stage == CHECK
    memcpy(p.option, job.formula.option, sizeof(p.option))
    p.z = scratch.z
    if not p.checking or job.formula.on_probabilities:
        p.z = read_column(&job.prediction, start, count, scratch.z)
    p.y = Targets(p.z, NULL)
    if job.target_kind != NO_TARGET:
        p.y = read_targets(&job.target, start, count, scratch.y)
    p.losses = output_column(&job.losses, start, count, scratch.losses)
    p.grad = output_column(&job.grad, start, count, scratch.grad)
    p.hess = output_column(&job.hess, start, count, scratch.hess)
    p.next_z = next_batch(&job.prediction, start, PIECE)
    p.next_y = next_batch(&job.target, start, PIECE)
    p.is_long = count > PIECE
    p.next_weights = next_batch(&job.weight, start, PIECE)

    element_formula(&job.formula, &p, totals)
    if totals.culprit or p.checking:
        return

    if p.losses == scratch.losses:
        write_column(&job.losses, start, count, p.losses)
    if p.grad == scratch.grad:
        write_column(&job.grad, start, count, p.grad)
    if p.hess == scratch.hess:
        write_column(&job.hess, start, count, p.hess)
    if job.stage == TALLY:
        totals.count += count_nonzero(p.weights, count) if p.weights else count
        p.option[0] = 0.5 if job.formula.on_probabilities else 0
        if p.weights or p.y.wide:
            sweep(binary_hit, True, False, False, p, &totals.hits)
        else:
            sweep(binary_hit, True, False, True, p, &totals.hits)


cdef inline bint is_long(const Job* job) noexcept nogil:
    return job.samples * sizeof(real) >= LONG_INPUT and is_bound_by_memory(&job.formula)


cdef void plan_elements(Job* job) noexcept nogil:
    job.plan.batch = LONG_PIECE // sizeof(real) if is_long(job) else PIECE
    job.plan.chunks = 1
    job.plan.scratch_bytes = sizeof(ElementScratch)
    job.plan.shared_bytes = 0


cdef bint needs_no_scratch(const Job* job, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    cdef const Operand* operands[5]
    cdef int i
    operands[:] = [&job.prediction, &job.target, &job.losses, &job.grad, &job.hess]
    for i in range(5):
        if operands[i].data and not in_place(operands[i], start, count, sizeof(real)):
            return False
    return job.stage == COMPUTE and not may_skip(job)


cdef void run_elements(const Job* job, Py_ssize_t start, Py_ssize_t stop, char* scratch,
                       Totals* totals) noexcept nogil:
    cdef Py_ssize_t count = (stop - start) // PIECE * PIECE
    if count and is_long(job) and needs_no_scratch(job, start, count):
        run_piece(job, start, count, <ElementScratch*>scratch, totals)
        start += count
    while start < stop and not totals.culprit:
        count = min(stop - start, PIECE)
        if count > 4 * LANES:
            count -= count % LANES  # only the ragged end needs staging
        run_piece(job, start, count, <ElementScratch*>scratch, totals)
        start += count
