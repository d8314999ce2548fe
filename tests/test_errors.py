"""Bad input raises an error that names the argument, the value, its index and the likely fix."""

import functools
import pickle
import re

import numpy as np
import pytest
from catalogue import every_float, every_loss
from inputs import fortran, ordinary, strided
from numpy import inf, nan
from numpy.testing import assert_array_equal

import fusedloss as fl
from fusedloss.losses.checks import check_tabular_loss


def assert_refused(call, *mentions):
    with pytest.raises((ValueError, TypeError)) as caught:
        call()
    for mention in mentions:
        assert mention in str(caught.value)
    return caught.value


def assert_bad_value(loss, z, y, argument, index, value, *mentions, sample_weight=None):
    """Every kind of call reports the same element, and even one in place writes nothing."""
    before = z.copy()
    for call, outputs in [
        (loss, {}),
        (loss.value_and_grad, {"reduction": "none"}),
        (loss.value_and_grad, {"grad_out": z}),
        (loss.value_grad_hess, {"grad_out": z, "reduction": "sum"}),
    ]:
        with pytest.raises(ValueError, match=argument) as caught:
            call(z, y, sample_weight=sample_weight, **outputs)
        assert_array_equal(z, before)
        error, message = caught.value, str(caught.value)
        assert (error.argument, error.index) == (argument, index)
        np.testing.assert_allclose(error.value, value, rtol=1e-3)
        assert re.search(r"\D+".join(map(str, index)), message)
        for mention in mentions:
            assert mention in message


SIZES = [(9, 3), (9, 200), (40_000, 3)]  # the last spans several blocks and threads


def spoil(x, value, columns=True):
    """Put `value` late in `x`, and once more after that. Returns the index of the first."""
    index = (len(x) - 3, 1)[: x.ndim if columns else 1]
    x[index] = x[(len(x) - 1, 0)[: len(index)]] = value
    return index


@every_loss(lambda case: case.takes_labels)
@pytest.mark.parametrize("shape", SIZES, ids=str)
def test_a_label_that_is_not_a_class(case, shape, isa):
    z, y = ordinary(case, shape, np.float32)
    for label in [shape[1], -1, 2**32, -(2**63), 0.5, nan, inf, 1e30]:
        labels = y.astype(type(label))
        index, shown = spoil(labels, label), [str(label)] * (abs(label) < 1000)
        assert_bad_value(case.loss(), z, labels, "target", index, label, *shown)


@every_loss(lambda case: case.takes_labels)
@pytest.mark.parametrize("label", [-100, 3, 255])
def test_a_label_that_may_be_padding_suggests_ignore_index(case, label):
    z, y = ordinary(case, (9, 3))
    assert_bad_value(case.loss(), z, y, "target", spoil(y, label), label, f"ignore_index={label}")


def test_padding_in_a_binary_target_suggests_a_weight():
    assert_refused(lambda: fl.logistic([0, 0], [1, 255]), "sample_weight of 0")


@every_loss(lambda case: case.takes_labels)
@pytest.mark.parametrize("row", [[1, 0, 1], [0, 0, 0]], ids=str)
def test_a_multi_hot_target_suggests_a_binary_loss(case, row):
    z, _ = ordinary(case, (2, 3))
    assert_refused(lambda: case.loss()(z, [[0, 1, 0], row]), "multi-hot", "logistic")


@pytest.mark.parametrize("labels", [[0, 1, 2], [[0], [1]], [[0, 2], [1, 2]], ["a", "b"]], ids=str)
def test_predicted_labels_are_not_scores(labels):
    assert_refused(lambda: fl.accuracy(labels, labels), "predicted labels are not scores")


@pytest.mark.parametrize(
    ("given", "fix"),
    [
        (fl.log_loss, "LogLoss()"),
        (fl.LogLoss, "LogLoss()"),
        ("log_loss", "LogLoss()"),
        (functools.partial(fl.huber, delta=2), "Huber()"),
        (np.subtract, "custom"),
        (fl.LinearCrossEntropy(), ".bind(weight)"),
    ],
)
def test_a_tool_is_given_something_else_for_a_loss(given, fix):
    assert_refused(lambda: fl.evaluate(given, np.eye(2), [0, 1]), fix)


