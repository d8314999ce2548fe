"""`module(loss)` under autograd, and what the bridge to it costs in memory and passes."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest

import fusedloss as fl
from fusedloss.losses import BY_NAME

torch = pytest.importorskip("torch")

from torch.utils.checkpoint import checkpoint  # noqa: E402

from fusedloss.integrations.torch import cross_entropy, module  # noqa: E402


def sample(loss, rows=4, columns=3):
    torch.manual_seed(0)
    prediction = torch.randn(rows, loss.columns or columns, dtype=torch.float64)
    if loss.takes in ("probabilities", "values"):
        prediction = prediction.softmax(-1)
    if "labels" in loss.targets:
        target = torch.randint(columns, (rows,))
    elif loss.takes in ("values", "log_means"):
        shape = prediction.shape if loss.class_axis is None else (rows,)
        target = torch.rand(shape, dtype=torch.float64)
    else:
        target = torch.randint(2, prediction.shape).double()
    return prediction.requires_grad_(), target


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("name", BY_NAME)
def test_every_loss_passes_gradcheck(name, reduction):
    loss = BY_NAME[name]()
    prediction, target = sample(loss)
    weight = torch.tensor([2.0, 0.0, 0.5, 1.0])
    criterion = module(loss, reduction)
    expected = loss(prediction.detach(), target, sample_weight=weight, reduction=reduction)
    np.testing.assert_allclose(criterion(prediction, target, weight).detach(), expected, 1e-14)
    assert torch.autograd.gradcheck(
        lambda x: criterion(x, target, weight), prediction, check_batched_grad=True
    )


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize(
    ("loss", "shape", "target"),
    [
        (fl.SoftmaxFocal(axis=0), (3, 2), [2, 0]),
        (fl.SoftmaxFocal(axis=-2), (1, 3, 2), np.array([[2, 0]])[:, ::-1]),
        (fl.SoftmaxFocal(), (3,), 1),
        (fl.SoftmaxFocal(), (2, 3), [[2], [0]]),
        (fl.LogCosh(), (3, 1), [0.1, 0.2, 0.3]),
        (fl.LogCosh(), (3,), [[0.1], [0.2], [0.3]]),
        (fl.LogCosh(), (3, 2), 0.1),
        (fl.LogCosh(), (), 0.1),
        (fl.Pinball(quantile=[0.1, 0.9]), (3, 2), [0.1, 0.2, 0.3]),
        (fl.Pinball(quantile=[0.1, 0.9]), (2, 2), [[0.1], [0.2]]),
        (fl.Pinball(quantile=[0.9]), (3, 1), [0.1, 0.2, 0.3]),
    ],
)
def test_shapes_and_targets_that_are_not_tensors(loss, shape, target, reduction):
    torch.manual_seed(0)
    prediction = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    criterion = module(loss, reduction)
    assert torch.autograd.gradcheck(lambda x: criterion(x, target), prediction)
    by_operator = torch.func.vjp(lambda x: criterion(x, target), prediction)[0]
    torch.testing.assert_close(by_operator, criterion(prediction, target), rtol=0, atol=0)


def test_targets_are_read_as_the_loss_reads_them():
    criterion, prediction = module(fl.MSE()), torch.tensor([[1.0, 2.0]])
    assert criterion(prediction, np.array([[1.0, 6.0]], ">f8")) == 8
    assert criterion(prediction, [[None, 6.0]], [[0, 1]]) == 16
    with pytest.raises(ValueError, match=r"target\[0, 1\] is masked"):
        criterion(prediction, np.ma.masked_equal([[1.0, -999.0]], -999))
    with pytest.raises(TypeError, match=r"target\[0, 0\] is the text 'cat'"):
        criterion(prediction, [["cat", "dog"]])


@pytest.mark.parametrize("reduction", ["sum", "none"])
def test_empty_batch(reduction):
    prediction = torch.empty(0, 3, requires_grad=True)
    value = module(fl.SoftmaxFocal(), reduction)(prediction, torch.empty(0, dtype=torch.long))
    value.sum().backward()
    assert value.sum() == 0
    assert prediction.grad.shape == (0, 3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_give_a_float32_value(dtype):
    prediction = torch.full((4,), 512.0, dtype=dtype, requires_grad=True)
    value = module(fl.MSE())(prediction, 0.0)
    value.backward()
    torch.testing.assert_close(value, torch.tensor(512.0**2))
    torch.testing.assert_close(prediction.grad, torch.full_like(prediction, 256.0))


def test_second_derivative_is_refused():
    loss = fl.SoftmaxFocal()
    prediction, target = sample(loss)
    criterion = module(loss)
    # The cubic keeps the gradient in the graph, where a dropped term would pass unnoticed.
    total = criterion(prediction, target) + (prediction**3).sum()
    (grad,) = torch.autograd.grad(total, prediction, create_graph=True)
    expected = loss.value_and_grad(prediction.detach(), target)[1]
    np.testing.assert_allclose((grad - 3 * prediction**2).detach(), expected, atol=1e-14)
    for attempt in [
        lambda: grad.sum().backward(),
        lambda: torch.autograd.functional.hessian(lambda x: criterion(x, target), prediction),
        lambda: torch.func.jacrev(torch.func.grad(criterion))(prediction, target),
    ]:
        with pytest.raises(NotImplementedError, match="second derivative"):
            attempt()


def test_forward_mode_is_refused():
    prediction, target = sample(fl.Huber())
    with pytest.raises(NotImplementedError, match="jvp"):
        torch.func.hessian(module(fl.Huber()))(prediction, target)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        module(fl.Huber())(torch.autograd.forward_ad.make_dual(target, target), target)


def test_torch_func():
    loss = fl.SoftmaxFocal()
    prediction, target = sample(loss)
    losses, grad = loss.value_and_grad(prediction.detach(), target, reduction="none")
    prediction = prediction.detach()
    for result, expected in [
        (torch.func.grad(module(loss, "sum"))(prediction, target), grad),
        (torch.vmap(module(loss), in_dims=(1, 0))(prediction.T, target), losses),
        (torch.vmap(torch.func.grad(module(loss)))(prediction, target), grad),
        (torch.func.jacrev(module(loss, "none"))(prediction, target).sum(0), grad),
    ]:
        np.testing.assert_allclose(result, expected, rtol=1e-13)


@pytest.mark.parametrize("backward_inside", [False, True])
def test_inside_a_compiled_step(backward_inside):
    loss = fl.SoftmaxFocal()
    prediction, target = sample(loss)
    criterion = module(loss)

    @torch.compile(backend="aot_eager")
    def step(x, y):
        value = 3 * criterion(2 * x, y)
        if backward_inside:
            value.backward()
        return value

    for labels in [target, target.flip(0)]:
        prediction.grad = None
        value = step(prediction, labels)
        if not backward_inside:
            value.backward()
        expected, grad = loss.value_and_grad(2 * prediction.detach(), labels)
        assert value.item() == pytest.approx(3 * expected, rel=1e-14)
        np.testing.assert_allclose(prediction.grad, 6 * grad, rtol=1e-14)


def test_errors_name_the_cause():
    prediction, target = sample(fl.SoftmaxFocal())
    with pytest.raises(TypeError, match="loss object"):
        module(fl.huber)
    with pytest.raises(ValueError, match="reduction"):
        module(fl.Huber(), "batchmean")
    with pytest.raises(TypeError, match="prediction is on meta"):
        module(fl.Huber())(prediction.to("meta"), 0.0)
    with pytest.raises(ValueError, match=r"target\.detach"):
        module(fl.SoftmaxKL())(prediction, prediction)
    with pytest.raises(ValueError, match="ignore_index"):
        module(fl.SoftmaxFocal())(prediction, torch.full_like(target, -100))
    with torch.no_grad():
        assert module(fl.MSE())(prediction, prediction) == 0


def test_copies_and_pickles():
    criterion = module(fl.Huber(delta=2.0), "sum")
    for twin in [copy.deepcopy(criterion), pickle.loads(pickle.dumps(criterion))]:
        assert twin(torch.tensor([3.0]), 0.0) == 4
        assert "delta=2.0" in repr(twin)


@pytest.fixture
def numpy_memory():
    """Traces NumPy's allocations; PyTorch's are seen by its profiler instead."""
    tracemalloc.start()
    yield tracemalloc.get_traced_memory
    tracemalloc.stop()


@pytest.mark.parametrize("function", [cross_entropy, module(fl.SoftmaxCrossEntropy())])
def test_one_gradient_buffer_and_no_pass_over_it(function, numpy_memory):
    logits, labels = sample(fl.SoftmaxCrossEntropy(), 1000, 500)
    with torch.profiler.profile(profile_memory=True) as profile:
        function(logits, labels).backward()
    events = profile.events()
    assert max(event.cpu_memory_usage for event in events) < logits.nbytes / 100
    assert not [event.name for event in events if event.name.startswith("aten::mul")]

    logits.grad = None
    tracemalloc.reset_peak()
    before = numpy_memory()[0]
    function(logits, labels).backward()
    assert 0.99 < (numpy_memory()[1] - before) / logits.nbytes < 1.2


def test_checkpointing_keeps_no_gradient(numpy_memory):
    logits, labels = sample(fl.SoftmaxCrossEntropy(), 1000, 500)
    tracemalloc.stop()
    checkpoint(torch.sin, logits, use_reentrant=False)  # its first call imports a great deal
    tracemalloc.start()
    value = checkpoint(lambda x: cross_entropy(2 * x, labels), logits, use_reentrant=False)
    assert numpy_memory()[0] < logits.nbytes / 10
    expected = torch.nn.functional.cross_entropy(2 * logits, labels)
    torch.testing.assert_close(
        torch.autograd.grad(value, logits),
        torch.autograd.grad(expected, logits),
        rtol=1e-12,
        atol=0,
    )
