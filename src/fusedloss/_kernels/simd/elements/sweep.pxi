# Runs a formula over a piece of the samples. The sweep owns weights, checks, sums and outputs; a
# formula only maps a vector of samples to its terms.

cdef extern from * nogil:
    """
    #define APART(call) [&]() __attribute__((noinline)) { call; }()
    """
    void unreachable "__builtin_unreachable"()
    void apart "APART"(int)  # compiles a call into a function of its own

cdef enum:
    SHORT_LEAD = 1024  # bytes to fetch ahead where memory is the limit

cdef struct Sample:
    Vec z  # the prediction
    Vec y  # the target
    Vec residual  # z − y
    Vec complement  # 1 − y
    Vec prelude

cdef struct Terms:
    Vec value, grad, hess
    Mask bad_prediction, bad_target

ctypedef Terms (*ElementFormula)(Sample, const double*) noexcept nogil
# The first steps of a long formula, which get a loop of their own. The processor overlaps the
# rounds of two short loops better than those of a long one.
ctypedef Vec (*Prelude)(Sample) noexcept nogil

# What a sweep may meet, besides targets of the working type.
cdef enum Extras:
    NOTHING, WEIGHTS
    ANYTHING  # weights, wider targets, and an output for the losses

cdef struct Piece:
    Py_ssize_t start, count
    const real* z
    Targets y
    const real* weights
    real* prelude
    real* losses
    real* grad
    real* hess
    real scale
    bint checking
    bint is_long  # far more than scratch would hold
    Sum* weight_total  # if a long piece is to add up its weights too
    double option[MAX_OPTIONS]
    Ahead next_z, next_y, next_weights


cdef inline Terms terms(Vec value, Vec grad, Vec hess) noexcept nogil:
    cdef Terms result
    result.value, result.grad, result.hess = value, grad, hess
    result.bad_prediction = result.bad_target = 0
    return result


cdef inline Sample sample_at(const Piece* p, Py_ssize_t i, bint prepared) noexcept nogil:
    cdef Sample s
    s.z = load(p.z + i)
    s.y = target_at(p.y, i)
    s.residual = minus_target(s.z, p.y, i)
    s.complement = minus_target(1, p.y, i)
    s.prelude = 0
    if prepared:
        s.prelude = load(p.prelude + i)
    return s


cdef inline void prepare(Prelude prelude, Piece p) noexcept nogil:
    cdef Py_ssize_t i = 0
    while i < p.count:
        store(p.prelude + i, prelude(sample_at(&p, i, False)))
        i += LANES


cdef inline void check(ElementFormula formula, Piece p, Totals* totals) noexcept nogil:
    """The compiler keeps nothing of the formula here but its checks."""
    cdef Py_ssize_t i = 0
    cdef Terms t
    cdef Mask counted
    while i < p.count:
        t = formula(sample_at(&p, i, False), p.option)
        counted = weight_or_one(p.weights, i) != 0
        if any_lane(t.bad_target & counted):
            blame(totals, TARGET, p.start + i + first_lane(t.bad_target & counted))
            return
        if any_lane(t.bad_prediction & counted):
            blame(totals, PREDICTION, p.start + i + first_lane(t.bad_prediction & counted))
            return
        i += LANES


cdef inline void fetch_nearby(Piece* p, Py_ssize_t i) noexcept nogil:
    p.next_z.address = <const char*>(p.z + i) + SHORT_LEAD
    p.next_y.address = (<const char*>(p.y.wide + i) if is_wide(p.y)
                        else <const char*>(p.y.narrow + i)) + SHORT_LEAD
    if p.weights:
        p.next_weights.address = <const char*>(p.weights + i) + SHORT_LEAD


cdef inline bint sweep(ElementFormula formula, bint cheap, bint derivatives, Extras extras,
                       Piece p, Sum* total) noexcept nogil:
    """Gives up at bad input. The three settings are constants, so unused work compiles away."""
    cdef Py_ssize_t done = 0, stop
    # Two cursors take turns. In a long piece they are far apart, which memory serves faster.
    cdef Py_ssize_t i = 0, waiting = LANES, stride = 2 * LANES
    cdef Doubles part, weights
    cdef Terms t
    cdef Vec weight, least = 0
    cdef bint is_long = cheap and p.is_long
    cdef bint weighing = is_long and extras != NOTHING and p.weight_total != NULL
    if extras == NOTHING:
        p.weights = NULL
    if extras == WEIGHTS and not p.weights:
        unreachable()
    if extras != ANYTHING:
        p.losses = NULL
        p.y.wide = NULL
    if is_long:
        waiting, stride = p.count // 2, LANES
    while done < p.count:
        part = weights = 0
        stop = p.count if SINGLE else min(done + FLUSH * LANES, p.count)
        while done < stop:
            if is_long:
                fetch_nearby(&p, i)
            fetch_ahead(&p.next_z)
            fetch_ahead_wide(&p.next_y)
            t = formula(sample_at(&p, i, not cheap), p.option)
            weight = weight_or_one(p.weights, i)
            if any_lane((t.bad_prediction | t.bad_target) & (weight != 0)):
                return False
            if derivatives:
                if not cheap and not p.weights:  # exponential tails reach the slow subnormals
                    t.grad = unless(vabs(t.grad) < SMALLEST_NORMAL / p.scale, t.grad)
                store(p.grad + i, finished(t.grad, t.value, &p, weight))
                if unlikely(p.hess != NULL):
                    store(p.hess + i, finished(t.hess, t.value, &p, weight))
            if p.weights:
                fetch_ahead_wide(&p.next_weights)
                t.value = weigh(t.value, weight)
            if weighing:
                weights, least = add_exactly(weights, weight), vmin(least, weight)
            if p.losses:
                store(p.losses + i, t.value)
            part = add_exactly(part, t.value)
            done += LANES
            if cheap:
                i, waiting = waiting, i + stride
            else:
                i = done
        add(total, sum_of_lanes(part))
        if weighing:  # any bad weight spoils the total, which the caller looks at
            add(p.weight_total, INFINITY if any_lane(least < 0) else sum_of_lanes(weights))
    return True


cdef inline Vec finished(Vec derivative, Vec value, const Piece* p, Vec weight) noexcept nogil:
    if p.weights:
        return only(weight != 0, nan_where(is_nan(value), derivative * (weight * p.scale)))
    return nan_where(is_nan(value), derivative * p.scale)


cdef inline bint sweep_either(ElementFormula formula, bint cheap, Extras extras, const Piece* p,
                              Sum* total) noexcept nogil:
    if p.grad:
        return sweep(formula, cheap, True, extras, p[0], total)
    return sweep(formula, cheap, False, extras, p[0], total)


cdef inline int run(ElementFormula formula, Prelude prelude, const Piece* p,
                    Totals* totals) noexcept nogil:
    cdef bint cheap = not prelude, done = False
    if not p.checking:
        if prelude:
            prepare(prelude, p[0])
        if p.losses or p.y.wide or p.weights and not cheap:
            done = sweep_either(formula, cheap, ANYTHING, p, &totals.loss)
        elif p.weights and cheap:
            done = sweep_either(formula, cheap, WEIGHTS, p, &totals.loss)
        else:
            done = sweep_either(formula, cheap, NOTHING, p, &totals.loss)
    if not done:
        check(formula, p[0], totals)
    return 0
