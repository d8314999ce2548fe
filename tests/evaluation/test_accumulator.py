import itertools
import math
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from data_sets import close
from sklearn import metrics

import fusedloss as fl
from fusedloss.evaluation import driver

CE = fl.SoftmaxCrossEntropy(ignore_index=-100)


def test_the_mean_is_not_the_mean_of_batch_means():
    total = fl.Accumulator(CE)
    total.update([[2.0, 0.0]], [0])
    total.update([[2.0, 0.0]] * 3, [1, 1, 1])
    assert total.result().mean == close(1.6269280110429725)


def test_every_field_matches_scikit_learn():
    rng = np.random.default_rng(1)
    p, labels = rng.dirichlet(np.ones(4), size=300), rng.integers(4, size=300)
    weights = rng.integers(3, size=300) * 0.7
    mean = metrics.log_loss(labels, p, sample_weight=weights)
    accuracy = metrics.accuracy_score(labels, p.argmax(1), sample_weight=weights)
    weight, count = weights.sum(), np.count_nonzero(weights)
    expected = (mean, mean * weight, weight, count, accuracy, math.exp(mean))
    assert fl.evaluate(CE, np.log(p), labels, sample_weight=weights)[:6] == close(expected)
    assert fl.evaluate(fl.LogLoss(), p, labels, sample_weight=weights)[:6] == close(expected)


def test_class_weights_enter_the_mean_but_not_the_accuracy():
    result = fl.evaluate(fl.SoftmaxCrossEntropy(class_weight=[1, 9]), [[1, 0], [1, 0]], [0, 1])
    assert (result.weight, result.count, result.accuracy) == (10, 2, 0.5)


@pytest.mark.parametrize(
    ("loss", "prediction"),
    [
        (fl.Logistic(), [0.3, -0.3, 0.2, -2.0]),
        (fl.Hinge(), [0.3, -0.3, 0.2, -2.0]),
        (fl.BinaryLogLoss(), [0.6, 0.4, 0.55, 0.1]),
    ],
)
def test_binary_accuracy_cuts_where_the_loss_does(loss, prediction):
    assert fl.evaluate(loss, prediction, [1, 0, 0, 0]).accuracy == 0.75


@pytest.mark.parametrize(
    ("loss", "has_accuracy", "has_perplexity"),
    [
        (fl.MSE(), False, False),
        (fl.Tweedie(), False, False),
        (fl.Logistic(), True, False),
        (fl.Brier(), True, False),
        (fl.SoftmaxFocal(), True, False),
        (fl.SoftmaxCrossEntropy(label_smoothing=0.1), True, False),
        (fl.SoftmaxCrossEntropy(class_weight=[1, 2]), True, False),
        (fl.SoftmaxCrossEntropy(temperature=2.0), True, True),
        (fl.LogLoss(), True, True),
    ],
)
def test_a_field_with_no_meaning_is_none(loss, has_accuracy, has_perplexity):
    result = fl.evaluate(loss, [[0.25, 0.75]], [[0.0, 1.0]])
    assert (result.accuracy is not None) == has_accuracy
    assert (result.perplexity is not None) == has_perplexity


@pytest.mark.parametrize("seed", range(5))
def test_any_split_gives_the_whole_sets_result(seed):
    rng = np.random.default_rng(seed)
    logits, labels, weights = rng.normal(size=(90, 5)), rng.integers(5, size=90), rng.random(90)
    labels[30:50], logits[30:50] = -100, np.nan
    edges = np.sort([30, 50, 50, *rng.integers(90, size=6)])  # an empty batch, and padding alone
    halves = [fl.Accumulator(CE), fl.Accumulator(CE)]
    for rows in np.split(np.arange(90), edges):
        halves[rng.integers(2)].update(logits[rows], labels[rows], weights[rows])
    halves[0].merge(pickle.loads(pickle.dumps(halves[1])))
    assert halves[0].result() == close(fl.evaluate(CE, logits, labels, sample_weight=weights))
    assert halves[0].result().count == 70


def test_small_batches_are_not_lost_beside_a_large_one():
    total = fl.Accumulator(fl.MAE())
    for residual in [2.0**53] + [1.0] * 1000:
        total.update([residual], [0.0])
    assert total.result().sum == 2**53 + 1000


