"""Asks the processor which instruction sets it, and the operating system, can run.

The steps are those of Intel's Software Developer's Manual, volume 1, "Detection of Intel AVX
instructions" and "Detection of AVX-512 Foundation instructions".
"""

import os
import sys

cdef extern from *:
    """
    #ifdef __x86_64__
    #include <cpuid.h>
    static unsigned read_cpuid(unsigned leaf, int word) {
        unsigned words[4] = {};
        __get_cpuid_count(leaf, 0, words, words + 1, words + 2, words + 3);
        return words[word];
    }
    static unsigned xcr0() {
        unsigned low, high;
        __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
        return low;
    }
    #else
    static unsigned read_cpuid(unsigned, int) { return 0; }
    static unsigned xcr0() { return 0; }
    #endif

    #ifdef __APPLE__
    #include <sys/sysctl.h>
    static bool darwin_offers_avx512() {
        int offered = 0;
        size_t size = sizeof offered;
        return sysctlbyname("hw.optional.avx512f", &offered, &size, nullptr, 0) == 0 && offered;
    }
    #else
    static bool darwin_offers_avx512() { return false; }
    #endif
    """
    unsigned read_cpuid(unsigned leaf, int word)  # 0 for a leaf that the processor lacks
    unsigned xcr0()
    bint darwin_offers_avx512()
    const int BUILT_ISAS  # from setup.py

ISAS = ("baseline", "avx2", "avx512")

cdef enum:
    EBX = 1
    ECX = 2

# CPUID's leaf 1, in ECX
FMA, OSXSAVE, AVX, F16C = 1 << 12, 1 << 27, 1 << 28, 1 << 29
# CPUID's leaf 7, in EBX
AVX2, AVX512F, AVX512DQ, AVX512BW, AVX512VL = 1 << 5, 1 << 16, 1 << 17, 1 << 30, 1 << 31
# XCR0, the registers that the system saves for this thread
YMM_STATE, ZMM_STATE = 0x06, 0xe0


def available_isas():
    leaf_1, leaf_7 = read_cpuid(1, ECX), read_cpuid(7, EBX)
    saved = xcr0() if leaf_1 & OSXSAVE else 0
    if sys.platform == "darwin":
        saved = saved_by_darwin(saved, darwin_offers_avx512(), os.uname().release)
    return supported_isas(leaf_1, leaf_7, saved)[:BUILT_ISAS]


def supported_isas(leaf_1, leaf_7, saved):
    if not (has(leaf_1, AVX | FMA | F16C) and has(leaf_7, AVX2) and has(saved, YMM_STATE)):
        return ISAS[:1]
    if not (has(leaf_7, AVX512F | AVX512DQ | AVX512BW | AVX512VL) and has(saved, ZMM_STATE)):
        return ISAS[:2]
    return ISAS


def saved_by_darwin(saved, offers_avx512, release):
    """macOS turns AVX-512 on at a thread's first use of it, so XCR0 cannot tell. Before Darwin 21.3
    (macOS 12.2), a signal could clear the mask registers."""
    is_sound = [int(part) for part in release.split(".")[:2]] >= [21, 3]
    return saved | ZMM_STATE if offers_avx512 and is_sound else saved & ~ZMM_STATE


cdef bint has(flags, wanted):
    return flags & wanted == wanted
