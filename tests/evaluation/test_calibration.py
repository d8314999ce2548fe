"""`calibration` and `fit_temperature`, against scikit-learn and mpmath."""

import math

import mpmath
import numpy as np
import pytest
from data_sets import close
from scipy.special import expit, softmax
from sklearn.calibration import _TemperatureScaling, calibration_curve

import fusedloss as fl
from fusedloss.evaluation import temperature

RNG = np.random.default_rng(0)
LOGITS = 3 * RNG.normal(size=(200, 4))
LABELS = (LOGITS / 2 + RNG.gumbel(size=LOGITS.shape)).argmax(1)
CE = fl.SoftmaxCrossEntropy()


def assert_matches_scikit_learn(curve, happened, probability):
    observed, predicted = calibration_curve(happened, probability, n_bins=len(curve.weight))
    used = curve.weight > 0
    assert (curve.predicted[used], curve.observed[used]) == close((predicted, observed), 1e-12)
    assert np.isnan([curve.predicted[~used], curve.observed[~used]]).all()
    assert curve.error == close(np.average(abs(observed - predicted), weights=curve.weight[used]))
    assert curve.weight.sum() == len(happened)


@pytest.mark.parametrize(
    ("loss", "prediction", "target"),
    [
        (CE, LOGITS, LABELS),
        (CE, LOGITS, np.eye(4)[LABELS]),
        (fl.SoftmaxCrossEntropy(temperature=2.0, class_weight=[0, 1, 2, 3]), 2 * LOGITS, LABELS),
        (fl.SoftmaxFocal(axis=0), LOGITS.T.reshape(4, 20, 10), LABELS.reshape(20, 10)),
        (fl.SoftmaxKL(), LOGITS, 5 * np.eye(4)[LABELS]),
        (fl.Brier(), softmax(LOGITS, 1), LABELS[:, None]),
    ],
)
def test_the_top_class_of_many(loss, prediction, target):
    curve = fl.calibration(loss, prediction, target)
    assert_matches_scikit_learn(curve, LOGITS.argmax(1) == LABELS, softmax(LOGITS, 1).max(1))


Z, Y = LOGITS[:, 0], LABELS == 0


@pytest.mark.parametrize(
    ("loss", "prediction", "target"),
    [
        (fl.Logistic(pos_weight=3.0, label_smoothing=0.1), Z, Y),
        (fl.BinaryLogLoss(), expit(Z)[:, None], Y),
        (CE, np.c_[0 * Z, Z], Y),
        (fl.LogLoss(axis=0), np.array([expit(-Z), expit(Z)]), np.array([~Y, Y])),
        (fl.SoftmaxKL(), np.c_[0 * Z, Z], np.c_[~Y, Y] * 1e3),
    ],
)
def test_class_1_of_two(loss, prediction, target):
    assert_matches_scikit_learn(fl.calibration(loss, prediction, target, bins=7), Y, expit(Z))


def test_weights_repeat_samples_and_padding_is_left_out(small_batches):
    weights, logits, labels = np.arange(40) % 3, LOGITS[:40].copy(), LABELS[:40].copy()
    logits[weights == 0], labels[:5] = np.nan, -100
    rows = np.repeat(np.arange(5, 40), weights[5:])
    loss = fl.SoftmaxCrossEntropy(ignore_index=-100)
    expected = fl.calibration(CE, LOGITS[rows], LABELS[rows])
    assert fl.calibration(loss, logits, labels, sample_weight=weights) == close(expected)
    fitted = fl.fit_temperature(logits, labels, sample_weight=weights, ignore_index=-100)
    assert fitted == close(fl.fit_temperature(LOGITS[rows], LABELS[rows]), 1e-10)


