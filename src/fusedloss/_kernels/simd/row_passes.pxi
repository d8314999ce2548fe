# The passes that a row formula is made of. `fold` sums a term over each row's classes,
# `each_row` does a row's own arithmetic, and `differentiate` writes the derivatives.
# They hide the panel's shape, its chunks, and the threads that share long rows.

# A vector of classes, and its place in their line.
cdef struct Entry:
    Vec z
    Vec t  # the target distribution, one-hot for a label; or the teacher's logit
    Vec index
    Mask is_label
    Vec weight  # of the class
    const Row* row
    const Formula* formula
    real* exp  # where exp((z − top)/T) is kept between passes, if it is
    real* teacher_exp

cdef struct Slopes:
    Vec grad, hess

cdef enum Rule:
    ADD, MAXIMUM, SOFTMAX

cdef enum Reads:
    Z = 1
    T = 2
    FETCH_AHEAD = 4  # for a formula's slowest pass, which has time to keep memory busy

ctypedef void (*Term)(const Entry*, Sums*) noexcept nogil
ctypedef void (*RowStep)(Row*, const Sums*, const Formula*) noexcept nogil
ctypedef Slopes (*Slope)(const Entry*) noexcept nogil

# A line, and how to step through it.
cdef struct Walk:
    Line line
    Py_ssize_t steps, stride, ragged  # `ragged` classes are left after the whole vectors
    Py_ssize_t first
    bint across, one_hot
    const real* class_weight
    real* exps
    real* teacher_exps


cdef inline Vec spread(const Panel* p, const Vec* field, int j) noexcept nogil:
    cdef const real* lanes = lane_of(p, field, sizeof(Row), j)
    if p.job.plan.across:
        return load(lanes)
    return lanes[0]


cdef inline void spread_softmax(const Panel* p, const Softmax* f, int j,
                                Softmax* out) noexcept nogil:
    out.top, out.rest = spread(p, &f.top, j), spread(p, &f.rest, j)
    out.inverse, out.log_sum = spread(p, &f.inverse, j), spread(p, &f.log_sum, j)


cdef inline Walk begin(const Panel* p, int j, Row* row) noexcept nogil:
    """Sets out on line j, with each lane of `row` describing the row that it is in."""
    cdef const Job* job = p.job
    cdef Walk w
    row.label, row.picked = spread(p, &p.rows.label, j), spread(p, &p.rows.picked, j)
    row.weight, row.gain = spread(p, &p.rows.weight, j), spread(p, &p.rows.gain, j)
    row.kept[0], row.kept[1] = spread(p, &p.rows.kept[0], j), spread(p, &p.rows.kept[1], j)
    row.kept[2], row.kept[3] = spread(p, &p.rows.kept[2], j), spread(p, &p.rows.kept[3], j)
    spread_softmax(p, &p.rows.model, j, &row.model)
    spread_softmax(p, &p.rows.teacher, j, &row.teacher)
    w.line, w.first, w.across = p.line[j], p.first, job.plan.across
    w.steps = p.width if w.across else p.width // LANES
    w.stride = job.plan.pitch if w.across else LANES
    w.ragged = 0 if w.across else p.width % LANES
    w.one_hot = not has_rows(job)
    w.class_weight = <const real*>job.class_weight
    w.exps = line_of(p, EXPS, j) if job.plan.chunks == 1 else NULL
    w.teacher_exps = line_of(p, TEACHER_EXPS, j)
    return w


cdef inline Vec indices_at(const Walk* w, Py_ssize_t offset) noexcept nogil:
    if w.across:
        return <real>w.first
    return lane_numbers() + <real>(w.first + offset)


cdef inline void enter(const Walk* w, Py_ssize_t step, Py_ssize_t at, Entry* x) noexcept nogil:
    """Loads the vector at offset `at`, whose indices x already has. Unused loads compile away."""
    x.z = load(w.line.z + at)
    x.is_label = x.index == x.row.label
    if w.one_hot:
        x.t = only(x.is_label, 1)
    else:
        x.t = load(w.line.target + at)
    x.weight = 1
    if w.class_weight and w.across:
        x.weight = w.class_weight[w.first + step]
    elif w.class_weight:
        x.weight = load(w.class_weight + w.first + at)
    x.exp = w.exps + at if w.exps else NULL
    x.teacher_exp = w.teacher_exps + at if w.teacher_exps else NULL


cdef inline Py_ssize_t enter_ragged(const Walk* w, Entry* x) noexcept nogil:
    """Loads the line's last LANES classes, which overlap its last whole vector."""
    cdef Py_ssize_t at = (w.steps - 1) * LANES + w.ragged
    x.index = indices_at(w, at)
    enter(w, 0, at, x)
    return at


# ---- Folding a tile ----

cdef inline void accumulate(Vec* total, Vec term, Rule rule) noexcept nogil:
    total[0] = total[0] + term if rule == ADD else vmax(term, total[0])


cdef inline void fill(Sums* sums, Vec value) noexcept nogil:
    sums.of[0] = sums.of[1] = sums.of[2] = sums.of[3] = value


