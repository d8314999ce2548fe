"""Columns that have names are matched by name, in every function and every kind of table."""

import math

import numpy as np
import pytest
from catalogue import every_loss
from checks import assert_all_close, assert_close
from inputs import ordinary

import fusedloss as fl

pd, pl, pa = map(pytest.importorskip, ["pandas", "polars", "pyarrow"])

NAMES = ["cat", "dog", "eel"]
SHUFFLE = [1, 2, 0]  # not its own inverse
P = np.array([[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.25, 0.25, 0.5]])
LABELS, LOG_LOSS = ["dog", "dog", "cat"], -np.log([0.2, 0.6, 0.25]).mean()


def polars_struct(columns):
    return pl.DataFrame(columns).to_struct()


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame, polars_struct, pa.table, pa.record_batch])
def table(request):
    def make(array, names=NAMES, order=None):
        return request.param({names[k]: array[:, k] for k in order or range(len(names))})

    return make


def frame(array, names=NAMES):
    return pd.DataFrame(array, columns=names)


@every_loss(lambda case: case.targets != "labels" and not case.has_spread)
def test_columns_in_another_order(case, table):
    z, y = ordinary(case, (5, 3), soft=True)
    expected = case.reference(z, y)
    target = table(y, order=SHUFFLE)
    assert_all_close(case.loss().value_and_grad(frame(z), target), expected)
    assert_close(getattr(fl.reference, f"{case.name}_grad")(table(z), target), expected[1])


def test_the_other_functions(table):
    q = P[::-1]
    p, shuffled = table(P), table(q, order=SHUFFLE)
    assert fl.accuracy(p, table(P, order=SHUFFLE)) == 1
    assert fl.accuracy(p, table(P > 0.4, order=SHUFFLE), threshold=0.4) == 1
    assert_close(fl.probability.cross_entropy(p, shuffled), -np.sum(P * np.log(q), axis=1))
    assert_close(fl.probability.kl_divergence(p, shuffled), np.sum(P * np.log(P / q), axis=1))
    assert_close(fl.probability.expectation(shuffled, p), np.sum(P * q, axis=1))
    covariances = [np.cov(f, g, aweights=P[0], ddof=0)[0, 1] for f, g in zip(P, q, strict=True)]
    assert_close(fl.probability.covariance(p, shuffled, P[0]), covariances)


def test_a_table_of_weights(table):
    weights, expected = table(P, order=SHUFFLE), np.sum(P**2) / 3
    assert_close(fl.mae(table(P), 0, sample_weight=weights), expected)
    assert_close(fl.mae(0 * P, table(P), sample_weight=weights), expected)


def test_other_names_go_by_position(table):
    assert fl.mae(table(P), table(P, ["x", "dog", "y"])) == 0


def test_a_shared_name_at_another_position_is_refused(table):
    with pytest.raises(ValueError, match=r"'dog' is column 1 of prediction but column 0 of target"):
        fl.mae(table(P), table(P, ["dog", "x", "y"]))


def test_a_repeated_name_is_refused():
    repeated = frame(P, ["cat", "dog", "cat"])
    for pair in [(repeated, frame(P)), (frame(P), repeated), (repeated, LABELS)]:
        with pytest.raises(ValueError, match="'cat' is repeated"):
            fl.log_loss(*pair)


def test_an_index_is_not_read():
    assert fl.mae(frame(P), frame(P).set_axis([2, 0, 1])) == 0
    assert fl.mae(pd.Series([1, 2], ["columns", "b"]), pd.Series([1, 2], ["b", "columns"])) == 0


TEXT = {
    "list": lambda: LABELS,
    "unicode": lambda: np.array(LABELS),
    "bytes": lambda: np.array(LABELS, bytes),
    "column": lambda: np.array(LABELS, object)[:, None],
    "pandas": lambda: pd.Series(LABELS),
    "pandas category": lambda: pd.Categorical(LABELS, ["dog", "ant", "cat"]),
    "pandas table": lambda: pd.DataFrame({"dog": LABELS}),
    "polars": lambda: pl.Series(LABELS),
    "polars enum": lambda: pl.Series(LABELS, dtype=pl.Enum(["dog", "cat"])),
    "polars table": lambda: pl.DataFrame({"label": LABELS}).cast(pl.Categorical),
    "arrow": lambda: pa.array(LABELS),
    "arrow dictionary": lambda: pa.chunked_array([LABELS[:2], LABELS[2:]]).dictionary_encode(),
    "arrow table": lambda: pa.table({"label": LABELS}),
}


@pytest.mark.parametrize("kind", TEXT)
def test_text_labels_name_columns(table, kind):
    prediction, labels = table(P, order=SHUFFLE), TEXT[kind]()
    assert_close(fl.log_loss(prediction, labels), LOG_LOSS)
    assert_close(fl.reference.log_loss(prediction, labels), LOG_LOSS)
    assert_close(fl.accuracy(prediction, labels), 1 / 3)


def test_one_text_label_for_every_row():
    assert_close(fl.log_loss(frame(P), "eel"), -np.log(P[:, 2]).mean())


def test_a_label_that_names_no_column(table):
    with pytest.raises(ValueError, match=r"target\[1\] .*'ant'.*'cat', 'dog', 'eel'") as caught:
        fl.log_loss(table(P), ["cat", "ant", "bee"])
    assert (caught.value.index, caught.value.value) == ((1,), "ant")


@pytest.mark.parametrize("odd", ["ant", None, math.nan, pd.NA, -100], ids=str)
def test_only_the_labels_that_count_must_name_a_column(odd):
    labels = ["dog", odd, "dog"]
    expected = -np.log([0.2, 0.25]).mean()
    assert_close(fl.log_loss(frame(P), labels, sample_weight=[1, 0, 1]), expected)
    with pytest.raises(ValueError, match=r"target\[1\]"):
        fl.log_loss(frame(P), labels)


def test_text_labels_are_shown_how_to_name_the_columns():
    with pytest.raises(TypeError, match=r"DataFrame\(prediction, columns=classes\)"):
        fl.log_loss(P, LABELS)


def test_text_labels_do_not_name_rows():
    with pytest.raises(TypeError, match="text 'dog'"):
        fl.log_loss(frame(P.T), LABELS, axis=0)


@pytest.mark.parametrize("names", [NAMES, [0, 1, 2], ["0", "1", "2"], [0.1, 0.5, 0.9]], ids=str)
def test_integer_labels_are_positions(names):
    assert_close(fl.log_loss(frame(P, names), [1, 1, 0]), LOG_LOSS)


@pytest.mark.parametrize("names", [[1, 2, 3], [2, 1, 0], [-1.0, 0.0, 1.0], list("123")], ids=str)
def test_integer_labels_could_be_names_of_numbered_columns(names):
    prediction, positions = frame(P, names), [1, 1, 0]
    with pytest.raises(ValueError, match=r"np\.asarray\(prediction\).*rename\(columns=str\)"):
        fl.log_loss(prediction, positions)
    assert_close(fl.log_loss(np.asarray(prediction), positions), LOG_LOSS)
    labels = np.asarray(names)[positions]
    assert_close(fl.log_loss(prediction.rename(columns=str), labels.astype(str)), LOG_LOSS)
