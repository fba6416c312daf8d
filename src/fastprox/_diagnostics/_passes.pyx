"""Passes over batches of series, without the GIL. A batch has shape (quantity, chain, draw) or (quantity, value)."""
from libc.math cimport NAN, fabs
from libc.string cimport memcpy

import numpy as np

from fastprox._native.simd.functions cimport normal_quantile
from fastprox._native.simd.lanes cimport LANES, fill, fma, smaller, splat, vec
from fastprox._native.simd.unaligned cimport load, positions, total


cdef enum:
    SUMS = 4  # running sums side by side, so that each addition need not wait for the last
    STRIP = 64  # draws transposed at a time, whose cache lines stay loaded from one quantity to the next


def series_of(const double[:, :, :] draws):
    """(chain, draw, quantity) in any layout, as a new (quantity, chain, draw) array."""
    cdef Py_ssize_t chain, strip, quantity, draw, length = draws.shape[1]
    result = np.empty((draws.shape[2], draws.shape[0], length))
    cdef double[:, :, ::1] series = result
    with nogil:
        for chain in range(draws.shape[0]):
            for strip in range((length + STRIP - 1) // STRIP):
                for quantity in range(draws.shape[2]):
                    for draw in range(strip * STRIP, min(strip * STRIP + STRIP, length)):
                        series[quantity, chain, draw] = draws[chain, draw, quantity]
    return result


def chain_moments(const double[:, :, ::1] series):
    """Each chain's mean, and its sum of squared deviations from that. Both are (quantity, chain)."""
    cdef Py_ssize_t quantity, chain, length = series.shape[2]
    result = np.empty((2, series.shape[0], series.shape[1]))
    cdef double[:, :, ::1] moments = result
    cdef const double* x
    cdef double mean
    with nogil:
        for quantity in range(series.shape[0]):
            for chain in range(series.shape[1]):
                x = &series[quantity, chain, 0]
                mean = x[0] + deviations(x, x[0], length, False) / length
                moments[0, quantity, chain] = mean
                moments[1, quantity, chain] = deviations(x, mean, length, True)
    return result[0], result[1]


cdef inline double deviations(const double* x, double centre, Py_ssize_t length, bint squared) noexcept nogil:
    cdef Py_ssize_t i, whole = length - length % LANES
    cdef vec sums = splat(0), gap
    cdef double rest = 0
    for i in range(whole // LANES):
        gap = load(x + i * LANES) - centre
        sums += gap * gap if squared else gap
    for i in range(whole, length):
        rest += (x[i] - centre) * (x[i] - centre) if squared else x[i] - centre
    return total(sums) + rest


def score_table(Py_ssize_t count):
    """The normal quantile of rank 1, 1.5, 2, ... among `count` values, with Blom's offsets."""
    result = np.empty(2 * count + LANES)
    cdef double[::1] table = result
    cdef Py_ssize_t group
    cdef vec rank, score, span = splat(count + 0.25)
    with nogil:
        for group in range((2 * count + LANES - 1) // LANES):
            rank = smaller(1.0 + 0.5 * positions(group), splat(count))
            score = normal_quantile((rank - 0.375) / span, (<double>count - rank + 0.625) / span)
            memcpy(&table[group * LANES], &score, sizeof(vec))
    return result[: 2 * count - 1]


def scores(const double[:, ::1] ordered, const Py_ssize_t[:, ::1] order, const double[::1] table, double[:, ::1] out):
    """Fill `out` with each value's entry of `score_table`, given the sorted values and where each came from.

    Tied values share their mean rank.
    """
    cdef Py_ssize_t quantity, first, end, i, count = ordered.shape[1]
    cdef const double* x
    with nogil:
        for quantity in range(ordered.shape[0]):
            x = &ordered[quantity, 0]
            first = 0
            while first < count:
                end = first + 1
                while end < count and x[end] == x[first]:
                    end += 1
                for i in range(first, end):
                    out[quantity, order[quantity, i]] = table[first + end - 1]
                first = end


def fold(const double[:, ::1] ordered, const Py_ssize_t[:, ::1] order, double[:, ::1] distance,
         Py_ssize_t[:, ::1] place):
    """Fill `distance` with the sorted distances from the median, and `place` with where each came from.

    The values on each side of the median are in order already, so the two sides are merged from their far ends.
    """
    cdef Py_ssize_t quantity, low, high, i, count = ordered.shape[1]
    cdef const double* x
    cdef double median, left, right
    cdef bint takes_low
    with nogil:
        for quantity in range(ordered.shape[0]):
            x = &ordered[quantity, 0]
            median = x[(count - 1) // 2] / 2 + x[count // 2] / 2
            low = 0
            high = count - 1
            for i in range(count - 1, -1, -1):
                left, right = fabs(x[low] - median), fabs(x[high] - median)
                takes_low = left > right
                distance[quantity, i] = max(left, right)
                place[quantity, i] = order[quantity, high + takes_low * (low - high)]
                low += takes_low
                high -= 1 - takes_low


def geyer_times(const double[:, :, ::1] series, const double[:, ::1] means, const double[::1] within,
                const double[::1] pooled, Py_ssize_t most_lags, const double[:, ::1] products=None):
    """Autocorrelation times, from Geyer's initial monotone sequence as Stan and ArviZ end it.

    Parameters
    ----------
    means : (quantity, chain)
    within, pooled : (quantity,)
        The mean variance within a chain, and the estimate of the variance over all chains.
    most_lags : int
        Lags are computed only as the sum needs them. A quantity that needs more than this many gets NaN.
    products : (quantity, draw), optional
        For each lag, the sum over all chains of the products of deviations, if they are known already.
    """
    cdef Py_ssize_t quantity, chain, draw, lag, chains = series.shape[1], length = series.shape[2]
    result = np.empty(series.shape[0])
    cdef double[::1] times = result, deviation = np.zeros(chains * length + SUMS * LANES)
    cdef double even, odd, least, accepted
    cdef Autocorrelation rho = Autocorrelation(&deviation[0], NULL, chains, length, 0, 0)
    with nogil:
        for quantity in range(series.shape[0]):
            rho.within, rho.pooled = within[quantity], pooled[quantity]
            if products is not None:
                rho.products = &products[quantity, 0]
            else:
                for chain in range(chains):
                    for draw in range(length):
                        deviation[draw * chains + chain] = series[quantity, chain, draw] - means[quantity, chain]
            even, odd = 1, at_lag(&rho, 1)
            lag = 1
            least = even + odd
            accepted = 0
            while lag < length - 3 and even + odd > 0:
                if lag > most_lags:
                    accepted = NAN
                    break
                least = min(least, even + odd)
                accepted += least
                even, odd = at_lag(&rho, lag + 1), at_lag(&rho, lag + 2)
                lag += 2
            times[quantity] = 2 * accepted - 1 + (even if even > 0 or even + odd >= 0 else 0)
    return result


cdef struct Autocorrelation:
    const double* deviation  # (draw, chain), so that a lag is the same shift for every chain; zeros follow it
    const double* products
    Py_ssize_t chains, length
    double within, pooled


cdef double at_lag(const Autocorrelation* rho, Py_ssize_t lag) noexcept nogil:
    cdef Py_ssize_t count = rho.chains * rho.length, shift = rho.chains * lag
    cdef const double* x = rho.deviation
    cdef vec sums[SUMS]
    cdef double product
    if rho.products:
        product = rho.products[lag]
    else:
        fill(sums, 0, SUMS)
        for _ in range((count - shift + SUMS * LANES - 1) // (SUMS * LANES)):
            sums[0] = fma(load(x), load(x + shift), sums[0])
            sums[1] = fma(load(x + LANES), load(x + shift + LANES), sums[1])
            sums[2] = fma(load(x + 2 * LANES), load(x + shift + 2 * LANES), sums[2])
            sums[3] = fma(load(x + 3 * LANES), load(x + shift + 3 * LANES), sums[3])
            x += SUMS * LANES
        product = total(sums[0] + sums[1] + sums[2] + sums[3])
    return 1 - (rho.within - product / count) / rho.pooled
