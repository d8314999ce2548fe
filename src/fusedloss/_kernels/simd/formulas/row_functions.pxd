# The softmax on its own. A function with a value for each class writes it as a gradient.

from ..math cimport exp_of_difference, is_nan
from ..rows.api cimport (
    STATISTIC, Classes, Options, Peak, Row, Softmax, Sum, add, advance, argmax, at_label,
    cap_logits, capped, classes_but, climb, derivatives_of, difference, empty_sum, glance_at,
    log_partition, log_softmax_of, no_peak, outranks, plain_softmax_of, probability, put,
    softmax_from, total, write,
)
from ..vec cimport LARGEST, Mask, Vec, keep_if, muladd, nan_if, vmax

cdef enum:
    LOG_PROB = STATISTIC
    RANK, TOP_CLASS, TOP_LOG_PROB, ENTROPY, LOGSUMEXP


cdef inline Vec logsumexp(Row* row, const Options* o) noexcept nogil:
    cdef Softmax f = log_softmax_of(row)
    return log_partition(row, &f)


cdef inline Vec softmax(Row* row, const Options* o) noexcept nogil:
    cdef Softmax f = plain_softmax_of(row)
    cdef Classes k = derivatives_of(row, 0, 1)
    while advance(&k):
        write(&k, probability(&k, &f).p, 0)
    return 0


cdef inline Vec log_softmax(Row* row, const Options* o) noexcept nogil:
    cdef Softmax f = log_softmax_of(row)
    cdef Classes k = derivatives_of(row, 0, 1)
    while advance(&k):
        write(&k, probability(&k, &f).log_p, 0)
    return 0


cdef inline Vec softmax_stats(Row* row, const Options* o) noexcept nogil:
    """With d = (top − u)/T and e = exp(−d), the entropy is log Σe + Σ e·d / Σe, in which no term
    is negative. Classes are ranked by their logits before any cap."""
    cap_logits(row, o.softcap)
    cdef Vec score = at_label(row), d, e
    cdef Sum ahead = empty_sum(), rest = empty_sum(), gaps = empty_sum()
    cdef Classes k = glance_at(row)
    cdef Peak peak = no_peak(&k)
    while advance(&k):
        climb(&peak, &k, k.prediction)
        add(&ahead, &k, keep_if(outranks(&k, row.label, score), 1))
    peak = argmax(&k, peak)
    cdef Vec rank = total(&k, ahead), top = capped(row, peak.value)

    k = classes_but(row, peak.index)
    while advance(&k):
        d = k.logit - top
        e = exp_of_difference(d, row.rate)
        add(&rest, &k, e)
        add(&gaps, &k, e * vmax(d, -LARGEST))
    cdef Softmax f = softmax_from(top, total(&k, rest))
    cdef Mask undefined = is_nan(f.log_sum)
    put(row, LOG_PROB, difference(capped(row, score), top) * o.inv_temperature - f.log_sum)
    put(row, RANK, nan_if(undefined, rank))
    put(row, TOP_CLASS, nan_if(undefined, peak.index))
    put(row, TOP_LOG_PROB, 0 - f.log_sum)
    put(row, ENTROPY, muladd(total(&k, gaps) * -o.inv_temperature, f.inverse, f.log_sum))
    put(row, LOGSUMEXP, log_partition(row, &f))
    return 0
