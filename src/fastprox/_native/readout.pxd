from fastprox._native.compiled cimport Compiled
from fastprox._native.streams cimport Stream
from fastprox._native.simd.lanes cimport vec


cdef class Readout(Compiled):
    cdef void apply(self, Py_ssize_t groups, const vec* u, const Stream* streams, vec* x, vec* value,
                    vec* scratch) noexcept nogil
