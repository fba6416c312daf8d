"""Chebyshev series in two variables. Their lanes are draws, each of which may have coefficients of its own."""
from libc.string cimport memcpy

import numpy as np

from fastprox._native.memory cimport aligned
from fastprox._native.simd.functions cimport exp
from fastprox._native.simd.lanes cimport LANES, fill, fma, smaller, splat, vec
from fastprox._native.simd.unaligned cimport load


cdef enum:
    ROWS = 8  # summed side by side, so that each coefficient is read once for all, and no sum waits for another


def exp_of_series(
    const double[:, :, :] coefficients, const Py_ssize_t[::1] lengths, const double[:, ::1] x, const double[:, ::1] y,
    const double[:, ::1] centres, const double[:, ::1] scales, double most,
):
    """(rows, draws): exp of the sum of coefficients[j, k, d] T_j(v) T_k(u) for k < lengths[j], cut at `most`.

    u is scales[0, d] (x[i, d] - centres[0, d]), and v is the like for y. The draws d must fill whole vectors.
    """
    cdef Py_ssize_t rows = x.shape[0], draws = x.shape[1], height = coefficients.shape[0], width = coefficients.shape[1]
    cdef Py_ssize_t group, d, block, first, i, j, k, longest = max(lengths)
    if not coefficients.shape[2] == y.shape[1] == centres.shape[1] == scales.shape[1] == draws or draws % LANES:
        raise ValueError("the arrays differ in their draws")
    if not (y.shape[0] == rows and len(lengths) == height and len(centres) == len(scales) == 2 and longest <= width):
        raise ValueError("the arrays have the wrong shape")
    result = np.empty((rows, draws))
    cdef double[:, ::1] out = result
    scratch = np.empty((height * width + (height + width + 4) * ROWS) * LANES + 8)
    cdef vec* own = aligned(scratch)
    cdef vec* in_x = own + height * width
    cdef vec* in_y = in_x + (width + 2) * ROWS
    cdef vec totals[ROWS]
    with nogil:
        for group in range(draws // LANES):
            d = group * LANES
            for j in range(height):
                for k in range(lengths[j]):
                    for i in range(LANES):
                        (<double*>&own[j * width + k])[i] = coefficients[j, k, d + i]
            for block in range((rows + ROWS - 1) // ROWS):
                first = block * ROWS
                polynomials(in_x, longest, &x[first, d], draws, rows - first, &centres[0, d], &scales[0, d])
                polynomials(in_y, height, &y[first, d], draws, rows - first, &centres[1, d], &scales[1, d])
                fill(totals, 0, ROWS)
                for j in range(height):
                    add_series(totals, own + j * width, lengths[j], in_x, in_y + j * ROWS)
                for i in range(min(<Py_ssize_t>ROWS, rows - first)):
                    totals[i] = exp(smaller(totals[i], splat(most)))
                    memcpy(&out[first + i, d], &totals[i], sizeof(vec))
    return result


cdef inline void polynomials(
    vec* out, Py_ssize_t count, const double* x, Py_ssize_t stride, Py_ssize_t rows, const double* centre,
    const double* scale,
) noexcept nogil:
    """out[k * ROWS + i] is T_k of row i, for k < count. The last of too few rows stands for the rest."""
    cdef Py_ssize_t i, k
    cdef vec twice[ROWS]
    fill(out, 1, ROWS)
    if count < 2:
        return
    for i in range(ROWS):
        out[ROWS + i] = load(scale) * (load(x + min(i, rows - 1) * stride) - load(centre))
        twice[i] = 2.0 * out[ROWS + i]
    for k in range(2, count):
        for i in range(ROWS):
            out[k * ROWS + i] = fma(twice[i], out[(k - 1) * ROWS + i], -out[(k - 2) * ROWS + i])


cdef inline void add_series(
    vec* totals, const vec* coefficients, Py_ssize_t count, const vec* terms, const vec* factors
) noexcept nogil:
    """totals[i] += factors[i] times the sum over k of coefficients[k] terms[k * ROWS + i]."""
    cdef Py_ssize_t k
    cdef vec a = splat(0), b = a, c = a, d = a, e = a, f = a, g = a, h = a  # an array would not stay in registers
    for k in range(count):
        a = fma(coefficients[k], terms[0], a)
        b = fma(coefficients[k], terms[1], b)
        c = fma(coefficients[k], terms[2], c)
        d = fma(coefficients[k], terms[3], d)
        e = fma(coefficients[k], terms[4], e)
        f = fma(coefficients[k], terms[5], f)
        g = fma(coefficients[k], terms[6], g)
        h = fma(coefficients[k], terms[7], h)
        terms += ROWS
    cdef vec[ROWS] sums = [a, b, c, d, e, f, g, h]
    for k in range(ROWS):
        totals[k] = fma(factors[k], sums[k], totals[k])
