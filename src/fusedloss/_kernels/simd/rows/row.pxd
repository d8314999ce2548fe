# A formula's view of one line of a panel.

from ...job cimport HIT, STATISTIC
from ...totals cimport refuse
from ..column cimport minus
from ..math cimport Rate, first_true_lane
from ..vec cimport Mask, Vec, any_lane, first_lane, keep_if, likely, load, real, store, where
from .panel cimport UNKNOWN, Panel, Replay

# What a copy of a formula is compiled for.
cdef enum Request:
    ANYTHING
    VALUE, GRADIENT  # as far as `halfway`
    CONCLUSION  # from there on

cdef struct Row:
    Vec label
    Vec target_weight  # the label's class weight, or Σ weight·target
    Py_ssize_t classes
    bint has_labels, has_class_weights, wants_grad, wants_hess
    # The rest is for the functions of the API.
    const Panel* panel
    Replay* replay
    int line, place, passes, fetching_passes
    Request request
    bint transposed, was_read, counts_hits, fetches_other
    Py_ssize_t stride  # from one vector of classes to the next
    const real* prediction
    const real* logits  # the prediction, after any cap
    const real* target
    const real* class_weight
    real* grad
    real* hess
    real* model_exps
    real* teacher_exps
    Vec weight
    double grad_scale, inv_temperature, softcap
    Rate rate


cdef inline Vec read(const Row* row, const real* column) noexcept nogil:
    if row.transposed:
        return load(column + row.place)
    return column[row.place]


cdef inline bint is_settled(const Row* row) noexcept nogil:
    """Whether every total so far is that of the whole row."""
    return likely(row.replay == NULL) or not row.replay.found and row.passes <= row.replay.due


cdef inline void put(const Row* row, int output, Vec value) noexcept nogil:
    """Sets one of the row's outputs."""
    cdef real* place = row.panel.batch.output[output] + row.place
    if is_settled(row) and row.transposed:
        store(place, value)
    elif is_settled(row):
        place[0] = first_lane(value)


cdef inline Vec halfway(const Row* row, int number, Vec x) noexcept nogil:
    """Returns x. A tuned formula marks so all that its loss needs from the classes. The steps from
    there on are then taken for a vector of rows at once, in a loop of their own, where nothing
    else has a meaning. Each x has a number below 6."""
    if row.request == CONCLUSION:
        return read(row, row.panel.batch.output[STATISTIC + number])
    if row.request != ANYTHING:
        put(row, STATISTIC + number, x)
    return x


cdef inline void report_hit(const Row* row, Vec score, Vec best_rival, Vec nan) noexcept nogil:
    """Saves a tally a pass, unless the label's score is tied, or the last argument is NaN."""
    if row.counts_hits:
        put(row, HIT, where((score == best_rival) | (nan != nan), UNKNOWN,
                            keep_if(score > best_rival, 1)))


cdef inline Vec reported_hit(const Row* row) noexcept nogil:
    """Negative where it is not known."""
    return read(row, row.panel.batch.output[<int>HIT])


cdef inline Mask counted(const Row* row, Mask mask) noexcept nogil:
    """Only a transposed line holds rows that do not count."""
    if row.request == CONCLUSION:
        return 0
    return mask & (row.weight != 0) if row.transposed else mask


cdef inline void refuse_if(const Row* row, Mask bad, int operand) noexcept nogil:
    if any_lane(counted(row, bad)) and is_settled(row):
        refuse(row.panel.totals, operand,
               row.panel.batch.start + row.place + first_true_lane(counted(row, bad)))


cdef inline Vec minus_target(const Row* row, Vec x) noexcept nogil:
    """For a target with one value a row. It is subtracted before anything is rounded."""
    if row.transposed:
        return minus(x, row.panel.batch.targets, row.place)
    if row.panel.batch.targets.wide:
        return first_lane(x) - row.panel.batch.targets.wide[row.place]
    return x - row.panel.batch.targets.narrow[row.place]
