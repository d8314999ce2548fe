"""Runs a loss on the scores of a linear model, in one pass over X.

Each task has a gradient of its own. These are added in order, so the result has the same bits on
any number of threads.
"""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from cython cimport floating

from .engine cimport Kernel
from .job cimport (
    CACHE_LINE, COLUMN_OPTION, COMPUTE, DISTRIBUTIONS, GRAD, LABELS, OPERANDS, OVER_CLASSES,
    PREDICTION, TARGET, TEACHER, VALUES, WEIGHT, Job, Operand, Runner, float_format, parts,
    round_up,
)
from .model cimport Model
from .operands cimport Axes, describe
from .passes cimport Call
from .scheduler cimport Schedule, aligned, run_schedule
from .table cimport loops_for
from .totals cimport Totals, clear, value_of

import numpy as np

from .table import compiled

cnp.import_array()

cdef enum:
    PADDING = 32  # values: a whole number of vectors and of cache lines, on any instruction set
    MAX_BLOCK = 1024  # rows
    ROWS_BYTES = 114688  # of a block in C order, so that two fit the second-level cache
    COLUMNS_BYTES = 4194304  # in Fortran order, where memory delivers short columns slowly
    MAX_MODEL_TASKS = 64
    TASK_WORK = 65536  # products, at least
    TASK_ROWS = 32  # for each output, at least, or the tasks' gradients would rival X in size
    GRADIENTS_BYTES = 16777216  # for all tasks together


def fused_loss(Kernel kernel, const floating[:, :] X, const double[:, :] coef,
               const double[:] intercept, cnp.ndarray target, cnp.ndarray weights, bint with_grad):
    """The summed loss of X @ coef.T + intercept, and its gradient with the intercept's last.

    X's rows or columns are contiguous and aligned. The kernel has checked target and weights.
    """
    cdef Py_ssize_t samples = X.shape[0], features = X.shape[1], outputs = coef.shape[0], k, j
    cdef Model model
    model.X, model.features, model.outputs = &X[0, 0], features, outputs
    model.by_rows = X.strides[1] == sizeof(floating) and (features > 1
                                                          or X.strides[0] != sizeof(floating))
    model.stride = X.strides[0 if model.by_rows else 1] // <Py_ssize_t>sizeof(floating)
    model.block = block_rows(model.by_rows, features * sizeof(floating))
    model.coef_pitch, model.score_pitch = pitch_for(features), pitch_for(model.block)

    cdef Call call
    cdef bint single = floating is float and not kernel.needs_double
    kernel.start(&call, samples, outputs if kernel.traits & OVER_CLASSES else 1)
    call.job.formula = call.formula + single
    call.job.class_weight = call.class_weights[single]
    describe_scores(&call.job, &model, sizeof(floating), target, weights, kernel.column_option)
    if not with_grad:
        call.job.operand[<int>GRAD].data = NULL
    loops_for(single).plan(&call.job)
    model.job, model.loss = &call.job, loops_for(single).run

    cdef Py_ssize_t coef_bytes = outputs * model.coef_pitch * sizeof(floating)
    cdef char[::1] memory = np.empty(CACHE_LINE + coef_bytes, np.int8)
    cdef floating* padded = <floating*>aligned(&memory[0])
    for k in range(outputs):
        for j in range(model.coef_pitch):
            padded[k * model.coef_pitch + j] = coef[k, j] if j < features else 0
    cdef const double[::1] packed_intercept = np.ascontiguousarray(intercept)
    model.coef, model.intercept = padded, &packed_intercept[0]

    model.task_size = round_up(parts(samples, count_tasks(&model, samples)), PADDING)
    model.grad_pitch = outputs * (features + 1) + PADDING  # no cache line is shared
    cdef double[:, ::1] grads = np.empty((parts(samples, model.task_size) if with_grad else 1,
                                          model.grad_pitch))
    model.grads = &grads[0, 0] if with_grad else NULL

    cdef Totals totals
    cdef Py_ssize_t scores_bytes = outputs * model.score_pitch * sizeof(floating)
    loop = compiled("linear_loop", floating is float).RUN_MODEL
    clear(&totals)
    run_schedule(Schedule(<Runner>PyCapsule_GetPointer(loop, "run_model"), &model, samples,
                          model.task_size, scores_bytes + coef_bytes + call.job.plan.scratch_bytes,
                          samples * (features + 8) * outputs * sizeof(floating), NULL), 0, &totals)
    if totals.is_refused:
        raise ValueError("the targets or weights do not suit scores of this type")
    if not with_grad:
        return value_of(totals.loss), None
    for k in range(1, grads.shape[0]):
        for j in range(model.grad_pitch):
            grads[0, j] += grads[k, j]
    return value_of(totals.loss), grads.base[0, :model.grad_pitch - PADDING].reshape(outputs, -1)


cdef void describe_scores(Job* job, const Model* model, int itemsize, cnp.ndarray target,
                          cnp.ndarray weights, cnp.ndarray column_option) noexcept:
    """A job whose prediction is a block of scores, with a row for each output."""
    cdef bint has_columns = target.ndim == 2 and target.shape[1] > 1
    cdef int role, kinds = job.formula.traits & (VALUES | LABELS | DISTRIBUTIONS | TEACHER)
    cdef Axes axes
    axes.count, axes.class_axis, axes.shape[0], axes.order[0] = 1, 1, job.samples, 0
    job.stage, job.weight_scale, job.grad_scale = COMPUTE, 1, 1
    job.team = NULL
    job.target_kind = kinds
    if kinds == LABELS | DISTRIBUTIONS:
        job.target_kind = DISTRIBUTIONS if has_columns else LABELS
    for role in range(OPERANDS):
        job.operand[role].data = NULL
    describe(&job.operand[<int>TARGET], target, &axes, has_columns)
    if weights is not None:
        describe(&job.operand[<int>WEIGHT], weights, &axes, False)
    if column_option is not None:
        describe(&job.operand[<int>COLUMN_OPTION], column_option[None], &axes, True)

    cdef Operand* scores = &job.operand[<int>PREDICTION]
    scores.data = <char*>job  # anything but NULL: each block sets it
    scores.format, scores.itemsize = float_format(itemsize), itemsize
    scores.swapped, scores.plain, scores.class_stride = False, True, model.score_pitch * itemsize
    scores.ndim, scores.shape[0], scores.strides[0] = 1, job.samples, itemsize
    job.operand[<int>GRAD] = scores[0]


cdef Py_ssize_t block_rows(bint by_rows, Py_ssize_t row_bytes) noexcept:
    cdef Py_ssize_t rows = (ROWS_BYTES if by_rows else COLUMNS_BYTES) // row_bytes
    return max(PADDING, min(rows, MAX_BLOCK) // PADDING * PADDING)


cdef Py_ssize_t count_tasks(const Model* m, Py_ssize_t samples) noexcept:
    """A power of two, which shares out evenly among the usual numbers of threads."""
    cdef Py_ssize_t coefficients = m.outputs * (m.features + PADDING), tasks = 1
    cdef Py_ssize_t most = min(MAX_MODEL_TASKS, samples * coefficients // TASK_WORK,
                               max(2, samples // (TASK_ROWS * m.outputs)),
                               GRADIENTS_BYTES // (8 * coefficients))
    while 2 * tasks <= most:
        tasks *= 2
    return tasks


cdef inline Py_ssize_t pitch_for(Py_ssize_t length) noexcept:
    """An odd multiple of the padding, since a power of two would crowd a few cache sets."""
    return round_up(length, PADDING) | PADDING
