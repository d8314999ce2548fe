"""The drop-ins against torch.nn.functional: results, errors, and who did the work."""

import inspect
import itertools
import pickle
import warnings

import pytest

torch = pytest.importorskip("torch")

from torch.nn import functional as F  # noqa: E402

from fusedloss.integrations import torch as fused  # noqa: E402
from fusedloss.integrations.torch import _dispatch  # noqa: E402

REDUCTIONS = ["mean", "sum", "none"]
DISTANCES = ["mse_loss", "l1_loss", "huber_loss"]
BCE, CE, FOCAL = "binary_cross_entropy_with_logits", "cross_entropy", "sigmoid_focal_loss"
SMOOTH = "smooth_l1_loss"
ALL = [CE, BCE, FOCAL, SMOOTH, *DISTANCES]
HALVES = [torch.float16, torch.bfloat16]


def documented_focal_loss(inputs, targets, alpha=0.25, gamma=2, reduction="none"):
    """α_t·(1 − p_t)^γ times the logistic loss, as torchvision defines it."""
    logistic = F.binary_cross_entropy_with_logits(inputs, targets, reduction="none")
    p_t = torch.lerp(1 - inputs.sigmoid(), inputs.sigmoid(), targets.to(inputs.dtype))
    alpha_t = 1 if alpha == -1 else 1 - alpha + (2 * alpha - 1) * targets
    reduce = {"mean": torch.mean, "sum": torch.sum, "none": torch.clone}[reduction]
    return reduce(alpha_t * (1 - p_t) ** gamma * logistic)


def pair(name):
    return getattr(fused, name), documented_focal_loss if name == FOCAL else getattr(F, name)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _kernels_at_any_size(monkeypatch):
    monkeypatch.setattr(_dispatch, "TINY", 0)


def normal(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=torch.float64).to(dtype)


def uniform(*shape, dtype=torch.float64):
    return torch.rand(shape, dtype=torch.float64).to(dtype)


def sample(name, dtype=torch.float64):
    target = torch.randint(5, (6,)) if name == CE else uniform(6, 5, dtype=dtype)
    return normal(6, 5, dtype=dtype).requires_grad_(), target


def on_kernels(value):
    return "Fused" in value.grad_fn.name()


def close(ours, theirs, tolerance=1e-11):
    scale = float(theirs.detach().nan_to_num(0, 0, 0).abs().max()) if theirs.numel() else 0
    torch.testing.assert_close(
        ours, theirs, rtol=tolerance, atol=tolerance * scale / 100, equal_nan=True
    )


def outcome(function, input, target, options):
    input = input.detach().requires_grad_()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        value = function(input, target, **options)
    upstream = torch.linspace(-2, 1, value.numel()).reshape(value.shape).to(value.dtype)
    (grad,) = torch.autograd.grad(value, input, upstream)
    return value, grad, [str(warning.message) for warning in caught]


def check(name, input, target, *, kernels=True, tolerance=1e-11, **options):
    """The value, the gradient under an uneven upstream gradient, and the warnings agree."""
    ours, theirs = (outcome(function, input, target, options) for function in pair(name))
    close(ours[0], theirs[0], tolerance)
    close(ours[1], theirs[1], tolerance)
    assert ours[2] == theirs[2]
    assert on_kernels(ours[0]) == kernels


