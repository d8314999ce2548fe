"""Every layout, type and shape that NumPy can hold gives the clean array's result."""

import numpy as np
import pytest
from catalogue import DEFAULTS, every_float, every_loss, every_option, one_hot
from checks import assert_all_close, assert_close
from inputs import LAYOUTS, WRITABLE_LAYOUTS, ordinary
from numpy.testing import assert_array_equal

import fusedloss as fl


@every_loss()
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_every_layout(case, dtype, isa):
    working = np.promote_types(dtype, np.float32)
    for shape, soft in [((5, 19, 3), False), ((2, 3, 150), True)]:
        z, y = ordinary(case, shape, dtype, soft=soft)
        weight = np.random.default_rng(0).random(shape[:2]).astype(dtype)
        expected = case.reference(np.float64(z), y, sample_weight=weight)
        for layout in LAYOUTS:
            results = case.loss().value_and_grad(layout(z), layout(y), sample_weight=layout(weight))
            assert_all_close(results, expected, working)


@every_loss()
def test_broadcast_views(case):
    z, y = (np.broadcast_to(x, (6, *x.shape)) for x in ordinary(case, (5, 3)))
    assert_all_close(case.loss().value_and_grad(z, y), case.reference(z, y))


@every_option(lambda case: case.has_rows)
@pytest.mark.parametrize("axis", [0, 1, 2, -2, -4])
def test_any_class_axis(case, axis, isa):
    loss = case.loss(5, axis=axis)
    for soft in {False, case.takes_soft_targets}:
        z, y = ordinary(case, (2, 7, 9, 5), soft=soft)
        value, grad = case.reference(z, y, reduction="none")
        moved = (np.moveaxis(x, -1, axis).copy() if x.ndim == 4 else x for x in (z, y))
        results = loss.value_and_grad(*moved, reduction="none")
        assert_all_close(results, (value, np.moveaxis(grad, -1, axis)))


@every_loss()
@pytest.mark.parametrize(
    ("dtype", "working"),
    [(np.float16, np.float32), (np.float32, np.float32), (">f4", np.float32), (float, float)],
)
def test_the_prediction_decides_the_working_type(case, dtype, working):
    z, y = ordinary(case, (6, 3))
    results = case.loss().value_grad_hess(z.astype(dtype), y, reduction="none")
    assert [x.dtype for x in results] == [working] * 3


@every_loss()
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int32, np.int64])
def test_integer_predictions_are_computed_in_float64(case, dtype):
    z, y = ordinary(case, (4, 3))
    z = one_hot([0, 2, 1, 1], 3)[:, : z.shape[1]]
    value, grad = case.loss().value_and_grad(z.astype(dtype), y)
    assert grad.dtype == np.float64
    assert_all_close((value, grad), case.reference(z, y))


@every_loss()
def test_lists_and_tuples_are_computed_in_float64(case):
    z, y = ordinary(case, (4, 3))
    value, grad = case.loss().value_and_grad(z.tolist(), tuple(y.tolist()), sample_weight=[1] * 4)
    assert grad.dtype == np.float64
    assert_all_close((value, grad), case.reference(z, y))


def test_every_float16_is_read_exactly(isa):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(invalid="ignore"):
        assert_array_equal(fl.mae(halves, 0, reduction="none"), np.abs(halves.astype(np.float32)))


@every_loss(lambda case: case.takes_labels or case.targets in ("binary", "signs"))
@every_float
def test_labels_of_any_type(case, dtype, isa):
    z, y = ordinary(case, (50, 2), dtype)
    expected = case.reference(np.float64(z), y)
    for code in ["?", *"bBhHiIlLqQefd", ">i2", ">u4", ">i8", ">f8"]:
        assert_all_close(case.loss().value_and_grad(z, y.astype(code)), expected, dtype)


@every_loss(lambda case: case.targets == "classes")
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16])
def test_one_hot_targets_of_any_type(case, dtype):
    z, y = ordinary(case, (9, 4))
    assert_all_close(case.loss().value_and_grad(z, one_hot(y, 4, dtype)), case.reference(z, y))


@every_option(lambda case: case.targets == "classes")
def test_a_distribution_is_never_renormalised(case):
    z, y = ordinary(case, (9, 4), soft=True)
    assert_all_close(case.loss(4).value_and_grad(z, 0.995 * y), case.reference(z, 0.995 * y))


def test_the_hinge_takes_zero_or_minus_one_for_the_negative_class():
    assert_array_equal(fl.hinge([0.5, 0.5, 0.5], [1, 0, -1], reduction="none"), [0.5, 1.5, 1.5])


@every_loss(lambda case: case.targets != "teacher")
@pytest.mark.parametrize("scalar", [1, 1.0, np.float32(1), np.array(1)], ids=repr)
def test_a_scalar_target_applies_to_every_sample(case, scalar):
    z, y = ordinary(case, (6, 3))
    assert_all_close(case.loss().value_and_grad(z, scalar), case.reference(z, np.ones_like(y)))


