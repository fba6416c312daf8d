"""Each row's likelihood averaged over draws: plainly, or as if the row had been left out.

The latter is by Pareto-smoothed importance sampling (Vehtari and others, 2024). A draw's raw weight is one over the
row's likelihood, and weights are kept relative to the largest.
"""
from libc cimport math
from libc.float cimport DBL_EPSILON, DBL_MIN

import numpy as np

from fastprox._native.memory cimport aligned
from fastprox._native.simd.functions cimport decay, exp, expm1, log
from fastprox._native.simd.lanes cimport LANES, equal, fill, fma, keep, larger, less, mask, smaller, splat, vec, where
from fastprox._native.simd.unaligned cimport load, positions, total


cdef enum:
    BATCH = 4  # vectors in flight, so that one's multiplications fill the others' waits
    SHARES = 16  # the batches of draws whose scatter gives a mean's error; they fill pairs of vectors
    FACTORS = 8  # multiplied before a logarithm is taken
    FEWEST = 5  # a tail needs this many weights to be fitted
    GRID = 30  # Zhang and Stephens's grid has this many points, plus the root of the tail's length
    PRIOR_WEIGHT = 10  # the shape is shrunk to 1/2 as by this many more weights


BATCHES = SHARES


cdef struct Tail:  # arrays padded with zeros to whole vectors
    double* excess  # each weight less the cutoff, in increasing order
    double* log_weight
    double* grid
    Py_ssize_t length


