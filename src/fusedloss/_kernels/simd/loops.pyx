"""The two loops, which stage a job's samples and hand them to its formula."""

from cpython.pycapsule cimport PyCapsule_New

from ..job cimport OVER_CLASSES, Job, Loops, has_trait
from ..totals cimport Totals
from .elementwise.loop cimport plan_elements, run_elements
from .rows.loop cimport run_rows
from .rows.plan cimport plan_rows
from .vec cimport finish_streams


cdef void plan_job(Job* job) noexcept nogil:
    if has_trait(job, OVER_CLASSES):
        plan_rows(job)
    else:
        plan_elements(job)


cdef void run_job(const void* job, Py_ssize_t start, Py_ssize_t stop, char* scratch,
                  Totals* totals) noexcept nogil:
    if has_trait(<const Job*>job, OVER_CLASSES):
        run_rows(<const Job*>job, start, stop, scratch, totals)
    else:
        run_elements(<const Job*>job, start, stop, scratch, totals)
    finish_streams()


cdef Loops loops = Loops(plan_job, run_job)
LOOPS = PyCapsule_New(&loops, "loops", NULL)
