import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import fusedloss as fl
from fusedloss.linear import class_blocks, tiling

rng = np.random.default_rng(0)
HIDDEN, WEIGHT, BIAS = (rng.normal(size=shape) for shape in [(3, 7, 5), (11, 5), 11])
LABELS = rng.integers(11, size=(3, 7))
PADDED = np.where(rng.random((3, 7)) < 0.3, -100, LABELS)
SOFT = rng.dirichlet(np.ones(11), (3, 7))
OPTIONS = {"class_weight": rng.random(11), "label_smoothing": 0.1, "temperature": 1.5}
CAPPED = {**OPTIONS, "label_smoothing": 0.0, "softcap": 3.0, "z_loss": 0.01}


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiling, "TILE_ROWS", 4)
    monkeypatch.setattr(tiling, "SCAN_ROWS", 9)
    monkeypatch.setattr(class_blocks, "WIDEST", 4)
    monkeypatch.setattr(class_blocks, "FEW_ROWS", 0)


def assert_close(found, expected, tolerance=1e-14):
    assert np.shape(found) == np.shape(expected)
    assert np.abs(found - expected).max() <= tolerance * np.abs(expected).max()


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("sample_weight", [None, [2, 0, 0.5], rng.random((1, 7))])
@pytest.mark.parametrize(
    ("target", "options"),
    [
        (LABELS, {}),
        (LABELS[..., None], {}),
        (4, {}),
        (PADDED, {"ignore_index": -100, **OPTIONS}),
        (SOFT, OPTIONS),
        (LABELS, CAPPED),
        (SOFT, CAPPED),
    ],
)
def test_is_the_loss_of_the_logits(small_tiles, target, options, sample_weight, reduction):
    call = {"sample_weight": sample_weight, "reduction": reduction}
    logits = HIDDEN @ WEIGHT.T + BIAS
    expected, g = fl.SoftmaxCrossEntropy(**options).value_and_grad(logits, target, **call)
    loss = fl.LinearCrossEntropy(**options)
    value, (d_hidden, d_weight, d_bias) = loss.value_and_grad(
        HIDDEN, WEIGHT, target, bias=BIAS, **call
    )
    assert_close(value, expected)
    assert_close(d_hidden, g @ WEIGHT)
    assert_close(d_weight, np.einsum("btk,btd->kd", g, HIDDEN))
    assert_close(d_bias, g.sum(axis=(0, 1)))
    alone = fl.linear_cross_entropy(HIDDEN, WEIGHT, target, bias=BIAS, **call, **options)
    assert_close(alone, expected)
    bound_value, bound_grad = loss.bind(WEIGHT, BIAS).value_and_grad(HIDDEN, target, **call)
    assert_close(bound_value, expected)
    assert_close(bound_grad, g @ WEIGHT)


def test_matches_pytorch(small_tiles):
    torch = pytest.importorskip("torch")
    leaves = [torch.tensor(x, requires_grad=True) for x in (HIDDEN.reshape(-1, 5), WEIGHT, BIAS)]
    labels, class_weight = torch.tensor(PADDED.ravel()), torch.tensor(OPTIONS["class_weight"])
    expected = torch.nn.functional.cross_entropy(
        torch.nn.functional.linear(*leaves), labels, class_weight, label_smoothing=0.2
    )
    expected.backward()
    hidden, weight, bias = (leaf.detach() for leaf in leaves)
    loss = fl.LinearCrossEntropy(class_weight=class_weight, label_smoothing=0.2, ignore_index=-100)
    value, grads = loss.value_and_grad(hidden, weight, labels, bias=bias)
    assert_close(value, expected.item())
    for grad, leaf in zip(grads, leaves, strict=True):
        assert_close(grad, leaf.grad.numpy())


@pytest.mark.parametrize(
    ("hold", "dtype"),
    [
        (lambda x: x.astype("f4"), "f4"),
        (lambda x: x.astype("f2"), "f4"),
        (lambda x: x.astype(ml_dtypes.bfloat16), "f4"),
        (lambda x: x.astype(">f8"), "f8"),
        (np.asfortranarray, "f8"),
        (lambda x: x.repeat(2, axis=-1)[..., ::2], "f8"),
        (np.ndarray.tolist, "f8"),
    ],
)
def test_arrays_as_users_hold_them(small_tiles, hold, dtype, monkeypatch):
    monkeypatch.setattr(class_blocks, "WIDEST", 4096)
    # These are exact in every type, and enough classes for several blocks of the weight.
    hidden, weight = (np.random.default_rng(1).integers(-4, 5, (n, 64)) / 8 for n in (6, 17_000))
    labels = np.arange(6) * 3333
    log_p = special.log_softmax(hidden @ weight.T, axis=1)
    g = (np.exp(log_p) - (np.arange(17_000) == labels[:, None])) / 6
    loss = fl.LinearCrossEntropy()
    value, (d_hidden, d_weight, d_bias) = loss.value_and_grad(hold(hidden), hold(weight), labels)
    assert (d_hidden.dtype, d_weight.dtype, d_bias) == (dtype, dtype, None)
    tolerance = 32 * np.finfo(dtype).eps
    assert_close(value, -log_p[np.arange(6), labels].mean(), tolerance)
    assert_close(loss(hold(hidden), hold(weight), labels), value, tolerance)
    assert_close(d_hidden, g @ weight, tolerance)
    assert_close(d_weight, g.T @ hidden, tolerance)


