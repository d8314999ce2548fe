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
    bint kept  # whether exp((z − top)/T) is kept between passes, at these addresses
    real* exp
    real* teacher_exp

cdef struct Slopes:
    Vec grad, hess

cdef enum Rule:
    ADD, MAXIMUM
    ADD_BUT_ONE  # for terms in [0, 1] that reach 1: leaves one 1 out, so the others keep their digits
    SOFTMAX  # merges two softmaxes

cdef enum Reads:
    Z = 1
    T = 2
    # A slow pass has time to keep memory busy with the next tile, or with this one's gradient.
    FETCH_Z = 4
    FETCH_T = 8
    FETCH_GRAD = 16

ctypedef void (*Term)(const Entry*, Sums*) noexcept nogil
ctypedef void (*RowStep)(Row*, const Sums*, const Formula*) noexcept nogil
ctypedef Slopes (*Slope)(const Entry*) noexcept nogil

# How to step through a tile's lines.
cdef struct Walk:
    Py_ssize_t steps, stride, ragged  # `ragged` classes are left after the whole vectors
    Py_ssize_t first
    bint across, one_hot, kept
    const real* class_weight
    const real* z  # of the current line
    const real* target
    real* exps
    real* teacher_exps


cdef inline Walk walk(const Panel* p, bint across) noexcept nogil:
    """`across` is a constant, so that each shape gets a loop of its own."""
    cdef const Job* job = p.job
    cdef Walk w
    w.first, w.across = p.first, across
    w.steps = p.width if across else <size_t>p.width // LANES
    w.stride = job.plan.pitch if across else LANES
    w.ragged = 0 if across else <size_t>p.width % LANES
    w.one_hot = not has_rows(job)
    w.kept = job.plan.chunks == 1 and needs(job, EXPS)
    w.class_weight = <const real*>job.class_weight
    return w


cdef inline Vec spread(bint across, const Vec* field, int j) noexcept nogil:
    cdef const real* lanes = lane_of(across, field, sizeof(Row), j)
    if across:
        return load(lanes)
    return lanes[0]


cdef inline void spread_softmax(bint across, const Softmax* f, int j, Softmax* out) noexcept nogil:
    out.top, out.rest = spread(across, &f.top, j), spread(across, &f.rest, j)
    out.inverse, out.log_sum = spread(across, &f.inverse, j), spread(across, &f.log_sum, j)


cdef inline void begin(const Panel* p, Walk* w, int j, Row* row) noexcept nogil:
    """Sets out on line j, with each lane of `row` describing the row that it is in."""
    cdef const Row* rows = p.rows
    cdef bint across = w.across
    cdef Py_ssize_t offset = j * (LANES if across else p.job.plan.pitch)
    row.label, row.picked = spread(across, &rows.label, j), spread(across, &rows.picked, j)
    row.weight, row.gain = spread(across, &rows.weight, j), spread(across, &rows.gain, j)
    row.kept[0], row.kept[1] = spread(across, &rows.kept[0], j), spread(across, &rows.kept[1], j)
    row.kept[2], row.kept[3] = spread(across, &rows.kept[2], j), spread(across, &rows.kept[3], j)
    spread_softmax(across, &rows.model, j, &row.model)
    spread_softmax(across, &rows.teacher, j, &row.teacher)
    w.z, w.target = p.line[j].z, p.line[j].target
    # The line stands in for a buffer that is not there, since C++ forbids an offset from NULL.
    w.exps = p.buffer[<int>EXPS] + offset if w.kept else <real*>w.z
    w.teacher_exps = p.buffer[<int>TEACHER_EXPS] + offset if needs(p.job, TEACHER_EXPS) else w.exps


cdef inline Vec indices_at(const Walk* w, Py_ssize_t offset) noexcept nogil:
    if w.across:
        return <real>w.first
    return lane_numbers() + <real>(w.first + offset)


