"""Importing and calling leave the caller's rounding and subnormals as they were."""

import platform

import pytest
from fresh import linux_only, run


@linux_only
@pytest.mark.parametrize("rounding", ["nearest", "towards zero"])
def test_the_floating_point_mode_never_changes(rounding, isa):
    # FE_TOWARDZERO, and the bits of fenv_t that are modes and not flags.
    towards_zero, modes = {
        "x86_64": (0xC00, 0xFFC0 << 224 | 0xFFFF),
        "aarch64": (0xC00000, 0xFFFFFFFF),
    }[platform.machine()]
    script = f"""
        import ctypes, numpy as np
        libm, environment = ctypes.CDLL("libm.so.6"), ctypes.create_string_buffer(32)

        def mode():
            libm.fegetenv(environment)
            return int.from_bytes(environment.raw, "little") & {modes}

        default = mode()
        libm.fesetround({towards_zero * (rounding != "nearest")})
        before = mode()
        print(before == default)

        import fusedloss as fl
        assert mode() == before
        for dtype in (np.float32, np.float64):
            z = np.resize([-745, -100, 0, 1e-40, np.inf, np.nan, 3], (30_000, 4)).astype(dtype)
            fl.Logistic().value_grad_hess(z, 0), fl.SoftmaxFocal().value_grad_hess(z, 1)
            assert mode() == before
            smallest = np.ones(1, f"u{{z.itemsize}}")  # a subnormal, by its bits
            assert (smallest.view(dtype) * dtype(1)).view(smallest.dtype) == 1
    """
    assert run(script, FUSEDLOSS_ISA=isa) == [str(rounding == "nearest")]


def test_subnormals_survive_importing_and_calling(isa):
    script = """
        import numpy as np, fusedloss as fl
        z = np.full((10**5, 4), -95, np.float32)
        fl.Logistic().value_and_grad(z, 0), fl.softmax_cross_entropy(z, np.zeros(10**5, int))
        tiny = np.uint32([71362]).view(np.float32)  # 1e-40, made and compared by its bits
        print(*(tiny * np.float32(1)).view(np.uint32))
    """
    assert run(script, FUSEDLOSS_ISA=isa) == ["71362"]