def test_nothing_seen_has_no_mean():
    expected = (math.nan, 0, 0, 0, math.nan, math.nan, math.nan, 0)
    assert fl.Accumulator(CE).result() == close(expected)
    assert fl.evaluate(CE, np.empty((0, 3)), np.empty(0, int), progress=True) == close(expected)


@pytest.mark.parametrize(("logit", "mean"), [(np.nan, np.nan), (-np.inf, np.inf), (-1e4, 5e3)])
def test_extreme_losses_survive_later_batches(logit, mean):
    total = fl.Accumulator(CE)
    total.update([[logit, 0.0]], [0])
    total.update([[0.0, -np.inf]], [0])
    assert total.result().mean == close(mean)
    assert total.result().perplexity == close(mean * np.inf)
    assert math.isnan(total.result().accuracy) == math.isnan(logit)


def test_a_failed_update_adds_nothing_and_gives_the_index_in_the_whole_array(small_batches):
    total = fl.Accumulator(CE)
    total.update([[1.0, 0.0]], [0])
    before, labels = total.result(), np.zeros((9, 8), int)
    labels[7, 5] = 3
    with pytest.raises(ValueError, match="target") as error:
        total.update(np.zeros((9, 8, 3)), labels)
    assert error.value.index == (7, 5)
    assert total.result() == before


def test_a_repeated_weight_is_reported_in_its_own_shape(small_batches):
    weights = np.ones((1, 30))
    weights[0, 22] = -1
    with pytest.raises(ValueError, match="sample_weight") as error:
        fl.evaluate(fl.MSE(), np.zeros((9, 30)), 0.0, sample_weight=weights)
    assert error.value.index == (0, 22)


def test_an_accumulator_of_version_0_1_has_no_standard_error():
    total = fl.Accumulator(fl.MAE())
    total._totals.__setstate__({"sums": (6.0, 3.0, 3.0, 0.0, 3.0), "errors": (0.0,) * 5})
    total.update([1.0, 3.0], 0.0, cluster=[0, 1])
    result = pickle.loads(pickle.dumps(total)).result()
    assert (result.mean, result.count, result.stderr, result.units) == close((2, 5, math.nan, 0))


def test_only_accumulators_of_one_loss_merge():
    with pytest.raises(ValueError, match=r"delta=2\.0.*delta=1\.0"):
        fl.Accumulator(fl.Huber()).merge(fl.Accumulator(fl.Huber(delta=2.0)))
    with pytest.raises(TypeError, match="Accumulator"):
        fl.Accumulator(CE).merge(fl.Accumulator(CE).result())


@pytest.mark.parametrize("loss", [fl.huber, fl.Huber, "huber"])
def test_the_loss_must_be_an_object(loss):
    with pytest.raises(TypeError, match=r"Huber\(\)"):
        fl.evaluate(loss, [1.0], [1.0])


def test_batches_give_the_result_of_one_call(layout, small_batches, monkeypatch):
    loss, prediction, target, weight = layout
    batched = fl.evaluate(loss, prediction, target, sample_weight=weight)
    assert batched.mean == close(loss(prediction, target, sample_weight=weight))
    monkeypatch.undo()
    assert batched == close(fl.evaluate(loss, prediction, target, sample_weight=weight))


@pytest.mark.parametrize(
    ("loss", "shapes"),
    [
        (fl.MSE(), [(80,), (81,), ()]),
        (fl.MSE(), [(80,), (1,), ()]),
        (fl.MSE(), [(40, 3), (3,), ()]),
        (fl.MSE(), [(40, 3), (40, 3), (3,)]),
        (CE, [(40, 3), (41,), (40,)]),
        (CE, [(40, 3), (40,), (41,)]),
        (CE, [(40, 3), (40,), (40, 3)]),
        (CE, [(80, 1), (80,), ()]),
        (fl.SoftmaxKL(), [(40, 3), (40,), ()]),
        (fl.MSE(), [(80,), (0,), ()]),
        (fl.MSE(), [(80, 3), (), (1,)]),
        (fl.Brier(axis=2), [(40, 3), (40,), (40,)]),
    ],
)
def test_shapes_that_do_not_fit_get_the_losss_own_error(loss, shapes, small_batches):
    prediction, target, weight = map(np.zeros, shapes)
    with pytest.raises(ValueError) as direct:
        loss(prediction, target, sample_weight=weight)
    with pytest.raises(ValueError) as batched:
        fl.evaluate(loss, prediction, target, sample_weight=weight)
    assert str(batched.value) == str(direct.value)


