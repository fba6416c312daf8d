"""From a chain's own coordinates to the user's, which have dimension `dim`."""
from fastprox._native.linear cimport Linear, Product, multiply, row_major, transposed
from fastprox._native.memory cimport take
from fastprox._native.streams cimport normals, side_stream
from fastprox._native.simd.lanes cimport clip, copy, dot, fma, splat


cdef class Readout(Compiled):
    """The identity."""

    def __init__(self, Py_ssize_t dim):
        self.dim, self.cost = dim, dim

    cdef void apply(self, Py_ssize_t groups, const vec* u, const Stream* streams, vec* x, vec* value,
                    vec* scratch) noexcept nogil:
        """Write x, and add to `value` any part of V(x) that the chain does not see."""
        copy(x, u, groups * self.dim)


cdef class Mapped(Readout):
    """x = map(u)."""

    cdef Linear map

    def __init__(self, Linear map):
        Readout.__init__(self, map.rows)
        self.map = map
        self.uses(map, 0, 1)

    cdef void apply(self, Py_ssize_t groups, const vec* u, const Stream* streams, vec* x, vec* value,
                    vec* scratch) noexcept nogil:
        self.map.forward(groups, u, x, scratch)


cdef class Chained(Readout):
    """`first`, and then `second` on its result."""

    cdef Readout first, second

    def __init__(self, Readout first, Readout second):
        self.first, self.second, self.dim = first, second, second.dim
        self.uses(first, first.dim, 1)
        self.uses(second, first.dim, 1)

    cdef void apply(self, Py_ssize_t groups, const vec* u, const Stream* streams, vec* x, vec* value,
                    vec* scratch) noexcept nogil:
        cdef vec* between = take(&scratch, groups * self.first.dim)
        self.first.apply(groups, u, streams, between, value, scratch)
        self.second.apply(groups, between, streams, x, value, scratch)


cdef class Clipped(Readout):
    """`inner`, with any point that its rounding carried out of the box put back on the wall."""

    cdef Readout inner
    cdef const double* lower
    cdef const double* upper

    def __init__(self, Readout inner, lower, upper):
        self.inner, self.dim = inner, inner.dim
        self.lower = self.hold(lower, self.dim)
        self.upper = self.hold(upper, self.dim)
        self.uses(inner, 0, 1)

    cdef void apply(self, Py_ssize_t groups, const vec* u, const Stream* streams, vec* x, vec* value,
                    vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, j, d = self.dim
        self.inner.apply(groups, u, streams, x, value, scratch)
        for g in range(groups):
            for j in range(d):
                x[g * d + j] = clip(x[g * d + j], self.lower[j], self.upper[j])


cdef class Completed(Readout):
    """x = centre + scale (Q u + (I - Q Q^T) xi): the chain along Q, and a fresh draw across it."""

    cdef Py_ssize_t rank
    cdef const double* centre
    cdef const double* scale
    cdef const double* directions

    def __init__(self, centre, scale, directions):
        self.dim, self.rank = directions.shape
        self.centre = self.hold(centre, self.dim)
        self.scale = self.hold(scale, self.dim)
        self.directions = self.hold(directions, directions.size)
        self.scratch, self.cost = self.rank, 3 * self.dim + 0.1 * directions.size

    cdef void apply(self, Py_ssize_t groups, const vec* u, const Stream* streams, vec* x, vec* value,
                    vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, j, d = self.dim, k = self.rank
        cdef vec* along = take(&scratch, groups * k)
        cdef Product down = transposed(self.directions, d, k), up = row_major(self.directions, d, k)
        cdef Stream side
        for g in range(groups):
            side = side_stream(streams + g)  # so that recording a chain does not change it
            normals(&side, x + g * d, d)
        multiply(&down, groups, x, d, along, k)
        for g in range(groups):
            value[g] += 0.5 * (dot(x + g * d, x + g * d, d) - dot(along + g * k, along + g * k, k))
        for j in range(groups * k):
            along[j] = u[j] - along[j]
        up.accumulate = True
        multiply(&up, groups, along, k, x, d)
        for g in range(groups):
            for j in range(d):
                x[g * d + j] = fma(splat(self.scale[j]), x[g * d + j], splat(self.centre[j]))