cdef inline void accumulate_all(Sums* total, const Sums* term, int count, Rule rule) noexcept nogil:
    cdef int n
    for n in range(count):
        accumulate(&total.of[n], term.of[n], rule)


cdef inline void flush(Vec* total, Vec* error, Vec part) noexcept nogil:
    cdef Vec high = total[0] + part, kept = high - total[0]
    error[0] = error[0] + ((total[0] - (high - kept)) + (part - kept))
    total[0] = high


cdef inline void fold_tile(Panel* p, Term term, int count, Rule rule, int reads) noexcept nogil:
    cdef Formula formula = p.job.formula
    cdef Vec neutral = 0 if rule == ADD else -INFINITY, increment
    cdef Sums terms, part, total, error
    cdef Row row
    cdef Entry x
    cdef Walk w
    cdef Ahead next_z, next_target
    cdef Py_ssize_t step, stop, at
    cdef real* result
    cdef int j, n
    x.row, x.formula = &row, &formula
    for j in range(p.lines):
        w = begin(p, j, &row)
        if reads & FETCH_AHEAD:
            next_z = next_target = next_tile(p, &p.job.prediction, j)
            if not w.one_hot:
                next_target = next_tile(p, &p.job.target, j)
        fill(&part, neutral)
        if w.ragged:
            enter_ragged(&w, &x)
            term(&x, &terms)
            for n in range(count):
                part.of[n] = where(lane_numbers() < <real>(LANES - w.ragged), neutral, terms.of[n])
        fill(&total, 0)
        fill(&error, 0)
        x.index = indices_at(&w, 0)
        increment = <real>(1 if w.across else LANES)
        step = at = 0
        while True:
            stop = min(step + FLUSH, w.steps) if rule == ADD else w.steps
            while step < stop:
                if reads & FETCH_AHEAD:
                    fetch_ahead(&next_z)
                    if not w.one_hot:
                        fetch_ahead(&next_target)
                enter(&w, step, at, &x)
                term(&x, &terms)
                accumulate_all(&part, &terms, count, rule)
                x.index = x.index + increment
                at += w.stride
                step += 1
            if step == w.steps:
                break
            for n in range(count):
                flush(&total.of[n], &error.of[n], part.of[n])
            fill(&part, 0)
        for n in range(count):
            if rule == ADD and w.steps > FLUSH:
                # An infinite sum leaves NaN as its rounding error.
                part.of[n] = total.of[n] + (part.of[n] + unless(is_nan(error.of[n]), error.of[n]))
            result = lane_of(p, &p.sums.of[n], sizeof(Sums), j)
            if w.across:
                store(result, part.of[n])
            else:
                result[0] = sum_of_lanes(part.of[n]) if rule == ADD else max_of_lanes(part.of[n])


# ---- Folding long rows ----
# Chunks' results are merged pairwise, in a tree that depends on their number alone. Its subtrees,
# called spans, can go to different threads without changing a bit of the result.

cdef struct Chunks:
    Py_ssize_t next, stop, span
    Py_ssize_t merged  # results on the stack are the binary digits of this
    int depth


cdef inline bint is_shared(const Panel* p) noexcept nogil:
    return p.team != NULL and p.job.plan.chunks > 1


