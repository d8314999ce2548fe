# Runs a formula over a block. It is inlined, with the formula, in each row of the table.

from libc.math cimport INFINITY

from ...job cimport PREDICTION, TARGET
from ...options cimport Options
from ...totals cimport Compensated, add, refuse
from ..column cimport FLUSH, Column, minus, value_at, weight_or_one
from ..math cimport first_true_lane, is_nan, vabs
from ..prefetch cimport fetch_ahead, fetch_ahead_wide
from ..vec cimport (
    IS_TUNED, LANES, SINGLE, SMALLEST_NORMAL, Doubles, Mask, Vec, add_exactly, any_lane, keep_if,
    likely, load, load_widened, nan_if, not_below, real, store, stream, sum_of_lanes, unlikely,
    vmin, widen,
)
from .api cimport FIRST_HALF, SECOND_HALF, WHOLE, ElementFormula, Half, Sample, Terms
from .block cimport Block

cdef extern from * nogil:
    void unreachable "__builtin_unreachable"()

# A long formula's first half runs this many vectors ahead of its second, and the widening of its
# losses as many behind. The processor overlaps three short chains of steps better than a long one.
cdef enum:
    LAG = 4

# What a sweep may meet, besides a target of the working type.
cdef enum Extras:
    NOTHING, WEIGHTS, ANYTHING


cdef inline Sample sample_at(const Block* b, Py_ssize_t i, Half half) noexcept nogil:
    cdef Sample s
    s.z, s.y = load(b.z + i), value_at(b.y, i)
    s.residual, s.complement = minus(s.z, b.y, i), minus(1, b.y, i)
    s.successor = -minus(-1, b.y, i)
    if b.rounding:
        s.residual = s.residual + load(b.rounding + i)
    s.has_column_option = b.column_option.narrow or b.column_option.wide
    s.column_option.value = s.column_option.complement = 0
    if s.has_column_option:
        s.column_option.value = value_at(b.column_option, i)
        s.column_option.complement = minus(1, b.column_option, i)
    s.half, s.checkpoint = half, b.checkpoints + i
    return s


cdef inline void run_first_half(ElementFormula formula, const Block* b, Py_ssize_t i,
                                const Options* o) noexcept nogil:
    """The compiler keeps nothing of the formula here but the steps up to `halfway`."""
    if likely(i < b.count):
        formula(sample_at(b, i, FIRST_HALF), o)


cdef inline void check(ElementFormula formula, Block b) noexcept nogil:
    """The compiler keeps nothing of the formula here but its checks."""
    cdef Py_ssize_t i = 0
    cdef Terms t
    cdef Mask counted, bad
    while i < b.count:
        t = formula(sample_at(&b, i, WHOLE), b.options)
        counted = weight_or_one(b.weights, i) != 0
        bad = t.bad_target & counted
        if any_lane(bad):
            refuse(b.totals, TARGET, b.start + i + first_true_lane(bad))
            return
        bad = t.bad_prediction & counted
        if any_lane(bad):
            refuse(b.totals, PREDICTION, b.start + i + first_true_lane(bad))
            return
        i += LANES


cdef inline Vec scaled(Vec derivative, Vec value, const Block* b, Vec weight) noexcept nogil:
    if b.weights:
        return keep_if(weight != 0, nan_if(is_nan(value), derivative * (weight * b.grad_scale)))
    return nan_if(is_nan(value), derivative * b.grad_scale)


cdef inline void write(real* destination, Vec derivative, bint streams) noexcept nogil:
    if streams:
        stream(destination, derivative)
    else:
        store(destination, derivative)


