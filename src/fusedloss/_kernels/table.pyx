"""The table of formulas, and the loops, of the instruction set in use."""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libcpp.vector cimport vector

from importlib import import_module

from .cpu import ISAS, available_isas

cdef str isa = ""
cdef list names = []
cdef vector[Formula] formulas  # for each name, in double and in single precision
cdef const Loops* loops[2]


def current_isa():
    return isa


def compiled(str module, bint single):
    """One of the modules under `simd`, as built for this instruction set."""
    return import_module(f"{__package__}.simd.{module}_{isa}_{'float' if single else 'double'}")


def use_isa(str name):
    """Switch to the named instruction set, or to the processor's best if that is lower."""
    global isa, names
    if name not in ISAS:
        raise ValueError(f"FUSEDLOSS_ISA must be one of {', '.join(ISAS)}, not {name!r}")
    available = available_isas()
    isa = available[min(ISAS.index(name), len(available) - 1)]
    tables = []
    for single in range(2):
        loops[single] = <Loops*>PyCapsule_GetPointer(compiled("loops", single).LOOPS, "loops")
        tables.append(compiled("elementwise_table", single).FORMULAS
                      | compiled("row_table", single).FORMULAS)
    names = list(tables[0])
    formulas.clear()
    for name in names:
        for table in tables:
            formulas.push_back((<const Formula*><const char*><bytes>table[name])[0])


cdef Py_ssize_t find_formula(str name) except -1:
    if name not in names:
        raise NotImplementedError(f"the table of formulas has no row named {name!r}")
    return names.index(name)


cdef const Formula* formula_at(Py_ssize_t row) noexcept:
    return &formulas[2 * row]


cdef const Loops* loops_for(bint single) noexcept:
    return loops[single]