@pytest.mark.parametrize("name", ALL)
def test_signature_is_the_original(name):
    ours, theirs = (
        [(p.name, p.default, p.kind) for p in inspect.signature(function).parameters.values()]
        for function in pair(name)
    )
    assert ours == theirs


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("shape", [(4,), (1, 4), (4, 4), (3, 4, 1), (2, 4, 5), (2, 4, 3, 5)])
def test_cross_entropy_options(shape, reduction):
    axis = min(1, len(shape) - 1)
    logits = normal(*shape)
    labels = torch.randint(4, shape[:axis] + shape[axis + 1 :])
    labels.view(-1)[0] = 3
    weights = [None, uniform(4), torch.tensor([0, 0, 1, 2.0]).double()]
    for weight, smoothing in itertools.product(weights, [0.0, 0.2, 1.0]):
        options = {"weight": weight, "label_smoothing": smoothing, "reduction": reduction}
        check(CE, logits, labels, **options)
        check(CE, logits, labels, ignore_index=1, **options)
        check(CE, logits, labels.where(labels != 2, -100), **options)
        check(CE, logits, normal(*shape).softmax(axis), **options)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_binary_cross_entropy_options(reduction):
    logits, soft = normal(3, 3, 3), uniform(3, 3, 3)
    weights = [None, uniform(), uniform(3), uniform(3, 1), uniform(3, 1, 1), uniform(3, 3, 3)]
    for target, weight in itertools.product([soft, soft.round()], weights):
        options = {"weight": weight, "reduction": reduction}
        for pos_weight in [None, 3 * uniform(), 3 * uniform(1)]:
            check(BCE, logits, target, pos_weight=pos_weight, **options)
        for per_class in [uniform(3), uniform(1, 3), uniform(3, 1), uniform(3, 1, 1)]:
            check(BCE, logits, target, pos_weight=per_class, **options)
        check(BCE, logits, target, pos_weight=uniform(3, 3), kernels=False, **options)
    one_column = logits[..., :1], soft[..., :1]
    with pytest.raises(RuntimeError, match="broadcast"):
        fused.binary_cross_entropy_with_logits(*one_column, pos_weight=uniform(3))
    for per_class in [uniform(3), uniform(3, 1)]:

        def halved(x, per_class=per_class):
            options = {"pos_weight": per_class, "reduction": reduction}
            return fused.binary_cross_entropy_with_logits(x, soft, **options).div_(2)

        assert torch.autograd.gradcheck(halved, logits.requires_grad_(), fast_mode=True)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("shape", [(1,), (7,), (7, 1), (2, 3, 4)])
@pytest.mark.parametrize("name", DISTANCES)
def test_distance_options(name, shape, reduction):
    prediction, target = 2 * normal(*shape), normal(*shape)
    options = {"reduction": reduction} | ({"delta": 0.7} if name == "huber_loss" else {})
    check(name, prediction, target, **options)
    check(name, prediction, prediction.clone(), **options)
    check(name, prediction, target, weight=uniform(*shape), **options)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_smooth_l1_options(reduction):
    prediction, target = 2 * normal(6, 5), normal(6, 5)
    for beta in [0, 1e-30, 0.3, 1, 2.5]:
        check(SMOOTH, prediction, target, beta=beta, reduction=reduction)
        check(SMOOTH, prediction, prediction.clone(), beta=beta, reduction=reduction)
        options = {"beta": beta, "reduction": reduction, "tolerance": 1e-5}
        check(SMOOTH, prediction.float(), target.float(), **options)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_tiny_distances_go_straight_to_pytorchs_operator(reduction, monkeypatch):
    monkeypatch.setattr(_dispatch, "TINY", 31)
    for name, options in [
        ("mse_loss", {}),
        ("huber_loss", {"delta": 0.7}),
        (SMOOTH, {"beta": 0.3}),
    ]:
        options["reduction"] = reduction
        check(name, normal(6, 5), normal(6, 5), kernels=False, **options)
        check(name, normal(6, 1), normal(6), kernels=False, **options)  # with its warning
        check(name, normal(31), normal(31), **options)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_focal_options(reduction):
    logits, soft = normal(6, 5), uniform(6, 5)
    for alpha, gamma in itertools.product([-1, 0, 0.25, 1], [0, 0.5, 2, 3.3]):
        options = {"alpha": alpha, "gamma": gamma, "reduction": reduction}
        check(FOCAL, logits, soft, **options)
        check(FOCAL, logits, soft.round(), **options)
        check(FOCAL, logits[0, 0], soft[0, 0], kernels=False, **options)
    with pytest.raises(ValueError, match="alpha"):
        fused.sigmoid_focal_loss(logits, soft, alpha=1.5)
    with pytest.raises(ValueError, match="reduction"):
        fused.sigmoid_focal_loss(logits, soft, reduction="max")


@pytest.mark.parametrize("name", ALL)
def test_layouts(name):
    images = normal(2, 4, 3, 5)
    for input in [
        images.contiguous(memory_format=torch.channels_last),
        images[:, :-1, ::2],
        images.transpose(1, 3),
        images[:1].expand(3, -1, -1, -1),
    ]:
        target = input.argmin(1) if name == CE else uniform(input.shape[-1]).expand_as(input)
        for reduction in REDUCTIONS:
            check(name, input, target, reduction=reduction)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("dtype", [torch.float32, *HALVES])
