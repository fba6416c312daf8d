"""Affine maps x = offset + A u on blocks of chains. A has `rows` rows and `dim` columns."""
from libc.stdint cimport int64_t

from fastprox._native.simd.lanes cimport copy, fill, fma, splat


cdef extern from "matrix.h" nogil:
    void fp_multiply(const Product*, Py_ssize_t, const vec*, Py_ssize_t, vec*, Py_ssize_t)
    void fp_multiply_lane(const Product*, int, const vec*, vec*)


cdef void multiply(const Product* product, Py_ssize_t groups, const vec* x, Py_ssize_t x_rows,
                   vec* out, Py_ssize_t out_rows) noexcept nogil:
    fp_multiply(product, groups, x, x_rows, out, out_rows)


cdef void multiply_lane(const Product* product, int lane, const vec* x, vec* out) noexcept nogil:
    fp_multiply_lane(product, lane, x, out)


cdef class Linear(Compiled):
    cdef void forward(self, Py_ssize_t groups, const vec* u, vec* x, vec* scratch) noexcept nogil:
        """x = offset + A u. The two must not overlap."""

    cdef void backward(self, Py_ssize_t groups, const vec* x, vec* u, vec* scratch) noexcept nogil:
        """u = A^T x, which carries a gradient back. The two must not overlap."""


cdef class Diagonal(Linear):
    cdef const double* scale

    def __init__(self, offset, scale):
        self.rows = self.dim = len(offset)
        self.cost = 0.2 * self.dim
        self.offset = self.hold(offset, self.dim)
        self.scale = self.hold(scale, self.dim)

    cdef void forward(self, Py_ssize_t groups, const vec* u, vec* x, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, j, d = self.dim
        for g in range(groups):
            for j in range(d):
                x[g * d + j] = fma(splat(self.scale[j]), u[g * d + j], splat(self.offset[j]))

    cdef void backward(self, Py_ssize_t groups, const vec* x, vec* u, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, j, d = self.dim
        for g in range(groups):
            for j in range(d):
                u[g * d + j] = self.scale[j] * x[g * d + j]


cdef class Dense(Linear):
    cdef const double* matrix

    def __init__(self, offset, matrix):
        self.rows, self.dim = matrix.shape
        self.cost = 0.05 * matrix.size
        self.offset = self.hold(offset, self.rows)
        self.matrix = self.hold(matrix, matrix.size)

    cdef void forward(self, Py_ssize_t groups, const vec* u, vec* x, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, i
        cdef Product product = row_major(self.matrix, self.rows, self.dim)
        multiply(&product, groups, u, self.dim, x, self.rows)
        for g in range(groups):  # the offset comes last, so that a large one is rounded once
            for i in range(self.rows):
                x[g * self.rows + i] += self.offset[i]

    cdef void backward(self, Py_ssize_t groups, const vec* x, vec* u, vec* scratch) noexcept nogil:
        cdef Product product = transposed(self.matrix, self.rows, self.dim)
        multiply(&product, groups, x, self.rows, u, self.dim)


cdef class Sparse(Linear):
    """A is a checked CSR matrix with 64-bit indices."""

    cdef const double* entries
    cdef const int64_t* columns
    cdef const int64_t* starts

    def __init__(self, offset, matrix):
        self.rows, self.dim = matrix.shape
        self.cost = 0.2 * (matrix.nnz + self.rows)
        self.offset = self.hold(offset, self.rows)
        self.entries = self.hold(matrix.data, matrix.nnz)
        self.columns = <const int64_t*>self.hold(matrix.indices.view(float), matrix.nnz)
        self.starts = <const int64_t*>self.hold(matrix.indptr.view(float), self.rows + 1)

    cdef void forward(self, Py_ssize_t groups, const vec* u, vec* x, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, i, at, end
        cdef const double* entries = self.entries
        cdef const int64_t* columns = self.columns
        cdef vec one, two, three, four
        for g in range(groups):
            for i in range(self.rows):
                at, end = self.starts[i], self.starts[i + 1]
                one, two, three, four = splat(0), splat(0), splat(0), splat(0)
                while at + 4 <= end:  # four sums, so that no multiply-add waits for the one before
                    one = fma(splat(entries[at]), u[columns[at]], one)
                    two = fma(splat(entries[at + 1]), u[columns[at + 1]], two)
                    three = fma(splat(entries[at + 2]), u[columns[at + 2]], three)
                    four = fma(splat(entries[at + 3]), u[columns[at + 3]], four)
                    at += 4
                while at < end:
                    one = fma(splat(entries[at]), u[columns[at]], one)
                    at += 1
                x[g * self.rows + i] = (one + two) + (three + four) + self.offset[i]
            u += self.dim

    cdef void backward(self, Py_ssize_t groups, const vec* x, vec* u, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, i, at
        cdef const double* entries = self.entries  # in locals, since a store might otherwise change them
        cdef const int64_t* columns = self.columns
        cdef vec factor
        fill(u, 0, groups * self.dim)
        for g in range(groups):
            for i in range(self.rows):
                factor = x[g * self.rows + i]
                for at in range(self.starts[i], self.starts[i + 1]):
                    u[columns[at]] = fma(splat(entries[at]), factor, u[columns[at]])
            u += self.dim


cdef class LowRank(Diagonal):
    """A = diag(scale) (I + left right^T), with `left` and `right` of shape (dim, rank)."""

    cdef const double* left
    cdef const double* right
    cdef Py_ssize_t rank

    def __init__(self, offset, scale, left, right):
        Diagonal.__init__(self, offset, scale)
        self.rank = self.scratch = left.shape[1]
        self.cost += 0.1 * self.dim * self.rank
        self.left = self.hold(left, self.dim * self.rank)
        self.right = self.hold(right, self.dim * self.rank)

    cdef void update(self, const double* left, const double* right, Py_ssize_t groups, vec* v,
                     vec* scratch) noexcept nogil:
        cdef Product down = transposed(right, self.dim, self.rank), up = row_major(left, self.dim, self.rank)
        up.accumulate = True
        multiply(&down, groups, v, self.dim, scratch, self.rank)
        multiply(&up, groups, scratch, self.rank, v, self.dim)

    cdef void forward(self, Py_ssize_t groups, const vec* u, vec* x, vec* scratch) noexcept nogil:
        copy(x, u, groups * self.dim)
        self.update(self.left, self.right, groups, x, scratch)
        Diagonal.forward(self, groups, x, x, scratch)

    cdef void backward(self, Py_ssize_t groups, const vec* x, vec* u, vec* scratch) noexcept nogil:
        Diagonal.backward(self, groups, x, u, scratch)
        self.update(self.right, self.left, groups, u, scratch)
