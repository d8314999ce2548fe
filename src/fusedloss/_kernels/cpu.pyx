"""Asks the processor which instruction sets it, and the operating system, can run."""

cdef extern from *:
    """
    #if defined(__x86_64__)
    #include <cpuid.h>
    static bool has(unsigned flags, unsigned wanted) { return (flags & wanted) == wanted; }
    static int vector_level() {
        unsigned a, b, c, d, saved;
        __cpuid(1, a, b, c, d);
        if (!has(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return 0;
        __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));  // the registers that the system saves
        if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has(b, bit_AVX2) || !has(saved, 0x06))
            return 0;
        return has(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL) && has(saved, 0xe6)
            ? 2 : 1;
    }
    #else
    static int vector_level() { return 0; }
    #endif
    """
    int vector_level()
    const int BUILT_ISAS  # from setup.py

ISAS = ("baseline", "avx2", "avx512")


def available_isas():
    return ISAS[:min(vector_level() + 1, BUILT_ISAS)]
