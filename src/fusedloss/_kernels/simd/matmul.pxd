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

from ..job cimport parts, round_up
from .vec cimport (
    REGISTER_LANES, Reg, add_four_sums, add_to, load_first, load_held, muladd, prefetch, real,
)

cdef enum:
    TILE_LINES = 4
    TILE_OUTPUTS = 3  # the tile, a register of `along` for each, and a line's make 16 registers
    STRIP_BYTES = 32768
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

# A register for each of a tile's outputs; the compiler drops those that go unused. These are
# fields because it would keep arrays in memory.
cdef struct Trio:
    Reg a, b, c

cdef struct TileLine:
    const real* values
    Trio across

cdef struct Tile:
    TileLine p, q, r, s


cdef inline Trio trio(Reg a, Reg b, Reg c) noexcept nogil:
    cdef Trio three
    three.a, three.b, three.c = a, b, c
    return three


cdef inline Trio load_trio(Rows rows, Py_ssize_t j, int outputs) noexcept nogil:
    cdef const real* first = rows.first + j
    return trio(load_first(first, REGISTER_LANES),
                load_first(first + (outputs > 1) * rows.pitch, REGISTER_LANES),
                load_first(first + (outputs - 1) * rows.pitch, REGISTER_LANES))


cdef inline Trio add_products(Trio total, Reg x, Trio factor) noexcept nogil:
    return trio(muladd(x, factor.a, total.a), muladd(x, factor.b, total.b),
                muladd(x, factor.c, total.c))


cdef inline TileLine open_line(bint dots, int outputs, const Block* b, Rows across,
                               Py_ssize_t i) noexcept nogil:
    """Past the block's end, the last line stands in, and meets the padding of `across`."""
    cdef const real* first = across.first + i
    cdef TileLine line
    line.values = b.first + min(i, b.lines - 1) * b.stride
    line.across = trio(0, 0, 0)
    if not dots:
        line.across = trio(first[0], first[(outputs > 1) * across.pitch],
                           first[(outputs - 1) * across.pitch])
    return line


cdef inline void step_dots(int outputs, Tile* t, Rows along, Py_ssize_t j,
                           int count) noexcept nogil:
    cdef Trio factor = load_trio(along, j, outputs)
    t.p.across = add_products(t.p.across, load_held(t.p.values + j, count), factor)
    t.q.across = add_products(t.q.across, load_held(t.q.values + j, count), factor)
    t.r.across = add_products(t.r.across, load_held(t.r.values + j, count), factor)
    t.s.across = add_products(t.s.across, load_held(t.s.values + j, count), factor)


cdef inline void step_combine(int outputs, const Tile* t, Rows along, Py_ssize_t j,
                              int count) noexcept nogil:
    # The total joins last, so that it is rounded once, and waited for once.
    cdef Reg x = load_held(t.p.values + j, count)
    cdef Trio part = trio(x * t.p.across.a, x * t.p.across.b, x * t.p.across.c)
    part = add_products(part, load_held(t.q.values + j, count), t.q.across)
    part = add_products(part, load_held(t.r.values + j, count), t.r.across)
    part = add_products(part, load_held(t.s.values + j, count), t.s.across)
    add_to(along.first + j, part.a)
    if outputs > 1:
        add_to(along.first + along.pitch + j, part.b)
    if outputs > 2:
        add_to(along.first + 2 * along.pitch + j, part.c)


cdef inline void close_dots(int outputs, const Tile* t, real* first,
                            Py_ssize_t pitch) noexcept nogil:
    add_four_sums(first, t.p.across.a, t.q.across.a, t.r.across.a, t.s.across.a)
    if outputs > 1:
        add_four_sums(first + pitch, t.p.across.b, t.q.across.b, t.r.across.b, t.s.across.b)
    if outputs > 2:
        add_four_sums(first + 2 * pitch, t.p.across.c, t.q.across.c, t.r.across.c, t.s.across.c)


cdef inline const real* line_to_fetch(Block* b) noexcept nogil:
    cdef Py_ssize_t line = <size_t>b.fetched // WHOLE_LINE
    b.fetched += b.fetch_rate
    return b.following + line * b.stride


cdef inline void step_along(bint dots, int outputs, Tile* t, const real** ahead, Rows along,
                            Py_ssize_t j, int count) noexcept nogil:
    prefetch(ahead[0] + j)
    prefetch(ahead[1] + j)
    if dots:
        step_dots(outputs, t, along, j, count)
    else:
        step_combine(outputs, t, along, j, count)


cdef inline void pass_over(bint dots, int outputs, Block* block, Rows along,
                           Rows across) noexcept nogil:
    cdef Block b = block[0]
    cdef Tile t
    cdef const real* ahead[2]
    cdef Py_ssize_t i = 0, j, ragged = <size_t>b.length % REGISTER_LANES
    while i < b.lines:
        t.p = open_line(dots, outputs, &b, across, i)
        t.q = open_line(dots, outputs, &b, across, i + 1)
        t.r = open_line(dots, outputs, &b, across, i + 2)
        t.s = open_line(dots, outputs, &b, across, i + 3)
        ahead[0] = line_to_fetch(&b)
        ahead[1] = line_to_fetch(&b)
        j = 0
        while j < b.length - ragged:
            step_along(dots, outputs, &t, ahead, along, j, REGISTER_LANES)
            j += REGISTER_LANES
        if ragged:
            step_along(dots, outputs, &t, ahead, along, j, ragged)
        if dots:
            close_dots(outputs, &t, across.first + i, across.pitch)
        i += TILE_LINES
    block.fetched = b.fetched


cdef inline void multiply_strip(bint dots, Block* b, Py_ssize_t outputs, Rows along,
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


cdef inline void multiply_block(bint dots, Block* b, Py_ssize_t outputs, Rows along,
                                Rows across) noexcept nogil:
    """Takes a strip of lines through all the outputs while it is still near."""
    cdef Py_ssize_t height = round_up(STRIP_BYTES // sizeof(real) // b.length + 1, TILE_LINES)
    cdef Py_ssize_t left = b.lines
    cdef Block strip = b[0]
    while left:
        strip.lines = min(left, height)
        multiply_strip(dots, &strip, outputs, along, across)
        strip.first += strip.lines * b.stride
        across.first += strip.lines
        left -= strip.lines
    b.fetched = strip.fetched


cdef inline Py_ssize_t fetch_rate(Py_ssize_t outputs, int products) noexcept nogil:
    """A tile fetches two lines, and all the passes together must fetch four."""
    return 2 * WHOLE_LINE // (products * parts(outputs, TILE_OUTPUTS))
