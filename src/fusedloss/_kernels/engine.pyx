"""The engine: checks a call's arrays, describes them as a job, and has the loops run it."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN
from libc.string cimport memset

from .arrays cimport array_of, arrays_for
from .float_mode cimport FloatMode, enter_default_mode, restore_mode
from .job cimport (
    CACHED_BYTES, CHECK, COLUMN_OPTION, COMPUTE, COUNTED_WEIGHT, DENOMINATOR, DISTRIBUTIONS,
    FLOAT64, GRAD, HESS, HIT, LABELS, LOSS, MAX_AXES, MEAN_AND_SPREAD, OPERANDS, OVER_CLASSES,
    PREDICTION, SHARES_TARGET, STATISTIC, SYMMETRIC, TALLY, TARGET, TEACHER, VALUES, WEIGHS_MEAN,
    WEIGHT, Job, Stage, has_target_rows,
)
from .operands cimport fits_single, follow_indices, follow_memory, format_of
from .passes cimport can_divide, is_extreme, run_passes, run_without_outputs
from .shapes cimport has_shape
from .table cimport find_formula, formula_at
from .totals cimport Moments, Totals, recentred, value_of

import numpy as np

from .._tables import match_names
from . import faults
from .results import PerSample, Tally

cnp.import_array()
cdef object ndarray = np.ndarray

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


cdef Options options_from(dict given) except *:
    cdef Options options
    memset(&options, 0, sizeof(options))
    cdef dict known = options
    if unknown := given.keys() - known.keys():
        raise TypeError(f"options.pxd has no option named {unknown.pop()!r}")
    return known | given


cdef list extremes(weights):
    return [weights.max(), weights.min(initial=1, where=weights > 0)]


cdef int output_type(const Call* call, Arrays arrays) noexcept:
    """That of the prediction, unless the target is data like it, and wider."""
    cdef bint is_wider = (call.job.target_kind
                          and call.formula.traits & SYMMETRIC
                          and format_of(arrays.by_role[TARGET]) >= FLOAT64)
    return (cnp.NPY_FLOAT if fits_single(format_of(arrays.by_role[PREDICTION])) and not is_wider
            else cnp.NPY_DOUBLE)


cdef object value_from(const Call* call, Arrays arrays, Reduction reduction):
    if reduction == NONE:
        return arrays.by_role[LOSS]
    return call.mean if reduction == MEAN else call.sum


@cython.final
cdef class Kernel:
    """A row of the table of formulas, with its options, ready to be called on arrays.

    `rules` gives the words for bad input. One of the options may be an array, with an entry for
    each column.
    """

    def __init__(self, str name, rules, axis=0, ignore_index=None, *, class_weight=None,
                 temperature=1.0, **options):
        self.name, self.rules, self.names = name, rules, tuple(rules[:2])
        self.formula = find_formula(name)
        self.traits = formula_at(self.formula).traits
        if abs(axis) > MAX_AXES:
            raise ValueError(f"axis={axis} is out of range for any array")
        self.axis, self.ignore_index = axis, NAN if ignore_index is None else ignore_index
        self.class_weight = self.class_weight_single = None
        sizes = [temperature]
        for key, option in options.items():
            if isinstance(option, ndarray):
                self.column_option, options[key] = option, 0
                sizes += extremes(option)
            else:  # eps only clips, so it need only be a float32 itself
                sizes.append(abs(option) * (1e25 if key == "eps" and option < 1e-12 else 1))
        self.options = options_from(options | {"inv_temperature": 1 / temperature})
        if class_weight is not None:
            self.class_weight = class_weight
            sizes += extremes(class_weight)
        self.needs_double = any([0 < size < INFINITY and is_extreme(size) for size in sizes])
        if class_weight is not None and not self.needs_double:
            self.class_weight_single = class_weight.astype(np.float32)

    def value(self, prediction, target, sample_weight, reduction, int threads=0):
        cdef Reduction how = reduction_named(reduction)
        cdef Call call
        cdef Arrays arrays = self.prepare(&call, prediction, target, sample_weight, threads)
        call.is_mean = how == MEAN
        if how == NONE:
            arrays.add_per_sample(LOSS, output_type(&call, arrays))
        self.run(&call, arrays, COMPUTE)
        return value_from(&call, arrays, how)

    def derivatives(self, prediction, target, sample_weight, reduction, int order, grad_out=None,
                    hess_out=None, int threads=0):
        """(value, grad) for order 1, and (value, grad, hess) for order 2."""
        cdef Reduction how = reduction_named(reduction)
        cdef Call call
        cdef Arrays arrays = self.prepare(&call, prediction, target, sample_weight, threads)
        if how == NONE:
            arrays.add_per_sample(LOSS, output_type(&call, arrays))
        arrays.add_derivatives(output_type(&call, arrays), order, grad_out, hess_out)
        call.is_mean, call.in_place = how == MEAN, arrays.in_place
        call.job.streams = (not call.in_place
                            and cnp.PyArray_NBYTES(arrays.by_role[GRAD]) >= CACHED_BYTES)
        self.run(&call, arrays, COMPUTE)
        value = value_from(&call, arrays, how)
        grad = arrays.by_role[GRAD] if grad_out is None else grad_out
        if order == 1:
            return value, grad
        return value, grad, arrays.by_role[HESS] if hess_out is None else hess_out

    def check(self, prediction, target, sample_weight, reduction):
        """Raises what a call would, computing no loss. Returns the mean's denominator."""
        reduction_named(reduction)
        cdef Call call
        self.run(&call, self.prepare(&call, prediction, target, sample_weight, 0), CHECK)
        return value_of(call.totals.denominator)

    def tally(self, prediction, target, sample_weight, int threads=0, bint hits=True):
        cdef Call call
        cdef Arrays arrays = self.prepare(&call, prediction, target, sample_weight, threads)
        call.job.counts_hits = hits
        self.run(&call, arrays, TALLY)
        cdef Totals* t = &call.totals
        cdef Moments m = recentred(t.moments, call.mean if t.denominator.high else 0)
        return Tally(value_of(t.loss), value_of(t.denominator), t.count, value_of(t.hits),
                     value_of(t.weight), (m.squares, m.products, m.weights))

    def per_sample(self, prediction, target, sample_weight, int threads=0, bint hits=True):
        """In double precision wherever the call needs that."""
        cdef Call call
        cdef Arrays arrays = self.prepare(&call, prediction, target, sample_weight, threads)
        cdef bint has_class_part = self.class_weight is not None and self.traits & WEIGHS_MEAN
        cdef bint is_weighted = sample_weight is not None or self.ignore_index == self.ignore_index
        cdef bint single
        call.job.counts_hits = hits
        while True:
            single = call.single
            for role, wanted in ((LOSS, True), (DENOMINATOR, has_class_part), (HIT, hits),
                                 (COUNTED_WEIGHT, is_weighted)):
                if wanted:
                    arrays.add_per_sample(role, cnp.NPY_FLOAT if single else cnp.NPY_DOUBLE)
            self.run(&call, arrays, COMPUTE)
            if single == call.single:
                break
        found = arrays.by_role + [None] * OPERANDS
        return PerSample(found[LOSS], found[DENOMINATOR if has_class_part else COUNTED_WEIGHT],
                         found[HIT], found[COUNTED_WEIGHT])

    def statistics(self, prediction, target, kinds, int threads=0):
        """The formula's own outputs for each sample. `kinds` has int, float or None for each."""
        cdef Call call
        cdef Arrays arrays = self.prepare(&call, prediction, target, None, threads)
        for role, kind in enumerate(kinds, STATISTIC):
            if kind:
                arrays.add_per_sample(role, cnp.NPY_INT64 if kind is int
                                      else output_type(&call, arrays))
        self.run(&call, arrays, COMPUTE)
        return arrays.by_role[STATISTIC:STATISTIC + len(kinds)]

    cdef void start(self, Call* call, Py_ssize_t samples, Py_ssize_t classes) noexcept:
        cdef Job* job = &call.job
        job.options, job.ignore_index, job.counts_hits = self.options, self.ignore_index, False
        job.samples, job.classes, job.streams = samples, classes, False
        call.formula, call.is_mean, call.in_place = formula_at(self.formula), False, False
        call.class_weights[0] = call.class_weights[1] = NULL
        if self.class_weight is not None:
            call.class_weights[0] = &self.class_weight[0]
        if self.class_weight_single is not None:
            call.class_weights[1] = &self.class_weight_single[0]

    cdef int find_class_axis(self, cnp.ndarray prediction) except -2:
        if not self.traits & OVER_CLASSES:
            return -1
        cdef int axis = self.axis + prediction.ndim if self.axis < 0 else self.axis
        cdef int least = 2 if self.traits & (LABELS | TEACHER) else 1
        if not 0 <= axis < prediction.ndim:
            raise faults.no_such_axis(self.rules, prediction, self.axis)
        if self.traits & MEAN_AND_SPREAD and prediction.shape[axis] != 2:
            raise faults.no_mean_and_spread(self.rules, prediction, self.axis)
        if prediction.shape[axis] < least:
            raise faults.too_few_classes(self.rules, prediction, self.axis, least)
        if self.class_weight is not None and self.class_weight.shape[0] != prediction.shape[axis]:
            raise faults.class_weights_misfit(self.rules, self.class_weight.shape[0],
                                              prediction.shape[axis])
        return axis

    cdef int add_target(self, Arrays arrays, target) except -1:
        """Returns its kind."""
        cdef int for_sample = self.traits & (VALUES | LABELS)
        cdef int for_class = self.traits & (DISTRIBUTIONS | TEACHER)
        if not (for_sample or for_class):
            return 0
        cdef cnp.ndarray z = arrays.by_role[PREDICTION], y = array_of(target, self.names[1])
        arrays.by_role[TARGET] = y
        if for_sample and (y.ndim == 0 or has_shape(y, arrays.axes.shape, arrays.axes.count)):
            if 0 < y.ndim < z.ndim == arrays.axes.count and self.column_option is None:
                arrays.axes.count -= 1  # (n, 1) against (n,) has n samples
            return for_sample
        if for_class and has_shape(y, z.shape, z.ndim):
            return for_class
        if (self.traits & SHARES_TARGET and self.column_option is not None
                and has_shape(y, z.shape, z.ndim - 1)):
            return VALUES
        raise faults.target_misfit(self.rules, z, y, arrays.axes.class_axis,
                                   bool(self.traits & LABELS), bool(for_class))

    cdef Arrays prepare(self, Call* call, prediction, target, sample_weight, int threads):
        """Checks the shapes of the inputs."""
        if type(prediction) is not ndarray or type(target) is not ndarray and target is not None:
            prediction, target, sample_weight = match_names(
                prediction, target, sample_weight,
                self.axis if self.traits & OVER_CLASSES else None, self.names)
        cdef cnp.ndarray z = array_of(prediction, self.names[0])
        cdef int class_axis = self.find_class_axis(z)
        cdef Arrays arrays = arrays_for(z, class_axis, &call.axes)
        cdef Py_ssize_t classes = z.shape[class_axis] if class_axis >= 0 else 1
        self.start(call, cnp.PyArray_SIZE(z) // classes, classes)
        if self.column_option is not None:
            if not z.ndim or z.shape[z.ndim - 1] != self.column_option.shape[0]:
                raise faults.columns_misfit(self.rules, len(self.column_option), z)
            arrays.by_role[COLUMN_OPTION] = self.column_option.reshape((1,) * (z.ndim - 1) + (-1,))
        cdef int kind = self.add_target(arrays, target)
        if sample_weight is not None:
            arrays.add_weight(sample_weight)
        call.job.target_kind, call.threads = kind, threads
        # Where float32 arithmetic would lose what the input holds, only the outputs are float32.
        call.single = output_type(call, arrays) == cnp.NPY_FLOAT and not (
            self.needs_double or classes > 1 << 22 and self.traits & LABELS
            or kind == TEACHER and format_of(arrays.by_role[TARGET]) >= FLOAT64)
        return arrays

    cdef run(self, Call* call, Arrays arrays, int stage):
        follow_memory(arrays.axes, arrays.by_role[PREDICTION])
        arrays.describe_to(&call.job)
        cdef FloatMode callers_mode = enter_default_mode()
        try:
            run_passes(call, <Stage>stage)
        finally:
            restore_mode(callers_mode)
        if call.totals.is_refused:
            raise self.fault(call, arrays)
        if call.is_mean and not can_divide(value_of(call.totals.denominator)):
            raise faults.weights_out_of_range(value_of(call.totals.denominator))

    cdef object fault(self, Call* call, Arrays arrays):
        cdef Totals totals = call.totals, again
        sample = arrays.index_of(totals.bad_sample)
        if follow_indices(arrays.axes):  # look again, for the value that the user would call first
            arrays.describe_to(&call.job)
            call.job.counts_hits = False
            run_without_outputs(call, CHECK, &again)
            if again.is_refused:  # a sum on the very limit may round the other way
                totals, sample = again, arrays.index_of(again.bad_sample)
        array, class_axis = arrays.by_role[totals.bad_operand], arrays.axes.class_axis
        if totals.bad_operand == WEIGHT:
            return faults.bad_weight(array, sample)
        if totals.bad_operand == PREDICTION:
            return faults.bad_prediction(self.rules, array, sample, class_axis)
        return faults.bad_target(self.rules, array, sample,
                                 class_axis if has_target_rows(&call.job) else -1,
                                 call.job.classes if call.job.target_kind == LABELS else 0)
