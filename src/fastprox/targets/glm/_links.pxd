from fastprox._native.compiled cimport Compiled
from fastprox._native.simd.lanes cimport vec


cdef enum:
    TILE = 48  # rows; small enough that their predictors and their slice of X stay in cache

cdef enum Family:
    LOGISTIC, PROBIT, POISSON, GAUSSIAN


cdef class Link(Compiled):
    cdef Family family
    cdef Py_ssize_t rows
    cdef const double* a
    cdef const double* b
    cdef bint unit_weights
    cdef void apply(self, Py_ssize_t first, Py_ssize_t rows, int lone, vec* eta, vec* value,
                    bint slopes) noexcept nogil
