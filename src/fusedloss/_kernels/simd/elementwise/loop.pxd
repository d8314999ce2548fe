# The elementwise loop. It cuts a task into blocks, and stages what cannot be used where it lies.

from libc.math cimport INFINITY

from ...job cimport (
    CACHE_LINE, CHEAP, CHECK, COLUMN_OPTION, COMPUTE, COUNTED_WEIGHT, GRAD, HESS, HIT, INT64,
    INT64_REMAINDER, LOSS, PREDICTION, TALLY, TARGET, UINT64, UINT64_REMAINDER, WEIGH, WEIGHT, Job,
    Loop, Operand, has, has_ignore_index, has_trait, round_up,
)
from ...totals cimport Compensated, Totals, add, value_of
from ..column cimport Column, add_column, add_spread, count_nonzero
from ..staging.columns cimport (
    BLOCK, Span, ahead_of, check_weights, effective_weights, output_column, read_column,
    read_weights, read_wide_column, stage_column, write_column,
)
from ..vec cimport LANES, MAX_LANES, Vec, keep_if, load, real, store
from .block cimport Block

cdef struct Buffers:
    double y[BLOCK]
    real z[BLOCK]
    real checkpoints[BLOCK]
    real weights[BLOCK]
    real losses[BLOCK]
    real grad[BLOCK]
    real hess[BLOCK]
    double column_option[2 * BLOCK + MAX_LANES]
    real rounding[BLOCK]
    Column repeated_option  # in `column_option`, once it has been staged


cdef inline void add_rounding(const Operand* x, Span span, real sign,
                              Buffers* buffers) noexcept nogil:
    cdef Operand remainder = x[0]
    cdef Py_ssize_t i
    if x.format == INT64 or x.format == UINT64:
        remainder.format = INT64_REMAINDER if x.format == INT64 else UINT64_REMAINDER
        stage_column(&remainder, span, buffers.losses, sizeof(real))
        for i in range(span.count):
            buffers.rounding[i] += sign * buffers.losses[i]


cdef inline Column read_option(const Operand* x, Span span, Buffers* buffers) noexcept nogil:
    """Where a few columns come round again and again, every block reads the same staged values.
    A task's first block is its longest."""
    cdef Column* repeated = &buffers.repeated_option
    cdef bint exact = True
    if x.ndim != 2 or x.strides[1] or x.shape[0] > BLOCK:
        return read_wide_column(x, span, buffers.column_option, &exact)
    if not (repeated.narrow or repeated.wide):
        repeated[0] = read_wide_column(x, Span(0, round_up(x.shape[0] + span.count, LANES) + LANES),
                                       buffers.column_option, &exact)
    if repeated.wide:
        return Column(NULL, repeated.wide + span.start % x.shape[0])
    return Column(repeated.narrow + span.start % x.shape[0], NULL)


cdef inline void read_block(Block* b, const Job* job, Span span, Buffers* buffers) noexcept nogil:
    cdef const Operand* x = &job.operand[0]
    cdef bint exact = True
    cdef Py_ssize_t i
    b.z = read_column(x + PREDICTION, span, buffers.z, &exact)
    b.y = Column(b.z, NULL)
    if job.target_kind:
        b.y = read_wide_column(x + TARGET, span, buffers.y, &exact)
    b.column_option = Column(NULL, NULL)
    if has(job, COLUMN_OPTION):
        b.column_option = read_option(x + COLUMN_OPTION, span, buffers)
    b.rounding = NULL
    if not exact and (INT64 <= x[<int>PREDICTION].format <= UINT64
                      or job.target_kind and INT64 <= x[<int>TARGET].format <= UINT64):
        b.rounding = buffers.rounding
        for i in range(round_up(span.count, LANES)):
            buffers.rounding[i] = 0
        add_rounding(x + PREDICTION, span, 1, buffers)
        if job.target_kind:
            add_rounding(x + TARGET, span, -1, buffers)
    b.next_z = ahead_of(x + PREDICTION, span.start, BLOCK)
    b.next_y = ahead_of(x + TARGET, span.start, BLOCK)
    b.next_weights = ahead_of(x + WEIGHT, span.start, BLOCK)


cdef inline void run_sweep(Loop loop, Block* b, Compensated* total) noexcept nogil:
    b.loss = b.weight = Compensated(0, 0)
    loop(b)
    add(total, value_of(b.loss))


