"""The formulas over classes by name. Rare options have longer forms of their own."""

from ...job cimport (
    CHECKS_TARGET, DISTRIBUTIONS, LABELS, MEAN_AND_SPREAD, ON_PROBABILITIES, OVER_CLASSES,
    REREADS_SOFTMAX, SYMMETRIC, TEACHER, VALUES, WEIGHS_MEAN, Formula, Loop,
)
from ..rows.lines cimport over_narrow_rows, over_rows, over_rows_tuned
from .accuracy cimport accuracy, unknown_hit
from .cross_entropy cimport cross_entropy, extended_cross_entropy
from .divergence cimport reverse_softmax_kl, softmax_js, softmax_kl
from .focal cimport softmax_focal
from .gaussian cimport gaussian_nll
from .margin cimport multiclass_hinge
from .probabilities cimport brier, check_prediction, check_target, entropy, kl_divergence, log_loss
from .row_functions cimport log_softmax, logsumexp, softmax, softmax_stats
from .table cimport inlined, packed

cdef Formula shared = Formula(NULL, inlined(over_rows, check_prediction),
                              inlined(over_rows, check_target), inlined(over_rows, unknown_hit), 0)
cdef Loop log_loss_loop = inlined(over_rows_tuned, log_loss)
cdef Loop stats_loop = inlined(over_rows, softmax_stats)
cdef int CLASSES = LABELS | DISTRIBUTIONS, MEASURE = ON_PROBABILITIES | SYMMETRIC
cdef int CROSS_ENTROPY = CLASSES | WEIGHS_MEAN | CHECKS_TARGET


cdef bytes row(Loop loop, int traits=0):
    shared.run, shared.traits = loop, traits | OVER_CLASSES
    return packed(shared)


FORMULAS = {
    "softmax_cross_entropy": row(inlined(over_rows_tuned, cross_entropy), CROSS_ENTROPY),
    "extended_cross_entropy": row(inlined(over_rows, extended_cross_entropy), CROSS_ENTROPY),
    "softmax_focal": row(inlined(over_rows_tuned, softmax_focal), CLASSES | REREADS_SOFTMAX),
    "softmax_kl": row(inlined(over_rows, softmax_kl), TEACHER | REREADS_SOFTMAX),
    "reverse_softmax_kl": row(inlined(over_rows, reverse_softmax_kl), TEACHER | REREADS_SOFTMAX),
    "softmax_js": row(inlined(over_rows, softmax_js), TEACHER | REREADS_SOFTMAX),
    "gaussian_nll": row(inlined(over_narrow_rows, gaussian_nll), VALUES | MEAN_AND_SPREAD),
    "multiclass_hinge": row(inlined(over_rows, multiclass_hinge), LABELS),
    "log_loss": row(log_loss_loop, CLASSES | ON_PROBABILITIES),
    "brier": row(inlined(over_rows_tuned, brier), CLASSES | ON_PROBABILITIES),
    "accuracy": row(inlined(over_rows, accuracy), CLASSES),
    "logsumexp": row(inlined(over_rows, logsumexp)),
    "softmax": row(inlined(over_rows, softmax)),
    "log_softmax": row(inlined(over_rows, log_softmax)),
    "softmax_stats": row(stats_loop, LABELS),
    "unlabelled_softmax_stats": row(stats_loop),
    "entropy": row(inlined(over_rows, entropy), MEASURE),
    "cross_entropy": row(log_loss_loop, DISTRIBUTIONS | MEASURE),
    "kl_divergence": row(inlined(over_rows, kl_divergence), DISTRIBUTIONS | MEASURE),
}
