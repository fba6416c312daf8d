from fastprox._native.compiled cimport Compiled
from fastprox._native.simd.lanes cimport vec


cdef class Walls(Compiled):
    cdef readonly Py_ssize_t count
    cdef const double* lower
    cdef const double* upper
    cdef void drift(self, Py_ssize_t groups, vec* x, vec* p, const vec* time, vec* scratch) noexcept nogil
