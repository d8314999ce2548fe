# A panel is the rows that the loop hands a formula at once: a few lines, in one of two shapes.
#
#   plain:       a line is one row, and a vector holds neighbouring classes. For wide rows.
#   transposed:  a line is LANES rows, and a vector holds one class of each. For narrow rows, and
#                for a class axis that is not the nearest in memory.
#
# A value for each row is a vector in both. In a plain line, all its lanes are the same.

from ...job cimport HESS, OPERANDS, Job
from ...totals cimport Totals
from ..column cimport Column
from ..vec cimport Vec, real
from .bridge cimport Bridge

cdef extern from *:
    """
    static constexpr int BATCH = 16 * LANES, LOOKAHEAD = 32;
    """
    enum:
        BATCH  # samples whose labels and weights are read together
        LOOKAHEAD  # lines past a batch, for prefetching

# Scratch buffers. The first four stage the operands of the same numbers.
cdef enum:
    MODEL_EXPS = HESS + 1
    TEACHER_EXPS, CAPPED_LOGITS, STREAMED_ROWS, BUFFERS

cdef enum:
    UNKNOWN = -1  # a hit that the formula could not tell in passing
    MAX_PASSES = 10
    MAX_TOTALS = 6  # in one pass

cdef struct Batch:
    double staged_targets[BATCH]
    real staged_weights[BATCH]
    real label[BATCH]
    real weight[BATCH]  # 0 for a sample that does not count
    real output[<int>OPERANDS][BATCH]
    # The lines that hold a sample that counts: where they start in the batch, and in each operand.
    int place[BATCH + LOOKAHEAD]
    char* address[<int>HESS + 1][BATCH + LOOKAHEAD]
    Column targets
    Py_ssize_t start, count
    bint was_far  # whether the last line had a label far below its largest logit

# How the totals of a long row's tiles combine.
cdef enum Merge:
    NO_TOTAL, ADD, MAXIMUM
    ARGMAX  # of an index, whose value is the next total
    SOFTMAX  # of a sum of exponentials, whose shift is the next total

cdef struct PassTotals:
    Vec value[<int>MAX_TOTALS]
    Merge merge[<int>MAX_TOTALS]

# A long row's formula is run on each tile once for each of its passes. Earlier passes are skipped,
# and their totals are known. Later ones are skipped too.
cdef struct Replay:
    Vec at_label
    const PassTotals* known
    PassTotals* found  # by this tile. NULL in the run that skips every pass, and concludes
    int due, passes
    bint wrote

# When an operand is prefetched: two in a formula's first pass, and one in two others.
cdef enum:
    FIRST_PASS, ALSO_FIRST_PASS, SECOND_PASS, WRITING_PASS, FETCHES

cdef struct Fetch:
    char** addresses  # for each line
    Py_ssize_t offset, step

cdef struct Panel:
    const Job* job
    Batch* batch
    Totals* totals
    int first_line, lines
    bint ends_batch
    Py_ssize_t first, width  # the tile's classes
    real* buffer[<int>BUFFERS]  # NULL where there is none
    const real* prediction  # its buffer, or a transposed one's own memory
    Py_ssize_t input_pitch  # from one of its classes to the next
    bint caches_in_grad  # exponentials wait in the gradient's own memory
    Bridge* bridge  # NULL unless the gradient is written past the cache
    int result  # the output that gets what the formula returns
    # A pass that is the first to read a wide row fetches further along it, and any other fetches a
    # later line.
    bint fetches
    Fetch along[<int>FETCHES]
    Fetch later[<int>FETCHES]
    Replay* replay  # NULL unless the row is long
