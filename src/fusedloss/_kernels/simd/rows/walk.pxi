# Steps through the lines of a tile, a vector of classes at a time.

# A vector of classes, and its place in their line.
cdef struct Entry:
    Vec z
    Vec t  # the target distribution, one-hot for a label; or the teacher's logit
    Vec index
    Mask is_label
    Vec weight  # of the class
    const Row* row
    const Formula* formula
    bint kept, teacher_kept  # whether exponentials are kept between passes, at these addresses
    real* exp
    real* teacher_exp

cdef struct Slopes:
    Vec grad, hess

cdef enum Rule:
    ADD, MAXIMUM
    PEAK  # a maximum, whose place in the line is noted
    ADD_BUT_ONE  # after PEAK, where its term is 1: leaves that out, so the others keep their digits
    ADD_CHECKED  # at most two terms. Where the first is outside [0, 1], it counts as infinite
    SOFTMAX  # merges two softmaxes

ctypedef void (*Term)(const Entry*, Sums*) noexcept nogil
ctypedef void (*RowStep)(Row*, const Sums*, const Formula*) noexcept nogil
# A slope may be evaluated twice, and where it will be overwritten, it may not be told of the label.
ctypedef Slopes (*Slope)(const Entry*) noexcept nogil

# How to step through a tile's lines.
cdef struct Walk:
    Py_ssize_t steps, stride, ragged  # `ragged` classes are left after the whole vectors
    Py_ssize_t first
    bint across, one_hot, kept, teacher_kept, lent
    const real* class_weight
    const real* z  # of the current line
    const real* target
    real* exps
    real* teacher_exps


cdef inline Walk walk(const Panel* p, int reads, bint across) noexcept nogil:
    """`reads` and `across` are constants, so that each shape gets a loop of its own."""
    cdef const Job* job = p.job
    cdef Walk w
    w.first, w.across = p.first, across
    w.steps = p.width if across else <size_t>p.width // LANES
    w.stride = job.plan.pitch if across else LANES
    w.ragged = 0 if across else <size_t>p.width % LANES
    w.one_hot = not reads & T or reads & OR_LABEL and not has_rows(job)
    w.lent = not across and lends_gradient(job)
    w.kept = p.keeps_exps and (w.lent or job.plan.chunks == 1 and needs(job, EXPS))
    w.teacher_kept = needs(job, TEACHER_EXPS)
    w.class_weight = <const real*>job.class_weight
    return w


cdef inline Vec spread(bint across, const Vec* field, int j) noexcept nogil:
    cdef const real* lanes = lane_of(across, field, sizeof(Row), j)
    if across:
        return load(lanes)
    return lanes[0]


cdef inline void spread_softmax(bint across, const Softmax* f, int j, Softmax* out) noexcept nogil:
    out.top, out.rest = spread(across, &f.top, j), spread(across, &f.rest, j)
    out.inverse, out.log_sum = spread(across, &f.inverse, j), spread(across, &f.log_sum, j)


cdef inline void begin(const Panel* p, Walk* w, int j, Row* row) noexcept nogil:
    """Sets out on line j, with each lane of `row` describing the row that it is in."""
    cdef const Row* rows = p.rows
    cdef bint across = w.across
    row.label, row.picked = spread(across, &rows.label, j), spread(across, &rows.picked, j)
    row.weight, row.gain = spread(across, &rows.weight, j), spread(across, &rows.gain, j)
    row.kept[0], row.kept[1] = spread(across, &rows.kept[0], j), spread(across, &rows.kept[1], j)
    row.kept[2], row.kept[3] = spread(across, &rows.kept[2], j), spread(across, &rows.kept[3], j)
    spread_softmax(across, &rows.model, j, &row.model)
    spread_softmax(across, &rows.teacher, j, &row.teacher)
    w.z = p.line[j].z
    w.target = w.z if w.one_hot else p.line[j].target
    row.tile_top, row.tile_scale = row.model.top, 1
    if not across:
        row.tile_top = spread(across, &rows.tile_top, j)
        row.tile_scale = spread(across, &rows.tile_scale, j)
    # The line stands in for a buffer that is not there, since C++ forbids an offset from NULL.
    w.exps = w.teacher_exps = <real*>w.z
    if w.kept:
        w.exps = p.line[j].grad if w.lent else line_of(p, across, EXPS, j)
    if w.teacher_kept:
        w.teacher_exps = line_of(p, across, TEACHER_EXPS, j)


cdef inline Vec indices_at(const Walk* w, Py_ssize_t offset) noexcept nogil:
    if w.across:
        return <real>w.first
    return lane_numbers() + <real>(w.first + offset)


cdef inline void enter(const Walk* w, Py_ssize_t step, Py_ssize_t at, Entry* x,
                       bint may_hold_label) noexcept nogil:
    """Loads the vector at offset `at`, whose indices x already has. Unused loads compile away."""
    x.z = load(w.z + at)
    x.is_label = 0
    if may_hold_label:
        x.is_label = x.index == x.row.label
    if w.one_hot:
        x.t = only(x.is_label, 1)
    else:
        x.t = load(w.target + at)
    if not w.class_weight:
        x.weight = 1
    elif w.across:
        x.weight = w.class_weight[w.first + step]
    else:
        x.weight = load(w.class_weight + w.first + at)
    x.kept, x.exp = w.kept, w.exps + at
    x.teacher_kept, x.teacher_exp = w.teacher_kept, w.teacher_exps + at


cdef inline Py_ssize_t last_vector(const Walk* w) noexcept nogil:
    """The offset of a line's last LANES classes, which overlap its last whole vector."""
    return (w.steps - 1) * LANES + w.ragged


cdef inline void enter_at(const Walk* w, Py_ssize_t at, Entry* x) noexcept nogil:
    x.index = indices_at(w, at)
    enter(w, 0, at, x, True)
