cimport numpy as cnp


cdef cnp.ndarray new_output(cnp.ndarray like, int ndim, cnp.npy_intp* shape, int type_number)
