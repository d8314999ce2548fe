"""The elementwise formulas by name. Common options have shorter forms of their own."""

from ...job cimport CHEAP, ON_PROBABILITIES, SHARES_TARGET, VALUES, Formula, Loop
from ..elementwise.sweep cimport in_halves, whole
from .binary cimport (
    binary_accuracy, binary_log_loss, hinge, information, logistic, sigmoid_focal,
    sigmoid_focal_squared, sigmoid_mse, squared_hinge, weighted_logistic,
)
from .regression cimport (
    expectile, extended_msle, huber, log_cosh, mae, mape, mse, msle, pinball, pseudo_huber,
)
from .table cimport inlined, packed
from .tweedie cimport gamma_deviance, inverse_gaussian, poisson, tweedie, tweedie_three_halves

cdef Loop accuracy_loop = inlined(whole, binary_accuracy)


cdef bytes row(Loop loop, int traits=VALUES):
    return packed(Formula(loop, NULL, NULL, accuracy_loop, traits))


FORMULAS = {
    "mse": row(inlined(whole, mse), VALUES | CHEAP),
    "mae": row(inlined(whole, mae), VALUES | CHEAP),
    "huber": row(inlined(whole, huber), VALUES | CHEAP),
    "pseudo_huber": row(inlined(whole, pseudo_huber)),
    "pinball": row(inlined(whole, pinball), VALUES | CHEAP | SHARES_TARGET),
    "expectile": row(inlined(whole, expectile), VALUES | CHEAP | SHARES_TARGET),
    "log_cosh": row(inlined(in_halves, log_cosh)),
    "mape": row(inlined(whole, mape), VALUES | CHEAP),
    "msle": row(inlined(in_halves, msle)),
    "extended_msle": row(inlined(in_halves, extended_msle)),
    "tweedie": row(inlined(in_halves, tweedie)),
    "poisson": row(inlined(in_halves, poisson)),
    "tweedie_three_halves": row(inlined(in_halves, tweedie_three_halves)),
    "gamma_deviance": row(inlined(in_halves, gamma_deviance)),
    "inverse_gaussian": row(inlined(in_halves, inverse_gaussian)),
    "logistic": row(inlined(in_halves, logistic)),
    "weighted_logistic": row(inlined(in_halves, weighted_logistic)),
    "sigmoid_focal": row(inlined(in_halves, sigmoid_focal)),
    "sigmoid_focal_squared": row(inlined(in_halves, sigmoid_focal_squared)),
    "sigmoid_mse": row(inlined(in_halves, sigmoid_mse)),
    "hinge": row(inlined(whole, hinge), VALUES | CHEAP),
    "squared_hinge": row(inlined(whole, squared_hinge), VALUES | CHEAP),
    "binary_log_loss": row(inlined(in_halves, binary_log_loss), VALUES | ON_PROBABILITIES),
    "information": row(inlined(whole, information), ON_PROBABILITIES),
    "binary_accuracy": row(accuracy_loop, VALUES | CHEAP),
}
