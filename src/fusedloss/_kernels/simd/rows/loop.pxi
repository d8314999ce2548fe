# The row loop. It admits a batch of samples, hands the rows that count to the formula a panel at
# a time, and weighs and sums what comes back.

cdef extern from *:
    """
    static constexpr int BATCH = 16 * LANES;
    """
    enum:
        BATCH  # MAX_LINES·LANES

# One value for each sample of a batch.
cdef struct Batch:
    double staged_labels[BATCH]
    real staged_weights[BATCH]
    real label[BATCH]
    real weight[BATCH]
    real share[BATCH]
    real loss[BATCH]
    real hit[BATCH]


cdef void admit(Panel* p, Batch* batch) noexcept nogil:
    """Reads and checks weights and labels. A row that does not count gets weight 0 and label 0."""
    cdef const Job* job = p.job
    cdef Sum ignored = Sum(0, 0)
    cdef const real* weights = read_weights(&job.weight, p.start, p.count, batch.staged_weights,
                                            &ignored, p.totals)
    cdef Targets labels = Targets(NULL, NULL)
    cdef Ahead next_labels
    cdef Vec label = 0, weight
    cdef Mask bad
    cdef Py_ssize_t i = 0
    if job.target_kind == LABELS:
        labels = read_targets(&job.target, p.start, p.count, batch.staged_labels)
        next_labels = next_batch(&job.target, p.start, p.count)
    while i < p.count and not p.totals.culprit:
        weight = weight_or_one(weights, i)
        if job.target_kind == LABELS:
            fetch_ahead_wide(&next_labels)
            label = target_at(labels, i)
            weight = weight_at(weights, labels, i, job.formula.ignore_index)
            bad = ~((label >= 0) & (label < <real>job.classes)
                    & (minus_target(nearest_whole(label), labels, i) == 0)) & (weight != 0)
            if any_lane(bad):
                blame(p.totals, TARGET, p.start + i + first_lane(bad))
        store(batch.label + i, only(weight != 0, label))
        store(batch.weight + i, weight)
        i += LANES


# ---- Between a batch and its panels ----

cdef inline void deal(Panel* p, const real* values, Vec* field) noexcept nogil:
    cdef bint across = p.job.plan.across
    cdef int j
    for j in range(p.lines):
        if across:
            store(lane_of(across, field, sizeof(Row), j), load(values + j * LANES))
        else:
            lane_of(across, field, sizeof(Row), j)[0] = values[p.line[j].sample - p.start]


cdef inline void collect(const Panel* p, const Vec* field, real* values) noexcept nogil:
    cdef bint across = p.job.plan.across
    cdef int j
    for j in range(p.lines):
        if across:
            store(values + j * LANES, load(lane_of(across, field, sizeof(Row), j)))
        else:
            values[p.line[j].sample - p.start] = lane_of(across, field, sizeof(Row), j)[0]


cdef void run_panel(Panel* p, Batch* batch) noexcept nogil:
    cdef const Job* job = p.job
    cdef int g
    p.groups = groups_of(&job.plan, p.lines)
    p.has_top = p.picked = False
    for g in range(p.groups):
        p.rows[g].loss = p.rows[g].weight = p.rows[g].label = 0
        p.rows[g].gain = p.rows[g].label_weight = 1
    deal(p, batch.label, &p.rows.label)
    deal(p, batch.weight, &p.rows.weight)
    if job.class_weight and job.target_kind == LABELS:
        deal(p, batch.share, &p.rows.label_weight)
    if job.plan.chunks == 1:
        open_tile(p, 0, reads_predictions(job), reads_distributions(job) or job.stage >= COMPUTE)
    if not inspect(p):
        return
    if job.formula.weighs_mean and job.target_kind == DISTRIBUTIONS:
        collect(p, &p.rows.share, batch.share)
    if job.stage >= COMPUTE:
        row_formula(p)
        collect(p, &p.rows.loss, batch.loss)
    if job.stage == TALLY:
        rank(p, 1)
        collect(p, &p.rows.loss, batch.hit)