@pytest.mark.parametrize("name", ALL)
def test_narrow_types_round_the_double_result(name, dtype, reduction):
    ours, theirs = pair(name)
    input, target = sample(name, dtype)
    value, grad, _ = outcome(ours, input, target, {"reduction": reduction})
    wide = target if name == CE else target.double()
    exact = outcome(theirs, input.double(), wide, {"reduction": reduction})
    tolerance = 2e-5 if dtype is torch.float32 else 2 * torch.finfo(dtype).eps
    assert on_kernels(value)
    assert value.dtype == theirs(input, target, reduction=reduction).dtype
    close(value, exact[0].to(dtype), tolerance)
    close(grad, exact[1].to(dtype), tolerance)


def test_loss_scaling_rescues_half_gradients():
    prediction = torch.full((1000,), 1e-5, dtype=torch.float16, requires_grad=True)
    (fused.mse_loss(prediction, torch.zeros_like(prediction)) * 2.0**15).backward()
    close(prediction.grad, (prediction.double() * 2**16 / 1000).half(), 1e-3)


def test_overflow_of_the_sum_is_inf():
    for dtype, large in [(torch.float16, 200.0), (torch.float32, 1e19)]:
        input = torch.full((8,), large, dtype=dtype)
        assert fused.mse_loss(input, torch.zeros_like(input), reduction="sum") == torch.inf


@pytest.mark.parametrize("name", [CE, BCE, SMOOTH, "mse_loss", "l1_loss"])
def test_legacy_arguments(name):
    for size_average, reduce in [(False, None), (None, False), (True, True)]:
        check(name, *sample(name), size_average=size_average, reduce=reduce, kernels=False)
    check(name, *sample(name), reduction="elementwise_mean", kernels=False)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_input_that_only_pytorch_takes(reduction):
    x, labels, y = normal(6, 5), torch.arange(6) % 5, uniform(6, 5)
    cases = [
        (CE, x, y, {}),  # rows that do not sum to 1
        (CE, x, -y, {}),
        (CE, x[:, :1], 0 * labels, {}),  # one class
        (CE, x, labels, {"weight": normal(5) - 1}),
        (CE, x, labels, {"label_smoothing": -0.1}),
        (CE, x, labels.byte(), {}),
        (CE, x[:0], labels[:0], {}),
        (CE, x.float(), x.softmax(1), {}),
        (BCE, x, 3 * y - 1, {}),
        (BCE, x, y.float(), {}),
        (BCE, x, y, {"weight": normal(5) - 1}),
        (BCE, x, y, {"pos_weight": -uniform(1)}),
        (FOCAL, x, 3 * y, {}),
        (FOCAL, x, y, {"gamma": -1}),
        ("mse_loss", x.float(), y, {}),
        ("mse_loss", x, labels[:, None].expand(6, 5), {}),
        ("huber_loss", x, y, {"delta": torch.tensor(0.5)}),
        *[(name, x[:0], y[:0], {}) for name in ALL],
        *[(name, x[0, 0], y[0, 0], {}) for name in [BCE, *DISTANCES]],
        *[(name, x, y, {"weight": x}) for name in DISTANCES],
        *[(name, x[:, :1], y[:, 0], {}) for name in DISTANCES],  # broadcasts to 6 × 6
        *[(name, x, y[0, 0], {}) for name in DISTANCES],
    ]
    for name, input, target, options in cases:
        check(name, input, target, reduction=reduction, kernels=False, **options)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_masks_and_nan(reduction):
    x, labels = normal(6, 5), torch.arange(6) % 4
    check(CE, x, torch.full((6,), -100), reduction=reduction)
    check(CE, x.index_fill(1, torch.tensor(4), -torch.inf), labels, reduction=reduction)
    x[2, 1] = torch.nan
    check(CE, x, labels, reduction=reduction)
    for name in [BCE, FOCAL, "mse_loss", "huber_loss"]:
        check(name, x, uniform(6, 5), reduction=reduction)


