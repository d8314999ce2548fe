# Staging: moves a block between an array of any type and layout, and a small scratch buffer.
# The loops only ever see contiguous values of one type.

ctypedef fused Stored:
    int8_t
    int16_t
    uint16_t
    int32_t
    uint32_t
    int64_t
    uint64_t
    float
    double
    long double

ctypedef fused Long:
    int32_t
    uint32_t
    int64_t
    uint64_t

ctypedef fused Staged:
    float
    double

ctypedef fused Raw:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef enum:
    RELAY = 1024  # values in a conversion's own buffers

# Two axes of memory, with strides in bytes.
cdef struct Grid:
    char* data
    Py_ssize_t outer, inner

# Samples [start, start + count), classes [first, first + width).
cdef struct Box:
    Py_ssize_t start, count, first, width

cdef struct Place:
    char* address
    Py_ssize_t run  # samples from here to the end of the innermost axis
    Py_ssize_t runs  # runs from here to the end of the next


cdef inline Place locate(const Operand* x, Py_ssize_t sample) noexcept nogil:
    cdef Place place = Place(x.data, x.shape[0] - sample, 1)
    cdef Py_ssize_t index
    cdef int axis
    if x.ndim == 1:
        place.address += sample * x.strides[0]
        return place
    for axis in range(x.ndim):
        index = sample % x.shape[axis]
        sample //= x.shape[axis]
        place.address += index * x.strides[axis]
        if axis == 0:
            place.run = x.shape[0] - index
        elif axis == 1:
            place.runs = x.shape[1] - index
    return place


cdef inline bint holds(const Operand* x, size_t itemsize) noexcept nogil:
    """Whether its values can be read as they are, as floats of this size."""
    return x.plain and x.format == float_format(itemsize)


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


# ---- Copying within one type ----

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
    cdef Py_ssize_t longer = max(rows, columns), done = 0, at
    while done < longer:
        at = min(done, longer - REGISTER_LANES)
        if columns == longer:
            rows_to_columns(moved(source, 0, at).data, source.inner,
                            moved(destination, 0, at).data, destination.outer, rows)
        else:
            columns_to_rows(moved(destination, at, 0).data, destination.outer,
                            moved(source, at, 0).data, source.inner, columns)
        done += REGISTER_LANES


cdef inline void copy(Grid source, Grid destination, Py_ssize_t rows, Py_ssize_t columns,
                      int itemsize) noexcept nogil:
    if outer_is_nearer(destination, rows, columns):
        source, destination, rows, columns = turned(source), turned(destination), columns, rows
    if (rows > 1 and source.outer == columns * source.inner
            and destination.outer == columns * destination.inner):
        rows, columns = 1, rows * columns
    copy_rows(&source, &destination, rows, columns, itemsize)


cdef void copy_rows(const Grid* read, const Grid* written, Py_ssize_t rows, Py_ssize_t columns,
                    int itemsize) noexcept nogil:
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


# ---- Converting ----
# Each function says whether it kept every value: False means that doubles would keep more.

