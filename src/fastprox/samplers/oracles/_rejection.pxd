from libc.stdint cimport uint64_t

from fastprox._native.density cimport Density, Terms
from fastprox._engine.kernel cimport Block, Oracle
from fastprox.samplers.oracles._subset cimport Subset
from fastprox.samplers.oracles._tangent cimport Backward, Plane, Tangent
from fastprox._native.simd.lanes cimport mask, vec


cdef class Rejection(Oracle):
    cdef Density density
    cdef Terms terms
    cdef Tangent tangent
    cdef object alternative
    cdef double h, patience
    cdef int sample(self, Block* block, const Backward* problem, vec* scratch) noexcept nogil
    cdef void draw_proposals(self, const Subset* subset, const Backward* problem, const Plane* plane, vec* x,
                             vec* rises, vec* scratch) noexcept nogil
    cdef int judge(self, const Subset* subset, const Plane* plane, const vec* x, const vec* rises, mask* accepted,
                   vec* scratch) noexcept nogil
    cdef int hand_over(self, Block* block, const vec* y, const vec* z, mask* waiting, vec* scratch) noexcept nogil
    cdef int draw_lane(self, Block* block, Py_ssize_t slot, const vec* y, const vec* z, uint64_t seed) except -1
