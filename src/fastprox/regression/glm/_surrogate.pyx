"""A potential whose gradient is replaced by a cheaper one, which is good to four digits."""
from libc.math cimport rint, sqrt
from libc.stdint cimport int16_t

import numpy as np

from fastprox._native.compiled cimport Compiled
from fastprox._native.density cimport Density, Query
from fastprox._native.memory cimport take
from fastprox._native.watch cimport OK, STOPPED, spend
from fastprox._native.simd.lanes cimport LANES, clip, vec
from fastprox._native.simd.single cimport PACKED, logistic, narrow, pack, packs_of, poisson, probit, single, widen
from fastprox._form._link cimport TILE, Link


cdef extern from "fixed_point.h" nogil:
    enum:
        FULL_SCALE "FP_FULL_SCALE"
        STRIP "FP_STRIP"
        PER_WORD "FP_PER_WORD"
    ctypedef struct Matrix "fp_fixed_matrix":
        const void* words
        const float* unit
        Py_ssize_t strips, width, stride
    void to_fixed "fp_to_fixed"(const single* x, Py_ssize_t count, single* out)
    void multiply "fp_fixed_multiply"(const Matrix* matrix, const float* offset, Py_ssize_t packs, const single* x,
                                      single* out, Py_ssize_t out_rows)

cdef enum:
    BAND = 4 * TILE  # rows whose slopes share a unit; their predictors stay in the first cache

cdef double STEEPEST = 1e17  # the squares of a band of such slopes stay finite in single precision
cdef double LEAST_SQUARES = 1e-30  # added to a squared length, so that a row of zeros has a unit too


ctypedef void (*SingleLink)(Py_ssize_t rows, single* eta, const float* label) noexcept nogil


cdef class FixedPoint(Compiled):
    """A stack of matrices in the layout of fixed_point.h, each padded with zeros to so many rows and columns."""

    cdef Matrix first

    def __init__(self, matrices, Py_ssize_t rows, Py_ssize_t columns):
        self.first.strips = (rows + STRIP - 1) // STRIP
        self.first.width = self.first.stride = (columns + PER_WORD - 1) // PER_WORD
        cdef Py_ssize_t index, count = len(matrices) * self.first.strips * STRIP
        self.first.words = self.hold_singles(np.zeros(count * self.first.width, np.float32), count * self.first.width)
        self.first.unit = self.hold_singles(np.zeros(count, np.float32), count)
        for index in range(len(matrices)):
            write_fixed(matrices[index], self.at(index))

    cdef inline Matrix at(self, Py_ssize_t index) noexcept nogil:
        cdef Matrix matrix = self.first
        matrix.words = <const float*>matrix.words + index * matrix.strips * STRIP * matrix.stride
        matrix.unit += index * matrix.strips * STRIP
        return matrix


