"""The same bits on any number and kind of threads, and calls from many of Python's."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from catalogue import every_float, every_loss
from inputs import fortran, ordinary, strided
from teams import every_kind, using_threads

import fusedloss as fl

TEAMS = [(2, "openmp"), (3, "pool"), (7, "openmp")]


def bits(results):
    return [np.asarray(result).tobytes() for result in results]


def assert_same_bits_on_any_count(call, *arguments):
    with using_threads(1):
        expected = bits(call(*arguments))
    for team in TEAMS:
        with using_threads(*team):
            pairs = enumerate(zip(bits(call(*arguments)), expected, strict=True))
        differing = [position for position, (found, wanted) in pairs if found != wanted]
        assert not differing, f"on {team}"


def every_kind_of_call(loss, z, y, weight):
    """Fresh outputs, a weighted mean in place, and a tally."""
    own = z.copy(order="K")
    return [
        loss(z, y),
        *loss.value_grad_hess(z, y, reduction="none"),
        *loss.value_and_grad(own, y, sample_weight=weight, grad_out=own),
        *loss.tally(z, y, weight),
    ]


def some_zero_weights(count):
    return np.resize([0.7, 0, 1.9], count)


# ---- The same bits ----


@every_loss(lambda case: not case.has_rows)
@every_float
def test_elementwise_bits(case, dtype):
    z, y = ordinary(case, (240_011,), dtype, soft=True)
    weight = some_zero_weights(len(z))
    assert_same_bits_on_any_count(every_kind_of_call, case.loss(), z, y, weight)


# Threads share a row when there are too few to go round, as in the last two.
ROWS = {"narrow": (24_007, 10), "wide": (241, 1003), "three": (3, 100_003), "one": (1, 250_007)}


@every_loss(lambda case: case.has_rows)
@pytest.mark.parametrize("shape", ROWS.values(), ids=ROWS)
def test_row_bits(case, shape):
    weight = some_zero_weights(shape[0])
    for dtype, soft, layout in [(np.float32, False, np.copy), (np.float64, True, fortran)]:
        z, y = map(layout, ordinary(case, shape, dtype, soft=soft))
        assert_same_bits_on_any_count(every_kind_of_call, case.loss(), z, y, weight)


@pytest.mark.parametrize("shape", [(2, 130_001), (40, 6007)], ids=["shared", "across"])
@pytest.mark.parametrize("layout", [np.copy, fortran, strided])
@every_float
def test_cross_entropy_bits_with_every_option(shape, layout, dtype, isa):
    rng = np.random.default_rng(0)
    z, y = layout(rng.normal(0, 3, shape).astype(dtype)), rng.integers(0, shape[1], shape[0])
    y[1::4] = -100
    loss = fl.SoftmaxCrossEntropy(
        class_weight=rng.random(shape[1]), label_smoothing=0.1, temperature=2, ignore_index=-100
    )
    assert_same_bits_on_any_count(every_kind_of_call, loss, z, y, None)


@pytest.mark.parametrize("shape", ROWS.values(), ids=ROWS)
@pytest.mark.parametrize("layout", [np.copy, fortran])
def test_row_function_bits(shape, layout):
    z = layout(np.random.default_rng(0).normal(size=shape).astype(np.float32))
    p, labels = fl.softmax(z), z.argmax(-1) // 2 * 2

    def call():
        results = [function(z) for function in (fl.logsumexp, fl.softmax, fl.log_softmax)]
        return [*results, fl.probability.entropy(p), fl.accuracy(z, labels, top_k=2)]

    assert_same_bits_on_any_count(call)


@pytest.mark.parametrize("team", [(1, None), *TEAMS], ids=str)
@pytest.mark.parametrize("shape", [ROWS["narrow"], ROWS["three"]], ids=["narrow", "three"])
def test_the_first_bad_value_is_the_one_reported(team, shape):
    z, first = np.zeros(shape, np.float32), shape[0] // 2
    p = np.full(shape, 1 / shape[1])
    p[first:, -1] = -1
    with using_threads(*team), pytest.raises(ValueError, match=rf"target\[{first}, "):
        fl.SoftmaxCrossEntropy().value_and_grad(z, p, grad_out=z)
    assert not z.any()


# ---- Python's threads ----


@every_kind
def test_sixteen_threads_share_one_loss(kind):
    loss = fl.SoftmaxCrossEntropy(class_weight=np.linspace(1, 2, 100), label_smoothing=0.1)
    rng, start = np.random.default_rng(0), threading.Barrier(16)
    batches = [
        (rng.normal(size=(rows, 100)).astype(dtype), rng.integers(0, 100, rows))
        for rows in (1, 50, 200, 700, 900, 1100, 1500, 2000)
        for dtype in (np.float32, np.float64)
    ]
    expected = [bits(loss.value_and_grad(*batch)) for batch in batches]

    def agrees(batch, wanted):
        start.wait()
        for _ in range(20):
            with pytest.raises(ValueError, match="target"):
                loss(batch[0], batch[1] + 100)
            if bits(loss.value_and_grad(*batch)) != wanted:
                return False
        return True

    with using_threads(3, kind), ThreadPoolExecutor(16) as pool:
        assert all(pool.map(agrees, batches, expected))


def test_a_large_call_lets_other_threads_run():
    z, go, ran = np.zeros(10**6), threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that only a release of the GIL lets the other thread in
    try:
        go.set()
        assert any(fl.log_cosh(z, z) == 0 and ran for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        other.join()
