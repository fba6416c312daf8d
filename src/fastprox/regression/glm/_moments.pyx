"""The one pass over a tall design that whitens its rows and sums their gradient and Hessian."""
import numpy as np

from fastprox._native.linear cimport Product, multiply
from fastprox._native.memory cimport Table, aligned, table_of, take
from fastprox._native.simd.lanes cimport LANES, fma, lane_of, splat, vec
from fastprox._native.simd.unaligned cimport total

cdef enum:
    TILE = 32  # the whitened and weighted copies of this many rows stay in the first-level cache


def whitened_sums(X, triangle, slope, curvature, squares):
    """The sums of slope_i z_i and of curvature_i z_i z_i^T, where z_i = X[i] @ triangle, which is lower triangular.

    `squares` gets each |z_i|^2. The lanes hold entries of z_i, and both products skip their half of zeros or repeats.
    """
    cdef Py_ssize_t count = X.shape[0], d = X.shape[1], groups = (d + LANES - 1) // LANES, width = groups * LANES
    if triangle.shape != (d, d) or not len(slope) == len(curvature) == len(squares) == count:
        raise ValueError("the arrays differ in shape")
    cdef Table rows = table_of(X), factor = table_of(triangle)
    cdef const double* first_derivative = table_of(slope.reshape(1, -1)).data
    cdef const double* second_derivative = table_of(curvature.reshape(1, -1)).data
    cdef double* lengths = table_of(squares.reshape(1, -1)).data
    buffer = np.zeros((2 * width + 2 * TILE + 1) * width + 8)
    cdef vec* scratch = aligned(buffer)
    result = np.empty((d + 1, d))
    cdef Table sums = table_of(result)
    cdef vec* matrix = take(&scratch, groups * width)
    cdef vec* hessian = take(&scratch, groups * width)
    cdef vec* gradient = take(&scratch, groups)
    cdef vec* z = take(&scratch, groups * TILE)
    cdef vec* weighted = take(&scratch, groups * TILE)
    cdef Py_ssize_t tile, first, height, pair, g, i, j
    cdef Product product
    cdef vec entries, squared
    with nogil:
        for i in range(d):
            for j in range(i + 1):
                lane_of(matrix, width, j)[i * LANES] = factor.data[i * factor.stride + j]
        for tile in range((count + TILE - 1) // TILE):
            first = tile * TILE
            height = min(<Py_ssize_t>TILE, count - first)
            for pair in range((groups + 1) // 2):
                g = 2 * pair
                product = Product(rows.data + first * rows.stride + g * LANES, height, d - g * LANES, rows.stride, 1,
                                  NULL, False)
                multiply(&product, min(2, groups - g), matrix + g * width + g * LANES, width, z + g * TILE, TILE)
            for i in range(height):
                squared = splat(0)
                for g in range(groups):
                    entries = z[g * TILE + i]
                    squared = fma(entries, entries, squared)
                    gradient[g] = fma(splat(first_derivative[first + i]), entries, gradient[g])
                    weighted[g * TILE + i] = second_derivative[first + i] * entries
                lengths[first + i] = total(squared)
            for g in range(groups):
                product = Product(<double*>(z + g * TILE), min(<Py_ssize_t>LANES, d - g * LANES), height, 1, LANES,
                                  NULL, True)
                multiply(&product, g + 1, weighted, TILE, hessian + g * LANES, width)
        for i in range(d):
            sums.data[d * d + i] = (<double*>gradient)[i]
            for j in range(i + 1):
                sums.data[i * d + j] = sums.data[j * d + i] = lane_of(hessian, width, j)[i * LANES]
    return result[d, :], result[:d, :]
