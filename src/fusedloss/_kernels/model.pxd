# What the engine hands to the loop of a linear model, whose scores are a job's prediction.

from .job cimport Job, Runner

cdef struct Model:
    const Job* job
    Runner loss
    const void* X  # in the working type
    Py_ssize_t features, outputs
    bint by_rows  # X's rows are contiguous; if not, its columns are
    Py_ssize_t stride  # from one of those to the next, in values
    const void* coef  # in the working type: a row for each output, padded with zeros
    const double* intercept
    Py_ssize_t block  # rows of X worked on together
    Py_ssize_t coef_pitch, score_pitch  # the padded lengths of a row of coef, and of a block
    double* grads  # one for each task, or NULL for the value alone
    Py_ssize_t grad_pitch, task_size
