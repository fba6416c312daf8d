"""Stages that remove constraints: bounded quantities, correlation matrices and ordered cutpoints.

Each reads u, which here means `outer`, from index `source` on and writes x from index `at` on.
"""
import numpy as np

from libc.math cimport isinf

from fastprox._native.memory cimport take
from fastprox._native.simd.functions cimport exp, expm1, log, log1p
from fastprox._native.simd.lanes cimport LANES, copy, dot, fill, fma, less, magnitude, root, smaller, splat, vec, where
from fastprox.regression._covariance cimport Pattern, assemble, product, pull_back
from fastprox.regression.reparameterisation._transform cimport Point, Stage


cdef class Marginals(Stage):
    """Each outer entry is an increasing function, a cubic spline, of its own entry of v = `mixing` u, or of u if None.

    `pieces` is (entry, piece, 4). Piece k holds the coefficients of the powers of v - `first` - k `spacing`, which is
    where it begins. The first and last are linear, and go on for ever.
    """

    cdef Py_ssize_t source, count, length
    cdef const double* pieces
    cdef const double* mixing
    cdef double first, spacing

    def __init__(self, Py_ssize_t source, pieces, double first, double spacing, mixing):
        self.source = source
        self.first = first
        self.spacing = spacing
        self.count, self.length, _ = pieces.shape
        self.pieces = self.hold(pieces, pieces.size)
        self.mixing = self.hold(mixing, self.count * self.count)
        self.cost = 5 * self.count
        self.follow(None, 2 * self.count, max(5, self.count))

    cdef void forward(self, const Point* point, vec* tape, vec* value, vec* piece) noexcept nogil:
        cdef Py_ssize_t k, lane, column
        cdef double place
        cdef const double* row
        cdef vec v, z, slope
        for k in range(self.count):
            v = self.mixed(point.u + self.source, k, self.count, 1)
            for lane in range(LANES):
                place = ((<const double*>&v)[lane] - self.first) / self.spacing
                place = <Py_ssize_t>min(place, self.length - 1) if place > 0 else 0  # NaN takes the first piece
                (<double*>(piece + 4))[lane] = self.first + place * self.spacing
                row = self.pieces + 4 * (k * self.length + <Py_ssize_t>place)
                for column in range(4):
                    (<double*>(piece + column))[lane] = row[column]
            z = v - piece[4]
            point.outer[self.source + k] = piece[0] + z * (piece[1] + z * (piece[2] + z * piece[3]))
            slope = piece[1] + z * (2 * piece[2] + 3 * z * piece[3])
            tape[2 * k], tape[2 * k + 1] = slope, (2 * piece[2] + 6 * z * piece[3]) / slope
            if value:
                value[0] -= log(slope)

    cdef void backward(self, const Point* point, vec* tape, const Point* gradient, vec* scratch) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.count):
            scratch[k] = gradient.outer[self.source + k] * tape[2 * k] - tape[2 * k + 1]
        for k in range(self.count):
            gradient.u[self.source + k] = self.mixed(scratch, k, 1, self.count)

    cdef inline vec mixed(self, const vec* x, Py_ssize_t k, Py_ssize_t down, Py_ssize_t across) noexcept nogil:
        """Entry k of the product with the mixing matrix or its transpose, as those strides say."""
        cdef Py_ssize_t j
        cdef vec total = splat(0)
        if not self.mixing:
            return x[k]
        for j in range(self.count):
            total += self.mixing[k * down + j * across] * x[j]
        return total


cdef class Polar(Stage):
    """Rewrite, in place, the log of two sds' root sum of squares and the log of their ratio as their own logs.

    The sd at `ratio` is its numerator. The Jacobian is one. Where most levels have a single row, or a single level of
    a nested grouping, the data fix little but that sum.
    """

    cdef Py_ssize_t length, ratio

    def __init__(self, Stage previous, Py_ssize_t length, Py_ssize_t ratio):
        self.length = length
        self.ratio = ratio
        self.cost = 5
        self.follow(previous, 1, 0)

    cdef void forward(self, const Point* point, vec* share, vec* value, vec* scratch) noexcept nogil:
        cdef vec* u = point.outer
        cdef vec square = exp(2 * u[self.ratio])
        share[0] = square / (1 + square)
        u[self.length] -= 0.5 * log1p(square)
        u[self.ratio] += u[self.length]

    cdef void backward(self, const Point* point, vec* share, const Point* gradient, vec* scratch) noexcept nogil:
        gradient.outer[self.length] += gradient.outer[self.ratio]
        gradient.outer[self.ratio] -= share[0] * gradient.outer[self.length]


