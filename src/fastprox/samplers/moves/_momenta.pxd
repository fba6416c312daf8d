from fastprox._engine.kernel cimport Block
from fastprox._native.compiled cimport Compiled
from fastprox._native.simd.lanes cimport vec


cdef struct Leaps:  # a trajectory of each group, with its step and, if it rotates, that angle's sine and cosine
    Py_ssize_t count
    bint rotates
    const vec* step
    const vec* sine
    const vec* cosine


cdef class MomentumCoupling(Compiled):
    cdef const double* curvatures
    cdef const double* axes
    cdef void couple(self, Block* block, const Leaps* leaps, vec* p, vec* scratch) noexcept nogil
    cdef void shift_for_quadratic(self, const Block* block, const Leaps* leaps, Py_ssize_t g, vec* shift,
                                  vec* scratch) noexcept nogil
    cdef void merge(self, const Block* block, vec* u, vec* value, vec* gradient) noexcept nogil
