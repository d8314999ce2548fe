# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""A pass over memory that computes nothing, built for this machine: no loss can go faster."""

cimport numpy as cnp
from cython.parallel cimport prange
from libc.string cimport memset

cnp.import_array()

cdef extern from * nogil:
    """
    #ifdef __AVX512F__
    #include <immintrin.h>
    typedef __m512i Vector;
    #define stream_out _mm512_stream_si512
    #elif defined(__AVX__)
    #include <immintrin.h>
    typedef __m256i Vector;
    #define stream_out _mm256_stream_si256
    #else
    typedef long long Vector __attribute__((vector_size(16)));
    #define stream_out(to, x) (*(to) = (x))
    #endif
    #define consume(x) do { volatile Vector kept = (x); (void)kept; } while (0)
    """
    ctypedef long long Vector
    void stream_out(Vector* to, Vector x)  # past the caches
    void consume(Vector x)  # so that the compiler keeps the reads
    void prefetch "__builtin_prefetch"(const void* address)

cdef enum:
    LINE = 64  # bytes
    STEP = 4  # vectors taken from one stream before moving on to the next

cdef struct Style:
    int threads
    int streams  # places at which each thread reads at once, to keep more loads in flight
    int ahead  # bytes by which to prefetch, or 0
    bint past_caches


def bare_pass(tuple arrays, cnp.ndarray output, int threads, int streams, int ahead,
              bint past_caches):
    """Read every array, and fill the output, if there is one, which has the first's size.

    The arrays may have any strides: their size in bytes is read from their start.
    """
    cdef Style style = Style(threads, streams, ahead, past_caches)
    cdef cnp.ndarray first = arrays[0], other
    cdef cnp.npy_intp size = cnp.PyArray_NBYTES(first)
    cdef Vector* beside = NULL
    for other in arrays[1:]:
        if not beside and cnp.PyArray_NBYTES(other) == size:
            beside = first_line(other)
        else:
            sweep(first_line(other), NULL, NULL, cnp.PyArray_NBYTES(other), style)
    sweep(first_line(first), beside, NULL if output is None else first_line(output), size, style)


def zero(cnp.ndarray output):
    """Write zeros, on every thread."""
    cdef char* out = <char*>cnp.PyArray_DATA(output)
    cdef Py_ssize_t size = cnp.PyArray_NBYTES(output)
    cdef Py_ssize_t page
    for page in prange(size // 4096, schedule="static", nogil=True):
        memset(out + 4096 * page, 0, 4096)


cdef Vector* first_line(cnp.ndarray array) noexcept:
    return <Vector*>((<size_t>cnp.PyArray_DATA(array) + LINE - 1) // LINE * LINE)


cdef void sweep(Vector* a, Vector* b, Vector* out, Py_ssize_t size, Style style) noexcept nogil:
    # Dropping a few bytes at each end can only make the limit harder to reach.
    cdef Py_ssize_t vectors = max(size - LINE, 0) // sizeof(Vector)
    cdef Py_ssize_t length = vectors // (STEP * style.streams * style.threads) * STEP
    cdef int thread
    if style.threads == 1:
        share(a, b, out, 0, length, style)
    else:
        for thread in prange(style.threads, num_threads=style.threads, schedule="static"):
            share(a, b, out, thread * style.streams * length, length, style)


cdef void share(Vector* a, Vector* b, Vector* out, Py_ssize_t start, Py_ssize_t length,
                Style style) noexcept nogil:
    if not length:
        return
    cdef Vector total = a[start]
    cdef Vector x[STEP]
    cdef Py_ssize_t i, at
    cdef int stream, k
    for i in range(length // STEP):
        for stream in range(style.streams):
            at = start + stream * length + i * STEP
            if style.ahead:
                for k in range(<int>(STEP * sizeof(Vector) // LINE)):
                    prefetch(<char*>(a + at) + style.ahead + k * LINE)
                    if b:
                        prefetch(<char*>(b + at) + style.ahead + k * LINE)
            for k in range(STEP):
                x[k] = a[at + k]
            if b:
                for k in range(STEP):
                    x[k] ^= b[at + k]
            if not out:
                total ^= (x[0] ^ x[1]) ^ (x[2] ^ x[3])
            elif style.past_caches:
                for k in range(STEP):
                    stream_out(out + at + k, x[k])
            else:
                for k in range(STEP):
                    out[at + k] = x[k]
    consume(total)
