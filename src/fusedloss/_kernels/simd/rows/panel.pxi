# A panel is the rows that a formula works on together. It is a few lines, in one of two shapes:
#
#   along:   a line is one row, and a vector holds neighbouring classes. For wide rows.
#   across:  a line is LANES rows, and a vector holds one class of each. For narrow rows, and for
#            a class axis that is not the nearest in memory.
#
# In both, what is known of each row lives in the lanes of `Row`s, so that per-row arithmetic is
# vector arithmetic too. Long rows are cut into chunks, and one chunk of the panel is a tile.

cdef enum:
    MAX_LINES = 16
    MAX_SUMS = 4
    MAX_SPANS = 128  # parts of a long row that threads can share
    PANEL_BYTES = 32768  # aim, so that later passes find the panel in a near cache
    CHUNK = 32768  # values in a tile of long rows

# p = exp((z − top)/T) / (1 + rest). Keeping the largest term out of `rest` keeps the tails.
cdef struct Softmax:
    Vec top, rest
    Vec inverse, log_sum  # of 1 + rest; NaN if the row has no softmax

cdef struct Row:
    Vec label, label_weight
    Vec picked  # the prediction at the label
    Softmax model, teacher
    Vec tile_top, tile_scale  # a tile's exponentials are of z − tile_top, and want this factor
    Vec loss
    Vec share  # of the mean's denominator
    Vec weight  # 0 for a row that does not count
    Vec gain  # a factor of both derivatives
    Vec kept[4]  # whatever a formula carries between its passes

cdef struct Sums:
    Vec of[MAX_SUMS]

cdef enum Buffer:
    EXPS, PREDICTIONS, TARGETS, TEACHER_EXPS, HESSIANS, BUFFERS

cdef struct Line:
    Py_ssize_t sample, place  # in the job, and in the batch
    Py_ssize_t onward  # samples from here to the line that takes its place in the next panel
    real* z
    real* target
    real* grad
    real* hess
    real peak  # the first step of a block that holds the maximum, unless the ragged end does

cdef struct Panel:
    const Job* job
    const Team* team
    Totals* totals
    Py_ssize_t start, count  # the batch of samples that the lines come from
    int lines, groups  # groups of LANES rows
    Line line[MAX_LINES]
    Row* rows
    Sums* sums
    Sums* stack  # partial results of long rows
    real* buffer[<int>BUFFERS]
    real* tile_tops  # of a long row
    Py_ssize_t first, width  # the tile's classes
    bint keeps_exps  # between passes
    bint has_tile_tops
    bint has_top  # `model.top` is the largest score, and `model.rest` at least 1 if that is tied
    bint picked


cdef inline bint is_strewn(const Operand* x) noexcept nogil:
    return 0 < llabs(x.strides[0]) < llabs(x.class_stride)


cdef inline bint has_plain_rows(const Operand* x) noexcept nogil:
    return holds(x, sizeof(real)) and x.class_stride == sizeof(real)


cdef inline int rows_in_line(const Plan* plan) noexcept nogil:
    return LANES if plan.across else 1


cdef inline int groups_of(const Plan* plan, int lines) noexcept nogil:
    return lines if plan.across else parts(lines, LANES)


cdef inline int stack_depth(const Plan* plan) noexcept nogil:
    return 0 if plan.chunks == 1 else 2 + ilogb(plan.chunks)


cdef inline bint needs(const Job* job, int buffer) noexcept nogil:
    return job.plan.buffers >> buffer & 1


cdef inline bint has_long_lines(const Plan* plan) noexcept nogil:
    """Such a line is longer than PANEL_BYTES, so it is alone in its panel."""
    return plan.chunks > 1 and not plan.across


cdef inline bint lends_gradient(const Job* job) noexcept nogil:
    """Whether exponentials can wait in the gradient's own memory."""
    return (job.grad.data != NULL and job.grad.data != job.prediction.data
            and not job.plan.across and has_plain_rows(&job.grad))


