"""The engine: checks a call's arrays, describes them as a job, and has the kernels run it."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer
from cython cimport floating
from libc.math cimport INFINITY, NAN
from libc.stdlib cimport llabs
from libc.string cimport strncpy

from .job cimport *
from .recycling cimport new_output
from .threads cimport barrier, parallel_team, run_tasks, thread_limit

import numpy as np

from .._arrays import as_array
from .._tables import match_names
from . import faults, outputs

cnp.import_array()
cdef object ndarray = np.ndarray

cdef const Kernels* tables[2]  # for double and single precision


def install(for_single, for_double):
    """Sets the kernels that all later calls use."""
    tables[1] = <const Kernels*>PyCapsule_GetPointer(for_single, "kernels")
    tables[0] = <const Kernels*>PyCapsule_GetPointer(for_double, "kernels")


include "operands.pxi"
include "shapes.pxi"
include "arrays.pxi"
include "scheduler.pxi"
include "kernel.pxi"
include "linear.pxi"
