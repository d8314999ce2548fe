"""The linear cross-entropy under PyTorch: the drop-in, its class, and `module`."""

import inspect
import itertools
import tracemalloc

import pytest

import fusedloss as fl
from fusedloss.linear import tiling

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from fusedloss.integrations import torch as fused  # noqa: E402
from fusedloss.integrations.torch import _dispatch, _layer  # noqa: E402

BOTH = fused.linear_cross_entropy, F.linear_cross_entropy
REDUCTIONS = ["mean", "sum", "none"]


@pytest.fixture(autouse=True)
def _several_tiles_and_blocks(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(_dispatch, "FEW_LOGITS", 0)
    monkeypatch.setattr(tiling, "TILE_ROWS", 4)
    monkeypatch.setattr(_layer, "BLOCK_ELEMENTS", 0)
    monkeypatch.setattr(_layer, "FEWEST_CLASSES", 5)


def layer(dtype=torch.float64, rows=(9,)):
    leaves = [torch.randn(shape).to(dtype).requires_grad_() for shape in [(*rows, 3), (11, 3), 11]]
    return leaves, torch.randint(11, rows)


def outcome(function, leaves, target, **options):
    """The value, and the gradients under an uneven upstream gradient."""
    value = function(*leaves[:2], target, linear_bias=leaves[2], **options)
    upstream = torch.linspace(-2, 1, value.numel()).reshape(value.shape).to(value.dtype)
    wanted = [leaf for leaf in leaves if leaf is not None and leaf.requires_grad]
    return value, *torch.autograd.grad(value, wanted, upstream)


def close(ours, theirs, tolerance=1e-13):
    for mine, other in zip(ours, theirs, strict=True):
        assert mine.shape == other.shape
        assert (mine - other).abs().max() <= tolerance * other.abs().max()


def check(leaves, target, *, kernels=True, **options):
    ours, theirs = (outcome(function, leaves, target, **options) for function in BOTH)
    close(ours, theirs)
    assert ("Fused" in ours[0].grad_fn.name()) == kernels


def test_signature_is_the_original():
    ours, theirs = (
        [(p.name, p.default, p.kind) for p in inspect.signature(function).parameters.values()]
        for function in BOTH
    )
    assert ours == theirs


@pytest.mark.parametrize("few_logits", [0, 100])
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_options(reduction, few_logits, monkeypatch):
    monkeypatch.setattr(_dispatch, "FEW_LOGITS", few_logits)
    leaves, labels = layer()
    soft = torch.randn(9, 11).double().softmax(1)
    for weight, smoothing in itertools.product([None, torch.rand(11).double()], [0.0, 0.2]):
        options = {"weight": weight, "label_smoothing": smoothing, "reduction": reduction}
        check(leaves, labels.where(labels > 3, -100), **options)
        check(leaves, labels, ignore_index=int(labels[0]), **options)
        check(leaves, soft, **options)
        check([leaves[0][0], leaves[1], None], labels[0], **options)
        check([leaves[0][0], leaves[1], None], soft[0], **options)
    check(leaves, labels, reduction=reduction, options=nn.LinearCrossEntropyOptions())


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_frozen_inputs_get_no_gradient(reduction):
    leaves, labels = layer()
    for learning in list(itertools.product([True, False], repeat=3))[:-1]:
        check(list(map(torch.Tensor.requires_grad_, leaves, learning)), labels, reduction=reduction)


def test_neither_the_logits_nor_a_frozen_weights_gradient_are_held(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(tiling, "TILE_ROWS", 4)
    hidden, weight = torch.randn(64, 64, requires_grad=True), torch.randn(20_000, 64)
    tracemalloc.start()
    fused.linear_cross_entropy(hidden, weight, torch.arange(64)).backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 4 * 20_000 * 4 < peak < weight.nbytes / 4  # which the logits would take too


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("rows", [1, 9])
def test_products_by_convolution(rows, transposed, monkeypatch):
    monkeypatch.setattr(_layer, "LARGE", 0)
    leaves, labels = layer(torch.float32, (rows,))
    if transposed:
        leaves[:2] = (leaf.T.contiguous().T for leaf in leaves[:2])
    exact = outcome(F.linear_cross_entropy, [leaf.double() for leaf in leaves], labels)
    close(outcome(fused.linear_cross_entropy, leaves, labels), exact, 2e-6)
    with torch.autocast("cpu"):  # which `module` does not follow
        value = fused.module(fl.LinearCrossEntropy())(*leaves[:2], labels, bias=leaves[2])
    close([value], exact[:1], 2e-6)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_types(dtype, autocast, reduction):
    leaves, labels = layer(torch.float32 if autocast else dtype)
    with torch.autocast("cpu", dtype, enabled=autocast):
        ours, theirs = (outcome(f, leaves, labels, reduction=reduction) for f in BOTH)
    assert "Fused" in ours[0].grad_fn.name()
    assert [each.dtype for each in ours] == [each.dtype for each in theirs]
    exact = outcome(BOTH[1], [leaf.double() for leaf in leaves], labels, reduction=reduction)
    close(ours, exact, 3 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("few_logits", [0, 1000])
def test_other_input_and_errors_are_pytorchs(few_logits, monkeypatch):
    monkeypatch.setattr(_dispatch, "FEW_LOGITS", few_logits)
    (hidden, weight, bias), labels = layer()
    check([hidden, torch.randn(11, 2, 3).double(), None], labels.repeat(2, 1).T, kernels=False)
    check([hidden, weight, bias], torch.rand(9, 11).double(), kernels=False)
    for leaves, target, options in [
        ([hidden[None], weight, bias], labels[None], {}),
        ([hidden, weight.T, None], labels, {}),
        ([hidden, weight[0], None], labels, {}),
        ([hidden, weight.float(), None], labels, {}),
        ([hidden, weight, bias[:1]], labels, {}),
        ([hidden, weight, bias], labels + 11, {}),
        ([hidden, weight, bias], labels[1:], {}),
        ([hidden, weight, bias], torch.eye(9, 11).double(), {"ignore_index": -1}),
        ([hidden, weight, bias], labels, {"reduction": "max"}),
    ]:
        errors = []
        for function in BOTH:
            with pytest.raises((RuntimeError, ValueError, IndexError)) as error:
                outcome(function, leaves, target, **options)
            errors.append((error.type, str(error.value)))
        assert errors[0] == errors[1]


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_first_and_second_derivatives(reduction):
    leaves, labels = layer(rows=(2,))

    def loss(hidden, weight, bias):
        return BOTH[0](hidden, weight, labels, linear_bias=bias, reduction=reduction)

    modes = {"check_batched_grad": True, "check_forward_ad": True}
    assert torch.autograd.gradcheck(loss, leaves, fast_mode=True, **modes)
    assert torch.autograd.gradgradcheck(loss, leaves, fast_mode=True)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_module_is_the_loss_of_the_logits(reduction):
    leaves, labels = layer(rows=(2, 5))
    options = {"ignore_index": int(labels[0, 0]), "temperature": 2.0, "softcap": 3.0, "z_loss": 0.1}
    criterion = fused.module(fl.LinearCrossEntropy(**options), reduction)
    on_logits = fused.module(fl.SoftmaxCrossEntropy(**options), reduction)

    def ours(hidden, weight, target, linear_bias):
        return criterion(hidden, weight, target, bias=linear_bias, sample_weight=[2, 0.5])

    def plain(hidden, weight, target, linear_bias):
        return on_logits(F.linear(hidden, weight, linear_bias), target, [2, 0.5])

    expected = outcome(plain, leaves, labels)
    close(outcome(ours, leaves, labels), expected)
    close(
        outcome(torch.compile(ours, fullgraph=True, backend="aot_eager"), leaves, labels), expected
    )
    assert torch.autograd.gradcheck(
        lambda h, w, b: ours(h, w, labels, b), leaves, fast_mode=True, check_batched_grad=True
    )
    by_func = torch.func.grad(lambda h, w, b: ours(h, w, labels, b).sum(), (0, 1, 2))(*leaves)
    close(by_func, torch.autograd.grad(plain(*leaves[:2], labels, leaves[2]).sum(), leaves))


def test_a_small_language_model_trains_as_with_pytorch(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(_dispatch, "FEW_LOGITS", 0)
    monkeypatch.setattr(tiling, "TILE_ROWS", 200)
    text = torch.tensor(list(inspect.getdoc(fl.LinearCrossEntropy).encode("ascii", "ignore")))
    context, labels = text.unfold(0, 3, 1)[:-1], text[3:]
    labels = labels.where(labels != ord("\n"), -100)

    def train(kind):
        torch.manual_seed(0)
        body = nn.Sequential(nn.Embedding(128, 8), nn.Flatten(), nn.Linear(24, 32), nn.Tanh())
        head = kind(32, 128, bias=True)
        optimizer = torch.optim.Adam([*body.parameters(), *head.parameters()], lr=0.02)
        history = []
        for _ in range(60):
            optimizer.zero_grad()
            loss = head(body(context), labels)
            loss.backward()
            optimizer.step()
            history.append(loss.item())
        return head, loss, history

    head, loss, history = train(fused.LinearCrossEntropyLoss)
    their_head, _, their_history = train(nn.LinearCrossEntropyLoss)
    assert isinstance(head, nn.LinearCrossEntropyLoss)
    assert "Fused" in loss.grad_fn.name()
    assert history[-1] < history[0] / 4
    assert history == pytest.approx(their_history, rel=1e-4)
    torch.testing.assert_close(head.state_dict(), their_head.state_dict(), rtol=0, atol=1e-3)
