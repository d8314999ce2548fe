# A block is the elements that a formula works on together, as contiguous columns.

from ...options cimport Options
from ...totals cimport Compensated, Totals
from ..column cimport Column
from ..prefetch cimport Ahead
from ..vec cimport real

cdef struct Block:
    Py_ssize_t start, count
    const real* z
    Column y, column_option
    const real* weights
    const real* rounding  # what rounding huge integers took off z − y
    real* checkpoints
    real* losses  # never NULL, and only sure to be filled if `keeps_losses`
    real* grad
    real* hess
    real grad_scale
    bint only_checks, keeps_losses, streams
    const Options* options
    Ahead next_z, next_y, next_weights
    Compensated loss, weight  # the sums. That of the weights is infinite if any is bad
    Totals* totals
