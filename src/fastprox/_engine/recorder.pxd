from fastprox._native.compiled cimport Compiled
from fastprox._native.memory cimport Table
from fastprox._native.readout cimport Readout
from fastprox._engine.kernel cimport Block
from fastprox._native.simd.lanes cimport vec


cdef class Recorder(Compiled):
    cdef Readout readout
    cdef Table draws, trace
    cdef Py_ssize_t draw_stride, trace_stride
    cdef const double* centre
    cdef void record(self, const Block* block, const Py_ssize_t* chain, Py_ssize_t draw, vec* moments,
                     double count, vec* scratch) noexcept nogil
