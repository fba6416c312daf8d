from fastprox._native.compiled cimport Compiled
from fastprox._native.density cimport Density
from fastprox._native.linear cimport Linear
from fastprox._native.streams cimport Stream
from fastprox._engine.kernel cimport Block
from fastprox._native.simd.lanes cimport mask, vec
from fastprox.targets._link cimport Link


cdef class Remainder(Compiled):
    cdef Density exact
    cdef Linear whiten, unwhiten
    cdef Link link
    cdef Py_ssize_t rows
    cdef double radius
    cdef const double* matrix
    cdef const double* eta
    cdef const double* slope
    cdef const double* curvature
    cdef const double* norm
    cdef const double* cumulative

    cdef int test(self, Block* block, const vec* proposal, const vec* value, vec* log_ratio,
                  vec* scratch) noexcept nogil
    cdef mask passes_subsample(self, Stream* stream, mask lanes, vec cubes, const vec* old, const vec* new,
                               double* excess, vec* scratch) noexcept nogil
    cdef mask rejects(self, const Py_ssize_t* rows, mask lanes, vec share, const vec* old, const vec* new,
                      double* excess, vec* scratch) noexcept nogil
    cdef void find_rows(self, Py_ssize_t count, const double* levels, Py_ssize_t* rows) noexcept nogil
    cdef double rise(self, Py_ssize_t row, double old, double new, double* excess) noexcept nogil
