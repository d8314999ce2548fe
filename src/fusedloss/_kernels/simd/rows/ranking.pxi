# Accuracy over a class axis: whether the label ranks among the first k, ties going to the lower
# index. The answer is left as the row's loss.

cdef inline void target_peak(const Entry* x, Sums* out) noexcept nogil:
    out.of[0] = x.t
    out.of[1] = only(is_nan(x.t), 1)


cdef inline void keep_peak(Row* row, const Sums* sums, const Formula* f) noexcept nogil:
    row.kept[0] = sums.of[0]
    row.loss = nan_where(sums.of[1] > 0, 0)


cdef inline void first_peak(const Entry* x, Sums* out) noexcept nogil:
    out.of[0] = where(x.t == x.row.kept[0], -x.index, -INFINITY)


cdef inline void label_peak(Row* row, const Sums* sums, const Formula* f) noexcept nogil:
    row.label = unless(sums.of[0] == -INFINITY, -sums.of[0])


cdef inline void outranking(const Entry* x, Sums* out) noexcept nogil:
    cdef Mask ahead = (x.z > x.row.picked) | ((x.z == x.row.picked) & (x.index < x.row.label))
    out.of[0] = nan_where(is_nan(x.z), only(ahead, 1))


cdef inline void level_with_label(const Entry* x, Sums* out) noexcept nogil:
    out.of[0] = only(x.z == x.row.picked, 1)


cdef bint has_tied_label(Panel* p) noexcept nogil:
    """Whether any label shares the top. Where the others weigh less than the top, none can."""
    cdef Mask doubtful = 0, tied = 0
    cdef int g
    for g in range(p.groups):
        doubtful = doubtful | (is_on_top(p.rows + g) & (p.rows[g].model.rest >= 1))
    if any_lane(doubtful):
        fold(p, level_with_label, 1, ADD, Z)
        for g in range(p.groups):
            tied = tied | (is_on_top(p.rows + g) & (p.sums[g].of[0] > 1))
    return any_lane(tied)


cdef inline Mask is_on_top(const Row* row) noexcept nogil:
    return (row.picked == row.model.top) & (row.weight != 0)


cdef void rank(Panel* p, double top_k) noexcept nogil:
    cdef Row* row
    cdef Vec ahead
    cdef int g
    for g in range(p.groups):
        p.rows[g].loss = 0
    if has_rows(p.job):
        fold(p, target_peak, 2, MAXIMUM, T)
        each_row(p, keep_peak)
        fold(p, first_peak, 1, MAXIMUM, T)
        each_row(p, label_peak)
    if not p.picked or has_rows(p.job):
        pick(p)
    # Where the loss has found the top already, only a tie there needs another pass.
    cdef bint known = p.has_top and top_k == 1 and not has_tied_label(p)
    if not known:
        fold(p, outranking, 1, ADD, Z | FETCH_Z)
    for g in range(p.groups):
        row = p.rows + g
        if known:
            ahead = nan_where(is_nan(row.model.rest), only(row.picked != row.model.top, 1))
        else:
            ahead = p.sums[g].of[0]
        row.loss = row.loss + nan_where(is_nan(ahead), only(ahead < top_k, 1))
