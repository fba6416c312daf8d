"""The sum of two potentials."""

from fastprox._native.density cimport Density, Query
from fastprox._native.memory cimport take
from fastprox._native.simd.lanes cimport vec


cdef class Sum(Density):
    """If `second` is `flat`, as a constraint is, its gradient is zero and is never computed."""

    cdef Density first, second
    cdef bint flat

    def __init__(self, Density first, Density second, bint flat=False):
        self.first = first
        self.second = second
        self.flat = flat
        self.dim = first.dim
        self.uses(first, 0, 1)
        self.uses(second, self.dim + 1, 1)

    cdef int evaluate(self, const Query* query, vec* scratch) noexcept nogil:
        cdef Py_ssize_t j
        cdef Query term = query[0]
        cdef int status = self.first.evaluate(query, scratch)
        term.value = take(&scratch, query.groups) if query.value else NULL
        term.gradient = take(&scratch, query.groups * self.dim) if query.gradient and not self.flat else NULL
        if status or not (term.value or term.gradient):
            return status
        status = self.second.evaluate(&term, scratch)
        for j in range(query.groups if term.value else 0):
            query.value[j] += term.value[j]
        for j in range(query.groups * self.dim if term.gradient else 0):
            query.gradient[j] += term.gradient[j]
        return status
