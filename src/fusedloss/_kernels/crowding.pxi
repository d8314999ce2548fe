# Stands threads down while the cores are crowded.
#
# Another pool's idle threads spin on the cores, as BLAS's do between matrix products. Ours then
# wait whole time slices for their turn, and in spinning make the other pool wait too: a loop of
# `loss(X @ w, y)` can run 50 times slower. So when threads keep losing to a single one, calls of
# about that size go without them for a while. The GIL guards this state.

cdef double NOTICEABLE = 5e-4  # seconds; waking a sleeping thread takes less
cdef double LONGEST_PAUSE = 1.0

cdef int setbacks = 0
cdef bint resuming = False
cdef double paused_until = 0
cdef Py_ssize_t paused_work = 0


cdef inline bint cores_are_crowded(Py_ssize_t work) noexcept:
    return work <= paused_work and monotonic() < paused_until


cdef void note_time_lost(double seconds, Py_ssize_t work) noexcept:
    global setbacks, resuming, paused_until, paused_work
    if resuming:  # the first call after a pause has to wake the threads and find them cores
        resuming = False
        return
    if seconds < NOTICEABLE:
        setbacks = max(setbacks - 1, 0)
        return
    setbacks = min(setbacks + 1, 6)
    if setbacks > 1:  # one could be chance
        paused_until = monotonic() + min(seconds * 6.0 ** (setbacks - 1), LONGEST_PAUSE)
        paused_work, resuming = 4 * work, True
