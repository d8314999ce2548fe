"""Small inputs of the kinds that have broken other loss libraries. The values are from mpmath.

Each kind is covered for every loss elsewhere: tails in test_accuracy, infinities and padding in
test_special_values, types and layouts in test_input, and bad labels in test_errors.
"""

import math
import subprocess
import sys

import numpy as np
import pytest
from catalogue import every_float, every_loss, gap
from checks import ISAS, assert_all_close, assert_close
from inputs import fortran, ordinary
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import fusedloss as fl

pytestmark = pytest.mark.usefixtures("isa")


def assert_near(result, expected, epsilons, dtype=np.float64):
    assert_allclose(np.float64(result), expected, rtol=epsilons * float(np.finfo(dtype).eps))


@every_float
def test_a_confident_prediction_does_not_round_to_zero(dtype):
    z = np.array([45, 0, -1], dtype)
    value, grad = fl.SoftmaxCrossEntropy().value_and_grad(z, 0)
    assert_near([value, -grad[0]], 3.9155803163047749e-20, 12 + gap(z), dtype)


def test_a_large_common_offset():
    z = np.full(3, 3e8, np.float32)
    assert_near(fl.softmax_cross_entropy(z, 0), math.log(3), 12, np.float32)


@every_loss(lambda case: case.has_classes and case.predictions == "logits")
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 3e8), (np.float64, -1e300)])
@pytest.mark.parametrize("classes", [3, 300])
def test_no_loss_on_logits_sees_a_common_offset(case, dtype, offset, classes):
    z, y = ordinary(case, (20, classes), dtype)
    results = (case.loss().value_grad_hess(np.full_like(z, x), y) for x in (offset, 0))
    assert_all_close(*results, dtype)


def test_a_masked_class_with_a_soft_target():
    value, grad = fl.SoftmaxCrossEntropy().value_and_grad([1, -inf, 3], [0.25, 0, 0.75])
    assert_near(value, 0.6269280110429725, 14)
    assert_close(grad, [-0.13079707797788244, 0, 0.13079707797788244])


def test_a_masked_class_with_smoothing():
    assert fl.softmax_cross_entropy([1, -inf, 3], 0, label_smoothing=0.1) == inf


@every_loss(lambda case: case.takes_labels)
@every_float
def test_everything_ignored(case, dtype):
    z, _ = ordinary(case, (21, 3), dtype)
    loss, labels = case.loss(ignore_index=-100), np.full(21, -100)
    mean, grad, hess = loss.value_grad_hess(z, labels)
    assert math.isnan(mean)
    assert loss(z, labels, reduction="sum") == 0
    assert_array_equal([grad, hess], 0)


def test_padding_holds_rubbish():
    loss = fl.SoftmaxCrossEntropy(ignore_index=-100)
    value, grad = loss.value_and_grad([[2, 0], [nan, nan], [2, 0]], [0, -100, 1])
    assert_near(value, 1.1269280110429725, 22)
    assert_array_equal(grad[1], 0)


@every_float
def test_options_together(dtype):
    loss = fl.SoftmaxCrossEntropy(class_weight=[1, 2, 3], label_smoothing=0.25, ignore_index=-100)
    value = loss(np.array([[1, 2, 4], [0, 3, 1]], dtype), [2, -100])
    assert_near(value, 0.3501366290377063, 23, dtype)


@pytest.mark.parametrize("label", [3, -1])
def test_a_label_out_of_range(label):
    with pytest.raises(ValueError, match=str(label)):
        fl.softmax_cross_entropy([[1, 2, 4]], [label])


@every_loss(lambda case: case.takes_labels)
@pytest.mark.parametrize(("labels", "ignored"), [(np.uint8([156]), -100), (np.int8([44]), 300)])
def test_narrow_labels_do_not_wrap(case, labels, ignored):
    z, _ = ordinary(case, (1, 200))
    assert_close(case.loss(ignore_index=ignored)(z, labels), case.reference(z, labels)[0])


@every_loss()
@every_float
@pytest.mark.parametrize("shape", [(40, 3), (3, 700)])
def test_inputs_are_not_overwritten(case, dtype, shape):
    originals = *ordinary(case, shape, dtype, soft=True), np.ones(shape[0], dtype)
    for layout in (np.copy, fortran):
        z, y, weight = copies = [layout(x) for x in originals]
        case.loss().value_and_grad(z, y, sample_weight=weight)
        case.loss().value_grad_hess(z, y, sample_weight=weight, reduction="none")
        for copy, original in zip(copies, originals, strict=True):
            assert_array_equal(copy, original)


