"""Input long enough for the loops to take their other paths: streamed outputs, and tiles."""

import numpy as np
import pytest
from catalogue import every_float, every_loss
from checks import ISAS, assert_all_close, assert_close, using_isa
from inputs import fortran, ordinary, strided

import fusedloss as fl
from fusedloss import reference

pytestmark = every_float

STREAMED = 2**22 + 1001  # 16 MiB of float32
TERRACE = 140_000  # a row of four is cut into tiles


@every_loss(lambda case: case.name in ("mse", "mae", "huber", "pinball", "hinge"))
def test_a_streamed_gradient_has_each_element(case, dtype):
    """The reference takes far longer than the kernels, so one serves every instruction set."""
    z, y = ordinary(case, (STREAMED,), dtype)
    losses, grad = case.reference(z, y, reduction="none")
    for isa in ISAS:
        with using_isa(isa):
            results = case.loss().value_and_grad(z, y, reduction="none")
            value, _ = case.loss().value_and_grad(own := z.copy(), y, reduction="sum", grad_out=own)
        assert_all_close(results, (losses, grad), dtype)
        assert_all_close((value, own), (losses.sum(dtype=np.float64), grad), dtype)


def test_a_streamed_gradient_with_weights_and_a_wide_target(dtype):
    rng = np.random.default_rng(0)
    z, weight = rng.random((2, STREAMED), dtype)
    z[::3], weight[::3] = np.nan, 0
    for y in (rng.random(STREAMED, dtype), rng.random(STREAMED)):
        expected = [f(z, y, sample_weight=weight) for f in (reference.huber, reference.huber_grad)]
        for isa in ISAS:
            with using_isa(isa):
                results = fl.Huber().value_and_grad(z, y, sample_weight=weight)
                assert fl.huber(z, y, sample_weight=weight) == results[0]
            assert_all_close(results, expected, dtype)


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_long_input_reports_the_first_bad_weight(bad, dtype, isa):
    z, weight = np.ones((2, STREAMED), dtype)
    weight[[70_000, 70_001, 140_000]] = bad
    for call in (fl.MSE(), fl.MSE().value_and_grad):
        with pytest.raises(ValueError, match=r"sample_weight\[70000\]"):
            call(z, z, sample_weight=weight)


def test_long_input_reports_the_first_bad_value(dtype, isa):
    z, y = np.zeros((2, STREAMED), dtype)
    y[3000:300_000] = 2
    with pytest.raises(ValueError, match=r"target\[3000\]"):
        fl.hinge(z, y)


def streamed(shape, dtype):
    """Logits of this shape, but for a first axis that makes their gradient streamed."""
    count = STREAMED * 4 // np.dtype(dtype).itemsize // np.prod(shape) + 2
    return np.resize(np.linspace(-9, 9, 4999, dtype=dtype), (count, *shape))


