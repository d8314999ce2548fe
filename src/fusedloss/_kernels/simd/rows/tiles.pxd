# Runs a formula on a panel, staging its tile. Rows of many tiles take a round for each of the
# formula's passes, in which any thread may take any tile. The tiles' totals are merged pairwise, in
# a tree that depends on their number alone.

from ...job cimport (
    CACHED_BYTES, CHECKS_TARGET, COMPUTE, DISTRIBUTIONS, GRAD, HESS, ON_PROBABILITIES, PREDICTION,
    REREADS_SOFTMAX, TARGET, Job, Loop, Operand, Plan, has, has_target_rows, has_trait, parts,
)
from ...totals cimport refuse
from ..math cimport exp_nonpositive
from ..prefetch cimport LEAD
from ..staging.boxes cimport Box, exchange, gather
from ..staging.columns cimport Span, contiguous
from ..staging.copying cimport Grid, turned
from ..staging.streaming cimport stream_box
from ..vec cimport (
    LANES, MAX_LANES, Mask, Vec, finish_streams, keep_if, load, muladd, real, vmax, vmin, where,
)
from .bridge cimport Bridge, release
from .panel cimport (
    ADD, ALSO_FIRST_PASS, ARGMAX, BUFFERS, FETCHES, FIRST_PASS, LOOKAHEAD, MAXIMUM, MAX_TOTALS,
    NO_TOTAL, SECOND_PASS, SOFTMAX, STREAMED_ROWS, WRITING_PASS, Fetch, Panel, PassTotals, Replay,
)
from .plan cimport (
    WAVE, LongRowTotals, Scratch, buffers_bytes, has_outer_classes, rows_in_line, streams_grad,
)


cdef inline void divide_scratch(Panel* p, char* scratch) noexcept nogil:
    cdef real* free = <real*>(<Scratch*>scratch).buffers
    cdef int buffer
    for buffer in range(BUFFERS):
        p.buffer[buffer] = NULL
        if p.job.plan.buffers >> buffer & 1:
            p.buffer[buffer], free = free, free + p.job.plan.capacity
    p.prediction, p.input_pitch = p.buffer[<int>PREDICTION], p.job.plan.pitch


cdef inline void stage(const Panel* p, int role) noexcept nogil:
    """Moves the tile between an operand and its buffer, a run of neighbouring lines at a time."""
    cdef const Plan* plan = &p.job.plan
    cdef const int* place = p.batch.place + p.first_line
    cdef int j = 0, stop, rows = rows_in_line(plan)
    cdef const Operand* x = &p.job.operand[role]
    cdef Grid grid = Grid(NULL, plan.pitch * sizeof(real), sizeof(real))
    cdef Box box
    if plan.transposed:
        grid = turned(grid)
    while p.buffer[role] and j < p.lines:
        stop = j + 1
        while stop < p.lines and place[stop] == place[stop - 1] + rows:
            stop += 1
        grid.data = <char*>(p.buffer[role] + j * (LANES if plan.transposed else plan.pitch))
        box = Box(p.batch.start + place[j], min((stop - j) * rows, p.batch.count - place[j]),
                  p.first, p.width)
        if not (role == GRAD and p.bridge
                and stream_box(x, box, grid, p.buffer[<int>STREAMED_ROWS])):
            exchange(x, box, grid, sizeof(real), role < GRAD)
        j = stop


cdef inline int fetched_in(const Job* job, int when) noexcept nogil:
    """Spreads the operands over the passes, so that memory is never idle. −1 stands for none."""
    cdef int grad = GRAD if has(job, GRAD) and not streams_grad(job) else -1
    if when == FIRST_PASS:
        return PREDICTION
    if not has_target_rows(job):
        return grad if when == ALSO_FIRST_PASS else -1
    if when == WRITING_PASS:
        return grad
    cdef bint has_second = (job.plan.transposed and job.stage >= COMPUTE
                            and has_trait(job, CHECKS_TARGET | REREADS_SOFTMAX))
    return TARGET if has_second == (when == SECOND_PASS) else -1


