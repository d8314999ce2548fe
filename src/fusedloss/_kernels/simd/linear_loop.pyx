"""The loop of a linear model. For each block of X's rows it takes the scores, has the loss turn
them into their gradient, and multiplies that by the block while it is still in cache."""

from cpython.pycapsule cimport PyCapsule_New
from libc.string cimport memset

from ..job cimport (
    COLUMN_OPTION, GRAD, OVER_CLASSES, PREDICTION, TARGET, Job, Operand, has_trait, parts,
)
from ..model cimport Model
from ..totals cimport Compensated, Totals, value_of
from .column cimport add_column
from .matmul cimport Block, Rows, fetch_rate, multiply_block
from .vec cimport LANES, Vec, real, store


cdef void dots(Block* b, Py_ssize_t outputs, Rows along, Rows across) noexcept nogil:
    multiply_block(True, b, outputs, along, across)


cdef void combine(Block* b, Py_ssize_t outputs, Rows across, Rows along) noexcept nogil:
    multiply_block(False, b, outputs, along, across)


cdef Block block_of(const Model* m, Py_ssize_t start, Py_ssize_t count,
                    int products) noexcept nogil:
    cdef Py_ssize_t row_stride = m.stride if m.by_rows else 1
    cdef Block b
    b.first = <const real*>m.X + start * row_stride
    b.following = b.first + count * row_stride
    b.lines = count if m.by_rows else m.features
    b.length = m.features if m.by_rows else count
    b.stride, b.fetched, b.fetch_rate = m.stride, 0, fetch_rate(m.outputs, products)
    return b


cdef void take_scores(const Model* m, Block* b, Rows scores, Py_ssize_t count) noexcept nogil:
    cdef Rows coef = Rows(<real*>m.coef, m.coef_pitch)
    cdef Py_ssize_t i, k
    for k in range(m.outputs):
        for i in range(parts(count, LANES)):
            store(scores.first + k * scores.pitch + i * LANES, <Vec><real>m.intercept[k])
    (dots if m.by_rows else combine)(b, m.outputs, coef, scores)


cdef void take_loss(const Model* m, Job* job, Rows scores, Py_ssize_t start, Py_ssize_t count,
                    char* scratch, Totals* totals) noexcept nogil:
    """An elementwise loss takes one output at a time, against that column of the target."""
    cdef const Operand* given
    cdef Py_ssize_t k
    cdef int role
    for k in range(1 if has_trait(job, OVER_CLASSES) else m.outputs):
        for role in range(TARGET, COLUMN_OPTION + 1):
            given = &m.job.operand[role]
            if given.data and role != GRAD:
                job.operand[role].data = (given.data + start * given.strides[0]
                                          + k * given.class_stride)
        job.operand[<int>PREDICTION].data = <char*>(scores.first + k * scores.pitch)
        if m.grads:
            job.operand[<int>GRAD].data = job.operand[<int>PREDICTION].data
        m.loss(job, 0, count, scratch, totals)


cdef void add_gradient(const Model* m, Block* b, Rows d_scores, Py_ssize_t count, Rows part,
                       double* grad) noexcept nogil:
    """Only one block is summed in the working type. A row of `grad` ends with the intercept's."""
    cdef Py_ssize_t j, k
    cdef Compensated total
    for k in range(m.outputs):
        memset(d_scores.first + k * d_scores.pitch + count, 0, (-count & LANES - 1) * sizeof(real))
    memset(part.first, 0, m.outputs * part.pitch * sizeof(real))
    (combine if m.by_rows else dots)(b, m.outputs, d_scores, part)
    for k in range(m.outputs):
        for j in range(m.features):
            grad[j] += part.first[k * part.pitch + j]
        total = Compensated(0, 0)
        add_column(&total, d_scores.first + k * d_scores.pitch, count)
        grad[m.features] += value_of(total)
        grad += m.features + 1


cdef void run_model(const void* model, Py_ssize_t start, Py_ssize_t stop, char* scratch,
                    Totals* totals) noexcept nogil:
    cdef const Model* m = <const Model*>model
    cdef Job job = m.job[0]  # this thread's own, to point at each block
    cdef double* grad = m.grads + start // m.task_size * m.grad_pitch if m.grads else NULL
    cdef Rows scores = Rows(<real*>scratch, m.score_pitch)
    cdef Rows part = Rows(scores.first + m.outputs * scores.pitch, m.coef_pitch)
    cdef char* for_loss = <char*>(part.first + m.outputs * part.pitch)
    cdef Py_ssize_t count
    cdef Block b
    if grad:
        memset(grad, 0, m.grad_pitch * sizeof(double))
    while start < stop:
        count = min(stop - start, m.block)
        b = block_of(m, start, count, 2 if grad else 1)
        take_scores(m, &b, scores, count)
        take_loss(m, &job, scores, start, count, for_loss, totals)
        if grad:
            add_gradient(m, &b, scores, count, part, grad)
        start += count


RUN_MODEL = PyCapsule_New(<void*>run_model, "run_model", NULL)
