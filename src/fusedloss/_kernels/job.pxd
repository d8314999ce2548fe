# What the engine hands to the loops of any instruction set.

from .options cimport Options
from .totals cimport Totals

cdef enum:
    MAX_AXES = 64
    CACHE_LINE = 64
    CACHED_BYTES = 16777216  # a smaller array is taken to fit the last-level cache

cdef enum Format:
    BOOL, INT8, UINT8, INT16, UINT16, INT32, UINT32, INT64, UINT64
    FLOAT16, BFLOAT16, FLOAT32, FLOAT64, LONG_DOUBLE
    INT64_REMAINDER, UINT64_REMAINDER  # read as what rounding to a double takes off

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

# The role of each of a job's operands.
cdef enum:
    PREDICTION, TARGET, GRAD, HESS  # these four may have a value for each class
    WEIGHT, COLUMN_OPTION
    LOSS, DENOMINATOR, COUNTED_WEIGHT, HIT  # outputs with a value for each sample
    STATISTIC  # the first of those that a formula defines
    OPERANDS = STATISTIC + 6

# A formula's traits.
cdef enum:
    # What its target may be: a value or a label for each sample, or a row like the prediction's.
    VALUES = 1
    LABELS = 2
    DISTRIBUTIONS = 4
    TEACHER = 8
    OVER_CLASSES = 16
    ON_PROBABILITIES = 32
    WEIGHS_MEAN = 64  # class weights enter the denominator
    SYMMETRIC = 128  # the target is data like the prediction: it may hold NaN
    SHARES_TARGET = 256  # with an option for each column, one target may serve them all
    CHEAP = 512  # it takes less time than reading its input
    REREADS_SOFTMAX = 1024  # its value needs the probabilities again, if its target is a row
    CHECKS_TARGET = 2048  # it requires a distribution in a pass of its own
    MEAN_AND_SPREAD = 4096  # a row holds these two, in place of classes

# A formula inlined in the loop over a Block of elements, or over a Panel of rows.
ctypedef void (*Loop)(void* samples) noexcept nogil

cdef struct Formula:
    Loop run
    Loop check_prediction, check_target  # for rows; an elementwise `run` can check alone
    Loop hit  # says which samples are classified right
    int traits

cdef enum Stage:
    WEIGH  # find the mean's denominator
    CHECK  # and check all input
    COMPUTE
    TALLY  # and count the samples, and find the moments

# How the loops cut a job up.
cdef struct Plan:
    Py_ssize_t batch  # a task is a whole number of these
    Py_ssize_t scratch_bytes  # for each thread
    # The rest is for rows.
    bint transposed
    bint borrows  # a transposed prediction may be read where it lies
    int lines  # in a panel
    Py_ssize_t tiles, tile  # a row is `tiles` tiles of `tile` classes; the last takes the rest
    Py_ssize_t pitch, capacity  # of a scratch buffer, in values
    int buffers  # a bit for each that is needed

ctypedef void (*TileTask)(void* context, Py_ssize_t tile, char* scratch) noexcept nogil

# Threads that share the tiles of a long row. `run` returns False if it was interrupted.
cdef struct Team:
    bint (*run)(const Team*, TileTask, void* context, Py_ssize_t tiles) noexcept nogil

cdef struct Job:
    const Formula* formula
    Options options
    Stage stage
    int target_kind  # one of the first four traits, or 0
    Py_ssize_t samples, classes
    double ignore_index  # NaN for none
    const void* class_weight  # in the working type, or NULL
    double weight_scale, grad_scale
    bint counts_hits
    bint streams  # the derivatives are too large for the cache, and are written past it
    const Team* team  # or NULL
    Plan plan
    Operand operand[<int>OPERANDS]

# Adds samples [start, stop) of a job to the totals, given scratch aligned to a cache line. It
# stops at a bad value.
ctypedef void (*Runner)(const void* job, Py_ssize_t start, Py_ssize_t stop, char* scratch,
                        Totals*) noexcept nogil

cdef struct Loops:
    void (*plan)(Job*) noexcept nogil
    Runner run


cdef inline Py_ssize_t parts(Py_ssize_t count, Py_ssize_t unit) noexcept nogil:
    """How many units it takes to hold the count."""
    return (count + unit - 1) // unit


cdef inline Py_ssize_t round_up(Py_ssize_t count, Py_ssize_t unit) noexcept nogil:
    return parts(count, unit) * unit


cdef inline Format float_format(size_t itemsize) noexcept nogil:
    return FLOAT32 if itemsize == 4 else FLOAT64


cdef inline bint has(const Job* job, int role) noexcept nogil:
    return job.operand[role].data != NULL


cdef inline bint has_trait(const Job* job, int traits) noexcept nogil:
    return job.formula.traits & traits != 0


cdef inline bint has_target_rows(const Job* job) noexcept nogil:
    return job.target_kind & (DISTRIBUTIONS | TEACHER) != 0


cdef inline bint has_weighted_mean(const Job* job) noexcept nogil:
    return job.class_weight != NULL and has_trait(job, WEIGHS_MEAN)


cdef inline bint has_ignore_index(const Job* job) noexcept nogil:
    return job.ignore_index == job.ignore_index


cdef inline bint has_weights(const Job* job) noexcept nogil:
    """Whether any sample's weight may be other than 1."""
    return has(job, WEIGHT) or has_ignore_index(job) or job.weight_scale != 1
