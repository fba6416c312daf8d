"""A GLM's potential: per tile of rows, two matrix products around one pass of the link function."""
from libc.stdint cimport int64_t

from fastprox._native.density cimport Density, Query, lone_lane
from fastprox._native.linear cimport Product, multiply, multiply_lane, row_major, transposed
from fastprox._native.watch cimport OK, STOPPED, spend
from fastprox._native.simd.lanes cimport LANES, fma, splat, vec
from fastprox.targets.glm._links cimport TILE, Link


cdef class Likelihood(Density):
    """`prior` plus a sum over rows."""

    cdef Density prior
    cdef Link link
    cdef Py_ssize_t rows
    cdef const double* offset

    def __init__(self, Density prior, Link link, offset, Py_ssize_t entries):
        self.prior, self.link, self.dim, self.rows = prior, link, prior.dim, link.rows
        self.offset = self.hold(offset, self.rows)
        self.scratch = TILE
        self.cost = 0.1 * entries + 1.5 * self.rows
        self.uses(prior, 0, 1)

    cdef void predict(self, Py_ssize_t first, Py_ssize_t rows, Py_ssize_t groups, int lone, const vec* x,
                      vec* eta) noexcept nogil:
        """eta = offset + X x, for `rows` rows from `first` on. Only lane `lone` matters, unless it is -1."""

    cdef void pull_back(self, Py_ssize_t first, Py_ssize_t rows, Py_ssize_t groups, int lone, const vec* slope,
                        vec* gradient) noexcept nogil:
        """gradient += X^T slope."""

    cdef int evaluate(self, const Query* query, vec* scratch) noexcept nogil:
        cdef Py_ssize_t tile, first, rows, pair, g, k, groups, d = self.dim
        cdef int lone = lone_lane(query), status = self.prior.evaluate(query, scratch)
        if status:
            return status
        for tile in range((self.rows + TILE - 1) // TILE):
            first = tile * TILE
            rows = min(<Py_ssize_t>TILE, self.rows - first)
            for pair in range((query.groups + 1) // 2):
                g = 2 * pair
                groups = min(2, query.groups - g)
                self.predict(first, rows, groups, lone, query.x + g * d, scratch)
                for k in range(groups):
                    self.link.apply(first, rows, lone, scratch + k * TILE,
                                    query.value + g + k if query.value else NULL, query.gradient != NULL)
                if query.gradient:
                    self.pull_back(first, rows, groups, lone, scratch, query.gradient + g * d)
            if tile % 256 == 255 and spend(query.watch, 256 * TILE * LANES * query.groups):
                return STOPPED
        return OK


cdef class DenseLikelihood(Likelihood):
    """`by_column` is a contiguous transpose of X, which speeds up a single chain, or None."""

    cdef const double* matrix
    cdef const double* by_column

    def __init__(self, prior, link, X, offset, by_column):
        Likelihood.__init__(self, prior, link, offset, X.size)
        self.matrix = self.hold(X, self.rows * self.dim)
        self.by_column = self.hold(by_column, self.rows * self.dim)

    cdef void predict(self, Py_ssize_t first, Py_ssize_t rows, Py_ssize_t groups, int lone, const vec* x,
                      vec* eta) noexcept nogil:
        cdef Product product = row_major(self.matrix + first * self.dim, rows, self.dim)
        if self.offset:
            product.offset = self.offset + first
        if lone >= 0 and self.by_column:
            product.matrix, product.row_stride, product.column_stride = self.by_column + first, 1, self.rows
            multiply_lane(&product, lone, x, eta)
        else:
            multiply(&product, groups, x, self.dim, eta, TILE)

    cdef void pull_back(self, Py_ssize_t first, Py_ssize_t rows, Py_ssize_t groups, int lone, const vec* slope,
                        vec* gradient) noexcept nogil:
        cdef Product product = transposed(self.matrix + first * self.dim, rows, self.dim)
        product.accumulate = True
        if lone >= 0:
            multiply_lane(&product, lone, slope, gradient)
        else:
            multiply(&product, groups, slope, TILE, gradient, self.dim)


cdef class SparseLikelihood(Likelihood):
    """X is a checked CSR matrix with 64-bit indices."""

    cdef const double* entries
    cdef const int64_t* columns
    cdef const int64_t* starts

    def __init__(self, prior, link, X, offset):
        Likelihood.__init__(self, prior, link, offset, 4 * X.nnz)
        self.entries = self.hold(X.data, X.nnz)
        self.columns = <const int64_t*>self.hold(X.indices.view(float), X.nnz)
        self.starts = <const int64_t*>self.hold(X.indptr.view(float), self.rows + 1)

    cdef void predict(self, Py_ssize_t first, Py_ssize_t rows, Py_ssize_t groups, int lone, const vec* x,
                      vec* eta) noexcept nogil:
        cdef const vec* other = x + (groups - 1) * self.dim
        cdef Py_ssize_t i, at
        cdef vec one, two, entry
        for i in range(rows):
            one = splat(self.offset[first + i] if self.offset else 0)
            two = one
            for at in range(self.starts[first + i], self.starts[first + i + 1]):
                entry = splat(self.entries[at])
                one = fma(entry, x[self.columns[at]], one)
                two = fma(entry, other[self.columns[at]], two)
            eta[i] = one
            eta[(groups - 1) * TILE + i] = two

    cdef void pull_back(self, Py_ssize_t first, Py_ssize_t rows, Py_ssize_t groups, int lone, const vec* slope,
                        vec* gradient) noexcept nogil:
        cdef const double* entries = self.entries
        cdef const int64_t* columns = self.columns
        cdef Py_ssize_t g, i, at
        cdef vec row_slope
        for g in range(groups):
            for i in range(rows):
                row_slope = slope[g * TILE + i]
                for at in range(self.starts[first + i], self.starts[first + i + 1]):
                    gradient[columns[at]] = fma(splat(entries[at]), row_slope, gradient[columns[at]])
            gradient += self.dim
