"""fusedloss.reference is stable, keeps the input's precision, and is called like the kernels."""

import inspect

import pytest
from catalogue import every_float, every_loss, every_option
from checks import assert_all_within
from inputs import hard_elements, hard_rows

import fusedloss as fl
from fusedloss import reference


@every_option()
@every_float
@pytest.mark.parametrize("soft", [False, True])
def test_the_reference_keeps_its_tails(case, dtype, soft):
    if case.has_classes:
        z, y = hard_rows(case, dtype, 10, 19, soft=soft and case.takes_soft_targets)
    else:
        z, y = hard_elements(case, dtype, size=60, seed=soft)
    results = case.reference(z, y, reduction="none")
    assert [x.dtype for x in results] == [dtype, dtype]
    # Twice the kernels' bounds: NumPy's exp and log differ by a few epsilons from CPU to CPU.
    assert_all_within(results, case.exact(z, y), 2 * case.bound(z, y))


@every_loss()
def test_signatures_match_the_one_line_forms(case):
    def arguments(function):
        parameters = inspect.signature(function).parameters.values()
        return {p.name: (p.kind, p.default) for p in parameters}

    expected = arguments(getattr(fl, case.name))
    assert arguments(getattr(reference, case.name)) == expected
    assert arguments(getattr(reference, f"{case.name}_grad")) == expected
