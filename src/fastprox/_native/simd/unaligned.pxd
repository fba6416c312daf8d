# For lanes that hold consecutive numbers of a plain array, and not chains.
from fastprox._native.simd.lanes cimport LANES, splat, vec


cdef extern from "unaligned.h" nogil:
    vec load "fp_load"(const double* numbers)
    void load_pairs "fp_load_pairs"(const double** sources, Py_ssize_t at, vec* first, vec* second)
    void transpose "fp_transpose"(vec* to, Py_ssize_t to_stride, const vec* source, Py_ssize_t source_stride)
    double largest_lane "fp_largest_lane"(vec x)


cdef inline double total(vec lanes) noexcept nogil:
    cdef double result = 0
    cdef int lane
    for lane in range(LANES):
        result += (<double*>&lanes)[lane]
    return result


cdef inline vec positions(Py_ssize_t group) noexcept nogil:
    """Where each lane of this vector lies in its array."""
    cdef vec result = splat(0)
    cdef int lane
    for lane in range(LANES):
        (<double*>&result)[lane] = group * LANES + lane
    return result
