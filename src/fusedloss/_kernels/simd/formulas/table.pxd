# What the two halves of the table of formulas are made with. They are compiled apart, so that
# editing a formula rebuilds only its own kind.

from cpython.bytes cimport PyBytes_FromStringAndSize

from ...job cimport Formula, Loop

cdef extern from *:
    """
    #define INLINED(loop, formula) (+[](void* samples) { loop(formula, samples); })
    """
    # inlined(loop, formula) is a copy of the loop, with the formula inlined.
    Loop inlined "INLINED"(...)


cdef inline bytes packed(Formula formula):
    return PyBytes_FromStringAndSize(<char*>&formula, sizeof(formula))
