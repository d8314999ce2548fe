# Whether the label ranks among the first k classes. Ties go to the lower index.

from libc.math cimport INFINITY

from ..math cimport is_nan
from ..rows.api cimport (
    Classes, Options, Peak, Row, Sum, add, advance, argmax, at_class, at_label, classes_of, climb,
    empty_sum, maximum, no_peak, outranks, reported_hit, score_rivals, total,
)
from ..vec cimport Mask, Vec, any_lane, keep_if, likely, nan_if


cdef inline Vec likeliest_target(Row* row) noexcept nogil:
    """Its first class, or NaN if it holds NaN."""
    cdef Classes k = classes_of(row)
    cdef Peak peak = no_peak(&k)
    cdef Mask has_nan = 0
    while advance(&k):
        climb(&peak, &k, k.target)
        has_nan = has_nan | is_nan(k.target)
    peak = argmax(&k, peak)
    return nan_if(maximum(&k, keep_if(has_nan, 1)) > 0, peak.index)


cdef inline Vec accuracy(Row* row, const Options* o) noexcept nogil:
    cdef Vec label = row.label, score, best
    if row.has_labels:
        score = at_label(row)
        if o.top_k == 1:  # only a tie needs counting
            best = score_rivals(row)
            if likely(not any_lane(score == best)):
                return nan_if(is_nan(best), keep_if(score > best, 1))
    else:
        label = likeliest_target(row)
        score = at_class(row, keep_if(label < INFINITY, label))
    cdef Sum ahead = empty_sum()
    cdef Classes k = classes_of(row)
    while advance(&k):
        add(&ahead, &k, nan_if(is_nan(k.prediction), keep_if(outranks(&k, label, score), 1)))
    cdef Vec rank = total(&k, ahead)
    return nan_if(is_nan(rank + label), keep_if(rank < o.top_k, 1))


cdef inline Vec unknown_hit(Row* row, const Options* o) noexcept nogil:
    """For a tally, whose loss may have found the answer in passing."""
    cdef Vec hit = reported_hit(row)
    if any_lane(hit < 0):
        return accuracy(row, o)
    return hit
