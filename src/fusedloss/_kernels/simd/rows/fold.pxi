# Sums, or maxima, of a formula's terms over each line of a tile.

cdef inline void fill(Sums* sums, Vec value) noexcept nogil:
    sums.of[0] = sums.of[1] = sums.of[2] = sums.of[3] = value


cdef inline void accumulate(Sums* total, const Sums* terms, int count, Rule rule) noexcept nogil:
    cdef int n
    if rule == ADD_BUT_ONE:  # each lane holds back its largest term, in the second place
        total.of[0] = total.of[0] + vmin(total.of[1], terms.of[0])
        total.of[1] = vmax(terms.of[0], total.of[1])
        return
    for n in range(count):
        total.of[n] = total.of[n] + terms.of[n] if rule == ADD else vmax(terms.of[n], total.of[n])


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
    return sum_of_lanes(sums.of[n]) if rule == ADD else max_of_lanes(sums.of[n])


cdef inline void fold_lines(Panel* p, Term term, int count, Rule rule, int reads,
                            bint across) noexcept nogil:
    cdef Formula formula = p.job.formula
    cdef Walk w = walk(p, across)
    cdef Vec neutral = -INFINITY if rule == MAXIMUM else 0
    cdef Mask overlap = lane_numbers() < <real>(LANES - w.ragged)
    cdef Sums terms, part, total, error
    cdef Row row
    cdef Entry x
    cdef Ahead next_z, other
    cdef bint to_target = reads & FETCH_T and not w.one_hot
    cdef bint to_other = to_target or reads & FETCH_GRAD and p.job.grad.data != NULL
    cdef Py_ssize_t step, stop, at
    cdef real* result
    cdef int j, n
    x.row, x.formula = &row, &formula
    for j in range(p.lines):
        begin(p, &w, j, &row)
        if reads & FETCH_Z:
            next_z = ahead_of(p, &p.job.prediction, True, j)
        other = Ahead(<const char*>p, 0)
        if to_other:
            other = ahead_of(p, &p.job.target if to_target else &p.job.grad, to_target, j)
        fill(&part, neutral)
        if w.ragged:
            enter_ragged(&w, &x)
            term(&x, &terms)
            for n in range(count):
                terms.of[n] = where(overlap, neutral, terms.of[n])
            accumulate(&part, &terms, count, rule)
        x.index = indices_at(&w, 0)
        step = at = 0
        while True:
            stop = w.steps if rule == MAXIMUM else min(step + FLUSH, w.steps)
            while step < stop:
                if reads & FETCH_Z:
                    fetch_ahead(&next_z)
                if reads & (FETCH_T | FETCH_GRAD):
                    fetch_ahead(&other)
                enter(&w, step, at, &x)
                term(&x, &terms)
                accumulate(&part, &terms, count, rule)
                x.index = x.index + <real>(1 if across else LANES)
                at += w.stride
                step += 1
            if step == w.steps:
                break
            for n in range(count):
                flush(&total.of[n], &error.of[n], &part.of[n], step == FLUSH)
        for n in range(count):
            if rule != MAXIMUM and w.steps > FLUSH:
                # An infinite sum leaves NaN as its rounding error.
                part.of[n] = total.of[n] + (part.of[n] + unless(is_nan(error.of[n]), error.of[n]))
            result = lane_of(across, &p.sums.of[n], sizeof(Sums), j)
            if across:
                store(result, part.of[n])
            else:
                result[0] = join_lanes(&part, n, rule)


cdef inline void fold_tile(Panel* p, Term term, int count, Rule rule, int reads) noexcept nogil:
    if p.job.plan.across:
        fold_lines(p, term, count, rule, reads, True)
    else:
        fold_lines(p, term, count, rule, reads, False)
