"""The processor's floating-point mode, which each thread has for itself.

Another library may have it flush subnormal numbers to zero, or round another way. The kernels'
error bounds hold in the default mode: to nearest, with subnormals, and with no traps.
"""

from libc.stdint cimport uint64_t

cdef extern from * nogil:
    """
    #if defined(__x86_64__)
    #include <xmmintrin.h>
    // MXCSR. Its lowest six bits only record past exceptions.
    #define DEFAULT_FLOAT_MODE 0x1f80
    static inline uint64_t get_float_mode() { return _mm_getcsr() & ~0x3f; }
    static inline void set_float_mode(uint64_t mode) { _mm_setcsr(mode | (_mm_getcsr() & 0x3f)); }
    #elif defined(__aarch64__)
    #define DEFAULT_FLOAT_MODE 0
    static inline uint64_t get_float_mode() {
        uint64_t mode;
        __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
        return mode;
    }
    static inline void set_float_mode(uint64_t mode) {
        __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
    }
    #else
    #include <fenv.h>
    #define DEFAULT_FLOAT_MODE FE_TONEAREST
    #define get_float_mode fegetround
    #define set_float_mode fesetround
    #endif
    """
    const uint64_t DEFAULT_FLOAT_MODE
    uint64_t get_float_mode()
    void set_float_mode(uint64_t mode)

ctypedef uint64_t FloatMode


cdef inline FloatMode enter_default_mode() noexcept nogil:
    """Returns the mode to restore. Reading it is quick, and only setting it is slow."""
    cdef FloatMode mode = get_float_mode()
    if mode != DEFAULT_FLOAT_MODE:
        set_float_mode(DEFAULT_FLOAT_MODE)
    return mode


cdef inline void restore_mode(FloatMode mode) noexcept nogil:
    if mode != DEFAULT_FLOAT_MODE:
        set_float_mode(mode)
