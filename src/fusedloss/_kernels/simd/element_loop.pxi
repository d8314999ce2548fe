# The elementwise loop. It owns blocks, weights, checks, sums and outputs; a formula only maps
# a vector of samples to its terms.

cdef enum:
    PIECE = 1024  # samples staged at a time, so that all buffers stay in the first-level cache

cdef struct Sample:
    Vec z  # the prediction
    Vec y  # the target
    Vec residual  # z − y
    Vec complement  # 1 − y

cdef struct Terms:
    Vec value, grad, hess
    Mask bad_prediction, bad_target

ctypedef Terms (*ElementFormula)(Sample, const double*) noexcept nogil

cdef struct Piece:
    Py_ssize_t start, count
    const real* z
    Targets y
    const real* weights
    real* losses
    real* grad
    real* hess
    real scale
    bint checking
    double option[MAX_OPTIONS]
    Ahead next_z, next_y, next_weights

cdef struct ElementScratch:
    double y[PIECE]
    real z[PIECE]
    real weights[PIECE]
    real losses[PIECE]
    real grad[PIECE]
    real hess[PIECE]


cdef inline Terms terms(Vec value, Vec grad, Vec hess) noexcept nogil:
    cdef Terms result
    result.value, result.grad, result.hess = value, grad, hess
    result.bad_prediction = result.bad_target = 0
    return result


cdef inline Vec weigh(Vec term, Vec weight, Mask counted) noexcept nogil:
    return only(counted, term * weight)


cdef inline void sweep(ElementFormula formula, int order, bint weighted, Piece p, Sum* total,
                       Totals* totals) noexcept nogil:
    """Order −1 only checks, and 0 to 2 count derivatives. The compiler drops what goes unused."""
    cdef Py_ssize_t i = 0, stop
    cdef Doubles part
    cdef Sample s
    cdef Terms t
    cdef Vec weight, value, grad, hess
    cdef Mask counted, bad
    while i < p.count:
        part = 0
        stop = min(i + FLUSH * LANES, p.count)
        while i < stop:
            s.z = load(p.z + i)
            s.y = target_at(p.y, i)
            s.residual = minus_target(s.z, p.y, i)
            s.complement = minus_target(1, p.y, i)
            t = formula(s, p.option)

            bad = t.bad_prediction | t.bad_target
            value = t.value
            grad = nan_where(is_nan(value), t.grad * p.scale)
            hess = nan_where(is_nan(value), t.hess * p.scale)
            if weighted:
                weight = load(p.weights + i)
                counted = weight != 0
                bad = bad & counted
                value = weigh(value, weight, counted)
                grad = weigh(grad, weight, counted)
                hess = weigh(hess, weight, counted)
            if any_lane(bad):
                blame(totals, TARGET if any_lane(bad & t.bad_target) else PREDICTION, p.start + i)
                totals.bad_sample += first_lane(
                    bad & t.bad_target if totals.culprit == TARGET else bad)
                return

            if order >= 0:
                fetch_ahead(&p.next_z)
                fetch_ahead(&p.next_y)
                if weighted:
                    fetch_ahead(&p.next_weights)
                part = add_exactly(part, value)
                if p.losses:
                    store(p.losses + i, value)
            if order >= 1:
                store(p.grad + i, grad)
            if order == 2:
                store(p.hess + i, hess)
            i += LANES
        if order >= 0:
            add(total, sum_of_lanes(part))


cdef inline void specialise(ElementFormula formula, const Piece* p, Totals* totals) noexcept nogil:
    cdef bint weighted = p.weights != NULL
    if p.checking:
        sweep(formula, -1, weighted, p[0], &totals.loss, totals)
    elif p.hess:
        sweep(formula, 2, weighted, p[0], &totals.loss, totals)
    elif p.grad:
        sweep(formula, 1, weighted, p[0], &totals.loss, totals)
    else:
        sweep(formula, 0, weighted, p[0], &totals.loss, totals)


cdef inline Ahead next_piece(const Operand* x, Py_ssize_t start) noexcept nogil:
    if not x.data:
        return Ahead(<const char*>x, 0)
    return Ahead(locate(x, start).address + PIECE * x.strides[0], LANES * x.strides[0])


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
    p.weights = read_weights(&job.weight, start, count, scratch.weights, &totals.weight, totals)
    if job.formula.ignore_index == job.formula.ignore_index:
        p.weights = without_ignored(job, start, count, p.weights, scratch)
        add_column(&weight, p.weights, count)
        totals.weight = weight
    totals.denominator = totals.weight
    if totals.culprit or job.stage == WEIGH:
        return

    p.start, p.count, p.scale = start, count, job.scale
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
    p.next_z = next_piece(&job.prediction, start)
    p.next_y = next_piece(&job.target, start)
    p.next_weights = next_piece(&job.weight, start)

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
        sweep(binary_hit, 0, p.weights != NULL, p, &totals.hits, totals)


cdef void plan_elements(Job* job) noexcept nogil:
    job.plan.batch = PIECE
    job.plan.chunks = 1
    job.plan.scratch_bytes = sizeof(ElementScratch)
    job.plan.shared_bytes = 0


cdef void run_elements(const Job* job, Py_ssize_t start, Py_ssize_t stop, char* scratch,
                       Totals* totals) noexcept nogil:
    cdef Py_ssize_t count
    while start < stop and not totals.culprit:
        count = min(stop - start, PIECE)
        if count > 4 * LANES:
            count -= count % LANES  # only the ragged end needs staging
        run_piece(job, start, count, <ElementScratch*>scratch, totals)
        start += count
