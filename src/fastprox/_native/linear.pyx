"""Affine maps x = offset + A u on blocks of chains. A has `rows` rows and `dim` columns."""
import numpy as np

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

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


cdef enum:
    PANEL = 512  # this many entries of a vector stay in the first cache
    WINDOW = 1024  # rows are reordered only among this many neighbours, which keeps a banded matrix's reads local
    LONG = 64  # beside a sum of this many terms, a mispredicted branch costs little


cdef struct Piece:  # a row's entries within one panel of columns
    int32_t row, length


cdef class Panels(Compiled):
    """A sparse matrix, arranged for its product with a vector.

    It is cut into panels of columns, so that the entries read stay in cache. Within a panel, rows of one length come
    together, so that the processor foresees where each ends. The first panel lists every row, even an empty one.
    """

    cdef const Piece* pieces
    cdef const double* entries
    cdef const int32_t* columns
    cdef Py_ssize_t rows, count

    def __init__(self, Py_ssize_t height, Py_ssize_t width, const int64_t[::1] rows, const int64_t[::1] columns,
                 const double[::1] entries):
        cdef Py_ssize_t at, piece, size = len(entries)
        # A piece of under eight entries would not repay the writing of its sum.
        cdef Py_ssize_t panels = max(1, min((width + PANEL - 1) // PANEL, size // (8 * height + 1)))
        cdef double per_column = panels / (width + 1.0)
        cdef int64_t[::1] places = np.zeros(panels * height, np.int64)
        for at in range(size):
            places[<Py_ssize_t>(columns[at] * per_column) * height + rows[at]] += 1
        self.rows = height
        self.order_pieces(places, panels)
        cdef double* new_entries = <double*>self.hold(np.empty(size), size)
        cdef int32_t* new_columns = <int32_t*>self.hold(np.empty(size // 2 + 1), size // 2 + 1)
        for at in range(size):
            piece = <Py_ssize_t>(columns[at] * per_column) * height + rows[at]
            new_entries[places[piece]] = entries[at]
            new_columns[places[piece]] = columns[at]
            places[piece] += 1
        self.entries = new_entries
        self.columns = new_columns

    cdef order_pieces(self, int64_t[::1] places, Py_ssize_t panels):
        """List the pieces, by a counting sort of their lengths in `places`. Leave there where each one begins."""
        cdef Piece* pieces = <Piece*>self.hold(np.empty(len(places)), len(places))
        cdef Py_ssize_t panel, window, row, length, at, total = 0
        cdef Py_ssize_t slots[LONG + 2]
        cdef int64_t* lengths
        for panel in range(panels):
            for window in range((self.rows + WINDOW - 1) // WINDOW):
                lengths = &places[panel * self.rows]
                memset(slots, 0, sizeof(slots))
                for row in range(window * WINDOW, min(self.rows, (window + 1) * WINDOW)):
                    slots[min(lengths[row], <int64_t>LONG) + 1] += lengths[row] > 0 or panel == 0
                slots[0] = self.count
                for length in range(LONG + 1):
                    slots[length + 1] += slots[length]
                for row in range(window * WINDOW, min(self.rows, (window + 1) * WINDOW)):
                    if lengths[row] > 0 or panel == 0:
                        length = min(lengths[row], <int64_t>LONG)
                        pieces[slots[length]] = Piece(row, lengths[row])
                        slots[length] += 1
                for at in range(self.count, slots[LONG + 1]):
                    lengths[pieces[at].row] = total
                    total += pieces[at].length
                self.count = slots[LONG + 1]
        self.pieces = pieces

    cdef void apply(self, const double* offset, const vec* u, vec* x) noexcept nogil:
        """x = offset + A u, for one group. NULL stands for an offset of zero."""
        cdef const Piece* pieces = self.pieces  # in locals, since a store might otherwise change them
        cdef const double* entries = self.entries
        cdef const int32_t* columns = self.columns
        cdef Py_ssize_t i, row, length, rows = self.rows
        cdef vec total
        for i in range(self.count):
            row = pieces[i].row
            length = pieces[i].length
            total = gather(length, entries, columns, u)
            x[row] = total + (x[row] if i >= rows else splat(offset[row] if offset else 0))
            entries += length
            columns += length


cdef inline vec gather(Py_ssize_t length, const double* entries, const int32_t* columns, const vec* u) noexcept nogil:
    cdef Py_ssize_t at = 0
    cdef vec one = splat(0), two = splat(0), three = splat(0), four = splat(0)
    while at + 4 <= length:  # four sums, so that no multiply-add waits for the one before
        one = fma(splat(entries[at]), u[columns[at]], one)
        two = fma(splat(entries[at + 1]), u[columns[at + 1]], two)
        three = fma(splat(entries[at + 2]), u[columns[at + 2]], three)
        four = fma(splat(entries[at + 3]), u[columns[at + 3]], four)
        at += 4
    while at < length:
        one = fma(splat(entries[at]), u[columns[at]], one)
        at += 1
    return (one + two) + (three + four)


cdef class Sparse(Linear):
    """A is a checked CSR matrix with 64-bit indices. Its transpose is kept too, since reads cost less than writes."""

    cdef Panels matrix, transpose

    def __init__(self, offset, matrix):
        self.rows, self.dim = matrix.shape
        self.cost = 0.2 * (matrix.nnz + self.rows)
        self.offset = self.hold(offset, self.rows)
        rows = np.arange(self.rows, dtype=np.int64).repeat(np.diff(matrix.indptr))
        self.matrix = Panels(self.rows, self.dim, rows, matrix.indices, matrix.data)
        self.transpose = Panels(self.dim, self.rows, matrix.indices, rows, matrix.data)

    cdef void forward(self, Py_ssize_t groups, const vec* u, vec* x, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g
        for g in range(groups):
            self.matrix.apply(self.offset, u + g * self.dim, x + g * self.rows)

    cdef void backward(self, Py_ssize_t groups, const vec* x, vec* u, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g
        for g in range(groups):
            self.transpose.apply(NULL, x + g * self.rows, u + g * self.dim)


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
