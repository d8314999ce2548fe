# Crammer and Singer's hinge loss.

from libc.math cimport INFINITY

from ..rows.api cimport (
    Classes, Options, Row, advance, at_label, classes_but, derivatives_of, larger, maximum,
    report_hit, score_rivals, write,
)
from ..vec cimport Vec, keep_if, vmax, where


cdef inline Vec multiclass_hinge(Row* row, const Options* o) noexcept nogil:
    cdef Vec best = score_rivals(row), score = at_label(row)
    cdef Vec loss = vmax(0, (best - score) + 1)
    report_hit(row, score, best, best)
    if not row.wants_grad:
        return loss

    cdef Classes k = classes_but(row, row.label)
    cdef Vec first = -INFINITY
    while advance(&k):  # the first of the best rivals takes the gradient
        first = larger(&k, first, where(k.prediction == best, -k.index, -INFINITY))
    cdef Vec rival = -maximum(&k, first)
    k = derivatives_of(row, loss, keep_if(loss > 0, 1))
    while advance(&k):
        write(&k, keep_if(k.index == rival, 1) - keep_if(k.is_label, 1), 0)
    return loss
