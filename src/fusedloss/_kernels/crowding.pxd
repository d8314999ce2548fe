"""Stands a kind of threads down while it is slower than the calling thread alone.

When the cores are crowded, as by BLAS's idle threads, which spin between matrix products, a call
waits whole time slices for one of its own threads. A loop of `loss(X @ w, y)` could run 50 times
slower. So a balance is kept of the seconds that threads have saved and lost. While it is overdrawn
calls go without them, and a small share of their time pays off the debt. That share bounds what
threads can cost in the long run.
"""

cdef extern from *:
    """
    constexpr double OVERDRAFT = 1e-3;  // seconds: enough to start the threads
    constexpr double MOST_CREDIT = 5e-3;  // about a time slice. At this, any mishap is forgiven
    constexpr double MOST_DEBT = 1e-2;
    // The time alone is judged from the caller's own tasks, which other threads make slower by
    // taking their data from its cache. A long call must not pay a share: a thread that has just
    // woken on the caller's core would be stood down before the system had moved it.
    constexpr double DOUBT = 0.15, MOST_DOUBT = 1e-5;
    """
    const double OVERDRAFT, MOST_CREDIT, MOST_DEBT, DOUBT, MOST_DOUBT


cdef inline bint is_overdrawn(double balance) noexcept nogil:
    return balance < -OVERDRAFT


cdef inline double after_use(double balance, double seconds, double seconds_alone) noexcept nogil:
    cdef double saved = seconds_alone - min(DOUBT * seconds_alone, MOST_DOUBT) - seconds
    return max(0 if balance == MOST_CREDIT else -MOST_DEBT, min(balance + saved, MOST_CREDIT))


cdef inline double after_rest(double balance, double repaid) noexcept nogil:
    return min(balance + repaid, 0) if is_overdrawn(balance) else balance
