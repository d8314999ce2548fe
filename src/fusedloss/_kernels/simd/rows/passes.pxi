# The passes that a row formula is made of. `fold` sums a term over each row's classes,
# `each_row` does a row's own arithmetic, and `differentiate` writes the derivatives.
# They hide the panel's shape, its chunks, and the threads that share long rows.

cdef inline void fold(Panel* p, Term term, int count, Rule rule, int reads) noexcept nogil:
    """Leaves in `p.sums` the sums, or maxima, of `count` terms over each row."""
    cdef Chunks chunks = own_chunks(p)
    while advance(p, &chunks, reads):
        fold_tile(p, term, count, rule, reads)
        absorb(p, &chunks, count, rule)
    conclude(p, &chunks, count, rule)


cdef inline void each_row(Panel* p, RowStep step) noexcept nogil:
    cdef Formula formula = p.job.formula
    cdef int g
    for g in range(p.groups):
        step(p.rows + g, p.sums + g, &formula)


cdef inline void store_slope(real* destination, Vec slope, const Row* row,
                             bint across) noexcept nogil:
    if across:  # only such lines hold rows that do not count
        store(destination, only(row.weight != 0, slope * row.gain))
    else:
        store(destination, slope * row.gain)


cdef inline void store_slopes(real* grad, real* hess, Py_ssize_t at, Slopes slopes, const Row* row,
                              bint across) noexcept nogil:
    if unlikely(hess != NULL):
        store_slope(hess + at, slopes.hess, row, across)
    store_slope(grad + at, slopes.grad, row, across)


cdef inline void write_lines(Panel* p, Slope slope, int reads, bint across) noexcept nogil:
    """Along a line, two vectors are dealt with apart: the ragged end, and the one with the label.
    Both overlap others, so they are read first and written last."""
    cdef Formula formula = p.job.formula
    cdef Walk w = walk(p, reads, across)
    cdef FetchPlan fetches = plan_fetches(p, reads)
    cdef Fetches ahead
    cdef Row row
    cdef Entry x
    cdef Slopes held[2]
    cdef Py_ssize_t places[2]
    cdef Py_ssize_t step, label
    cdef bint afresh = p.job.plan.chunks > 1  # such rows have left the cache since the last pass
    cdef real* grad
    cdef real* hess
    cdef int j, n
    x.row, x.formula = &row, &formula
    for j in range(p.lines):
        begin(p, &w, j, &row)
        ahead = fetches_for(p, &fetches, j)
        grad, hess = p.line[j].grad, p.line[j].hess if p.job.hess.data else NULL
        if not across:
            label = <Py_ssize_t>lane_of(across, &p.rows.label, sizeof(Row), j)[0] - w.first
            places[0], places[1] = last_vector(&w), max(0, min(label, last_vector(&w)))
        for n in range(0 if across else 2):
            enter_at(&w, places[n], &x)
            held[n] = slope(&x)
        x.index = indices_at(&w, 0)
        for step in range(w.steps):
            if unlikely(afresh):
                fetch(&ahead, reads)
            enter(&w, step, step * w.stride, &x, across)
            store_slopes(grad, hess, step * w.stride, slope(&x), &row, across)
            x.index = x.index + <real>(1 if across else LANES)
        for n in range(0 if across else 2):
            store_slopes(grad, hess, places[n], held[n], &row, across)


cdef inline void differentiate(Panel* p, Slope slope, int reads) noexcept nogil:
    """Writes the derivatives, if they are wanted. A row whose loss is NaN gets NaN throughout."""
    if not p.job.grad.data:
        return
    cdef Chunks chunks = own_chunks(p)
    cdef int g
    for g in range(p.groups):
        p.rows[g].gain = nan_where(is_nan(p.rows[g].loss),
                                   p.rows[g].gain * (p.rows[g].weight * p.job.scale))
    if is_shared(p):
        p.team.barrier()  # in place, no thread may write what another has yet to read
    while advance(p, &chunks, reads):
        if p.job.plan.across:
            write_lines(p, slope, reads | FETCH_GRAD | (FETCH_Z if reads & Z else 0), True)
        else:
            write_lines(p, slope, reads, False)
        close_outputs(p)


cdef inline Slopes slopes(Vec grad, Vec hess) noexcept nogil:
    cdef Slopes result
    result.grad, result.hess = grad, hess
    return result


cdef void pick(Panel* p) noexcept nogil:
    """Looks up each row's prediction at its label."""
    cdef const Job* job = p.job
    cdef bint across = job.plan.across
    cdef Bits offsets[MAX_LINES]
    cdef const real* z
    cdef real* picked
    cdef Py_ssize_t label
    cdef int j, lane
    p.picked = True
    if across and job.plan.chunks == 1:
        for j in range(p.lines):
            offsets[j] = bits(muladd(p.rows[j].label, <real>job.plan.pitch,
                                     lane_numbers() + FIRST_WHOLE)) - bits(FIRST_WHOLE)
        for j in range(p.lines):
            z, picked = p.line[j].z, <real*>&p.rows[j].picked
            for lane in range(LANES):
                picked[lane] = z[(<word*>&offsets[j])[lane]]
        return
    for j in range(p.lines):
        picked = lane_of(across, &p.rows.picked, sizeof(Row), j)
        for lane in range(min(LANES, p.start + p.count - p.line[j].sample) if across else 1):
            label = <Py_ssize_t>lane_of(across, &p.rows.label, sizeof(Row), j)[lane]
            if job.plan.chunks == 1:
                picked[lane] = p.line[j].z[label]
            else:
                gather(&job.prediction, Box(p.line[j].sample + lane, 1, label, 1),
                       Grid(<char*>(picked + lane), sizeof(real), sizeof(real)))