cdef inline void enter(const Walk* w, Py_ssize_t step, Py_ssize_t at, Entry* x) noexcept nogil:
    """Loads the vector at offset `at`, whose indices x already has. Unused loads compile away."""
    x.z = load(w.z + at)
    x.is_label = x.index == x.row.label
    if w.one_hot:
        x.t = only(x.is_label, 1)
    else:
        x.t = load(w.target + at)
    if not w.class_weight:
        x.weight = 1
    elif w.across:
        x.weight = w.class_weight[w.first + step]
    else:
        x.weight = load(w.class_weight + w.first + at)
    x.kept, x.exp, x.teacher_exp = w.kept, w.exps + at, w.teacher_exps + at


cdef inline Py_ssize_t enter_ragged(const Walk* w, Entry* x) noexcept nogil:
    """Loads the line's last LANES classes, which overlap its last whole vector."""
    cdef Py_ssize_t at = (w.steps - 1) * LANES + w.ragged
    x.index = indices_at(w, at)
    enter(w, 0, at, x)
    return at


# ---- Folding a tile ----

cdef inline void fill(Sums* sums, Vec value) noexcept nogil:
    sums.of[0] = sums.of[1] = sums.of[2] = sums.of[3] = value


cdef inline void accumulate(Sums* total, const Sums* terms, int count, Rule rule) noexcept nogil:
    cdef int n
    if rule == ADD_BUT_ONE:  # each lane holds back its largest term, in the second place
        total.of[0] = total.of[0] + vmin(total.of[1], terms.of[0])
        total.of[1] = vmax(terms.of[0], total.of[1])
        return
    for n in range(count):
        total.of[n] = total.of[n] + terms.of[n] if rule == ADD else vmax(terms.of[n], total.of[n])


cdef inline void flush(Vec* total, Vec* error, Vec* part, bint first) noexcept nogil:
    cdef Vec high, kept
    if first:
        total[0], error[0] = part[0], 0
    else:
        high = total[0] + part[0]
        kept = high - total[0]
        error[0] = error[0] + ((total[0] - (high - kept)) + (part[0] - kept))
        total[0] = high
    part[0] = 0


cdef inline real join_lanes(const Sums* sums, int n, Rule rule) noexcept nogil:
    cdef Mask whole
    if rule == ADD_BUT_ONE:
        whole = sums.of[1] == 1
        return sum_of_lanes(sums.of[0] + unless(whole, sums.of[1])) + (count_lanes(whole) - 1)
    return sum_of_lanes(sums.of[n]) if rule == ADD else max_of_lanes(sums.of[n])


cdef inline void fold_lines(Panel* p, Term term, int count, Rule rule, int reads,
                            bint across) noexcept nogil:
    cdef Formula formula = p.job.formula
    cdef Walk w = walk(p, across)
    cdef Vec neutral = -INFINITY if rule == MAXIMUM else 0
    cdef Mask overlap = lane_numbers() < <real>(LANES - w.ragged)
    cdef Sums terms, part, total, error
    cdef Row row
    cdef Entry x
    cdef Ahead next_z, other
    cdef bint to_target = reads & FETCH_T and not w.one_hot
    cdef bint to_other = to_target or reads & FETCH_GRAD and p.job.grad.data != NULL
    cdef Py_ssize_t step, stop, at
    cdef real* result
    cdef int j, n
    x.row, x.formula = &row, &formula
    for j in range(p.lines):
        begin(p, &w, j, &row)
        if reads & FETCH_Z:
            next_z = ahead_of(p, &p.job.prediction, True, j)
        other = Ahead(<const char*>p, 0)
        if to_other:
            other = ahead_of(p, &p.job.target if to_target else &p.job.grad, to_target, j)
        fill(&part, neutral)
        if w.ragged:
            enter_ragged(&w, &x)
            term(&x, &terms)
            for n in range(count):
                terms.of[n] = where(overlap, neutral, terms.of[n])
            accumulate(&part, &terms, count, rule)
        x.index = indices_at(&w, 0)
        step = at = 0
        while True:
            stop = w.steps if rule == MAXIMUM else min(step + FLUSH, w.steps)
            while step < stop:
                if reads & FETCH_Z:
                    fetch_ahead(&next_z)
                if reads & (FETCH_T | FETCH_GRAD):
                    fetch_ahead(&other)
                enter(&w, step, at, &x)
                term(&x, &terms)
                accumulate(&part, &terms, count, rule)
                x.index = x.index + <real>(1 if across else LANES)
                at += w.stride
                step += 1
            if step == w.steps:
                break
            for n in range(count):
                flush(&total.of[n], &error.of[n], &part.of[n], step == FLUSH)
        for n in range(count):
            if rule != MAXIMUM and w.steps > FLUSH:
                # An infinite sum leaves NaN as its rounding error.
                part.of[n] = total.of[n] + (part.of[n] + unless(is_nan(error.of[n]), error.of[n]))
            result = lane_of(across, &p.sums.of[n], sizeof(Sums), j)
            if across:
                store(result, part.of[n])
            else:
                result[0] = join_lanes(&part, n, rule)


