# Losses and measures of a row of probabilities. The pass that sums their terms checks the row too.

from ..math cimport log, log_normal, log_ratio, product
from ..rows.api cimport (
    PREDICTION, TARGET, Classes, Mass, Options, Row, Sum, add, add_mass, advance, at_label,
    classes_of, derivatives_of, empty_sum, halfway, no_mass, require_distribution, total, write,
)
from ..vec cimport SMALLEST_NORMAL, Vec, keep_if, not_below, vmax, where


cdef inline Vec check_prediction(Row* row, const Options* o) noexcept nogil:
    """0, or NaN for a row that holds NaN."""
    cdef Mass mass = no_mass()
    cdef Classes k = classes_of(row)
    while advance(&k):
        add_mass(&mass, &k, k.prediction)
    return 0 * require_distribution(&k, mass, PREDICTION)


cdef inline Vec check_target(Row* row, const Options* o) noexcept nogil:
    """Returns Σ weight·target, with class weights."""
    cdef Mass mass = no_mass()
    cdef Sum weighted = empty_sum()
    cdef Classes k = classes_of(row)
    while advance(&k):
        add_mass(&mass, &k, k.target)
        if row.has_class_weights:
            add(&weighted, &k, k.weight * k.target)
    require_distribution(&k, mass, TARGET)
    return total(&k, weighted) if row.has_class_weights else 1


ctypedef Vec (*Term)(Vec p, Vec t, const Options*) noexcept nogil


cdef inline Vec checked_sum(Term term, Row* row, const Options* o) noexcept nogil:
    cdef Mass mass = no_mass()
    cdef Sum terms = empty_sum()
    cdef Classes k = classes_of(row)
    while advance(&k):
        add_mass(&mass, &k, k.prediction)
        add(&terms, &k, term(k.prediction, k.target, o))
    cdef Vec nan_or_zero = 0 * require_distribution(&k, mass, PREDICTION)
    return nan_or_zero + vmax(0, total(&k, terms))


cdef inline Vec log_loss_term(Vec p, Vec t, const Options* o) noexcept nogil:
    return t * (0 - log(where(t == 0, 1, vmax(o.eps, p))))


cdef inline Vec log_loss_slope(Vec p, Vec t, const Options* o) noexcept nogil:
    return keep_if(not_below(p, o.eps) & (t != 0), -t / p)


cdef inline Vec log_loss(Row* row, const Options* o) noexcept nogil:
    cdef Vec loss, checked, p = 1, slope
    cdef Classes k
    if row.has_labels:
        checked, p = halfway(row, 0, check_prediction(row, o)), halfway(row, 1, at_label(row))
        loss = checked + log_loss_term(p, 1, o)
    else:
        loss = checked = checked_sum(log_loss_term, row, o)
    if row.wants_grad:
        k = derivatives_of(row, checked, 1)
        slope = log_loss_slope(p, 1, o)
        while advance(&k):
            if row.has_labels:
                write(&k, keep_if(k.is_label, slope),
                      keep_if(k.is_label & (slope != 0), -slope / p))
            else:
                slope = log_loss_slope(k.prediction, k.target, o)
                write(&k, slope, keep_if(slope != 0, -slope / k.prediction))
    return loss


cdef inline Vec squared_error(Vec p, Vec t, const Options* o) noexcept nogil:
    return (p - t) * (p - t)


cdef inline Vec brier(Row* row, const Options* o) noexcept nogil:
    cdef Vec loss = halfway(row, 0, checked_sum(squared_error, row, o))
    cdef Classes k
    if row.wants_grad:
        k = derivatives_of(row, loss, 2)
        while advance(&k):
            write(&k, k.prediction - k.target, 1)
    return loss


cdef inline Vec entropy_term(Vec p, Vec t, const Options* o) noexcept nogil:
    return p * (0 - log_normal(0, vmax(p, SMALLEST_NORMAL)))


cdef inline Vec entropy(Row* row, const Options* o) noexcept nogil:
    return checked_sum(entropy_term, row, o)


cdef inline Vec divergence_term(Vec p, Vec t, const Options* o) noexcept nogil:
    return product(t, log_ratio(t, p))


cdef inline Vec kl_divergence(Row* row, const Options* o) noexcept nogil:
    return checked_sum(divergence_term, row, o)
