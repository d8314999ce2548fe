"""The sums of a reliability diagram."""

from cython cimport floating

from .._kernels.threads cimport run_tasks, thread_limit

import numpy as np

cdef enum:
    TILE = 512
    MOST_TASKS = 8
    TASK_SAMPLES = 8192  # at least

cdef struct Bin:
    double predicted, observed, weight

cdef struct Tasks:
    const void* predicted
    const void* observed
    const void* weight  # NULL stands for ones
    bint single
    Py_ssize_t samples, samples_each
    const double* edges
    int bins
    Bin* tables  # one for each task


cdef inline int bin_of(double p, const double* edges, int bins) noexcept nogil:
    if not 0 <= p < 2:
        return bins
    cdef int k = min(<int>(p * bins), bins - 1)
    return k + (p > edges[k + 1]) - (p <= edges[k])


cdef void add_samples(const Tasks* tasks, const floating* predicted, Py_ssize_t start,
                      Py_ssize_t stop, Bin* table) noexcept nogil:
    cdef const floating* observed = <const floating*>tasks.observed
    cdef const floating* weight = <const floating*>tasks.weight
    cdef const double* edges = tasks.edges
    cdef int bins = tasks.bins
    cdef int[TILE] found
    cdef Py_ssize_t first, end, i
    cdef double w
    cdef Bin* sums
    for first from start <= first < stop by TILE:
        end = min(first + TILE, stop)
        for i in range(first, end):  # apart, or each sum would wait for the last one's address
            found[i - first] = bin_of(predicted[i], edges, bins)
        for i in range(first, end):
            w, sums = weight[i] if weight else 1, table + found[i - first]
            if w > 0:
                sums.predicted += w * predicted[i]
                sums.observed += w * observed[i]
                sums.weight += w


cdef void run_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Tasks* tasks = <Tasks*>context
    cdef Py_ssize_t start = task * tasks.samples_each
    cdef Py_ssize_t stop = min(start + tasks.samples_each, tasks.samples)
    cdef Bin* table = tasks.tables + task * table_size(tasks.bins)
    if tasks.single:
        add_samples(tasks, <const float*>tasks.predicted, start, stop, table)
    else:
        add_samples(tasks, <const double*>tasks.predicted, start, stop, table)


cdef inline Py_ssize_t table_size(int bins) noexcept nogil:
    return bins + 1 + 8  # with a gap, so that threads share no cache line


def sum_by_bin(const double[::1] edges, const floating[::1] predicted,
               const floating[::1] observed, const floating[::1] weight, int threads):
    """Each bin's Σ weight·predicted, Σ weight·observed and Σ weight, with one more row for NaN.

    Bin k is closed on the right, at `edges[k + 1]`. The edges are even from 0 to 1 but for
    rounding, and the outer two are infinite. A `weight` of None stands for ones.
    """
    cdef Py_ssize_t samples = predicted.shape[0]
    cdef int bins = edges.shape[0] - 1
    cdef int count = min(samples // max(bins, <int>TASK_SAMPLES), <Py_ssize_t>MOST_TASKS) or 1
    tables = np.zeros((count, table_size(bins), 3))
    cdef double[:, :, ::1] sums = tables
    cdef Tasks tasks = Tasks(&predicted[0], &observed[0], NULL, floating is float, samples,
                             (samples + count - 1) // count, &edges[0], bins, <Bin*>&sums[0, 0, 0])
    if weight is not None:
        tasks.weight = &weight[0]
    run_tasks(run_task, &tasks, count, threads or thread_limit(), 32 * samples)
    return tables.sum(0)[:bins + 1]
