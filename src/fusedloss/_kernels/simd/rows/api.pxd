# All that a row formula may use. It makes passes over a row's classes, and returns the row's loss:
#
#     k = classes_of(row)
#     while advance(&k):
#         add(&squares, &k, k.prediction * k.prediction)
#     loss = total(&k, squares)
#
# The same code serves wide, narrow and very long rows. The loop owns weights and reductions.

from ...job cimport PREDICTION, STATISTIC, TARGET  # no-cython-lint
from ...options cimport Options  # no-cython-lint
from .classes cimport (  # no-cython-lint
    Classes, Peak, Sum, add, advance, argmax, at_class, at_label, classes_but, classes_of, climb,
    derivatives_of, empty_sum, glance_at, larger, maximum, no_peak, outranks, score_rivals, total,
    write,
)
from .distribution cimport Mass, add_mass, no_mass, require_distribution  # no-cython-lint
from .label cimport softmax_at_label  # no-cython-lint
from .row cimport Row, halfway, minus_target, put, report_hit, reported_hit  # no-cython-lint
from .softmax cimport (  # no-cython-lint
    Probability, Softmax, cap_logits, capped, difference, exponential, gap, log_partition,
    log_softmax_of, plain_softmax_of, probability, softmax_from, softmax_of, teacher_softmax_of,
)
