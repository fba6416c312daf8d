"""From a chain's own coordinates to the user's, which have dimension `dim`."""
from fastprox._native.density cimport Terms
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
    """x = map(u). Rounding must not carry it out of the box of `terms`."""

    cdef Linear map
    cdef Terms terms

    def __init__(self, Linear map, Terms terms):
        Readout.__init__(self, map.dim)
        self.map, self.terms = map, terms
        self.uses(map, 0, 1)

    cdef void apply(self, Py_ssize_t groups, const vec* u, const Stream* streams, vec* x, vec* value,
                    vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, j, d = self.dim
        self.map.forward(groups, u, x, scratch)
        if self.terms is not None:
            for g in range(groups):
                for j in range(d):
                    x[g * d + j] = clip(x[g * d + j], self.terms.lower[j], self.terms.upper[j])


cdef class Completed(Readout):
    """x = centre + scale (Q map(u) + (I - Q Q^T) xi): the chain along Q, and a fresh draw across it."""

    cdef Linear map
    cdef const double* centre
    cdef const double* scale
    cdef const double* directions

    def __init__(self, Linear map, centre, scale, directions):
        self.map, self.dim = map, len(centre)
        self.centre = self.hold(centre, self.dim)
        self.scale = self.hold(scale, self.dim)
        self.directions = self.hold(directions, self.dim * map.dim)
        self.cost = 3 * self.dim + 0.1 * directions.size
        self.uses(map, 2 * map.dim, 1)

    cdef void apply(self, Py_ssize_t groups, const vec* u, const Stream* streams, vec* x, vec* value,
                    vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, j, d = self.dim, k = self.map.dim
        cdef vec* along = take(&scratch, groups * k)
        cdef vec* noise = take(&scratch, groups * k)
        cdef Product down = transposed(self.directions, d, k), up = row_major(self.directions, d, k)
        cdef Stream side
        for g in range(groups):
            side = side_stream(streams + g)  # so that looking at a chain does not change it
            normals(&side, x + g * d, d)
        multiply(&down, groups, x, d, noise, k)
        for g in range(groups):
            value[g] += 0.5 * (dot(x + g * d, x + g * d, d) - dot(noise + g * k, noise + g * k, k))
        self.map.forward(groups, u, along, scratch)
        for j in range(groups * k):
            along[j] -= noise[j]
        up.accumulate = True
        multiply(&up, groups, along, k, x, d)
        for g in range(groups):
            for j in range(d):
                x[g * d + j] = fma(splat(self.scale[j]), x[g * d + j], splat(self.centre[j]))