@every_loss(lambda case: case.takes_labels)
def test_an_unsigned_label_does_not_wrap_onto_ignore_index(case):
    z, y = ordinary(case, (9, 3))
    y = y.astype(np.uint64)
    index = spoil(y, 2**64 - 100)
    assert_bad_value(case.loss(ignore_index=-100), z, y, "target", index, 2.0**64)


@every_loss(lambda case: case.takes_labels)
def test_a_label_is_reported_by_its_own_index_under_any_class_axis(case):
    z, y = ordinary(case, (2, 5, 6, 3))
    y[1, 2, 4] = 7
    images = np.moveaxis(z, -1, 1).copy()
    assert_bad_value(case.loss(axis=1), images, y, "target", (1, 2, 4), 7)


BAD_TARGETS = {"binary": [-0.25, 1.5, nan, inf], "signs": [2, 0.5, nan], "amounts": [-0.25]}


@every_loss(lambda case: case.targets in BAD_TARGETS)
@every_float
@pytest.mark.parametrize("layout", [np.copy, fortran, strided])
def test_a_target_out_of_range(case, dtype, layout, isa):
    for shape in SIZES[::2]:
        z, y = map(layout, ordinary(case, shape, dtype))
        for value in BAD_TARGETS[case.targets]:
            assert_bad_value(case.loss(), z, y, "target", spoil(y, value), value, str(value))


def test_a_scalar_or_column_target_is_reported_in_its_own_shape():
    assert_bad_value(fl.Logistic(), np.zeros(4), 2, "target", (), 2)
    assert_bad_value(fl.Logistic(), np.zeros(3), [[0], [1], [2]], "target", (2, 0), 2)


@pytest.mark.parametrize(
    ("loss", "value", "rule"),
    [
        (fl.Tweedie(power=2), 0, "positive"),
        (fl.Tweedie(power=3), 0, "positive"),
        (fl.MAPE(), 0, "divides"),
        (fl.MSLE(), -1, "above -1"),
        (fl.MSLE(), -inf, "above -1"),
    ],
    ids=str,
)
@every_float
def test_a_target_outside_a_regression_losss_domain(loss, value, rule, dtype, isa):
    assert_bad_value(loss, np.zeros(3, dtype), [1, value, 2], "target", (1,), value, rule)


@pytest.mark.parametrize("value", [-1, -inf])
@every_float
def test_a_prediction_outside_msles_domain(value, dtype, isa):
    z = np.array([0, 0, value], dtype)
    assert_bad_value(fl.MSLE(), z, [1, 0, 2], "prediction", (2,), value, "above -1")


@pytest.mark.parametrize("shape", [(4,), (4, 1), (2, 3)], ids=str)
def test_a_gaussian_needs_a_mean_and_a_spread(shape):
    assert_refused(lambda: fl.gaussian_nll(np.zeros(shape), 0), str(shape), "length of 2")


def test_a_gaussians_target_lacks_that_axis():
    assert_refused(lambda: fl.gaussian_nll(np.zeros((4, 2)), np.zeros((4, 2))), "it needs (4,)")


@every_loss(lambda case: case.predictions == "probabilities")
@pytest.mark.parametrize("shape", SIZES, ids=str)
@pytest.mark.parametrize("value", [-0.25, 1.5, inf])
def test_logits_in_place_of_probabilities(case, shape, value, isa):
    p, y = ordinary(case, shape)
    fix = "softmax_cross_entropy" if case.has_classes else "logistic"
    assert_bad_value(case.loss(), p, y, "prediction", spoil(p, value), value, str(value), fix)


@every_loss(lambda case: case.targets == "classes")
@pytest.mark.parametrize("shape", SIZES, ids=str)
@pytest.mark.parametrize("value", [-0.25, 1.5, nan])
def test_a_target_distribution_out_of_range(case, shape, value, isa):
    z, y = ordinary(case, shape, soft=True)
    assert_bad_value(case.loss(), z, y, "target", spoil(y, value), value, str(value))


def test_a_negative_probability_is_found_in_a_row_that_sums_to_one(isa):
    good, bad = np.full((1, 3), 1 / 3), np.array([[0.75, -0.25, 0.5]])
    assert_bad_value(fl.SoftmaxCrossEntropy(), good, bad, "target", (0, 1), -0.25)
    assert_bad_value(fl.LogLoss(), bad, [0], "prediction", (0, 1), -0.25)