cdef inline bint checks_target_first(const Job* job) noexcept nogil:
    return job.target_kind == DISTRIBUTIONS and (job.stage < COMPUTE or job.class_weight != NULL
                                                 or not has_trait(job, CHECKS_TARGET))


cdef inline int lines_ahead(const Job* job) noexcept nogil:
    """Lines that are read before the formula runs are fetched a panel ahead."""
    if job.plan.buffers >> PREDICTION & 1 or checks_target_first(job):
        return min(job.plan.lines, LOOKAHEAD)
    return min(parts(LEAD, job.classes * sizeof(real)), LOOKAHEAD)


cdef inline void plan_fetches(Panel* p, bint fetches) noexcept nogil:
    cdef const Job* job = p.job
    cdef const Operand* x
    cdef int n, role
    cdef bint is_tiled = job.plan.tiles > 1
    cdef bint is_cached = job.samples * job.classes * sizeof(real) < CACHED_BYTES
    cdef Fetch nothing = Fetch(&p.batch.address[<int>PREDICTION][0], 0, 0)
    for n in range(FETCHES):
        role = fetched_in(job, n) if fetches else -1
        if role < 0:
            p.along[n] = p.later[n] = nothing
            continue
        x = &job.operand[role]
        p.later[n].addresses = p.batch.address[role] + (0 if is_tiled else lines_ahead(job))
        p.later[n].offset = (p.first + p.width) * x.class_stride if is_tiled else 0
        p.later[n].step = x.class_stride * (1 if job.plan.transposed and has_outer_classes(x)
                                            else LANES)
        p.along[n] = p.later[n]
        if not p.buffer[role] and p.width * sizeof(real) > 4 * LEAD:
            p.along[n] = Fetch(&p.batch.address[role][0], p.first * sizeof(real) + LEAD,
                               sizeof(Vec))
            if is_cached and fetched_in(job, ALSO_FIRST_PASS) >= 0:  # two more rows would crowd it
                p.later[n] = p.along[n] if n == ALSO_FIRST_PASS else nothing


cdef inline bint borrow(Panel* p) noexcept nogil:
    """A prediction that is transposed already is read where it lies, if its lines are whole."""
    cdef const Operand* z = &p.job.operand[<int>PREDICTION]
    cdef const int* place = p.batch.place + p.first_line
    cdef Span span = Span(p.batch.start + place[0], p.lines * LANES)
    cdef const real* values = NULL
    if p.job.plan.borrows and place[0] + span.count == place[p.lines - 1] + LANES:
        values = <real*>contiguous(z, span, sizeof(real))
    p.prediction, p.input_pitch = p.buffer[<int>PREDICTION], p.job.plan.pitch
    if values:
        p.prediction, p.input_pitch = values, z.class_stride // <Py_ssize_t>sizeof(real)
    return values != NULL


cdef inline void open_tile(Panel* p, Py_ssize_t tile) noexcept nogil:
    cdef const Job* job = p.job
    p.first = tile * job.plan.tile
    p.width = job.plan.tile if tile + 1 < job.plan.tiles else job.classes - p.first
    if (job.stage >= COMPUTE or has_trait(job, ON_PROBABILITIES)) and not borrow(p):
        stage(p, PREDICTION)
    stage(p, TARGET)


cdef inline void close_tile(const Panel* p) noexcept nogil:
    stage(p, GRAD)
    stage(p, HESS)


# ---- Long rows ----

cdef struct Round:
    const Panel* panel
    Loop loop
    char* scratch
    LongRowTotals* totals
    Py_ssize_t first_tile