cdef class Ceiling(Stage):
    """Rewrite, in place, one outer entry u as -log(exp(-u) + exp(-`ceiling`)), which is u until it nears the ceiling.

    A later stage that keeps a quantity above its lower bound then keeps it below its upper one too.
    """

    cdef Py_ssize_t at
    cdef double ceiling

    def __init__(self, Stage previous, Py_ssize_t at, double ceiling):
        self.at = at
        self.ceiling = ceiling
        self.cost = 10
        self.follow(previous, 1, 0)

    cdef void forward(self, const Point* point, vec* slope, vec* value, vec* scratch) noexcept nogil:
        cdef vec room = self.ceiling - point.outer[self.at]
        cdef vec decay = exp(-magnitude(room))
        cdef vec bend = log1p(decay)
        slope[0] = where(less(room, splat(0)), decay, splat(1)) / (1 + decay)
        point.outer[self.at] = smaller(point.outer[self.at], splat(self.ceiling)) - bend
        if value:
            value[0] += bend - smaller(room, splat(0))

    cdef void backward(self, const Point* point, vec* slope, const Point* gradient, vec* scratch) noexcept nogil:
        gradient.outer[self.at] = gradient.outer[self.at] * slope[0] + (1 - slope[0])


cdef class Parameter(Stage):
    """One of the family's parameters is `origin` + exp(u); or, with a `unit` that is not zero, `origin` + `unit` u."""

    cdef Py_ssize_t at
    cdef double origin, unit

    def __init__(self, Stage previous, Py_ssize_t at, double origin, double unit):
        self.at = at
        self.origin = origin
        self.unit = unit
        self.cost = 5
        self.follow(previous, 1, 0)

    cdef void forward(self, const Point* point, vec* slope, vec* value, vec* scratch) noexcept nogil:
        cdef vec u = point.outer[self.at]
        if self.unit:
            point.x[self.at] = self.origin + self.unit * u
            return
        slope[0] = exp(u)
        point.x[self.at] = self.origin + slope[0]
        if value:
            value[0] -= u

    cdef void backward(self, const Point* point, vec* slope, const Point* gradient, vec* scratch) noexcept nogil:
        cdef vec in_x = gradient.x[self.at]
        gradient.outer[self.at] = self.unit * in_x if self.unit else in_x * slope[0] - 1


cdef class Dispersion(Stage):
    """The family's first parameter is lower + exp(u). Its `power` is the noise's variance component, shared[0]."""

    cdef Py_ssize_t source, at
    cdef double lower, power

    def __init__(self, Stage previous, Py_ssize_t source, Py_ssize_t at, double lower, double power):
        self.source = source
        self.at = at
        self.lower = lower
        self.power = power
        self.cost = 10
        self.follow(previous, 1, 0)

    cdef void forward(self, const Point* point, vec* tape, vec* value, vec* scratch) noexcept nogil:
        tape[0] = exp(point.outer[self.source])
        point.x[self.at] = self.lower + tape[0]
        point.shared[0] = exp(self.power * log(point.x[self.at]))
        if value:
            value[0] -= point.outer[self.source]

    cdef void backward(self, const Point* point, vec* tape, const Point* gradient, vec* scratch) noexcept nogil:
        cdef vec through_variance = gradient.shared[0] * self.power * point.shared[0] / point.x[self.at]
        gradient.outer[self.source] = (gradient.x[self.at] + through_variance) * tape[0] - 1


