"""Which instruction sets a processor and its system are found to support."""

import pytest

from fusedloss._kernels import cpu

# ECX of CPUID's leaf 1, and EBX of leaf 7
SANDY_BRIDGE = 0x1FBAE3FF, 0
HASWELL = 0x7FFAFBFF, 0x000027AB
KNIGHTS_LANDING = 0x7FF8F3BF, 0x1C0D23AB  # AVX-512 without DQ, BW and VL
SKYLAKE_X = 0x7FFEFBFF, 0xD39FFFFB


@pytest.mark.parametrize(
    ("processor", "saved", "best"),
    [
        ((0, 0), 0, "baseline"),
        (SANDY_BRIDGE, 0x07, "baseline"),
        (HASWELL, 0x07, "avx2"),
        (HASWELL, 0x03, "baseline"),
        (KNIGHTS_LANDING, 0xE7, "avx2"),
        (SKYLAKE_X, 0xE7, "avx512"),
        (SKYLAKE_X, 0x07, "avx2"),
        (SKYLAKE_X, 0x03, "baseline"),
    ],
)
def test_both_the_processor_and_the_system_must_agree(processor, saved, best):
    assert cpu.supported_isas(*processor, saved)[-1] == best


@pytest.mark.parametrize("saved", [0x07, 0xE7], ids=["before its first use", "after"])
@pytest.mark.parametrize(
    ("offered", "release", "best"),
    [
        (True, "21.3.0", "avx512"),
        (True, "22.1.0", "avx512"),
        (True, "21.2.0", "avx2"),
        (False, "24.6.0", "avx2"),
    ],
)
def test_macos(saved, offered, release, best):
    assert cpu.supported_isas(*SKYLAKE_X, cpu.saved_by_darwin(saved, offered, release))[-1] == best
