"""The links of families that have parameters of their own, or several linear predictors."""
import numpy as np

from fastprox._native.simd cimport functions
from fastprox._native.simd.functions cimport decay, expm1, log, log1p, log1p_batch
from fastprox._native.simd.lanes cimport fma, larger, less, splat, vec, where
from fastprox._form._link cimport PLANE, TILE, Link

from fastprox.regression.families._links import LogisticLink


cdef enum:
    BATCH = 4  # rows in flight, so that one's multiplications fill the others' waits; it divides TILE
    SHIFT = 16  # log Gamma(x) is taken from Stirling's series at x + SHIFT, where it is good to 1e-16


cdef class UnknownNoiseLink(Link):
    """a (eta / sigma)^2 / 2 + a log sigma."""

    cdef double total

    def __init__(self, a, b):
        Link.__init__(self, a, b)
        self.total = a.sum()

    cdef void apply_given(self, Py_ssize_t first, Py_ssize_t rows, int lone, vec* eta, const vec* sigma,
                          vec* value, vec* gradient) noexcept nogil:
        cdef Py_ssize_t i
        cdef vec half_squares = splat(0), inverse = splat(1) / sigma[0]
        cdef vec precision = inverse * inverse
        functions.squares(rows, eta, self.a + first, &half_squares)
        if value:
            value[0] += precision * half_squares
        if gradient:
            gradient[0] -= 2 * precision * inverse * half_squares
            for i in range(rows):
                eta[i] = precision * eta[i]

    cdef void add_rest(self, const vec* sigma, vec* value, vec* gradient) noexcept nogil:
        if value:
            value[0] += self.total * log(sigma[0])
        if gradient:
            gradient[0] += splat(self.total) / sigma[0]


cdef class GammaLink(Link):
    """shape a (exp(-eta) - 1 + eta) + a (log Gamma(shape) - shape log shape + shape), and b is one.

    Merged rows hide the spread of their outcomes, which adds `spread` times the shape.
    """

    cdef double total, spread

    def __init__(self, a, b, double spread):
        Link.__init__(self, a, b)
        self.total = a.sum()
        self.spread = spread
        self.cost = 3 * SHIFT

    cdef void apply_given(self, Py_ssize_t first, Py_ssize_t rows, int lone, vec* eta, const vec* shape,
                          vec* value, vec* gradient) noexcept nogil:
        cdef Py_ssize_t i
        cdef vec deviance = splat(0), factor = -shape[0]
        for i in range(rows):
            eta[i] = -eta[i]
        functions.poisson(rows, eta, self.a + first, self.b + first, &deviance)
        if value:
            value[0] += shape[0] * deviance
        if gradient:
            gradient[0] += deviance
            for i in range(rows):
                eta[i] = factor * eta[i]

    cdef void add_rest(self, const vec* parameters, vec* value, vec* gradient) noexcept nogil:
        cdef int k
        cdef vec shape = parameters[0], inverse = splat(1) / parameters[0]
        cdef vec shifted = shape + <double>SHIFT, logarithm = log1p(<double>SHIFT * inverse), total
        if value:
            total = (shifted - 0.5) * logarithm - <double>SHIFT + stirling(splat(1) / shifted) - 0.5 * log(shape)
            for k in range(1, SHIFT):
                total -= log1p(<double>k * inverse)
            value[0] += self.total * total + self.spread * shape
        if gradient:
            total = splat(-0.5) - <double>SHIFT * (shifted - 0.5) / shifted
            for k in range(1, SHIFT):
                total += splat(k) / (shape + <double>k)
            total = logarithm + inverse * total + stirling_slope(splat(1) / shifted)
            gradient[0] += self.total * total + self.spread


cdef inline vec stirling(vec r) noexcept nogil:
    """log Gamma(x) - (x - 1/2) log x + x - log(2 pi) / 2, for r = 1 / x."""
    cdef vec s = r * r
    return r * (1.0 / 12 - s * (1.0 / 360 - s * (1.0 / 1260 - s * (1.0 / 1680 - s * (1.0 / 1188)))))


cdef inline vec stirling_slope(vec r) noexcept nogil:
    """Its derivative in x."""
    cdef vec s = r * r
    return -s * (1.0 / 12 - s * (1.0 / 120 - s * (1.0 / 252 - s * (1.0 / 240 - s * (1.0 / 132)))))


