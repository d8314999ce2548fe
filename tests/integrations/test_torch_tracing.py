"""`module(loss)` in graphs, and on a PyTorch that lacks the private functions."""

import gc
import importlib
import io
import pickle

import numpy as np
import pytest

import fusedloss as fl
from fusedloss.losses import BY_NAME

torch = pytest.importorskip("torch")

from torch.autograd import forward_ad  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

from fusedloss.integrations.torch import _modes, _operator, cross_entropy, module  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def quartic(prediction, target):
    r = prediction - target
    return r**4, 4 * r**3, 12 * r**2


def labelled(rows):
    return torch.randn(3, rows).double().T.requires_grad_(), torch.randint(3, (rows,))


def column(rows):
    return torch.randn(rows, 1).double().requires_grad_(), torch.randn(rows).double()


def layer(rows):
    hidden, weight = (torch.randn(n, 2).double().requires_grad_() for n in (rows, 3))
    return hidden, weight, torch.randint(3, (rows,))


CASES = {
    "classes": (fl.SoftmaxCrossEntropy(class_weight=[1, 2, 3], ignore_index=0), "mean", labelled),
    "custom": (fl.custom(quartic), "none", column),
    "linear": (fl.LinearCrossEntropy(label_smoothing=0.1), "none", layer),
}


def exported(criterion, example):
    """For any number of rows, saved and loaded, from an example that needs no gradient."""
    example = tuple(tensor.detach() for tensor in example)
    shapes = [{0: torch.export.Dim.DYNAMIC} if len(t) == len(example[0]) else None for t in example]
    file = io.BytesIO()
    torch.export.save(torch.export.export(criterion, example, dynamic_shapes=shapes), file)
    return torch.export.load(file).module()


def jit_traced(criterion, example):
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(criterion, example), file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


def compiled(criterion, example):
    torch.compiler.reset()
    return torch.compile(criterion, fullgraph=True, dynamic=True, backend="aot_eager")


TRACERS = {
    "compile": compiled,
    "export": exported,
    "strict export": lambda f, example: torch.export.export(f, example, strict=True).module(),
    "make_fx": lambda f, example: make_fx(f)(*example),
    "make_fx, symbolic": lambda f, example: make_fx(f, tracing_mode="symbolic")(*example),
    "make_fx, pre-dispatch": lambda f, example: make_fx(f, pre_dispatch=True)(*example),
    "jit.trace": jit_traced,
}


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def outcome(criterion, inputs):
    value = criterion(*inputs)
    upstream = torch.linspace(-2, 1, value.numel()).reshape(value.shape).to(value.dtype)
    return value, torch.autograd.grad(value, [t for t in inputs if t.requires_grad], upstream)


def check(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-13, atol=1e-15)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_graph_computes_on_new_input(tracer, case):
    loss, reduction, sample = CASES[case]
    criterion = module(loss, reduction)
    traced = TRACERS[tracer](criterion, sample(6))
    inputs = sample(6 if tracer == "strict export" else 7)
    check(outcome(traced, inputs), outcome(criterion, inputs))


@pytest.mark.parametrize("tracer", [name for name in TRACERS if name != "compile"])
def test_a_graph_refuses_forward_mode(tracer):
    graph = TRACERS[tracer](module(fl.SoftmaxFocal()), labelled(6))
    x, y = (tensor.detach() for tensor in labelled(6))
    with pytest.raises(RuntimeError, match="no forward-mode derivative"):
        torch.func.jvp(lambda z: graph(z, y), (x,), (x,))
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="no forward-mode derivative"):
        graph(forward_ad.make_dual(x, x), y)


def test_a_traced_step_computes_new_gradients():
    criterion = module(fl.SoftmaxFocal())
    traced, inputs = make_fx(lambda *x: outcome(criterion, x))(*labelled(6)), labelled(6)
    check(traced(*inputs), outcome(criterion, inputs))