@every_loss(lambda case: case.targets == "classes")
@pytest.mark.parametrize("classes", [4, 256])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float64, 0.01), (np.float32, 0.01), (np.float16, 0.05)]
)
def test_a_distribution_must_sum_to_about_one(case, classes, dtype, tolerance, isa):
    uniform = np.full((20, classes), 1 / classes)
    for argument in ["target", "prediction"][: 1 + (case.predictions == "probabilities")]:
        for excess in (-1.2, -0.8, 0.8, 1.2):
            off = uniform.copy()
            off[17] *= 1 + excess * tolerance
            pair = (uniform, off.astype(dtype))[:: 1 if argument == "target" else -1]
            if abs(excess) < 1:
                assert np.isfinite(case.loss()(*pair))
            else:
                assert_refused(lambda pair=pair: case.loss()(*pair), argument, "17", "sum")


def test_a_bad_sum_is_found_before_anything_is_written_in_place():
    p = np.full((50_000, 2), 0.5)
    p[-1] = 0.25
    assert_refused(lambda: fl.Brier().value_and_grad(p, 0, grad_out=p), "softmax_cross_entropy")
    assert_array_equal(p[:-1], 0.5)


@every_loss()
@pytest.mark.parametrize("value", [-0.25, nan, inf])
def test_a_bad_sample_weight(case, value, isa):
    for shape in SIZES[::2]:
        z, y = ordinary(case, shape)
        weight = np.ones(len(z))
        found = ("sample_weight", spoil(weight, value), value, str(value))
        assert_bad_value(case.loss(), z, y, *found, sample_weight=weight)


def test_a_bound_output_layer_is_given_to_a_model_that_has_its_own():
    bound = fl.LinearCrossEntropy().bind(np.eye(2))
    assert_refused(lambda: fl.LinearRisk(np.eye(2), [0, 1], bound), "SoftmaxCrossEntropy()")
    assert_refused(lambda: check_tabular_loss(bound), "SoftmaxCrossEntropy()")


def test_an_error_can_cross_between_processes():
    error = assert_refused(lambda: fl.logistic([0, 0], [0, 3]))
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.index) == (type(error), str(error), (1,))


@every_loss()
@pytest.mark.parametrize("shape", [(5,), (3,), (1,), (3, 4), (1, 3), (4, 2), (4, 3, 2)], ids=str)
def test_shapes_that_do_not_fit(case, shape):
    z, _ = ordinary(case, (4, 3))
    assert_refused(lambda: case.loss()(z, np.zeros(shape, int)), "target", str(z.shape), str(shape))


@every_loss(lambda case: not (case.takes_labels or case.has_spread))
@pytest.mark.parametrize("shape", [(4,), (4, 1)], ids=str)
def test_one_target_a_row_is_only_for_labels(case, shape):
    z, _ = ordinary(case, (4, 3))
    assert_refused(lambda: case.loss()(z, np.ones(shape)), "target", str(shape))


@every_loss(lambda case: case.takes_labels)
def test_arguments_in_scikit_learn_s_order(case):
    z, y = ordinary(case, (4, 3))
    assert_refused(lambda: case.loss()(y, z), "prediction is the first argument")


def test_a_column_for_each_class_is_not_a_binary_score():
    assert_refused(lambda: fl.binary_log_loss(np.full((3, 2), 0.5), [0, 1, 1]), "one score")


@pytest.mark.parametrize(
    ("loss", "binary"),
    [
        (fl.softmax_cross_entropy, "logistic"),
        (fl.softmax_focal, "sigmoid_focal"),
        (fl.log_loss, "binary_log_loss"),
        (fl.brier, "mse"),
    ],
)
def test_a_binary_problem_given_to_a_loss_over_classes(loss, binary):
    assert_refused(lambda: loss([0.2, 0.9, 0.7], [0, 1, 1]), f"the binary loss {binary}")


@pytest.mark.parametrize("weights", ["balanced", {0: 1.0, 1: 3.0}], ids=str)
def test_class_weights_in_scikit_learn_s_forms(weights):
    assert_refused(
        lambda: fl.SoftmaxCrossEntropy(class_weight=weights), "class_weight must list a weight"
    )


