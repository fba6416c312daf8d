from fastprox._native.density cimport Density, Terms
from fastprox._engine.kernel cimport Block, Oracle
from fastprox.samplers.oracles._tangent cimport Backward, Tangent
from fastprox._native.simd.lanes cimport vec


cdef class Rejection(Oracle):
    cdef Density density
    cdef Terms terms
    cdef Tangent tangent
    cdef double h, patience
    cdef int sample(self, Block* block, const Backward* problem, vec* scratch) noexcept nogil
