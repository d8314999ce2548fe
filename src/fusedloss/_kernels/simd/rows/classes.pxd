# A pass over a row's classes, a vector at a time, and its totals.
#
# A plain row ends with up to two partial vectors, in which some lanes do not count: the one with a
# class that the pass skips, and a last one that overlaps the one before. They come at the same
# steps in every row, so the processor foresees them.

from libc.math cimport INFINITY

from ..column cimport FLUSH
from ..math cimport is_nan, next_up, vabs
from ..prefetch cimport Ahead, fetch_ahead
from ..vec cimport (
    ALL_LANES, LANES, SMALLEST_NORMAL, Mask, Vec, add_if, first_lane, keep_if, lane_numbers,
    lanes_in, likely, load, max_of_lanes, nan_if, real, store, store_where, stream_aligned,
    sum_of_lanes, unlikely, vmax, vmin, where,
)
from .bridge cimport hold, lanes_past_vector
from .panel cimport ADD, ARGMAX, MAXIMUM, SECOND_PASS, WRITING_PASS, Fetch, Merge, Panel, Replay
from .row cimport Row

cdef struct Classes:
    Vec prediction
    Vec logit  # the same, after any cap
    Vec target  # a distribution, one-hot for a label; or the teacher's logits
    Vec index, weight
    Mask is_label
    # The rest is for the functions of the API.
    const Row* row
    Py_ssize_t at, input_at  # offsets in the buffers, and in the input, which may be borrowed
    Py_ssize_t step, overlap
    Py_ssize_t cursor, partial_from, end  # offsets. `cursor` is `at`, but for the partial vectors
    Py_ssize_t skipped_at, put_off
    bint is_partial, fetches, fetches_one, skips, streams
    Mask counts  # in a partial vector
    Vec skipped
    Ahead next_prediction, next_other, next_single
    Vec scale  # of the derivatives
    Vec least  # the smallest that is not subnormal, before or after that
    int number, totals  # of this pass, and of the totals taken from it

cdef struct Sum:
    Vec part, flushed

cdef struct Peak:
    Vec value, index


cdef inline Classes scan(Row* row, bint is_due) noexcept nogil:
    """A quick pass, over the tile at hand alone."""
    cdef Classes k
    cdef Py_ssize_t width = row.panel.width if is_due else 0
    k.row, k.cursor, k.step = row, -row.stride, -1
    k.end = width * row.stride if row.transposed else width
    k.partial_from = k.end if row.transposed else k.end & -LANES
    k.index = (<Vec><real>(row.panel.first - 1) if row.transposed
               else lane_numbers() + <real>(row.panel.first - LANES))
    k.fetches = k.fetches_one = k.skips = k.streams = False
    k.counts, k.skipped, k.scale, k.least = 0, 0, 1, SMALLEST_NORMAL
    k.at = k.input_at = k.skipped_at = k.put_off = 0
    k.number, k.totals = row.passes, 0
    k.next_prediction = k.next_other = k.next_single = Ahead(NULL, 0)
    row.was_read = True
    return k


cdef inline bint next_pass_is_due(const Row* row) noexcept nogil:
    return likely(row.replay == NULL) or row.passes == row.replay.due


cdef inline Ahead ahead(Fetch fetch, int line) noexcept nogil:
    return Ahead(fetch.addresses[line] + fetch.offset, fetch.step)


cdef inline Classes classes_of(Row* row) noexcept nogil:
    """Starts a pass. The first two keep memory busy with what comes next."""
    cdef const Panel* p = row.panel
    cdef bint is_first = not row.was_read
    cdef Classes k = scan(row, next_pass_is_due(row))
    if row.fetching_passes == 0:
        k.fetches = True
        k.next_prediction = ahead(p.along[0] if is_first else p.later[0], row.line)
        k.next_other = ahead(p.along[1] if is_first else p.later[1], row.line)
    elif row.fetching_passes == 1:
        k.next_single, k.fetches_one = ahead(p.later[<int>SECOND_PASS], row.line), True
    row.fetching_passes += 1
    row.passes += 1
    return k


cdef inline Classes classes_but(Row* row, Vec skipped) noexcept nogil:
    """Starts a pass whose totals leave one class out."""
    cdef Classes k = classes_of(row)
    k.skips, k.skipped = True, skipped
    if not row.transposed:
        k.partial_from -= LANES
        k.skipped_at = <Py_ssize_t>first_lane(skipped) - row.panel.first
        k.put_off = min(<size_t>(k.skipped_at & -LANES), <size_t>k.partial_from)
    return k


cdef inline Classes glance_at(Row* row) noexcept nogil:
    """Starts a pass that is much quicker than the next, which is left to keep memory busy."""
    cdef Classes k = scan(row, next_pass_is_due(row))
    row.passes += 1
    return k


