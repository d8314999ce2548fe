# Copies a grid of values of one type from any layout to any other.

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport llabs
from libc.string cimport memcpy

from ..vec cimport (
    REGISTER_LANES, Vec, columns_to_rows, load, real, rows_to_columns, store, store_register,
)

ctypedef fused Raw:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

# Two axes of memory, with strides in bytes.
cdef struct Grid:
    char* data
    Py_ssize_t outer, inner


cdef inline Grid turned(Grid grid) noexcept nogil:
    return Grid(grid.data, grid.inner, grid.outer)


cdef inline Grid moved(Grid grid, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    return Grid(grid.data + rows * grid.outer + columns * grid.inner, grid.outer, grid.inner)


cdef inline bint outer_is_nearer(Grid grid, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    return rows > 1 and (columns == 1 or 0 < llabs(grid.outer) < llabs(grid.inner))


cdef inline bint is_dense(Grid grid, Py_ssize_t rows, Py_ssize_t columns,
                          Py_ssize_t itemsize) noexcept nogil:
    return ((columns == 1 or grid.inner == itemsize)
            and (rows == 1 or grid.outer == columns * itemsize))


cdef inline bint is_aligned(Grid grid, size_t itemsize) noexcept nogil:
    return (<size_t>grid.data | grid.outer) & itemsize - 1 == 0


cdef inline void copy_singly(Grid source, Grid destination, Py_ssize_t rows, Py_ssize_t columns,
                             Raw value) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(rows):
        if source.inner == 0 and destination.inner == sizeof(Raw):
            memcpy(&value, moved(source, i, 0).data, sizeof(Raw))
            for j in range(columns):
                memcpy(destination.data + i * destination.outer + j * sizeof(Raw), &value,
                       sizeof(Raw))
        else:
            for j in range(columns):
                memcpy(moved(destination, i, j).data, moved(source, i, j).data, sizeof(Raw))


cdef inline void spread_values(Grid source, real* destination, Py_ssize_t rows,
                               Py_ssize_t columns) noexcept nogil:
    """Fills short, dense rows with a value each. Later rows overwrite a register's excess."""
    cdef Py_ssize_t i, j, whole = rows - REGISTER_LANES // columns - 1
    cdef real value
    for i in range(rows):
        memcpy(&value, moved(source, i, 0).data, sizeof(real))
        if i < whole:
            store_register(destination + i * columns, value)
        else:
            for j in range(columns):
                memcpy(destination + i * columns + j, &value, sizeof(real))


cdef inline void repeat_first_row(char* values, Py_ssize_t rows, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t done = 1
    while done < rows:
        memcpy(values + done * size, values, min(done, rows - done) * size)
        done *= 2


cdef inline void copy_lines(Grid source, Grid destination, Py_ssize_t rows, Py_ssize_t size,
                            Py_ssize_t step) noexcept nogil:
    """Copies lines of at least `step` bytes. A call to memcpy would cost more than a short line."""
    cdef Py_ssize_t i, done
    cdef char* read
    cdef char* written
    for i in range(rows):
        read, written = moved(source, i, 0).data, moved(destination, i, 0).data
        done = 0
        while done < size - step:
            copy_step(written + done, read + done, step)
            done += step
        copy_step(written + size - step, read + size - step, step)


cdef inline void copy_step(char* written, const char* read, size_t step) noexcept nogil:
    if step == sizeof(Vec):
        store(<real*>written, load(<const real*>read))
    else:
        memcpy(written, read, step)


cdef inline void copy_turned(Grid source, Grid destination, Py_ssize_t rows,
                             Py_ssize_t columns) noexcept nogil:
    """Transposes reals, a register's worth of the longer axis at a time."""
    if columns >= rows:
        rows_to_columns(source.data, source.inner, destination.data, destination.outer, rows,
                        columns)
    else:
        columns_to_rows(destination.data, destination.outer, source.data, source.inner, columns,
                        rows)


cdef inline void copy(Grid source, Grid destination, Py_ssize_t rows, Py_ssize_t columns,
                      int itemsize) noexcept nogil:
    if outer_is_nearer(destination, rows, columns):
        source, destination, rows, columns = turned(source), turned(destination), columns, rows
    if (rows > 1 and source.outer == columns * source.inner
            and destination.outer == columns * destination.inner):
        rows, columns = 1, rows * columns
    if rows > 1 and source.outer == 0 and is_dense(destination, rows, columns, itemsize):
        copy_rows(&source, &destination, 1, columns, itemsize)
        repeat_first_row(destination.data, rows, columns * itemsize)
    else:
        copy_rows(&source, &destination, rows, columns, itemsize)


cdef inline void copy_rows(const Grid* read, const Grid* written, Py_ssize_t rows,
                           Py_ssize_t columns, int itemsize) noexcept nogil:
    cdef Grid source = Grid(read.data, read.outer, read.inner)
    cdef Grid destination = Grid(written.data, written.outer, written.inner)
    cdef Py_ssize_t i, j
    cdef bint contiguous = source.inner == destination.inner == itemsize
    cdef Py_ssize_t size = columns * itemsize if contiguous else 0
    if size > 1024:
        for i in range(rows):
            memcpy(moved(destination, i, 0).data, moved(source, i, 0).data, size)
    elif size >= <Py_ssize_t>sizeof(Vec):
        copy_lines(source, destination, rows, size, sizeof(Vec))
    elif size >= 16:
        copy_lines(source, destination, rows, size, 16)
    elif (source.inner == 0 and itemsize == sizeof(real) and columns <= REGISTER_LANES
          and is_dense(destination, rows, columns, itemsize)):
        spread_values(source, <real*>destination.data, rows, columns)
    elif (source.outer == destination.inner == itemsize == sizeof(real) and rows > 1
          and max(rows, columns) >= REGISTER_LANES):
        copy_turned(source, destination, rows, columns)
    elif itemsize == 4:
        copy_singly[uint32_t](source, destination, rows, columns, 0)
    elif itemsize == 8:
        copy_singly[uint64_t](source, destination, rows, columns, 0)
    elif itemsize == 2:
        copy_singly[uint16_t](source, destination, rows, columns, 0)
    elif itemsize == 1:
        copy_singly[uint8_t](source, destination, rows, columns, 0)
    else:
        for i in range(rows):
            for j in range(columns):
                memcpy(moved(destination, i, j).data, moved(source, i, j).data, itemsize)
