# The softmax that the formulas on logits share.

from libc.math cimport INFINITY

from ..math cimport exp_of_difference, is_nan, log1p, tanh, vabs
from ..vec cimport (
    Vec, any_lane, keep_if, likely, load, muladd, nan_if, not_below, real, store, unlikely, vmax,
    where,
)
from .classes cimport (
    Classes, Sum, add, add_where, advance, at_label, classes_of, empty_sum, maximum,
    next_pass_is_due, over_tiles, scan, tile_maximum, tile_total,
)
from .panel cimport CAPPED_LOGITS, MAXIMUM, SOFTMAX
from .row cimport Row, report_hit

# p = e / (1 + rest), for e = exp((z − shift)/T). One class has e = 1, and keeping that out of the
# sum keeps the tails.
cdef struct Softmax:
    Vec shift, rest
    Vec inverse, log_sum  # of 1 + rest; NaN if the row has no softmax
    Vec largest, others  # the largest e, and the sum without it
    const real* logits
    real* exps  # where the first pass leaves e for later ones, or NULL

# A class's probability, its complement, and its logarithm, each to full relative accuracy.
cdef struct Probability:
    Vec p, q, log_p


cdef inline Vec difference(Vec z, Vec shift) noexcept nogil:
    """z − shift, which is 0 where both are the same infinity."""
    return keep_if(z != shift, z - shift)


cdef inline Vec logit(const Classes* k, const Softmax* f) noexcept nogil:
    return load(f.logits + k.input_at)


cdef inline Vec gap(const Classes* k, const Softmax* f) noexcept nogil:
    """From the class's logit up to the largest. It hides NaN, which `log_sum` has."""
    return vmax(f.shift - logit(k, f), 0)


cdef inline Vec exponential(const Classes* k, const Softmax* f) noexcept nogil:
    if likely(f.exps != NULL):
        return load(f.exps + k.at)
    return exp_of_difference(difference(logit(k, f), f.shift), k.row.rate)


cdef inline Probability probability(const Classes* k, const Softmax* f) noexcept nogil:
    """p is 0 where it, or a derivative of its size, would be subnormal, which is slow."""
    cdef Probability c
    cdef Vec e = exponential(k, f)
    c.p = keep_if(not_below(e, k.least * (1 + f.rest)), e) * f.inverse
    c.q = ((f.largest - e) + f.others) * f.inverse
    c.log_p = muladd(gap(k, f), -k.row.inv_temperature, -f.log_sum)
    return c


cdef inline Vec log_partition(const Row* row, const Softmax* f) noexcept nogil:
    """log Σ exp(z/T), which has a limit where the softmax has none."""
    return nan_if(is_nan(f.rest), muladd(f.shift, row.inv_temperature,
                                         keep_if(vabs(f.shift) != INFINITY, f.log_sum)))


cdef inline Softmax finite_softmax_from(Vec shift, Vec rest) noexcept nogil:
    cdef Softmax f
    f.shift, f.rest, f.largest, f.others = shift, rest, 1, rest
    f.inverse, f.log_sum = 1 / (1 + rest), log1p(rest)
    f.logits = f.exps = NULL
    return f


cdef inline Vec defined(Vec shift, Vec rest) noexcept nogil:
    """Of infinite shifts, only a single +inf has a limit."""
    if unlikely(any_lane(vabs(shift) == INFINITY)):
        return nan_if((shift == -INFINITY) | (rest > keep_if(shift != INFINITY, INFINITY)), rest)
    return rest


cdef inline Softmax softmax_from(Vec shift, Vec rest) noexcept nogil:
    cdef Softmax f = finite_softmax_from(shift, defined(shift, rest))
    f.rest = rest
    return f


cdef inline Vec tile_max_of(Row* row, const real* logits) noexcept nogil:
    cdef Vec largest = -INFINITY
    cdef Classes k = scan(row, next_pass_is_due(row))
    while advance(&k):
        largest = vmax(load(logits + k.input_at), largest)
    return tile_maximum(&k, largest)


cdef inline Softmax find_softmax(Row* row, const real* logits, real* exps,
                                 bint keeps_tail) noexcept nogil:
    """Each tile of a long row is shifted by its own maximum, so that it is read only once."""
    cdef Sum terms = empty_sum(), count = empty_sum()
    cdef Vec max_logit = tile_max_of(row, logits), z, e, rest
    cdef Classes k = classes_of(row)
    while advance(&k):
        z = load(logits + k.input_at)
        e = exp_of_difference(difference(z, max_logit), row.rate)
        if exps:
            store(exps + k.at, e)
        if keeps_tail:
            add_where(&terms, &k, z != max_logit, e)
            add_where(&count, &k, z != max_logit, 1)
        else:
            add(&terms, &k, e)
    if keeps_tail:  # the others tie with the top
        rest = tile_total(&k, terms) + (<real>(row.panel.width - 1) - tile_total(&k, count))
    else:
        rest = tile_total(&k, terms) - 1
    rest = over_tiles(&k, rest, SOFTMAX)
    cdef Softmax f = softmax_from(over_tiles(&k, max_logit, MAXIMUM), rest)
    f.logits, f.exps = logits, exps
    return f


cdef inline Softmax softmax_of(Row* row) noexcept nogil:
    """Of the prediction. Its shift is the largest logit."""
    cdef Softmax f = find_softmax(row, row.logits, row.model_exps, True)
    if row.counts_hits and row.has_labels and not row.softcap:
        # Where the others together weigh less than the top, a label on top has no equal.
        report_hit(row, at_label(row),
                   where((at_label(row) == f.shift) & (f.rest < 1), -INFINITY, f.shift), f.rest)
    return f


cdef inline Softmax log_softmax_of(Row* row) noexcept nogil:
    """The same, for a formula that will not ask for p or q."""
    return find_softmax(row, row.logits, NULL, True)


cdef inline Softmax plain_softmax_of(Row* row) noexcept nogil:
    """The same, for one that will ask for p alone."""
    return find_softmax(row, row.logits, row.model_exps, False)


cdef inline Softmax teacher_softmax_of(Row* row) noexcept nogil:
    return find_softmax(row, row.target, row.teacher_exps, True)


# ---- A cap on the logits: c·tanh(z/c) ----

cdef inline Vec capped(const Row* row, Vec z) noexcept nogil:
    if not row.softcap:
        return z
    return where(z == -INFINITY, z, row.softcap * tanh(z * (1 / row.softcap)))


cdef inline void cap_logits(Row* row, double softcap) noexcept nogil:
    """From here on, the softmax is that of the capped logits. A cap of 0 stands for none."""
    cdef real* logits = row.panel.buffer[<int>CAPPED_LOGITS]
    if not softcap:
        return
    cdef Classes k = scan(row, True)
    row.softcap, row.logits = softcap, logits
    while advance(&k):
        store(logits + k.at, capped(row, k.prediction))
