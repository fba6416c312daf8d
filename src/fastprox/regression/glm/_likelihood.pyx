"""A GLM's potential: per tile of rows, two matrix products around one pass of the link function."""

from fastprox._native.compiled cimport Compiled
from fastprox._native.density cimport Density, Query, lone_lane
from fastprox._native.linear cimport Product, multiply, multiply_lane, row_major, transposed
from fastprox._native.watch cimport OK, STOPPED, spend
from fastprox._native.simd.lanes cimport LANES, fma, splat, vec
from fastprox._form._link cimport PLANE, TILE, Link


cdef class EffectsDesign(Compiled):
    """Predictor k of row i gains the sum over w of values[i, w] x[index[k, i, w]]. None stands for values of one.

    The first columns come in `bands` runs of four, each of which reads evenly spaced entries, as a spline's do.
    """

    cdef const Py_ssize_t* index
    cdef const double* values
    cdef Py_ssize_t rows, width, bands

    def __init__(self, index, values, Py_ssize_t bands=0):
        self.bands = bands
        _, self.rows, self.width = index.shape
        self.index = self.hold_indices(index, index.size)
        self.values = self.hold(values, self.rows * self.width)
        self.cost = 0.4 * index.size

    cdef void predict(self, Py_ssize_t k, Py_ssize_t first, Py_ssize_t rows, const vec* x, vec* eta) noexcept nogil:
        cdef Py_ssize_t i, w, width = self.width
        cdef const Py_ssize_t* index = self.index + (k * self.rows + first) * width
        cdef const double* values = self.values + first * width if self.values else NULL
        for w in range(0, 4 * self.bands, 4):
            predict_band(rows, width, index + w, values + w, x, eta)
        for w in range(4 * self.bands, width):
            if values:
                for i in range(rows):
                    eta[i] = fma(splat(values[i * width + w]), x[index[i * width + w]], eta[i])
            else:
                for i in range(rows):
                    eta[i] += x[index[i * width + w]]

    cdef void pull_back(self, Py_ssize_t k, Py_ssize_t first, Py_ssize_t rows, const vec* slope,
                        vec* gradient) noexcept nogil:
        """A run of rows in one level is summed in a register, since each store would wait for the last."""
        cdef Py_ssize_t i, w, at, width = self.width
        cdef const Py_ssize_t* index = self.index + (k * self.rows + first) * width
        cdef const double* values = self.values + first * width if self.values else NULL
        cdef vec total
        for w in range(0, 4 * self.bands, 4):
            pull_back_band(rows, width, index + w, values + w, slope, gradient)
        for w in range(4 * self.bands, width):
            at = index[w]
            total = gradient[at]
            for i in range(rows):
                if index[i * width + w] != at:
                    gradient[at] = total
                    at = index[i * width + w]
                    total = gradient[at]
                total = fma(splat(values[i * width + w]), slope[i], total) if values else total + slope[i]
            gradient[at] = total


cdef inline void predict_band(Py_ssize_t rows, Py_ssize_t width, const Py_ssize_t* index, const double* values,
                              const vec* x, vec* eta) noexcept nogil:
    cdef Py_ssize_t i, w, step = index[1] - index[0]
    cdef const vec* band
    cdef vec total
    for i in range(rows):
        band = x + index[i * width]
        total = eta[i]
        for w in range(4):
            total = fma(splat(values[i * width + w]), band[w * step], total)
        eta[i] = total


cdef inline void pull_back_band(Py_ssize_t rows, Py_ssize_t width, const Py_ssize_t* index, const double* values,
                                const vec* slope, vec* gradient) noexcept nogil:
    """A spline's rows seldom come in runs, so a test for one would only be mispredicted."""
    cdef Py_ssize_t i, w, step = index[1] - index[0]
    cdef vec* band
    cdef vec row_slope
    for i in range(rows):
        band = gradient + index[i * width]
        row_slope = slope[i]
        for w in range(4):
            band[w * step] = fma(splat(values[i * width + w]), row_slope, band[w * step])


