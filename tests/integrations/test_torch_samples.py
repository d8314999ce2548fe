"""The drop-ins on the samples with which PyTorch tests its own operators and modules."""

import copy

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")  # which PyTorch's samples import

from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402
from torch.testing._internal.common_modules import module_db  # noqa: E402

from fusedloss.integrations import torch as fused  # noqa: E402
from fusedloss.integrations.torch import _dispatch  # noqa: E402

OPERATORS = [op for op in op_db if op.name.removeprefix("nn.functional.") in fused.__all__]
MODULES = [info for info in module_db if info.module_cls.__name__ in fused.__all__]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def _kernels_at_any_size(monkeypatch):
    monkeypatch.setattr(_dispatch, "TINY", 0)
    monkeypatch.setattr(_dispatch, "FEW_LOGITS", 0)


def agree_on_kernels(ours, theirs, arguments, options):
    """Checks the value and gradients, and says whether the kernels did the work."""
    input, *rest = arguments
    input = input.detach().requires_grad_()
    rest = [each.detach() if torch.is_tensor(each) else each for each in rest]
    options = {name: x.detach() if torch.is_tensor(x) else x for name, x in options.items()}
    results = []
    for function in (ours, theirs):
        value = function(input, *rest, **options)
        leaves = [input, *getattr(function, "parameters", list)()]
        results.append((value, *torch.autograd.grad(value.sum(), leaves)))
    for mine, other in zip(*results, strict=True):
        scale = float(other.detach().nan_to_num().abs().max()) if other.numel() else 0
        torch.testing.assert_close(mine, other, rtol=1e-9, atol=1e-11 * scale, equal_nan=True)
    return "Fused" in results[0][0].grad_fn.name()


def test_every_namesake_has_samples():
    covered = {op.name.split(".")[-1] for op in OPERATORS}
    covered |= {info.module_cls.__name__ for info in MODULES}
    pytorchs = {*dir(torch.nn), *dir(torch.nn.functional)}
    assert covered == pytorchs & set(fused.__all__)


@pytest.mark.parametrize("op", OPERATORS, ids=lambda op: op.full_name)
def test_operator_samples(op):
    name = op.name.split(".")[-1]
    pair = getattr(fused, name), getattr(torch.nn.functional, name)
    samples = op.sample_inputs("cpu", torch.float64)
    assert sum(agree_on_kernels(*pair, (s.input, *s.args), s.kwargs) for s in samples)


@pytest.mark.parametrize("info", MODULES, ids=lambda info: info.name)
def test_module_samples(info):
    kind, on_kernels = getattr(fused, info.module_cls.__name__), 0
    settings = {"device": "cpu", "dtype": torch.float64, "requires_grad": False, "training": True}
    for sample in info.module_inputs_func(info, **settings):
        made, called = sample.constructor_input, sample.forward_input
        theirs = info.module_cls(*made.args, **made.kwargs).double()
        ours = kind(*made.args, **made.kwargs).double()
        ours.load_state_dict(copy.deepcopy(theirs.state_dict()))
        on_kernels += agree_on_kernels(ours, theirs, called.args, called.kwargs)
    assert on_kernels
