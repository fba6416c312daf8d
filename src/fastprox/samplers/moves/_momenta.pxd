from fastprox._engine.kernel cimport Block
from fastprox._native.compiled cimport Compiled
from fastprox._native.simd.lanes cimport vec


cdef struct Leaps:  # a trajectory of each group
    Py_ssize_t count
    bint rotates
    double trim  # the share of a step that is left off the first and the last kick and drift
    vec* step
    vec* sine  # of each group's inner angle and then its outer one, if the leaps rotate
    vec* cosine


cdef inline Py_ssize_t angle_of(const Leaps* leaps, Py_ssize_t leap, Py_ssize_t g) noexcept nogil:
    """Where `sine` and `cosine` hold this leap's angle."""
    return 2 * g + (leaps.trim > 0 and (leap == 0 or leap == leaps.count - 1))


cdef inline double kick_after(const Leaps* leaps, Py_ssize_t done) noexcept nogil:
    """The share of a step in the kick that follows so many drifts."""
    return 1 if 0 < done < leaps.count else 0.5 - leaps.trim


cdef class MomentumCoupling(Compiled):
    cdef const double* curvatures
    cdef const double* axes
    cdef void couple(self, Block* block, const Leaps* leaps, vec* p, vec* scratch) noexcept nogil
    cdef void shift_for_quadratic(self, const Block* block, const Leaps* leaps, Py_ssize_t g, vec* shift,
                                  vec* scratch) noexcept nogil
    cdef void merge(self, const Block* block, vec* u, vec* value, vec* gradient) noexcept nogil
