"""Potentials that depend on the distance from the origin alone."""
from libc.math cimport INFINITY

from fastprox._native.density cimport Density, Query
from fastprox._native.watch cimport OK
from fastprox._native.simd.functions cimport exp, log
from fastprox._native.simd.lanes cimport at_most, clip, dot, keep, splat, vec


cdef class Power(Density):
    """V = (|x| / scale)^power / power. At an infinite power it is 0 in the ball and infinite outside."""

    cdef double power, precision

    def __init__(self, Py_ssize_t dim, double power, double scale):
        self.dim = dim
        self.power = power
        self.precision = 1 / (scale * scale)
        self.cost = 0.5 * dim + 3

    cdef int evaluate(self, const Query* query, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, j, d = self.dim
        cdef const vec* x
        cdef vec square, stiffness, value
        for g in range(query.groups):
            x = query.x + g * d
            square = self.precision * dot(x, x, d)
            if self.power == INFINITY:
                stiffness = splat(0)
                value = keep(~at_most(square, splat(1)), splat(INFINITY))
            else:  # V'(r) / r, kept finite at the origin, where the gradient is then zero
                stiffness = exp((0.5 * self.power - 1) * log(clip(square, 1e-300, 1e300)))
                value = stiffness * square * (1 / self.power)
            if query.value:
                query.value[g] = value
            if query.gradient:
                stiffness = self.precision * stiffness
                for j in range(d):
                    query.gradient[g * d + j] = stiffness * x[j]
        return OK
