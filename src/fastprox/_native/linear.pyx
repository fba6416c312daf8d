"""Square affine maps x = offset + A u on blocks of chains."""
from fastprox._native.simd.lanes cimport copy, fma, splat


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
        self.dim = len(offset)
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
        self.dim = len(offset)
        self.cost = 0.05 * self.dim * self.dim
        self.offset = self.hold(offset, self.dim)
        self.matrix = self.hold(matrix, self.dim * self.dim)

    cdef void forward(self, Py_ssize_t groups, const vec* u, vec* x, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, j, d = self.dim
        cdef Product product = row_major(self.matrix, d, d)
        multiply(&product, groups, u, d, x, d)
        for g in range(groups):  # last, so that a large offset is rounded once
            for j in range(d):
                x[g * d + j] += self.offset[j]

    cdef void backward(self, Py_ssize_t groups, const vec* x, vec* u, vec* scratch) noexcept nogil:
        cdef Product product = transposed(self.matrix, self.dim, self.dim)
        multiply(&product, groups, x, self.dim, u, self.dim)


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