@pytest.mark.parametrize("size", [1e-50, 1e40])
def test_a_float32_mean_is_the_same_at_any_scale_of_weights(size):
    loss, call = fl.LinearCrossEntropy(), (HIDDEN.astype("f4"), WEIGHT.astype("f4"), LABELS)
    value, grads = loss.value_and_grad(*call, sample_weight=[size, 2 * size, 0])
    expected, expected_grads = loss.value_and_grad(*call, sample_weight=[1, 2, 0])
    assert_close(value, expected, 1e-6)
    assert_close(grads[1], expected_grads[1], 1e-6)


def test_a_lone_row():
    loss = fl.LinearCrossEntropy()
    value, (d_hidden, _, _) = loss.value_and_grad(HIDDEN[0, 0], WEIGHT, 3, reduction="none")
    expected, (d_rows, _, _) = loss.value_and_grad(HIDDEN[0, :1], WEIGHT, [3])
    assert_close(value, expected)
    assert_close(d_hidden, d_rows[0])


def test_ignored_rows_may_hold_rubbish():
    loss, kept = fl.LinearCrossEntropy(ignore_index=-100), PADDED >= 0
    hidden = np.where(kept[..., None], HIDDEN, np.nan)
    value, (d_hidden, d_weight, _) = loss.value_and_grad(hidden, WEIGHT, PADDED)
    expected, (d_kept, d_expected, _) = loss.value_and_grad(HIDDEN[kept], WEIGHT, PADDED[kept])
    assert_close(value, expected)
    assert_close(d_hidden[kept], d_kept)
    assert_close(d_weight, d_expected)
    assert not d_hidden[~kept].any()
    assert np.isnan(loss(hidden, WEIGHT, LABELS))


@pytest.mark.parametrize("rows", [0, 3])
def test_nothing_counts(rows):
    loss, call = fl.LinearCrossEntropy(ignore_index=-100), (HIDDEN[:rows], WEIGHT, -100)
    value, grads = loss.value_and_grad(*call, bias=BIAS)
    assert np.isnan(value)
    assert not any(grad.any() for grad in grads)
    assert loss(*call, reduction="sum") == 0


def test_a_bias_of_minus_infinity_masks_a_class():
    loss = fl.LinearCrossEntropy()
    bias = np.r_[np.zeros(10), -np.inf]
    value, (d_hidden, _, _) = loss.value_and_grad(HIDDEN, WEIGHT, LABELS % 10, bias=bias)
    expected, (d_expected, _, _) = loss.value_and_grad(HIDDEN, WEIGHT[:10], LABELS % 10)
    assert_close(value, expected)
    assert_close(d_hidden, d_expected)


def test_the_logits_are_never_held():
    hidden, weight = np.ones((1000, 4), "f4"), np.ones((128_000, 4), "f4")
    tracemalloc.start()
    value, (d_hidden, d_weight, _) = fl.LinearCrossEntropy().value_and_grad(hidden, weight, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert value == pytest.approx(np.log(128_000))
    assert peak - d_hidden.nbytes - d_weight.nbytes < 128 << 20


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weight": WEIGHT.T}, r"weight\.T"),
        ({"weight": WEIGHT[0]}, "weight"),
        ({"weight": WEIGHT[:1], "target": 0}, "logistic"),
        ({"hidden": 1.0}, "hidden"),
        ({"bias": BIAS[1:]}, "bias has shape"),
        ({"target": LABELS.T}, "target has shape"),
        ({"target": np.r_[LABELS[:2], [[0, 0, 0, 11, 0, 0, 0]]]}, r"target\[2, 3\] is 11"),
        ({"target": PADDED}, "ignore_index"),
        ({"sample_weight": [1, -1, 1]}, r"sample_weight\[1\]"),
        ({"reduction": "average"}, "reduction"),
        ({"temperature": 0}, "temperature"),
        ({"class_weight": [1, 2]}, "class_weight"),
    ],
)
def test_bad_input_is_named(small_tiles, changes, message):
    with pytest.raises(ValueError, match=message):
        fl.linear_cross_entropy(**{"hidden": HIDDEN, "weight": WEIGHT, "target": LABELS, **changes})


def test_is_an_immutable_value():
    loss = fl.LinearCrossEntropy(**OPTIONS)
    copy = pickle.loads(pickle.dumps(loss))
    assert copy == loss != fl.LinearCrossEntropy()
    assert hash(copy) == hash(loss)
    assert copy(HIDDEN, WEIGHT, LABELS) == loss(HIDDEN, WEIGHT, LABELS)
    with pytest.raises(AttributeError):
        loss.temperature = 2.0


