# The elementwise loop. It cuts a task into pieces, and stages what cannot be used where it lies.

cdef enum:
    LONG_INPUT = 16777216  # bytes; shorter input tends to come from a cache
    LONG_PIECE = 1048576  # bytes

cdef struct ElementScratch:
    double y[PIECE]
    real z[PIECE]
    real weights[PIECE]
    real prelude[PIECE]
    real losses[PIECE]
    real grad[PIECE]
    real hess[PIECE]


cdef const real* without_ignored(const Job* job, Py_ssize_t start, Py_ssize_t count,
                                 const real* weights, ElementScratch* scratch) noexcept nogil:
    cdef Targets y = read_targets(&job.target, start, count, scratch.y)
    cdef Py_ssize_t i = 0
    while i < count:
        store(scratch.weights + i, weight_at(weights, y, i, job.formula.ignore_index))
        i += LANES
    return scratch.weights


cdef inline void describe_piece(Piece* p, const Job* job, Py_ssize_t start,
                                Py_ssize_t count) noexcept nogil:
    p.start, p.count, p.scale, p.checking = start, count, job.scale, job.stage == CHECK
    p.is_long = count > PIECE
    p.weight_total = NULL
    memcpy(p.option, job.formula.option, sizeof(p.option))
    p.next_z = next_batch(&job.prediction, start, PIECE)
    p.next_y = next_batch(&job.target, start, PIECE)
    p.next_weights = next_batch(&job.weight, start, PIECE)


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

    describe_piece(&p, job, start, count)
    p.z, p.prelude = scratch.z, scratch.prelude
    if not p.checking or job.formula.on_probabilities:
        p.z = read_column(&job.prediction, start, count, scratch.z)
    p.y = Targets(p.z, NULL)
    if job.target_kind != NO_TARGET:
        p.y = read_targets(&job.target, start, count, scratch.y)
    p.losses = output_column(&job.losses, start, count, scratch.losses)
    p.grad = output_column(&job.grad, start, count, scratch.grad)
    p.hess = output_column(&job.hess, start, count, scratch.hess)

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
            sweep(binary_hit, True, False, ANYTHING, p, &totals.hits)
        else:
            sweep(binary_hit, True, False, NOTHING, p, &totals.hits)


cdef inline bint is_long_input(const Job* job) noexcept nogil:
    return job.samples * sizeof(real) >= LONG_INPUT and is_bound_by_memory(&job.formula)


cdef inline Terms no_terms(Sample s, const double* option) noexcept nogil:
    return terms(0, 0, 0)


cdef bint run_long_piece(const Job* job, Py_ssize_t start, Py_ssize_t count,
                         Totals* totals) noexcept nogil:
    """Declines if any array needs staging, or if input is bad: short pieces then find the culprit.
    Outputs may have been written by then, but a call in place has checked its input first."""
    cdef Totals sums = totals[0]
    cdef Piece p
    describe_piece(&p, job, start, count)
    p.z = own_column(&job.prediction, start, count)
    p.y = Targets(own_column(&job.target, start, count), NULL)
    if SINGLE:
        p.y.wide = <double*>in_place(&job.target, start, count, sizeof(double))
    p.weights = own_column(&job.weight, start, count)
    p.losses = own_column(&job.losses, start, count)
    p.grad, p.hess = own_column(&job.grad, start, count), own_column(&job.hess, start, count)
    if (not (p.z and (p.y.narrow or p.y.wide)) or job.weight.data and not p.weights
            or job.losses.data and not p.losses or job.grad.data and not p.grad
            or job.hess.data and not p.hess):
        return False

    if not p.weights:
        add(&sums.weight, count)
    elif not job.weighed:
        p.weight_total = &sums.weight
    if job.stage == COMPUTE:
        element_formula(&job.formula, &p, &sums)
    else:
        p.z, p.y = p.weights, Targets(p.weights, NULL)  # so that nothing else is fetched
        sweep(no_terms, True, False, WEIGHTS, p, &sums.loss)
    if sums.culprit or not sums.weight.high < INFINITY:
        return False
    sums.denominator = sums.weight
    totals[0] = sums
    return True


cdef void plan_elements(Job* job) noexcept nogil:
    job.plan.batch = LONG_PIECE // sizeof(real) if is_long_input(job) else PIECE
    job.plan.chunks = 1
    job.plan.scratch_bytes = sizeof(ElementScratch)
    job.plan.shared_bytes = 0


cdef void run_elements(const Job* job, Py_ssize_t start, Py_ssize_t stop, char* scratch,
                       Totals* totals) noexcept nogil:
    cdef Py_ssize_t count = (stop - start) // PIECE * PIECE
    if (count > PIECE and (job.stage == WEIGH or job.stage == COMPUTE) and is_long_input(job)
            and run_long_piece(job, start, count, totals)):
        start += count
    while start < stop and not totals.culprit:
        count = min(stop - start, PIECE)
        if count > 4 * LANES:
            count -= count % LANES  # only the ragged end needs staging
        run_piece(job, start, count, <ElementScratch*>scratch, totals)
        start += count
