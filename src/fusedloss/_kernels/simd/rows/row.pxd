# A formula's view of one line of a panel, and the loop that is inlined with it.

from ...job cimport (
    DENOMINATOR, GRAD, HESS, HIT, LABELS, PREDICTION, STATISTIC, TARGET, Job, has, has_target_rows,
    parts,
)
from ...options cimport Options
from ...totals cimport refuse
from ..column cimport minus
from ..math cimport Rate, first_true_lane, rate_of
from ..vec cimport (
    IS_TUNED, LANES, Mask, Vec, any_lane, first_lane, keep_if, likely, load, real, store, where,
)
from .panel cimport MODEL_EXPS, TEACHER_EXPS, UNKNOWN, Panel, Replay

cdef enum Request:
    ANYTHING
    VALUE, GRADIENT  # as far as `halfway`
    CONCLUSION  # from there on

cdef struct Row:
    Vec label
    Vec target_weight  # the label's class weight, or Σ weight·target
    Py_ssize_t classes
    bint has_labels, has_class_weights, wants_grad, wants_hess
    # The rest is for the functions of the API.
    const Panel* panel
    Replay* replay
    int line, place, passes, fetching_passes
    Request request
    bint transposed, was_read, counts_hits, fetches_other
    Py_ssize_t stride  # from one vector of classes to the next
    const real* prediction
    const real* logits  # the prediction, after any cap
    const real* target
    const real* class_weight
    real* grad
    real* hess
    real* model_exps
    real* teacher_exps
    Vec weight
    double grad_scale, inv_temperature, softcap
    Rate rate

ctypedef Vec (*RowFormula)(Row*, const Options*) noexcept nogil


cdef inline Vec read(const Row* row, const real* column) noexcept nogil:
    if row.transposed:
        return load(column + row.place)
    return column[row.place]


cdef inline bint is_settled(const Row* row) noexcept nogil:
    """Whether every total so far is that of the whole row."""
    return likely(row.replay == NULL) or not row.replay.found and row.passes <= row.replay.due


cdef inline void put(const Row* row, int output, Vec value) noexcept nogil:
    """Sets one of the row's outputs."""
    cdef real* place = row.panel.batch.output[output] + row.place
    if is_settled(row) and row.transposed:
        store(place, value)
    elif is_settled(row):
        place[0] = first_lane(value)


cdef inline Vec halfway(const Row* row, int number, Vec x) noexcept nogil:
    """Returns x. A tuned formula marks so all that its loss needs from the classes. The steps from
    there on are then taken for a vector of rows at once, in a loop of their own."""
    if row.request == CONCLUSION:
        return read(row, row.panel.batch.output[STATISTIC + number])
    if row.request != ANYTHING:
        put(row, STATISTIC + number, x)
    return x


cdef inline void report_hit(const Row* row, Vec score, Vec best_rival, Vec nan) noexcept nogil:
    """Saves a tally a pass, unless the label's score is tied, or the last argument is NaN."""
    if row.counts_hits:
        put(row, HIT, where((score == best_rival) | (nan != nan), UNKNOWN,
                            keep_if(score > best_rival, 1)))


cdef inline Vec reported_hit(const Row* row) noexcept nogil:
    """Negative where it is not known."""
    return read(row, row.panel.batch.output[<int>HIT])


cdef inline Mask counted(const Row* row, Mask mask) noexcept nogil:
    """Only a transposed line holds rows that do not count."""
    if row.request == CONCLUSION:
        return 0
    return mask & (row.weight != 0) if row.transposed else mask


cdef inline void refuse_if(const Row* row, Mask bad, int operand) noexcept nogil:
    if any_lane(counted(row, bad)) and is_settled(row):
        refuse(row.panel.totals, operand,
               row.panel.batch.start + row.place + first_true_lane(counted(row, bad)))


cdef inline Vec minus_target(const Row* row, Vec x) noexcept nogil:
    """For a target with one value a row. It is subtracted before anything is rounded."""
    if row.transposed:
        return minus(x, row.panel.batch.targets, row.place)
    if row.panel.batch.targets.wide:
        return first_lane(x) - row.panel.batch.targets.wide[row.place]
    return x - row.panel.batch.targets.narrow[row.place]


cdef inline real* values_of(const Row* row, int role, Py_ssize_t offset) noexcept nogil:
    cdef const Panel* p = row.panel
    if row.transposed or p.buffer[role]:
        return p.buffer[role] + offset
    return <real*>p.batch.address[role][row.line] + p.first