cdef void plan_rows(Job* job) noexcept nogil:
    cdef Plan* plan = &job.plan
    cdef Py_ssize_t classes = job.classes, lines, widest
    cdef bint strewn = is_strewn(&job.prediction) and job.prediction.shape[0] >= LANES // 2
    # Below this width, a row's own overhead costs more than transposing it.
    plan.across = classes < min(8 * LANES, 128) or strewn
    lines = PANEL_BYTES // (classes * <int>(sizeof(Vec) if plan.across else sizeof(real)))
    if strewn:
        # Memory delivers short runs slowly, the more so when there are too many to prefetch.
        lines = max(lines, <int>((256 if classes <= 1024 else 1024) // sizeof(Vec)))
    lines = min(lines, parts(job.samples, LANES) if plan.across else job.samples)
    plan.window = max(1, min(lines, MAX_LINES))
    plan.batch = plan.window * rows_in_line(plan)

    plan.chunk = max(CHUNK // (plan.window * LANES), 64) if plan.across else CHUNK
    plan.chunks = max(1, classes // plan.chunk)
    widest = classes - (plan.chunks - 1) * plan.chunk
    if plan.across:
        plan.pitch = (plan.window | 1) * LANES  # a power of two would crowd a few cache sets
        plan.capacity = plan.pitch * widest
    else:
        plan.pitch = round_up(widest, LANES)
        plan.capacity = plan.pitch * plan.window

    cdef bint derivatives = job.grad.data != NULL, staged_target = has_rows(job)
    cdef bint keeps_exps = plan.chunks == 1 and (derivatives or job.target_kind != LABELS)
    cdef bint staged_z = True, staged_grad = derivatives, staged_hess = job.hess.data != NULL
    if not plan.across:
        staged_z = not has_plain_rows(&job.prediction)
        staged_target = staged_target and not has_plain_rows(&job.target)
        staged_grad = staged_grad and not has_plain_rows(&job.grad)
        staged_hess = staged_hess and not has_plain_rows(&job.hess)
    plan.buffers = ((keeps_exps and not lends_gradient(job) or staged_grad) << EXPS
                    | staged_z << PREDICTIONS
                    | staged_target << TARGETS | staged_hess << HESSIANS
                    | (keeps_exps and job.target_kind == SCORES) << TEACHER_EXPS)

    cdef Py_ssize_t groups = groups_of(plan, plan.window)
    cdef int buffer
    plan.scratch_bytes = groups * (sizeof(Row) + (1 + stack_depth(plan)) * sizeof(Sums))
    for buffer in range(BUFFERS):
        plan.scratch_bytes += needs(job, buffer) * plan.capacity * sizeof(real)
    plan.scratch_bytes += has_long_lines(plan) * plan.chunks * sizeof(real)
    plan.shared_bytes = MAX_SPANS * groups * sizeof(Sums) if plan.chunks > 1 else 0


cdef void furnish(Panel* p, char* scratch) noexcept nogil:
    """Divides a thread's scratch as planned."""
    cdef const Plan* plan = &p.job.plan
    cdef int groups = groups_of(plan, plan.window), buffer
    p.rows = <Row*>scratch
    p.sums = <Sums*>(p.rows + groups)
    p.stack = p.sums + groups
    cdef real* free = <real*>(p.stack + groups * stack_depth(plan))
    for buffer in range(BUFFERS):
        p.buffer[buffer] = free if needs(p.job, buffer) else NULL
        free += needs(p.job, buffer) * plan.capacity
    p.tile_tops = free
    if not plan.across:
        memset(scratch, 0, <char*>p.stack - scratch)  # spare lanes must not hold slow numbers


cdef inline real* line_of(const Panel* p, bint across, Buffer buffer, int j) noexcept nogil:
    return p.buffer[<int>buffer] + j * (LANES if across else p.job.plan.pitch)


cdef inline real* lane_of(bint across, const Vec* field, size_t stride, size_t j) noexcept nogil:
    """Where line j starts in a field of the first Row or Sums, each `stride` bytes long."""
    cdef size_t address = <size_t>field  # a pointer would be held to the field's own bounds
    if across:
        return <real*>(address + j * stride)
    return <real*>(address + j // <size_t>LANES * stride) + j % <size_t>LANES


cdef void stage_tile(const Panel* p, const Operand* x, Buffer buffer, bint inward) noexcept nogil:
    """Moves the tile between x and its buffer."""
    cdef Py_ssize_t pitch = p.job.plan.pitch * sizeof(real)
    cdef int j = 0, stop, rows = rows_in_line(&p.job.plan)
    cdef Py_ssize_t start
    cdef Grid grid = Grid(NULL, pitch, sizeof(real))
    if p.job.plan.across:
        grid = turned(grid)
    while j < p.lines:  # a run of neighbouring lines at a time
        start, stop = p.line[j].sample, j + 1
        while stop < p.lines and p.line[stop].sample == p.line[stop - 1].sample + rows:
            stop += 1
        grid.data = <char*>line_of(p, p.job.plan.across, buffer, j)
        exchange(x, Box(start, min((stop - j) * rows, p.start + p.count - start), p.first, p.width),
                 grid, sizeof(real), inward)
        j = stop


cdef inline bint is_staged(const Panel* p, const Operand* output) noexcept nogil:
    return output.data != NULL and (p.job.plan.across or not has_plain_rows(output))


cdef inline void aim_lines(Panel* p, const Operand* x, Buffer buffer, bint staged,
                           real** first) noexcept nogil:
    """Points one field of each Line, `first` in the first, at x's part of the tile."""
    cdef real* staging = p.buffer[<int>buffer]
    cdef Py_ssize_t pitch = LANES if p.job.plan.across else p.job.plan.pitch
    cdef real** field
    cdef int j
    for j in range(p.lines):
        field = <real**>(<size_t>first + j * sizeof(Line))
        if staged:
            field[0] = staging + j * pitch
        else:
            field[0] = <real*>locate(x, p.line[j].sample).address + p.first


cdef void open_tile(Panel* p, Py_ssize_t chunk, bint predictions, bint targets) noexcept nogil:
    cdef const Job* job = p.job
    p.first = chunk * job.plan.chunk
    p.width = job.plan.chunk if chunk + 1 < job.plan.chunks else job.classes - p.first
    if predictions and needs(job, PREDICTIONS):
        stage_tile(p, &job.prediction, PREDICTIONS, True)
    if targets and needs(job, TARGETS):
        stage_tile(p, &job.target, TARGETS, True)
    aim_lines(p, &job.prediction, PREDICTIONS, needs(job, PREDICTIONS), &p.line[0].z)
    if has_rows(job):
        aim_lines(p, &job.target, TARGETS, needs(job, TARGETS), &p.line[0].target)
    if job.grad.data:  # a staged one takes the place of the exponentials that it is made from
        aim_lines(p, &job.grad, EXPS, is_staged(p, &job.grad), &p.line[0].grad)
    if job.hess.data:
        aim_lines(p, &job.hess, HESSIANS, is_staged(p, &job.hess), &p.line[0].hess)


cdef void close_outputs(const Panel* p) noexcept nogil:
    if is_staged(p, &p.job.grad):
        stage_tile(p, &p.job.grad, EXPS, False)
    if is_staged(p, &p.job.hess):
        stage_tile(p, &p.job.hess, HESSIANS, False)
