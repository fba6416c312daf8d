"""A user's potential that is called only inside its box."""

from libc.math cimport INFINITY

from fastprox._native.density cimport Density, Query
from fastprox._native.memory cimport take
from fastprox._native.simd.lanes cimport at_most, clip, magnitude, mask, splat, vec, where


cdef class Confined(Density):
    """A point that rounding put outside is moved in, by at most `slack`. Further out V is infinite."""

    cdef Density inner
    cdef const double* lower
    cdef const double* upper
    cdef const double* slack

    def __init__(self, Density inner, lower, upper, slack):
        self.inner = inner
        self.dim = inner.dim
        self.lower = self.hold(lower, self.dim)
        self.upper = self.hold(upper, self.dim)
        self.slack = self.hold(slack, self.dim)
        self.uses(inner, self.dim + 1, 1)

    cdef int evaluate(self, const Query* query, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, j, d = self.dim
        cdef vec* x = take(&scratch, query.groups * d)
        cdef mask* inside = <mask*>take(&scratch, query.groups)
        cdef Query confined = query[0]
        for g in range(query.groups):
            inside[g] = query.live[g]
            for j in range(d):
                x[g * d + j] = clip(query.x[g * d + j], self.lower[j], self.upper[j])
                inside[g] &= at_most(magnitude(x[g * d + j] - query.x[g * d + j]), splat(self.slack[j]))
        confined.x = x
        confined.live = inside
        cdef int status = self.inner.evaluate(&confined, scratch)
        for g in range(query.groups if query.value else 0):
            query.value[g] = where(inside[g], query.value[g], splat(INFINITY))
        return status
