from fastprox._native.density cimport Density
from fastprox.api cimport Target


cdef class Foreign(Density):
    cdef Target target
    cdef list read(self, const double* numbers)
