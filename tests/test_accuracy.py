"""The share of samples classified correctly."""

import math

import numpy as np
import pytest
from catalogue import one_hot
from checks import assert_close
from inputs import LAYOUTS
from numpy import inf, nan

import fusedloss as fl

pytestmark = pytest.mark.usefixtures("isa")


def tied_scores(rows, classes, dtype=np.float64):
    """Scores with many ties, labels that often rank near the top, and those ranks."""
    rng = np.random.default_rng(0)
    scores = rng.integers(-classes, classes, (rows, classes)) // 4
    ranks = rng.integers(0, min(classes, 7), rows)
    labels = np.argsort(-scores, axis=1, kind="stable")[np.arange(rows), ranks]
    return scores.astype(dtype), labels, ranks


@pytest.mark.parametrize("classes", [2, 3, 10, 33, 1000])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32])
def test_top_k_with_ties_going_to_the_lower_index(classes, dtype):
    scores, labels, ranks = tied_scores(101, classes, dtype)
    for top_k in {1, 2, min(5, classes)}:
        for layout in LAYOUTS:
            result = fl.accuracy(layout(scores), layout(labels), top_k=top_k)
            assert type(result) is float
            assert_close(result, np.mean(ranks < top_k))


def test_weights_ignored_labels_and_another_axis():
    scores, labels, ranks = tied_scores(100, 5)
    weight = np.linspace(0, 3, 100)
    labels[::7], scores[::7] = -100, nan
    result = fl.accuracy(scores.T, labels, axis=0, sample_weight=weight, ignore_index=-100)
    assert_close(result, np.average(ranks == 0, weights=weight * (labels != -100)))


@pytest.mark.parametrize("classes", [3, 300])
def test_a_distribution_stands_for_its_first_most_likely_class(classes):
    scores, labels, ranks = tied_scores(100, classes)
    soft = 0.5 * one_hot(labels, classes) + 0.5 * one_hot(classes - 1, classes)
    assert_close(fl.accuracy(scores, soft), np.mean(ranks == 0))
    assert_close(fl.accuracy(scores, soft, top_k=2), np.mean(ranks < 2))


def test_binary_scores_must_exceed_the_threshold():
    assert fl.accuracy([-1, 0, 0.25, 2], [0, 0, 1, 0], threshold=0) == 0.75
    assert fl.accuracy([0.5, 0.6], [True, True], threshold=0.5, sample_weight=[1, 3]) == 0.75
    assert fl.accuracy([[1, -1], [1, 1]], [[1, 0], [0, 1]], threshold=0) == 0.75


def test_a_threshold_is_compared_in_the_working_type_as_numpy_does():
    scores = np.float32([0.1, 0.10000001])
    assert fl.accuracy(scores, scores > 0.1, threshold=0.1) == 1


def test_binary_labels_can_be_ignored():
    assert fl.accuracy([1, nan, 1], [1, -100, 0], threshold=0, ignore_index=-100) == 0.5


@pytest.mark.parametrize("classes", [3, 300])
@pytest.mark.parametrize("top_k", [1, 2])
def test_nan_is_never_hidden(classes, top_k):
    for column in (0, 1, -1):
        scores = np.zeros((20, classes))
        scores[11, column] = nan
        assert math.isnan(fl.accuracy(scores, np.zeros(20, int), top_k=top_k))
    assert math.isnan(fl.accuracy([1, nan], [1, 0], threshold=0))


def test_infinite_scores_rank_as_usual():
    assert fl.accuracy([[0, inf, 1], [-inf, -inf, -5]], [1, 2]) == 1


def test_the_accuracy_of_nothing_is_nan():
    assert math.isnan(fl.accuracy(np.zeros((0, 3)), np.zeros(0, int)))
    assert math.isnan(fl.accuracy([[0, 1]], [5], ignore_index=5))


@pytest.mark.parametrize(
    ("prediction", "target", "keywords", "mention"),
    [
        ([0.25, 0.75], [0, 1], {}, "threshold"),
        ([0.25, 0.75], [1], {}, "threshold"),
        ([[0, 1]], [0], {"top_k": [1, 5]}, "top_k"),
        ([[0, 1]], [0], {"axis": [1]}, "axis"),
        ([[0, 1]], [0], {"ignore_index": np.array([1, 2])}, "ignore_index"),
        ([[0, 1]], [2], {}, "target"),
        ([[0, 1]], [nan], {}, "target"),
        ([[0, 1]], [-100], {}, "ignore_index"),
        ([[0, 1]], [0], {"top_k": 0}, "top_k"),
        ([[0, 1]], [0], {"top_k": 1.5}, "top_k"),
        ([[0, 1]], [0], {"sample_weight": [-1]}, "sample_weight"),
        ([0, 1], [0, 2], {"threshold": 0}, "target"),
        ([0, 1], [0, 1], {"threshold": nan}, "threshold"),
        ([0, 1], [0, 1], {"threshold": 0, "top_k": 2}, "top_k"),
    ],
)
def test_bad_input(prediction, target, keywords, mention):
    with pytest.raises((ValueError, TypeError), match=mention):
        fl.accuracy(prediction, target, **keywords)


def test_a_threshold_may_be_an_array_with_no_axes():
    assert fl.accuracy([0.2, 0.7], [0, 1], threshold=np.array(0.5)) == 1
    with pytest.raises(TypeError, match="threshold must be a number"):
        fl.accuracy([0.2, 0.7], [0, 1], threshold=[0.5, 0.5])


def test_a_threshold_tensor_is_read_at_each_call():
    threshold = pytest.importorskip("torch").tensor(0.5)
    assert fl.accuracy([0.2, 0.7], [0, 1], threshold=threshold) == 1
    threshold += 0.4
    assert fl.accuracy([0.2, 0.7], [0, 1], threshold=threshold) == 0.5


def test_integer_options_may_be_arrays_with_no_axes_and_are_read_at_each_call():
    scores, labels, ignored = [[2, 1, 0], [0, 1, 2], [0, 1, 2]], [0, 1, 2], np.array(1)
    assert fl.accuracy(scores, labels, top_k=np.array(2), axis=np.array(1)) == 1
    assert fl.accuracy(scores, labels, ignore_index=ignored) == 1
    ignored += 1
    assert fl.accuracy(scores, labels, ignore_index=ignored) == 0.5