def log_means(const double[:, ::1] logs):
    """From (row, draw) logarithms, the log of each row's mean, and the (batch, row) means as multiples of that.

    Draw d is in batch d % BATCHES, and the batches must be equally large.
    """
    cdef Py_ssize_t rows = logs.shape[0], count = logs.shape[1], row, pair, k
    if not count or count % SHARES:
        raise ValueError("the draws do not fill whole batches")
    result = np.empty((1 + SHARES, rows))
    cdef double[:, ::1] found = result
    cdef vec x[2]
    cdef vec e[2]
    cdef vec sums[SHARES]
    cdef double greatest, origin, whole
    with nogil:
        for row in range(rows):
            greatest = maximum(&logs[row, 0], count)
            origin = greatest if math.isfinite(greatest) else 0
            fill(sums, 0, SHARES // LANES)
            for pair in range(count // (2 * LANES)):
                for k in range(2):
                    x[k] = load(&logs[row, (2 * pair + k) * LANES]) - origin
                decay(e, x, 2)
                for k in range(2):
                    sums[(2 * pair + k) % (SHARES // LANES)] += where(equal(x[k], x[k]), e[k], x[k])  # NaN stays NaN
            whole = 0
            for k in range(SHARES // LANES):
                whole += total(sums[k])
            found[0, row] = greatest + math.log(whole / count)
            for k in range(SHARES):
                found[1 + k, row] = (<double*>sums)[k] * (SHARES / whole)
    return result[0], result[1:]


def leave_one_out(const double[:, ::1] log_likelihood, Py_ssize_t most):
    """For each row: the log predictive density without it and with it, its weights' Pareto shape, and their log range.

    `log_likelihood` is (row, draw). Each row begins with its `most` + 1 least values in increasing order.
    The tail is those that lie strictly below the last of them.
    """
    cdef Py_ssize_t row, i, count = log_likelihood.shape[1]
    cdef Py_ssize_t room = ((most + GRID) // LANES + 1) * LANES
    result = np.empty((4, log_likelihood.shape[0]))
    cdef double[:, ::1] found = result
    buffer = np.empty(3 * room + 8)
    cdef double* memory = <double*>aligned(buffer)
    cdef Tail tail = Tail(memory, memory + room, memory + 2 * room, 0)
    cdef const double* terms
    cdef double least, greatest, log_cutoff, cutoff, weights, weighted
    with nogil:
        for row in range(log_likelihood.shape[0]):
            terms = &log_likelihood[row, 0]
            least = terms[0]
            greatest = maximum(terms, count)
            found[3, row] = greatest - least
            found[1, row] = greatest + math.log(decay_sum(terms, count, greatest) / count)
            if least == -math.INFINITY:
                found[0, row] = least
                found[2, row] = math.INFINITY
                continue
            log_cutoff = max(least - terms[most], math.log(DBL_MIN))
            cutoff = math.exp(log_cutoff)
            tail.length = 0
            while least - terms[tail.length] > log_cutoff:
                tail.length += 1
            fill(<vec*>memory, 0, 2 * room // LANES)
            for i in range(tail.length):
                tail.log_weight[i] = least - terms[tail.length - 1 - i]
            for i in range((tail.length + LANES - 1) // LANES):
                (<vec*>tail.excess)[i] = keep(before(i, tail.length), excess((<vec*>tail.log_weight)[i], log_cutoff))
            # Outside the tail, each weight times its likelihood is the least likelihood.
            weights = decay_sum(terms + tail.length, count - tail.length, least)
            weighted = count - tail.length
            found[2, row] = smooth(&tail, cutoff, &weights, &weighted)
            found[0, row] = least + math.log(weighted / weights)
    return result


cdef inline vec excess(vec log_weight, double log_cutoff) noexcept nogil:
    """A weight less the cutoff. It avoids cancellation, since a well-fitted row's weights differ very little."""
    return -exp(log_weight) * expm1(log_cutoff - log_weight)


cdef double smooth(Tail* tail, double cutoff, double* weights, double* weighted) noexcept nogil:
    """Add the tail's smoothed weights, and their ratios to the raw ones, to the two sums. Returns the shape."""
    cdef Py_ssize_t i, n = tail.length
    cdef double scale = 0, shape = fit_pareto(tail, &scale) if n >= FEWEST else math.INFINITY
    cdef vec weight, level, raw, sums = splat(0), ratios = splat(0)
    if not (math.isfinite(shape) and scale > 0):
        shape = math.INFINITY
    for i in range((n + LANES - 1) // LANES):
        raw = exp((<vec*>tail.log_weight)[i])
        weight = raw
        if math.isfinite(shape):
            level = -log((<double>n - 0.5 - smaller(positions(i), splat(n - 1))) / splat(n))
            level = level if math.fabs(shape) < DBL_EPSILON else expm1(shape * level) / splat(shape)
            weight = smaller(cutoff + scale * level, splat(1))
        sums += keep(before(i, n), weight)
        ratios += keep(before(i, n), weight / raw)
    weights[0] += total(sums)
    weighted[0] += total(ratios)
    return shape


cdef double fit_pareto(Tail* tail, double* scale) noexcept nogil:
    """Zhang and Stephens's (2009) estimate: the posterior mean of b = -shape / scale, on a grid."""
    cdef Py_ssize_t j, n = tail.length, points = GRID + <Py_ssize_t>math.sqrt(n)
    cdef double b, shape, weight, best = -math.INFINITY, weights = 0, weighted = 0
    for j in range(points):
        b = grid_point(tail, j, points)
        shape = mean_log1p(tail, -b)
        tail.grid[j] = n * (math.log(-b / shape) - shape - 1) if math.fabs(shape) > 1e-10 else math.NAN
        best = math.fmax(best, tail.grid[j])
    for j in range(points):
        if tail.grid[j] > best - 40:  # this also skips the NaN of a b that rounds to zero
            weight = math.exp(tail.grid[j] - best)
            weights += weight
            weighted += weight * grid_point(tail, j, points)
    b = weighted / weights
    shape = mean_log1p(tail, -b)
    scale[0] = -shape / b
    return (n * shape + 0.5 * PRIOR_WEIGHT) / (n + PRIOR_WEIGHT)


cdef inline double grid_point(const Tail* tail, Py_ssize_t j, Py_ssize_t points) noexcept nogil:
    cdef double quartile = tail.excess[(tail.length + 2) // 4 - 1]
    return (1 - math.sqrt(points / (j + 0.5))) / (3 * quartile) + 1 / tail.excess[tail.length - 1]


cdef double mean_log1p(const Tail* tail, double factor) noexcept nogil:
    """The mean of log(1 + factor excess). Terms are multiplied first, unless their product could overflow."""
    cdef Py_ssize_t vectors = (tail.length + LANES - 1) // LANES, first = 0, i
    cdef Py_ssize_t depth = FACTORS if factor * tail.excess[tail.length - 1] < 1e30 else 1
    cdef vec product, sums = splat(0)
    if not math.isfinite(factor):
        return math.NAN
    while first < vectors:
        product = splat(1)
        for i in range(first, min(first + depth, vectors)):
            product *= fma(splat(factor), (<const vec*>tail.excess)[i], splat(1))
        sums += log(product)
        first += depth
    return total(sums) / tail.length


cdef double decay_sum(const double* terms, Py_ssize_t count, double origin) noexcept nogil:
    """The sum of exp(-|term - origin|)."""
    cdef vec x[BATCH]
    cdef vec e[BATCH]
    cdef vec sums = splat(0)
    cdef Py_ssize_t i, k, whole = count // (BATCH * LANES)
    cdef double rest = 0
    for i in range(whole):
        for k in range(BATCH):
            x[k] = load(terms + (i * BATCH + k) * LANES) - origin
        decay(e, x, BATCH)
        sums += (e[0] + e[1]) + (e[2] + e[3])
    for i in range(whole * BATCH * LANES, count):
        rest += math.exp(-math.fabs(terms[i] - origin))
    return total(sums) + rest


cdef double maximum(const double* terms, Py_ssize_t count) noexcept nogil:
    cdef vec best = splat(terms[0])
    cdef double result = terms[0]
    cdef Py_ssize_t i
    for i in range(count // LANES):
        best = larger(best, load(terms + i * LANES))
    for i in range(LANES):
        result = max(result, (<double*>&best)[i])
    for i in range(count - count % LANES, count):
        result = max(result, terms[i])
    return result


cdef inline mask before(Py_ssize_t group, Py_ssize_t end) noexcept nogil:
    return less(positions(group), splat(end))