def test_errors_are_pytorchs():
    x, labels, y = normal(6, 5), torch.arange(6) % 5, uniform(6, 5)
    cases = [
        (CE, x, labels + 1, {}),
        (CE, x, labels.int(), {}),
        (CE, x, labels.double(), {}),
        (CE, x, labels[:, None], {}),
        (CE, x, labels[0], {}),
        (CE, x[0], labels[:1], {}),
        (CE, x, labels.numpy(), {}),
        (CE, x, y.round().long(), {}),
        (CE, x, x.softmax(1), {"ignore_index": 0}),
        (CE, x, labels, {"weight": uniform(4)}),
        (CE, x, labels, {"weight": uniform(5).float()}),
        (CE, x, labels, {"weight": uniform(5).requires_grad_()}),
        (CE, x, labels, {"label_smoothing": 1.5}),
        (CE, x, labels, {"reduction": "max"}),
        (CE, x.long(), labels, {}),
        (BCE, x[:, :1], y[:, 0], {}),
        (BCE, x, y > 0.5, {}),
        (BCE, x, y, {"weight": uniform(6)}),
        (BCE, x, y, {"weight": uniform(6, 5, 1)}),
        (BCE, x, y, {"pos_weight": 2.0}),
        ("huber_loss", x, y, {"delta": 0.0}),
        (SMOOTH, x, y, {"beta": -1.0}),
        (CE, x.to_sparse(), labels, {}),
        *[(name, x, y, {"weight": uniform(6, 1)}) for name in DISTANCES],
        *[(name, x, y.T, {}) for name in DISTANCES],
    ]
    for name, input, target, options in cases:
        errors = []
        for function in pair(name):
            with pytest.raises((RuntimeError, ValueError, TypeError, IndexError)) as error:
                outcome(function, input, target, options)
            errors.append((error.type, str(error.value)))
        assert errors[0] == errors[1]


@pytest.mark.parametrize("name", ALL)
def test_target_gets_its_gradient(name):
    input, target = normal(6, 5).requires_grad_(), normal(6, 5).softmax(1).requires_grad_()
    ours, theirs = (torch.autograd.grad(f(input, target).sum(), target)[0] for f in pair(name))
    close(ours, theirs)


