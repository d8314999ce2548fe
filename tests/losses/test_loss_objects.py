"""Losses are immutable values whose options are checked once."""

import copy
import dataclasses
import pickle

import numpy as np
import pytest
from catalogue import CASES, every_loss, every_option
from inputs import ordinary
from numpy import inf, nan
from numpy.testing import assert_array_equal

import fusedloss as fl


@every_option()
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_the_one_line_form_is_the_object(case, reduction):
    z, y = ordinary(case, (6, 3))
    keywords = {"sample_weight": np.arange(6), "reduction": reduction}
    value = getattr(fl, case.name)(z, y, **case.options(3), **keywords)
    assert type(value) is (np.ndarray if reduction == "none" else float)
    assert_array_equal(value, case.loss(3)(z, y, **keywords))


@every_loss(lambda case: case.takes_labels)
def test_the_one_line_form_passes_on_axis_and_ignore_index(case):
    z, y = ordinary(case, (6, 3))
    options = {"axis": 0, "ignore_index": int(y[0])}
    assert getattr(fl, case.name)(z.T, y, **options) == case.loss(**options)(z.T, y)


@every_option()
def test_copies_are_equal_and_give_the_same_result(case):
    loss, (z, y) = case.loss(3), ordinary(case, (6, 3))
    for twin in (pickle.loads(pickle.dumps(loss)), copy.deepcopy(loss), dataclasses.replace(loss)):
        assert twin == loss and hash(twin) == hash(loss)
        assert twin(z, y) == loss(z, y)


def test_different_losses_and_options_are_not_equal():
    losses = [case.loss(3) for case in CASES]
    assert all((a == b) == (a is b) for a in losses for b in losses)
    assert fl.SoftmaxFocal(alpha=[1, 2]) != fl.SoftmaxFocal(alpha=[1, 3])


@every_loss()
def test_a_loss_cannot_be_changed(case):
    loss = case.loss()
    for field in dataclasses.fields(loss):
        with pytest.raises(AttributeError):
            setattr(loss, field.name, 1)
    assert getattr(fl, type(loss).__name__) is type(loss)


def test_per_class_options_are_frozen_copies():
    weight = np.array([1.0, 2.0])
    loss = fl.SoftmaxCrossEntropy(class_weight=weight)
    weight[0] = 9
    for held in (loss, pickle.loads(pickle.dumps(loss))):
        assert_array_equal(held.class_weight, [1, 2])
        assert not held.class_weight.flags.writeable


def test_the_one_line_form_sees_an_option_array_change():
    weight = np.ones(2)
    first = fl.softmax_focal([[0, 1]], [0], alpha=weight)
    weight *= 2
    assert fl.softmax_focal([[0, 1]], [0], alpha=weight) == pytest.approx(2 * first)


@every_loss()
def test_everything_after_the_target_is_keyword_only(case):
    z, y = ordinary(case, (6, 3))
    for call in (case.loss(), case.loss().value_and_grad, getattr(fl, case.name)):
        with pytest.raises(TypeError):
            call(z, y, None)
    with pytest.raises(TypeError):
        type(case.loss())(1)


@every_loss()
def test_an_unknown_option_is_named(case):
    with pytest.raises(TypeError, match="colour"):
        getattr(fl, case.name)(*ordinary(case, (6, 3)), colour=1)


def test_repr_shows_the_options():
    assert repr(fl.Huber(delta=2)) == "Huber(delta=2.0)"


BAD_OPTIONS = {
    "alpha": [-0.1, nan, inf, "high"],
    "axis": [1.5, "last", None],
    "beta": [0, 1, nan, [0.5]],
    "class_weight": [[1, -1, 1], [1, nan, 1], [1, inf, 1], np.ones((3, 3)), "balanced"],
    "delta": [0, -1, nan, "1", None],
    "eps": [-1e-9, 1.5, nan],
    "gamma": [-0.5, nan, inf],
    "ignore_index": [0.5, "pad"],
    "label_smoothing": [-0.1, 1.1, nan],
    "level": [-0.1, 1.1, nan, [0.5, nan], "high"],
    "pos_weight": [-1, nan, inf, [1, inf], [1, -1]],
    "power": [0.99, inf, nan],
    "quantile": [-0.1, 1.1, nan, [0.5, 1.1], [], [[0.5]]],
    "reverse": ["no"],
    "softcap": [0, -1, nan, inf],
    "squared": ["no"],
    "temperature": [0, 1e-310, -1, nan, inf],
    "z_loss": [-1e-4, nan, inf],
}


@every_loss()
def test_options_out_of_range(case):
    z, y = ordinary(case, (6, 3))
    for field in dataclasses.fields(case.loss()):
        for value in BAD_OPTIONS[field.name]:
            with pytest.raises((ValueError, TypeError), match=field.name):
                case.loss(**{field.name: value})
            with pytest.raises((ValueError, TypeError), match=field.name):
                getattr(fl, case.name)(z, y, **{field.name: value})


def test_the_sigmoid_focal_alpha_is_a_share():
    with pytest.raises(ValueError, match=r"alpha.*1\.5"):
        fl.SigmoidFocal(alpha=1.5)


def test_numpy_scalars_are_options_too():
    assert fl.Huber(delta=np.float32(2)) == fl.Huber(delta=2)
    assert fl.Brier(axis=np.int64(1), ignore_index=np.int8(3)) == fl.Brier(axis=1, ignore_index=3)
