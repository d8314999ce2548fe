# What a pass reads, and what it fetches for later. A slow pass has time to keep memory busy with
# the prediction's next tile, and with the target's or else the gradient's.

cdef enum Reads:
    Z = 1
    T = 2  # a target with a value for each class
    OR_LABEL = 4  # or one that may be a label
    FETCH_Z = 8
    FETCH_T = 16
    FETCH_GRAD = 32

cdef struct Fetches:
    Ahead z, other

# How to find each line's fetches from the first line's.
cdef struct FetchPlan:
    Fetches first
    Py_ssize_t z_stride, other_stride
    bint last_tile, other_is_later


cdef inline Ahead ahead_of(const Panel* p, const Operand* x, Py_ssize_t first) noexcept nogil:
    return Ahead(locate(x, p.line[0].sample).address + first * x.class_stride,
                 x.class_stride * (1 if p.job.plan.across and is_strewn(x) else LANES))


cdef inline FetchPlan plan_fetches(const Panel* p, int reads) noexcept nogil:
    cdef const Job* job = p.job
    cdef FetchPlan plan
    plan.first.z = plan.first.other = Ahead(<const char*>p, 0)
    plan.z_stride, plan.other_stride = job.prediction.strides[0], 0
    plan.last_tile = p.first + p.width == job.classes
    cdef Py_ssize_t following = 0 if plan.last_tile else p.first + p.width
    if reads & FETCH_Z:
        plan.first.z = ahead_of(p, &job.prediction, following)
    plan.other_is_later = True
    if reads & FETCH_T and has_rows(job):
        plan.first.other = ahead_of(p, &job.target, following)
        plan.other_stride = job.target.strides[0]
    elif reads & FETCH_GRAD and job.grad.data != NULL:
        plan.other_is_later = p.keeps_exps and lends_gradient(job)  # this tile is written at once
        plan.first.other = ahead_of(p, &job.grad, following if plan.other_is_later else p.first)
        plan.other_stride = job.grad.strides[0]
    return plan


cdef inline Fetches fetches_for(const Panel* p, const FetchPlan* plan, int j) noexcept nogil:
    cdef Fetches ahead = plan.first
    cdef Py_ssize_t here = p.line[j].sample - p.line[0].sample
    cdef Py_ssize_t onward = here + (p.line[j].onward if plan.last_tile else 0)
    ahead.z.address += onward * plan.z_stride
    ahead.other.address += (onward if plan.other_is_later else here) * plan.other_stride
    return ahead


cdef inline void fetch(Fetches* ahead, int reads) noexcept nogil:
    if reads & FETCH_Z:
        fetch_ahead(&ahead.z)
    if reads & (FETCH_T | FETCH_GRAD):
        fetch_ahead(&ahead.other)