def assert_halves_agree(loss, z, y, *derivatives):
    """Half as many rows are written the usual way."""
    call = loss.value_and_grad if len(derivatives) == 1 else loss.value_grad_hess
    for half in (slice(len(z) // 2), slice(len(z) // 2, None)):
        _, *expected = call(z[half], y[half], reduction="sum")
        for whole, part in zip(derivatives, expected, strict=True):
            assert np.array_equal(whole[half], part)


@pytest.mark.parametrize(
    ("classes", "offset"),
    [(1, 0), (1, 1), (3, 4), (37, 0), (37, 1), (192, 0), (192, 15), (1001, 4)],
)
def test_a_streamed_output_may_start_anywhere(classes, offset, dtype, isa):
    z = streamed((classes,), dtype)
    loss = fl.SoftmaxCrossEntropy() if classes > 1 else fl.Logistic()
    y = np.arange(len(z)) % max(classes, 2)
    room = np.full(z.size + 128, 7, dtype)
    offset += -room.ctypes.data % 128 // room.itemsize
    grad = room[offset:][: z.size].reshape(z.shape)
    loss.value_and_grad(z, y, reduction="sum", grad_out=grad)
    assert_halves_agree(loss, z, y, grad)
    assert set(room[:offset]) | set(room[offset + z.size :]) == {7}


@pytest.mark.parametrize("shape", [(10,), (203,), (5, 96), (5, 1001), (3, 70_016)], ids=str)
def test_streamed_derivatives_with_ignored_rows(shape, dtype, isa):
    z = streamed(shape, dtype)
    y = np.random.default_rng(0).integers(-2, 3, (len(z), *shape[1:])).clip(-1)
    y.reshape(-1)[100:300] = -1
    loss = fl.SoftmaxCrossEntropy(axis=1, ignore_index=-1)
    room = np.full(z.size + 16, np.nan, dtype)
    grad = room[-room.ctypes.data % 64 // room.itemsize :][: z.size].reshape(z.shape)
    assert_halves_agree(loss, z, y, *loss.value_grad_hess(z, y, reduction="sum", grad_out=grad)[1:])


@every_loss(lambda case: case.has_classes and case.name != "gaussian_nll")
@pytest.mark.parametrize(("shape", "layout"), [((1, 600_001), np.copy), ((17, 17_001), fortran)])
def test_rows_of_many_tiles(case, shape, layout, dtype):
    z, y = ordinary(case, shape, dtype)
    expected = case.reference(np.float64(z), y, reduction="none")
    for isa in ISAS:
        with using_isa(isa):
            results = case.loss().value_and_grad(layout(z), layout(y), reduction="none")
        assert_all_close(results, expected, dtype)


def test_more_tiles_than_one_wave(dtype):
    z = np.broadcast_to(dtype(3), 2**24 + 5)
    assert_close(fl.logsumexp(z), 3 + np.log(len(z)), dtype)
    assert_close(fl.softmax_cross_entropy(z, 2**24), np.log(len(z)), dtype)


@pytest.mark.parametrize("classes", [128, 159, 521, 4099])
def test_the_tail_survives_wherever_the_top_is(classes, dtype, isa):
    places = np.arange(classes)[:: -1 if classes < 1000 else -7]
    z = np.zeros((len(places), classes), dtype)
    z[np.arange(len(z)), places] = 40
    losses = fl.softmax_cross_entropy(z, places, reduction="none")
    np.testing.assert_allclose(losses, (classes - 1) * np.exp(-40), rtol=52 * np.finfo(dtype).eps)

    z[np.arange(len(z)), places - classes // 2] = 40  # a tie, in another block
    losses = fl.softmax_cross_entropy(z, places, reduction="none")
    assert_close(losses, np.full(len(z), np.log(2)), dtype)


@pytest.mark.parametrize("classes", [3, 200])
def test_a_rival_may_lead_by_any_margin(classes, dtype, isa):
    """Its exponential overflows in many ways. Each row has a call of its own, so none warns the
    next."""
    for lead in np.geomspace(40, np.finfo(dtype).max / 2, 300).astype(dtype):
        z = np.zeros((1, classes), dtype)
        z[0, -1] = lead
        value, grad = fl.SoftmaxCrossEntropy().value_and_grad(z, [1])
        assert_close(value, np.logaddexp(float(lead), np.log(classes - 1)), dtype)
        assert_close(grad[0, [1, -1]], np.array([-1.0, 1.0]), dtype)


def terraced_rows(dtype):
    """Each terrace has a level of its own: near the top, far below it, or masked."""
    levels = np.array([[0, -3, 5, -200], [-np.inf, 2, -np.inf, 1], [-2000, -50, -np.inf, 30]])
    noise = np.random.default_rng(0).normal(size=(3, 4 * TERRACE + 5))
    z = noise + np.repeat(levels, [TERRACE, TERRACE, TERRACE, TERRACE + 5], axis=1)
    return z.astype(dtype), np.array([7, 3 * TERRACE, 4 * TERRACE + 4])


def test_tiles_at_different_levels(dtype, isa):
    z, labels = terraced_rows(dtype)
    exact = reference.softmax_cross_entropy_grad(np.float64(z), labels, reduction="sum")
    _, grad = fl.SoftmaxCrossEntropy().value_and_grad(z, labels, reduction="sum")
    tolerance = {"rtol": 100 * np.finfo(dtype).eps, "atol": 1e-30}
    np.testing.assert_allclose(grad, exact, **tolerance)
    np.testing.assert_allclose(fl.softmax(z), reference.softmax(np.float64(z)), **tolerance)


def test_a_long_gradient_has_the_same_bits_wherever_it_goes(dtype, isa):
    z, labels = terraced_rows(dtype)
    loss = fl.SoftmaxCrossEntropy(temperature=1.5)
    value, grad = loss.value_and_grad(z, labels)
    for out in (strided(z), z):
        assert loss.value_and_grad(z, labels, grad_out=out)[0] == value
        np.testing.assert_array_equal(out, grad)


def test_a_lone_infinity_wins_over_every_tile(dtype, isa):
    z, labels = terraced_rows(dtype)
    z[:, TERRACE + 1] = np.inf
    expected = np.zeros_like(z)
    expected[:, TERRACE + 1], expected[np.arange(3), labels] = 1, -1
    _, grad = fl.SoftmaxCrossEntropy().value_and_grad(z, labels, reduction="sum")
    np.testing.assert_array_equal(grad, expected)


@pytest.mark.parametrize("bad", [-1e-30, 1.005])
@pytest.mark.parametrize("place", [0, 300, TERRACE + 1, 3 * TERRACE - 2])
@pytest.mark.parametrize("function", [fl.log_loss, fl.brier])
def test_a_bad_probability_in_a_long_row_that_sums_to_one(function, place, bad, dtype, isa):
    p = np.zeros((2, 3 * TERRACE - 1), dtype)
    p[:, 1] = 1, bad < 1
    p[1, place] = bad
    with pytest.raises(ValueError, match=rf"prediction\[1, {place}\]"):
        function(p, [1, 1])