@pytest.mark.parametrize("name", ALL)
def test_other_devices_and_subclasses_go_to_pytorch(name):
    class Tagged(torch.Tensor):
        pass

    input, target = sample(name)
    assert pair(name)[0](input.to("meta"), target.to("meta")).is_meta
    assert type(pair(name)[0](input.as_subclass(Tagged), target)) is Tagged


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("name", ALL)
def test_first_and_second_derivatives(name, reduction):
    input, target = sample(name)

    def loss(x):
        return pair(name)[0](x, target, reduction=reduction)

    assert torch.autograd.gradcheck(loss, input, check_batched_grad=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(loss, input, fast_mode=True)
    close(
        torch.autograd.functional.hessian(lambda x: loss(x).sum(), input),
        torch.func.hessian(lambda x: pair(name)[1](x, target, reduction=reduction).sum())(input),
    )


def test_second_derivative_refuses_an_edited_option():
    input, target = sample(CE)
    weight = uniform(5)
    value = fused.cross_entropy(input, target, weight)
    weight[0] = 5
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        torch.autograd.grad(value, input, create_graph=True)


@pytest.mark.parametrize("create_graph", [False, True])
def test_hooks_fire_once(create_graph):
    input, target = sample(CE)
    input.register_hook(lambda grad: 2 * grad)
    ours, theirs = (
        torch.autograd.grad(f(input, target), input, create_graph=create_graph)[0] for f in pair(CE)
    )
    close(ours, theirs)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("name", [CE, BCE])
def test_retain_graph_accumulates(name, reduction):
    input, target = sample(name)
    grads = []
    for function in pair(name):
        input.grad = None
        value = function(input, target, uniform(5).fill_(2), reduction=reduction).sum()
        value.backward(retain_graph=True)
        input.grad.mul_(10)
        (3 * value).backward(retain_graph=True)
        value.backward()
        with pytest.raises(RuntimeError, match="second time"):
            value.backward()
        grads.append(input.grad)
    close(*grads)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_edits_after_the_forward_pass(reduction):
    input, target = sample(CE)
    grads = []
    for function in pair(CE):
        logits = input * 1
        value = function(logits, target, reduction=reduction)
        logits.zero_()
        value /= 4
        grads.append(torch.autograd.grad(value.sum(), input)[0])
    close(*grads)


def test_recomputing_from_edited_input_is_refused():
    input, target = sample(CE)
    value = fused.cross_entropy(input, target)
    value.backward(retain_graph=True)
    target.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        value.backward()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", ALL)
def test_without_gradients(name, mode):
    input, target = sample(name)
    with mode():
        ours, theirs = (function(input, target.clone()) for function in pair(name))
    assert not ours.requires_grad
    close(ours, theirs)


def test_target_made_in_inference_mode():
    with torch.inference_mode():
        target = normal(6, 5)
    check("l1_loss", normal(6, 5), target, kernels=False)


@pytest.mark.parametrize("target_type", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ALL)
def test_autocast(name, target_type):
    input, target = sample(name, torch.bfloat16)
    target = target if name == CE else target.to(target_type)
    ours, theirs = pair(name)
    with torch.autocast("cpu"):
        value = ours(input, target)
        assert value.dtype == theirs(input, target).dtype == torch.float32
        if name in DISTANCES:
            weight = target.clone()
            assert len({f(input, target, weight=weight).dtype for f in pair(name)}) == 1
    exact = theirs(input.float(), target if name == CE else target.float())
    assert on_kernels(value)
    close(value, exact, 1e-4)
    (expected,) = torch.autograd.grad(exact.sum(), input)
    for create_graph in [False, True]:
        (grad,) = torch.autograd.grad(
            value.sum(), input, retain_graph=True, create_graph=create_graph
        )
        torch.testing.assert_close(grad, expected, rtol=0.02, atol=0.005 * expected.abs().max())


@pytest.mark.parametrize("name", ALL)
def test_compiles_to_one_graph(name):
    input, target = sample(name)
    ours, theirs = pair(name)
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    results = [outcome(function, input, target, {})[:2] for function in (compiled, theirs)]
    for result, expected in zip(*results, strict=True):
        close(result, expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("name", ALL)
def test_traces_record_the_computation(name):
    from torch.fx.experimental.proxy_tensor import make_fx

    def loss(input, target):
        return pair(name)[0](input, target)

    example, other = sample(name), sample(name)
    for traced in [
        torch.jit.trace(loss, example),
        make_fx(loss)(*example),
        make_fx(loss, pre_dispatch=True)(*example),
    ]:
        close(traced(*other), pair(name)[1](*other))


def test_a_traced_backward_pass_reads_its_upstream_gradient():
    from torch.fx.experimental.proxy_tensor import make_fx

    input, target = sample(CE)
    value = fused.cross_entropy(input, target)
    traced = make_fx(lambda u: torch.autograd.grad(value, input, u)[0])(torch.ones(()).double())
    (expected,) = torch.autograd.grad(3 * F.cross_entropy(input, target), input)
    close(traced(torch.tensor(3.0).double()), expected)


def test_a_default_device_does_not_stop_fusing():
    input, target = sample(CE)
    with torch.device("cpu"):
        assert on_kernels(fused.cross_entropy(input, target))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("kind", "name", "options"),
    [
        ("CrossEntropyLoss", CE, {"weight": torch.arange(5.0), "ignore_index": 1}),
        ("CrossEntropyLoss", CE, {"label_smoothing": 0.2}),
        ("BCEWithLogitsLoss", BCE, {"weight": torch.arange(5.0), "pos_weight": torch.tensor(2.0)}),
        ("MSELoss", "mse_loss", {}),
        ("L1Loss", "l1_loss", {}),
        ("HuberLoss", "huber_loss", {"delta": 0.3}),
        ("SmoothL1Loss", SMOOTH, {"beta": 0.3}),
    ],
)
def test_classes_are_their_namesakes(kind, name, options):
    ours, theirs = (
        getattr(m, kind)(reduction="sum", **options).double() for m in (fused, torch.nn)
    )
    assert isinstance(ours, type(theirs))
    assert repr(ours) == repr(theirs)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    input, target = sample(name)
    assert on_kernels(ours(input, target))
    for criterion in [ours, pickle.loads(pickle.dumps(ours)), torch.jit.script(ours)]:
        close(outcome(criterion, input, target, {})[1], outcome(theirs, input, target, {})[1])
        close(criterion(input, target), theirs(input, target))


@pytest.mark.parametrize("name", ALL)
def test_per_sample_gradients_by_torch_func(name):
    input, target = sample(name)
    ours, theirs = (
        torch.vmap(torch.func.grad(lambda x, y, f=f: f(x, y, reduction="sum")))(input, target)
        for f in pair(name)
    )
    close(ours, theirs)


def test_tail_keeps_its_digits():
    value = fused.cross_entropy(torch.tensor([[45.0, 0, -1]]).double(), torch.tensor([0]))
    assert value.item() == pytest.approx(3.9155803163047749e-20, rel=1e-14, abs=0)
