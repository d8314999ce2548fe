"""The judge is checked too: its derivatives by differences, and that it can tell a wrong answer."""

import numpy as np
import oracle
from catalogue import CASES, DEFAULTS, every_option
from inputs import ordinary

import fusedloss as fl


def test_the_table_has_every_loss():
    assert {case.name for case in CASES} == set(fl.losses.BY_NAME)


@every_option()
def test_exact_derivatives_match_differences_of_exact_values(case):
    step = 2.0**-20
    z, y = ordinary(case, (5, 4) if case.has_rows else (9,), soft=True)
    z, y = np.round(z / step) * step, (0 * y if case.targets == "values" else y)
    _, grad, hess = case.exact(z, y)
    for column in range(z.shape[1]) if case.has_rows else [...]:
        nudge = np.zeros_like(z)
        nudge.T[column] = step
        below, at, above = (case.exact(z + k * nudge, y)[0] for k in (-1, 0, 1))
        rise, fall = (x.high - at.high + (x.low - at.low) for x in (above, below))
        np.testing.assert_allclose((rise - fall) / (2 * step), grad.high.T[column], 1e-7, 1e-10)
        np.testing.assert_allclose((rise + fall) / step**2, hess.high.T[column], 1e-6, 1e-8)


def test_equal_columns_give_what_distinct_ones_would():
    case, labels = DEFAULTS["softmax_focal"], np.array([1])
    z = np.array([[2.0, 2.0, 0.0, 2.0, 0.0]])
    apart = case.exact(z + 1e-12 * np.arange(5), labels)
    for grouped, distinct in zip(case.exact(z, labels), apart, strict=True):
        np.testing.assert_allclose(grouped.high, distinct.high, rtol=1e-10)


def test_errors_show_a_lost_tail_a_nan_and_a_last_bit():
    exact = oracle.Exact.of([[1e-20], [1], [1], [1e-31], [1e39], [1e38]])
    errors = exact.errors(np.float32([0, np.nan, 1 + 2**-23, 0, np.inf, np.inf]))
    assert errors[[0, 2, 3, 4]].tolist() == [2**23, 1, 0, 0]
    assert errors[[1, 5]].min() > 1e300
