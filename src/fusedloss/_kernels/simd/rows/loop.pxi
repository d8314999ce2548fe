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
    cdef const real* weights = read_weights(job, p.start, p.count, batch.staged_weights,
                                            &ignored, p.totals)
    cdef Targets labels = Targets(NULL, NULL)
    cdef Ahead next_labels
    cdef Vec label = 0, weight, classes = <real>job.classes
    cdef Mask bad
    cdef Py_ssize_t i = 0, count = p.count
    cdef bint has_labels = job.target_kind == LABELS, skips = may_skip(job), fractions = False
    if has_labels:
        fractions = job.target.format >= FLOAT16
        labels = read_targets(&job.target, p.start, p.count, batch.staged_labels)
        next_labels = next_batch(&job.target, p.start, p.count)
    if p.totals.culprit:
        return
    while i < count:
        weight = weight_or_one(weights, i)
        if has_labels:
            fetch_ahead_wide(&next_labels)
            label = target_at(labels, i)
            bad = ~((label >= 0) & (label < classes))
            if fractions:
                bad = bad | (minus_target(nearest_whole(label), labels, i) != 0)
            if skips:
                weight = weight_at(weights, labels, i, job.formula.ignore_index)
                bad, label = bad & (weight != 0), only(weight != 0, label)
            if any_lane(bad):
                blame(p.totals, TARGET, p.start + i + first_lane(bad))
                return
        store(batch.label + i, label)
        store(batch.weight + i, weight)
        i += LANES


# ---- Between a batch and its panels ----

cdef inline void deal(Panel* p, const real* values, Vec* field) noexcept nogil:
    cdef int j, lines = p.lines
    if p.job.plan.across:
        for j in range(lines):
            store(lane_of(True, field, sizeof(Row), j), load(values + p.line[j].place))
    else:
        for j in range(lines):
            lane_of(False, field, sizeof(Row), j)[0] = values[p.line[j].place]


cdef inline void collect(const Panel* p, const Vec* field, real* values) noexcept nogil:
    cdef int j, lines = p.lines
    if p.job.plan.across:
        for j in range(lines):
            store(values + p.line[j].place, load(lane_of(True, field, sizeof(Row), j)))
    else:
        for j in range(lines):
            values[p.line[j].place] = lane_of(False, field, sizeof(Row), j)[0]


cdef void run_panel(Panel* p, Batch* batch) noexcept nogil:
    cdef const Job* job = p.job
    cdef int g
    p.groups = groups_of(&job.plan, p.lines)
    p.has_top = p.has_tile_tops = p.picked = False
    for g in range(p.groups):
        p.rows[g].loss, p.rows[g].gain, p.rows[g].label_weight = 0, 1, 1
        if not job.plan.across:  # spare lanes
            p.rows[g].weight = p.rows[g].label = 0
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
    if job.stage == TALLY and not p.totals.culprit:
        rank(p, 1)
        collect(p, &p.rows.loss, batch.hit)


cdef void zero_derivatives(const Panel* p, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    """For the batch's rows [first, stop)."""
    cdef real zero = 0
    cdef Box box = Box(p.start + first, stop - first, 0, p.job.classes)
    if is_shared(p):
        box.first = box.width * p.team.rank // p.team.size
        box.width = box.width * (p.team.rank + 1) // p.team.size - box.first
    if p.job.grad.data and p.job.stage == COMPUTE and box.width:
        scatter(&p.job.grad, box, Grid(<char*>&zero, 0, 0))
        if p.job.hess.data:
            scatter(&p.job.hess, box, Grid(<char*>&zero, 0, 0))


cdef int find_lines(const Panel* p, const Batch* batch, int* offsets) noexcept nogil:
    """Lists the lines with a row that counts, and disposes of the others."""
    cdef int rows = rows_in_line(&p.job.plan), count = 0, i = 0, done = 0
    cdef bint across = p.job.plan.across, skips = may_skip(p.job)
    while i < p.count:
        if not skips or (any_lane(load(batch.weight + i) != 0) if across else batch.weight[i] != 0):
            if done < i:
                zero_derivatives(p, done, i)
            offsets[count] = i
            count += 1
            done = i + rows
        i += rows
    if done < p.count:
        zero_derivatives(p, done, p.count)
    return count


cdef void run_panels(Panel* p, Batch* batch) noexcept nogil:
    cdef int offsets[BATCH]
    cdef int count = find_lines(p, batch, offsets), done = 0, later, successor, j
    while done < count and not p.totals.culprit:
        p.lines = min(p.job.plan.window, count - done)
        for j in range(p.lines):
            later = done + p.lines + j
            successor = (offsets[later] if later < count
                         else p.count + (later - count) * rows_in_line(&p.job.plan))
            p.line[j].place = offsets[done + j]
            p.line[j].sample = p.start + offsets[done + j]
            p.line[j].onward = successor - offsets[done + j]
        run_panel(p, batch)
        done += p.lines


cdef void add_weighted(const Panel* p, Sum* total, real* values, const Batch* batch) noexcept nogil:
    """Multiplies the values by their weights, in place, and adds them to a total."""
    cdef Py_ssize_t i = 0, count = p.count
    while i < count and (may_skip(p.job) or count % LANES):
        store(values + i, weigh(load(values + i), load(batch.weight + i)))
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
        add_weighted(p, &totals.denominator, batch.share, batch)
    else:
        totals.denominator = totals.weight
    if job.stage >= COMPUTE:
        add_weighted(p, &totals.loss, batch.loss, batch)
        if job.losses.data and not (is_shared(p) and p.team.rank):
            write_column(&job.losses, p.start, p.count, batch.loss)
    if job.stage == TALLY:
        add_weighted(p, &totals.hits, batch.hit, batch)
        totals.count += count_nonzero(batch.weight, p.count)


cdef void run_rows(const Job* job, Py_ssize_t start, Py_ssize_t stop, char* scratch,
                   const Team* team, Totals* totals) noexcept nogil:
    cdef Panel p
    cdef Batch batch
    cdef Py_ssize_t size = BATCH // job.plan.batch * job.plan.batch
    p.job, p.team, p.totals, p.keeps_exps = job, team, totals, False
    furnish(&p, scratch)
    while start < stop and not totals.culprit:
        p.start, p.count = start, min(size, stop - start)
        run_batch(&p, &batch)
        start += size
