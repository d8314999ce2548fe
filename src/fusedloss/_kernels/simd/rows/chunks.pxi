# Folds over rows that are longer than a tile.
#
# Chunks' results are merged pairwise, in a tree that depends on their number alone. Its subtrees,
# called spans, can go to different threads without changing a bit of the result.

cdef struct Chunks:
    Py_ssize_t next, stop, span
    Py_ssize_t merged  # results on the stack are the binary digits of this
    int depth


cdef inline bint is_shared(const Panel* p) noexcept nogil:
    return p.team != NULL and p.job.plan.chunks > 1


cdef inline Chunks own_chunks(const Panel* p) noexcept nogil:
    cdef Py_ssize_t chunks = p.job.plan.chunks, span = 1, spans
    if not is_shared(p):
        return Chunks(0, chunks, chunks, 0, 0)
    while span * MAX_SPANS < chunks:
        span *= 2
    spans = parts(chunks, span)
    return Chunks(spans * p.team.rank // p.team.size * span,
                  min(spans * (p.team.rank + 1) // p.team.size * span, chunks), span, 0, 0)


cdef inline bint advance(Panel* p, Chunks* chunks, int reads) noexcept nogil:
    if chunks.next >= chunks.stop:
        return False
    if p.job.plan.chunks > 1:
        open_tile(p, chunks.next, reads & Z, reads & T)
    if has_long_lines(&p.job.plan) and p.has_tile_tops:
        p.rows.tile_top = p.tile_tops[chunks.next]
        p.rows.tile_scale = decay(below(p.rows.tile_top, p.rows.model.top, &p.job.formula))
    chunks.next += 1
    return True


cdef inline Vec below(Vec z, Vec top, const Formula* formula) noexcept nogil:
    """(z − top)/T, which is 0 for an infinite top too."""
    return unless(z == top, z - top) * formula.sharpness


cdef inline void merge_softmax(Sums* a, const Sums* b, const Formula* formula) noexcept nogil:
    """The sums are (rest, top)."""
    cdef Mask first = a.of[1] >= b.of[1]
    cdef Vec top = vmax(a.of[1], b.of[1])
    cdef Vec ratio = decay(below(vmin(a.of[1], b.of[1]), top, formula))
    a.of[0] = muladd(1 + where(first, b.of[0], a.of[0]), ratio, where(first, a.of[0], b.of[0]))
    a.of[1] = top


cdef void merge_top_two(Panel* p, Chunks* chunks, int count, Rule rule) noexcept nogil:
    chunks.depth -= 1
    cdef Sums* later = p.stack + chunks.depth * p.groups
    cdef int g
    for g in range(p.groups):
        if rule == SOFTMAX:
            merge_softmax(later - p.groups + g, later + g, &p.job.formula)
        else:
            accumulate(later - p.groups + g, later + g, count, MAXIMUM if rule == MAXIMUM else ADD)


cdef void push(Panel* p, Chunks* chunks, const Sums* sums, int count, Rule rule) noexcept nogil:
    cdef Py_ssize_t carries = chunks.merged
    memcpy(<void*>(p.stack + chunks.depth * p.groups), sums, p.groups * sizeof(Sums))
    chunks.depth += 1
    chunks.merged += 1
    while carries & 1:
        merge_top_two(p, chunks, count, rule)
        carries >>= 1


cdef void collapse(Panel* p, Chunks* chunks, Sums* out, int count, Rule rule) noexcept nogil:
    while chunks.depth > 1:
        merge_top_two(p, chunks, count, rule)
    memcpy(<void*>out, p.stack, p.groups * sizeof(Sums))
    chunks.depth = chunks.merged = 0


cdef inline Sums* span_sums(const Panel* p, Py_ssize_t span) noexcept nogil:
    return <Sums*>p.team.shared + span * p.groups


cdef inline void absorb(Panel* p, Chunks* chunks, int count, Rule rule) noexcept nogil:
    """Takes in the tile's sums."""
    if p.job.plan.chunks == 1:
        return
    push(p, chunks, p.sums, count, rule)
    if chunks.next % chunks.span == 0 or chunks.next == chunks.stop:
        collapse(p, chunks,
                 span_sums(p, (chunks.next - 1) // chunks.span) if is_shared(p) else p.sums,
                 count, rule)


cdef inline void conclude(Panel* p, Chunks* chunks, int count, Rule rule) noexcept nogil:
    """Leaves every thread with the whole rows' sums."""
    cdef Py_ssize_t span
    if is_shared(p):
        p.team.barrier()
        for span in range(parts(p.job.plan.chunks, chunks.span)):
            push(p, chunks, span_sums(p, span), count, rule)
        collapse(p, chunks, p.sums, count, rule)
        p.team.barrier()