cdef void zero_row(const Panel* p, const Operand* x, Py_ssize_t sample) noexcept nogil:
    cdef double zero = 0
    cdef Py_ssize_t first = 0, stop = p.job.classes
    if not x.data:
        return
    if is_shared(p):
        first, stop = stop * p.team.rank // p.team.size, stop * (p.team.rank + 1) // p.team.size
    copy(Grid(<char*>&zero, 0, 0),
         Grid(locate(x, sample).address + first * x.class_stride, 0, x.class_stride), 1,
         stop - first, x.itemsize)


cdef void run_panels(Panel* p, Batch* batch) noexcept nogil:
    cdef const Plan* plan = &p.job.plan
    cdef int counted[BATCH]
    cdef int count = 0, done = 0, successor, i, j
    if plan.across:
        p.lines = (p.count + LANES - 1) // LANES
        for j in range(p.lines):
            p.line[j].sample = p.start + j * LANES
            p.line[j].onward = p.count
        run_panel(p, batch)
        return
    for i in range(p.count):
        counted[count] = i
        count += batch.weight[i] != 0
        if batch.weight[i] == 0 and p.job.stage == COMPUTE:
            zero_row(p, &p.job.grad, p.start + i)
            zero_row(p, &p.job.hess, p.start + i)
    while done < count and not p.totals.culprit:
        p.lines = min(plan.window, count - done)
        for j in range(p.lines):
            i = done + p.lines + j
            successor = counted[i] if i < count else p.count + i - count
            p.line[j].sample = p.start + counted[done + j]
            p.line[j].onward = successor - counted[done + j]
        run_panel(p, batch)
        done += p.lines


cdef void add_weighted(Sum* total, real* values, const real* weights,
                       Py_ssize_t count) noexcept nogil:
    """Multiplies the values by their weights, in place, and adds them to a total."""
    cdef Py_ssize_t i = 0
    while i < count:
        store(values + i, weigh(load(values + i), load(weights + i)))
        i += LANES
    add_column(total, values, count)


cdef void run_batch(Panel* p, Batch* batch) noexcept nogil:
    cdef const Job* job = p.job
    cdef Totals* totals = p.totals
    cdef Py_ssize_t i
    admit(p, batch)
    if totals.culprit:
        return
    if job.class_weight and job.target_kind == LABELS:
        for i in range(round_up(p.count, LANES)):
            batch.share[i] = (<const real*>job.class_weight)[<Py_ssize_t>batch.label[i]]
    if reads_predictions(job) or reads_distributions(job):
        run_panels(p, batch)
    if totals.culprit:
        return

    if may_skip(job):
        add_column(&totals.weight, batch.weight, p.count)
    else:
        add(&totals.weight, p.count)
    if job.formula.weighs_mean:
        add_weighted(&totals.denominator, batch.share, batch.weight, p.count)
    else:
        totals.denominator = totals.weight
    if job.stage >= COMPUTE:
        add_weighted(&totals.loss, batch.loss, batch.weight, p.count)
        if job.losses.data and not (is_shared(p) and p.team.rank):
            write_column(&job.losses, p.start, p.count, batch.loss)
    if job.stage == TALLY:
        add_weighted(&totals.hits, batch.hit, batch.weight, p.count)
        totals.count += count_nonzero(batch.weight, p.count)


cdef void run_rows(const Job* job, Py_ssize_t start, Py_ssize_t stop, char* scratch,
                   const Team* team, Totals* totals) noexcept nogil:
    cdef Panel p
    cdef Batch batch
    cdef Py_ssize_t size = job.plan.batch
    if not job.plan.across:
        size *= BATCH // size
    p.job, p.team, p.totals = job, team, totals
    furnish(&p, scratch)
    while start < stop and not totals.culprit:
        p.start, p.count = start, min(size, stop - start)
        run_batch(&p, &batch)
        start += size
