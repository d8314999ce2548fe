# The row loop. It reads a batch's labels and weights, hands the rows that count to the formula a
# panel at a time, and weighs and sums what comes back.

from ...job cimport (
    CHECK, COMPUTE, COUNTED_WEIGHT, DENOMINATOR, DISTRIBUTIONS, FLOAT16, GRAD, HESS, HIT, INT64,
    LABELS, LOSS, ON_PROBABILITIES, OPERANDS, TALLY, TARGET, VALUES, WEIGHT, Formula, Job, Loop,
    Operand, has, has_target_rows, has_trait, has_weighted_mean, has_weights, parts, round_up,
)
from ...totals cimport Compensated, Totals, add, refuse, value_of
from ..column cimport (
    Column, add_column, add_spread, count_nonzero, minus, value_at, weigh, weight_or_one,
)
from ..math cimport first_true_lane, nearest_whole
from ..prefetch cimport Ahead, fetch_ahead_wide
from ..staging.boxes cimport Box, locate, scatter
from ..staging.columns cimport (
    Span, ahead_of, check_weights, effective_weights, read_weights, read_wide_column, write_column,
)
from ..staging.copying cimport Grid
from ..vec cimport LANES, Mask, Vec, any_lane, keep_if, load, real, store, where
from .bridge cimport Bridge, release
from .panel cimport BATCH, UNKNOWN, Batch, Panel
from .plan cimport Scratch, caches_in_grad, rows_in_line, streams_grad
from .tiles cimport (
    checks_target_first, close_tile, divide_scratch, lines_ahead, open_tile, plan_fetches,
    run_long_line,
)


cdef inline void read_batch(const Job* job, Batch* batch, Totals* totals) noexcept nogil:
    """Reads and checks weights and labels. A row that does not count gets weight 0 and label 0."""
    cdef const Operand* target = &job.operand[<int>TARGET]
    cdef Span span = Span(batch.start, batch.count)
    cdef Compensated unused = Compensated(0, 0)
    cdef bint exact = True, has_labels = job.target_kind == LABELS
    cdef const real* weights = read_weights(job, span, batch.staged_weights)
    if has(job, WEIGHT):
        check_weights(weights, span, &unused, totals)
    cdef Column labels = Column(NULL, NULL)
    cdef Ahead next_labels
    if job.target_kind & (LABELS | VALUES):
        labels = batch.targets = read_wide_column(target, span, batch.staged_targets, &exact)
        next_labels = ahead_of(target, span.start, span.count)
    weights = effective_weights(job, span, weights, labels, batch.staged_weights)

    cdef Vec label = 0, weight, classes = <real>job.classes
    cdef Mask bad
    cdef Py_ssize_t i = 0
    cdef bint may_be_fractions = has_labels and target.format >= FLOAT16
    while i < span.count:
        weight = weight_or_one(weights, i)
        if has_labels:
            fetch_ahead_wide(&next_labels)
            label = value_at(labels, i)
            bad = ~((label >= 0) & (label < classes))
            if may_be_fractions:
                bad = bad | (minus(nearest_whole(label), labels, i) != 0)
            if weights:
                bad, label = bad & (weight != 0), keep_if(weight != 0, label)
            if any_lane(bad):
                refuse(totals, TARGET, span.start + i + first_true_lane(bad))
                return
        store(batch.label + i, label)
        store(batch.weight + i, weight)
        i += LANES


cdef inline void zero_derivatives(const Job* job, Py_ssize_t start,
                                  Py_ssize_t count) noexcept nogil:
    cdef real zero = 0
    cdef int role
    for role in range(GRAD, HESS + 1):
        if count > 0 and has(job, role):
            scatter(&job.operand[role], Box(start, count, 0, job.classes), Grid(<char*>&zero, 0, 0))


cdef inline int find_lines(const Panel* p) noexcept nogil:
    """Lists the lines with a row that counts, and disposes of the others."""
    cdef const Job* job = p.job
    cdef Batch* batch = p.batch
    cdef int rows = rows_in_line(&job.plan), lines = 0, i = 0, done = 0, role, j
    cdef int lead = lines_ahead(job)
    cdef bint transposed = job.plan.transposed, may_skip = has_weights(job)
    while i < batch.count:
        if not may_skip or (any_lane(load(batch.weight + i) != 0) if transposed
                            else batch.weight[i] != 0):
            if done < i:
                zero_derivatives(job, batch.start + done, i - done)
            batch.place[lines], done = i, i + rows
            lines += 1
        i += rows
    zero_derivatives(job, batch.start + done, batch.count - done)
    for j in range(lead):
        batch.place[lines + j] = i + j * rows
    for role in range(HESS + 1):
        if has(job, role) and (role != TARGET or has_target_rows(job)):
            find_addresses(&job.operand[role], batch, lines + lead, batch.address[role])
    return lines


cdef inline void find_addresses(const Operand* x, const Batch* batch, int lines,
                                char** addresses) noexcept nogil:
    cdef Py_ssize_t stride = x.strides[0], j
    cdef size_t first = <size_t>x.data + batch.start * stride
    if x.ndim == 1:
        for j in range(lines):
            addresses[j] = <char*>(first + batch.place[j] * stride)
    else:
        for j in range(lines):
            addresses[j] = locate(x, batch.start + batch.place[j]).address


cdef inline void run_step(Loop loop, int result, bint fetches, Panel* p,
                          char* scratch) noexcept nogil:
    if p.totals.is_refused:
        return
    p.result = result
    if fetches != p.fetches:
        p.fetches = fetches
        plan_fetches(p, fetches)
    if p.job.plan.tiles > 1:
        run_long_line(loop, p, scratch)
    else:
        loop(p)


