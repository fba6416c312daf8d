"""A user's potential that is called only where linear constraints hold."""
from libc.math cimport INFINITY

from fastprox._native.density cimport Density, Query
from fastprox._native.linear cimport Linear
from fastprox._native.memory cimport take
from fastprox._native.simd.lanes cimport less, mask, splat, vec, where


cdef class Guarded(Density):
    """Unless lower < rows(x) < upper, V is infinite and `inner` is called at the point `interior` in place of x."""

    cdef Density inner
    cdef Linear rows
    cdef const double* lower
    cdef const double* upper
    cdef const double* interior

    def __init__(self, Density inner, Linear rows, lower, upper, interior):
        self.inner = inner
        self.rows = rows
        self.dim = inner.dim
        self.lower = self.hold(lower, rows.rows)
        self.upper = self.hold(upper, rows.rows)
        self.interior = self.hold(interior, self.dim)
        self.uses(rows, self.dim + rows.rows + 1, 1)
        self.uses(inner, self.dim + rows.rows + 1, 1)

    cdef int evaluate(self, const Query* query, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, i, j, d = self.dim, n = self.rows.rows
        cdef vec* x = take(&scratch, query.groups * d)
        cdef vec* heights = take(&scratch, query.groups * n)
        cdef mask* inside = <mask*>take(&scratch, query.groups)
        cdef Query guarded = query[0]
        self.rows.forward(query.groups, query.x, heights, scratch)
        for g in range(query.groups):
            inside[g] = query.live[g]
            for i in range(n):
                inside[g] &= less(splat(self.lower[i]), heights[g * n + i])
                inside[g] &= less(heights[g * n + i], splat(self.upper[i]))
            for j in range(d):
                x[g * d + j] = where(inside[g], query.x[g * d + j], splat(self.interior[j]))
        guarded.x = x
        guarded.live = inside
        cdef int status = self.inner.evaluate(&guarded, scratch)
        for g in range(query.groups if query.value else 0):
            query.value[g] = where(inside[g], query.value[g], splat(INFINITY))
        return status
