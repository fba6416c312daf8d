from fastprox._native.compiled cimport Compiled
from fastprox._native.density cimport Density
from fastprox._engine.kernel cimport Block
from fastprox.samplers.moves._restricted cimport Restriction
from fastprox._native.simd.lanes cimport mask, vec


cdef struct Backward:  # F(x) = V(x) + |x - y|^2 / (2 h), under the restriction if there is one
    const vec* y
    double h
    const Restriction* restriction


cdef struct Plane:  # a point, with the value and gradient of V there
    vec* z
    vec* value
    vec* gradient


cdef class Tangent(Compiled):
    cdef Density density
    cdef double alpha, beta, tolerance
    cdef const double* refuge

    cdef int find(self, Block* block, const Backward* problem, Plane* plane, mask* deferred,
                  vec* scratch) noexcept nogil
    cdef vec remaining(self, const Backward* problem, const Plane* plane, Py_ssize_t g) noexcept nogil
    cdef double rate(self, const Backward* problem) noexcept nogil
    cdef vec objective(self, const Backward* problem, const Plane* plane, Py_ssize_t g) noexcept nogil
    cdef int refine(self, Block* block, const Backward* problem, Plane* plane, mask* unsettled,
                    vec* scratch) noexcept nogil


cdef inline Plane take_plane(vec** scratch, Py_ssize_t groups, Py_ssize_t dim) noexcept nogil:
    """2 dim + 1 rows."""
    cdef vec* first = scratch[0]
    scratch[0] += groups * (2 * dim + 1)
    return Plane(first, first + 2 * groups * dim, first + groups * dim)