cdef inline void run_panel(Panel* p, char* scratch) noexcept nogil:
    cdef const Job* job = p.job
    cdef const Formula* formula = job.formula
    cdef bint is_one_tile = job.plan.tiles == 1
    if is_one_tile:
        open_tile(p, 0)
    if checks_target_first(job):
        run_step(formula.check_target, DENOMINATOR, job.stage < COMPUTE, p, scratch)
    if job.stage == CHECK and has_trait(job, ON_PROBABILITIES):
        run_step(formula.check_prediction, LOSS, True, p, scratch)
    if job.stage >= COMPUTE:
        run_step(formula.run, LOSS, True, p, scratch)
        if is_one_tile:
            close_tile(p)
    if job.counts_hits:
        run_step(formula.hit, HIT, False, p, scratch)


cdef inline bint reads_rows(const Job* job) noexcept nogil:
    return (job.stage >= COMPUTE or job.stage == CHECK and has_trait(job, ON_PROBABILITIES)
            or job.target_kind == DISTRIBUTIONS and (job.stage == CHECK or has_weighted_mean(job)))


cdef inline double weighted_sum(const Job* job, Batch* batch, int output) noexcept nogil:
    """Multiplies an output by the weights, in place, and adds it up."""
    cdef Compensated total = Compensated(0, 0)
    cdef real* values = batch.output[output]
    cdef Py_ssize_t i = 0, count = batch.count
    while i < count and (has_weights(job) or count % LANES):
        store(values + i, weigh(load(values + i), load(batch.weight + i)))
        i += LANES
    add_column(&total, values, count)
    return value_of(total)


cdef inline void write_statistics(const Job* job, Batch* batch) noexcept nogil:
    """These are not weighted. A row that does not count gets 0, or −1 in an integer."""
    cdef int role
    cdef Py_ssize_t i
    cdef real* values
    cdef Vec blank
    for role in range(HIT, OPERANDS):
        if has(job, role):
            values, blank = batch.output[role], -1 if job.operand[role].format == INT64 else 0
            for i in range(parts(batch.count, LANES) if has_weights(job) else 0):
                store(values + i * LANES,
                      where(load(batch.weight + i * LANES) != 0, load(values + i * LANES), blank))
            write_column(&job.operand[role], Span(batch.start, batch.count), values)


cdef inline void finish_batch(const Job* job, Batch* batch, Totals* totals) noexcept nogil:
    cdef Span span = Span(batch.start, batch.count)
    cdef Compensated weight = Compensated(span.count, 0)
    cdef const real* denominators = batch.weight
    if has_weights(job):
        weight.high = 0
        add_column(&weight, batch.weight, span.count)
    cdef double denominator = value_of(weight), loss
    if has_weighted_mean(job):
        denominator = weighted_sum(job, batch, DENOMINATOR)
        denominators = batch.output[<int>DENOMINATOR]
    add(&totals.weight, value_of(weight))
    add(&totals.denominator, denominator)
    if job.stage < COMPUTE:
        return
    loss = weighted_sum(job, batch, LOSS)
    add(&totals.loss, loss)
    write_column(&job.operand[<int>LOSS], span, batch.output[<int>LOSS])
    write_column(&job.operand[<int>DENOMINATOR], span, denominators)
    write_column(&job.operand[<int>COUNTED_WEIGHT], span, batch.weight)
    write_statistics(job, batch)
    if job.counts_hits:
        add(&totals.hits, weighted_sum(job, batch, HIT))
    if job.stage == TALLY:
        totals.count += count_nonzero(batch.weight, span.count)
        add_spread(&totals.moments, batch.output[<int>LOSS], denominators, span.count,
                   loss / denominator)


cdef inline void run_batch(Panel* p, char* scratch) noexcept nogil:
    cdef const Job* job = p.job
    cdef Batch* batch = p.batch
    cdef const real* class_weight = <const real*>job.class_weight
    cdef Py_ssize_t i, lanes = round_up(batch.count, LANES)
    read_batch(job, batch, p.totals)
    if p.totals.is_refused:
        return
    for i in range(lanes if class_weight and job.target_kind == LABELS else 0):
        batch.output[<int>DENOMINATOR][i] = class_weight[<Py_ssize_t>batch.label[i]]
    for i in range(lanes if job.counts_hits else 0):
        batch.output[<int>HIT][i] = UNKNOWN
    cdef int lines = find_lines(p) if reads_rows(job) else 0
    p.first_line = 0
    while p.first_line < lines and not p.totals.is_refused:
        p.lines = min(job.plan.lines, lines - p.first_line)
        p.ends_batch = p.first_line + p.lines == lines
        run_panel(p, scratch)
        p.first_line += p.lines
    if not p.totals.is_refused:
        finish_batch(job, batch, p.totals)


cdef inline void run_rows(const Job* job, Py_ssize_t start, Py_ssize_t stop, char* scratch,
                          Totals* totals) noexcept nogil:
    cdef Panel p
    cdef Bridge bridge
    cdef Py_ssize_t size = BATCH // job.plan.batch * job.plan.batch
    p.job, p.totals, p.batch = job, totals, &(<Scratch*>scratch).batch
    p.replay = NULL
    p.batch.was_far = False
    p.caches_in_grad = caches_in_grad(job)
    p.bridge = NULL
    bridge.start = bridge.end = NULL
    if streams_grad(job):
        p.bridge = &bridge
    divide_scratch(&p, scratch)
    p.first, p.width, p.fetches = 0, job.plan.tile, True
    plan_fetches(&p, True)
    while start < stop and not totals.is_refused:
        p.batch.start, p.batch.count = start, min(size, stop - start)
        run_batch(&p, scratch)
        start += size
    release(&bridge)
