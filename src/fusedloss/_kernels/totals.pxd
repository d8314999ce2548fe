# What a range of samples adds up to, and how two ranges' totals merge.

cdef struct Compensated:
    double high, low  # a sum, and its rounding error

# With a a sample's weighted loss and b its part of the mean's denominator, these are sums over the
# samples of (a − centre·b)², b·(a − centre·b) and b².
cdef struct Moments:
    double centre, squares, products, weights

cdef struct Totals:
    Compensated loss, denominator, weight, hits
    double count
    Moments moments
    bint is_refused
    int bad_operand  # if refused, which input holds the first bad value, and in which sample
    Py_ssize_t bad_sample


cdef inline void add(Compensated* total, double term) noexcept nogil:
    """Knuth's two-sum."""
    cdef double high = total.high + term
    cdef double added = high - total.high
    total.low += (total.high - (high - added)) + (term - added)
    total.high = high


cdef inline double value_of(Compensated total) noexcept nogil:
    # An infinite sum leaves NaN as its rounding error.
    return total.high + total.low if total.low == total.low else total.high


cdef inline Moments recentred(Moments m, double centre) noexcept nogil:
    cdef double shift = centre - m.centre, products = m.products - shift * m.weights
    return Moments(centre, m.squares - shift * (m.products + products), products, m.weights)


cdef inline void add_moments(Moments* total, Moments later) noexcept nogil:
    """The common centre is the one with the least sum of squares, so that nothing cancels."""
    cdef double weights = total.weights + later.weights
    if not later.weights:
        total.squares += later.squares
        return
    cdef double centre = (total.centre * total.weights + total.products
                          + later.centre * later.weights + later.products) / weights
    cdef Moments a = recentred(total[0], centre), b = recentred(later, centre)
    total[0] = Moments(centre, a.squares + b.squares, a.products + b.products, weights)


cdef inline void refuse(Totals* totals, int operand, Py_ssize_t sample) noexcept nogil:
    if not totals.is_refused or sample < totals.bad_sample:
        totals.is_refused, totals.bad_operand, totals.bad_sample = True, operand, sample


cdef inline void clear(Totals* totals) noexcept nogil:
    totals.loss = totals.denominator = totals.weight = totals.hits = Compensated(0, 0)
    totals.count, totals.moments, totals.is_refused = 0, Moments(0, 0, 0, 0), False


cdef inline void merge(Totals* totals, const Totals* later) noexcept nogil:
    add(&totals.loss, value_of(later.loss))
    add(&totals.denominator, value_of(later.denominator))
    add(&totals.weight, value_of(later.weight))
    add(&totals.hits, value_of(later.hits))
    totals.count += later.count
    add_moments(&totals.moments, later.moments)
    if later.is_refused:
        refuse(totals, later.bad_operand, later.bad_sample)