cdef Chunks own_chunks(const Panel* p) noexcept nogil:
    cdef Py_ssize_t chunks = p.job.plan.chunks, span = 1, spans
    if not is_shared(p):
        return Chunks(0, chunks, chunks, 0, 0)
    while span * MAX_SPANS < chunks:
        span *= 2
    spans = (chunks + span - 1) // span
    return Chunks(spans * p.team.rank // p.team.size * span,
                  min(spans * (p.team.rank + 1) // p.team.size * span, chunks), span, 0, 0)


cdef inline bint advance(Panel* p, Chunks* chunks, int reads) noexcept nogil:
    if chunks.next >= chunks.stop:
        return False
    if p.job.plan.chunks > 1:
        open_tile(p, chunks.next, reads & Z, reads & T)
    chunks.next += 1
    return True


cdef inline Vec below(Vec z, Vec top, const Formula* formula) noexcept nogil:
    """(z − top)/T, which is 0 for an infinite top too."""
    return unless(z == top, z - top) * formula.sharpness


cdef inline void merge_softmax(Sums* a, const Sums* b, const Formula* formula) noexcept nogil:
    """The sums are (rest, ties, top)."""
    cdef Mask first = a.of[2] >= b.of[2]
    cdef Vec top = vmax(a.of[2], b.of[2])
    cdef Vec ratio = decay(below(vmin(a.of[2], b.of[2]), top, formula)).value
    a.of[0] = muladd(1 + where(first, b.of[0], a.of[0]), ratio, where(first, a.of[0], b.of[0]))
    a.of[1] = only(first, a.of[1]) + only(b.of[2] == top, b.of[1])
    a.of[2] = top


cdef void merge_top_two(Panel* p, Chunks* chunks, int count, Rule rule) noexcept nogil:
    chunks.depth -= 1
    cdef Sums* later = p.stack + chunks.depth * p.groups
    cdef int g
    for g in range(p.groups):
        if rule == SOFTMAX:
            merge_softmax(later - p.groups + g, later + g, &p.job.formula)
        else:
            accumulate_all(later - p.groups + g, later + g, count, rule)


cdef void push(Panel* p, Chunks* chunks, const Sums* sums, int count, Rule rule) noexcept nogil:
    cdef Py_ssize_t carries = chunks.merged
    memcpy(p.stack + chunks.depth * p.groups, sums, p.groups * sizeof(Sums))
    chunks.depth += 1
    chunks.merged += 1
    while carries & 1:
        merge_top_two(p, chunks, count, rule)
        carries >>= 1


cdef void collapse(Panel* p, Chunks* chunks, Sums* out, int count, Rule rule) noexcept nogil:
    while chunks.depth > 1:
        merge_top_two(p, chunks, count, rule)
    memcpy(out, p.stack, p.groups * sizeof(Sums))
    chunks.depth = chunks.merged = 0


cdef inline Sums* span_sums(const Panel* p, Py_ssize_t span) noexcept nogil:
    return <Sums*>p.team.shared + span * p.groups


cdef inline void absorb(Panel* p, Chunks* chunks, int count, Rule rule) noexcept nogil:
    """Takes in the tile's sums."""
    if p.job.plan.chunks == 1:
        return
    push(p, chunks, p.sums, count, rule)
    if chunks.next % chunks.span == 0 or chunks.next == chunks.stop:
        collapse(p, chunks,
                 span_sums(p, (chunks.next - 1) // chunks.span) if is_shared(p) else p.sums,
                 count, rule)


cdef inline void conclude(Panel* p, Chunks* chunks, int count, Rule rule) noexcept nogil:
    """Leaves every thread with the whole rows' sums."""
    cdef Py_ssize_t span
    if is_shared(p):
        p.team.barrier()
        for span in range((p.job.plan.chunks + chunks.span - 1) // chunks.span):
            push(p, chunks, span_sums(p, span), count, rule)
        collapse(p, chunks, p.sums, count, rule)
        p.team.barrier()


# ---- The passes ----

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


cdef inline void store_slopes(const Walk* w, Py_ssize_t at, const Row* row,
                              Slopes slopes) noexcept nogil:
    store(w.line.grad + at, only(row.weight != 0, slopes.grad * row.gain))
    if w.line.hess:
        store(w.line.hess + at, only(row.weight != 0, slopes.hess * row.gain))


cdef inline void differentiate(Panel* p, Slope slope, int reads) noexcept nogil:
    """Writes the derivatives, if they are wanted. A row whose loss is NaN gets NaN throughout."""
    if not p.job.grad.data:
        return
    cdef Formula formula = p.job.formula
    cdef Chunks chunks = own_chunks(p)
    cdef Row row
    cdef Entry x
    cdef Walk w
    cdef Slopes last
    cdef Vec increment
    cdef Py_ssize_t step, last_at = 0
    cdef int j
    for j in range(p.groups):
        p.rows[j].gain = nan_where(is_nan(p.rows[j].loss),
                                   p.rows[j].gain * (p.rows[j].weight * p.job.scale))
    if is_shared(p):
        p.team.barrier()  # in place, no thread may write what another has yet to read
    x.row, x.formula = &row, &formula
    last.grad = last.hess = 0
    while advance(p, &chunks, reads):
        open_outputs(p)
        for j in range(p.lines):
            w = begin(p, j, &row)
            if w.ragged:  # read before the last whole vector overwrites part of it
                last_at = enter_ragged(&w, &x)
                last = slope(&x)
            x.index = indices_at(&w, 0)
            increment = <real>(1 if w.across else LANES)
            for step in range(w.steps):
                enter(&w, step, step * w.stride, &x)
                store_slopes(&w, step * w.stride, &row, slope(&x))
                x.index = x.index + increment
            if w.ragged:
                store_slopes(&w, last_at, &row, last)
        close_outputs(p)


cdef inline Slopes slopes(Vec grad, Vec hess) noexcept nogil:
    cdef Slopes result
    result.grad, result.hess = grad, hess
    return result


cdef void pick(Panel* p) noexcept nogil:
    """Looks up each row's prediction at its label."""
    cdef const Job* job = p.job
    cdef int lanes = LANES if job.plan.across else 1, j, lane
    cdef Py_ssize_t pitch = job.plan.pitch if job.plan.across else 1
    cdef const real* label
    cdef const real* z
    cdef real* picked
    for j in range(p.lines):
        label = lane_of(p, &p.rows.label, sizeof(Row), j)
        picked = lane_of(p, &p.rows.picked, sizeof(Row), j)
        z = p.line[j].z
        if job.plan.chunks == 1:
            for lane in range(lanes):
                picked[lane] = z[<Py_ssize_t>label[lane] * pitch + lane]
        else:
            for lane in range(min(lanes, p.start + p.count - p.line[j].sample)):
                gather(&job.prediction, Box(p.line[j].sample + lane, 1, <Py_ssize_t>label[lane], 1),
                       Grid(<char*>(picked + lane), sizeof(real), sizeof(real)))
