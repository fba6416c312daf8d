from fastprox._native.compiled cimport Compiled
from fastprox._native.density cimport Density, Terms
from fastprox._engine.kernel cimport Block, Kernel
from fastprox._form._remainder cimport Remainder
from fastprox._native.simd.lanes cimport vec


cdef class Move(Compiled):
    cdef Density density
    cdef Terms terms
    cdef Remainder remainder  # the rest of V, if `density` is only a stand-in for it
    cdef double keep, drift, sd, pull
    cdef const vec* base(self, Py_ssize_t size, const vec* x, const vec* y, vec* buffer) noexcept nogil
    cdef int apply(self, Block* block, const vec* y, vec* scratch) noexcept nogil


cdef class AdjustedKernel(Kernel):
    cdef Density density


cdef void settle(Block* block, Py_ssize_t dim, const vec* log_ratio, const vec* x, const vec* value,
                 const vec* gradient, vec* scratch) noexcept nogil
