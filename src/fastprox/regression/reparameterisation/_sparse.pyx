"""Summing the effects' Hessian over rows, and solving with it. Sparse matrices are SciPy's, compressed by rows."""
from libc.string cimport memcpy

import numpy as np

from fastprox._native.simd.lanes cimport LANES, fma, splat, vec
from fastprox._native.simd.unaligned cimport load


def add_rows(
    const Py_ssize_t[:, :, ::1] index,
    const double[:, ::1] values,
    const double[:, ::1] columns,
    const double[:, ::1] weight,
    Py_ssize_t k,
    double[:, :] mixed,
    double[::1] entries,
    const Py_ssize_t[::1] starts,
    const Py_ssize_t[::1] places,
):
    """Add the part of the Hessian that lies between predictor k and every predictor.

    Parameters
    ----------
    index, values : (predictors, rows, width) and (rows, width) arrays
        Each row's effects, and their factors.
    columns : (rows, coefficients) array
    weight : (predictors, rows) array
    mixed : (effects, coefficients) array
        It gains the products of the effects with `columns`.
    entries : array
        It gains those of the effects with each other. `starts` and the sorted `places` are its sparse pattern, which
        must hold every product. If they are None, it is a whole square matrix.
    """
    cdef Py_ssize_t i, j, a, b, c, effect, other, at, count, half, size = mixed.shape[0]
    cdef bint is_dense = starts is None
    cdef double factor
    with nogil:
        for j in range(index.shape[0]):
            for i in range(index.shape[1]):
                for a in range(index.shape[2]):
                    effect = index[j, i, a]
                    factor = weight[j, i] * values[i, a]
                    for c in range(columns.shape[1]):
                        mixed[effect, c] += factor * columns[i, c]
                    for b in range(index.shape[2]):
                        other = index[k, i, b]
                        if is_dense:
                            at = effect * size + other
                        else:  # a bisection without branches, which could not be predicted
                            at = starts[effect]
                            count = starts[effect + 1] - at
                            while count > 1:
                                half = count >> 1
                                at += half * (places[at + half] <= other)
                                count -= half
                        entries[at] += factor * values[i, b]


def solve(matrix, const Py_ssize_t[::1] order, const double[:, ::1] band, rhs, double ridge, double most_work):
    """Solve by L D L^T, for the rows and columns `order` of a symmetric matrix, which are eliminated in that order.

    `band[k, d]` is added to entries (k, k - d) and (k - d, k) of that part, and the diagonal grows by the share
    `ridge`. The result is None if the factor would take more than `most_work` multiplications.
    """
    cdef Py_ssize_t size = len(order), k, i, p, c, top, length, end, work = 0
    cdef const Py_ssize_t[::1] starts, places
    cdef const double[::1] entries
    starts, places, entries = lower_triangle(matrix, order, band)
    cdef Py_ssize_t[:, ::1] table = np.zeros((4, size + 1), np.intp)
    cdef Py_ssize_t[::1] parent = table[0], seen = table[1], counts = table[2], path = table[3]
    # Row k of L has an entry wherever a climb of the elimination tree from one of the matrix's own entries passes.
    for k in range(size):
        parent[k] = -1
        seen[k] = k
        for p in range(starts[k], starts[k + 1]):
            i = places[p]
            while seen[i] != k:
                if parent[i] < 0:
                    parent[i] = k
                seen[i] = k
                counts[i + 1] += 1
                work += counts[i + 1]
                i = parent[i]
        if work > most_work:
            return None

    cdef Py_ssize_t[::1] firsts = np.cumsum(counts), ends = firsts.copy(), rows = np.empty(firsts[size], np.intp)
    cdef double[::1] factor = np.empty(firsts[size]), pivots = np.empty(size), y = np.zeros(size)
    solution = np.array(rhs, float, order="C")
    cdef double[:, ::1] x = solution
    cdef double least, pivot, entry
    with nogil:
        for k in range(size):
            top = size
            seen[k] = k
            for p in range(starts[k], starts[k + 1]):
                i = places[p]
                y[i] += entries[p]
                length = 0
                while seen[i] != k:
                    seen[i] = k
                    path[length] = i
                    length += 1
                    i = parent[i]
                while length:  # the end of `path` collects the climbs, each entry before its ancestors
                    length -= 1
                    top -= 1
                    path[top] = path[length]
            least = ridge * y[k]
            pivot = y[k] + least
            y[k] = 0
            for top in range(top, size):
                i = path[top]
                entry = y[i]
                y[i] = 0
                end = ends[i]
                for p in range(firsts[i], end):
                    y[rows[p]] -= factor[p] * entry
                rows[end] = k
                factor[end] = entry / pivots[i]
                ends[i] += 1
                pivot -= factor[end] * entry
                subtract(&x[k, 0], factor[end], &x[i, 0], x.shape[1])
            pivots[k] = least if pivot < least else pivot
        for k in reversed(range(size)):
            for c in range(x.shape[1]):
                x[k, c] /= pivots[k]
            for p in range(firsts[k], ends[k]):
                subtract(&x[k, 0], factor[p], &x[rows[p], 0], x.shape[1])
    return solution


cdef inline void subtract(double* row, double factor, const double* other, Py_ssize_t count) noexcept nogil:
    """row -= factor * other."""
    cdef Py_ssize_t c
    cdef vec result
    for c in range(count // LANES):
        result = fma(splat(-factor), load(other + c * LANES), load(row + c * LANES))
        memcpy(row + c * LANES, &result, sizeof(vec))
    for c in range(count - count % LANES, count):
        row[c] -= factor * other[c]


cdef tuple lower_triangle(matrix, const Py_ssize_t[::1] order, const double[:, ::1] band):
    """The starts, places and entries of the matrix that `solve` factors. A place may occur twice in a row."""
    cdef const Py_ssize_t[::1] given_starts = matrix.indptr.astype(np.intp, copy=False)
    cdef const Py_ssize_t[::1] given_places = matrix.indices.astype(np.intp, copy=False)
    cdef const double[::1] given = matrix.data
    cdef Py_ssize_t size = len(order), k, p, count = 0, room = len(given) + size * band.shape[1]
    cdef Py_ssize_t[::1] rank = np.full(matrix.shape[0], size, np.intp)
    cdef Py_ssize_t[::1] starts = np.zeros(size + 1, np.intp), places = np.empty(room, np.intp)
    cdef double[::1] entries = np.empty(room)
    for k in range(size):
        rank[order[k]] = k
        for p in range(given_starts[order[k]], given_starts[order[k] + 1]):
            places[count] = rank[given_places[p]]
            entries[count] = given[p]
            count += places[count] <= k
        for p in range(min(band.shape[1], k + 1)):
            places[count] = k - p
            entries[count] = band[k, p]
            count += band[k, p] != 0
        starts[k + 1] = count
    return starts, places, entries
