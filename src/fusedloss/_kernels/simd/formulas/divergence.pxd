# Divergences between the softmax p of the prediction and the softmax t of a teacher.

from libc.math cimport INFINITY

from ..math cimport *
from ..rows.api cimport *
from ..vec cimport *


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
