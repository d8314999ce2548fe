# The passes over its input that one call takes.
#
# A gradient of a weighted mean needs the denominator first, and a call in place must check
# everything before it writes. A sum that overflows is taken again with more range.

from libc.math cimport INFINITY, NAN

from .job cimport (
    CHEAP, CHECK, COLUMN_OPTION, COMPUTE, GRAD, ON_PROBABILITIES, OPERANDS, WEIGH, WEIGHT, Formula,
    Job, Stage, has, has_trait, has_weighted_mean, has_weights,
)
from .operands cimport Axes
from .scheduler cimport run_job
from .totals cimport Totals, value_of

cdef struct Call:
    Job job
    Axes axes
    const Formula* formula  # in double precision, and then in single
    const void* class_weights[2]  # in double and single precision
    bint single, is_mean, in_place
    int threads
    Totals totals
    double sum, mean


cdef inline bint is_extreme(double size) noexcept:
    """Whether float32 arithmetic with a factor of this size could leave its range."""
    return not 1e-12 < size < 1e18


cdef inline bint can_divide(double denominator) noexcept:
    return not denominator or 0 < 1 / denominator < INFINITY


cdef inline bint may_have_overflowed(const Job* job, const Totals* totals) noexcept:
    return (totals.loss.high == INFINITY and not totals.is_refused
            and not has_trait(job, ON_PROBABILITIES))


cdef inline int run_pass(Call* c, Stage stage, Totals* totals) except -1:
    """Switches the call to double precision if its weights or its sum need that, or if it refuses
    a value, which only rounding may have put out of range."""
    cdef Job* job = &c.job
    job.stage, job.formula = stage, c.formula + c.single
    job.class_weight = c.class_weights[c.single]
    run_job(job, c.single, c.threads, totals)
    if c.single and not (c.in_place and has(job, GRAD)) and (
            totals.is_refused or may_have_overflowed(job, totals)
            or has(job, WEIGHT) and is_extreme(value_of(totals.weight))):
        c.single = False
        run_pass(c, stage, totals)
    return 0


cdef inline int run_without_outputs(Call* c, Stage stage, Totals* totals) except -1:
    cdef char* data[<int>OPERANDS]
    cdef int role
    for role in range(GRAD, OPERANDS):
        data[role] = c.job.operand[role].data
        if role != WEIGHT and role != COLUMN_OPTION:
            c.job.operand[role].data = NULL
    run_pass(c, stage, totals)
    for role in range(GRAD, OPERANDS):
        c.job.operand[role].data = data[role]
    return 0


cdef inline int find_mean(Call* c, bint may_run_again) except -1:
    cdef Totals scaled
    cdef double denominator = value_of(c.totals.denominator), shrink = 2.0 ** -64
    c.sum = value_of(c.totals.loss)
    c.mean = c.sum / denominator if denominator else NAN
    if may_run_again and c.is_mean and may_have_overflowed(&c.job, &c.totals):
        c.job.weight_scale = shrink
        run_without_outputs(c, COMPUTE, &scaled)
        c.job.weight_scale, c.mean = 1, value_of(scaled.loss) / denominator / shrink
    return 0


cdef inline int run_passes(Call* c, Stage stage) except -1:
    """Leaves the totals and the mean in the call. It writes no derivative if the input is refused
    in place, or if the mean cannot be divided."""
    cdef Job* job = &c.job
    cdef Totals written
    job.formula, job.class_weight = c.formula, c.class_weights[0]
    cdef bint is_scaled = c.is_mean and has(job, GRAD)
    # In place, a cheap formula's value comes with the check, while the input can be read again.
    cdef bint value_first = c.in_place and has_trait(job, CHEAP)
    job.weight_scale, job.grad_scale = 1, 1.0 / job.samples if is_scaled and job.samples else 1
    if c.in_place or is_scaled and (has_weights(job) or has_weighted_mean(job)):
        run_without_outputs(c, COMPUTE if value_first else CHECK if c.in_place else WEIGH,
                            &c.totals)
        if c.totals.is_refused or c.is_mean and not can_divide(value_of(c.totals.denominator)):
            return 0
        find_mean(c, value_first)
        if is_scaled:
            job.grad_scale = 1 / value_of(c.totals.denominator) if c.totals.denominator.high else 0
        if value_first:
            return run_pass(c, stage, &written)
    run_pass(c, stage, &c.totals)
    return find_mean(c, not c.in_place)
