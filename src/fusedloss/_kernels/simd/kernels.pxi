# The kernels. The build compiles this once for each instruction set and precision.

from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport INFINITY, ilogb
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport llabs
from libc.string cimport memcmp, memcpy, memset, strlen

from fusedloss._kernels.job cimport *
from fusedloss._kernels.simd.vec cimport *

include "math.pxi"
include "staging.pxi"
include "columns.pxi"

include "elements/sweep.pxi"
include "elements/loop.pxi"

include "rows/panel.pxi"
include "rows/fetches.pxi"
include "rows/walk.pxi"
include "rows/fold.pxi"
include "rows/chunks.pxi"
include "rows/passes.pxi"
include "rows/softmax.pxi"
include "rows/ranking.pxi"
include "rows/checks.pxi"
include "rows/loop.pxi"

include "formulas/regression.pxi"
include "formulas/binary.pxi"
include "formulas/logits.pxi"
include "formulas/probabilities.pxi"
include "formulas/table.pxi"

include "products.pxi"
include "model_loop.pxi"


cdef void plan_job(Job* job) noexcept nogil:
    if job.formula.over_classes:
        plan_rows(job)
    else:
        plan_elements(job)


cdef void run_job(const Job* job, Py_ssize_t start, Py_ssize_t stop, char* scratch,
                  const Team* team, Totals* totals) noexcept nogil:
    if job.formula.over_classes:
        run_rows(job, start, stop, scratch, team, totals)
    else:
        run_elements(job, start, stop, scratch, totals)


cdef Kernels table = Kernels(plan=plan_job, run=run_job, run_model=run_model)
kernels = PyCapsule_New(&table, "kernels", NULL)
