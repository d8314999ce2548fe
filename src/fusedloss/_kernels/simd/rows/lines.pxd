# Runs a formula over a panel's lines. It is inlined, with the formula, in each row of the table.

from ...job cimport (
    DENOMINATOR, GRAD, HESS, LABELS, PREDICTION, TARGET, Job, has, has_target_rows, parts,
)
from ...options cimport Options
from ..math cimport rate_of
from ..vec cimport IS_TUNED, LANES, Vec, real
from .panel cimport MODEL_EXPS, TEACHER_EXPS, Panel
from .row cimport ANYTHING, CONCLUSION, GRADIENT, VALUE, Request, Row, put, read

ctypedef Vec (*RowFormula)(Row*, const Options*) noexcept nogil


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
        row.place = p.batch.place[row.line]
        if request == CONCLUSION:  # which takes every row of the batch, and none of their classes
            row.place, offset = offset, 0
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
    """For a much used formula that calls `halfway`. The usual requests on labels get copies of
    their own, free of all other work."""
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
