# Crammer and Singer's hinge loss.

from libc.math cimport INFINITY

from ..math cimport *
from ..rows.api cimport *
from ..vec cimport *


cdef inline Vec multiclass_hinge(Row* row, const Options* o) noexcept nogil:
    cdef Vec best = -INFINITY, has_nan = 0, first = -INFINITY
    cdef Classes k = classes_of(row)
    while advance(&k):
        best = where(k.is_label, best, vmax(k.prediction, best))
        has_nan = where(is_nan(k.prediction), 1, has_nan)
    best = maximum(&k, best)
    cdef Vec loss = nan_if(maximum(&k, has_nan) > 0, vmax(0, (best - at_label(row)) + 1))
    if not row.wants_grad:
        return loss

    k = classes_of(row)
    while advance(&k):  # the first of the best rivals takes the gradient
        first = vmax(where((k.prediction == best) & ~k.is_label, -k.index, -INFINITY), first)
    cdef Vec rival = -maximum(&k, first)
    k = derivatives_of(row, loss, keep_if(loss > 0, 1))
    while advance(&k):
        write(&k, keep_if(k.index == rival, 1) - keep_if(k.is_label, 1), 0)
    return loss
