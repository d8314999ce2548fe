# The negative log-likelihood of a normal distribution. A row holds μ and log σ.

from libc.math cimport INFINITY

from ..math cimport LN2, clamp, exp, is_nan
from ..rows.api cimport (
    Classes, Options, Row, advance, at_class, derivatives_of, minus_target, write,
)
from ..vec cimport EXPONENT_BIAS, Vec, muladd, nan_if, vmin, where


cdef inline Vec gaussian_nll(Row* row, const Options* o) noexcept nogil:
    """½u² + log σ + ½·log 2π, for u = (μ − y)/σ. Two factors of 1/√σ reach further than 1/σ."""
    cdef double reach = (EXPONENT_BIAS - 2) * LN2, half_log_tau = 0.9189385332046728
    cdef Vec log_sigma = at_class(row, 1), root = exp(clamp(-0.5 * log_sigma, -reach, reach))
    cdef Vec u = minus_target(row, at_class(row, 0)) * root * root
    cdef Vec loss = nan_if(is_nan(u), vmin(muladd(0.5 * u, u, log_sigma + half_log_tau), INFINITY))
    cdef Classes k
    if row.wants_grad:
        k = derivatives_of(row, loss, 1)
        while advance(&k):
            write(&k, where(k.index == 0, u * root * root, muladd(-u, u, 1)),
                  where(k.index == 0, (root * root) * (root * root), 2 * u * u))
    return loss
