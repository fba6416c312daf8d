"""From a chain's own coordinates to the user's, which have dimension `dim`."""
import numpy as np

from fastprox._native.linear cimport Linear, Product, multiply, row_major, transposed
from fastprox._native.memory cimport Table, load_lane, store_lane, table_of, take
from fastprox._native.streams cimport normals, side_stream
from fastprox._native.simd.lanes cimport LANES, clip, copy, dot, fma, splat


cdef class Readout(Compiled):
    """The identity."""

    def __init__(self, Py_ssize_t dim):
        self.dim = dim
        self.cost = dim

    def raise_any_error(self):
        """Call this after a job, since `apply` cannot raise."""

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
        self.first = first
        self.second = second
        self.dim = second.dim
        self.uses(first, first.dim, 1)
        self.uses(second, first.dim, 1)

    def raise_any_error(self):
        self.first.raise_any_error()
        self.second.raise_any_error()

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
        self.inner = inner
        self.dim = inner.dim
        self.lower = self.hold(lower, self.dim)
        self.upper = self.hold(upper, self.dim)
        self.uses(inner, 0, 1)

    def raise_any_error(self):
        self.inner.raise_any_error()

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
        self.scratch = self.rank
        self.cost = 3 * self.dim + 0.1 * directions.size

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


cdef class Called(Readout):
    """x = function(u), for a Python function of rows of `inner` numbers."""

    cdef object function
    cdef Py_ssize_t inner
    cdef list errors

    def __init__(self, function, Py_ssize_t inner, Py_ssize_t dim):
        self.function = function
        self.inner = inner
        self.errors = []
        self.dim = dim
        self.cost = 1000 + 10 * dim

    def raise_any_error(self):
        errors = self.errors
        self.errors = []
        if errors:
            raise errors[0]

    cdef void apply(self, Py_ssize_t groups, const vec* u, const Stream* streams, vec* x, vec* value,
                    vec* scratch) noexcept nogil:
        with gil:
            try:
                if not self.errors:
                    self.call(groups * LANES, u, x)
            except BaseException as error:
                self.errors.append(error)

    cdef int call(self, Py_ssize_t count, const vec* u, vec* x) except -1:
        points = np.empty((count, self.inner))
        cdef Table table = table_of(points)
        cdef Py_ssize_t slot
        for slot in range(count):
            store_lane(u, slot, table, slot)
        results = np.ascontiguousarray(self.function(points), float).reshape(count, self.dim)
        table = table_of(results)
        for slot in range(count):
            load_lane(x, slot, table, slot)
        return 0