def test_compiled_transforms():
    criterion, (x, y) = module(fl.SoftmaxFocal()), labelled(6)
    per_sample = torch.vmap(torch.func.grad(criterion))
    fast = torch.compile(per_sample, fullgraph=True, backend="aot_eager")
    check(fast(x.detach(), y), per_sample(x.detach(), y))
    forward_mode = compiled(lambda x: torch.func.jvp(lambda z: criterion(z, y), (x,), (x,)), None)
    with pytest.raises(RuntimeError, match="jvp"):  # and not a derivative of 0
        forward_mode(x.detach())


def test_a_compiled_step_follows_its_loss_and_takes_any_target():
    def step(criterion, x):
        return criterion(x, 0.1, [1, 2.1, 0]) + criterion(x, [x[1].detach()] * 3)

    fast = torch.compile(step, fullgraph=True, backend="aot_eager")
    criterion, x = module(fl.Huber(delta=0.1)), torch.randn(3).double()
    check(fast(criterion, x), step(criterion, x))
    criterion.loss = fl.Huber(delta=0.2)
    check(fast(criterion, x), step(module(fl.Huber(delta=0.2)), x))


@pytest.mark.parametrize("name", BY_NAME)
def test_a_tracer_is_told_the_shape_of_every_loss(name):
    loss = BY_NAME[name]()
    prediction = torch.full((4, loss.columns or 2), 0.5)
    has_rows = loss.class_axis is None or loss.targets == ("scores",)
    target = torch.ones(prediction.shape if has_rows else 4)
    traced = make_fx(module(loss, "none"), tracing_mode="fake")(prediction, target)
    np.testing.assert_array_equal(
        traced(prediction, target), loss(prediction, target, reduction="none"), strict=True
    )


@pytest.mark.parametrize("case", CASES)
def test_the_operator_keeps_pytorchs_rules(case):
    loss, reduction, sample = CASES[case]
    prediction, *layer, target = sample(4)
    arguments = prediction.detach(), *(layer or [None]), None, target, None, None
    torch.library.opcheck(
        torch.ops.fusedloss.value_and_grads,
        (*arguments, _operator.register(loss), reduction, [1, len(layer), 0]),
        test_utils=["test_schema", "test_faketensor", "test_autograd_registration"],
    )


def test_a_graph_in_another_process(monkeypatch):
    criteria = module(fl.Huber(delta=np.inf)), module(fl.custom(quartic))
    built_in, custom = (make_fx(criterion)(*column(4)) for criterion in criteria)
    stored, inputs = pickle.dumps(criteria[1]), column(4)
    expected = [criterion(*inputs) for criterion in criteria]
    del criteria
    gc.collect(1)
    check(custom(*inputs), expected[1])

    monkeypatch.setattr(_operator, "_OF_THIS_PROCESS", {})
    _operator._loss.cache_clear()
    check(built_in(*inputs), expected[0])
    check(make_fx(pickle.loads(stored))(*column(4))(*inputs), expected[1])
    with pytest.raises(LookupError, match="trace it again"):
        custom(*inputs)


@pytest.fixture(
    params=[
        "torch._C._are_functorch_transforms_active",
        "torch._C._len_torch_dispatch_stack",
        "torch._C._autograd._top_saved_tensors_default_hooks",
    ]
)
def _without_a_private_function(request, monkeypatch):
    with monkeypatch.context() as patch:  # only while we import, as PyTorch itself needs them
        patch.delattr(request.param)
        importlib.reload(_modes)
    yield
    importlib.reload(_modes)


@pytest.mark.usefixtures("_without_a_private_function")
def test_results_need_no_private_function():
    inputs = labelled(6)
    expected = outcome(torch.nn.functional.cross_entropy, inputs)
    for criterion in [module(fl.SoftmaxCrossEntropy()), lambda x, y: cross_entropy(x, y)]:
        check(outcome(criterion, inputs), expected)
        check(outcome(make_fx(criterion)(*labelled(6)), inputs), expected)
        check(-2 * torch.func.grad(criterion)(*inputs), expected[1][0])