cdef inline bint move_to_partial(Classes* k) noexcept nogil:
    """A vector that would stick out of the row is moved into it, by `overlap` classes."""
    cdef unsigned int counts = -1
    if k.row.transposed or k.cursor >= k.end or k.end == 0:
        return False
    if k.skips and k.cursor == k.partial_from:
        k.at = k.put_off
    elif k.streams and k.cursor < 0:
        k.at, k.overlap = 0, k.cursor
    else:
        k.at, k.overlap = k.end - LANES, k.cursor - (k.end - LANES)
        counts <<= k.overlap
    if k.skips:
        counts &= ~(1ull << min(<size_t>(k.skipped_at - k.at), <size_t>LANES))
    k.counts = lanes_in(counts)
    return True


cdef inline bint advance(Classes* k) noexcept nogil:
    """Moves to the next vector of classes, if there is one. Unused loads compile away."""
    cdef const Row* row = k.row
    k.cursor += row.stride
    k.step += 1
    k.at, k.overlap = k.cursor, 0
    if k.skips and not row.transposed:
        k.at = k.partial_from if k.cursor == k.put_off else k.cursor
    # As unsigned, a cursor that starts before the row is partial too.
    k.is_partial = (k.cursor >= k.partial_from if k.skips
                    else <size_t>k.cursor >= <size_t>k.partial_from)
    k.index = k.index + <real>(1 if row.transposed else LANES)
    if unlikely(k.is_partial) and not move_to_partial(k):
        return False
    if k.is_partial or k.skips and not row.transposed or k.streams and unlikely(k.step == 1):
        k.index = lane_numbers() + <real><int>(row.panel.first + k.at)  # it may have jumped
    if k.fetches_one:
        fetch_ahead(&k.next_single)
    if k.fetches:
        fetch_ahead(&k.next_prediction)
        if row.fetches_other:
            fetch_ahead(&k.next_other)
    k.input_at = k.step * row.panel.input_pitch if row.transposed else k.at
    k.prediction, k.logit = load(row.prediction + k.input_at), load(row.logits + k.input_at)
    k.is_label = k.index == row.label
    k.target = keep_if(k.is_label, 1) if row.has_labels else load(row.target + k.input_at)
    if not row.has_class_weights:
        k.weight = 1
    elif row.transposed:
        k.weight = row.class_weight[row.panel.first + k.step]
    else:
        k.weight = load(row.class_weight + row.panel.first + k.at)
    return True


# ---- Totals. A pass may have MAX_TOTALS of them. ----

cdef inline Vec over_tiles(Classes* k, Vec value, Merge merge) noexcept nogil:
    """From this tile's total to the whole row's."""
    cdef Replay* replay = k.row.replay
    k.totals += 1
    if unlikely(replay != NULL):
        if k.number < replay.due:
            value = replay.known[k.number].value[k.totals - 1]
            return value if k.row.transposed else <Vec>first_lane(value)
        if k.number == replay.due and replay.found:
            replay.found.value[k.totals - 1], replay.found.merge[k.totals - 1] = value, merge
    return value


cdef inline Sum empty_sum() noexcept nogil:
    cdef Sum s
    s.part = s.flushed = 0
    return s


cdef inline void add(Sum* s, const Classes* k, Vec term) noexcept nogil:
    add_where(s, k, ALL_LANES, term)


cdef inline void add_where(Sum* s, const Classes* k, Mask mask, Vec term) noexcept nogil:
    cdef Vec flushed
    if unlikely(k.step & FLUSH - 1 == FLUSH - 1):
        flushed = s.flushed + s.part
        s.part = s.part - (flushed - s.flushed)  # the rounding error. An infinite sum has none
        s.part, s.flushed = keep_if(vabs(s.part) < INFINITY, s.part), flushed
    if k.skips and k.row.transposed:
        s.part = add_if(mask & (k.index != k.skipped), s.part, term)
    elif unlikely(k.is_partial):
        s.part = add_if(mask & k.counts, s.part, term)
    else:
        s.part = add_if(mask, s.part, term)


cdef inline Vec larger(const Classes* k, Vec running, Vec value) noexcept nogil:
    """A step toward a maximum. It passes over NaN."""
    if k.skips and k.row.transposed:
        return where(k.index != k.skipped, vmax(value, running), running)
    if k.skips and unlikely(k.is_partial):
        return where(k.counts, vmax(value, running), running)
    return vmax(value, running)


cdef inline Vec tile_total(const Classes* k, Sum s) noexcept nogil:
    if k.row.transposed:
        return s.flushed + s.part
    return sum_of_lanes(s.flushed + s.part)


cdef inline Vec tile_maximum(const Classes* k, Vec running) noexcept nogil:
    if k.row.transposed:
        return running
    return max_of_lanes(running)


