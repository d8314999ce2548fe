"""A list for an option gives each column the loss that its own entry would."""

import numpy as np
import pytest
from catalogue import every_float, every_option
from checks import assert_all_close, assert_close
from inputs import LAYOUTS, ordinary

import fusedloss as fl

every_list = every_option(lambda case: case.has_column_option)
every_list_of_levels = every_option(
    lambda case: case.has_column_option and case.targets == "values"
)


def column_by_column(case, z, y, weight):
    ((name, entries),) = case.options(z.shape[-1]).items()
    columns = [
        type(case.loss(1))(**{name: entry}).value_grad_hess(
            z[..., k], y[..., k], sample_weight=weight, reduction="none"
        )
        for k, entry in enumerate(entries)
    ]
    return [np.stack(part, axis=-1) for part in zip(*columns, strict=True)]


@every_list
@every_float
def test_every_layout_and_width(case, dtype, isa):
    for shape in [(700, 1), (3, 411, 3), (2, 9, 80), (2, 1031)]:
        z, y = ordinary(case, shape, dtype)
        loss = case.loss(shape[-1])
        for layout, weight in zip(LAYOUTS, [None, np.arange(len(z))] * 5, strict=True):
            results = loss.value_grad_hess(layout(z), y, sample_weight=weight, reduction="none")
            assert_all_close(results, column_by_column(case, z, y, weight), dtype)


@every_list_of_levels
@every_float
@pytest.mark.parametrize("shape", [(3,), (3, 3), (3, 3, 3), (500, 1), (1, 4), (900, 7)], ids=str)
def test_one_target_serves_every_column(case, dtype, shape, isa):
    z, y = ordinary(case, shape, dtype)
    loss, keywords = case.loss(shape[-1]), {"sample_weight": np.arange(1, len(z) + 1)}
    expected = loss.value_and_grad(z, np.broadcast_to(y[..., :1], shape).copy(), **keywords)
    for shared in (y[..., 0], y[..., :1]):
        assert_all_close(case.reference(z, shared, **keywords), expected, dtype)
        for layout in LAYOUTS:
            results = loss.value_and_grad(layout(z), layout(np.asarray(shared)), **keywords)
            assert_all_close(results, expected, dtype)


@every_list
def test_a_list_follows_the_predictions_columns_in_a_table(case):
    pd = pytest.importorskip("pandas")
    z, y = ordinary(case, (5, 3))
    prediction, target = (pd.DataFrame(x, columns=list("abc")) for x in (z, y))
    assert_close(case.loss(3)(prediction, target[["c", "a", "b"]]), case.reference(z, y)[0])
    if case.targets == "values":
        for shared in (target["b"], target[["b"]].rename(columns={"b": "sales"})):
            assert_close(case.loss(3)(prediction, shared), case.reference(z, y[:, 1])[0])


@every_list
@pytest.mark.parametrize("shape", [(), (4,), (3, 4), (3, 1)], ids=str)
def test_a_list_must_fit_the_last_axis(case, shape):
    with pytest.raises(ValueError, match=f"{next(iter(case.settings))} has 3 entries"):
        case.loss(3)(np.zeros(shape), 1)


@every_float
@pytest.mark.parametrize("columns", [2, 31, 1023, 2048, 2049])
def test_the_columns_keep_their_levels_from_block_to_block(columns, dtype, isa):
    levels = np.linspace(0.1, 0.9, columns)
    z = np.ones((70_001 // columns, columns), dtype)
    losses = fl.pinball(z, 0, quantile=levels, reduction="none")
    assert_close(losses, np.broadcast_to(1 - levels, z.shape), dtype)


def test_only_a_list_of_levels_shares_its_target():
    for loss in (fl.Logistic(pos_weight=[1, 2]), fl.Expectile(level=0.3)):
        for y in (np.ones(3), np.ones((3, 1))):
            with pytest.raises(ValueError, match="target has shape"):
                loss(np.zeros((3, 2)), y)


def test_each_level_has_its_own_constant():
    y = [1, 2, 3, 4, 50]
    assert fl.Pinball(quantile=[0.1, 0.5, 0.9]).best_constant(y).tolist() == [1, 3, 50]
    assert_close(fl.Expectile(level=[0.5, 0.8]).best_constant(y), [12, 26.25])