@pytest.mark.parametrize("bins", [1, 10, 15, 49])
def test_bins_are_closed_on_the_right(bins):
    edges = np.arange(bins + 1) / bins
    for probabilities, first in ((edges, 2), (np.nextafter(edges[:-1], 1), 1)):
        weight = fl.calibration(fl.BinaryLogLoss(), probabilities, 1, bins=bins).weight
        assert weight.tolist() == [first] + [1] * (bins - 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("classes", [3, 5, 15])
def test_equal_logits_stay_on_their_edge(classes, dtype):
    assert fl.calibration(CE, np.zeros((1, classes), dtype), [0]).weight[15 // classes - 1] == 1


@pytest.mark.parametrize(
    ("loss", "prediction"),
    [
        (fl.Logistic(), [0.0, np.nan]),
        (CE, [[0, 0, 1], [0, np.nan, 1]]),
        (fl.LogLoss(), [[0, 0, 1], [0, np.nan, 1]]),
        (fl.LogLoss(), [[0, 1], [np.nan, 1]]),
    ],
)
def test_a_prediction_of_nan_makes_the_error_nan(loss, prediction):
    assert math.isnan(fl.calibration(loss, prediction, [0, 1]).error)


def test_what_calibration_refuses():
    for loss in (fl.MSE(), fl.Hinge(), fl.Tweedie()):
        with pytest.raises(ValueError, match="logits or probabilities"):
            fl.calibration(loss, [1.0], [1.0])
    with pytest.raises(ValueError, match="bins"):
        fl.calibration(CE, LOGITS, LABELS, bins=0)
    with pytest.raises(ValueError, match=r"target\[1\] is 4"):
        fl.calibration(CE, LOGITS[:2], [0, 4])


@pytest.fixture(scope="module")
def best():
    def slope(beta):
        total = 0
        for row, label in zip(LOGITS.tolist(), LABELS, strict=True):
            odds = [mpmath.exp(beta * z) for z in row]
            total += mpmath.fdot(odds, row) / mpmath.fsum(odds) - row[label]
        return total

    with mpmath.workdps(25):
        return float(1 / mpmath.findroot(slope, (0.4, 0.6), solver="anderson"))


@pytest.mark.parametrize(("dtype", "rel"), [(np.float64, 1e-11), (np.float32, 3e-6)])
@pytest.mark.parametrize("scale", [1e-30, 1e-4, 0.1, 1, 30, 1e6, 1e30])
def test_the_best_temperature_in_any_unit(best, scale, dtype, rel):
    assert fl.fit_temperature((scale * LOGITS).astype(dtype), LABELS) == close(scale * best, rel)


def test_scikit_learns_temperature():
    expected = 1 / _TemperatureScaling().fit(LOGITS, LABELS).beta_
    assert fl.fit_temperature(LOGITS.T, LABELS, axis=0) == close(expected, 1e-6)


@pytest.mark.parametrize("mask", [-np.inf, -1e9])
def test_masked_classes_change_nothing(best, mask):
    assert fl.fit_temperature(np.c_[LOGITS, np.full(200, mask)], LABELS) == close(best, 1e-11)


def test_float32_logits_that_are_barely_better_than_chance():
    logits, weights = np.float32([[1, 0], [1, 0]]), [1.0001, 1]
    expected = close(1 / math.log(1.0001), 1e-5)
    assert fl.fit_temperature(logits, [0, 1], sample_weight=weights) == expected


def test_a_few_passes_are_enough(monkeypatch):
    passes, summarize = [], temperature.summarize
    monkeypatch.setattr(temperature, "summarize", lambda *a: passes.append(1) or summarize(*a))
    fl.fit_temperature(LOGITS.astype(np.float32), LABELS)
    assert len(passes) <= 6


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("logits", "labels", "reason"),
    [
        (LOGITS, LOGITS.argmax(1), "largest logit"),
        (np.ones((3, 4)), [0, 1, 2], "largest logit"),
        (-LOGITS, LABELS, "chance"),
        ([[1, 0], [1, 0]], [0, 1], "chance"),
        ([[1, 0], [1, -np.inf]], [0, 1], "infinite"),
        ([[1, 0], [1, np.nan]], [1, 0], "NaN"),
        (LOGITS[:0], LABELS[:0], "no sample"),
        (LOGITS, np.eye(4)[LABELS], "class indices"),
    ],
)
def test_where_no_temperature_is_best(logits, labels, reason, dtype):
    with pytest.raises(ValueError, match=reason):
        fl.fit_temperature(np.array(logits, dtype), labels)


def test_a_temperature_for_binary_logits_says_how_to_pass_them():
    with pytest.raises(ValueError, match=r"binary model, pass np\.stack"):
        fl.fit_temperature([2.0, -1.0, 0.5], [1, 0, 0])