cdef class Covariance(Stage):
    """A grouping's standard deviations, lower + exp(u), and its correlations, whose partial ones are tanh(u).

    The covariance goes to shared[component:]. `powers` holds, for each pair, the power of 1 - tanh(u)^2 in the
    Jacobian (Lewandowski, Kurowicka and Joe, 2009).
    """

    cdef Pattern pattern
    cdef Py_ssize_t source, at, component, pairs
    cdef const double* lower
    cdef const double* powers

    def __init__(self, Stage previous, Py_ssize_t source, Py_ssize_t at, Py_ssize_t component, first, lower, powers):
        cdef Py_ssize_t q = len(first)
        self.pattern = Pattern(q, self.hold_indices(first, q))
        self.source = source
        self.at = at
        self.component = component
        self.pairs = len(powers)
        self.lower = self.hold(lower, q)
        self.powers = self.hold(powers, self.pairs)
        self.cost = 5 * q * q
        self.follow(previous, q + q * q + 2 * self.pairs, q * q)

    cdef void forward(self, const Point* point, vec* tape, vec* value, vec* scratch) noexcept nogil:
        cdef Py_ssize_t a, b, q = self.pattern.q, pair = 0
        cdef const vec* u = point.outer + self.source
        cdef vec* x = point.x + self.at
        cdef vec* excess = take(&tape, q)
        cdef vec* factor = take(&tape, q * q)  # the correlation matrix's, lower triangular
        cdef vec* partial = take(&tape, self.pairs)
        cdef vec* entry_slope = take(&tape, self.pairs)
        cdef vec rest, decay, sech
        fill(factor, 0, q * q)
        for b in range(q):
            excess[b] = exp(u[b])
            x[b] = self.lower[b] + excess[b]
            if value:
                value[0] -= u[b]
            rest = splat(1)
            for a in range(self.pattern.first[b], b):
                decay = expm1(-2 * magnitude(u[q + pair]))
                partial[pair] = where(less(u[q + pair], splat(0)), decay, -decay) / (2 + decay)
                sech = 2 * exp(-magnitude(u[q + pair])) / (2 + decay)
                factor[b * q + a] = partial[pair] * rest
                entry_slope[pair] = sech * sech * rest
                rest = rest * sech
                x[q + pair] = dot(factor + a * q, factor + b * q, a + 1)
                if value:
                    value[0] -= 2 * self.powers[pair] * log(sech)
                pair += 1
            factor[b * q + b] = rest
        assemble(self.pattern, x, point.shared + self.component)

    cdef void backward(self, const Point* point, vec* tape, const Point* gradient, vec* scratch) noexcept nogil:
        cdef Py_ssize_t a, b, k, q = self.pattern.q, pair = 0
        cdef vec* in_u = gradient.outer + self.source
        cdef vec* in_x = gradient.x + self.at
        cdef vec* in_factor = scratch
        cdef const vec* excess = take(&tape, q)
        cdef const vec* factor = take(&tape, q * q)
        cdef const vec* partial = take(&tape, self.pairs)
        cdef const vec* entry_slope = take(&tape, self.pairs)
        cdef vec later
        pull_back(self.pattern, point.x + self.at, gradient.shared + self.component, in_x)
        fill(in_factor, 0, q * q)
        for b in range(q):
            in_u[b] = in_x[b] * excess[b] - 1
            for a in range(self.pattern.first[b], b):
                for k in range(a + 1):
                    in_factor[a * q + k] = fma(in_x[q + pair], factor[b * q + k], in_factor[a * q + k])
                    in_factor[b * q + k] = fma(in_x[q + pair], factor[a * q + k], in_factor[b * q + k])
                pair += 1
        pair = 0
        for b in range(q):
            for a in range(self.pattern.first[b], b):
                # A partial correlation sets one entry of its row, and shrinks the later ones.
                later = dot(in_factor + b * q + a + 1, factor + b * q + a + 1, b - a)
                in_u[q + pair] = (in_factor[b * q + a] * entry_slope[pair]
                                  + partial[pair] * (2 * self.powers[pair] - later))
                pair += 1


cdef class Elliptic(Stage):
    """Rewrite, in place, what a `Covariance` at centred columns will read for one slope.

    With c the centred intercept's sd, the slope's sd times |`mean`| is c (A + B) and the uncentred intercept's is
    c (A + 1 - B), where A = exp(u[slope]) and B = logistic(2 u[pair]). These are elliptic coordinates, whose foci
    are the two places where an sd vanishes. Any other choice has a funnel at one of them.
    """

    cdef Py_ssize_t intercept, slope, pair
    cdef double sign, log_mean

    def __init__(self, Stage previous, Py_ssize_t intercept, Py_ssize_t slope, Py_ssize_t pair, double mean):
        self.intercept = intercept
        self.slope = slope
        self.pair = pair
        self.sign = np.sign(mean)
        self.log_mean = np.log(abs(mean))
        self.cost = 10
        self.follow(previous, 3, 0)

    cdef void forward(self, const Point* point, vec* tape, vec* value, vec* scratch) noexcept nogil:
        cdef vec* u = point.outer
        cdef vec a = exp(u[self.slope]), b = splat(1) / (1 + exp(-2 * u[self.pair]))
        cdef vec rest = splat(1) / (1 + exp(2 * u[self.pair]))
        tape[0] = a
        tape[1] = b
        tape[2] = rest
        u[self.slope] = u[self.intercept] + log(a + b) - self.log_mean
        u[self.pair] = self.sign * (u[self.pair] + 0.5 * log1p(splat(1) / a))
        if value:
            value[0] -= log((a + rest) / (1 + a))

    cdef void backward(self, const Point* point, vec* tape, const Point* gradient, vec* scratch) noexcept nogil:
        cdef vec* in_u = gradient.outer
        cdef vec a = tape[0], b = tape[1], rest = tape[2], in_pair = self.sign * in_u[self.pair]
        cdef vec in_sum = in_u[self.slope] / (a + b), inverse = splat(1) / (a + rest)
        in_u[self.intercept] += in_u[self.slope]
        in_u[self.slope] = a * (in_sum - inverse) + (a - 0.5 * in_pair) / (1 + a)
        in_u[self.pair] = in_pair + 2 * b * rest * (in_sum + inverse)