def test_batching_accepts_just_the_shapes_that_the_loss_does(monkeypatch):
    def outcome(call, *arguments, **keywords):
        try:
            value = call(*arguments, **keywords)
        except ValueError as error:
            return str(error)
        return getattr(value, "mean", value)

    monkeypatch.setattr(driver, "BATCH_SIZE", 0)
    rng = np.random.default_rng(0)
    shapes = [shape for ndim in range(4) for shape in itertools.product((1, 2), repeat=ndim)]
    for loss in (fl.MSE(), fl.SoftmaxKL(), fl.MulticlassHinge(axis=0)):
        for z, y, w in itertools.product(shapes, repeat=3):
            arrays, weight = (rng.normal(size=z), rng.integers(2, size=y)), rng.random(w)
            expected = outcome(loss, *arrays, sample_weight=weight)
            got = outcome(fl.evaluate, loss, *arrays, sample_weight=weight)
            assert got == (expected if isinstance(expected, str) else close(expected)), (z, y, w)


@pytest.mark.parametrize("order", "CF")
def test_batches_are_runs_of_memory(order):
    stored = np.arange(360.0).reshape((6, 10, 6), order=order)
    data = driver.data_set(fl.MSE(), prediction=stored, target=stored)
    regions, count = data.regions(70)
    parts = [data.cut(region).prediction.ravel(order) for region in regions]
    assert [len(part) for part in parts] == [60] * count
    assert np.concatenate(parts).tolist() == list(range(360))


def test_a_vast_array_of_no_samples_is_quick():
    nothing = np.empty((10**15, 0))
    assert fl.evaluate(fl.MSE(), nothing, nothing).count == 0
    assert fl.evaluate_by(fl.MSE(), nothing, 0.0, nothing).key.size == 0
    assert fl.compare(fl.MSE(), nothing, nothing, 0.0).a.count == 0
    assert fl.worst(fl.MSE(), nothing, 0.0).index.shape == (0, 2)
    assert fl.calibration(fl.Logistic(), nothing, 0.0).weight.sum() == 0


def test_a_memory_map_is_not_copied(tmp_path):
    logits = np.memmap(tmp_path / "logits", np.float16, "w+", shape=(40, 1001, 1000))
    labels = np.zeros((40, 1000), int)
    tracemalloc.start()
    result = fl.evaluate(CE, logits[:, :-1], labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.perplexity == pytest.approx(1000, rel=1e-5)
    assert peak < logits.nbytes / 10


def test_the_bar_is_drawn_only_on_request(capsys, monkeypatch):
    monkeypatch.setattr(driver, "BATCH_SIZE", 10)
    quiet = fl.evaluate(fl.MAE(), np.arange(95.0), 0.0)
    assert capsys.readouterr().err == ""
    assert fl.evaluate(fl.MAE(), np.arange(95.0), 0.0, progress=True) == quiet
    assert "0/10" in capsys.readouterr().err


def test_an_error_clears_the_bar(capsys):
    with pytest.raises(ValueError) as held:  # as a console holds the last error
        fl.evaluate(CE, np.zeros((2, 3)), [0, 3], progress=True)
    assert held.value.index == (1,)
    *drawn, blanked, _ = capsys.readouterr().err.split("\r")
    assert "0/1" in drawn[-1]
    assert blanked.isspace()


def test_evaluating_imports_no_optional_library():
    code = """
import sys, fusedloss as fl
fl.evaluate(fl.MSE(), [1.0], [0.0])
print(*{"dask", "distributed", "tqdm", "safetensors", "fusedloss.cli"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


def test_weights_whose_sum_overflows_are_refused_as_in_a_single_call():
    for mean in (fl.mse, lambda *pair, **weights: fl.evaluate(fl.MSE(), *pair, **weights)):
        with pytest.raises(ValueError, match="weights"):
            mean([1e-3, 2e-3], [0.0, 0.0], sample_weight=[1e308, 1e308])
