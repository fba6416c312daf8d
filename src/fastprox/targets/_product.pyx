"""Sums of one-dimensional potentials."""
from fastprox._native.density cimport Density, Query
from fastprox._native.memory cimport take
from fastprox._native.watch cimport OK
from fastprox._native.simd.functions cimport standard_logistic
from fastprox._native.simd.lanes cimport fill, mask, vec


cdef class Logistic(Density):
    """Independent standard logistic coordinates: V = sum of |x| + 2 log(1 + exp(-|x|))."""

    def __init__(self, Py_ssize_t dim):
        self.dim = dim
        self.cost = dim

    cdef int evaluate(self, const Query* query, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, d = self.dim
        for g in range(query.groups):
            standard_logistic(d, query.x + g * d, query.value + g if query.value else NULL,
                              query.gradient + g * d if query.gradient else NULL)
        return OK


cdef class Repeated(Density):
    """Any 1-D potential on each coordinate, which it sees as `dim` times as many chains."""

    cdef Density marginal

    def __init__(self, Density marginal, Py_ssize_t dim):
        self.marginal = marginal
        self.dim = dim
        self.uses(marginal, 2, dim)
        self.scratch *= dim

    cdef int evaluate(self, const Query* query, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, j, d = self.dim
        cdef Query spread = query[0]
        spread.groups = query.groups * d
        cdef mask* live = <mask*>take(&scratch, spread.groups)
        cdef vec* values = take(&scratch, spread.groups)
        for j in range(spread.groups):
            live[j] = query.live[j // d]
        spread.live = live
        spread.value = values if query.value else NULL
        cdef int status = self.marginal.evaluate(&spread, scratch)
        if query.value and not status:
            fill(query.value, 0, query.groups)
            for g in range(query.groups):
                for j in range(d):
                    query.value[g] += values[g * d + j]
        return status
