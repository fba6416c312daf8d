from fastprox._native.compiled cimport Compiled
from fastprox._native.simd.lanes cimport vec


cdef enum:
    TILE = 48  # rows; small enough that their predictors and their slice of X stay in cache


cdef class Link(Compiled):
    cdef Py_ssize_t rows
    cdef const double* a
    cdef const double* b
    cdef bint unit_weights  # plain logistic rows, each a single trial of weight 1

    cdef void apply(self, Py_ssize_t first, Py_ssize_t rows, int lone, vec* eta, vec* value,
                    bint slopes) noexcept nogil
