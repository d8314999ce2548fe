"""Sums of per-sample losses by group, with what a standard error needs.

A unit is a set of samples that is independent of all others. With a its loss and b its part of the
mean's denominator, the standard error needs Σ(a − mean·b)² over the units, though the mean is known
only at the end. So residuals r = a − centre·b are taken about a recent mean, and Σr², Σrb and Σb²
are enough to move them to any other.
"""

cimport cython
from cython cimport floating
from libc.math cimport NAN, exp, isfinite, sqrt
from libc.string cimport memcpy
from libcpp.vector cimport vector

from .threads cimport Task, run_tasks, thread_limit
from .totals cimport Compensated, Moments, add, recentred

import numpy as np

cdef extern from * nogil:
    """
    // The order of every sum is fixed by the source, so each clone gives the same bits.
    #if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
    #define CLONES __attribute__((flatten, target_clones("avx512f", "avx2", "default")))
    #else
    #define CLONES
    #endif
    template <void (*run)(void*, Py_ssize_t, int)>
    CLONES static void cloned(void* context, Py_ssize_t task, int thread) {
        run(context, task, thread);
    }
    #define widest(run) cloned<run>
    """
    Task widest(Task run)
    void prefetch "__builtin_prefetch"(const void* address)

cdef enum:
    LOSS, DENOMINATOR, HITS, WEIGHT, COUNT, COLUMNS

cdef enum:
    LANES = 16  # partial sums in flight
    TILE = 1024  # entries summed at a time
    TASK_SAMPLES = 16384
    FEW_GROUPS = 1024  # of which each task can have a copy
    AHEAD = 16  # entries whose groups are being fetched
    FOLD_EVERY = 256  # samples, which bounds the rounding error of adding them one by one


# One group's sums

cdef struct Sums:
    double total[COLUMNS]
    double recent[COLUMNS]  # what `total` lacks: its rounding error, and the latest terms
    double units
    double scale  # r and b are multiplied by this, lest extreme weights overflow when squared
    Moments moments

cdef Py_ssize_t FIELDS = sizeof(Sums) // sizeof(double)
cdef Sums EMPTY = Sums([0, 0, 0, 0, 0], [0, 0, 0, 0, 0], 0, 1, Moments(0, 0, 0, 0))


cdef inline void add_exactly(Sums* s, int column, double term) noexcept nogil:
    cdef Compensated total = Compensated(s.total[column], s.recent[column])
    add(&total, term)
    s.total[column] = total.high
    if isfinite(total.high):
        s.recent[column] = total.low


cdef inline void move_residuals(Sums* s, double centre, double scale) noexcept nogil:
    cdef Moments m = recentred(s.moments, centre)
    cdef double ratio = scale / s.scale
    s.scale = scale
    s.moments = Moments(centre, m.squares * ratio * ratio, m.products * ratio * ratio,
                        m.weights * ratio * ratio)


cdef void fold(Sums* s) noexcept nogil:
    """Moves the latest terms into the totals, and the residuals to the present mean."""
    cdef int column
    cdef double term
    for column in range(COLUMNS):
        term, s.recent[column] = s.recent[column], 0
        add_exactly(s, column, term)
    cdef double scale = 1 / s.total[DENOMINATOR]
    if isfinite(scale):
        move_residuals(s, s.total[LOSS] / s.total[DENOMINATOR], scale)


cdef inline void add_terms(Sums* s, const double* terms, Py_ssize_t stride) noexcept nogil:
    cdef int column
    for column in range(COLUMNS):
        s.recent[column] += terms[column * stride]
    # The mean of a 17th of the weight is near enough to that of the whole to cost only 4 bits.
    if s.recent[DENOMINATOR] > 16 * s.total[DENOMINATOR] or s.recent[COUNT] >= FOLD_EVERY:
        fold(s)


cdef inline void add_unit(Sums* s, double a, double b) noexcept nogil:
    """For a unit whose terms have been added."""
    cdef double r = (a - s.moments.centre * b) * s.scale
    b *= s.scale
    s.units += 1
    s.moments.squares += r * r
    s.moments.products += r * b
    s.moments.weights += b * b


cdef void merge(Sums* s, Sums other) noexcept nogil:
    cdef int column
    for column in range(COLUMNS):
        s.recent[column] += other.recent[column]
        add_exactly(s, column, other.total[column])
    fold(s)
    move_residuals(&other, s.moments.centre, s.scale)
    s.units += other.units
    s.moments.squares += other.moments.squares
    s.moments.products += other.moments.products
    s.moments.weights += other.moments.weights


# From samples to entries of the first axis