cdef inline void fold_tile(Panel* p, Term term, int count, Rule rule, int reads) noexcept nogil:
    if p.job.plan.across:
        fold_lines(p, term, count, rule, reads, True)
    else:
        fold_lines(p, term, count, rule, reads, False)


# ---- Folding long rows ----
# Chunks' results are merged pairwise, in a tree that depends on their number alone. Its subtrees,
# called spans, can go to different threads without changing a bit of the result.

cdef struct Chunks:
    Py_ssize_t next, stop, span
    Py_ssize_t merged  # results on the stack are the binary digits of this
    int depth


cdef inline bint is_shared(const Panel* p) noexcept nogil:
    return p.team != NULL and p.job.plan.chunks > 1


cdef inline Chunks own_chunks(const Panel* p) noexcept nogil:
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
    """The sums are (rest, top)."""
    cdef Mask first = a.of[1] >= b.of[1]
    cdef Vec top = vmax(a.of[1], b.of[1])
    cdef Vec ratio = decay(below(vmin(a.of[1], b.of[1]), top, formula))
    a.of[0] = muladd(1 + where(first, b.of[0], a.of[0]), ratio, where(first, a.of[0], b.of[0]))
    a.of[1] = top


cdef void merge_top_two(Panel* p, Chunks* chunks, int count, Rule rule) noexcept nogil:
    chunks.depth -= 1
    cdef Sums* later = p.stack + chunks.depth * p.groups
    cdef int g
    for g in range(p.groups):
        if rule == SOFTMAX:
            merge_softmax(later - p.groups + g, later + g, &p.job.formula)
        else:
            accumulate(later - p.groups + g, later + g, count, rule)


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


cdef inline void store_slope(real* destination, Vec slope, const Row* row,
                             bint across) noexcept nogil:
    if across:  # only such lines hold rows that do not count
        store(destination, only(row.weight != 0, slope * row.gain))
    else:
        store(destination, slope * row.gain)


cdef inline void write_lines(Panel* p, Slope slope, bint across) noexcept nogil:
    cdef Formula formula = p.job.formula
    cdef Walk w = walk(p, across)
    cdef Row row
    cdef Entry x
    cdef Slopes current, last
    cdef Py_ssize_t step, last_at = 0
    cdef real* grad
    cdef real* hess
    cdef int j
    x.row, x.formula = &row, &formula
    for j in range(p.lines):
        begin(p, &w, j, &row)
        grad, hess = p.line[j].grad, p.line[j].hess
        if w.ragged:  # read before the last whole vector overwrites part of it
            last_at = enter_ragged(&w, &x)
            last = slope(&x)
        x.index = indices_at(&w, 0)
        for step in range(w.steps):
            enter(&w, step, step * w.stride, &x)
            current = slope(&x)
            if hess:
                store_slope(hess + step * w.stride, current.hess, &row, across)
            store_slope(grad + step * w.stride, current.grad, &row, across)
            x.index = x.index + <real>(1 if across else LANES)
        if w.ragged:
            if hess:
                store_slope(hess + last_at, last.hess, &row, across)
            store_slope(grad + last_at, last.grad, &row, across)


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
        open_outputs(p)
        if p.job.plan.across:
            write_lines(p, slope, True)
        else:
            write_lines(p, slope, False)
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