cdef void write_fixed(const float[:, :] source, Matrix matrix) noexcept:
    cdef Py_ssize_t i, j, word
    cdef double squares, scale
    for i in range(source.shape[0]):
        squares = LEAST_SQUARES
        for j in range(source.shape[1]):
            squares += <double>source[i, j] * source[i, j]
        scale = <double>FULL_SCALE / sqrt(squares)
        (<float*>matrix.unit)[i] = 1 / scale
        for j in range(source.shape[1]):
            word = (i // STRIP * matrix.stride + j // PER_WORD) * STRIP + i % STRIP
            if PER_WORD == 2:
                (<int16_t*>matrix.words)[2 * word + j % 2] = <int16_t>rint(scale * source[i, j])
            else:
                (<float*>matrix.words)[word] = scale * source[i, j]


cdef class Guided(Density):
    """The value is that of `density`, and the gradient is slope + precision u + X^T (link'(offset + X u) - levels).

    Only for kernels whose accept step makes them exact under any gradient. `family` is None, or names a link that is
    computed in single precision, from the rows' `weights` and `labels`, in place of `link`.
    """

    cdef Density density
    cdef Link link
    cdef FixedPoint precision, forward, backward
    cdef const float* offset
    cdef SingleLink single_link
    cdef const float* labels
    cdef const float* levels
    cdef const float* slope
    cdef const float* sizes  # of the rows; they move from X to the slopes, so that a heavy row drowns no light one

    def __init__(self, Density density, Link link, family, weights, labels, X, offset, levels, precision, slope):
        self.density = density
        self.link = link
        self.dim = density.dim
        sizes = np.sqrt(np.einsum("ij,ij->i", X, X) + np.float32(LEAST_SQUARES))
        directions = X / sizes[:, None]
        bands = [slice(first, first + BAND) for first in range(0, len(X), BAND)]
        self.precision = FixedPoint([precision], self.dim, self.dim)
        self.forward = FixedPoint([X[band] for band in bands], BAND, self.dim)
        self.backward = FixedPoint([directions[band].T for band in bands], self.dim, BAND)
        self.offset = self.hold_padded(offset, link.rows)
        self.slope = self.hold_padded(slope, self.dim)
        self.levels = self.hold_padded(levels * sizes, link.rows)
        self.sizes = self.hold_padded(sizes if family is None else sizes * weights, link.rows)
        if family is not None:
            self.single_link = logistic if family == "logistic" else probit if family == "probit" else poisson
            self.labels = self.hold_padded(labels, link.rows)
        self.scratch = 3 * self.dim + 2 * BAND + STRIP + 2
        self.cost = 0.03 * (X.size + precision.size) + 0.5 * link.rows
        self.uses(density, 0, 0.3)

    cdef const float* hold_padded(self, vector, Py_ssize_t length) except? NULL:
        """In single precision, and followed by zeros, since a product reads whole strips."""
        padded = np.zeros(length + STRIP, np.float32)
        padded[:length] = vector
        return self.hold_singles(padded, length + STRIP)

    cdef int evaluate(self, const Query* query, vec* scratch) noexcept nogil:
        cdef Query value = query[0]
        value.gradient = NULL
        return ((self.density.evaluate(&value, scratch) if query.value else OK)
                or (self.steer(query, scratch) if query.gradient else OK))

    cdef int steer(self, const Query* query, vec* scratch) noexcept nogil:
        cdef Py_ssize_t band, rows, g, d = self.dim, packs = packs_of(query.groups)
        cdef Matrix matrix = self.precision.at(0)
        cdef Py_ssize_t height = matrix.strips * STRIP
        cdef single* u = <single*>take(&scratch, packs * d)
        cdef single* fixed_u = <single*>take(&scratch, packs * (d + 1))
        cdef single* gradient = <single*>take(&scratch, packs * height)
        cdef single* eta = <single*>take(&scratch, packs * BAND)
        cdef single* slopes = <single*>take(&scratch, packs * (BAND + 1))
        pack(u, query.x, query.groups, d)
        for g in range(packs):
            to_fixed(u + g * d, d, fixed_u + g * (matrix.width + 1))
        multiply(&matrix, self.slope, packs, fixed_u, gradient, height)
        for band in range((self.link.rows + BAND - 1) // BAND):
            rows = min(<Py_ssize_t>BAND, self.link.rows - band * BAND)
            matrix = self.forward.at(band)
            matrix.strips = (rows + STRIP - 1) // STRIP
            multiply(&matrix, self.offset + band * BAND, packs, fixed_u, eta, BAND)
            for g in range(packs):
                self.to_slopes(band * BAND, rows, eta + g * BAND, <vec*>slopes)
            matrix = self.backward.at(band)
            matrix.width = (rows + PER_WORD - 1) // PER_WORD
            for g in range(packs):
                to_fixed(eta + g * BAND, rows, slopes + g * (matrix.width + 1))
            multiply(&matrix, NULL, packs, slopes, gradient, height)
            if band % 64 == 63 and spend(query.watch, 64 * BAND * LANES * query.groups):
                return STOPPED
        for g in range(query.groups):
            widen(query.gradient + g * d, gradient + g // PACKED * height, g % PACKED, d)
        return OK

    cdef void to_slopes(self, Py_ssize_t first, Py_ssize_t rows, single* eta, vec* wide) noexcept nogil:
        cdef Py_ssize_t i, tile
        cdef int part
        if self.single_link:
            self.single_link(rows, eta, self.labels + first)
            for i in range(rows):
                eta[i] = eta[i] * self.sizes[first + i] - self.levels[first + i]
            return
        for part in range(PACKED):
            widen(wide, eta, part, rows)
            for tile in range((rows + TILE - 1) // TILE):
                i = tile * TILE
                self.link.apply(first + i, min(<Py_ssize_t>TILE, rows - i), -1, wide + i, NULL, True)
            for i in range(rows):
                wide[i] = wide[i] * <double>self.sizes[first + i] - <double>self.levels[first + i]
                wide[i] = clip(wide[i], -STEEPEST, STEEPEST)
            narrow(eta, part, wide, rows)