@every_float
def test_focal_with_gamma_under_one(dtype):
    results = fl.SigmoidFocal(gamma=0.5).value_grad_hess(np.array([20], dtype), [1])
    expected = [9.3576229495526762e-14, -1.4036434405041516e-13, 2.1054651559343528e-13]
    assert_near(np.hstack(results), expected, 9, dtype)


@every_float
def test_infinite_logits(dtype):
    z = np.array([inf, -inf, inf, -inf], dtype)
    assert_array_equal(fl.logistic(z, [1, 0, 0, 1], reduction="none"), [0, 0, inf, inf])


@every_float
@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_the_gradient_at_the_branch_point(dtype, zero):
    _, grad, hess = fl.Logistic().value_grad_hess(np.array([zero], dtype), [1])
    assert_near([grad[0], hess[0]], [-0.5, 0.25], 8, dtype)


@every_loss(lambda case: not case.has_classes)
def test_a_column_against_a_vector_is_not_broadcast(case):
    z, y = ordinary(case, (7,))
    value, grad = case.reference(z, y)
    assert_all_close(case.loss().value_and_grad(z[:, None], y), (value, grad[:, None]))
    assert_all_close(case.loss().value_and_grad(z, y[:, None]), (value, grad))
    assert case.loss()(z[:, None], y, reduction="none").size == 7


def test_an_unsigned_residual_does_not_wrap():
    assert fl.mse(np.uint8([10, 200]), np.uint8([30, 100])) == 5200


@every_loss(lambda case: case.targets == "values")
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int32, np.uint64, np.int64])
def test_no_integer_residual_wraps(case, dtype):
    z = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    expected = case.reference(np.float64(z), np.float64(z[::-1]))
    assert_all_close(case.loss().value_and_grad(z, z[::-1]), expected)


def test_a_long_float32_sum_does_not_drift():
    residuals = np.broadcast_to(np.full(10**4, 0.1, np.float32), (10**4, 10**4))
    assert_near(fl.mae(residuals, 0.0), float(np.float32(0.1)), 12, np.float32)


def test_half_precision_does_not_overflow():
    z, labels = np.zeros((10**5, 3), np.float16), np.zeros(10**5, int)
    total = fl.softmax_cross_entropy(z, labels, reduction="sum")
    assert_near(total, 10**5 * math.log(3), 20, np.float32)
    assert fl.mse(np.float16([60_000]), np.float16([-60_000])) == pytest.approx(1.44e10, rel=1e-6)


@pytest.mark.parametrize("isa", ISAS[-1:], indirect=True)  # they all share the indexing
def test_more_logits_than_a_32_bit_index_reaches():
    row = np.linspace(-2, 2, 2**15, dtype=np.float32)
    labels = np.full(2**16 + 1, 5)
    labels[-1] = 2**15 - 1
    first, last = (fl.reference.softmax_cross_entropy(np.float64(row), k) for k in labels[[0, -1]])
    losses = fl.softmax_cross_entropy(
        np.broadcast_to(row, (len(labels), len(row))), labels, reduction="none"
    )
    assert_near(losses, np.where(labels == 5, first, last), 16, np.float32)


def test_zero_log_zero():
    divergence = fl.probability.kl_divergence([0.25, 0.75, 0], [0.5, 0.5, 0])
    assert_near(divergence, 0.13081203594113696, 16)


@every_float
def test_no_divergence_is_negative(dtype):
    rng = np.random.default_rng(0)
    p = rng.dirichlet(np.ones(5), 500).astype(dtype)
    q = np.nextafter(p, rng.integers(0, 2, p.shape).astype(dtype))
    assert fl.probability.kl_divergence(p, q).min() >= 0
    assert fl.softmax_kl(p, q, reduction="none").min() >= 0


def test_huber_refuses_a_delta_of_zero():
    with pytest.raises(ValueError, match="delta"):
        fl.Huber(delta=0)


@every_loss()
def test_a_read_only_memory_map(case, tmp_path):
    z, y = ordinary(case, (30, 4))
    np.save(tmp_path / "z.npy", z)
    np.save(tmp_path / "y.npy", y)
    mapped = (np.load(tmp_path / name, mmap_mode="r") for name in ("z.npy", "y.npy"))
    assert_all_close(case.loss().value_and_grad(*mapped), case.reference(z, y))


def test_subnormals_survive_importing_and_calling(isa):
    script = f"""
import numpy as np, fusedloss as fl
fl._kernels.use_isa({isa!r})
z = np.full((10**5, 4), -95, np.float32)
fl.Logistic().value_and_grad(z, 0), fl.softmax_cross_entropy(z, np.zeros(10**5, int))
tiny = np.uint32([71362]).view(np.float32)  # 1e-40, made and compared by its bits
assert (tiny * np.float32(1)).view(np.uint32) == 71362
"""
    subprocess.run([sys.executable, "-c", script], check=True)