cdef inline void run_tile(void* context, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef const Round* round = <Round*>context
    cdef Panel p = round.panel[0]
    cdef Replay replay = p.replay[0]
    cdef Bridge bridge
    cdef int n
    bridge.start = bridge.end = NULL
    if p.bridge:
        p.bridge = &bridge
    p.replay, replay.found = &replay, round.totals.found + task
    for n in range(MAX_TOTALS):
        replay.found.merge[n] = NO_TOTAL
    divide_scratch(&p, scratch)
    open_tile(&p, round.first_tile + task)
    plan_fetches(&p, True)
    round.loop(&p)
    if replay.wrote:
        close_tile(&p)
        release(&bridge)
        finish_streams()


cdef inline void merge_tiles(PassTotals* a, const PassTotals* b, const Job* job) noexcept nogil:
    cdef Vec high, low, ratio
    cdef Mask first
    cdef int n
    for n in range(MAX_TOTALS):
        if a.merge[n] == ADD:
            a.value[n] = a.value[n] + b.value[n]
        elif a.merge[n] == MAXIMUM:
            a.value[n] = vmax(a.value[n], b.value[n])
        elif a.merge[n] == ARGMAX:
            a.value[n] = where(b.value[n + 1] > a.value[n + 1], b.value[n], a.value[n])
        elif a.merge[n] == SOFTMAX:
            first = a.value[n + 1] >= b.value[n + 1]
            high, low = vmax(a.value[n + 1], b.value[n + 1]), vmin(a.value[n + 1], b.value[n + 1])
            ratio = exp_nonpositive(keep_if(low != high, low - high) * job.options.inv_temperature)
            a.value[n] = muladd(1 + where(first, b.value[n], a.value[n]), ratio,
                                where(first, a.value[n], b.value[n]))


cdef inline bint run_tiles(Round* round, Py_ssize_t first, Py_ssize_t count,
                           PassTotals* merged) noexcept nogil:
    """Returns False if it was interrupted."""
    cdef const Job* job = round.panel.job
    cdef PassTotals later
    cdef PassTotals* found = round.totals.found
    cdef Py_ssize_t i, distance = 1
    if count > WAVE:
        if not (run_tiles(round, first, count // 2, merged)
                and run_tiles(round, first + count // 2, count - count // 2, &later)):
            return False
        merge_tiles(merged, &later, job)
        return True
    round.first_tile = first
    if job.team and not job.team.run(job.team, run_tile, round, count):
        return False
    for i in range(0 if job.team else count):
        run_tile(round, i, round.scratch)
    while distance < count:
        i = 0
        while i + distance < count:
            merge_tiles(found + i, found + i + distance, job)
            i += 2 * distance
        distance *= 2
    merged[0] = found[0]
    return True


cdef inline void run_long_line(Loop loop, Panel* p, char* scratch) noexcept nogil:
    cdef const Job* job = p.job
    cdef Round round = Round(p, loop, scratch, NULL, 0)
    cdef Replay replay
    cdef real labelled[MAX_LANES]
    cdef int place = p.batch.place[p.first_line], lane, row
    round.totals = <LongRowTotals*>(scratch + sizeof(Scratch) + buffers_bytes(&job.plan))
    for lane in range(LANES):
        row = min(place + lane % rows_in_line(&job.plan), p.batch.count - 1)
        gather(&job.operand[<int>PREDICTION],
               Box(p.batch.start + row, 1, <Py_ssize_t>p.batch.label[row], 1),
               Grid(<char*>(labelled + lane), sizeof(real), sizeof(real)))
    replay.at_label, replay.known = load(labelled), round.totals.known
    replay.found = NULL
    replay.due, replay.wrote = 0, False
    p.replay, p.first, p.width = &replay, 0, 0
    loop(p)
    while replay.due < replay.passes and not p.totals.is_refused:
        if not run_tiles(&round, 0, job.plan.tiles, round.totals.known + replay.due):
            refuse(p.totals, PREDICTION, p.batch.start)  # which stops the task
            break
        replay.due += 1
        loop(p)
    p.replay = NULL
