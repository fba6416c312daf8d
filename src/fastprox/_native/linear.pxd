from fastprox._native.compiled cimport Compiled
from fastprox._native.simd.lanes cimport vec


cdef extern from "matrix.h" nogil:
    ctypedef struct Product "fp_product":
        const double* matrix
        Py_ssize_t rows, columns, row_stride, column_stride
        const double* offset
        bint accumulate


cdef void multiply(const Product* product, Py_ssize_t groups, const vec* x, Py_ssize_t x_rows,
                   vec* out, Py_ssize_t out_rows) noexcept nogil
cdef void multiply_lane(const Product* product, int lane, const vec* x, vec* out) noexcept nogil


cdef inline Product row_major(const double* matrix, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    return Product(matrix, rows, columns, columns, 1, NULL, False)


cdef inline Product transposed(const double* matrix, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    return Product(matrix, columns, rows, 1, columns, NULL, False)


cdef class Linear(Compiled):
    cdef readonly Py_ssize_t rows
    cdef const double* offset
    cdef void forward(self, Py_ssize_t groups, const vec* u, vec* x, vec* scratch) noexcept nogil
    cdef void backward(self, Py_ssize_t groups, const vec* x, vec* u, vec* scratch) noexcept nogil