def test_ignore_index_is_not_rounded_to_the_labels_type():
    value = fl.linear_cross_entropy(
        [[0]], np.zeros((2050, 1)), np.float16([2048]), ignore_index=2049
    )
    assert value == pytest.approx(np.log(2050))


def test_a_frozen_weight_gets_no_gradient():
    loss, call = fl.LinearCrossEntropy(), (HIDDEN, WEIGHT, LABELS)
    _, (d_hidden, d_weight, d_bias) = loss.value_and_grad(*call, bias=BIAS, frozen_weight=True)
    _, expected = loss.value_and_grad(*call, bias=BIAS)
    assert d_weight is None
    assert_close(d_hidden, expected[0])
    assert_close(d_bias, expected[2])


@pytest.mark.parametrize("on_dask", [False, True])
@pytest.mark.parametrize(
    ("target", "options"),
    [(PADDED, {"ignore_index": -100}), (LABELS, OPTIONS), (LABELS, CAPPED), (SOFT, CAPPED)],
)
def test_bound_loss_evaluates_as_its_logits(small_tiles, target, options, on_dask):
    hidden = pytest.importorskip("dask.array").from_array(HIDDEN, (2, 4, 3)) if on_dask else HIDDEN
    bound = pickle.loads(pickle.dumps(fl.LinearCrossEntropy(**options).bind(WEIGHT, BIAS)))
    plain, logits = fl.SoftmaxCrossEntropy(**options), HIDDEN @ WEIGHT.T + BIAS
    for tool, more in [
        (fl.evaluate, ()),
        (fl.evaluate_by, (np.arange(7)[None] % 2,)),
        (fl.worst, (3,)),
        (fl.calibration, ()),
    ]:
        found = tool(bound, hidden, target, *more, sample_weight=[2, 0, 1])
        expected = tool(plain, logits, target, *more, sample_weight=[2, 0, 1])
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(np.array(ours, float), np.array(theirs, float), rtol=1e-12)
    found = fl.compare(bound, hidden, 2 * hidden, target)
    expected = fl.compare(plain, logits, 2 * logits - BIAS, target)
    assert found[2:] == pytest.approx(expected[2:], rel=1e-12)
    assert_close(bound.inverse_link(HIDDEN), plain.inverse_link(logits))


@pytest.mark.parametrize("options", [{}, CAPPED, {"class_weight": np.arange(11) % 2}])
@pytest.mark.parametrize(
    "logits",
    [
        np.zeros(11),  # ties, within a block and between blocks
        np.eye(11)[5] * 60,
        np.r_[np.zeros(4), np.full(7, -np.inf)],
        np.r_[np.inf, np.zeros(8), np.inf, np.inf],
        np.r_[np.zeros(10), np.nan],
        np.full(11, -np.inf),
    ],
)
def test_blocks_of_classes_keep_ties_tails_and_limits(small_tiles, logits, options):
    bound, labels = fl.LinearCrossEntropy(**options).bind(np.zeros((11, 1)), logits), np.arange(11)
    found = bound.per_sample(np.ones((11, 1)), labels)
    expected = bound.on_logits.per_sample(np.tile(logits, (11, 1)), labels)
    np.testing.assert_allclose(found.loss, expected.loss, rtol=1e-13)
    np.testing.assert_array_equal(found.hit, expected.hit)


@pytest.mark.parametrize("options", [{}, {"label_smoothing": 0.1}])
def test_evaluation_holds_no_logits(options):
    bound = fl.LinearCrossEntropy(**options).bind(np.ones((50_000, 2), "f4"))
    tracemalloc.start()
    result = fl.evaluate(bound, np.ones((1000, 2), "f4"), np.arange(1000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.mean == pytest.approx(np.log(50_000))
    assert peak < 40 << 20


def test_bound_losses_are_equal_if_their_layers_are():
    loss = fl.LinearCrossEntropy()
    bound, same = loss.bind(WEIGHT, BIAS), loss.bind(np.asfortranarray(WEIGHT), BIAS.tolist())
    assert bound == same
    assert hash(bound) == hash(same)
    assert bound != loss.bind(WEIGHT)
    assert bound != loss.bind(WEIGHT[::-1], BIAS)
    assert bound != fl.LinearCrossEntropy(temperature=2).bind(WEIGHT, BIAS)
    assert bound != bound.on_logits


def test_bound_loss_refuses_what_needs_logits():
    bound = fl.LinearCrossEntropy().bind(WEIGHT)
    with pytest.raises(TypeError, match="SoftmaxCrossEntropy"):
        bound.value_grad_hess(HIDDEN, LABELS)
    with pytest.raises(TypeError, match="SoftmaxCrossEntropy"):
        bound.best_constant(LABELS)
    with pytest.raises(ValueError, match=r"hidden has shape \(3, 7, 11\)"):
        fl.evaluate(bound, HIDDEN @ WEIGHT.T, LABELS)