cdef inline bint sweep(ElementFormula formula, Half half, bint derivatives, Extras extras,
                       Block* block) noexcept nogil:
    """Gives up at bad input. The three settings are constants, so unused work compiles away."""
    cdef Block b = block[0]  # a copy, which no store can be feared to change
    cdef Options o = b.options[0]
    cdef Py_ssize_t i = 0, j, stop
    cdef Doubles losses, weights
    cdef Terms t
    cdef Vec weight, loss, least = 0
    cdef Mask bad
    cdef bint lags = SINGLE and half != WHOLE
    if extras == NOTHING:
        b.weights = NULL
    if extras == WEIGHTS and not b.weights:
        unreachable()
    if extras != ANYTHING:
        b.y.wide = b.rounding = NULL
        b.column_option = Column(NULL, NULL)
    while i < b.count:
        losses = weights = 0
        stop = b.count if SINGLE else min(i + FLUSH * LANES, b.count)
        while i < stop:
            if half != WHOLE:
                run_first_half(formula, &b, i + LAG * LANES, &o)
            fetch_ahead(&b.next_z)
            if extras == ANYTHING:
                fetch_ahead_wide(&b.next_y)
            else:
                fetch_ahead(&b.next_y)
            t = formula(sample_at(&b, i, half), &o)
            weight = weight_or_one(b.weights, i)
            bad = t.bad_prediction | t.bad_target
            if any_lane(bad & (weight != 0) if b.weights else bad):
                return False
            if derivatives:
                if half != WHOLE and not b.weights:  # exponential tails reach the slow subnormals
                    t.grad = keep_if(not_below(vabs(t.grad), SMALLEST_NORMAL / b.grad_scale),
                                     t.grad)
                write(b.grad + i, scaled(t.grad, t.value, &b, weight), b.streams)
                if unlikely(b.hess != NULL):
                    write(b.hess + i, scaled(t.hess, t.value, &b, weight), b.streams)
            if b.weights:
                fetch_ahead_wide(&b.next_weights)
                loss = keep_if(weight != 0, t.value * weight * t.factor)
                weights, least = add_exactly(weights, widen(weight)), vmin(least, weight)
            else:
                loss = t.value * t.factor
            if lags or unlikely(b.keeps_losses):
                store(b.losses + i, loss)
            if not lags:
                losses = add_exactly(losses, widen(loss))
            elif likely(i >= LAG * LANES):
                losses = add_exactly(losses, load_widened(b.losses + i - LAG * LANES))
            i += LANES
        for j in range(min(LAG, i // LANES) if lags else 0):
            losses = add_exactly(losses, load_widened(b.losses + i - (j + 1) * LANES))
        add(&b.loss, sum_of_lanes(losses))
        if b.weights:
            add(&b.weight, INFINITY if any_lane(least < 0) else sum_of_lanes(weights))
    block.loss = b.loss
    block.weight = b.weight if b.weights else Compensated(b.count, 0)
    return True


cdef inline bint sweep_for_outputs(ElementFormula formula, Half half, Extras extras,
                                   Block* b) noexcept nogil:
    if b.grad:
        return sweep(formula, half, True, extras, b)
    return sweep(formula, half, False, extras, b)


cdef inline void run_formula(ElementFormula formula, Half half, Block* b) noexcept nogil:
    cdef bint done = False
    cdef Py_ssize_t i
    if not b.only_checks:
        for i in range(LAG if half != WHOLE else 0):
            run_first_half(formula, b, i * LANES, b.options)
        if (b.y.wide or b.rounding or b.column_option.narrow or b.column_option.wide
                or half != WHOLE and (b.weights or not IS_TUNED)):
            done = sweep_for_outputs(formula, half, ANYTHING, b)
        elif b.weights and half == WHOLE:
            done = sweep_for_outputs(formula, half, WEIGHTS, b)
        else:
            done = sweep_for_outputs(formula, half, NOTHING, b)
    if not done:
        check(formula, b[0])


cdef inline void whole(ElementFormula formula, void* block) noexcept nogil:
    run_formula(formula, WHOLE, <Block*>block)


cdef inline void in_halves(ElementFormula formula, void* block) noexcept nogil:
    """For a formula that calls `halfway`."""
    run_formula(formula, SECOND_HALF, <Block*>block)
