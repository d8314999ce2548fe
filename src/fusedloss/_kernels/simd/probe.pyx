"""The elementary functions on their own, so that tests can measure their errors."""

from libc.math cimport NAN

from .math cimport (
    exp, exp_minus, exp_nonpositive, exp_of_difference, log, log1p, log1p_unit, log_ratio, power,
    rate_of, tanh,
)
from .vec cimport Vec, first_lane


cdef Vec evaluate(str name, Vec x, Vec y, double option) noexcept:
    if name == "exp":
        return exp(x)
    if name == "exp_nonpositive":
        return exp_nonpositive(x)
    if name == "exp_of_difference":
        return exp_of_difference(x, rate_of(1))
    if name == "exp_minus":
        return exp_minus(x, option)
    if name == "tanh":
        return tanh(x)
    if name == "log":
        return log(x)
    if name == "log1p":
        return log1p(x)
    if name == "log1p_unit":
        return log1p_unit(x)
    if name == "log_ratio":
        return log_ratio(x, y)
    if name == "power":
        return power(x, option)
    return NAN


def apply(str name, double x, double y=0):
    """The function at x. Its second argument, if it has one, is y."""
    cdef Vec result = evaluate(name, x, y, y)
    return first_lane(result)
