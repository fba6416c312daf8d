# A `single` holds one coordinate of PACKED groups, which form a pack, in single precision.
from fastprox._native.simd.lanes cimport vec


cdef extern from "single.h" nogil:
    ctypedef float single "fp_single_vec"
    enum: PACKED "FP_PACKED"
    ctypedef struct Product "fp_single_product":
        const float* matrix
        Py_ssize_t rows, columns, row_stride, column_stride
        const float* offset
        bint accumulate
    void multiply_strided "fp_single_multiply_strided"(int stride, const Product* product, Py_ssize_t packs,
                                                       const single* x, Py_ssize_t x_rows, single* out,
                                                       Py_ssize_t out_rows)
    void narrow "fp_narrow"(single* to, int part, const vec* source, Py_ssize_t rows)
    void widen "fp_widen"(vec* to, const single* source, int part, Py_ssize_t rows)
    void logistic "fp_single_logistic"(Py_ssize_t rows, single* eta, const float* label)
    void poisson "fp_single_poisson"(Py_ssize_t rows, single* eta, const float* label)
    void probit "fp_single_probit"(Py_ssize_t rows, single* eta, const float* label)
    void softplus "fp_single_softplus"(bint unit_weights, Py_ssize_t rows, const single* eta, const float* offset,
                                       const float* a, const float* b, single* total)


cdef inline Py_ssize_t packs_of(Py_ssize_t groups) noexcept nogil:
    return (groups + PACKED - 1) // PACKED


cdef inline void pack(single* to, const vec* source, Py_ssize_t groups, Py_ssize_t rows) noexcept nogil:
    """Round a block. A spare half of the last pack repeats the last group."""
    cdef Py_ssize_t g
    for g in range(packs_of(groups) * PACKED):
        narrow(to + g // PACKED * rows, g % PACKED, source + min(g, groups - 1) * rows, rows)
