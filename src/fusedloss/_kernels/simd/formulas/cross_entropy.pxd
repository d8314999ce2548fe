# Cross-entropy on logits, with an optional cap and z-loss.

from ..math cimport exp_nonpositive, is_nan, product, vabs
from ..rows.api cimport (
    TARGET, Classes, Mass, Options, Probability, Row, Softmax, Sum, add, add_mass, advance,
    cap_logits, classes_of, derivatives_of, empty_sum, log_partition, no_mass, probability,
    require_distribution, softmax_at_label, softmax_of, total, write,
)
from ..vec cimport Vec, muladd, nan_if, vmax, where


cdef inline Vec with_z_loss(Vec loss, Row* row, const Softmax* model,
                            const Options* o) noexcept nogil:
    cdef Vec log_z = log_partition(row, model)
    return loss + product(o.z_loss * row.target_weight, log_z * log_z) if o.z_loss else loss


cdef inline void write_extended(const Classes* k, Probability c, Vec grad, Vec hess,
                                const Softmax* model, const Options* o) noexcept nogil:
    """Adds the z-loss to derivatives by u = c·tanh(z/c)/T, and takes them back to z. The pass has
    a factor of 1/T."""
    cdef Vec log_z, pull, e, slope
    if o.z_loss:
        log_z, pull = log_partition(k.row, model), 2 * o.z_loss * k.row.target_weight * c.p
        grad, hess = grad + product(pull, log_z), hess + pull * c.p + product(pull * c.q, log_z)
    hess = hess * o.inv_temperature
    if o.softcap:
        e = exp_nonpositive(vabs(k.prediction) * (-2 / o.softcap))
        slope = 4 * e / ((1 + e) * (1 + e))  # sech²(z/c)
        grad = grad * slope
        hess = muladd(hess * slope, slope,
                      grad * vmax(k.logit, -o.softcap) * (-2 / (o.softcap * o.softcap)))
    write(k, grad, hess)


cdef inline Vec label_cross_entropy(Row* row, const Options* o) noexcept nogil:
    cdef Softmax model
    cdef Probability label = softmax_at_label(row, &model), c
    cdef Vec w = row.target_weight, loss = 0 - label.log_p
    cdef Classes k
    if row.has_class_weights:
        loss = nan_if(is_nan(loss), product(w, loss))
    loss = with_z_loss(loss, row, &model, o)
    if row.wants_grad:
        k = derivatives_of(row, model.inverse, o.inv_temperature * (1 if o.z_loss else w))
        w = w if o.z_loss else 1
        while advance(&k):
            c = probability(&k, &model)
            write_extended(&k, c, w * where(k.is_label, -label.q, c.p), w * c.p * c.q, &model, o)
    return loss


cdef inline Vec smoothed(const Classes* k, const Options* o) noexcept nogil:
    """The class's weight in the loss: w·((1 − ε)·t + ε/K)."""
    return k.weight * muladd(k.target, 1 - o.label_smoothing, o.label_smoothing / k.row.classes)


cdef inline Vec soft_cross_entropy(Row* row, const Options* o) noexcept nogil:
    """With a the smoothed target and A its sum, the gradient A·p − a is taken as
    (A − a)·p − a·(1 − p), so that a one-hot target loses nothing."""
    cdef Softmax model = softmax_of(row)
    cdef Sum gaps = empty_sum(), weights = empty_sum()
    cdef Mass target = no_mass()
    cdef Vec a, mass = 1, loss
    cdef bint is_plain = not (row.has_class_weights or o.label_smoothing)
    cdef Probability c
    cdef Classes k = classes_of(row)
    while advance(&k):
        a = k.target if is_plain else smoothed(&k, o)
        # The maximum turns the NaN of a masked class with no weight, or an infinite top, into 0.
        add(&gaps, &k, vmax(a * (model.shift - k.logit), 0))
        if not row.has_labels:
            add_mass(&target, &k, k.target)
        if row.has_class_weights:
            add(&weights, &k, a)
    if not row.has_labels:
        mass = muladd(require_distribution(&k, target, TARGET), 1 - o.label_smoothing,
                      o.label_smoothing)
    if row.has_class_weights:
        mass = total(&k, weights)
    loss = with_z_loss(muladd(mass, model.log_sum, total(&k, gaps) * o.inv_temperature), row,
                       &model, o)
    if row.wants_grad:
        k = derivatives_of(row, loss, o.inv_temperature)
        while advance(&k):
            a, c = smoothed(&k, o), probability(&k, &model)
            write_extended(&k, c, (mass - a) * c.p - a * c.q, mass * c.p * c.q, &model, o)
    return loss


cdef inline Vec extended_cross_entropy(Row* row, const Options* o) noexcept nogil:
    cap_logits(row, o.softcap)
    if row.has_labels and not o.label_smoothing:
        return label_cross_entropy(row, o)
    return soft_cross_entropy(row, o)


cdef inline Vec cross_entropy(Row* row, const Options* o) noexcept nogil:
    """The same, compiled without the cap and the z-loss."""
    cdef Options plain = o[0]
    plain.softcap = plain.z_loss = 0
    return extended_cross_entropy(row, &plain)
