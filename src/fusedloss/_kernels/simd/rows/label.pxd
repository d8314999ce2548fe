# The softmax for a loss of the label's probability. The label's own logit serves as the shift, so
# one pass does, unless the label lies far below the largest logit.

from libc.math cimport INFINITY

from ..math cimport exp_of_difference, exp_or_huge
from ..vec cimport (
    Vec, any_lane, keep_if, likely, muladd, not_below, store, unlikely, vmax, where, zero_if,
)
from .classes cimport (
    Classes, Sum, add, advance, at_label, classes_but, classes_of, empty_sum, larger, maximum,
    total,
)
from .row cimport ANYTHING, CONCLUSION, Row, counted, halfway, report_hit
from .softmax cimport (
    Probability, Softmax, capped, defined, difference, exponential, finite_softmax_from,
    tile_max_of,
)


cdef inline bint needs_best_rival(const Row* row) noexcept nogil:
    return row.request == ANYTHING or unlikely(row.counts_hits)


cdef inline Vec sum_rivals(Row* row, Vec shift, bint careful, Vec* best_rival) noexcept nogil:
    """Σ e over all classes but the label."""
    cdef Sum rivals = empty_sum()
    cdef Vec e, best = -INFINITY
    cdef Classes k = classes_but(row, row.label)
    while advance(&k):
        if careful:
            e = exp_of_difference(difference(k.logit, shift), row.rate)
        else:
            e = exp_or_huge(k.logit - shift, row.rate)
        if row.wants_grad and row.model_exps:
            store(row.model_exps + k.at, e)
        add(&rivals, &k, e)
        if needs_best_rival(row):
            best = larger(&k, best, k.logit)
    if needs_best_rival(row):
        best_rival[0] = maximum(&k, best)
    return total(&k, rivals)


cdef inline Probability softmax_at_label(Row* row, Softmax* f) noexcept nogil:
    """Of the other classes, `f` then gives p, and q if a Hessian is wanted."""
    cdef Probability label
    cdef Vec z = capped(row, at_label(row)), shift = z, max_logit = z, best_rival = 0, rivals = 0
    cdef Vec own = 1, log_own = 0, rest, defined_rest
    cdef double reach = 40 / row.inv_temperature
    cdef bint remembers = not row.replay and row.request != CONCLUSION, is_far = False
    if remembers and unlikely(row.panel.batch.was_far):  # a look is cheaper than a wasted pass
        max_logit = tile_max_of(row, row.logits)
        is_far = row.panel.batch.was_far = any_lane(counted(row, not_below(max_logit - z, reach)))
    if likely(not is_far):
        defined_rest = rest = rivals = sum_rivals(row, z, False, &best_rival)
        # Just under exp(40), so that a look changes no result. An infinite z is far too.
        is_far = any_lane(counted(row, not_below(rivals + 0 * z, 2.35e17)))
        if needs_best_rival(row):
            max_logit = vmax(best_rival, z)
        elif unlikely(is_far):
            max_logit = tile_max_of(row, row.logits)
    if unlikely(is_far):
        if remembers:
            row.panel.batch.was_far = True
        shift = where(max_logit - z < reach, z, max_logit)
        rivals = sum_rivals(row, shift, True, &best_rival)
        own = exp_of_difference(difference(z, shift), row.rate)
        log_own = difference(z, shift) * row.inv_temperature
        rest = rivals + (own - 1)
        defined_rest = defined(shift, rest)
    f[0] = finite_softmax_from(shift, halfway(row, 0, defined_rest))
    f.rest, f.logits, f.exps = rest, row.logits, row.model_exps
    label.p, label.q = own * f.inverse, halfway(row, 1, rivals) * f.inverse
    label.log_p = halfway(row, 2, log_own) - f.log_sum
    if not row.softcap:
        report_hit(row, z, best_rival, rest)
    if unlikely(row.wants_hess):
        find_others(row, f, max_logit)
    return label


cdef inline void find_others(Row* row, Softmax* f, Vec max_logit) noexcept nogil:
    cdef Sum below = empty_sum(), ties = empty_sum()
    cdef Classes k = classes_of(row)
    cdef Vec e
    f.largest = exp_of_difference(difference(max_logit, f.shift), row.rate)
    while advance(&k):
        e = exponential(&k, f)
        add(&below, &k, keep_if(e != f.largest, e))
        add(&ties, &k, zero_if(e != f.largest, 1))
    f.others = total(&k, below)
    f.others = muladd(total(&k, ties) - 1, f.largest, f.others)
