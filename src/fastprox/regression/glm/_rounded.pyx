"""A logistic potential in single precision, and the accept step that makes moves on it exact."""
from libc.math cimport fabs, sqrt

import numpy as np

from fastprox._engine.kernel cimport Block, shared_log_uniforms
from fastprox._form._link cimport TILE, Link
from fastprox._form._remainder cimport Remainder
from fastprox._native.density cimport Density, Query
from fastprox._native.memory cimport take
from fastprox._native.streams cimport STREAM_ROWS, Stream
from fastprox._native.watch cimport OK, STOPPED, spend
from fastprox._native.simd.functions cimport log
from fastprox._native.simd.lanes cimport (
    LANES, at_most, copy, dot, fill, flags, fma, lane_of, larger, lowest, magnitude, mask, root, smaller, splat, vec,
    where, words
)
from fastprox._native.simd.single cimport PACKED, Product, multiply_strided, pack, packs_of, single, softplus, widen

cdef enum:
    RUN = 32  # columns that are summed apart from the others, since the bound on a sum's error grows with its length
    FACTORS = 1000 // TILE  # tiles whose product stays finite, since each row's factor is at most 2

cdef double ROUNDING = 1.01 * 2.0**-24  # of one operation; the excess covers products of several such errors
cdef double LINK_ROUNDINGS = 40  # 8 in the exponential, 10 in the logarithm, 4 in the weights and 18 in a tile's sum
cdef double SLOPE_SQUARED = 0.41  # expit(t)^2 is below this multiple of log(1 + exp(t))
cdef double LARGEST_ERROR = 0.125  # a value with a larger bound is computed again in double precision


cdef class RoundingBound:
    """The bound of docs/mathematics/tuning.md, for rows with these weights, offsets and lengths, and a prior."""

    cdef double offset_error, product_error  # of the predictors at the origin, and for each unit of |u|
    cdef double prior_error, least_error

    def __init__(self, const double[:] weight, const double[:] offset, const double[:] lengths,
                 const double[:, :] precision):
        cdef Py_ssize_t i, j, dim = len(precision), rows = len(weight)
        cdef double total_weight = 0, squared_lengths = 1e-30, squared_offsets = 0, row_sum, largest_row_sum = 0
        for i in range(rows):
            total_weight += weight[i]
            squared_lengths += weight[i] * lengths[i] * lengths[i]
            squared_offsets += weight[i] * offset[i] * offset[i]
        for i in range(dim):
            row_sum = 0
            for j in range(dim):
                row_sum += fabs(precision[i, j])
            largest_row_sum = max(largest_row_sum, row_sum)
        # Besides the sums, X and u are rounded, the offset is added, and the link scales by a rounded log2(e).
        cdef double roundings = min(dim, <Py_ssize_t>RUN) + (dim - 1) // RUN + 5
        self.product_error = ROUNDING * roundings * sqrt(squared_lengths)
        self.offset_error = ROUNDING * 4 * sqrt(squared_offsets)
        self.prior_error = ROUNDING * roundings * largest_row_sum / 2
        # Each factor of a product is rounded, and the link takes no exponential to be less than 2^-40.
        self.least_error = 2 * ROUNDING * rows + 2.0**-40 * total_weight

    def at(self, double squared_length, double terms):
        """The bound at a point u of this squared length, where the rows' terms add up to `terms`."""
        cdef vec error = self.in_lanes(splat(squared_length), splat(terms))
        return lane_of(&error, 1, 0)[0]

    cdef inline vec in_lanes(self, vec squared_length, vec terms) noexcept nogil:
        cdef vec shift = self.offset_error + self.product_error * root(squared_length)
        terms = larger(splat(0), terms) + 1  # the 1 allows for their own error
        return (shift * (root(SLOPE_SQUARED * terms) + 0.125 * shift) + LINK_ROUNDINGS * ROUNDING * terms
                + self.prior_error * squared_length + self.least_error)


