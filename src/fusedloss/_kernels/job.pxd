# What the engine hands to the kernels of any instruction set, and what it gets back.

cdef enum:
    MAX_AXES = 64
    MAX_OPTIONS = 3
    CACHE_LINE = 64
    # Bytes between threads' scratch. With less, one's prefetcher steals the other's cache lines.
    GAP = 65536

cdef enum Format:
    BOOL, INT8, UINT8, INT16, UINT16, INT32, UINT32, INT64, UINT64
    FLOAT16, BFLOAT16, FLOAT32, FLOAT64, LONG_DOUBLE

# An array, as a sequence of samples. Axes that can be merged have been.
cdef struct Operand:
    char* data  # NULL if the call has no such array
    Format format
    int itemsize
    bint swapped
    bint plain  # aligned, and in this machine's byte order
    int ndim
    Py_ssize_t class_stride
    Py_ssize_t shape[MAX_AXES]  # innermost first
    Py_ssize_t strides[MAX_AXES]

cdef enum Target:
    NO_TARGET
    VALUES  # one for each element
    LABELS  # a class index for each row
    DISTRIBUTIONS
    SCORES  # a teacher's logits

cdef enum Pass:
    WEIGH  # find the mean's denominator
    CHECK  # and check all input
    COMPUTE
    TALLY  # and count samples and correct predictions

# A formula of the kernels, with its options.
cdef struct Formula:
    char name[32]
    double option[MAX_OPTIONS]
    double sharpness  # 1 / temperature
    double per_class  # 1 / the number of classes
    double ignore_index  # NaN for none
    bint over_classes
    bint on_probabilities
    bint weighs_mean  # class weights enter the denominator
    bint symmetric  # the target is data like the prediction: it may hold NaN

# How the kernels cut a job up.
cdef struct Plan:
    Py_ssize_t batch  # a task is a whole number of these
    Py_ssize_t scratch_bytes  # for each thread
    Py_ssize_t shared_bytes  # for threads that share long rows
    Py_ssize_t chunks, chunk  # a row is `chunks` chunks of `chunk` classes; the last takes the rest
    Py_ssize_t pitch, capacity  # of a scratch buffer, in values
    int window  # lines worked on together
    int buffers
    bint across

cdef struct Job:
    Formula formula
    Pass stage
    bint weighed  # an earlier pass has checked the weights and added them up
    Target target_kind
    Py_ssize_t samples, classes
    double scale  # of the derivatives
    const void* class_weight  # in the working type, or NULL
    Plan plan
    Operand prediction, target, weight, losses, grad, hess

# A compensated sum.
cdef struct Sum:
    double high, low

cdef enum Culprit:
    NOBODY, PREDICTION, TARGET, WEIGHT, FORMULA

cdef struct Totals:
    Sum loss, denominator, weight, hits
    double count
    Culprit culprit
    Py_ssize_t bad_sample

# Threads that work through the same long rows, each on its own part of the classes.
cdef struct Team:
    int rank, size
    char* shared
    void (*barrier)() noexcept nogil

ctypedef void (*Runner)(const Job*, Py_ssize_t, Py_ssize_t, char*, const Team*,
                        Totals*) noexcept nogil

# A linear model, whose scores are a job's prediction.
cdef struct Model:
    const void* X  # in the working type
    Py_ssize_t features, outputs
    bint by_rows  # X's rows are contiguous; if not, its columns are
    Py_ssize_t stride  # from one of those to the next, in values
    const void* coef  # in the working type: a row for each output, padded with zeros
    const double* intercept
    Py_ssize_t block  # rows of X worked on together
    Py_ssize_t coef_pitch, score_pitch  # the padded lengths of a row of coef, and of a block
    Runner loss

cdef struct Kernels:
    void (*plan)(Job*) noexcept nogil
    # Adds samples [start, stop) to the totals, given scratch aligned to a cache line. The team
    # may be NULL. It reports the first bad value, and stops there.
    Runner run
    # The same for a model's scores, in a job of the thread's own. It adds to the gradient too.
    void (*run_model)(const Model*, Job*, Py_ssize_t, Py_ssize_t, char*, double*,
                      Totals*) noexcept nogil


cdef inline Py_ssize_t parts(Py_ssize_t count, Py_ssize_t unit) noexcept nogil:
    """How many units it takes to hold the count."""
    return (count + unit - 1) // unit


cdef inline Py_ssize_t round_up(Py_ssize_t count, Py_ssize_t unit) noexcept nogil:
    return parts(count, unit) * unit


cdef inline char* aligned(void* memory) noexcept nogil:
    return <char*>memory + (-<size_t>memory) % CACHE_LINE


cdef inline Format float_format(size_t itemsize) noexcept nogil:
    return FLOAT32 if itemsize == 4 else FLOAT64


cdef inline bint has_rows(const Job* job) noexcept nogil:
    """Whether the target has a value for each class."""
    return job.target_kind == DISTRIBUTIONS or job.target_kind == SCORES


cdef inline bint may_skip(const Job* job) noexcept nogil:
    return job.weight.data != NULL or job.formula.ignore_index == job.formula.ignore_index


cdef inline void add(Sum* total, double term) noexcept nogil:
    cdef double high = total.high + term
    cdef double kept = high - total.high
    total.low += (total.high - (high - kept)) + (term - kept)
    total.high = high


cdef inline double value_of(Sum total) noexcept nogil:
    # An infinite sum leaves NaN as its rounding error.
    return total.high + total.low if total.low == total.low else total.high


cdef inline void clear(Totals* totals) noexcept nogil:
    totals.loss = totals.denominator = totals.weight = totals.hits = Sum(0, 0)
    totals.count = 0
    totals.culprit = NOBODY


cdef inline void merge(Totals* totals, const Totals* later) noexcept nogil:
    add(&totals.loss, value_of(later.loss))
    add(&totals.denominator, value_of(later.denominator))
    add(&totals.weight, value_of(later.weight))
    add(&totals.hits, value_of(later.hits))
    totals.count += later.count
    if totals.culprit == NOBODY and later.culprit != NOBODY:
        totals.culprit = later.culprit
        totals.bad_sample = later.bad_sample