cdef struct Block:
    const void* columns[COLUMNS]  # each of entries × width; NULL stands for ones
    bint single
    Py_ssize_t entries, width


cdef double sum_of(const floating* x, Py_ssize_t n) noexcept nogil:
    cdef double[LANES] lanes
    cdef Py_ssize_t i, lane
    for lane in range(LANES):
        lanes[lane] = 0
    for i in range(n // LANES):
        for lane in range(LANES):
            lanes[lane] += x[i * LANES + lane]
    cdef double total = sum_of_lanes(lanes)
    for i in range(n - n % LANES, n):
        total += x[i]
    return total


cdef inline double sum_of_lanes(const double* x) noexcept nogil:
    cdef double[4] y
    cdef int i
    for i in range(4):
        y[i] = (x[i] + x[i + 8]) + (x[i + 4] + x[i + 12])
    return (y[0] + y[2]) + (y[1] + y[3])


cdef inline void sum_short_rows(const floating* x, Py_ssize_t rows, Py_ssize_t width,
                                double* sums) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double total
    for i in range(rows):
        total = x[i * width]
        for j in range(1, width):
            total += x[i * width + j]
        sums[i] = total


cdef void sum_rows(const floating* x, Py_ssize_t rows, Py_ssize_t width,
                   double* sums) noexcept nogil:
    cdef Py_ssize_t i, j
    # With a constant width, the compiler takes several rows at once.
    if width == 1:
        sum_short_rows(x, rows, 1, sums)
    elif width == 2:
        sum_short_rows(x, rows, 2, sums)
    elif width == 3:
        sum_short_rows(x, rows, 3, sums)
    elif width == 4:
        sum_short_rows(x, rows, 4, sums)
    elif width < LANES:
        sum_short_rows(x, rows, width, sums)
    else:
        for i in range(rows):
            sums[i] = 0
            for j from 0 <= j < width by TILE:  # in two levels, for a small rounding error
                sums[i] += sum_of(x + i * width + j, min(width - j, <Py_ssize_t>TILE))


cdef struct Tile:
    double sums[COLUMNS][TILE]
    Py_ssize_t entries


cdef void load(Tile* tile, const Block* block, Py_ssize_t first, Py_ssize_t stop,
               bint is_new) noexcept nogil:
    """Sums each of the next entries. Columns of ones are the same in every tile."""
    cdef Py_ssize_t n = min(<Py_ssize_t>TILE, stop - first), start = first * block.width, i
    cdef int column
    cdef const void* x
    tile.entries = n
    for column in range(COLUMNS):
        x = block.columns[column]
        if x and block.single:
            sum_rows(<const float*>x + start, n, block.width, tile.sums[column])
        elif x:
            sum_rows(<const double*>x + start, n, block.width, tile.sums[column])
        elif is_new:
            for i in range(n):
                tile.sums[column][i] = block.width


cdef Sums sums_of_tile(Tile* tile, const Block* block) noexcept nogil:
    """With each entry as a unit, by two passes that the compiler can vectorise."""
    cdef Sums s = EMPTY
    cdef Py_ssize_t n = tile.entries, i
    cdef int column
    for column in range(COLUMNS):
        s.total[column] = sum_of(&tile.sums[column][0], n) if block.columns[column] else (
            n * block.width)
    fold(&s)
    s.units = n
    if block.columns[COUNT]:
        for i in range(n):
            s.units -= tile.sums[COUNT][i] == 0
    cdef double* r = tile.sums[LOSS]
    cdef double* b = tile.sums[DENOMINATOR]
    if block.columns[DENOMINATOR]:
        for i in range(n):
            r[i] = (r[i] - s.moments.centre * b[i]) * s.scale
            b[i] *= s.scale
        s.moments.products, s.moments.weights = dot(r, b, n), dot(b, b, n)
    else:
        for i in range(n):
            r[i] = (r[i] - s.moments.centre * block.width) * s.scale
        s.moments.weights = 1.0 / n
    s.moments.squares = dot(r, r, n)
    return s


cdef inline double dot(const double* x, const double* y, Py_ssize_t n) noexcept nogil:
    cdef double[LANES] lanes
    cdef Py_ssize_t i, lane
    for lane in range(LANES):
        lanes[lane] = 0
    for i in range(n // LANES):
        for lane in range(LANES):
            lanes[lane] += x[i * LANES + lane] * y[i * LANES + lane]
    cdef double total = sum_of_lanes(lanes)
    for i in range(n - n % LANES, n):
        total += x[i] * y[i]
    return total


cdef void scatter(const Tile* tile, const Py_ssize_t* groups, Sums* table, Py_ssize_t low,
                  Py_ssize_t high) noexcept nogil:
    """Adds each entry whose group is in a range to that group, as a unit."""
    cdef int[TILE] chosen
    cdef int count = 0, i, k
    cdef Sums* s
    for i in range(tile.entries):
        chosen[count] = i
        count += (groups[i] >= low) & (groups[i] < high) & (tile.sums[COUNT][i] > 0)
    for k in range(count):
        s = table + groups[chosen[min(k + AHEAD, count - 1)]]
        prefetch(&s.total)
        prefetch(&s.moments.weights)
        i = chosen[k]
        s = table + groups[i]
        add_terms(s, &tile.sums[0][i], TILE)
        add_unit(s, tile.sums[LOSS][i], tile.sums[DENOMINATOR][i])


cdef struct Share:
    Py_ssize_t start, stop  # entries
    Py_ssize_t low, high  # groups
    Sums* table

cdef struct Tasks:
    Block block
    const Py_ssize_t* groups  # of each entry; NULL if there is only one
    Share* shares


cdef void sum_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Tasks* tasks = <Tasks*>context
    cdef Share share = tasks.shares[task]
    cdef Py_ssize_t first
    cdef Tile tile
    for first from share.start <= first < share.stop by TILE:
        load(&tile, &tasks.block, first, share.stop, first == share.start)
        if tasks.groups:
            scatter(&tile, tasks.groups + first, share.table, share.low, share.high)
        else:
            merge(share.table, sums_of_tile(&tile, &tasks.block))


cdef Block block_of(columns) except *:
    cdef Block block
    cdef const float[:, ::1] singles
    cdef const double[:, ::1] doubles
    block.entries, block.width = columns[LOSS].shape
    block.single = columns[LOSS].itemsize == 4
    for column, array in enumerate(columns):
        if array is None:
            block.columns[column] = NULL
        elif block.single:
            singles = array
            block.columns[column] = &singles[0, 0]
        else:
            doubles = array
            block.columns[column] = &doubles[0, 0]
    return block


# A table of groups

cdef struct OpenUnit:
    double a, b, count


@cython.final
cdef class Table:
    """Sums for groups that are numbered from 0. A negative number stands for no group.

    `columns` are the samples' loss, denominator, weighted hit, weight and count: contiguous arrays
    of one shape and type with a row an entry, or None for ones.
    """

    cdef double[::1] memory  # from NumPy, whose huge pages make a large table much quicker
    cdef Sums* groups
    cdef Py_ssize_t size, capacity
    cdef vector[OpenUnit] open_units

    def __init__(self, Py_ssize_t size=0):
        self.grow(size)

    def __reduce__(self):
        state = np.array(<double[:self.size * FIELDS]><double*>self.groups) if self.size else None
        return Table, (self.size,), state

    def __setstate__(self, const double[::1] state):
        memcpy(self.groups, &state[0], min(state.shape[0], self.size * FIELDS) * sizeof(double))

    cpdef grow(self, Py_ssize_t size):
        cdef double[::1] memory
        cdef Sums* aligned
        cdef Py_ssize_t i
        if size > self.capacity:
            memory = np.empty(2 * size * FIELDS + FIELDS)
            aligned = <Sums*>((<size_t>&memory[0] + 63) // 64 * 64)  # two cache lines a group
            for i in range(self.size):
                aligned[i] = self.groups[i]
            self.memory, self.groups, self.capacity = memory, aligned, 2 * size
        for i in range(self.size, size):
            self.groups[i] = EMPTY
        self.size = max(self.size, size)

    def add_tally(self, double loss, double denominator, double count, double hits, double weight,
                  moments):
        """Adds a kernel's tally to group 0, with each sample as a unit.

        Without `moments`, the standard error and the number of units are NaN from then on.
        """
        cdef Sums s = Sums([loss, denominator, hits, weight, count], [0, 0, 0, 0, 0], count,
                           1, Moments(loss / denominator if denominator else 0, 0, 0, 0))
        if moments is None:
            s.units = NAN
        else:
            s.moments.squares, s.moments.products, s.moments.weights = moments
        merge(&self.groups[0], s)

    def add_entries(self, const Py_ssize_t[::1] groups, columns, int threads):
        """Adds each entry as a unit to its group, or if `groups` is None to group 0.

        With few groups, each task adds some entries to its own table, and these are merged in
        order. With many, each takes some groups. So the bits are the same on any threads.
        """
        cdef Block block = block_of(columns)
        cdef Py_ssize_t size = self.size, step, count, i
        cdef vector[Sums] copies
        cdef vector[Share] shares
        threads = min(threads or thread_limit(), columns[LOSS].size // (2 * TASK_SAMPLES)) or 1
        if size <= FEW_GROUPS and columns[LOSS].size > TASK_SAMPLES:
            step = max(TASK_SAMPLES // block.width, 64 * (size - 1), 1)
            count = (block.entries - 1) // step + 1
            copies.resize(count * size, EMPTY)
            for i in range(count):
                shares.push_back(Share(i * step, min((i + 1) * step, block.entries), 0, size,
                                       copies.data() + i * size))
        else:
            for i in range(threads):
                shares.push_back(Share(0, block.entries, size * i // threads,
                                       size * (i + 1) // threads, self.groups))
        cdef Tasks tasks = Tasks(block, NULL, shares.data())
        if groups is not None:
            tasks.groups = &groups[0]
        run_tasks(widest(sum_task), &tasks, shares.size(), threads, columns[LOSS].nbytes)
        for i in range(<Py_ssize_t>copies.size()):
            merge(&self.groups[i % size], copies[i])

    def add_samples_to(self, const Py_ssize_t[::1] groups, columns):
        """Adds each sample to its group. An entry's samples in one group make a unit."""
        cdef Block block = block_of(columns)
        cdef Py_ssize_t width = block.width, entry, first, stop, i, group
        cdef Tile tile
        cdef OpenUnit* unit
        block.entries, block.width = block.entries * width, 1
        self.open_units.resize(self.size, OpenUnit(0, 0, 0))
        with nogil:
            for entry in range(block.entries // width):
                stop = (entry + 1) * width
                for first from stop - width <= first < stop by TILE:
                    load(&tile, &block, first, stop, first == 0)
                    for i in range(tile.entries):
                        group = groups[first + i]
                        if group >= 0:
                            add_terms(&self.groups[group], &tile.sums[0][i], TILE)
                            unit = &self.open_units[group]
                            unit.a += tile.sums[LOSS][i]
                            unit.b += tile.sums[DENOMINATOR][i]
                            unit.count += tile.sums[COUNT][i]
                for i in range(stop - width, stop):
                    if groups[i] >= 0 and self.open_units[groups[i]].count:
                        unit = &self.open_units[groups[i]]
                        add_unit(&self.groups[groups[i]], unit.a, unit.b)
                        unit[0] = OpenUnit(0, 0, 0)

    def add_units(self, const Py_ssize_t[::1] groups, Table units):
        """Adds each group of another table to one of these, as a single unit."""
        cdef Py_ssize_t i
        cdef Sums unit
        for i in range(groups.shape[0]):
            unit = units.groups[i]
            fold(&unit)
            if unit.total[COUNT]:
                add_terms(&self.groups[groups[i]], unit.total, 1)
                add_unit(&self.groups[groups[i]], unit.total[LOSS], unit.total[DENOMINATOR])

    def merge(self, Table other, const Py_ssize_t[::1] groups=None):
        """Merges each group of another table into one of these, by default that of its number."""
        cdef Py_ssize_t i
        for i in range(other.size):
            merge(&self.groups[i if groups is None else groups[i]], other.groups[i])

    def tally(self):
        """The fields of group 0's `Tally`."""
        cdef Sums s = self.groups[0]
        fold(&s)
        move_residuals(&s, s.moments.centre, 1)
        return (s.total[LOSS], s.total[DENOMINATOR], s.total[COUNT], s.total[HITS], s.total[WEIGHT],
                (s.moments.squares, s.moments.products, s.moments.weights))

    def result(self):
        """Group 0's mean, sum, denominator, count, accuracy, exp(mean), stderr, units, weight."""
        cdef double[9] fields
        finish(self.groups[0], fields)
        return fields

    def results(self, const Py_ssize_t[::1] groups):
        """An array with a row for each of those fields, and a column for each of these groups."""
        table = np.empty((9, groups.shape[0]))
        cdef double[:, ::1] columns = table
        cdef double[9] fields
        cdef Py_ssize_t i, field
        for i in range(groups.shape[0]):
            finish(self.groups[groups[i]], fields)
            for field in range(9):
                columns[field, i] = fields[field]
        return table


cdef void finish(Sums s, double* fields) noexcept nogil:
    fold(&s)
    cdef double denominator = s.total[DENOMINATOR], weight = s.total[WEIGHT]
    cdef double mean = s.total[LOSS] / denominator if denominator else NAN
    cdef double squares = 0 if s.moments.squares < 0 else s.moments.squares, stderr = NAN
    if s.units > 1 and isfinite(mean):
        stderr = sqrt(s.units / (s.units - 1) * squares) / (denominator * s.scale)
    fields[:9] = [mean, s.total[LOSS], denominator, s.total[COUNT], s.total[HITS] / weight,
                  exp(mean), stderr, s.units, weight]