cdef class NegativeBinomialLink(Link):
    """(a + b shape) log(1 + exp(eta) / shape) - a eta, where a is the weighted count and b the weight.

    The rest is minus the sum over rows of b log(1 + k / shape) for k below the row's count, which tends smoothly to
    zero as the shape grows. It depends only on the distinct `counts` and their total `weights`.
    """

    cdef const double* exceeding  # for k below SHIFT, the weight of the counts above k
    cdef const double* excess  # the distinct counts above SHIFT, less SHIFT
    cdef const double* weights
    cdef Py_ssize_t small, large

    def __init__(self, a, b, counts, weights):
        Link.__init__(self, a, b)
        above = counts > SHIFT
        self.small = int(min(SHIFT, counts.max(initial=0)))
        self.large = above.sum()
        self.exceeding = self.hold(weights @ (counts[:, None] > np.arange(SHIFT)), SHIFT)
        self.excess = self.hold(counts[above] - SHIFT, self.large)
        self.weights = self.hold(weights[above], self.large)
        self.cost = self.rows + 2 * (self.small + self.large)

    cdef void apply_given(self, Py_ssize_t first, Py_ssize_t rows, int lone, vec* eta, const vec* parameters,
                          vec* value, vec* gradient) noexcept nogil:
        cdef Py_ssize_t batch, i, k
        cdef vec shape = parameters[0], log_shape = log(parameters[0])
        cdef vec total = splat(0), in_shape = splat(0), pull = splat(0), rise, size, chance, other
        cdef vec t[BATCH]
        cdef vec e[BATCH]
        cdef vec logarithm[BATCH]
        cdef double a, b
        for batch in range((rows + BATCH - 1) // BATCH):
            for k in range(BATCH):
                t[k] = eta[min(batch * BATCH + k, rows - 1)] - log_shape
            decay(e, t, BATCH)
            log1p_batch(logarithm, e, BATCH)
            for k in range(min(BATCH, rows - batch * BATCH)):
                i = batch * BATCH + k
                a = self.a[first + i]
                b = self.b[first + i]
                rise = logarithm[k] + larger(t[k], splat(0))
                size = b * shape
                total += fma(size, rise, a * (logarithm[k] - where(less(t[k], splat(0)), eta[i], log_shape)))
                other = splat(1) / (1 + e[k])
                chance = where(less(t[k], splat(0)), e[k] * other, other)
                other = where(less(t[k], splat(0)), other, e[k] * other)
                in_shape = fma(splat(b), rise - chance, in_shape)
                pull = fma(splat(a), chance, pull)
                eta[i] = fma(size, chance, -a * other)
        if value:
            value[0] += total
        if gradient:
            gradient[0] += in_shape - pull / shape

    cdef void add_rest(self, const vec* parameters, vec* value, vec* gradient) noexcept nogil:
        cdef Py_ssize_t k
        cdef double m
        cdef vec shape = parameters[0], inverse = splat(1) / parameters[0], total = splat(0), slope = splat(0)
        for k in range(1, self.small):
            slope -= splat(self.exceeding[k] * k) / (shape + <double>k)
            if value:
                total += self.exceeding[k] * log1p(<double>k * inverse)
        slope = slope * inverse
        cdef vec shifted = shape + <double>SHIFT
        cdef vec near = splat(1) / shifted, base = log1p(<double>SHIFT * inverse) - 1, far, logarithm
        cdef vec near_rest = stirling(near), near_slope = stirling_slope(near)
        for k in range(self.large):
            m = self.excess[k]
            far = splat(1) / (shifted + m)
            logarithm = log1p(m * near)
            slope += self.weights[k] * (logarithm - m * (inverse - 0.5 * near * far)
                                        + stirling_slope(far) - near_slope)
            if value:
                total += self.weights[k] * ((shifted + (m - 0.5)) * logarithm + m * base + stirling(far) - near_rest)
        if value:
            value[0] -= total
        if gradient:
            gradient[0] -= slope


cdef class OrdinalLink(Link):
    """a is the weight and b the level k, whose probability is a product of three factors:

        logistic(c[k] - eta) logistic(eta - c[k - 1]) (1 - exp(c[k - 1] - c[k])).

    Every row has one of the first two, and so is a logistic row. Rows at a middle level have the other too.
    """

    cdef Link outer, inner
    cdef const Py_ssize_t* cutpoint  # each row's, in `outer`
    cdef const Py_ssize_t* middle  # the rows of `inner`
    cdef const Py_ssize_t* middle_before  # how many of those come before each row
    cdef const double* totals
    cdef Py_ssize_t levels

    def __init__(self, a, b, Py_ssize_t levels):
        Link.__init__(self, a, b)
        level = b.astype(np.intp)
        is_top = level == levels - 1
        is_middle = (level > 0) & ~is_top
        self.outer = LogisticLink(a * is_top, a * ~is_top)
        self.inner = LogisticLink(a[is_middle], np.zeros(is_middle.sum()))
        self.cutpoint = self.hold_indices(level - is_top, self.rows)
        self.middle = self.hold_indices(np.flatnonzero(is_middle), self.inner.rows)
        before = np.append(0, np.cumsum(is_middle))
        self.middle_before = self.hold_indices(before, self.rows + 1)
        self.totals = self.hold(np.bincount(level, a, levels).astype(float), levels)
        self.levels = levels
        self.cost = 2 * self.inner.rows + 5 * levels

    cdef void apply_given(self, Py_ssize_t first, Py_ssize_t rows, int lone, vec* eta, const vec* cutpoints,
                          vec* value, vec* gradient) noexcept nogil:
        cdef Py_ssize_t i, start = self.middle_before[first]
        cdef Py_ssize_t count = self.middle_before[first + rows] - start
        cdef const Py_ssize_t* middle = self.middle + start
        cdef vec above[TILE]
        for i in range(count):
            above[i] = eta[middle[i] - first] - cutpoints[self.cutpoint[middle[i]] - 1]
        for i in range(rows):
            eta[i] -= cutpoints[self.cutpoint[first + i]]
        self.outer.apply(first, rows, -1, eta, value, gradient != NULL)
        self.inner.apply(start, count, -1, above, value, gradient != NULL)
        if not gradient:
            return
        for i in range(rows):
            gradient[self.cutpoint[first + i]] -= eta[i]
        for i in range(count):
            gradient[self.cutpoint[middle[i]] - 1] -= above[i]
            eta[middle[i] - first] += above[i]

    cdef void add_rest(self, const vec* cutpoints, vec* value, vec* gradient) noexcept nogil:
        cdef Py_ssize_t k
        cdef vec chance, pull
        for k in range(1, self.levels - 1):
            if self.totals[k] == 0:
                continue
            chance = -expm1(cutpoints[k - 1] - cutpoints[k])
            if value:
                value[0] -= self.totals[k] * log(chance)
            if gradient:
                pull = self.totals[k] * (1 - chance) / chance
                gradient[k] -= pull
                gradient[k - 1] += pull


cdef class CategoricalLink(Link):
    """a (log(1 + the sum of exp(eta[k])) - eta[b - 1]), where b is the level. Level 0 has no predictor."""

    def __init__(self, a, b, Py_ssize_t levels):
        Link.__init__(self, a, b)
        self.predictors = levels - 1

    cdef void apply(self, Py_ssize_t first, Py_ssize_t rows, int lone, vec* eta, vec* value,
                    bint slopes) noexcept nogil:
        cdef Py_ssize_t i, k, level, count = self.predictors
        cdef vec largest[TILE]
        cdef vec total[TILE]
        cdef vec gaps = splat(0)
        for i in range(rows):
            largest[i] = splat(0)
            for k in range(count):
                largest[i] = larger(largest[i], eta[k * PLANE + i])
            for k in range(count):
                eta[k * PLANE + i] -= largest[i]
            level = <Py_ssize_t>self.b[first + i]
            gaps = fma(splat(self.a[first + i]), -eta[(level - 1) * PLANE + i] if level else largest[i], gaps)
            total[i] = largest[i]
        decay_all(total, rows)
        for k in range(count):
            decay_all(eta + k * PLANE, rows)
            for i in range(rows):
                total[i] += eta[k * PLANE + i]
        if value:
            for i in range(rows):
                gaps = fma(splat(self.a[first + i]), log(total[i]), gaps)
            value[0] += gaps
        for i in range(rows if slopes else 0):
            total[i] = splat(self.a[first + i]) / total[i]
            for k in range(count):
                eta[k * PLANE + i] *= total[i]
            level = <Py_ssize_t>self.b[first + i]
            if level:
                eta[(level - 1) * PLANE + i] -= self.a[first + i]


cdef inline void decay_all(vec* x, Py_ssize_t count) noexcept nogil:
    """x <- exp(-|x|)."""
    cdef Py_ssize_t i = 0
    while i + BATCH <= count:
        decay(x + i, x + i, BATCH)
        i += BATCH
    while i < count:
        decay(x + i, x + i, 1)
        i += 1