cdef class Uncentred(Stage):
    """This stage follows a `Covariance` of effects at centred columns, and turns that covariance S into T S T^T.

    T is `shift`, of determinant one. Each standard deviation enters the Jacobian to the power in `sizes`, which is
    the number of effects in its correlated set.
    """

    cdef Pattern pattern
    cdef Py_ssize_t at, component, count
    cdef const double* shift
    cdef const double* sizes

    def __init__(self, Stage previous, Py_ssize_t at, Py_ssize_t component, first, shift):
        cdef Py_ssize_t q = len(first)
        sizes = np.bincount(first)[first].astype(float)
        self.pattern = Pattern(q, self.hold_indices(first, q))
        self.at = at
        self.component = component
        self.count = int((sizes + 1).sum()) // 2
        self.shift = self.hold(shift, q * q)
        self.sizes = self.hold(sizes, q)
        self.cost = q * q * q
        self.follow(previous, self.count, 3 * q * q)

    cdef void congruence(self, vec* matrix, bint transposed, vec* scratch) noexcept nogil:
        cdef Py_ssize_t a, b, q = self.pattern.q
        cdef vec* left = take(&scratch, q * q)
        cdef vec* right = take(&scratch, q * q)
        for a in range(q):
            for b in range(q):
                left[a * q + b] = splat(self.shift[b * q + a if transposed else a * q + b])
                right[b * q + a] = left[a * q + b]
        product(q, left, matrix, scratch)
        product(q, scratch, right, matrix)

    cdef void forward(self, const Point* point, vec* centred, vec* value, vec* scratch) noexcept nogil:
        cdef Py_ssize_t a, b, q = self.pattern.q, pair = self.pattern.q
        cdef vec* x = point.x + self.at
        cdef vec* covariance = point.shared + self.component
        copy(centred, x, self.count)
        self.congruence(covariance, False, scratch)
        for b in range(q):
            x[b] = root(covariance[b * q + b])
            if value:
                value[0] += self.sizes[b] * log(x[b] / centred[b])
            for a in range(self.pattern.first[b], b):
                x[pair] = covariance[a * q + b] / (x[a] * x[b])
                pair += 1

    cdef void backward(self, const Point* point, vec* centred, const Point* gradient, vec* scratch) noexcept nogil:
        cdef Py_ssize_t a, b, q = self.pattern.q, pair = self.pattern.q
        cdef vec* x = point.x + self.at
        cdef vec* in_x = gradient.x + self.at
        cdef vec* in_covariance = gradient.shared + self.component
        for b in range(q):
            in_covariance[b * q + b] += 0.5 * (in_x[b] + splat(self.sizes[b]) / x[b]) / x[b]
            for a in range(self.pattern.first[b], b):
                in_covariance[a * q + b] += in_x[pair] / (x[a] * x[b])
                in_covariance[a * q + a] -= 0.5 * in_x[pair] * x[pair] / (x[a] * x[a])
                in_covariance[b * q + b] -= 0.5 * in_x[pair] * x[pair] / (x[b] * x[b])
                pair += 1
        self.congruence(in_covariance, True, scratch)
        copy(x, centred, self.count)  # the stage before needs its own outputs back
        fill(in_x, 0, self.count)
        for b in range(q):
            in_x[b] = splat(-self.sizes[b]) / centred[b]