cdef class RoundedLogistic(Density):
    """The value of `exact`, to within `bound`. There is no gradient.

    That value is constant + slope . u + u^T precision u / 2, which is convex, plus the `link`'s terms at offset + X u.
    """

    cdef Density exact
    cdef RoundingBound bound
    cdef Py_ssize_t rows
    cdef bint unit_weights
    cdef const float* matrix
    cdef const float* triangle  # the prior's quadratic part is u^T triangle u
    cdef const float* offset
    cdef const float* a
    cdef const float* b
    cdef const double* slope
    cdef double constant

    def __init__(self, Density exact, RoundingBound bound, precision, slope, double constant, Link link, X, offset,
                 a, b):
        self.bound = bound
        self.exact = exact
        self.dim = exact.dim
        self.rows = link.rows
        self.unit_weights = link.unit_weights
        self.constant = constant
        self.slope = self.hold(slope, self.dim)
        self.matrix = self.hold_tiles(X)
        self.triangle = self.hold_tiles(triangle_of(precision))
        self.offset = self.hold_singles(offset.astype(np.float32), self.rows)
        self.a = self.hold_singles(a.astype(np.float32), self.rows)
        self.b = self.hold_singles(b.astype(np.float32), self.rows)
        self.scratch = self.dim + 2 * TILE + 1
        self.cost = 0.02 * X.size + 0.01 * precision.size + 0.5 * self.rows
        self.uses(exact, self.dim + 1, 0)

    cdef const float* hold_tiles(self, const float[:, :] matrix) except? NULL:
        """Each tile of rows is stored by column."""
        cdef Py_ssize_t i, j, size = (len(matrix) + TILE - 1) // TILE * TILE * self.dim
        cdef float* tiles = <float*>self.hold_singles(np.zeros(size, np.float32), size)
        for i in range(matrix.shape[0]):
            for j in range(self.dim):
                tiles[(i // TILE * self.dim + j) * TILE + i % TILE] = matrix[i, j]
        return tiles

    cdef vec error(self, const vec* u, vec value) noexcept nogil:
        """A bound on the error of the `value` at u. It needs nothing else, so chains have no more to keep."""
        cdef vec terms = value - self.constant
        cdef Py_ssize_t j
        for j in range(self.dim):  # the prior lies above its tangent
            terms = fma(splat(-self.slope[j]), u[j], terms)
        return self.bound.in_lanes(dot(u, u, self.dim), terms)

    cdef int evaluate(self, const Query* query, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g
        cdef Query again
        cdef mask is_close
        cdef single* u = <single*>take(&scratch, packs_of(query.groups) * self.dim)
        pack(u, query.x, query.groups, self.dim)
        fill(query.value, self.constant, query.groups)
        self.add_prior(query, u, scratch)
        cdef int status = self.add_rows(query, u, scratch)
        for g in range(query.groups):
            is_close = at_most(self.error(query.x + g * self.dim, query.value[g]), splat(LARGEST_ERROR))
            if not status and flags(query.live[g] & ~is_close):
                again = Query(1, query.x + g * self.dim, scratch, NULL, query.live + g, query.watch)
                status = self.exact.evaluate(&again, scratch + 1)
                query.value[g] = where(is_close, query.value[g], scratch[0])
        return status

    cdef void add_prior(self, const Query* query, const single* u, vec* scratch) noexcept nogil:
        cdef Py_ssize_t tile, first, rows, g, i, d = self.dim, packs = packs_of(query.groups)
        cdef single* pull = <single*>take(&scratch, packs * TILE)
        for tile in range((d + TILE - 1) // TILE):
            first = tile * TILE
            rows = min(<Py_ssize_t>TILE, d - first)
            self.multiply(self.triangle + first * d, rows, first + rows, packs, u, pull, <single*>scratch)
            for g in range(query.groups):
                widen(scratch, pull + g // PACKED * TILE, g % PACKED, rows)
                for i in range(rows):
                    scratch[i] += self.slope[first + i]
                query.value[g] += dot(scratch, query.x + g * d + first, rows)

    cdef int add_rows(self, const Query* query, const single* u, vec* scratch) noexcept nogil:
        cdef Py_ssize_t tile, first, rows, g, packs = packs_of(query.groups)
        cdef single* eta = <single*>take(&scratch, packs * TILE)
        cdef vec* product = take(&scratch, query.groups)
        cdef single total[2]
        cdef vec wide[2]
        fill(product, 1, query.groups)
        for tile in range((self.rows + TILE - 1) // TILE):
            first = tile * TILE
            rows = min(<Py_ssize_t>TILE, self.rows - first)
            self.multiply(self.matrix + first * self.dim, rows, self.dim, packs, u, eta, <single*>scratch)
            for g in range(query.groups):
                if g % PACKED == 0:
                    self.add_up(first, rows, eta + g // PACKED * TILE, total)
                widen(wide, total, g % PACKED, 1 + self.unit_weights)
                query.value[g] += wide[0]
                if self.unit_weights:
                    product[g] *= wide[1]
                    if tile % FACTORS == FACTORS - 1 or first + rows == self.rows:
                        query.value[g] += log(product[g])
                        product[g] = splat(1)
            if tile % 256 == 255 and spend(query.watch, 256 * TILE * LANES * query.groups):
                return STOPPED
        return OK

    cdef void multiply(self, const float* tile, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t packs, const single* u,
                       single* out, single* part) noexcept nogil:
        """out = tile u, over the first `columns`."""
        cdef Py_ssize_t run, column, g, i
        cdef Product product
        for run in range((columns + RUN - 1) // RUN):
            column = run * RUN
            product = Product(tile + column * TILE, rows, min(<Py_ssize_t>RUN, columns - column), 1, TILE, NULL, False)
            multiply_strided(1, &product, packs, u + column, self.dim, part if run else out, TILE)
            for g in range(packs if run else 0):
                for i in range(g * TILE, g * TILE + rows):
                    out[i] += part[i]

    cdef void add_up(self, Py_ssize_t first, Py_ssize_t rows, const single* eta, single* total) noexcept nogil:
        if self.unit_weights:  # a constant argument gives each case a loop of its own
            softplus(True, rows, eta, self.offset + first, self.a + first, self.b + first, total)
        else:
            softplus(False, rows, eta, self.offset + first, self.a + first, self.b + first, total)


cdef triangle_of(const double[:, :] precision):
    """The lower triangular T with u^T T u = u^T precision u / 2, in single precision."""
    result = np.zeros((len(precision), len(precision)), np.float32)
    cdef float[:, ::1] triangle = result
    cdef Py_ssize_t i, j
    for i in range(precision.shape[0]):
        triangle[i, i] = precision[i, i] / 2
        for j in range(i):
            triangle[i, j] = (precision[i, j] + precision[j, i]) / 2
    return result


cdef class RoundingError(Remainder):
    """What V has beyond its `rounded` value. It is computed only where it could change the accept step's decision."""

    cdef RoundedLogistic rounded

    def __init__(self, RoundedLogistic rounded):
        self.rounded = rounded
        self.dim = rounded.dim
        self.cost = self.dim
        self.uses(rounded.exact, self.dim + STREAM_ROWS + 2, 0.01)

    cdef int test(self, Block* block, const vec* proposal, const vec* value, vec* log_ratio,
                  vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, end, count = 0, d = self.dim
        cdef Py_ssize_t waiting[LANES]
        cdef vec* threshold = take(&scratch, block.groups)
        cdef vec margin
        cdef unsigned close
        cdef int status = OK
        cdef Block ahead = block[0]  # copies of the streams show the numbers that the accept step will draw
        ahead.streams = <Stream*>take(&scratch, block.groups * STREAM_ROWS)
        copy(<vec*>ahead.streams, <vec*>block.streams, block.groups * STREAM_ROWS)
        shared_log_uniforms(&ahead, threshold)
        for g in range(block.groups):
            margin = self.error(block.x + g * d, block.value[g]) + self.error(proposal + g * d, value[g])
            close = flags(block.live[g] & at_most(magnitude(log_ratio[g] - threshold[g]), margin))
            while close:
                for end in range(2):
                    waiting[count] = 2 * (g * LANES + lowest(close)) + end
                    count += 1
                    if count == LANES:
                        status = status or self.correct(block, proposal, value, log_ratio, waiting, count, scratch)
                        count = 0
                close &= close - 1
        if count and not status:
            return self.correct(block, proposal, value, log_ratio, waiting, count, scratch)
        return status

    cdef inline vec error(self, const vec* u, vec value) noexcept nogil:
        return smaller(self.rounded.error(u, value), splat(LARGEST_ERROR))

    cdef int correct(self, const Block* block, const vec* proposal, const vec* value, vec* log_ratio,
                     const Py_ssize_t* ends, Py_ssize_t count, vec* scratch) noexcept nogil:
        """Evaluate V at some ends of moves, in the lanes of one group. Chain i's start is 2 i, its proposal 2 i + 1."""
        cdef Py_ssize_t j, lane, slot, d = self.dim
        cdef vec* points = take(&scratch, d)
        cdef vec* exact = take(&scratch, 1)
        cdef mask live = ~words(0)
        cdef Query query = Query(1, points, exact, NULL, &live, block.watch)
        cdef const double* source
        cdef double error
        fill(points, 0, d)
        for lane in range(count):
            source = lane_of(proposal if ends[lane] % 2 else block.x, d, ends[lane] // 2)
            for j in range(d):
                lane_of(points, d, lane)[j * LANES] = source[j * LANES]
        cdef int status = self.rounded.exact.evaluate(&query, scratch)
        for lane in range(count):
            slot = ends[lane] // 2
            error = lane_of(exact, 1, lane)[0] - lane_of(value if ends[lane] % 2 else block.value, 1, slot)[0]
            lane_of(log_ratio, 1, slot)[0] += -error if ends[lane] % 2 else error
        return status
