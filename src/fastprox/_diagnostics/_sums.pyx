"""The sums by which chains are judged while they run. On small arrays, NumPy's calls would cost more than the sums."""
from libc.math cimport sqrt
from libc.string cimport memcpy

import numpy as np

from fastprox._native.simd.lanes cimport LANES, fma, splat, vec
from fastprox._native.simd.unaligned cimport total as sum_of_lanes


# The lanes hold neighbouring columns. `left` counts the columns from here to the end of the row.
cdef inline vec read(const double* x, Py_ssize_t left) noexcept nogil:
    cdef vec value = splat(0)
    if left >= LANES:
        memcpy(&value, x, sizeof(vec))
    else:
        memcpy(&value, x, left * sizeof(double))
    return value


cdef inline void add(double* x, Py_ssize_t left, vec amount) noexcept nogil:
    cdef vec value = read(x, left) + amount
    if left >= LANES:
        memcpy(x, &value, sizeof(vec))
    else:
        memcpy(x, &value, left * sizeof(double))


cdef inline double inner(const double* x, const double* y, Py_ssize_t length) noexcept nogil:
    cdef vec sums = splat(0)
    cdef Py_ssize_t group, j
    for group in range((length + LANES - 1) // LANES):
        j = group * LANES
        sums = fma(read(x + j, length - j), read(y + j, length - j), sums)
    return sum_of_lanes(sums)


def orthonormalised(array):
    """The rows of a matrix after the modified Gram-Schmidt process. One of which nothing is left stays zero."""
    result = np.array(array, float, order="C")
    cdef double[:, ::1] rows = result
    cdef Py_ssize_t row, earlier, group, j, length = rows.shape[1]
    cdef double overlap, norm
    for row in range(rows.shape[0]):
        for earlier in range(row):
            overlap = inner(&rows[earlier, 0], &rows[row, 0], length)
            for group in range((length + LANES - 1) // LANES):
                j = group * LANES
                add(&rows[row, j], length - j, -overlap * read(&rows[earlier, j], length - j))
        norm = sqrt(inner(&rows[row, 0], &rows[row, 0], length))
        for j in range(length if norm else 0):
            rows[row, j] /= norm
    return result


def batch_sums(tuple batches):
    """Of (chain, 4 dim) moments, as in `Chains.moments`. Axes of length 2 hold coordinates and then their squares.

    Returns
    -------
    mean, between, within : (2, dim) arrays
        The mean and variance of the batches' means, and the mean of their summed squared deviations.
    parts : (3, chain, 2, dim) array
        Each chain's mean, less `mean`, in the first half of the batches, in the last half, and in all of them.
    """
    cdef const double[:, ::1] moments = np.ascontiguousarray(batches[0])
    cdef Py_ssize_t count = len(batches), half = max(1, count // 2)
    cdef Py_ssize_t chains = moments.shape[0], dim = moments.shape[1] // 4, batch, chain, power, group, j, part
    pooled = np.zeros((4, 2, dim))
    by_chain = np.zeros((3, chains, 2, dim))
    cdef double[:, :, ::1] sums = pooled
    cdef double[:, ::1] origin = sums[0], between = sums[1], within = sums[2], shift = sums[3]
    cdef double[:, :, :, ::1] parts = by_chain
    cdef double share = 1.0 / (count * chains)
    cdef vec deviation
    for power in range(2):  # Sums are taken about the first mean, since they would lose digits far from the origin.
        for j in range(dim):
            origin[power, j] = moments[0, 2 * power * dim + j]
    for batch in range(count):
        moments = np.ascontiguousarray(batches[batch])
        if moments.shape[0] != chains or moments.shape[1] != 4 * dim:
            raise ValueError("expected batches of one shape")
        part = 0 if batch < half else 1 if batch >= count - half else 2
        for chain in range(chains):
            for power in range(2):
                for group in range((dim + LANES - 1) // LANES):
                    j = group * LANES
                    deviation = read(&moments[chain, 2 * power * dim + j], dim - j) - read(&origin[power, j], dim - j)
                    add(&parts[part, chain, power, j], dim - j, deviation)
                    add(&between[power, j], dim - j, deviation * deviation)
                    add(&within[power, j], dim - j, read(&moments[chain, (2 * power + 1) * dim + j], dim - j))
    for chain in range(chains):
        for power in range(2):
            for j in range(dim):
                parts[2, chain, power, j] += parts[0, chain, power, j] + parts[1, chain, power, j]
                shift[power, j] += share * parts[2, chain, power, j]
    for part in range(3):
        share = 1.0 / (count if part == 2 else half)
        for chain in range(chains):
            for power in range(2):
                for j in range(dim):
                    parts[part, chain, power, j] = share * parts[part, chain, power, j] - shift[power, j]
    for power in range(2):
        for j in range(dim):
            origin[power, j] += shift[power, j]
            between[power, j] = between[power, j] / (count * chains) - shift[power, j] * shift[power, j]
            within[power, j] /= count * chains
    return pooled[0], pooled[1], pooled[2], by_chain


def series_sums(array):
    """Of (chain, draw, column) series, about each column's mean.

    Returns
    -------
    means : (chain, column) array
    variance, between, early, neighbours : (column,) arrays
        The variances of the draws and of `means`, the mean of the first half, and the covariance at a lag of one.
    """
    cdef const double[:, :, ::1] series = np.ascontiguousarray(array)
    cdef Py_ssize_t chains = series.shape[0], draws = series.shape[1], columns = series.shape[2]
    cdef Py_ssize_t half = max(1, draws // 2), chain, draw, group, j, left
    by_chain = np.zeros((chains, columns))
    pooled = np.zeros((5, columns))
    cdef double[:, ::1] means = by_chain, sums = pooled
    cdef double[::1] variance = sums[0], between = sums[1], early = sums[2], neighbours = sums[3], shift = sums[4]
    cdef vec origin, mean, deviation, last, total, squares, products
    for chain in range(chains if draws else 0):
        for group in range((columns + LANES - 1) // LANES):
            j = group * LANES
            left = columns - j
            origin = read(&series[0, 0, j], left)
            total = splat(0)
            for draw in range(draws):
                total += read(&series[chain, draw, j], left) - origin
            add(&shift[j], left, total / splat(chains * draws))
    for chain in range(chains if draws else 0):
        for group in range((columns + LANES - 1) // LANES):
            j = group * LANES
            left = columns - j
            mean = read(&series[0, 0, j], left) + read(&shift[j], left)
            last = total = squares = products = splat(0)
            for draw in range(draws):
                deviation = read(&series[chain, draw, j], left) - mean
                total += deviation
                squares += deviation * deviation
                products += deviation * last
                last = deviation
                if draw == half - 1:
                    add(&early[j], left, total / splat(chains * half))
            total /= splat(draws)
            add(&means[chain, j], left, total)
            add(&between[j], left, total * total / splat(chains))
            add(&variance[j], left, squares / splat(chains * draws))
            add(&neighbours[j], left, products / splat(chains * (draws - 1)))
    return by_chain, pooled[0], pooled[1], pooled[2], pooled[3]
