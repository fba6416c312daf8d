"""The sums by which chains are judged while they run. On small arrays, NumPy's calls would cost more than the sums."""
import numpy as np


def batch_sums(tuple batches):
    """Of (chain, 4 dim) moments, as in `Chains.moments`. Axes of length 2 hold coordinates and then their squares.

    Returns
    -------
    mean, between, within : (2, dim) arrays
        The mean and variance of the batches' means, and the mean of their summed squared deviations.
    parts : (3, chain, 2, dim) array
        Each chain's mean, less `mean`, in the first half of the batches, in the last half, and in all of them.
    """
    cdef const double[:, :] moments = batches[0]
    cdef Py_ssize_t count = len(batches), half = max(1, count // 2)
    cdef Py_ssize_t chains = moments.shape[0], dim = moments.shape[1] // 4, batch, chain, power, j, part
    pooled = np.zeros((4, 2, dim))
    by_chain = np.zeros((3, chains, 2, dim))
    cdef double[:, :, ::1] sums = pooled
    cdef double[:, ::1] origin = sums[0], between = sums[1], within = sums[2], shift = sums[3]
    cdef double[:, :, :, ::1] parts = by_chain
    cdef double deviation
    for power in range(2):  # Sums are taken about the first mean, since they would lose digits far from the origin.
        for j in range(dim):
            origin[power, j] = moments[0, 2 * power * dim + j]
    for batch in range(count):
        moments = batches[batch]
        if moments.shape[0] != chains or moments.shape[1] != 4 * dim:
            raise ValueError("expected batches of one shape")
        part = 0 if batch < half else 1 if batch >= count - half else 2
        for chain in range(chains):
            for power in range(2):
                for j in range(dim):
                    deviation = moments[chain, 2 * power * dim + j] - origin[power, j]
                    parts[part, chain, power, j] += deviation
                    between[power, j] += deviation * deviation
                    within[power, j] += moments[chain, (2 * power + 1) * dim + j]
    for chain in range(chains):
        for power in range(2):
            for j in range(dim):
                parts[2, chain, power, j] += parts[0, chain, power, j] + parts[1, chain, power, j]
                shift[power, j] += parts[2, chain, power, j] / (count * chains)
    for part in range(3):
        for chain in range(chains):
            for power in range(2):
                for j in range(dim):
                    parts[part, chain, power, j] /= count if part == 2 else half
                    parts[part, chain, power, j] -= shift[power, j]
    for power in range(2):
        for j in range(dim):
            origin[power, j] += shift[power, j]
            between[power, j] = between[power, j] / (count * chains) - shift[power, j] * shift[power, j]
            within[power, j] /= count * chains
    return pooled[0], pooled[1], pooled[2], by_chain


def series_sums(const double[:, :, :] series):
    """Of (chain, draw, column) series, about each column's mean.

    Returns
    -------
    means : (chain, column) array
    variance, between, early, neighbours : (column,) arrays
        The variances of the draws and of `means`, the mean of the first half, and the covariance at a lag of one.
    """
    cdef Py_ssize_t chains = series.shape[0], draws = series.shape[1], columns = series.shape[2], chain, draw, j
    cdef Py_ssize_t half = max(1, draws // 2)
    by_chain = np.zeros((chains, columns))
    pooled = np.zeros((5, columns))
    cdef double[:, ::1] means = by_chain, sums = pooled
    cdef double[::1] variance = sums[0], between = sums[1], early = sums[2], neighbours = sums[3], mean = sums[4]
    cdef double deviation
    for chain in range(chains):
        for draw in range(draws):
            for j in range(columns):
                mean[j] += series[chain, draw, j] - series[0, 0, j]
    for j in range(columns if chains * draws else 0):
        mean[j] = series[0, 0, j] + mean[j] / (chains * draws)
    for chain in range(chains):
        for draw in range(draws):
            for j in range(columns):
                deviation = series[chain, draw, j] - mean[j]
                means[chain, j] += deviation
                variance[j] += deviation * deviation
                if draw < half:
                    early[j] += deviation
                if draw:
                    neighbours[j] += deviation * (series[chain, draw - 1, j] - mean[j])
        for j in range(columns):
            means[chain, j] /= draws
            between[j] += means[chain, j] * means[chain, j]
    for j in range(columns):
        variance[j] /= chains * draws
        between[j] /= chains
        early[j] /= chains * half
        neighbours[j] /= chains * (draws - 1)
    return by_chain, pooled[0], pooled[1], pooled[2], pooled[3]
