"""A call needs at most 32 MiB beyond its outputs, however its input is laid out."""

import tracemalloc

import numpy as np
import pytest

import fusedloss as fl

LIMIT = 32 * 2**20
SHAPE = (4, 10_001, 1000)  # so many elements that even a mask of bytes would pass the limit


def scratch(call, *arguments, **keywords):
    """The most memory that a call held at once, less the arrays it returned."""
    tracemalloc.start()
    try:
        results = call(*arguments, **keywords)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    outputs = results if isinstance(results, tuple) else [results]
    return peak - sum(x.nbytes for x in outputs if isinstance(x, np.ndarray))


def repeated(value, dtype, shape=SHAPE):
    """A large array that takes no memory of its own."""
    return np.broadcast_to(np.full(shape[-1], value, dtype), shape)


@pytest.fixture(scope="module")
def shifted_logits(tmp_path_factory):
    path = tmp_path_factory.mktemp("memory") / "logits.npy"
    np.lib.format.open_memmap(path, "w+", np.float16, SHAPE).flush()
    return np.load(path, mmap_mode="r")[:, :-1]


def test_the_measure_sees_a_temporary():
    assert scratch(lambda x: (x > 0).any(), repeated(1, np.float16)) > LIMIT


def test_a_shifted_float16_memory_map(shifted_logits):
    labels = np.zeros(SHAPE[:2], np.int32)[:, 1:]
    loss = fl.SoftmaxCrossEntropy(ignore_index=-100)
    assert scratch(loss, shifted_logits, labels) < LIMIT
    assert scratch(loss.value_and_grad, shifted_logits, labels) < LIMIT
    assert scratch(fl.softmax_kl, shifted_logits, shifted_logits) < LIMIT
    assert scratch(fl.accuracy, shifted_logits, labels, top_k=5) < LIMIT


@pytest.mark.parametrize("function", [fl.logsumexp, fl.softmax, fl.log_softmax])
def test_row_functions(function, shifted_logits):
    assert scratch(function, shifted_logits, axis=1) < LIMIT


@pytest.mark.parametrize(
    ("prediction", "target"), [("f2", "?"), (">f4", "i8"), ("f4", "f8"), ("u1", "u1")]
)
def test_elementwise_conversions(prediction, target):
    z, y = repeated(1, prediction), repeated(1, target)
    assert scratch(fl.mse, z, y) < LIMIT
    assert scratch(fl.hinge, z, y, sample_weight=repeated(2, target)) < LIMIT


def test_weights_that_repeat_and_a_scalar_target():
    assert scratch(fl.mae, repeated(1, "f4"), 0, sample_weight=np.ones(SHAPE[:2])) < LIMIT


def test_many_narrow_rows_with_converted_labels_and_weights():
    rows = (4500, 1000)  # their labels or weights in eight bytes would pass the limit
    z, labels = np.broadcast_to(np.float16([0, 1]), (*rows, 2)), repeated(1, "u1", rows)
    loss = fl.SoftmaxCrossEntropy(class_weight=[1, 2], ignore_index=255)
    assert scratch(loss, z, labels, sample_weight=repeated(1, "f2", rows)) < LIMIT


def test_distributions():
    p = repeated(0.001, np.float16)
    assert scratch(fl.brier, p, p) < LIMIT
    assert scratch(fl.probability.entropy, p) < LIMIT
    assert scratch(fl.probability.kl_divergence, p, p) < LIMIT


def test_one_enormous_row():
    row = np.broadcast_to(np.float16(0), (1, 12_000_000))
    assert scratch(fl.softmax_cross_entropy, row, [3]) < LIMIT


def test_a_gradient_in_place_allocates_nothing_large():
    z, labels = np.zeros((10_000, 1000), np.float32), np.zeros(10_000, int)
    loss = fl.SoftmaxCrossEntropy()
    assert scratch(lambda: loss.value_and_grad(z, labels, grad_out=z)[0]) < LIMIT


def test_finding_a_bad_value_to_report():
    def refused():
        with pytest.raises(ValueError, match="target"):
            fl.logistic(repeated(0, "f4"), repeated(2, "f2"))

    assert scratch(refused) < LIMIT
