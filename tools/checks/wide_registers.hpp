// Included first, this makes the AVX2 build take vec.hpp's AVX-512 path, with each 64-byte
// intrinsic done as two halves. The whole suite can then try that path's block sizes at full speed
// on a processor that lacks it. Clang splits the other 64-byte operations by itself.
#if defined(__AVX2__) && !defined(__AVX512F__)
#include <immintrin.h>
#define __AVX512F__ 1

template <class Half, class Whole> static inline Half half_of(Whole whole, int i) {
    Half half;
    __builtin_memcpy(&half, (const char*)&whole + i * sizeof half, sizeof half);
    return half;
}

template <class Whole, class Half> static inline Whole joined(Half low, Half high) {
    Half halves[2] = {low, high};
    Whole whole;
    __builtin_memcpy(&whole, halves, sizeof whole);
    return whole;
}

#define BY_HALVES(name, Result, Half)                                            \
    template <class... A> static inline Result wide_##name(A... a) {             \
        return joined<Result>(_mm256_##name(half_of<Half>(a, 0)...),             \
                              _mm256_##name(half_of<Half>(a, 1)...));            \
    }
#define BOTH_TYPES(name) BY_HALVES(name##_ps, __m512, __m256) BY_HALVES(name##_pd, __m512d, __m256d)

BOTH_TYPES(min)
BOTH_TYPES(max)
BOTH_TYPES(fmadd)
BOTH_TYPES(sqrt)
BY_HALVES(cvtps_pd, __m512d, __m128)
BY_HALVES(cvtph_ps, __m512, __m128i)

static inline void wide_storeu_ps(void* to, __m512 a) { __builtin_memcpy(to, &a, sizeof a); }

static inline __m512d wide_insertf64x4(__m512d a, __m256d b, int i) {
    return joined<__m512d>(i ? half_of<__m256d>(a, 0) : b, i ? b : half_of<__m256d>(a, 1));
}

static inline unsigned wide_test_epi32_mask(__m512i a, __m512i b) {
    unsigned mask = 0;
    for (int i = 0; i < 16; i++) mask |= (((__v16si)(a & b))[i] != 0) << i;
    return mask;
}

template <class Whole, class T> static inline Whole wide_maskz_loadu(unsigned mask, const T* from) {
    Whole whole = {};
    for (unsigned i = 0; i < sizeof whole / sizeof(T); i++)
        if (mask >> i & 1) whole[i] = from[i];
    return whole;
}

#undef _mm512_insertf64x4
#define _mm512_castpd256_pd512(a) joined<__m512d>(a, __m256d{})
#define _mm512_cvtph_ps wide_cvtph_ps
#define _mm512_cvtps_pd wide_cvtps_pd
#define _mm512_fmadd_pd wide_fmadd_pd
#define _mm512_fmadd_ps wide_fmadd_ps
#define _mm512_insertf64x4 wide_insertf64x4
#define _mm512_maskz_loadu_pd wide_maskz_loadu<__m512d>
#define _mm512_maskz_loadu_ps wide_maskz_loadu<__m512>
#define _mm512_max_pd wide_max_pd
#define _mm512_max_ps wide_max_ps
#define _mm512_min_pd wide_min_pd
#define _mm512_min_ps wide_min_ps
#define _mm512_sqrt_pd wide_sqrt_pd
#define _mm512_sqrt_ps wide_sqrt_ps
#define _mm512_storeu_ps wide_storeu_ps
#define _mm512_test_epi32_mask wide_test_epi32_mask
#endif