cdef inline bint cast(const Stored* source, Py_ssize_t count, Staged* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = <Staged>source[i]
    return sizeof(Stored) <= 2


cdef inline bint cast_long(const Long* source, Py_ssize_t count, Staged* out) noexcept nogil:
    """Labels are small, and only 32-bit signed integers convert in vectors on every processor."""
    cdef Py_ssize_t i
    cdef Long spread = 0, offset = 1 << 23 if <Long>-1 < 0 else 0
    for i in range(count):
        out[i] = <Staged><int32_t>source[i]
        spread |= <Long>(<uint64_t>source[i] + offset)
    return spread >> 24 == 0 or cast(source, count, out)


cdef bint convert(const char* source, Format format, Py_ssize_t count,
                  Staged* out) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint32_t pattern
    cdef float single
    if format == BOOL or format == UINT8:
        from_bytes(source, count, out, 1 if format == BOOL else 255)
    elif format == BFLOAT16:
        for i in range(count):
            pattern = <uint32_t>(<const uint16_t*>source)[i] << 16
            memcpy(&single, &pattern, 4)
            out[i] = single
    elif format == FLOAT16:
        from_halves(source, count, out)
    elif format == INT8:
        cast(<const int8_t*>source, count, out)
    elif format == INT16:
        cast(<const int16_t*>source, count, out)
    elif format == UINT16:
        cast(<const uint16_t*>source, count, out)
    elif format == FLOAT32:
        cast(<const float*>source, count, out)
    elif format == INT32:
        return cast_long(<const int32_t*>source, count, out)
    elif format == UINT32:
        return cast_long(<const uint32_t*>source, count, out)
    elif format == INT64:
        return cast_long(<const int64_t*>source, count, out)
    elif format == UINT64:
        return cast_long(<const uint64_t*>source, count, out)
    elif format == FLOAT64:
        return cast(<const double*>source, count, out)
    else:
        return cast(<const long double*>source, count, out)
    return True


cdef inline bint convert_to(const char* source, Format format, Py_ssize_t count, char* out,
                            int itemsize) noexcept nogil:
    if itemsize == 4:
        return convert(source, format, count, <float*>out)
    return convert(source, format, count, <double*>out)


cdef void swap_bytes(char* values, Py_ssize_t count, int itemsize) noexcept nogil:
    cdef Py_ssize_t _
    cdef int j
    for _ in range(count):
        for j in range(itemsize // 2):
            values[j], values[itemsize - 1 - j] = values[itemsize - 1 - j], values[j]
        values += itemsize


cdef bint relay(const Operand* x, Grid source, Grid destination, Py_ssize_t rows,
                Py_ssize_t columns, int itemsize) noexcept nogil:
    """Converts up to RELAY values: packs them, converts them, and lays them out."""
    cdef long double packed[RELAY]
    cdef double converted[RELAY]
    cdef Py_ssize_t distinct = columns if source.inner else 1
    cdef bint exact
    if not (x.plain and is_dense(source, rows, distinct, x.itemsize)):
        copy(source, Grid(<char*>packed, distinct * x.itemsize, x.itemsize), rows, distinct,
             x.itemsize)
        source.data = <char*>packed
        if x.swapped:
            swap_bytes(source.data, rows * distinct, x.itemsize)
    if distinct == columns and is_dense(destination, rows, columns, itemsize):
        return convert_to(source.data, x.format, rows * columns, destination.data, itemsize)
    exact = convert_to(source.data, x.format, rows * distinct, <char*>converted, itemsize)
    copy(Grid(<char*>converted, distinct * itemsize, itemsize if source.inner else 0), destination,
         rows, columns, itemsize)
    return exact


cdef bint transfer(const Operand* x, Grid source, Grid destination, Py_ssize_t rows,
                   Py_ssize_t columns, int itemsize) noexcept nogil:
    """Converts values in x's format to floats of the given size."""
    cdef bint exact = True
    cdef Py_ssize_t i = 0, j, height, width = min(columns, RELAY)
    if outer_is_nearer(source, rows, columns):
        return transfer(x, turned(source), turned(destination), columns, rows, itemsize)
    elif (x.plain and source.inner == x.itemsize and destination.inner == itemsize
          and (columns >= 64 or rows == 1)):
        for i in range(rows):
            exact &= convert_to(moved(source, i, 0).data, x.format, columns,
                                moved(destination, i, 0).data, itemsize)
    else:
        height = RELAY // width
        while i < rows:
            j = 0
            while j < columns:
                exact &= relay(x, moved(source, i, j), moved(destination, i, j),
                               min(height, rows - i), min(width, columns - j), itemsize)
                j += width
            i += height
    return exact


# ---- Blocks of an operand ----

cdef bint exchange(const Operand* x, Box box, Grid buffer, int itemsize,
                   bint inward) noexcept nogil:
    """Fills a buffer of samples × classes from x, or writes it to x."""
    cdef Py_ssize_t done = 0, rows, columns, samples
    cdef bint exact = True
    cdef Place place
    cdef Grid outside, inside
    cdef Operand staged
    staged.format, staged.itemsize = float_format(itemsize), itemsize
    staged.plain, staged.swapped = True, False
    while done < box.count:
        place = locate(x, box.start + done)
        samples = rows = min(place.run, box.count - done)
        columns = box.width
        outside = Grid(place.address + box.first * x.class_stride, x.strides[0], x.class_stride)
        inside = moved(buffer, done, 0)
        if box.width == 1 and x.ndim > 1 and samples == x.shape[0]:
            # With no class axis to walk, the second axis can take many short runs at once.
            columns = samples
            rows = min(place.runs, (box.count - done) // columns)
            samples = rows * columns
            outside = Grid(outside.data, x.strides[1], x.strides[0])
            inside = Grid(inside.data, columns * buffer.outer, buffer.outer)
        if x.format == staged.format and not x.swapped:
            copy(outside if inward else inside, inside if inward else outside, rows, columns,
                 itemsize)
        elif inward:
            exact &= transfer(x, outside, inside, rows, columns, itemsize)
        else:
            transfer(&staged, inside, outside, rows, columns, x.itemsize)
        done += samples
    return exact


cdef inline bint gather(const Operand* x, Box box, Grid buffer) noexcept nogil:
    return exchange(x, box, buffer, sizeof(real), True)


cdef inline void scatter(const Operand* x, Box box, Grid buffer) noexcept nogil:
    exchange(x, box, buffer, sizeof(real), False)
