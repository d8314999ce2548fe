# The arrays of one call.

@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Arrays:
    cdef cnp.ndarray prediction, target, weight, losses, grad, hess
    cdef Axes* axes
    cdef bint in_place

    cdef tuple index_of(self, Py_ssize_t sample):
        """From a place in the present walk."""
        index = [0] * self.axes.count
        for axis in self.axes.order[:self.axes.count]:
            sample, index[axis] = divmod(sample, self.axes.shape[axis])
        return tuple(index)

    cdef add_weight(self, sample_weight):
        if sample_weight is not None:
            self.weight = array_of(sample_weight, "sample_weight")
            if not covers(self.weight, self.axes):
                shape = [self.axes.shape[i] for i in range(self.axes.count)]
                raise faults.weight_misfit(self.weight, shape)

    cdef add_outputs(self, bint single, bint losses, int order, grad_out, hess_out):
        cdef int type_number = cnp.NPY_FLOAT if single else cnp.NPY_DOUBLE
        if losses:
            self.losses = new_output(self.prediction, self.axes.count, self.axes.shape, type_number)
        if order >= 1:
            self.grad = output_for(self.prediction, type_number, grad_out, "grad_out")
        if order == 2:
            self.hess = output_for(self.prediction, type_number, hess_out, "hess_out")
        if grad_out is not None:
            self.in_place = is_same_view(self.grad, self.prediction)
            self.keep_off_inputs(self.grad, "grad_out", self.in_place)
        if hess_out is not None:
            self.keep_off_inputs(self.hess, "hess_out", False)
            keep_apart(self.hess, "hess_out", self.grad, "grad_out")

    cdef keep_off_inputs(self, cnp.ndarray output, str name, bint in_place):
        keep_apart(output, name, None if in_place else self.prediction, "prediction")
        keep_apart(output, name, self.target, "target")
        keep_apart(output, name, self.weight, "sample_weight")

    cdef void bind(self, Job* job) noexcept:
        """Describes them to a job, in the present order of the axes."""
        bind(&job.prediction, self.prediction, self.axes, True)
        bind(&job.target, self.target, self.axes, has_rows(job))
        bind(&job.weight, self.weight, self.axes, False)
        bind(&job.losses, self.losses, self.axes, False)
        bind(&job.grad, self.grad, self.axes, True)
        bind(&job.hess, self.hess, self.axes, True)
