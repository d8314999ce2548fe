"""Recycles the memory of large outputs.

malloc gives a large block back to the system when it is freed, and the system clears every page
of the next one. That takes longer than most losses do, and a training loop would pay it on each
step. So the last blocks to be freed are kept for the next outputs of the same size. The largest are
marked as free, so the system can take their pages whenever it needs them. It cannot take their
addresses, so nothing is kept where those are limited.
"""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from libc.string cimport strncpy

from .system cimport address_space_is_limited, offer_pages

cnp.import_array()

cdef extern from *:
    ctypedef struct PyDataMemAllocator:
        void* ctx
        void* (*malloc)(void*, size_t) noexcept
        void* (*realloc)(void*, void*, size_t) noexcept
        void (*free)(void*, void*, size_t) noexcept

    ctypedef struct PyDataMem_Handler:
        char name[127]
        PyDataMemAllocator allocator

    PyObject* PyDataMem_DefaultHandler
    object PyDataMem_SetHandler(object)
    object PyDataMem_GetHandler()

    # The first steals the reference that the second makes.
    object empty_like "PyArray_NewLikeArray"(cnp.ndarray, cnp.NPY_ORDER, cnp.PyArray_Descr*, int)
    cnp.PyArray_Descr* descriptor "PyArray_DescrFromType"(int)

cdef enum:
    LEAST_RECYCLED = 33554432  # 32 MiB: malloc itself keeps smaller blocks
    MOST_RECYCLED = 1073741824
    LEAST_MARKED = 134217728  # marking interrupts every running thread, once for each page
    HUGE_PAGE = 2097152  # a block starts on one, and only whole ones are marked
    SPARES = 2  # a gradient and a Hessian

cdef struct Block:
    void* data
    size_t size

cdef Block spares[SPARES]
cdef cython.pymutex spares_lock
cdef PyDataMem_Handler recycling_handler = (
    <PyDataMem_Handler*>PyCapsule_GetPointer(<object>PyDataMem_DefaultHandler, "mem_handler"))[0]
cdef PyDataMemAllocator numpy_allocator = recycling_handler.allocator


cdef bint system_limits_commitments():
    """Linux can be set to count every mapped page against one limit, used or not."""
    try:
        with open("/proc/sys/vm/overcommit_memory", "rb") as mode:
            return int(mode.read()) == 2
    except OSError:
        return False


cdef bint commitments_are_limited = system_limits_commitments()


cdef inline size_t* offset_of(void* data) noexcept:
    """From the start of NumPy's block."""
    return <size_t*>data - 1


cdef void* allocate(void* context, size_t size) noexcept:
    cdef char* start = <char*>numpy_allocator.malloc(context, size + HUGE_PAGE)
    cdef size_t offset = HUGE_PAGE - <size_t>start % HUGE_PAGE
    if not start:
        return NULL
    offset_of(start + offset)[0] = offset
    return start + offset


cdef void* reallocate(void* context, void* data, size_t size) noexcept:
    cdef size_t offset = offset_of(data)[0]
    cdef void* start = numpy_allocator.realloc(context, <char*>data - offset, size + HUGE_PAGE)
    return <char*>start + offset if start else <char*>NULL


cdef void deallocate(void* data, size_t size) noexcept:
    numpy_allocator.free(numpy_allocator.ctx, <char*>data - offset_of(data)[0], size + HUGE_PAGE)


cdef void release(Block* spare) noexcept:
    if spare.data:
        deallocate(spare.data, spare.size)
    spare[0] = Block(NULL, 0)


cdef void* take_block(void* context, size_t size) noexcept:
    cdef void* data
    cdef int i
    with spares_lock:
        for i in range(SPARES):
            if spares[i].size == size:
                data, spares[i] = spares[i].data, Block(NULL, 0)
                return data
        for i in range(SPARES):
            release(spares + i)
    return allocate(context, size)


cdef void keep_block(void* context, void* data, size_t size) noexcept:
    cdef size_t marked = size - size % HUGE_PAGE if size >= LEAST_MARKED else 0
    if (not LEAST_RECYCLED <= size <= MOST_RECYCLED or commitments_are_limited
            or address_space_is_limited() or not offer_pages(data, marked)):
        deallocate(data, size)
        return
    with spares_lock:
        if spares[0].data:
            release(spares + 1)
            spares[1] = spares[0]
        spares[0] = Block(data, size)


strncpy(recycling_handler.name, "fusedloss", sizeof(recycling_handler.name))
recycling_handler.allocator.malloc = take_block
recycling_handler.allocator.realloc = reallocate
recycling_handler.allocator.free = keep_block
cdef object recycler = PyCapsule_New(&recycling_handler, "mem_handler", NULL)


cdef cnp.ndarray new_output(cnp.ndarray like, int ndim, cnp.npy_intp* shape, int type_number):
    """An empty array, in the memory order of `like` as far as that can be followed."""
    cdef Py_ssize_t size = cnp.PyArray_MultiplyList(shape, ndim)
    if (size * (4 if type_number == cnp.NPY_FLOAT else 8) < LEAST_RECYCLED
            or PyDataMem_GetHandler() is not <object>PyDataMem_DefaultHandler):
        return empty(like, ndim, shape, type_number)
    usual = PyDataMem_SetHandler(recycler)
    try:
        return empty(like, ndim, shape, type_number)
    finally:
        PyDataMem_SetHandler(usual)


cdef inline cnp.ndarray empty(cnp.ndarray like, int ndim, cnp.npy_intp* shape, int type_number):
    cdef bint ordered = ndim == like.ndim
    cdef int axis
    for axis in range(like.ndim):
        ordered &= like.strides[axis] != 0  # a broadcast view has no order to follow
    if ordered:
        return empty_like(like, cnp.NPY_KEEPORDER, descriptor(type_number), 0)
    return cnp.PyArray_EMPTY(ndim, shape, type_number, cnp.PyArray_ISFORTRAN(like))