cdef inline Vec total(Classes* k, Sum s) noexcept nogil:
    return over_tiles(k, tile_total(k, s), ADD)


cdef inline Vec maximum(Classes* k, Vec running) noexcept nogil:
    """Of a value that the pass has kept raising with `larger`."""
    return over_tiles(k, tile_maximum(k, running), MAXIMUM)


cdef inline Peak no_peak(const Classes* k) noexcept nogil:
    cdef Peak peak
    peak.value, peak.index = -INFINITY, <real>k.row.panel.first
    return peak


cdef inline void climb(Peak* peak, const Classes* k, Vec value) noexcept nogil:
    """A step toward the largest value and its first class. It passes over NaN."""
    cdef Vec raised = larger(k, peak.value, value)
    peak.index = where(raised > peak.value, k.index, peak.index)
    peak.value = raised


cdef inline Peak argmax(Classes* k, Peak running) noexcept nogil:
    cdef Peak peak
    peak.value = tile_maximum(k, running.value)
    peak.index = -tile_maximum(k, where(running.value == peak.value, -running.index, -INFINITY))
    peak.index = over_tiles(k, peak.index, ARGMAX)
    peak.value = over_tiles(k, peak.value, MAXIMUM)
    return peak


# ---- Single classes ----

cdef inline Mask outranks(const Classes* k, Vec label, Vec label_score) noexcept nogil:
    """Ties go to the lower index."""
    return k.prediction >= where(k.index < label, label_score, next_up(label_score))


cdef inline Vec score_rivals(Row* row) noexcept nogil:
    """The best prediction of any class but the label, or NaN if the row holds NaN."""
    cdef Vec best = -INFINITY
    cdef Mask has_nan = 0
    cdef Classes k = classes_but(row, row.label)
    while advance(&k):
        best = larger(&k, best, k.prediction)
        has_nan = has_nan | is_nan(k.prediction)
    best = maximum(&k, best)
    return nan_if(maximum(&k, keep_if(has_nan, 1)) > 0, best)


cdef inline Vec at_class(Row* row, Vec index) noexcept nogil:
    """The prediction at a class of each row."""
    cdef Classes k
    cdef Vec found = -INFINITY
    if not row.transposed and not row.replay:
        return row.prediction[<Py_ssize_t>first_lane(index)]
    if not row.replay:
        k = scan(row, True)
        while advance(&k):
            found = where(k.index == index, k.prediction, found)
        return found
    cdef Sum picked = empty_sum()
    k = classes_of(row)
    while advance(&k):
        add(&picked, &k, keep_if(k.index == index, k.prediction))
    return total(&k, picked)


cdef inline Vec at_label(Row* row) noexcept nogil:
    if unlikely(row.replay != NULL):
        return row.replay.at_label if row.transposed else <Vec>first_lane(row.replay.at_label)
    return at_class(row, row.label)


# ---- Derivatives ----

cdef inline Classes derivatives_of(Row* row, Vec loss, Vec factor) noexcept nogil:
    """Starts the pass that writes both derivatives, times a factor. They are NaN where the loss is,
    or whatever stands in for it so that the pass need not wait for its logarithm."""
    cdef Classes k = classes_of(row)
    k.scale = factor * (row.weight * row.grad_scale)
    k.least = vmin(SMALLEST_NORMAL / vmin(1, vabs(k.scale)), 1e-20)
    k.scale = nan_if(is_nan(loss), k.scale)
    k.next_single, k.fetches_one = ahead(row.panel.later[<int>WRITING_PASS], row.line), True
    k.streams = not row.transposed and row.panel.bridge != NULL
    if k.streams and k.end:  # whole vectors must start on whole cache lines
        k.cursor -= lanes_past_vector(row.grad)
        k.partial_from = k.end - LANES + 1
    if row.replay and k.end:
        row.replay.wrote = True
    return k


cdef inline void store_derivative(const Classes* k, real* line, Vec derivative,
                                  bint streams) noexcept nogil:
    if k.row.transposed:
        store(line + k.at, keep_if(k.row.weight != 0, derivative * k.scale))
    elif unlikely(k.overlap != 0) and streams:
        hold(k.row.panel.bridge, line + k.at, k.overlap, derivative * k.scale)
    elif unlikely(k.overlap != 0):
        store_where(line + k.at, k.counts, derivative * k.scale)
    elif streams:
        stream_aligned(line + k.at, derivative * k.scale)
    else:
        store(line + k.at, derivative * k.scale)


cdef inline void write(const Classes* k, Vec grad, Vec hess) noexcept nogil:
    if unlikely(k.row.wants_hess):
        store_derivative(k, k.row.hess, hess, False)
    store_derivative(k, k.row.grad, grad, k.streams)
