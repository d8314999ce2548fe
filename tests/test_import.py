"""What importing the package does to a process, and which instruction set it picks."""

import pkgutil

import numpy as np
import pytest
from fresh import linux_only, run

import fusedloss as fl
from fusedloss import _kernels
from fusedloss._kernels import simd

BEST = _kernels.available_isas()[-1]
SHOW_ISA = "import fusedloss; print(fusedloss._kernels.current_isa())"


def test_numpy_is_the_only_library_imported():
    script = """
        import sys, numpy
        before = set(sys.modules)
        import fusedloss
        added = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(*(name for name in added - sys.stdlib_module_names if "cython" not in name))
    """
    assert set(run(script)) - {"numpy"} == {"fusedloss"}


def test_only_the_best_instruction_set_is_loaded():
    script = """
        import sys, fusedloss
        print(*(name for name in sys.modules if name.endswith(("_float", "_double"))))
    """
    assert {name.split("_")[-2] for name in run(script)} == {BEST}


@pytest.mark.parametrize("name", _kernels.ISAS)
def test_the_environment_can_lower_the_instruction_set_but_not_raise_it(name):
    expected = name if name in _kernels.available_isas() else BEST
    assert run(SHOW_ISA, FUSEDLOSS_ISA=name) == [expected]


def test_an_unknown_instruction_set_is_refused():
    with pytest.raises(AssertionError, match="FUSEDLOSS_ISA must be one of baseline, avx2, avx512"):
        run(SHOW_ISA, FUSEDLOSS_ISA="sse9")


def test_the_processor_is_read_as_numpy_reads_it():
    has = (np.core if np.__version__ < "2" else np._core)._multiarray_umath.__cpu_features__
    runnable = ["baseline"]
    if has["AVX2"] and has["FMA3"] and has["F16C"]:
        runnable.append("avx2")
    if all(has[f"AVX512{part}"] for part in ("F", "DQ", "BW", "VL")):
        runnable.append("avx512")
    built = {name.split("_")[-2] for _, name, _ in pkgutil.iter_modules(simd.__path__)}
    assert list(_kernels.available_isas()) == [name for name in runnable if name in built]


def test_show_config(isa, capsys):
    fl.show_config()
    shown = capsys.readouterr().out
    assert f"fusedloss {fl.__version__}" in shown
    assert f"instruction set: {isa}" in shown
    assert f"threads: {fl.get_num_threads()}" in shown


@linux_only
def test_importing_and_small_calls_start_no_thread():
    script = """
        import os, numpy as np, fusedloss as fl
        fl.SoftmaxCrossEntropy().value_and_grad(np.zeros((64, 10)), np.zeros(64, int))
        fl.mse(np.zeros(5000), 0)
        print(len(os.listdir("/proc/self/task")))
    """
    assert run(script) == ["1"]
