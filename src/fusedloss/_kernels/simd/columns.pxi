# Columns: one value for each of a batch of samples, in whole vectors. They point into the user's
# array where they can, and into scratch where they cannot.

cdef extern from *:
    """
    static constexpr int PIECE = 8192 / sizeof(real);
    """
    enum:
        PIECE  # samples at most, so that the buffers in use stay in the first-level cache

cdef enum:
    FLUSH = 16  # plain additions in a lane before a sum is flushed to a compensated one

# A target, which may be wider than the working type. One pointer is NULL.
cdef struct Targets:
    const real* narrow
    const double* wide

# Where a loop's later input lies, and how far it moves for each vector.
cdef struct Ahead:
    const char* address
    Py_ssize_t step


cdef inline Ahead next_batch(const Operand* x, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    if not x.data:
        return Ahead(<const char*>x, 0)
    return Ahead(locate(x, start).address + count * x.strides[0], LANES * x.strides[0])


cdef inline void fetch_ahead(Ahead* ahead) noexcept nogil:
    cdef Py_ssize_t line
    for line in range(parts(sizeof(Vec), CACHE_LINE)):
        prefetch(ahead.address + line * CACHE_LINE)
    ahead.address += ahead.step


cdef inline void fetch_ahead_wide(Ahead* ahead) noexcept nogil:
    """For values that may be twice as wide as a real."""
    cdef Ahead later = Ahead(ahead.address + sizeof(Vec), 0)
    if SINGLE and ahead.step == 2 * sizeof(Vec):
        fetch_ahead(&later)
    fetch_ahead(ahead)


cdef inline void* in_place(const Operand* x, Py_ssize_t start, Py_ssize_t count,
                           size_t itemsize) noexcept nogil:
    """The samples' own address if they are whole vectors of such floats, or NULL."""
    cdef Place place
    if holds(x, itemsize) and x.strides[0] == <Py_ssize_t>itemsize and count % LANES == 0:
        place = locate(x, start)
        if place.run >= count:
            return place.address
    return NULL


cdef inline real* own_column(const Operand* x, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    return <real*>in_place(x, start, count, sizeof(real)) if x.data else NULL


cdef bint stage_column(const Operand* x, Py_ssize_t start, Py_ssize_t count, void* buffer,
                       int itemsize) noexcept nogil:
    if count % LANES:
        memset(<char*>buffer + count // LANES * LANES * itemsize, 0, LANES * itemsize)
    return exchange(x, Box(start, count, 0, 1), Grid(<char*>buffer, itemsize, 0), itemsize, True)


cdef inline const real* read_column(const Operand* x, Py_ssize_t start, Py_ssize_t count,
                                    real* buffer) noexcept nogil:
    cdef void* values = in_place(x, start, count, sizeof(real))
    if values:
        return <real*>values
    stage_column(x, start, count, buffer, sizeof(real))
    return buffer


cdef Targets read_targets(const Operand* x, Py_ssize_t start, Py_ssize_t count,
                          double* buffer) noexcept nogil:
    cdef void* values = in_place(x, start, count, sizeof(real))
    if values:
        return Targets(<real*>values, NULL)
    if not SINGLE or x.format < FLOAT64:
        if stage_column(x, start, count, buffer, sizeof(real)) or not SINGLE:
            return Targets(<real*>buffer, NULL)
    values = in_place(x, start, count, sizeof(double))
    if values:
        return Targets(NULL, <double*>values)
    stage_column(x, start, count, buffer, sizeof(double))
    return Targets(NULL, buffer)


cdef inline bint is_wide(Targets y) noexcept nogil:
    return SINGLE and y.wide != NULL


cdef inline Vec target_at(Targets y, Py_ssize_t i) noexcept nogil:
    if is_wide(y):
        return narrow(load_wide(y.wide + i))
    return load(y.narrow + i)


cdef inline Vec minus_target(Vec x, Targets y, Py_ssize_t i) noexcept nogil:
    """x − y, subtracted before anything is rounded."""
    if is_wide(y):
        return narrow(widen(x) - load_wide(y.wide + i))
    return x - load(y.narrow + i)


cdef inline Vec weight_or_one(const real* weights, Py_ssize_t i) noexcept nogil:
    if weights:
        return load(weights + i)
    return 1


cdef inline Vec weigh(Vec term, Vec weight) noexcept nogil:
    """A sample of weight 0 counts for nothing, whatever it holds."""
    return only(weight != 0, term * weight)


cdef inline Vec weight_at(const real* weights, Targets y, Py_ssize_t i,
                          double ignored) noexcept nogil:
    """The samples' weights, with 0 where the target is the ignored one."""
    cdef Vec weight = weight_or_one(weights, i)
    if is_wide(y):
        return unless(narrow(load_wide(y.wide + i) - ignored) == 0, weight)
    return unless(load(y.narrow + i) == ignored, weight)


cdef inline real* output_column(const Operand* x, Py_ssize_t start, Py_ssize_t count,
                                real* buffer) noexcept nogil:
    if not x.data:
        return NULL
    cdef real* values = own_column(x, start, count)
    return values if values else buffer


cdef inline void write_column(const Operand* x, Py_ssize_t start, Py_ssize_t count,
                              real* values) noexcept nogil:
    scatter(x, Box(start, count, 0, 1), Grid(<char*>values, sizeof(real), 0))


cdef inline bint is_named(const Formula* formula, const char* name) noexcept nogil:
    return memcmp(formula.name, name, strlen(name) + 1) == 0  # compiles to integer comparisons


cdef inline void blame(Totals* totals, Culprit culprit, Py_ssize_t sample) noexcept nogil:
    totals.culprit = culprit
    totals.bad_sample = sample


cdef inline int first_lane(Mask mask) noexcept nogil:
    return <int>-max_of_lanes(where(mask, -lane_numbers(), -LANES))


cdef inline real add_column(Sum* total, const real* values, Py_ssize_t count) noexcept nogil:
    """Adds whole vectors to a total. Returns the least value, if that is negative."""
    cdef Py_ssize_t i = 0, stop
    cdef Doubles part
    cdef Vec least = 0
    while i < count:
        part = 0
        stop = count if SINGLE else min(i + FLUSH * LANES, count)
        while i < stop:
            part = add_exactly(part, load(values + i))
            least = vmin(least, load(values + i))
            i += LANES
        add(total, sum_of_lanes(part))
    return -max_of_lanes(-least)


cdef double count_nonzero(const real* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef Vec counts = 0
    for i in range(parts(count, LANES)):
        counts = counts + only(load(values + i * LANES) != 0, 1)
    return sum_of_lanes(counts)


cdef const real* narrow_weights(const Operand* x, Py_ssize_t start, Py_ssize_t count,
                                real* buffer) noexcept nogil:
    """Rounds weights, but never to 0: a sample with any weight at all counts."""
    cdef double staged[PIECE]
    cdef const double* wide = read_targets(x, start, count, staged).wide
    cdef Py_ssize_t i = 0
    cdef Vec weight
    while i < count:
        weight = narrow(load_wide(wide + i))
        if any_lane(weight == 0):
            weight = where(weight == 0, clamp(narrow(load_wide(wide + i) * 1e300), -SMALLEST_NORMAL,
                                              SMALLEST_NORMAL), weight)
        store(buffer + i, weight)
        i += LANES
    return buffer


cdef const real* read_weights(const Job* job, Py_ssize_t start, Py_ssize_t count, real* buffer,
                              Sum* total, Totals* totals) noexcept nogil:
    """Checks the samples' weights and adds them up. NULL stands for whole vectors of ones."""
    cdef const Operand* x = &job.weight
    cdef const real* weights
    cdef Py_ssize_t i
    if not x.data:
        add(total, count)
        if count % LANES == 0:
            return NULL
        for i in range(parts(count, LANES)):
            store(buffer + i * LANES, only(lane_numbers() < <real>(count - i * LANES), 1))
        return buffer
    if SINGLE and x.format >= FLOAT64:
        weights = narrow_weights(x, start, count, buffer)
    else:
        weights = read_column(x, start, count, buffer)
    if not job.weighed and (add_column(total, weights, count) < 0 or not total.high < INFINITY):
        for i in range(count):
            if not 0 <= weights[i] < INFINITY:
                blame(totals, WEIGHT, start + i)
                break
    return weights
