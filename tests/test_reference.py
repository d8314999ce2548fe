"""fusedloss.reference is stable, keeps the input's precision, and is called like the kernels."""

import inspect

import numpy as np
import pytest
from catalogue import every_float, every_loss, every_option
from checks import assert_all_close, assert_all_within
from inputs import hard_elements, hard_rows, ordinary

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


@every_loss()
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_a_last_axis_of_length_one_gives_the_kernels_shapes(case, reduction):
    axis = {"axis": 1} if case.has_rows else {}
    for soft in {False, case.takes_soft_targets}:
        z, y = ordinary(case, (4, 3), soft=soft)
        weights = np.arange(1.0, 5).repeat(1 if axis else 3).reshape(4, -1)
        for arrays in [(z[..., None], y), (z, y[..., None]), (z[..., None], y[..., None])]:
            for weight in [None, weights if axis else weights[..., None]]:
                keywords = {"sample_weight": weight, "reduction": reduction}
                expected = case.loss(**axis).value_and_grad(*arrays, **keywords)
                assert_all_close(case.reference(*arrays, **keywords, **axis), expected)


@pytest.mark.parametrize("name", ["logsumexp", "softmax", "log_softmax"])
def test_the_row_functions_return_what_the_kernels_do(name):
    ours, theirs = getattr(reference, name)([1.0, 2.0]), getattr(fl, name)([1.0, 2.0])
    assert (type(ours), ours.shape) == (type(theirs), theirs.shape)
