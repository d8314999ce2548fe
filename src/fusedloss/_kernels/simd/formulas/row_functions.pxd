# The softmax on its own. A function with a value for each class writes it as a gradient.

from libc.math cimport INFINITY

from ..math cimport *
from ..rows.api cimport *
from ..vec cimport *

cdef enum:
    LOG_PROB = STATISTIC
    RANK, TOP_CLASS, TOP_LOG_PROB, ENTROPY, LOGSUMEXP


cdef inline Vec logsumexp(Row* row, const Options* o) noexcept nogil:
    cdef Softmax f = softmax_of(row)
    return log_partition(row, &f)


cdef inline Vec softmax(Row* row, const Options* o) noexcept nogil:
    cdef Softmax f = softmax_of(row)
    cdef Classes k = derivatives_of(row, 0, 1)
    while advance(&k):
        write(&k, probability(&k, &f).p, 0)
    return 0


cdef inline Vec log_softmax(Row* row, const Options* o) noexcept nogil:
    cdef Softmax f = softmax_of(row)
    cdef Classes k = derivatives_of(row, 0, 1)
    while advance(&k):
        write(&k, probability(&k, &f).log_p, 0)
    return 0


cdef inline Vec softmax_stats(Row* row, const Options* o) noexcept nogil:
    """With d = (top − u)/T and e = exp(−d), the entropy is log Σe + Σ e·d / Σe, in which no term
    is negative. Classes are ranked by their logits before any cap."""
    cap_logits(row, o.softcap)
    cdef Vec score = at_label(row), best = largest_prediction(row), top = capped(row, best)
    cdef Sum below = empty_sum(), ties = empty_sum(), gaps = empty_sum(), ahead = empty_sum()
    cdef Vec first = INFINITY, d, e
    cdef Mask is_below
    cdef Classes k = classes_of(row)
    while advance(&k):
        is_below = k.prediction != best
        d = k.logit - top
        e = keep_if(is_below, exp_of_difference(d, row.rate))
        add(&below, &k, e)
        add(&gaps, &k, e * vmax(d, -LARGEST))
        add(&ties, &k, zero_if(is_below, 1))
        add(&ahead, &k, keep_if(outranks(&k, row.label, score), 1))
        first = where(is_below, first, vmin(k.index, first))
    cdef Softmax f = softmax_from(top, total(&k, below) + (total(&k, ties) - 1))
    cdef Mask undefined = is_nan(f.log_sum)
    put(row, LOG_PROB, difference(capped(row, score), top) * o.inv_temperature - f.log_sum)
    put(row, RANK, nan_if(undefined, total(&k, ahead)))
    put(row, TOP_CLASS, nan_if(undefined, -maximum(&k, -first)))
    put(row, TOP_LOG_PROB, 0 - f.log_sum)
    put(row, ENTROPY, muladd(total(&k, gaps) * -o.inv_temperature, f.inverse, f.log_sum))
    put(row, LOGSUMEXP, log_partition(row, &f))
    return 0
