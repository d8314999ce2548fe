"""The sums and arrays that evaluation is built on, against plain NumPy."""

import numpy as np
import pytest
from catalogue import every_float, every_loss
from inputs import ordinary
from numpy.testing import assert_allclose, assert_array_equal

import fusedloss as fl

rng = np.random.default_rng(0)


@every_float
@every_loss(lambda case: case.name != "gaussian_nll")
def test_moments(case, dtype, isa):
    z, y = ordinary(case, (5000, 2) if case.has_classes else (5000,), dtype)
    for weight in (None, rng.integers(0, 3, 5000).astype(dtype)):
        loss, b = case.loss(2), np.ones(5000) if weight is None else np.float64(weight)
        a = np.float64(loss(z, y, sample_weight=weight, reduction="none"))
        tally, r = loss.tally(z, y, weight), a - a.sum() / b.sum() * b
        assert_allclose(tally[:3], [a.sum(), b.sum(), np.count_nonzero(b)], rtol=1e-12)
        assert_allclose(tally.moments, [r @ r, r @ b, b @ b], rtol=1e-10, atol=1e-10 * abs(a).sum())
        assert_array_equal(loss.per_sample(z, y, weight).loss, a)


@pytest.mark.parametrize("classes", [3, 300, 70_001])
@pytest.mark.parametrize(
    "loss",
    [
        fl.SoftmaxCrossEntropy(),
        fl.SoftmaxCrossEntropy(label_smoothing=0.1),
        fl.SoftmaxCrossEntropy(softcap=0.01),
        fl.SoftmaxFocal(),
        fl.MulticlassHinge(),
    ],
    ids=repr,
)
def test_hits_break_ties_as_accuracy_does(loss, classes, isa):
    z = rng.integers(0, 3, (40 if classes < 1000 else 8, classes)).astype(np.float16)
    labels = rng.integers(0, classes, len(z))
    z[np.arange(len(z)), labels] = np.resize([1, 2, 3, 30], len(z))
    z[0, labels[0] - 1] = np.nan
    expected = np.append(np.nan, (z.argmax(axis=1) == labels)[1:])
    assert_array_equal(loss.per_sample(z, labels).hit, expected)
    assert loss.tally(z[1:], labels[1:]).hits == expected[1:].sum()
