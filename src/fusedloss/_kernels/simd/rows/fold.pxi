# Sums, or maxima, of a formula's terms over each line of a tile.

cdef inline bint is_maximum(Rule rule) noexcept nogil:
    return rule == MAXIMUM or rule == PEAK


cdef inline Vec neutral(Rule rule) noexcept nogil:
    return -INFINITY if is_maximum(rule) else 0


cdef inline void fill(Sums* sums, Vec value) noexcept nogil:
    sums.of[0] = sums.of[1] = sums.of[2] = sums.of[3] = value


cdef inline void accumulate(Sums* total, const Sums* terms, int count, Rule rule) noexcept nogil:
    cdef int n
    if rule == ADD_BUT_ONE:  # each lane holds back its largest term, in the second place
        total.of[0] = total.of[0] + vmin(total.of[1], terms.of[0])
        total.of[1] = vmax(terms.of[0], total.of[1])
        return
    if rule == ADD_CHECKED:  # the extremes of the first term go in the last two places
        total.of[0] = total.of[0] + vabs(terms.of[0])  # so that only NaN makes NaN
        total.of[2], total.of[3] = vmin(terms.of[0], total.of[2]), vmax(terms.of[0], total.of[3])
    for n in range(1 if rule == ADD_CHECKED else 0, count):
        total.of[n] = (vmax(terms.of[n], total.of[n]) if is_maximum(rule)
                       else total.of[n] + terms.of[n])


cdef inline void flush(Vec* total, Vec* error, Vec* part, bint first) noexcept nogil:
    cdef Vec high, kept
    if first:
        total[0], error[0] = part[0], 0
    else:
        high = total[0] + part[0]
        kept = high - total[0]
        error[0] = error[0] + ((total[0] - (high - kept)) + (part[0] - kept))
        total[0] = high
    part[0] = 0


cdef inline real join_lanes(const Sums* sums, int n, Rule rule) noexcept nogil:
    cdef Mask whole
    if rule == ADD_BUT_ONE:
        whole = sums.of[1] == 1
        return sum_of_lanes(sums.of[0] + unless(whole, sums.of[1])) + (count_lanes(whole) - 1)
    return max_of_lanes(sums.of[n]) if is_maximum(rule) else sum_of_lanes(sums.of[n])


cdef inline void fold_steps(const Walk* w, Py_ssize_t step, Py_ssize_t stop, Entry* x, Term term,
                            Sums* part, int count, Rule rule, int reads,
                            Fetches* ahead) noexcept nogil:
    cdef Py_ssize_t at = step * w.stride
    cdef Sums terms
    while step < stop:
        fetch(ahead, reads)
        enter(w, step, at, x, True)
        term(x, &terms)
        accumulate(part, &terms, count, rule)
        x.index = x.index + <real>(1 if w.across else LANES)
        at += w.stride
        step += 1


cdef inline void fold_ragged(const Walk* w, Entry* x, Term term, Sums* part, int count,
                             Rule rule) noexcept nogil:
    cdef Mask overlap = lane_numbers() < <real>(LANES - w.ragged)
    cdef Sums terms
    cdef int n
    enter_at(w, last_vector(w), x)
    term(x, &terms)
    for n in range(count):
        terms.of[n] = where(overlap, neutral(rule), terms.of[n])
    accumulate(part, &terms, count, rule)


cdef inline bint has_peak(const Walk* w) noexcept nogil:
    """Whether a line is long enough to gain by knowing which block holds its maximum."""
    return not w.across and w.steps > 2 * FLUSH


cdef inline void find_maxima(const Walk* w, Entry* x, Term term, Sums* maxima, int count, Rule rule,
                             int reads, Fetches* ahead, real* peak) noexcept nogil:
    cdef Vec highest = -INFINITY, block = 0
    cdef Py_ssize_t step = 0
    if rule != PEAK or not has_peak(w):
        fold_steps(w, 0, w.steps, x, term, maxima, count, rule, reads, ahead)
        return
    while step < w.steps:
        fold_steps(w, step, min(step + FLUSH, w.steps), x, term, maxima, 1, rule, reads, ahead)
        highest, block = maxima.of[0], where(maxima.of[0] > highest, <real>step, block)
        step += FLUSH
    peak[0] = max_of_lanes(only(highest == max_of_lanes(highest), block))


cdef inline void find_sums(const Walk* w, Entry* x, Term term, Sums* part, int count, Rule rule,
                           int reads, Fetches* ahead, const real* peak) noexcept nogil:
    cdef Sums total, error
    cdef Py_ssize_t step = 0, stop
    cdef int n
    while True:
        stop = min(step + FLUSH, w.steps)
        if rule == ADD_BUT_ONE and has_peak(w) and step != <Py_ssize_t>peak[0]:
            fold_steps(w, step, stop, x, term, part, count, ADD, reads, ahead)
        else:
            fold_steps(w, step, stop, x, term, part, count, rule, reads, ahead)
        if stop == w.steps:
            break
        for n in range(count):
            flush(&total.of[n], &error.of[n], &part.of[n], step == 0)
        step = stop
    for n in range(count):
        if step:  # an infinite sum leaves NaN as its rounding error
            part.of[n] = total.of[n] + (part.of[n] + unless(is_nan(error.of[n]), error.of[n]))
    if rule == ADD_CHECKED:
        part.of[0] = part.of[0] + only((part.of[2] < 0) | (part.of[3] > 1), INFINITY)


cdef inline void fold_lines(Panel* p, Term term, int count, Rule rule, int reads,
                            bint across) noexcept nogil:
    cdef Formula formula = p.job.formula
    cdef Walk w = walk(p, reads, across)
    cdef FetchPlan fetches = plan_fetches(p, reads)
    cdef Fetches ahead
    cdef Sums part
    cdef Sums* sums = p.sums
    cdef Row row
    cdef Entry x
    cdef int j, n
    x.row, x.formula = &row, &formula
    for j in range(p.lines):
        begin(p, &w, j, &row)
        ahead = fetches_for(p, &fetches, j)
        fill(&part, neutral(rule))
        if w.ragged:
            fold_ragged(&w, &x, term, &part, count, rule)
        x.index = indices_at(&w, 0)
        if is_maximum(rule):
            find_maxima(&w, &x, term, &part, count, rule, reads, &ahead, &p.line[j].peak)
        else:
            find_sums(&w, &x, term, &part, count, rule, reads, &ahead, &p.line[j].peak)
        for n in range(count):
            if across:
                sums[j].of[n] = part.of[n]
            else:
                lane_of(across, &sums.of[n], sizeof(Sums), j)[0] = join_lanes(&part, n, rule)


cdef inline void fold_tile(Panel* p, Term term, int count, Rule rule, int reads) noexcept nogil:
    if p.job.plan.across:
        fold_lines(p, term, count, rule, reads, True)
    else:
        fold_lines(p, term, count, rule, reads, False)