@pytest.mark.parametrize("function", [fl.softmax, fl.logsumexp, fl.probability.entropy])
@pytest.mark.parametrize("axis", [[0], np.array([0, 1]), None], ids=str)
def test_an_axis_that_is_no_integer(function, axis):
    assert_refused(lambda: function(np.eye(2), axis=axis), "axis must be an integer")


def test_the_multiclass_hinge_takes_no_distribution():
    assert_refused(lambda: fl.multiclass_hinge(np.zeros((3, 3)), np.eye(3)), "target")


@every_loss()
@pytest.mark.parametrize("shape", [(3,), (5,), (4, 2), (4, 3, 2)], ids=str)
def test_weights_that_do_not_fit(case, shape):
    z, y = ordinary(case, (4, 3))
    weight = np.ones(shape)
    assert_refused(lambda: case.loss()(z, y, sample_weight=weight), "sample_weight", str(shape))


@every_loss(lambda case: case.has_classes)
@pytest.mark.parametrize("classes", [0, 1])
def test_a_class_axis_shorter_than_two_suggests_a_binary_loss(case, classes):
    z = np.ones((4, classes))
    error = assert_refused(lambda: case.loss()(z, z if case.targets == "teacher" else [0] * 4))
    assert re.search("logistic|sigmoid_focal|hinge|binary_log_loss|mse", str(error))


@every_loss(lambda case: case.has_classes)
def test_a_class_axis_that_is_not_there(case):
    z, y = ordinary(case, (4, 3))
    assert_refused(lambda: case.loss(axis=2)(z, y), "axis", "2")
    assert_refused(lambda: case.loss(axis=-3)(z, y), "axis", "-3")
    assert_refused(lambda: case.loss()(0.5, 0), "axis")


@pytest.mark.parametrize(
    ("loss", "option"), [(fl.SoftmaxCrossEntropy, "class_weight"), (fl.SoftmaxFocal, "alpha")]
)
@pytest.mark.parametrize("length", [2, 4])
def test_one_weight_a_class(loss, option, length):
    call = loss(**{option: [0.5] * length})
    assert_refused(lambda: call(np.zeros((2, 3)), [0, 1]), option, str(length), "3")


@every_loss()
def test_an_unknown_reduction(case):
    z, y = ordinary(case, (4, 3))
    assert_refused(lambda: case.loss()(z, y, reduction="average"), "reduction", "average", "mean")


class OnAGpu:
    """Behaves as a CuPy array does."""

    shape, ndim, dtype = (2,), 1, np.dtype(np.float32)

    @property
    def __cuda_array_interface__(self):
        return {"shape": (2,), "typestr": "<f4", "data": (0, False), "version": 3}

    def __dlpack_device__(self):
        return 2, 0

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion is not allowed")


@pytest.mark.parametrize("argument", ["prediction", "target", "sample_weight"])
@pytest.mark.parametrize(
    ("bad", "mention"),
    [
        (np.array([1j, 1]), "complex"),
        (np.array(["2020-01-01", "2020-01-02"], "datetime64[D]"), "date"),
        (np.array([1, 2], "timedelta64[s]"), "timedelta"),
        (np.array(["1", "0"]), "text"),
        (np.ma.array([1.0, 1.0], mask=[False, True]), "sample_weight"),
        (OnAGpu(), "CPU"),
        ([[1.0], [1.0, 2.0]], ""),
        ({"a": 1}, "not dict"),
    ],
    ids=["complex", "date", "duration", "text", "masked", "gpu", "ragged", "dict"],
)
def test_what_is_not_an_array_of_real_numbers(argument, bad, mention):
    arguments = {"prediction": [1.0, 1.0], "target": [1.0, 1.0], argument: bad}
    assert_refused(lambda: fl.mse(**arguments), argument, mention)


def test_a_word_among_numbers_is_the_value_that_is_named():
    error = assert_refused(lambda: fl.mse([[1.5, 2.0], ["n/a", 3]], 0), "prediction[1, 0]", "'n/a'")
    assert "label" not in str(error)


def test_none_is_not_a_target():
    assert_refused(lambda: fl.mse([1.0, 2.0], None), "target")