cdef inline void run_lines(RowFormula formula, const Panel* panel, bint transposed,
                           Request request) noexcept nogil:
    cdef Panel p = panel[0]  # copies, which no store can be feared to change
    cdef Options o = p.job.options
    cdef Py_ssize_t pitch = p.job.plan.pitch, offset
    cdef bint is_usual = request != ANYTHING, has_target = not is_usual and has_target_rows(p.job)
    cdef Row row
    cdef Vec result
    cdef int j
    row.panel, row.transposed, row.classes = &p, transposed, p.job.classes
    row.stride = pitch if transposed else LANES
    row.has_labels, row.counts_hits = p.job.target_kind == LABELS, p.job.counts_hits
    row.class_weight, row.replay = <const real*>p.job.class_weight, p.replay
    row.wants_grad, row.wants_hess = has(p.job, GRAD), has(p.job, HESS)
    if is_usual:
        row.has_labels, row.wants_grad, row.wants_hess = True, request == GRADIENT, False
        row.counts_hits &= request == VALUE
        row.class_weight = NULL
        row.replay = NULL
        o.label_smoothing = p.first = 0
    if request == CONCLUSION:
        p.width = 0
    row.request, row.fetches_other = request, request != VALUE
    row.has_class_weights = row.class_weight != NULL
    row.grad_scale, row.inv_temperature = p.job.grad_scale, o.inv_temperature
    row.rate = rate_of(o.inv_temperature)
    for j in range(p.lines):
        row.line, offset = p.first_line + j, j * (LANES if transposed else pitch)
        row.place = row.line * LANES if request == CONCLUSION else p.batch.place[row.line]
        row.passes, row.was_read, row.fetching_passes, row.softcap = 0, False, 0, 0
        row.prediction = (p.prediction + offset if transposed
                          else values_of(&row, PREDICTION, offset))
        row.target = row.logits = row.prediction
        if has_target:
            row.target = values_of(&row, TARGET, offset)
        row.grad = values_of(&row, GRAD, offset) if row.wants_grad else NULL
        row.hess = values_of(&row, HESS, offset) if row.wants_hess else NULL
        row.model_exps = p.buffer[<int>MODEL_EXPS]
        if row.wants_grad and p.caches_in_grad:
            row.model_exps = row.grad
        row.teacher_exps = p.buffer[<int>TEACHER_EXPS]
        row.label, row.weight = read(&row, p.batch.label), read(&row, p.batch.weight)
        row.target_weight = 1
        if row.has_class_weights:
            row.target_weight = read(&row, p.batch.output[<int>DENOMINATOR])
        result = formula(&row, &o)
        if request == ANYTHING or request == CONCLUSION:
            put(&row, p.result, result)
        if row.replay:
            row.replay.passes = row.passes


cdef inline void over_narrow_rows(RowFormula formula, void* panel) noexcept nogil:
    run_lines(formula, <Panel*>panel, True, ANYTHING)


cdef inline void over_rows(RowFormula formula, void* panel) noexcept nogil:
    """Each shape of line gets a copy of the formula."""
    if (<Panel*>panel).job.plan.transposed:
        over_narrow_rows(formula, panel)
    else:
        run_lines(formula, <Panel*>panel, False, ANYTHING)


cdef inline void over_rows_tuned(RowFormula formula, void* panel) noexcept nogil:
    """For the most used formulas: the usual requests get copies too, free of all other work."""
    cdef const Panel* p = <Panel*>panel
    cdef const Job* job = p.job
    if (not IS_TUNED or p.replay or has(job, HESS) or has_target_rows(job) or job.class_weight
            or job.options.label_smoothing):
        over_rows(formula, panel)
        return
    if job.plan.transposed and has(job, GRAD):
        run_lines(formula, p, True, GRADIENT)
    elif job.plan.transposed:
        run_lines(formula, p, True, VALUE)
    elif has(job, GRAD):
        run_lines(formula, p, False, GRADIENT)
    else:
        run_lines(formula, p, False, VALUE)
    cdef Panel whole_batch = p[0]
    if p.ends_batch:
        whole_batch.first_line, whole_batch.lines = 0, parts(p.batch.count, LANES)
        run_lines(formula, &whole_batch, True, CONCLUSION)
