// The vector type, on the vector extensions of GCC and Clang. It knows nothing of losses, and it
// is the only file with intrinsics. The build sets REAL (float or double) and the instruction set.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define INLINE inline __attribute__((__always_inline__))
#define UNROLLED(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); i++)

// Internal linkage, so that no module can be handed another's copy with wider instructions.
namespace {

#if defined(__AVX512F__)
constexpr int REGISTER_BYTES = 64;
#define X86(name) _mm512_##name
#elif defined(__AVX2__)
constexpr int REGISTER_BYTES = 32;
#define X86(name) _mm256_##name
#elif defined(__SSE2__)
constexpr int REGISTER_BYTES = 16;
#define X86(name) _mm_##name
#else
constexpr int REGISTER_BYTES = 16;
#endif

using real = REAL;
constexpr bool SINGLE = sizeof(real) == 4;
using word = std::conditional_t<SINGLE, uint32_t, uint64_t>;

// A vector spans two registers: a formula is one long chain of dependent steps, and two chains
// side by side keep the processor's pipes full.
constexpr int REGISTERS = 2;
constexpr int REGISTER_LANES = REGISTER_BYTES / sizeof(real);
constexpr int LANES = REGISTERS * REGISTER_LANES;

constexpr int MANTISSA_BITS = std::numeric_limits<real>::digits - 1;
constexpr int EXPONENT_BIAS = std::numeric_limits<real>::max_exponent - 1;
constexpr real SMALLEST_NORMAL = std::numeric_limits<real>::min();
constexpr real LARGEST = std::numeric_limits<real>::max();

template <class T, int Bytes> struct RegisterOf {
    typedef T type __attribute__((vector_size(Bytes)));
};
template <class T, int Bytes = REGISTER_BYTES> using Register = typename RegisterOf<T, Bytes>::type;

template <class To, class From> INLINE To read_as(const From* source) {
    To value;
    std::memcpy(&value, source, sizeof value);
    return value;
}

template <class T> INLINE void write_to(void* destination, T value) {
    std::memcpy(destination, &value, sizeof value);
}

// ---- Arithmetic ----

// Runs a statement for each register i, of at most four. GCC unrolls a loop too late to keep the
// structs that hold vectors in registers.
#define PART(n, count, ...) if constexpr (n < count) { constexpr int i = n % count; __VA_ARGS__; }
#define FOR_PARTS(...) PART(0, __VA_ARGS__) PART(1, __VA_ARGS__) PART(2, __VA_ARGS__) PART(3, __VA_ARGS__)
// Returns a Result whose register i is the expression.
#define EACH(Result, ...)                                                        \
    Result out;                                                                  \
    FOR_PARTS(Result::PARTS, out.part[i] = (typename Result::Part)(__VA_ARGS__)) \
    return out
#define OPERATOR(Result, op) \
    friend INLINE Result operator op(Pack a, Pack b) { EACH(Result, a.part[i] op b.part[i]); }

template <class T, int N> struct Pack {
    using Part = Register<T>;
    static constexpr int PARTS = N;
    Part part[N];

    Pack() = default;
    INLINE Pack(T value) { FOR_PARTS(N, part[i] = value - Part{}) }

    OPERATOR(Pack, +) OPERATOR(Pack, -) OPERATOR(Pack, *) OPERATOR(Pack, /)
    OPERATOR(Pack, &) OPERATOR(Pack, |) OPERATOR(Pack, ^)
    friend INLINE Pack operator<<(Pack a, int bits) { EACH(Pack, a.part[i] << bits); }
    friend INLINE Pack operator>>(Pack a, int bits) { EACH(Pack, a.part[i] >> bits); }
    friend INLINE Pack operator-(Pack a) { EACH(Pack, -a.part[i]); }
    friend INLINE Pack operator~(Pack a) { EACH(Pack, ~a.part[i]); }
};

using Vec = Pack<real, REGISTERS>;
using Bits = Pack<word, REGISTERS>;
using Wide = Pack<double, REGISTERS * (SINGLE ? 2 : 1)>;  // the lanes of a Vec, as doubles
using Doubles = Pack<double, REGISTERS>;                  // a running sum

INLINE Bits bits(Vec a) { EACH(Bits, a.part[i]); }
INLINE Vec from_bits(Bits a) { EACH(Vec, a.part[i]); }

// Calls the intrinsic for the register's element type.
#define X86_CALL(name, R, ...)                                             \
    if constexpr (std::is_same_v<R, Register<float>>)                      \
        return X86(name##_ps)(__VA_ARGS__);                                \
    else                                                                   \
        return X86(name##_pd)(__VA_ARGS__)

#if defined(__AVX512F__)
// A bit for each lane. The intrinsics keep it in the mask registers.
struct Mask {
    using Part = std::conditional_t<SINGLE, __mmask16, __mmask8>;
    static constexpr int PARTS = REGISTERS;
    Part part[REGISTERS];

    Mask() = default;
    INLINE Mask(int all) { FOR_PARTS(REGISTERS, part[i] = -all) }
#define K(name, ...) SINGLE ? _k##name##_mask16(__VA_ARGS__) : _k##name##_mask8(__VA_ARGS__)
// GCC cannot see through them, so it gets a constant as a plain number.
#define LOGIC(op, name)                                                                    \
    friend INLINE Mask operator op(Mask a, Mask b) {                                       \
        EACH(Mask, __builtin_constant_p(a.part[i]) || __builtin_constant_p(b.part[i])      \
                       ? a.part[i] op b.part[i] : K(name, a.part[i], b.part[i]));          \
    }
    LOGIC(&, and) LOGIC(|, or) LOGIC(^, xor)
    friend INLINE Mask operator~(Mask a) { EACH(Mask, __builtin_constant_p(a.part[i]) ? ~a.part[i] : K(not, a.part[i])); }
#undef K
};

template <int Test> INLINE auto compare(__m512 a, __m512 b) { return _mm512_cmp_ps_mask(a, b, Test); }
template <int Test> INLINE auto compare(__m512d a, __m512d b) { return _mm512_cmp_pd_mask(a, b, Test); }
template <class R> INLINE R blend(Mask::Part k, R yes, R no) { X86_CALL(mask_mov, R, no, k, yes); }
#define COMPARISON(name, test, ...) \
    INLINE Mask name(Vec a, Vec b) { EACH(Mask, compare<test>(a.part[i], b.part[i])); }

INLINE Vec where(Mask mask, Vec yes, Vec no) { EACH(Vec, blend(mask.part[i], yes.part[i], no.part[i])); }
INLINE Vec keep_if(Mask mask, Vec a) { return where(mask, a, 0); }
INLINE Vec zero_if(Mask mask, Vec a) { return where(mask, 0, a); }
INLINE Vec nan_if(Mask mask, Vec a) { return where(mask, std::numeric_limits<real>::quiet_NaN(), a); }
template <class R> INLINE R masked_add(Mask::Part k, R a, R b) { X86_CALL(mask_add, R, a, k, a, b); }
INLINE Vec add_if(Mask mask, Vec a, Vec b) {
    EACH(Vec, __builtin_constant_p(mask.part[i]) && !Mask::Part(~mask.part[i])
                  ? a.part[i] + b.part[i] : masked_add(mask.part[i], a.part[i], b.part[i]));
}
#else
using Mask = Bits;  // all ones or all zeros in each lane
#define COMPARISON(name, test, ...) INLINE Mask name(Vec a, Vec b) { EACH(Mask, __VA_ARGS__); }

INLINE Vec keep_if(Mask mask, Vec a) { return from_bits(bits(a) & mask); }
INLINE Vec zero_if(Mask mask, Vec a) { return from_bits(bits(a) & ~mask); }
INLINE Vec nan_if(Mask mask, Vec a) { return from_bits(bits(a) | mask); }
INLINE Vec add_if(Mask mask, Vec a, Vec b) { return a + keep_if(mask, b); }
INLINE Vec where(Mask mask, Vec yes, Vec no) {
#if defined(__AVX2__)
    EACH(Vec, (Register<std::make_signed_t<word>>)mask.part[i] < 0 ? yes.part[i] : no.part[i]);
#else
    return from_bits((mask & bits(yes)) | (~mask & bits(no)));
#endif
}
#endif

COMPARISON(operator<, _CMP_LT_OQ, a.part[i] < b.part[i])
COMPARISON(operator<=, _CMP_LE_OQ, a.part[i] <= b.part[i])
COMPARISON(operator>, _CMP_GT_OQ, a.part[i] > b.part[i])
COMPARISON(operator>=, _CMP_GE_OQ, a.part[i] >= b.part[i])
COMPARISON(operator==, _CMP_EQ_OQ, a.part[i] == b.part[i])
COMPARISON(operator!=, _CMP_NEQ_UQ, a.part[i] != b.part[i])
COMPARISON(not_below, _CMP_NLT_UQ, ~(a.part[i] < b.part[i]))
COMPARISON(not_at_least, _CMP_NGE_UQ, ~(a.part[i] >= b.part[i]))

INLINE Vec where_negative(Vec sign, Vec yes, Vec no) {
#if defined(__AVX2__) && !defined(__AVX512F__)
    return where(bits(sign), yes, no);
#else
    return where(sign < 0, yes, no);
#endif
}

// Both give b where either is NaN, as x86 does.
#if defined(X86)
template <class R> INLINE R lesser(R a, R b) { X86_CALL(min, R, a, b); }
template <class R> INLINE R greater(R a, R b) { X86_CALL(max, R, a, b); }
#else
template <class R> INLINE R lesser(R a, R b) { return a < b ? a : b; }
template <class R> INLINE R greater(R a, R b) { return a > b ? a : b; }
#endif

#if defined(__AVX2__) || defined(__aarch64__)
constexpr bool HAS_FMA = true;  // muladd rounds once
#else
constexpr bool HAS_FMA = false;
#endif

template <class R> INLINE R multiply_add(R a, R b, R c) {
#if defined(__AVX2__)
    X86_CALL(fmadd, R, a, b, c);
#elif defined(__aarch64__)
    if constexpr (std::is_same_v<R, Register<float>>) return (R)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
    else return (R)vfmaq_f64((float64x2_t)c, (float64x2_t)a, (float64x2_t)b);
#else
    return a * b + c;
#endif
}

INLINE Vec vmin(Vec a, Vec b) { EACH(Vec, lesser(a.part[i], b.part[i])); }
INLINE Vec vmax(Vec a, Vec b) { EACH(Vec, greater(a.part[i], b.part[i])); }
template <class R> INLINE R square_root(R a) {
#if defined(X86)
    X86_CALL(sqrt, R, a);
#else
    UNROLLED(i, REGISTER_LANES) a[i] = SINGLE ? __builtin_sqrtf(a[i]) : __builtin_sqrt(a[i]);
    return a;
#endif
}

INLINE Vec vsqrt(Vec a) { EACH(Vec, square_root(a.part[i])); }
INLINE Vec muladd(Vec a, Vec b, Vec c) { EACH(Vec, multiply_add(a.part[i], b.part[i], c.part[i])); }

// Only AVX-512 has these two, and nothing calls them elsewhere.
constexpr bool HAS_LOOKUP = REGISTER_BYTES == 64;
#if defined(__AVX512F__)
template <class R> INLINE R permute(R low, __m512i i, R high) { X86_CALL(permutex2var, R, low, i, high); }
template <class R> INLINE R scaled(R a, R exponent) { X86_CALL(scalef, R, a, exponent); }
INLINE Vec lookup(Vec table, Bits index) { EACH(Vec, permute(table.part[0], (__m512i)index.part[i], table.part[1])); }
INLINE Vec scale_by(Vec a, Vec exponent) { EACH(Vec, scaled(a.part[i], exponent.part[i])); }
#else
INLINE Vec lookup(Vec, Bits) { __builtin_trap(); }
INLINE Vec scale_by(Vec, Vec) { __builtin_trap(); }
#endif

// ---- Across lanes ----

template <class R> struct Halves {
    using Half = Register<std::decay_t<decltype(R{}[0])>, sizeof(R) / 2>;
    static constexpr int COUNT = sizeof(Half) / sizeof(R{}[0]);
    using Lanes = std::make_index_sequence<COUNT>;

    template <int From, size_t... I> static INLINE Half take(R a, std::index_sequence<I...>) {
        return Half{a[From + I]...};
    }
    static INLINE Half low(R a) { return take<0>(a, Lanes{}); }
    static INLINE Half high(R a) {
#if defined(__AVX2__)
        if constexpr (sizeof(R) == 32) return (Half)_mm256_extractf128_ps((__m256)a, 1);
#endif
        return take<COUNT>(a, Lanes{});
    }
    static INLINE R join(Half low, Half high) {
#if defined(__AVX512F__)
        if constexpr (sizeof(R) == 64)
            return (R)_mm512_insertf64x4(_mm512_castpd256_pd512((__m256d)low), (__m256d)high, 1);
        else
#endif
#if defined(__AVX2__)
        if constexpr (sizeof(R) == 32) return (R)_mm256_set_m128((__m128)high, (__m128)low);
        else
#endif
        return (R)Register<uint64_t, 16>{(uint64_t)low, (uint64_t)high};
    }
};

// Lane i of the result is lane Index::of(i) of a, then b.
template <class Index, class R, size_t... I> INLINE R shuffle(R a, R b, std::index_sequence<I...>) {
#if defined(__clang__)
    return __builtin_shufflevector(a, b, Index::of(I)...);
#else
    return __builtin_shuffle(a, b, decltype(a < b){Index::of(I)...});
#endif
}
template <class Index, class R> INLINE R shuffle(R a, R b) {
    return shuffle<Index>(a, b, std::make_index_sequence<sizeof a / sizeof a[0]>{});
}

template <int Distance> struct Partner {
    static constexpr int of(int lane) { return lane ^ Distance; }
};

// Combines all lanes pairwise.
template <int Distance, class R, class Combine> INLINE auto combine_lanes(R a, Combine combine) {
    if constexpr (Distance == 0) return a[0];
    else return combine_lanes<Distance / 2>(combine(a, shuffle<Partner<Distance>>(a, a)), combine);
}
template <class T, int N, class Combine> INLINE T combine_lanes(Pack<T, N> a, Combine combine) {
    FOR_PARTS(N, if (i) a.part[0] = combine(a.part[0], a.part[i]))
    return combine_lanes<REGISTER_BYTES / sizeof(T) / 2>(a.part[0], combine);
}

template <class T, int N> INLINE T sum_of_lanes(Pack<T, N> v) {
    return combine_lanes(v, [](auto a, auto b) { return a + b; });
}
INLINE real max_of_lanes(Vec v) {
    return combine_lanes(v, [](auto a, auto b) { return greater(a, b); });
}

INLINE real first_lane(Vec v) { return v.part[0][0]; }

INLINE bool any_lane(Mask mask) {
#if defined(__AVX512F__)
    if (__builtin_constant_p(mask.part[0] | mask.part[1])) return mask.part[0] | mask.part[1];
    return !(SINGLE ? _kortestz_mask16_u8(mask.part[0], mask.part[1])
                    : _kortestz_mask8_u8(mask.part[0], mask.part[1]));
#elif defined(X86)
    return X86(movemask_ps)((Register<float>)(mask.part[0] | mask.part[1]));
#else
    auto words = (Register<uint64_t>)(mask.part[0] | mask.part[1]);
    return words[0] | words[1];
#endif
}

// ---- Memory and conversions ----

template <class P, class T> INLINE P load_pack(const T* source) {
    EACH(P, read_as<typename P::Part>(source + i * (REGISTER_BYTES / sizeof(T))));
}
INLINE Vec load(const real* source) { return load_pack<Vec>(source); }
INLINE Wide load_wide(const double* source) { return load_pack<Wide>(source); }
INLINE void store(real* destination, Vec v) {
    FOR_PARTS(REGISTERS, write_to(destination + i * REGISTER_LANES, v.part[i]))
}

INLINE void store_where(real* destination, Mask mask, Vec v) {
#if defined(__AVX512F__)
    FOR_PARTS(REGISTERS,
        if (SINGLE) _mm512_mask_storeu_ps(destination + i * REGISTER_LANES, mask.part[i], (__m512)v.part[i]);
        else _mm512_mask_storeu_pd(destination + i * REGISTER_LANES, mask.part[i], (__m512d)v.part[i]))
#else
    store(destination, where(mask, v, load(destination)));
#endif
}

// Stores past the cache, without first reading what is there, to a multiple of 16 bytes.
template <class R> INLINE void stream_register(char* destination, R a) {
#if defined(X86)
    if constexpr (sizeof(R) == 16) _mm_stream_ps((float*)destination, (__m128)a);
    else {
        stream_register(destination, Halves<R>::low(a));
        stream_register(destination + sizeof(R) / 2, Halves<R>::high(a));
    }
#else
    write_to(destination, a);
#endif
}
INLINE void stream_aligned(real* destination, Vec v) {
#if defined(X86)
    FOR_PARTS(REGISTERS, X86(stream_ps)((float*)destination + i * REGISTER_BYTES / 4, (Register<float>)v.part[i]))
#else
    store(destination, v);
#endif
}
INLINE void stream(real* destination, Vec v) {
    if (__builtin_expect((uintptr_t)destination % REGISTER_BYTES == 0, 1)) return stream_aligned(destination, v);
    FOR_PARTS(REGISTERS, stream_register((char*)destination + i * REGISTER_BYTES, v.part[i]))
}
INLINE void finish_streams() {
#if defined(X86)
    _mm_sfence();
#endif
}

template <size_t... I> INLINE Vec::Part counting(std::index_sequence<I...>) { return Vec::Part{I...}; }
INLINE Vec lane_numbers() {
    EACH(Vec, counting(std::make_index_sequence<REGISTER_LANES>{}) + real(i * REGISTER_LANES));
}

// The lanes whose bits are set.
INLINE Mask lanes_in(uint32_t set) {
#if defined(__AVX512F__)
    EACH(Mask, set >> i * REGISTER_LANES);
#else
    Bits own_bit;
    UNROLLED(lane, LANES) own_bit.part[lane / REGISTER_LANES][lane % REGISTER_LANES] = 1u << lane;
    // As a number, such a pattern would be subnormal.
    return from_bits((Bits(set) & own_bit) | bits(1)) != 1;
#endif
}

template <class R> INLINE Register<double> to_doubles(R a) {
    if constexpr (!SINGLE) return a;
#if defined(__AVX2__)
    else return X86(cvtps_pd)(a);
#elif defined(X86)
    else return _mm_cvtps_pd((__m128)Register<double>{(double)(Register<double, 8>(a))[0]});
#else
    else return __builtin_convertvector(a, Register<double>);
#endif
}

template <class R> INLINE R from_doubles(const Register<double>* a) {
    if constexpr (!SINGLE) return a[0];
    else {
        using Half = typename Halves<R>::Half;
        return Halves<R>::join(__builtin_convertvector(a[0], Half), __builtin_convertvector(a[1], Half));
    }
}

INLINE Wide load_widened(const real* source) {
    using Half = Register<real, REGISTER_BYTES / (SINGLE ? 2 : 1)>;
    EACH(Wide, to_doubles(read_as<Half>(source + i * (REGISTER_BYTES / 8))));
}
template <class R> INLINE auto half_of(R a, bool high) {
    if constexpr (SINGLE) return high ? Halves<R>::high(a) : Halves<R>::low(a);
    else return a;
}
INLINE Wide widen(Vec a) { EACH(Wide, to_doubles(half_of(a.part[SINGLE ? i / 2 : i], i % 2))); }
INLINE Vec narrow(Wide a) { EACH(Vec, from_doubles<Vec::Part>(a.part + (SINGLE ? 2 * i : i))); }

template <class T = void> INLINE Wide muladd(Wide a, Wide b, Wide c) {
    EACH(Wide, multiply_add(a.part[i], b.part[i], c.part[i]));
}

// Adds a vector to a running sum, in double precision.
INLINE Doubles add_exactly(Doubles sum, Wide wide) {
    EACH(Doubles, sum.part[i] + (SINGLE ? wide.part[i] + wide.part[Wide::PARTS - 1 - i] : wide.part[i]));
}

// Converts bytes, counting any above `most` as that.
template <class T> INLINE void from_bytes(const char* source, ptrdiff_t count, T* destination, uint8_t most) {
    ptrdiff_t i = 0;
#if defined(__AVX2__)
    for (; i + 8 <= count; i += 8) {
        __m128i bytes = _mm_min_epu8(_mm_loadl_epi64((const __m128i*)(source + i)), _mm_set1_epi8(most));
        if constexpr (sizeof(T) == 4)
            _mm256_storeu_ps(destination + i, _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(bytes)));
        else
            UNROLLED(half, 2) _mm256_storeu_pd(destination + i + 4 * half,
                _mm256_cvtepi32_pd(_mm_cvtepu8_epi32(half ? _mm_srli_epi64(bytes, 32) : bytes)));
    }
#endif
    for (; i < count; i++) destination[i] = int32_t((uint8_t)source[i] < most ? (uint8_t)source[i] : most);
}

// Converts IEEE binary16 values.
template <class T> INLINE void from_halves(const char* source, ptrdiff_t count, T* destination) {
    ptrdiff_t i = 0;
#if defined(__AVX2__)
    if constexpr (sizeof(T) == 4)
        for (; i + REGISTER_BYTES / 4 <= count; i += REGISTER_BYTES / 4)
            X86(storeu_ps)(destination + i,
                           X86(cvtph_ps)(read_as<Register<long long, REGISTER_BYTES / 2>>(source + 2 * i)));
#endif
    for (; i < count; i++) {
        uint32_t half = read_as<uint16_t>(source + 2 * i);
        uint32_t moved = (half & 0x8000) << 16 | (half & 0x7fff) << 13;
        moved |= (half & 0x7c00) == 0x7c00 ? 0x7f800000 : 0;  // infinity and NaN
        destination[i] = read_as<float>(&moved) * 0x1p112f;   // the exponents' biases differ by 112
    }
}

// ---- Transposition ----
// A register is a row of 16-byte pieces. Pieces move by loads and stores, and only the values
// within a piece need shuffles.

constexpr int PIECE_LANES = 16 / sizeof(real);

template <int High> struct Zip {
    static constexpr int of(int lane) {
        int within = lane % PIECE_LANES;
        return lane - within + High * PIECE_LANES / 2 + within / 2 + within % 2 * REGISTER_LANES;
    }
};

INLINE void transpose_pieces(Vec::Part (&square)[PIECE_LANES]) {
    UNROLLED(round, PIECE_LANES / 2) {
        Vec::Part zipped[PIECE_LANES];
        UNROLLED(i, PIECE_LANES / 2) {
            zipped[2 * i] = shuffle<Zip<0>>(square[i], square[i + PIECE_LANES / 2]);
            zipped[2 * i + 1] = shuffle<Zip<1>>(square[i], square[i + PIECE_LANES / 2]);
        }
        UNROLLED(i, PIECE_LANES) square[i] = zipped[i];
    }
}

// Each piece holds the first Columns values at its address. Nothing past them is touched.
template <int Columns, int Bytes>
INLINE Register<real, Bytes> load_pieces(const char* source, ptrdiff_t stride) {
    using R = Register<real, Bytes>;
    constexpr int USED = Columns * sizeof(real);
    if constexpr (Bytes > 16)
        return Halves<R>::join(load_pieces<Columns, Bytes / 2>(source, stride),
                               load_pieces<Columns, Bytes / 2>(source + Bytes / 32 * stride, stride));
    else if constexpr (USED == 16) return read_as<R>(source);
    else if constexpr (USED == 4) return R{read_as<real>(source)};
    else {
        R piece = (R)Register<double, 16>{read_as<double>(source)};
        if constexpr (USED == 12) piece[2] = read_as<real>(source + 8);
        return piece;
    }
}

template <int Columns, class R> INLINE void store_pieces(char* destination, ptrdiff_t stride, R a) {
    constexpr int USED = Columns * sizeof(real);
    if constexpr (sizeof(R) > 16) {
        store_pieces<Columns>(destination, stride, Halves<R>::low(a));
        store_pieces<Columns>(destination + sizeof(R) / 32 * stride, stride, Halves<R>::high(a));
    } else if constexpr (USED == 16) std::memcpy(destination, &a, 16);
    else {
        // memcpy would take these through an integer register.
        typedef double Pair __attribute__((aligned(1)));
        typedef real Odd __attribute__((aligned(1)));
        if constexpr (USED >= 8) *(Pair*)destination = ((Register<double, 16>)a)[0];
        if constexpr (USED != 8) *(Odd*)(destination + USED - 4) = a[Columns - 1];
    }
}

// Dense rows of very few values take fewer steps if whole registers are shuffled: each result takes
// its lanes from one source after another.
template <bool ToColumns, int Count, int Result, int Source> struct Pick {
    static constexpr int of(int lane) {
        int place = Result * REGISTER_LANES + lane;
        int from = ToColumns ? lane * Count + Result : place % Count * REGISTER_LANES + place / Count;
        if (from / REGISTER_LANES == Source) return REGISTER_LANES + from % REGISTER_LANES;
        return Source == 1 ? from % REGISTER_LANES : lane;
    }
};

template <bool ToColumns, int Count, int Result, int Source = Count - 1>
INLINE Vec::Part pick(const Vec::Part* sources) {
    if constexpr (Source == 0) return sources[0];
    else return shuffle<Pick<ToColumns, Count, Result, Source>>(
        pick<ToColumns, Count, Result, Source - 1>(sources), sources[Source]);
}

template <bool ToColumns, int Count>
INLINE void transpose_dense(char* rows, ptrdiff_t, char* columns, ptrdiff_t column_stride) {
    Vec::Part sources[Count];
    FOR_PARTS(Count, sources[i] = read_as<Vec::Part>(ToColumns ? rows + i * REGISTER_BYTES : columns + i * column_stride))
    FOR_PARTS(Count, write_to(ToColumns ? columns + i * column_stride : rows + i * REGISTER_BYTES,
                              pick<ToColumns, Count, i>(sources)))
}

template <bool ToColumns, int Columns>
INLINE void transpose_group(char* rows, ptrdiff_t row_stride, char* columns, ptrdiff_t column_stride) {
    Vec::Part square[PIECE_LANES] = {};
    if constexpr (ToColumns) {
        UNROLLED(i, PIECE_LANES) square[i] =
            load_pieces<Columns, REGISTER_BYTES>(rows + i * row_stride, PIECE_LANES * row_stride);
        transpose_pieces(square);
        UNROLLED(i, Columns) write_to(columns + i * column_stride, square[i]);
    } else {
        UNROLLED(i, Columns) square[i] = read_as<Vec::Part>(columns + i * column_stride);
        transpose_pieces(square);
        UNROLLED(i, PIECE_LANES)
            store_pieces<Columns>(rows + i * row_stride, PIECE_LANES * row_stride, square[i]);
    }
}

// Between `length` rows of `count` values and `count` columns, for a length of at least
// REGISTER_LANES. Strides are in bytes.
template <bool ToColumns, int Columns = PIECE_LANES>
INLINE void transpose(char* rows, ptrdiff_t row_stride, char* columns, ptrdiff_t column_stride,
                      ptrdiff_t count, ptrdiff_t length) {
    auto down_the_rows = [&](auto step) __attribute__((__always_inline__)) {
        for (ptrdiff_t done = 0; done < length; done += REGISTER_LANES) {
            ptrdiff_t at = done < length - REGISTER_LANES ? done : length - REGISTER_LANES;
            step(rows + at * row_stride, row_stride, columns + at * sizeof(real), column_stride);
        }
    };
    if (Columns == PIECE_LANES && row_stride == count * ptrdiff_t(sizeof(real))) {
        if (count == 2) return down_the_rows(transpose_dense<ToColumns, 2>);
        if (count == 3) return down_the_rows(transpose_dense<ToColumns, 3>);
    }
    for (; count >= Columns; count -= Columns) {
        down_the_rows(transpose_group<ToColumns, Columns>);
        rows += Columns * sizeof(real);
        columns += Columns * column_stride;
    }
    if constexpr (Columns > 1)
        transpose<ToColumns, Columns - 1>(rows, row_stride, columns, column_stride, count, length);
}

// ---- Single registers, for loops that need many sums in flight ----

using Reg = Pack<real, 1>;

INLINE Reg muladd(Reg a, Reg b, Reg c) { EACH(Reg, multiply_add(a.part[i], b.part[i], c.part[i])); }
INLINE void store_register(real* destination, Reg a) { write_to(destination, a.part[0]); }
INLINE void add_to(real* totals, Reg a) {
    Reg::Part sums = read_as<Reg::Part>(totals) + a.part[0];
    std::memcpy(totals, &sums, REGISTER_BYTES);
}

// The first `count` values, and zeros. Nothing past them is touched.
template <class T> INLINE Reg load_first(const T* source, int count) {
    if (count == REGISTER_LANES) return load_pack<Reg>(source);
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4) { EACH(Reg, _mm512_maskz_loadu_ps((1 << count) - 1, source)); }
    else { EACH(Reg, _mm512_maskz_loadu_pd((1 << count) - 1, source)); }
#elif defined(__AVX2__)
    auto wanted = (__m256i)(lane_numbers().part[0] < (T)count);
    if constexpr (sizeof(T) == 4) { EACH(Reg, _mm256_maskload_ps(source, wanted)); }
    else { EACH(Reg, _mm256_maskload_pd(source, wanted)); }
#else
    Reg first = 0;
    UNROLLED(i, REGISTER_LANES - 1) if (i < count) first.part[0][i] = source[i];
    return first;
#endif
}

// The same, read once: GCC would read it again for each use.
INLINE Reg load_held(const real* source, int count) {
    Reg::Part held = load_first(source, count).part[0];
#if defined(X86)
    __asm__("" : "+v"(held));
#endif
    EACH(Reg, held);
}

template <class R> INLINE auto sum_of_pieces(R a) {
    if constexpr (sizeof(R) == 16) return a;
    else return sum_of_pieces(Halves<R>::low(a) + Halves<R>::high(a));
}

// Adds the sum of each of four registers' lanes to one of four totals.
INLINE void add_four_sums(real* totals, Reg a, Reg b, Reg c, Reg d) {
    auto pair = [](auto x, auto y) { return shuffle<Zip<0>>(x, y) + shuffle<Zip<1>>(x, y); };
    auto add = [](real* to, auto pieces) {
        auto sums = read_as<Register<real, 16>>(to) + sum_of_pieces(pieces);
        std::memcpy(to, &sums, 16);
    };
    if (SINGLE) add(totals, pair(pair(a.part[0], c.part[0]), pair(b.part[0], d.part[0])));
    else add(totals, pair(a.part[0], b.part[0])), add(totals + 2, pair(c.part[0], d.part[0]));
}

}  // namespace
