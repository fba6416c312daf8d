"""A smooth potential with its l1 term and box folded in: a subgradient, and infinity outside."""
from libc.math cimport INFINITY

from fastprox._native.density cimport Density, Query, Terms, preset
from fastprox._native.watch cimport OK
from fastprox._native.simd.lanes cimport clip, keep, less, magnitude, mask, splat, vec, where, words


cdef class Penalised(Density):
    """`smooth`, which may be None for zero, plus `terms`.

    Given `steepness`, the gradient of |r| is clip(steepness r, -1, 1). The value is exact all the same.
    """

    cdef Density smooth
    cdef Terms terms
    cdef const double* steepness

    def __init__(self, Density smooth, Terms terms, steepness=None):
        self.smooth = smooth
        self.terms = terms
        self.dim = terms.dim
        self.steepness = self.hold(steepness, self.dim)
        self.cost = self.dim
        if smooth is not None:
            self.uses(smooth, 0, 1)

    cdef int evaluate(self, const Query* query, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, d = self.dim
        cdef int status = preset(query, d, 0) if self.smooth is None else self.smooth.evaluate(query, scratch)
        if status:
            return status
        for g in range(query.groups):
            if query.value:
                query.value[g] = self.with_terms(query.value[g], query.x + g * d)
            if query.gradient:
                self.add_slopes(query.gradient + g * d, query.x + g * d)
        return OK

    cdef vec with_terms(self, vec value, const vec* x) noexcept nogil:
        cdef Py_ssize_t j
        cdef vec penalty = splat(0)
        cdef mask outside = words(0)
        for j in range(self.dim):
            penalty += self.terms.l1[j] * magnitude(x[j] - self.terms.kink[j])
            outside |= less(x[j], splat(self.terms.lower[j])) | less(splat(self.terms.upper[j]), x[j])
        return where(outside, splat(INFINITY), value + penalty)

    cdef void add_slopes(self, vec* gradient, const vec* x) noexcept nogil:
        cdef Py_ssize_t j
        cdef vec r, l1, zero = splat(0)
        for j in range(self.dim):
            r = x[j] - self.terms.kink[j]
            l1 = splat(self.terms.l1[j])
            if self.steepness:
                gradient[j] += l1 * clip(self.steepness[j] * r, -1, 1)
            else:
                gradient[j] += keep(less(zero, r), l1) - keep(less(r, zero), l1)