cdef inline void tally_block(Block* b, const Job* job, Span span, Buffers* buffers) noexcept nogil:
    cdef const Operand* x = &job.operand[0]
    cdef Py_ssize_t i = 0
    cdef Vec weight
    if job.stage == TALLY:
        b.totals.count += count_nonzero(b.weights, span.count) if b.weights else span.count
        add_spread(&b.totals.moments, b.losses, b.weights, span.count,
                   value_of(b.loss) / value_of(b.weight))
    if has(job, COUNTED_WEIGHT):
        write_column(x + COUNTED_WEIGHT, span, b.weights)
    if job.counts_hits:
        b.losses, b.keeps_losses = buffers.losses, has(job, HIT)
        run_sweep(job.formula.hit, b, &b.totals.hits)
        while has(job, HIT) and b.weights and i < span.count:
            weight = load(b.weights + i)
            store(b.losses + i, keep_if(weight != 0, load(b.losses + i) / weight))
            i += LANES
        write_column(x + HIT, span, b.losses)


cdef inline void run_block(const Job* job, Span span, Buffers* buffers,
                           Totals* totals) noexcept nogil:
    cdef const Operand* x = &job.operand[0]
    cdef Block b
    cdef Compensated given = Compensated(0, 0)
    b.start, b.count, b.options, b.totals = span.start, span.count, &job.options, totals
    b.grad_scale, b.only_checks = job.grad_scale, job.stage == CHECK
    b.checkpoints = buffers.checkpoints
    b.weights = read_weights(job, span, buffers.weights)
    # A sweep checks and adds the weights that it is given, which saves a pass over them.
    if b.weights and (job.stage < COMPUTE or has_ignore_index(job) or job.weight_scale != 1):
        check_weights(b.weights, span, &given, totals)
    if job.stage > WEIGH or has_ignore_index(job):
        read_block(&b, job, span, buffers)
        b.weights = effective_weights(job, span, b.weights, b.y, buffers.weights)
    if totals.is_refused:
        return
    if job.stage < COMPUTE:
        if has_ignore_index(job):
            add_column(&totals.weight, b.weights, span.count)
        else:
            add(&totals.weight, value_of(given) if b.weights else span.count)
        if job.stage == CHECK:
            job.formula.run(&b)
        return

    b.losses = output_column(x + LOSS, span, buffers.losses)
    b.keeps_losses = b.losses or job.stage == TALLY
    if not b.losses:
        b.losses = buffers.checkpoints
    b.grad = output_column(x + GRAD, span, buffers.grad)
    b.hess = output_column(x + HESS, span, buffers.hess)
    # A slow formula would leave a cache line half written for too long.
    cdef size_t alignment = 16 if has_trait(job, CHEAP) else CACHE_LINE
    b.streams = (job.streams and b.grad != buffers.grad and b.hess != buffers.hess
                 and (<size_t>b.grad | <size_t>b.hess) % alignment == 0)
    run_sweep(job.formula.run, &b, &totals.loss)
    add(&totals.weight, value_of(b.weight))
    if b.weights and (totals.is_refused or not b.weight.high < INFINITY):
        check_weights(b.weights, span, &given, totals)
    if totals.is_refused:
        return
    if b.losses == buffers.losses:
        write_column(x + LOSS, span, b.losses)
    if b.grad == buffers.grad:
        write_column(x + GRAD, span, b.grad)
    if b.hess == buffers.hess:
        write_column(x + HESS, span, b.hess)
    tally_block(&b, job, span, buffers)


cdef inline void plan_elements(Job* job) noexcept nogil:
    job.plan.batch, job.plan.tiles, job.plan.scratch_bytes = BLOCK, 1, sizeof(Buffers)


cdef inline void run_elements(const Job* job, Py_ssize_t start, Py_ssize_t stop, char* scratch,
                              Totals* totals) noexcept nogil:
    cdef Py_ssize_t count
    (<Buffers*>scratch).repeated_option = Column(NULL, NULL)
    while start < stop and not totals.is_refused:
        count = min(stop - start, BLOCK)
        if count > 4 * LANES:
            count -= count % LANES  # only the ragged end needs staging
        run_block(job, Span(start, count), <Buffers*>scratch, totals)
        start += count
    totals.denominator = totals.weight
