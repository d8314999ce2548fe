# A formula that can be called on arrays.

cdef enum Reduction:
    MEAN, SUM, NONE


cdef Reduction reduction_named(name) except *:
    if isinstance(name, str):
        if name == "mean":
            return MEAN
        if name == "sum":
            return SUM
        if name == "none":
            return NONE
    raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {name!r}")


cdef inline bint is_extreme(double size) noexcept:
    """Whether float32 arithmetic with a factor of this size could leave its range."""
    return not 1e-12 < size < 1e18


cdef inline bint strains_single(const Job* job, const Totals* totals) noexcept:
    return (job.weight.data != NULL
            and (totals.culprit == WEIGHT or is_extreme(value_of(totals.weight))))


@cython.final
cdef class Kernel:
    """A formula of the kernels, with its options, ready to be called on arrays.

    `targets` lists what a target may be. With "values" the formula is elementwise, and otherwise
    it works over `axis`. `rules` gives the words for bad input.
    """

    cdef Formula formula
    cdef int axis, least_classes
    cdef bint takes_values, takes_labels, takes_distributions, takes_scores, needs_double
    cdef const double[::1] class_weight
    cdef const float[::1] class_weight_single
    cdef readonly str name
    cdef object rules
    cdef str prediction_name, target_name

    def __init__(self, str name, options=(), *, targets, rules, axis=None, temperature=1.0,
                 ignore_index=None, class_weight=None, weighs_mean=False, on_probabilities=False,
                 symmetric=False, least_classes=2):
        self.name, self.rules, self.least_classes = name, rules, least_classes
        self.prediction_name, self.target_name = rules[:2]
        strncpy(self.formula.name, name.encode(), sizeof(self.formula.name) - 1)
        for i, option in enumerate(options[:MAX_OPTIONS]):
            self.formula.option[i] = option
        self.formula.sharpness = 1 / temperature
        self.formula.ignore_index = NAN if ignore_index is None else ignore_index
        self.formula.over_classes = axis is not None
        self.formula.on_probabilities = on_probabilities
        self.formula.weighs_mean = weighs_mean and class_weight is not None
        self.formula.symmetric = symmetric
        if abs(axis or 0) > MAX_AXES:
            raise ValueError(f"axis={axis} is out of range for any array")
        self.axis = axis or 0
        self.takes_values, self.takes_labels = "values" in targets, "labels" in targets
        self.takes_distributions = "distributions" in targets
        self.takes_scores = "scores" in targets
        sizes = [abs(option) for option in options] + [temperature]
        self.class_weight = self.class_weight_single = None
        if class_weight is not None:
            self.class_weight = class_weight
            sizes += [class_weight.max(), class_weight.min(initial=1, where=class_weight > 0)]
        self.needs_double = any([0 < size < np.inf and is_extreme(size) for size in sizes])
        if class_weight is not None and not self.needs_double:
            self.class_weight_single = class_weight.astype(np.float32)

    def value(self, prediction, target, sample_weight, reduction, int threads=0):
        return self.call(prediction, target, sample_weight, reduction_named(reduction), 0, None,
                         None, COMPUTE, threads)

    def derivatives(self, prediction, target, sample_weight, reduction, int order, grad_out=None,
                    hess_out=None, int threads=0):
        """(value, grad) for order 1, and (value, grad, hess) for order 2."""
        return self.call(prediction, target, sample_weight, reduction_named(reduction), order,
                         grad_out, hess_out, COMPUTE, threads)

    def tally(self, prediction, target, sample_weight, int threads=0):
        """(sum, the mean's denominator, samples counted, weight of hits, sample weight)."""
        return self.call(prediction, target, sample_weight, SUM, 0, None, None, TALLY, threads)

    def check(self, prediction, target, sample_weight, reduction):
        """Raises what a call would, computing no loss. Returns the mean's denominator."""
        reduction_named(reduction)
        return self.call(prediction, target, sample_weight, SUM, 0, None, None, CHECK, 0)[1]

    cdef int find_class_axis(self, cnp.ndarray prediction) except -2:
        if not self.formula.over_classes:
            return -1
        cdef int axis = self.axis + prediction.ndim if self.axis < 0 else self.axis
        if not 0 <= axis < prediction.ndim:
            raise faults.no_such_axis(self.rules, prediction, self.axis)
        if prediction.shape[axis] < self.least_classes:
            raise faults.too_few_classes(self.rules, prediction, self.axis, self.least_classes)
        if self.class_weight is not None and self.class_weight.shape[0] != prediction.shape[axis]:
            raise faults.class_weights_misfit(self.rules, self.class_weight.shape[0],
                                              prediction.shape[axis])
        return axis

    cdef Target add_target(self, Arrays arrays, target) except *:
        cdef bint takes_rows = self.takes_distributions or self.takes_scores
        if not (self.takes_values or self.takes_labels or takes_rows):
            return NO_TARGET
        cdef cnp.ndarray z = arrays.prediction, y = array_of(target, self.target_name)
        cdef Axes* axes = arrays.axes
        arrays.target = y
        if self.takes_labels and (y.ndim == 0 or has_shape(y, axes.shape, axes.count)):
            return LABELS
        if self.takes_values and (y.ndim == 0 or has_shape(y, z.shape, z.ndim)):
            if 0 < y.ndim < z.ndim:
                axes.count -= 1  # (n, 1) against (n,) has n samples
            return VALUES
        if takes_rows and has_shape(y, z.shape, z.ndim):
            return SCORES if self.takes_scores else DISTRIBUTIONS
        raise faults.target_misfit(self.rules, z, y, axes.class_axis, self.takes_labels, takes_rows)

    cdef void start(self, Job* job, Pass stage, Py_ssize_t samples, Py_ssize_t classes) noexcept:
        job.formula, job.stage, job.scale, job.weighed = self.formula, stage, 1, False
        job.samples, job.classes, job.formula.per_class = samples, classes, 1.0 / classes

    cdef void choose_precision(self, Job* job, bint single) noexcept:
        job.class_weight = NULL
        if self.class_weight is not None and single:
            job.class_weight = &self.class_weight_single[0]
        elif self.class_weight is not None:
            job.class_weight = &self.class_weight[0]

    cdef Totals run(self, Job* job, bint single, bint mean, bint in_place, int threads) except *:
        cdef Pass stage = job.stage
        cdef Totals totals, computed
        cdef double denominator
        cdef bint scaled = mean and job.grad.data != NULL
        cdef bint survey = in_place or scaled and (may_skip(job) or job.formula.weighs_mean)
        self.choose_precision(job, single)
        job.weighed = False
        job.scale = 1.0 / job.samples if scaled and job.samples else 1
        job.stage = stage if not survey else CHECK if in_place else WEIGH
        totals = execute(job, single, threads)
        job.stage = stage
        if single and strains_single(job, &totals):
            return self.run(job, False, mean, in_place, threads)
        if totals.culprit:
            return totals
        denominator = value_of(totals.denominator)
        if mean and denominator and not 0 < 1 / denominator < INFINITY:
            raise faults.weights_out_of_range(denominator)
        if survey:
            job.weighed = True
            if scaled:
                job.scale = 1 / denominator if denominator else 0
            computed = execute(job, single, threads)
            computed.weight, computed.denominator = totals.weight, totals.denominator
            totals = computed
        if single and job.weight.data and not in_place and totals.loss.high == INFINITY:
            return self.run(job, False, mean, False, threads)  # a weighted loss may have overflowed
        return totals

    cdef object fault(self, Job* job, Arrays arrays, Totals totals, bint single, int threads):
        if totals.culprit == FORMULA:
            return NotImplementedError(f"the kernels have no formula named {self.name!r}")
        cdef Totals again
        sample = arrays.index_of(totals.bad_sample)
        if follow_indices(arrays.axes):  # look again, for the value that the user would call first
            arrays.losses = arrays.grad = arrays.hess = None
            arrays.bind(job)
            job.stage = CHECK
            again = self.run(job, single, False, False, threads)
            if again.culprit:  # a sum on the very limit may round the other way
                totals, sample = again, arrays.index_of(again.bad_sample)
        if totals.culprit == WEIGHT:
            return faults.bad_weight(arrays.weight, sample)
        cdef int class_axis = arrays.axes.class_axis
        if totals.culprit == PREDICTION:
            return faults.bad_prediction(self.rules, arrays.prediction, sample, class_axis)
        return faults.bad_target(self.rules, arrays.target, sample,
                                 class_axis if has_rows(job) else -1,
                                 job.classes if job.target_kind == LABELS else 0)

    cdef object call(self, prediction, target, sample_weight, Reduction reduction, int order,
                     grad_out, hess_out, Pass stage, int threads):
        cdef Job job
        cdef Axes axes
        cdef Arrays arrays = Arrays.__new__(Arrays)
        if type(prediction) is not ndarray or type(target) is not ndarray and target is not None:
            prediction, target, sample_weight = match_names(
                prediction, target, sample_weight, self.axis if self.formula.over_classes else None,
                (self.prediction_name, self.target_name))
        cdef cnp.ndarray z = array_of(prediction, self.prediction_name)
        find_axes(&axes, z, self.find_class_axis(z))
        cdef Py_ssize_t classes = z.shape[axes.class_axis] if axes.class_axis >= 0 else 1
        self.start(&job, stage, cnp.PyArray_SIZE(z) // classes, classes)
        arrays.prediction, arrays.axes = z, &axes
        job.target_kind = self.add_target(arrays, target)
        arrays.add_weight(sample_weight)

        cdef bint wide_target = has_rows(&job) and format_of(arrays.target) >= FLOAT64
        cdef bint single = fits_single(format_of(z)) and not (wide_target and job.formula.symmetric)
        arrays.add_outputs(single, reduction == NONE, order, grad_out, hess_out)
        # Where float32 arithmetic would lose what the input holds, only the outputs are float32.
        if (self.needs_double or wide_target and job.target_kind == SCORES
                or self.takes_labels and job.classes > 1 << 22):
            single = False

        follow_memory(&axes, z)
        arrays.bind(&job)
        cdef Totals totals = self.run(&job, single, reduction == MEAN, arrays.in_place, threads)
        if totals.culprit:
            raise self.fault(&job, arrays, totals, single, threads)

        cdef double total = value_of(totals.loss), denominator = value_of(totals.denominator)
        if stage != COMPUTE:
            return total, denominator, totals.count, value_of(totals.hits), value_of(totals.weight)
        cdef object value = arrays.losses
        if reduction != NONE:
            value = total if reduction == SUM else total / denominator if denominator else NAN
        if order == 0:
            return value
        grad = arrays.grad if grad_out is None else grad_out
        if order == 1:
            return value, grad
        return value, grad, arrays.hess if hess_out is None else hess_out
