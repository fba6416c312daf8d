"""A potential in other coordinates: V(offset + A u)."""
from fastprox._native.density cimport Density, Query
from fastprox._native.linear cimport Linear
from fastprox._native.memory cimport take
from fastprox._native.simd.lanes cimport vec


cdef class Affine(Density):
    cdef Density inner
    cdef Linear map

    def __init__(self, Density inner, Linear map):
        self.inner = inner
        self.map = map
        self.dim = map.dim
        self.uses(inner, 2 * inner.dim, 1)
        self.uses(map, 2 * inner.dim, 2)

    cdef int evaluate(self, const Query* query, vec* scratch) noexcept nogil:
        cdef vec* x = take(&scratch, query.groups * self.inner.dim)
        cdef vec* gradient = take(&scratch, query.groups * self.inner.dim)
        cdef Query mapped = query[0]
        mapped.x = x
        mapped.gradient = gradient if query.gradient else NULL
        self.map.forward(query.groups, query.x, x, scratch)
        cdef int status = self.inner.evaluate(&mapped, scratch)
        if query.gradient and not status:
            self.map.backward(query.groups, gradient, query.gradient, scratch)
        return status
