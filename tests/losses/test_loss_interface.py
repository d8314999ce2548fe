"""What a loss tells tools about itself."""

import numpy as np
import pytest
from catalogue import every_loss, every_option, one_hot
from inputs import ordinary
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special

import fusedloss as fl


def mean_at(loss, constant, y, weight=None):
    prediction = np.broadcast_to(constant, (len(y), *np.shape(constant)))
    return loss(prediction, y, sample_weight=weight)


def least_nearby(loss, start, y, weight):
    """What SciPy finds from values alone."""
    link = lambda x: x  # noqa: E731
    if loss.takes == "probabilities":
        link, start = special.softmax if np.ndim(start) else special.expit, np.zeros_like(start)
    found = optimize.minimize(
        lambda x: mean_at(loss, link(x.reshape(np.shape(start))), y, weight),
        np.ravel(start) + 0.05,
        method="Nelder-Mead",
        options={"xatol": 1e-6, "fatol": 1e-11},
    )
    return found.fun


@every_option()
@pytest.mark.parametrize("soft", [False, True])
def test_no_constant_beats_the_best(case, soft):
    loss, weight = case.loss(3), np.arange(40.0) ** 2 if soft else None
    z, y = ordinary(case, (40, 3) if case.has_rows or loss.columns else (40,), soft=soft)
    best = loss.best_constant(y, sample_weight=weight)
    assert np.shape(best) == z.shape[1:] and isinstance(best, float) == (z.ndim == 1)
    least = least_nearby(loss, best, y, weight)
    assert mean_at(loss, best, y, weight) <= least + 1e-9 * abs(least)


@every_loss(lambda case: not case.has_rows)
def test_each_column_has_its_own_constant(case):
    y, weight = ordinary(case, (30, 2, 2))[1], np.random.default_rng(0).random((30, 2, 2))
    loss = case.loss()
    alone = [loss.best_constant(y[:, *i], sample_weight=weight[:, *i]) for i in np.ndindex(2, 2)]
    assert_allclose(loss.best_constant(y, sample_weight=weight), np.reshape(alone, (2, 2)), 1e-9)


@every_loss()
def test_samples_of_weight_zero_may_hold_anything(case):
    y, loss = ordinary(case, (30, 3))[1], case.loss()
    padded = np.concatenate([np.full_like(y, np.nan, float), y])
    best = loss.best_constant(padded, sample_weight=np.arange(60) >= 30)
    assert mean_at(loss, best, y) == pytest.approx(mean_at(loss, loss.best_constant(y), y), 1e-9)
    with pytest.raises(ValueError, match=r"target\[0"):
        loss.best_constant(padded)
    with pytest.raises(ValueError, match="no sample counts"):
        loss.best_constant(y, sample_weight=np.zeros(30))


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_constants_in_any_unit(unit):
    y = np.array([1.0, 2.0, 3.0, 4.0, 50.0]) * unit
    assert fl.MAE().best_constant(y) == y[2]
    assert fl.Pinball(quantile=0.7).best_constant(y) == y[3]
    assert fl.Huber(delta=10 * unit).best_constant(y) == pytest.approx(5 * unit, rel=1e-12, abs=0)
    assert fl.GaussianNLL().best_constant(y) == pytest.approx([y.mean(), np.log(y.std())], abs=0)
    assert fl.MAPE().best_constant(y) == pytest.approx(y[1], rel=1e-15, abs=0)
    assert fl.Tweedie().best_constant(y) == pytest.approx(np.log(12 * unit))


@pytest.mark.parametrize(
    ("loss", "y", "classes", "limit"),
    [
        (fl.Logistic(), [0, 0], None, 0),
        (fl.SigmoidFocal(), [1, 1], None, 0),
        (fl.SigmoidMSE(), [1, 1], None, 0),
        (fl.Tweedie(power=1), [0, 0], None, 0),
        (fl.Tweedie(power=1.99), [0, 0], None, 0),
        (fl.SoftmaxCrossEntropy(), [0, 0], None, 0),
        (fl.SoftmaxCrossEntropy(temperature=50), [0, 2], 4, np.log(2)),
        (fl.SoftmaxCrossEntropy(class_weight=[1, 0, 1]), [0, 1, 2], None, np.log(2)),
        (fl.SoftmaxCrossEntropy(softcap=30, temperature=3), [0, 2], 4, np.log(2 + 2 / np.e**20)),
        (fl.SoftmaxCrossEntropy(softcap=1), [0, 0], None, np.log1p(np.exp(-2))),
        (fl.SoftmaxCrossEntropy(softcap=1e9, z_loss=0.1), [0, 2], None, np.log(2)),
        (fl.SoftmaxFocal(), [0, 2], None, np.log(2) / 4),
        (fl.SoftmaxKL(), [[0, -np.inf, 1]], None, 0),
        (fl.SoftmaxJS(), [[0, -np.inf, 1]], None, 0),
    ],
    ids=str,
)
def test_a_limit_stands_in_for_a_missing_minimum(loss, y, classes, limit):
    best = loss.best_constant(y, classes=classes)
    assert np.isfinite(best).all()
    assert mean_at(loss, best, y) == pytest.approx(limit, abs=1e-9)


def test_classes_come_from_labels_that_count():
    loss = fl.LogLoss(ignore_index=255)
    assert_allclose(loss.best_constant([[0, 255], [2, 2]]), [1 / 3, 0, 2 / 3])
    assert_allclose(loss.best_constant([1, 9], sample_weight=[1, 0], classes=3), [0, 1, 0])
    columns = one_hot([0, 2, 2], 3, int).T
    assert_allclose(fl.Brier(axis=0).best_constant(columns), [1 / 3, 0, 2 / 3])


def test_clipping_gives_up_on_a_rare_class():
    y = [0] * 49 + [1]
    assert fl.BinaryLogLoss(eps=0.01).best_constant(y) == 0
    assert_array_equal(fl.LogLoss(eps=0.01).best_constant(y), [1, 0])


def test_inverse_links():
    z = np.array([[-700.0, 0.0, 2.0], [40.0, -np.inf, 1.0]])
    assert_allclose(fl.SigmoidFocal().inverse_link(z), special.expit(z), 1e-14)
    assert_allclose(fl.Tweedie().inverse_link(z), np.exp(z), 1e-14)
    softened = fl.SoftmaxKL(axis=0, temperature=3).inverse_link(z)
    assert_allclose(softened, special.softmax(z / 3, axis=0), 1e-13)
    capped = fl.SoftmaxCrossEntropy(softcap=2, temperature=3).inverse_link(z[1])
    assert_allclose(capped, special.softmax(np.array([2, -np.inf, 2 * np.tanh(0.5)]) / 3), 1e-13)
    for loss in (fl.MSE(), fl.Hinge(), fl.MulticlassHinge(), fl.LogLoss()):
        assert_array_equal(loss.inverse_link(z), z)
    assert fl.Logistic().inverse_link(z.astype(np.float32)).dtype == np.float32


@pytest.mark.parametrize("member", ["__call__", "value_and_grad", "value_grad_hess", "tally"])
def test_an_override_that_tools_would_miss_is_refused(member):
    override = {member: lambda *arguments, **keywords: 0.5}
    for bases, members in [((fl.MSE,), override), ((type("Mixin", (), override), fl.MSE), {})]:
        with pytest.raises(TypeError, match=f"Halved overrides {member}.*custom"):
            type("Halved", bases, members)


def test_a_subclass_may_change_a_default():
    class Wide(fl.Huber):
        delta: float = 5.0

    assert fl.evaluate(Wide(), [4.0], [0.0]).mean == 8
