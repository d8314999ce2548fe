# Cython's view of vec.hpp.
#
# The vector types are declared as the scalars that they act like, so formulas are plain
# arithmetic, and a number stands for itself in every lane. C++ checks the true types.

cdef enum:
    MAX_LANES = 32

cdef extern from "vec.hpp" nogil:
    ctypedef double real
    ctypedef double Vec
    ctypedef double Wide
    ctypedef double Doubles
    ctypedef size_t Bits
    ctypedef bint Mask

    const bint SINGLE, HAS_FMA, HAS_LOOKUP
    const bint IS_TUNED "HAS_FMA"  # older processors get no extra copies of a loop, to save space
    const int LANES, REGISTER_LANES, MANTISSA_BITS, EXPONENT_BIAS
    const real SMALLEST_NORMAL, LARGEST

    Bits bits(Vec)
    Vec from_bits(Bits)
    Mask not_below(Vec, Vec)  # true where either is NaN
    Mask not_at_least(Vec, Vec)  # the same
    Mask lanes_in(unsigned int)  # those whose bits are set
    Vec where(Mask, Vec, Vec)
    Vec keep_if(Mask, Vec)  # and 0 elsewhere
    Vec zero_if(Mask, Vec)
    Vec nan_if(Mask, Vec)
    Vec add_if(Mask, Vec, Vec)  # the first, plus the second where it holds
    const Mask ALL_LANES "(~Mask(0))"
    Vec where_negative(Vec, Vec, Vec)  # either, at −0 and NaN
    Vec vmin(Vec, Vec)  # the second, where either is NaN
    Vec vmax(Vec, Vec)
    Vec vsqrt(Vec)
    Vec muladd(Vec, Vec, Vec)
    Vec lookup(Vec table, Bits index)  # with HAS_LOOKUP: the lane that the low bits number
    Vec scale_by(Vec, Vec exponent)  # with HAS_LOOKUP: times 2 to the floor of the exponent

    Vec lane_numbers()
    double sum_of_lanes(Vec)
    real max_of_lanes(Vec)
    bint any_lane(Mask)
    real first_lane(Vec)

    Vec load(const real*)
    Wide load_wide(const double*)
    void store(real*, Vec)
    void store_where(real*, Mask, Vec)
    void stream(real*, Vec)  # to a multiple of 16 bytes, past the cache
    void stream_aligned(real*, Vec)  # to a multiple of a register's size
    void finish_streams()
    bint likely(bint)  # Cython's own macros
    bint unlikely(bint)
    void prefetch "__builtin_prefetch"(const void*)
    Wide load_widened(const real*)
    Wide widen(Vec)
    Vec narrow(Wide)
    Doubles add_exactly(Doubles, Wide)
    void from_bytes(const char*, Py_ssize_t, void*, unsigned char)
    void from_halves(const char*, Py_ssize_t, void*)

    void rows_to_columns "transpose<true>"(char*, Py_ssize_t, char*, Py_ssize_t, Py_ssize_t,
                                           Py_ssize_t)
    void columns_to_rows "transpose<false>"(char*, Py_ssize_t, char*, Py_ssize_t, Py_ssize_t,
                                            Py_ssize_t)

    ctypedef double Reg  # a single register, of REGISTER_LANES lanes
    Reg load_first(const real*, int)
    Reg load_held(const real*, int)
    void store_register(real*, Reg)
    void add_to(real*, Reg)
    void add_four_sums(real*, Reg, Reg, Reg, Reg)
