from .job cimport Formula, Loops


cdef Py_ssize_t find_formula(str name) except -1
cdef const Formula* formula_at(Py_ssize_t row) noexcept  # in double precision, then in single
cdef const Loops* loops_for(bint single) noexcept