@pytest.mark.parametrize("dtype", [str, bytes, object])
def test_text_labels_are_shown_how_to_become_columns(dtype):
    labels = np.array(["cat", "dog"], dtype)
    assert_refused(lambda: fl.log_loss(np.eye(2), labels), "target", "cat", "column")


@every_loss(lambda case: not case.has_spread)
@pytest.mark.parametrize("name", ["grad_out", "hess_out"])
def test_an_output_that_cannot_take_the_result(case, name):
    z, y = ordinary(case, (4, 3), np.float32)
    frozen = np.zeros_like(z)
    frozen.flags.writeable = False
    for out, mention in [
        (np.zeros((3, 4), np.float32), "(4, 3)"),
        (np.zeros(12, np.float32), "(4, 3)"),
        (np.zeros((4, 3)), "float32"),
        (frozen, "writ"),
        (z.tolist(), ""),
        (np.lib.stride_tricks.as_strided(np.zeros(3, np.float32), (4, 3), (0, 4)), ""),
    ]:
        assert_refused(
            lambda out=out: case.loss().value_grad_hess(z, y, **{name: out}), name, mention
        )


def test_half_precision_cannot_take_its_own_gradient():
    z = np.ones(4, np.float16)
    assert_refused(lambda: fl.MSE().value_and_grad(z, 0, grad_out=z), "grad_out", "float32")


@every_loss(lambda case: case.targets != "labels" and not case.has_spread)
def test_any_other_overlap_of_an_output_and_an_input(case):
    memory = np.zeros((5, 4))
    z, spare, weights = memory[:4], np.zeros((4, 4)), np.ones((4, 4))
    z[...], y = ordinary(case, (4, 4), soft=True)
    before = [x.copy() for x in (z, y, weights)]
    for outputs in [
        {"grad_out": memory[1:]},
        {"grad_out": z[::-1]},
        {"grad_out": z.T},
        {"grad_out": y},
        {"grad_out": weights},
        {"hess_out": z},
        {"hess_out": y},
        {"grad_out": spare, "hess_out": spare},
    ]:
        with pytest.raises(ValueError, match=list(outputs)[-1]):
            case.loss().value_grad_hess(z, y, sample_weight=weights[0], **outputs)
    assert_array_equal([z, y, weights], before)


def test_the_gradient_cannot_overwrite_a_prediction_that_is_also_the_target():
    z = np.ones(4)
    assert_refused(lambda: fl.MSE().value_and_grad(z, z, grad_out=z), "grad_out", "target")


@pytest.mark.parametrize("layout", [np.copy, np.asfortranarray])
@pytest.mark.parametrize("classes", [20, 200])
@pytest.mark.parametrize("column", [1, 16])
def test_a_row_with_nan_is_nan_in_any_layout_whatever_else_it_holds(layout, classes, column, isa):
    p, labels = np.full((20, 2, classes), 1 / classes), np.zeros((20, 2), int)
    p[7, 1, [0, column]] = np.nan, 2
    assert np.isnan(fl.log_loss(layout(p), labels))
    p[7, 1, [0, column]] = -np.inf, np.inf
    with pytest.raises(ValueError, match=r"prediction\[7, 1, 0\] is -inf"):
        fl.log_loss(layout(p), labels)


def test_a_sum_on_the_limit_is_blamed_on_its_own_row(isa):
    """Its rounding depends on the order of the walk."""
    p = np.full((20, 2, 200), 1 / 200, np.float32, order="F")
    messages = []
    for seed in range(300):
        row = np.random.default_rng(seed).random(200)
        p[7, 1] = row / row.sum() * 1.010002  # the limit, with its allowance for rounding
        try:
            fl.log_loss(p, np.zeros((20, 2), int))
        except ValueError as error:
            messages.append(str(error))
    assert messages
    assert all(message.startswith("prediction[7, 1, 0]") for message in messages)


@pytest.mark.parametrize("label", [3, -1])
def test_a_label_out_of_range(label, isa):
    with pytest.raises(ValueError, match=str(label)):
        fl.softmax_cross_entropy([[1, 2, 4]], [label])


def test_huber_refuses_a_delta_of_zero():
    with pytest.raises(ValueError, match="delta"):
        fl.Huber(delta=0)