cdef class Given(Stage):
    """A first stage for which x is u itself."""

    cdef Py_ssize_t count

    def __init__(self, Py_ssize_t count):
        self.count = count
        self.follow(None, 0, 0)

    cdef void forward(self, const Point* point, vec* tape, vec* value, vec* scratch) noexcept nogil:
        copy(point.x, point.u, self.count)

    cdef void backward(self, const Point* point, vec* tape, const Point* gradient, vec* scratch) noexcept nogil:
        copy(gradient.u, gradient.x, self.count)


cdef class Shifted(Uncentred):
    """This stage comes after all of x is made, and turns each level's effects b, from x[effects] on, into T b.

    Their scales follow. It overwrites the start of `shared`.
    """

    cdef Py_ssize_t effects, levels

    def __init__(self, Stage previous, Py_ssize_t at, first, shift, Py_ssize_t effects, Py_ssize_t levels):
        super().__init__(previous, at, 0, first, shift)
        self.effects = effects
        self.levels = levels

    cdef void multiply(self, vec* b, bint transposed, vec* before) noexcept nogil:
        cdef Py_ssize_t i, k, q = self.pattern.q
        for _ in range(self.levels):
            copy(before, b, q)
            fill(b, 0, q)
            for i in range(q):
                for k in range(q):
                    b[i] = fma(splat(self.shift[k * q + i if transposed else i * q + k]), before[k], b[i])
            b += q

    cdef void forward(self, const Point* point, vec* tape, vec* value, vec* scratch) noexcept nogil:
        assemble(self.pattern, point.x + self.at, point.shared)
        Uncentred.forward(self, point, tape, value, scratch)
        self.multiply(point.x + self.effects, False, scratch)

    cdef void backward(self, const Point* point, vec* tape, const Point* gradient, vec* scratch) noexcept nogil:
        self.multiply(gradient.x + self.effects, True, scratch)
        fill(gradient.shared, 0, self.pattern.q * self.pattern.q)
        Uncentred.backward(self, point, tape, gradient, scratch)
        pull_back(self.pattern, point.x + self.at, gradient.shared, gradient.x + self.at)


cdef class Cutpoints(Stage):
    """Spread `count` cutpoints, which all arrive equal to cutpoint `anchor`, by gaps of exp(u).

    Above the anchor, a cutpoint with an `upper` bound has the gap 1 / (exp(-u) + 1 / room), given the room left for it.
    """

    cdef Py_ssize_t source, at, count, anchor
    cdef const double* upper

    def __init__(self, Stage previous, Py_ssize_t source, Py_ssize_t at, upper, Py_ssize_t anchor):
        cdef Py_ssize_t count = len(upper)
        self.upper = self.hold(upper, count)
        self.source = source
        self.at = at
        self.count = count
        self.anchor = anchor
        self.cost = 3 * count
        self.follow(previous, 2 * count, 0)

    cdef void forward(self, const Point* point, vec* gap, vec* value, vec* scratch) noexcept nogil:
        cdef Py_ssize_t k
        cdef vec* x = point.x + self.at
        cdef vec* kept = gap + self.count  # each gap over exp(u)
        for k in range(self.count - 1):
            gap[k] = exp(point.outer[self.source + k])
            if value:
                value[0] -= point.outer[self.source + k]
        for k in range(self.anchor, self.count - 1):
            if not isinf(self.upper[k + 1]):
                kept[k] = splat(1) / (1 + gap[k] / (self.upper[k + 1] - x[k]))
                gap[k] = gap[k] * kept[k]
                if value:
                    value[0] -= 2 * log(kept[k])
            x[k + 1] = x[k] + gap[k]
        for k in reversed(range(self.anchor)):
            x[k] = x[k + 1] - gap[k]

    cdef void backward(self, const Point* point, vec* gap, const Point* gradient, vec* scratch) noexcept nogil:
        cdef Py_ssize_t k
        cdef const vec* kept = gap + self.count
        cdef vec beyond = splat(0), share, room
        for k in range(self.anchor):
            beyond -= gradient.x[self.at + k]
            gradient.outer[self.source + k] = beyond * gap[k] - 1
        beyond = splat(0)
        for k in reversed(range(self.anchor, self.count - 1)):
            beyond += gradient.x[self.at + k + 1]
            if isinf(self.upper[k + 1]):
                gradient.outer[self.source + k] = beyond * gap[k] - 1
                continue
            share = 1 - kept[k]  # of the room
            gradient.outer[self.source + k] = beyond * gap[k] * kept[k] + 2 * share - 1
            room = self.upper[k + 1] - point.x[self.at + k]
            gradient.x[self.at + k] += share * (splat(2) / room - beyond * share)
