# Products of a block of X with a few rows of coefficients or gradients.
#
# A block is a set of contiguous lines: rows of X in C order, and columns in Fortran order. The
# other operand and the result have a row for each output, and one of them runs along the lines
# while the other runs across them. That leaves two products, which trade places with the order:
#
#   dots:     across[k, i] += Σⱼ line[i][j] · along[k, j]
#   combine:  along[k, j]  += Σᵢ line[i][j] · across[k, i]
#
# Both keep a tile of `across` in registers while they walk its lines. Rows of `along` and `across`
# are padded with zeros.

cdef enum:
    TILE_LINES = 4
    TILE_OUTPUTS = 3  # the tile, a register of `along` for each, and a line's make 16 registers
    WHOLE_LINE = 65536  # prefetching advances by fractions of a line

cdef struct Block:
    const real* first
    Py_ssize_t lines, length, stride
    # Every pass over a block prefetches its share of the next, so that memory is never idle.
    const real* following
    Py_ssize_t fetched, fetch_rate

cdef struct Rows:
    real* first
    Py_ssize_t pitch


cdef inline void step_along(bint dots, int outputs, Reg* tile, const real** line, Rows along,
                            Py_ssize_t j, int count) noexcept nogil:
    cdef Reg running[TILE_OUTPUTS]
    cdef Reg x
    cdef int i, k
    for k in range(outputs):
        running[k] = load_first(along.first + k * along.pitch + j, REGISTER_LANES)
    for i in range(TILE_LINES):
        x = load_first(line[i] + j, count)
        for k in range(outputs):
            if dots:
                tile[k * TILE_LINES + i] = muladd(x, running[k], tile[k * TILE_LINES + i])
            else:
                running[k] = muladd(x, tile[k * TILE_LINES + i], running[k])
    if not dots:
        for k in range(outputs):
            store_reg(along.first + k * along.pitch + j, running[k])


cdef inline const real* line_to_fetch(Block* b) noexcept nogil:
    b.fetched += b.fetch_rate
    return b.following + <size_t>(b.fetched - b.fetch_rate) // WHOLE_LINE * b.stride


cdef inline void pass_over(bint dots, int outputs, Block* block, Rows along,
                           Rows across) noexcept nogil:
    cdef Block b = block[0]
    cdef Reg tile[TILE_OUTPUTS * TILE_LINES]
    cdef const real* line[TILE_LINES]
    cdef const real* ahead[2]
    cdef Py_ssize_t first = 0, j
    cdef int i, k
    while first < b.lines:
        for i in range(TILE_LINES):
            line[i] = b.first + min(first + i, b.lines - 1) * b.stride
            for k in range(outputs):
                tile[k * TILE_LINES + i] = 0 if dots else across.first[k * across.pitch + first + i]
        ahead[0] = line_to_fetch(&b)
        ahead[1] = line_to_fetch(&b)
        j = 0
        while j + REGISTER_LANES <= b.length:
            prefetch(ahead[0] + j)
            prefetch(ahead[1] + j)
            step_along(dots, outputs, tile, line, along, j, REGISTER_LANES)
            j += REGISTER_LANES
        if j < b.length:
            prefetch(ahead[0] + j)
            prefetch(ahead[1] + j)
            step_along(dots, outputs, tile, line, along, j, b.length % REGISTER_LANES)
        if dots:
            for k in range(outputs):
                add_four_sums(across.first + k * across.pitch + first, tile + k * TILE_LINES)
        first += TILE_LINES
    block.fetched = b.fetched


cdef inline void multiply_block(bint dots, Block* b, Py_ssize_t outputs, Rows along,
                                Rows across) noexcept nogil:
    cdef int group
    while outputs:
        group = 2 if outputs == 4 else min(outputs, TILE_OUTPUTS)  # a lone output is the slowest
        if group == 1:
            pass_over(dots, 1, b, along, across)
        elif group == 2:
            pass_over(dots, 2, b, along, across)
        else:
            pass_over(dots, 3, b, along, across)
        along.first += group * along.pitch
        across.first += group * across.pitch
        outputs -= group


cdef void dots(Block* b, Py_ssize_t outputs, Rows along, Rows across) noexcept nogil:
    multiply_block(True, b, outputs, along, across)


cdef void combine(Block* b, Py_ssize_t outputs, Rows across, Rows along) noexcept nogil:
    multiply_block(False, b, outputs, along, across)


cdef inline Py_ssize_t fetch_rate(Py_ssize_t outputs, int products) noexcept nogil:
    """A tile fetches two lines, and all the passes together must fetch four."""
    return 2 * WHOLE_LINE // (products * ((outputs + TILE_OUTPUTS - 1) // TILE_OUTPUTS))
