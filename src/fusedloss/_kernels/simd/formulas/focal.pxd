# The focal loss on logits.

from ..math cimport is_nan, power, product
from ..rows.api cimport (
    Classes, Options, Probability, Row, Softmax, Sum, add, advance, classes_of, derivatives_of,
    empty_sum, probability, softmax_at_label, softmax_of, total, write,
)
from ..vec cimport SINGLE, Vec, keep_if, muladd, nan_if, vmax, vmin, where, zero_if

# For φ = −q^γ·log p as a function of log p: φ, −φ′ and φ″/(−φ′).
cdef struct Focal:
    Vec value, pull, bend


cdef inline Focal focal(Probability c, Vec weight, const Options* o) noexcept nogil:
    cdef Focal result
    cdef Vec focus = weight * o.alpha * power(c.q, o.gamma)
    cdef Vec inverse = 1 / vmax(1e-33 if SINGLE else 1e-300, c.q)
    cdef Vec ratio = vmin(1000, -c.log_p) * inverse  # past the cap, p is 0
    cdef Vec boost = muladd(o.gamma * c.p, ratio, 1)
    result.value = product(focus, 0 - c.log_p)
    result.pull = focus * boost
    result.bend = o.gamma * c.p * (boost + 1 - ratio) * inverse / boost
    return result


cdef inline Vec label_focal(Row* row, const Options* o) noexcept nogil:
    cdef Softmax model
    cdef Probability label = softmax_at_label(row, &model), c
    cdef Focal term = focal(label, row.target_weight, o)
    cdef Vec loss = nan_if(is_nan(label.log_p), term.value), slope
    cdef Classes k
    if row.wants_grad:
        k = derivatives_of(row, loss, term.pull)
        while advance(&k):
            c = probability(&k, &model)
            slope = where(k.is_label, -label.q, c.p)  # that of −log p
            write(&k, slope, muladd(term.bend * slope, slope, c.p * c.q))
    return loss


cdef inline Vec soft_focal(Row* row, const Options* o) noexcept nogil:
    """A class with most of the probability can have a huge φ″, so that is summed apart."""
    cdef Softmax model = softmax_of(row)
    cdef Sum values = empty_sum(), pulls = empty_sum(), minor = empty_sum(), major = empty_sum()
    cdef Probability c
    cdef Focal term
    cdef Classes k = classes_of(row)
    while advance(&k):
        c = probability(&k, &model)
        term = focal(c, k.target * k.weight, o)
        add(&values, &k, term.value)
        if row.wants_grad:
            add(&pulls, &k, term.pull)
            add(&minor, &k, zero_if(c.p > 0.6, term.pull * term.bend))
            add(&major, &k, keep_if(c.p > 0.6, term.pull * term.bend))
    cdef Vec loss = nan_if(is_nan(model.log_sum), total(&k, values))
    if not row.wants_grad:
        return loss

    cdef Vec pull = total(&k, pulls), minor_bends = total(&k, minor), major_bend = total(&k, major)
    cdef Vec own, elsewhere
    k = derivatives_of(row, loss, 1)
    while advance(&k):
        c = probability(&k, &model)
        term = focal(c, k.target * k.weight, o)
        own = term.pull * term.bend
        elsewhere = minor_bends + zero_if(c.p > 0.6, major_bend - own)
        write(&k, (pull - term.pull) * c.p - term.pull * c.q,
              muladd(elsewhere * c.p, c.p, muladd(own, c.q, pull * c.p) * c.q))
    return loss


cdef inline Vec softmax_focal(Row* row, const Options* o) noexcept nogil:
    if row.has_labels:
        return label_focal(row, o)
    return soft_focal(row, o)
