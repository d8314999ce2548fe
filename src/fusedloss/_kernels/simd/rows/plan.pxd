# Chooses the shape of a job's panels, and the scratch that they need.

from libc.stdlib cimport llabs

from ...job cimport (
    DISTRIBUTIONS, GRAD, HESS, LABELS, PREDICTION, REREADS_SOFTMAX, STATISTIC, TARGET, TEACHER, Job,
    Operand, Plan, has, has_target_rows, has_trait, parts, round_up,
)
from ..staging.boxes cimport holds
from ..staging.streaming cimport can_stream, is_dense
from ..vec cimport HAS_LOOKUP, LANES, Vec, real
from .panel cimport (
    BATCH, BUFFERS, CAPPED_LOGITS, MAX_PASSES, MODEL_EXPS, STREAMED_ROWS, TEACHER_EXPS, Batch,
    PassTotals,
)

cdef enum:
    PANEL_BYTES = 16384  # so that later passes find the panel in the first-level cache
    TILE_BYTES = 131072
    STREAMED_ROW_BYTES = 2048
    WAVE = 128  # tiles that threads share at once

# A thread's scratch starts with these.
cdef struct Scratch:
    Batch batch
    Vec buffers[1]

cdef struct LongRowTotals:
    PassTotals known[<int>MAX_PASSES]
    PassTotals found[<int>WAVE]


cdef inline bint has_outer_classes(const Operand* x) noexcept nogil:
    return 0 < llabs(x.strides[0]) < llabs(x.class_stride)


cdef inline bint is_staged(const Job* job, int role) noexcept nogil:
    cdef const Operand* x = &job.operand[role]
    if not x.data or role == TARGET and not has_target_rows(job):
        return False
    return job.plan.transposed or not (holds(x, sizeof(real)) and x.class_stride == sizeof(real))


cdef inline int rows_in_line(const Plan* plan) noexcept nogil:
    return LANES if plan.transposed else 1


cdef inline bint streams_grad(const Job* job) noexcept nogil:
    """Where rows lie apart, their ends are stored the usual way, so they must be wide to gain."""
    cdef const Operand* grad = &job.operand[<int>GRAD]
    if not (job.streams and has(job, GRAD)):
        return False
    if job.plan.transposed:
        return job.plan.tiles == 1 and can_stream(grad, job.classes)
    return not is_staged(job, GRAD) and (is_dense(grad, job.classes)
                                         or job.classes * sizeof(real) >= STREAMED_ROW_BYTES)


cdef inline bint caches_in_grad(const Job* job) noexcept nogil:
    return has(job, GRAD) and job.plan.tiles == 1 and (
        is_staged(job, GRAD) or not streams_grad(job)
        and job.operand[<int>GRAD].data != job.operand[<int>PREDICTION].data)


cdef inline Py_ssize_t buffers_bytes(const Plan* plan) noexcept nogil:
    cdef int buffer, count = 0
    for buffer in range(BUFFERS):
        count += plan.buffers >> buffer & 1
    return count * plan.capacity * sizeof(real)


cdef inline void plan_rows(Job* job) noexcept nogil:
    cdef Plan* plan = &job.plan
    cdef const Operand* z = &job.operand[<int>PREDICTION]
    cdef bint outer = has_outer_classes(z) and z.shape[0] >= LANES // 2
    # A narrow row's own overhead costs more than transposing it. A loss of a label has the least.
    cdef bint is_light = (job.target_kind == LABELS and not job.options.label_smoothing
                          and not has(job, STATISTIC))
    cdef int least_plain = (8 if not is_light else 4 if HAS_LOOKUP else 6) * LANES
    plan.transposed = job.classes < least_plain or outer
    cdef Py_ssize_t class_bytes = rows_in_line(plan) * sizeof(real)
    cdef Py_ssize_t line_bytes = job.classes * class_bytes, lines = PANEL_BYTES // line_bytes

    # A row that is used where it lies needs no tiles until it outgrows the second-level cache.
    cdef bint stages_input = is_staged(job, PREDICTION) or is_staged(job, TARGET)
    cdef Py_ssize_t longest = (4 if plan.transposed else 2 if stages_input else 17) * TILE_BYTES
    plan.tile = TILE_BYTES // class_bytes if line_bytes > longest else job.classes
    plan.tiles = job.classes // plan.tile
    if outer and plan.tiles == 1:  # memory delivers short runs slowly
        lines = max(lines, min(<Py_ssize_t>(256 // sizeof(Vec)), longest // line_bytes))
    # Only staging, checks and hits come back to a line.
    cdef bint reads_once = not (stages_input or is_staged(job, GRAD) or is_staged(job, HESS)
                                or job.counts_hits or job.target_kind == DISTRIBUTIONS)
    if reads_once and plan.tiles == 1:
        lines = BATCH
    lines = min(lines, BATCH // rows_in_line(plan), parts(job.samples, rows_in_line(plan)))
    plan.lines = max(1, lines)
    plan.batch = plan.lines * LANES if plan.transposed else 1

    cdef Py_ssize_t widest = job.classes - (plan.tiles - 1) * plan.tile
    if plan.transposed:
        plan.pitch = (plan.lines | 1) * LANES  # a power of two would crowd a few cache sets
        plan.capacity = plan.pitch * widest
    else:
        plan.pitch = round_up(widest, LANES)
        plan.capacity = plan.pitch * (1 if reads_once else plan.lines)

    cdef int role
    cdef bint caches = plan.tiles == 1 and (plan.transposed or line_bytes <= 2 * TILE_BYTES)
    cdef bint rereads = has(job, GRAD) or has_trait(job, REREADS_SOFTMAX) and has_target_rows(job)
    plan.buffers = ((caches and rereads and not caches_in_grad(job)) << MODEL_EXPS
                    | (caches and job.target_kind == TEACHER) << TEACHER_EXPS
                    | (job.options.softcap != 0) << CAPPED_LOGITS
                    | (plan.transposed and streams_grad(job)
                       and is_dense(&job.operand[<int>GRAD], job.classes)) << STREAMED_ROWS)
    for role in range(HESS + 1):
        plan.buffers |= is_staged(job, role) << role
    plan.borrows = outer and plan.tiles == 1 and not (has_target_rows(job) or job.options.softcap)
    plan.scratch_bytes = (sizeof(Scratch) + buffers_bytes(plan)
                          + (plan.tiles > 1) * sizeof(LongRowTotals))
