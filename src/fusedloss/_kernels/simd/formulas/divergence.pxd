# Divergences between the softmax p of the prediction and the softmax t of a teacher.

from libc.math cimport INFINITY

from ..math cimport SERIES_RANGE, exp_series, is_nan, log_ratio_given, product, vabs
from ..rows.api cimport (
    Classes, Options, Probability, Row, Softmax, Sum, add, advance, classes_of, derivatives_of,
    empty_sum, exponential, gap, probability, softmax_of, teacher_softmax_of, total, write,
)
from ..vec cimport Vec, muladd, nan_if, vmax, vmin, where, zero_if


cdef inline Vec divergence(Row* row, const Softmax* t, const Softmax* p,
                           const Options* o) noexcept nogil:
    """KL(t ‖ p), as the sum of p − t − t·d for d = log(p/t). That is never negative, and over a row
    the p and t cancel. The minima turn the NaNs of masked classes into their limits."""
    cdef Sum terms = empty_sum()  # times the 1 + rest of t
    cdef Vec e, half, curve, change, near, far
    cdef Vec rescale = (1 + t.rest) * p.inverse, offset = 0.5 * (t.log_sum - p.log_sum)
    cdef Classes k = classes_of(row)
    while advance(&k):
        e = exponential(&k, t)
        half = vmin(muladd(gap(&k, t) - gap(&k, p), 0.5 * o.inv_temperature, offset), 1e30)  # d/2
        curve = half * half * exp_series(half)
        change = half + curve  # expm1(d/2)
        near = e * muladd(change, change, curve + curve)
        far = vmin(muladd(e, muladd(-2, half, -1), exponential(&k, p) * rescale), INFINITY)
        add(&terms, &k, where(vabs(half) < SERIES_RANGE, near, far))
    return nan_if(is_nan(p.inverse), total(&k, terms) * t.inverse)


cdef inline Vec softmax_kl(Row* row, const Options* o) noexcept nogil:
    cdef Softmax teacher = teacher_softmax_of(row), model = softmax_of(row)
    cdef Vec loss = divergence(row, &teacher, &model, o)
    cdef Probability p, t
    cdef Classes k
    if row.wants_grad:
        k = derivatives_of(row, loss, o.inv_temperature)
        while advance(&k):
            p, t = probability(&k, &model), probability(&k, &teacher)
            write(&k, p.p * t.q - t.p * p.q, p.p * p.q * o.inv_temperature)
    return loss


cdef inline Vec reverse_softmax_kl(Row* row, const Options* o) noexcept nogil:
    """The gradient is p·(log(p/t) − KL). If KL is infinite, so is the teacher's pull."""
    cdef Softmax teacher = teacher_softmax_of(row), model = softmax_of(row)
    cdef Vec loss = divergence(row, &model, &teacher, o), excess
    cdef Probability p
    cdef Classes k
    if row.wants_grad:
        k = derivatives_of(row, loss, o.inv_temperature)
        while advance(&k):
            p = probability(&k, &model)
            excess = (p.log_p - probability(&k, &teacher).log_p) - loss
            excess = zero_if(p.p * p.q == 0, vmin(excess, INFINITY))
            write(&k, p.p * excess, p.p * (product(p.q - p.p, excess) + p.q) * o.inv_temperature)
    return loss


# One class of the mixture m = βt + (1 − β)p.
cdef struct Mixture:
    Probability model
    Vec from_teacher  # βt
    Vec model_log, teacher_log  # of p/m and t/m
    Vec overlap  # βt·p/m


cdef inline Mixture mixture(const Classes* k, const Softmax* teacher, const Softmax* model,
                            double beta) noexcept nogil:
    """Both logarithms come from p − t, so their first orders cancel in the divergence."""
    cdef Mixture c
    c.model = probability(k, model)
    cdef Vec p = c.model.p, t = probability(k, teacher).p, m = muladd(1 - beta, p, beta * t)
    c.from_teacher, c.overlap = beta * t, product(p, beta * t / m)
    c.model_log = log_ratio_given(p, m, beta * (p - t))
    c.teacher_log = log_ratio_given(t, m, (beta - 1) * (p - t))
    return c


cdef inline Vec softmax_js(Row* row, const Options* o) noexcept nogil:
    """The gradient is (1 − β)·p·(log(p/m) − KL(p ‖ m))."""
    cdef Softmax teacher = teacher_softmax_of(row), model = softmax_of(row)
    cdef Sum terms = empty_sum(), model_terms = empty_sum(), overlaps = empty_sum()
    cdef Mixture c
    cdef Vec p, q, grad, overlap = 0
    cdef Classes k = classes_of(row)
    while advance(&k):
        c = mixture(&k, &teacher, &model, o.beta)
        add(&model_terms, &k, c.model.p * c.model_log)
        add(&terms, &k, muladd(1 - o.beta, c.model.p * c.model_log, c.from_teacher * c.teacher_log))
    cdef Vec loss = vmax(0, total(&k, terms)), model_kl = total(&k, model_terms)
    if row.wants_hess:
        k = classes_of(row)
        while advance(&k):
            add(&overlaps, &k, mixture(&k, &teacher, &model, o.beta).overlap)
        overlap = total(&k, overlaps)
    if row.wants_grad:
        k = derivatives_of(row, loss, (1 - o.beta) * o.inv_temperature)
        while advance(&k):
            c = mixture(&k, &teacher, &model, o.beta)
            p, q, grad = c.model.p, c.model.q, c.model.p * (c.model_log - model_kl)
            write(&k, grad, o.inv_temperature * ((q - p) * grad + q * q * c.overlap
                                                 + p * p * (overlap - c.overlap)))
    return loss
