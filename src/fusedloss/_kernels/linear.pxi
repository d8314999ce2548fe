# Runs a loss on the scores of a linear model, in one pass over X.
#
# The cut into tasks depends on the shapes alone, and each task has a gradient of its own. These are
# added in order, so the result has the same bits on any number of threads.

cdef enum:
    PADDING = 32  # values: a whole number of vectors and of cache lines, on any instruction set
    MAX_BLOCK = 1024  # rows
    ROWS_BYTES = 114688  # of a block in C order, so that two fit the second-level cache
    COLUMNS_BYTES = 4194304  # in Fortran order, where memory delivers short columns slowly
    MAX_MODEL_TASKS = 64
    TASK_WORK = 65536  # products, at least
    TASK_ROWS = 32  # for each output, at least, or the tasks' gradients would rival X in size
    GRADIENTS_BYTES = 16777216  # for all tasks together

cdef struct ModelSchedule:
    const Model* model
    const Job* job
    const Kernels* kernels
    Py_ssize_t task_size
    char* scratch
    Py_ssize_t scratch_step
    double* grads  # NULL for the value alone
    Py_ssize_t grad_step
    Totals totals[MAX_MODEL_TASKS]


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

    cdef Job job
    cdef bint single_loss = floating is float and not kernel.needs_double
    describe_scores(&job, kernel, &model, samples, sizeof(floating), target, weights, with_grad)
    kernel.choose_precision(&job, single_loss)
    tables[single_loss].plan(&job)
    model.loss = tables[single_loss].run

    cdef ModelSchedule s
    cdef Py_ssize_t tasks = count_tasks(&model, samples)
    cdef Py_ssize_t work = samples * features * sizeof(floating)
    cdef int threads = min(thread_limit(), tasks)
    cdef Py_ssize_t coef_bytes = outputs * model.coef_pitch * sizeof(floating)
    s.model, s.job, s.kernels = &model, &job, tables[floating is float]
    s.task_size = round_up(parts(samples, tasks), PADDING)
    s.scratch_step = (outputs * model.score_pitch * sizeof(floating) + coef_bytes
                      + round_up(job.plan.scratch_bytes, CACHE_LINE) + GAP)

    cdef char[::1] memory = np.empty(CACHE_LINE + coef_bytes + threads * s.scratch_step, np.int8)
    cdef floating* padded = <floating*>aligned(&memory[0])
    for k in range(outputs):
        for j in range(model.coef_pitch):
            padded[k * model.coef_pitch + j] = coef[k, j] if j < features else 0
    cdef const double[::1] packed_intercept = np.ascontiguousarray(intercept)
    model.coef, model.intercept = padded, &packed_intercept[0]
    s.scratch = <char*>padded + coef_bytes

    cdef double[:, ::1] grads
    s.grads = NULL
    s.grad_step = outputs * (features + 1) + PADDING  # no cache line is shared
    if with_grad:
        grads = np.empty((tasks, s.grad_step))
        s.grads = &grads[0, 0]
    run_tasks(run_model_task, &s, tasks, threads, 1, work)

    for k in range(1, tasks):
        merge(s.totals, s.totals + k)
        for j in range(s.grad_step if with_grad else 0):
            grads[0, j] += grads[k, j]
    if s.totals[0].culprit:
        raise ValueError("the targets or weights do not suit scores of this type")
    if not with_grad:
        return value_of(s.totals[0].loss), None
    return value_of(s.totals[0].loss), grads.base[0, :s.grad_step - PADDING].reshape(outputs, -1)


cdef void run_model_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef ModelSchedule* s = <ModelSchedule*>context
    cdef Job job = s.job[0]
    cdef double* grad = s.grads + task * s.grad_step if s.grads else NULL
    cdef Py_ssize_t j
    cdef Totals totals
    clear(&totals)
    for j in range(s.grad_step if grad else 0):
        grad[j] = 0
    s.kernels.run_model(s.model, &job, task * s.task_size,
                        min((task + 1) * s.task_size, job.samples),
                        s.scratch + thread * s.scratch_step, grad, &totals)
    s.totals[task] = totals


cdef void describe_scores(Job* job, Kernel kernel, const Model* model, Py_ssize_t samples,
                          int itemsize, cnp.ndarray target, cnp.ndarray weights,
                          bint with_grad) noexcept:
    """A job whose prediction is a block of scores, with a row for each output."""
    cdef bint has_columns = target.ndim == 2 and target.shape[1] > 1
    cdef Axes axes
    axes.count, axes.class_axis, axes.shape[0], axes.order[0] = 1, 1, samples, 0
    kernel.start(job, COMPUTE, samples, model.outputs if kernel.formula.over_classes else 1)
    job.target_kind = (VALUES if kernel.takes_values else SCORES if kernel.takes_scores
                       else DISTRIBUTIONS if has_columns else LABELS)
    bind(&job.target, target, &axes, has_columns)
    bind(&job.weight, weights, &axes, False)

    cdef Operand* scores = &job.prediction
    scores.data = <char*>job  # anything but NULL: each block sets it
    scores.format, scores.itemsize = float_format(itemsize), itemsize
    scores.swapped, scores.plain, scores.class_stride = False, True, model.score_pitch * itemsize
    scores.ndim, scores.shape[0], scores.strides[0] = 1, samples, itemsize
    job.grad = scores[0]
    job.losses.data = job.hess.data = NULL
    if not with_grad:
        job.grad.data = NULL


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
