# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""A pass over memory that computes nothing, tuned for this machine: no loss can go faster."""

cimport numpy as cnp
from cython.parallel cimport prange
from libc.string cimport memset
from openmp cimport omp_get_max_threads

cnp.import_array()

cdef extern from *:
    "typedef long long Vector __attribute__((vector_size(32), aligned(1)));"
    ctypedef long long Vector

cdef enum:
    STEP = 4  # vectors taken from one stream before moving on to the next
    THREADED_BYTES = 1 << 17

cdef Vector sink  # the sums end here, so that the compiler keeps the reads


def bare_pass(tuple arrays, cnp.ndarray output, int streams):
    """Read every array, and fill the output, if there is one, which has the first's size.

    Each thread reads at `streams` places at once, which can keep more loads in flight.
    The arrays may have any strides: their size in bytes is read from their start.
    """
    cdef cnp.ndarray first = arrays[0], other
    cdef cnp.npy_intp size = cnp.PyArray_NBYTES(first)
    cdef Vector* beside = NULL
    for other in arrays[1:]:
        if not beside and cnp.PyArray_NBYTES(other) == size:
            beside = data(other)
        else:
            sweep(data(other), NULL, NULL, cnp.PyArray_NBYTES(other), streams)
    sweep(data(first), beside, NULL if output is None else data(output), size, streams)


def zero(cnp.ndarray output):
    """Write zeros, on every thread."""
    cdef char* out = <char*>data(output)
    cdef Py_ssize_t size = cnp.PyArray_NBYTES(output)
    cdef Py_ssize_t page
    for page in prange(size // 4096, schedule="static", nogil=True):
        memset(out + 4096 * page, 0, 4096)


cdef Vector* data(cnp.ndarray array) noexcept:
    return <Vector*>cnp.PyArray_DATA(array)


cdef void sweep(Vector* a, Vector* b, Vector* out, Py_ssize_t size, int streams) noexcept nogil:
    cdef int thread, threads = omp_get_max_threads() if size >= THREADED_BYTES else 1
    # Dropping the last few bytes can only make the limit harder to reach.
    cdef Py_ssize_t length = size // (sizeof(Vector) * STEP * streams * threads) * STEP
    if threads == 1:
        share(a, b, out, 0, length, streams)
    else:
        for thread in prange(threads, schedule="static"):
            share(a, b, out, thread * streams * length, length, streams)


cdef void share(
    Vector* a, Vector* b, Vector* out, Py_ssize_t start, Py_ssize_t length, int streams
) noexcept nogil:
    global sink
    cdef Vector x, total = sink
    cdef Py_ssize_t i, at
    cdef int stream, k
    for i in range(length // STEP):
        for stream in range(streams):
            at = start + stream * length + i * STEP
            for k in range(STEP):
                x = a[at + k] ^ b[at + k] if b else a[at + k]
                if out:
                    out[at + k] = x
                else:
                    total ^= x
    sink = total