@every_loss()
def test_one_sample_needs_no_batch_axis(case):
    z, y = ordinary(case, (1, 3) if case.has_rows else (1,))
    value, grad = case.reference(z, y)
    for reduction in ("mean", "none"):
        results = case.loss().value_and_grad(z[0], y[0], reduction=reduction)
        assert_all_close(results, (value, grad[0]))


@every_loss(lambda case: case.takes_labels)
def test_labels_may_be_a_column(case):
    z, y = ordinary(case, (3, 3))
    assert_all_close(case.loss().value_and_grad(z, y[:, None]), case.reference(z, y))


@every_loss()
@pytest.mark.parametrize("shape", [(3,), (3, 3), (3, 1), (1, 3), (1, 1)], ids=str)
def test_weights_cover_leading_axes_or_repeat(case, shape):
    z, y = ordinary(case, (3, 3, 4) if case.has_rows else (3, 3))
    weight = np.random.default_rng(0).uniform(0.5, 2, shape)
    full = np.broadcast_to(weight.reshape(len(weight), -1), (3, 3))
    losses = case.reference(z, y, reduction="none")[0]
    assert_close(case.loss()(z, y, sample_weight=weight, reduction="none"), full * losses)
    assert_close(case.loss()(z, y, sample_weight=weight), np.average(losses, weights=full))


@every_option()
def test_a_whole_weight_is_that_many_copies(case):
    z, y = ordinary(case, (4, 3))
    copies = [2, 0, 1, 3]
    repeated = case.loss(3)(np.repeat(z, copies, 0), np.repeat(y, copies, 0))
    assert_close(case.loss(3)(z, y, sample_weight=copies), repeated)


@every_loss()
@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_the_mean_does_not_depend_on_the_scale_of_the_weights(case, scale):
    """These are finite in the float64 that holds them, though not in the working type."""
    z, y = ordinary(case, (20, 3), np.float32)
    weight = np.linspace(1, 2, 20)
    expected = case.reference(np.float64(z), y, sample_weight=weight)
    results = case.loss().value_and_grad(z, y, sample_weight=scale * weight)
    assert_all_close(results, expected, np.float32)


def test_only_class_weights_enter_the_denominator():
    z, y = ordinary(DEFAULTS["softmax_cross_entropy"], (8, 3))
    weight = np.array([1.0, 2.0, 5.0])
    for loss, prediction, target, denominator in [
        (fl.SoftmaxCrossEntropy(class_weight=weight), z, y, weight[y].sum()),
        (fl.SoftmaxCrossEntropy(class_weight=weight), z, np.full((8, 3), 1 / 3), 64 / 3),
        (fl.SoftmaxFocal(alpha=weight), z, y, 8),
        (fl.SigmoidFocal(alpha=0.25), z, one_hot(y, 3), 24),
        (fl.Logistic(pos_weight=5), z, one_hot(y, 3), 24),
    ]:
        total = loss(prediction, target, reduction="sum")
        assert_close(loss(prediction, target), total / denominator)


@every_loss()
@pytest.mark.parametrize("layout", WRITABLE_LAYOUTS)
def test_outputs_in_any_layout(case, layout):
    z, y = ordinary(case, (4, 5, 3))
    grad, hess = layout(np.full_like(z, np.nan)), layout(np.full_like(z, np.nan))
    results = case.loss().value_grad_hess(z, y, grad_out=grad, hess_out=hess)
    assert results[1] is grad and results[2] is hess
    assert_all_close(results, case.loss().value_grad_hess(z, y))


@every_option()
@every_float
def test_the_gradient_may_overwrite_the_prediction(case, dtype, isa):
    for shape in [(3001, 3), (5, 3001)]:
        for soft in {False, case.takes_soft_targets}:
            z, y = ordinary(case, shape, dtype, soft=soft)
            expected = case.loss(shape[1]).value_grad_hess(z, y)
            for order in "CF":
                own = z.copy(order)
                results = case.loss(shape[1]).value_grad_hess(own, y, grad_out=own)
                assert results[1] is own
                assert_all_close(results, expected, dtype)


@every_loss()
def test_writing_into_a_view_leaves_its_surroundings(case, isa):
    for classes in (2,) if case.has_spread else (3, 11, 131):
        z, y = ordinary(case, (13, classes), np.float32)
        for view in (np.s_[1:-1, 1:-1], np.s_[1:-1, :classes]):
            frame = np.full((15, classes + 2), 7, np.float32)
            case.loss().value_and_grad(z, y, grad_out=frame[view])
            frame[view] = 7
            assert_array_equal(frame, 7)
        line = np.full(z.size + 32, 7, np.float32)
        case.loss().value_and_grad(z, y, grad_out=line[16:-16].reshape(z.shape))
        assert_array_equal([line[:16], line[-16:]], 7)


def test_interleaved_arrays_do_not_count_as_overlapping():
    table = np.arange(40.0).reshape(10, 4) ** 2
    z, y, grad, hess = table.T
    expected = fl.MSE().value_grad_hess(z.copy(), y.copy())
    assert_all_close(fl.MSE().value_grad_hess(z, y, grad_out=grad, hess_out=hess), expected)


def test_a_masked_array_with_nothing_masked():
    assert fl.mse(np.ma.array([1.0, 3.0], mask=[False, False]), [0, 0]) == 5