cdef class Likelihood(Density):
    """`prior` plus a sum over rows.

    x starts with a coefficient for each of X's `width` columns, once for each of the link's predictors, and the link's
    parameters follow. `effects` may be None.
    """

    cdef Density prior
    cdef Link link
    cdef EffectsDesign effects
    cdef Py_ssize_t rows, width
    cdef const double* offset

    def __init__(self, Density prior, Link link, offset, Py_ssize_t width, Py_ssize_t entries, EffectsDesign effects):
        self.prior = prior
        self.link = link
        self.effects = effects
        self.dim = prior.dim
        self.rows = link.rows
        self.width = width
        self.offset = self.hold(offset, self.rows)
        self.scratch = TILE + (link.predictors - 1) * PLANE
        self.cost = link.predictors * (0.1 * entries + 1.5 * self.rows) + link.cost
        self.uses(prior, 0, 1)
        if effects is not None:
            self.uses(effects, 0, 1)

    cdef void predict(self, Py_ssize_t first, Py_ssize_t rows, Py_ssize_t groups, int lone, const vec* x,
                      vec* eta) noexcept nogil:
        """eta = offset + X x, for `rows` rows from `first` on. Only lane `lone` matters, unless it is -1."""

    cdef void pull_back(self, Py_ssize_t first, Py_ssize_t rows, Py_ssize_t groups, int lone, const vec* slope,
                        vec* gradient) noexcept nogil:
        """gradient += X^T slope."""

    cdef int evaluate(self, const Query* query, vec* scratch) noexcept nogil:
        cdef Py_ssize_t tile, first, rows, pair, g, parameters = self.link.predictors * self.width
        cdef int lone = lone_lane(query), status = self.prior.evaluate(query, scratch)
        if status:
            return status
        for tile in range((self.rows + TILE - 1) // TILE):
            first = tile * TILE
            rows = min(<Py_ssize_t>TILE, self.rows - first)
            for pair in range((query.groups + 1) // 2):
                self.add_tile(query, first, rows, 2 * pair, lone, scratch)
            if tile % 256 == 255 and spend(query.watch, 256 * TILE * LANES * query.groups):
                return STOPPED
        for g in range(query.groups):
            self.link.add_rest(query.x + g * self.dim + parameters, query.value + g if query.value else NULL,
                               query.gradient + g * self.dim + parameters if query.gradient else NULL)
        return OK

    cdef inline void add_tile(self, const Query* query, Py_ssize_t first, Py_ssize_t rows, Py_ssize_t group, int lone,
                              vec* eta) noexcept nogil:
        """Add one tile of rows for `group` and, if there is one, the next."""
        cdef Py_ssize_t g, k, d = self.dim, groups = min(2, query.groups - group)
        cdef Py_ssize_t predictors = self.link.predictors, parameters = self.link.predictors * self.width
        cdef const vec* x = query.x + group * d
        cdef vec* gradient = query.gradient + group * d if query.gradient else NULL
        for k in range(predictors):
            self.predict(first, rows, groups, lone, x + k * self.width, eta + k * PLANE)
        for g in range(groups):
            if self.effects is not None:
                for k in range(predictors):
                    self.effects.predict(k, first, rows, x + g * d, eta + k * PLANE + g * TILE)
            self.link.apply_given(first, rows, lone, eta + g * TILE, x + g * d + parameters,
                                  query.value + group + g if query.value else NULL,
                                  gradient + g * d + parameters if gradient else NULL)
            if gradient and self.effects is not None:
                for k in range(predictors):
                    self.effects.pull_back(k, first, rows, eta + k * PLANE + g * TILE, gradient + g * d)
        if gradient:
            for k in range(predictors):
                self.pull_back(first, rows, groups, lone, eta + k * PLANE, gradient + k * self.width)


cdef class DenseLikelihood(Likelihood):
    """`by_column` is a contiguous transpose of X, which speeds up a single chain, or None."""

    cdef const double* matrix
    cdef const double* by_column

    def __init__(self, prior, link, X, offset, by_column, effects=None):
        Likelihood.__init__(self, prior, link, offset, X.shape[1], X.size, effects)
        self.matrix = self.hold(X, self.rows * self.width)
        self.by_column = self.hold(by_column, self.rows * self.width)

    cdef void predict(self, Py_ssize_t first, Py_ssize_t rows, Py_ssize_t groups, int lone, const vec* x,
                      vec* eta) noexcept nogil:
        cdef Product product = row_major(self.matrix + first * self.width, rows, self.width)
        if self.offset:
            product.offset = self.offset + first
        if lone >= 0 and self.by_column:
            product.matrix = self.by_column + first
            product.row_stride = 1
            product.column_stride = self.rows
            multiply_lane(&product, lone, x, eta)
        else:
            multiply(&product, groups, x, self.dim, eta, TILE)

    cdef void pull_back(self, Py_ssize_t first, Py_ssize_t rows, Py_ssize_t groups, int lone, const vec* slope,
                        vec* gradient) noexcept nogil:
        cdef Product product = transposed(self.matrix + first * self.width, rows, self.width)
        product.accumulate = True
        if lone >= 0:
            multiply_lane(&product, lone, slope, gradient)
        else:
            multiply(&product, groups, slope, TILE, gradient, self.dim)


cdef class SparseLikelihood(Likelihood):
    """X is a checked CSR matrix."""

    cdef const double* entries
    cdef const Py_ssize_t* columns
    cdef const Py_ssize_t* starts

    def __init__(self, prior, link, X, offset, effects=None):
        Likelihood.__init__(self, prior, link, offset, X.shape[1], 4 * X.nnz, effects)
        self.entries = self.hold(X.data, X.nnz)
        self.columns = self.hold_indices(X.indices, X.nnz)
        self.starts = self.hold_indices(X.indptr, self.rows + 1)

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
        cdef const Py_ssize_t* columns = self.columns
        cdef Py_ssize_t g, i, at
        cdef vec row_slope
        for g in range(groups):
            for i in range(rows):
                row_slope = slope[g * TILE + i]
                for at in range(self.starts[first + i], self.starts[first + i + 1]):
                    gradient[columns[at]] = fma(splat(entries[at]), row_slope, gradient[columns[at]])
            gradient += self.dim
