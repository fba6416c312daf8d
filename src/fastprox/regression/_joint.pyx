"""Summands of a regression's potential in the quantities x that are reported.

x holds the coefficients, the family's parameters, each grouping's scales and then each grouping's effects.
`Priors` starts the sum, and every other class is a `Summand` of it.
"""
from fastprox._native.density cimport Density, Query, preset
from fastprox._native.linear cimport Linear
from fastprox._native.memory cimport take
from fastprox._native.simd.functions cimport log, log1p
from fastprox._native.simd.lanes cimport dot, fill, fma, keep, larger, less, magnitude, root, splat, vec, where
from fastprox._native.watch cimport OK
from fastprox.regression._covariance cimport Pattern, assemble, gram, inverse_factor, pull_back, sandwich


cpdef enum Kind:
    NORMAL, STUDENT, LAPLACE, GAMMA, ROUNDED_LAPLACE, LOGNORMAL, INVERSE_GAMMA, BETA


cdef struct Shapes:
    double first, second
    double near_zero, near_one  # within these distances of a law's ends, z is lost in rounding


cdef class Priors(Density):
    """Independent standard laws for z = standardise(the first entries of x)."""

    cdef Linear standardise
    cdef const Py_ssize_t* kinds
    cdef const Shapes* shapes

    def __init__(self, Py_ssize_t dim, Linear standardise, kinds, shapes):
        self.dim = dim
        self.standardise = standardise
        self.kinds = self.hold_indices(kinds, standardise.rows)
        self.shapes = <const Shapes*>self.hold(shapes, 4 * standardise.rows)
        self.cost = standardise.rows
        self.uses(standardise, standardise.rows, 2)

    cdef int evaluate(self, const Query* query, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, i
        cdef vec* z = take(&scratch, self.standardise.rows)
        preset(query, self.dim, 0)
        for g in range(query.groups):
            self.standardise.forward(1, query.x + g * self.dim, z, scratch)
            for i in range(self.standardise.rows):
                if query.value:
                    query.value[g] += potential(self.kinds[i], self.shapes[i], z[i])
                z[i] = slope(self.kinds[i], self.shapes[i], z[i])
            if query.gradient:
                self.standardise.backward(1, z, query.gradient + g * self.dim, scratch)
        return OK


cdef inline vec potential(Py_ssize_t kind, Shapes shapes, vec z) noexcept nogil:
    cdef double shape = shapes.first
    if kind == NORMAL:
        return 0.5 * z * z
    if kind == STUDENT:
        return 0.5 * (shape + 1) * log1p(z * z / splat(shape))
    if kind == LAPLACE:
        return magnitude(z)
    if kind == ROUNDED_LAPLACE:
        return root(fma(z, z, splat(0.5)))
    if kind == LOGNORMAL:
        z = log(z)
        return z + (0.5 / (shape * shape)) * z * z
    if kind == INVERSE_GAMMA:
        return (shape + 1) * log(z) + splat(1) / z
    if kind == BETA:
        return power_potential(shape, shapes.near_zero, z) + power_potential(shapes.second, shapes.near_one, 1 - z)
    return z + power_potential(shape, shapes.near_zero, z)


cdef inline vec slope(Py_ssize_t kind, Shapes shapes, vec z) noexcept nogil:
    cdef double shape = shapes.first
    if kind == NORMAL:
        return z
    if kind == STUDENT:
        return (shape + 1) * z / fma(z, z, splat(shape))
    if kind == LAPLACE:
        return where(less(z, splat(0)), splat(-1), splat(1))
    if kind == ROUNDED_LAPLACE:
        return z / root(fma(z, z, splat(0.5)))
    if kind == LOGNORMAL:
        return (1 + log(z) / splat(shape * shape)) / z
    if kind == INVERSE_GAMMA:
        return (shape + 1 - splat(1) / z) / z
    if kind == BETA:
        return power_slope(shape, shapes.near_zero, z) - power_slope(shapes.second, shapes.near_one, 1 - z)
    return 1 + power_slope(shape, shapes.near_zero, z)


cdef inline vec power_potential(double shape, double near, vec z) noexcept nogil:
    """Minus the log of z^(shape - 1). Below `near` it is level, with the same mass, so rounding cannot hit the pole."""
    if shape == 1:
        return splat(0)
    return (1 - shape) * log(larger(z, splat(near))) + keep(less(z, splat(near)), log(splat(shape)))


cdef inline vec power_slope(double shape, double near, vec z) noexcept nogil:
    return splat(0) if shape == 1 else where(less(z, splat(near)), splat(0), splat(1 - shape) / z)


cdef class Summand(Density):
    """The potential `rest`, plus whatever a subclass's `add` gives."""

    cdef Density rest

    cdef int evaluate(self, const Query* query, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g
        cdef int status = self.rest.evaluate(query, scratch)
        for g in range(query.groups):
            self.add(query.x + g * self.dim, query.value + g if query.value else NULL,
                     query.gradient + g * self.dim if query.gradient else NULL, scratch)
        return status

    cdef void add(self, const vec* x, vec* value, vec* gradient, vec* scratch) noexcept nogil:
        """Add to the value and the gradient of one group of chains at x. Either may be NULL."""


cdef class NormalEffects(Summand):
    """Each level's effects, from x[effects] on, are normal with the covariance that x[scales:] describes.

    Its correlations have the LKJ prior of that `shape`, whose density is their determinant to the power shape - 1.
    """

    cdef Pattern pattern
    cdef Py_ssize_t scales, effects, levels
    cdef double power

    def __init__(self, Density rest, first, Py_ssize_t scales, Py_ssize_t effects, Py_ssize_t levels, double shape):
        cdef Py_ssize_t q = len(first)
        self.rest = rest
        self.dim = rest.dim
        self.pattern = Pattern(q, self.hold_indices(first, q))
        self.scales = scales
        self.effects = effects
        self.levels = levels
        self.power = 2 * (shape - 1)
        self.scratch = 3 * q * q
        self.cost = 0.2 * levels * q * q
        self.uses(rest, 0, 1)

    cdef void add(self, const vec* x, vec* value, vec* gradient, vec* scratch) noexcept nogil:
        cdef Py_ssize_t a, b, j, q = self.pattern.q
        cdef const vec* effects = x + self.effects
        cdef vec* precision = take(&scratch, q * q)
        cdef vec* squares = take(&scratch, q * q)
        cdef vec* factor = take(&scratch, q * q)
        cdef vec entry
        cdef double count = self.levels - self.power  # the power of the covariance's root determinant
        assemble(self.pattern, x + self.scales, precision)
        inverse_factor(q, precision, factor)
        gram(q, factor, precision)
        sum_squares(q, self.levels, effects, squares)
        if value:
            value[0] += 0.5 * dot(precision, squares, q * q)
            for a in range(q):
                value[0] -= count * log(factor[a * q + a])
                if self.power:
                    value[0] += self.power * log(x[self.scales + a])
        if not gradient:
            return
        cdef vec* slopes = gradient + self.effects
        for a in range(q):
            for b in range(q):
                entry = precision[a * q + b]
                for j in range(self.levels):
                    slopes[j * q + a] = fma(entry, effects[j * q + b], slopes[j * q + a])
        sandwich(q, precision, squares, factor)
        for a in range(q * q):
            squares[a] = 0.5 * (count * precision[a] - squares[a])
        pull_back(self.pattern, x + self.scales, squares, gradient + self.scales)
        for a in range(q if self.power else 0):
            gradient[self.scales + a] += splat(self.power) / x[self.scales + a]


cdef inline void sum_squares(Py_ssize_t q, Py_ssize_t levels, const vec* effects, vec* out) noexcept nogil:
    """The sum over levels of b b^T."""
    cdef Py_ssize_t a, b, j
    cdef vec total
    if q == 1:
        out[0] = dot(effects, effects, levels)
        return
    for a in range(q):
        for b in range(a + 1):
            total = splat(0)
            for j in range(levels):
                total = fma(effects[j * q + a], effects[j * q + b], total)
            out[a * q + b] = total
            out[b * q + a] = total


cdef class Squares(Summand):
    """A Gaussian likelihood from the design's cross-products, so that its cost does not grow with the rows.

    Half the sum of squares is `level` + slope . v + v^T H v / 2, where v is the distance from a reference
    fit: the whitened coefficients, then the effects. `whiten` gives the first part. H is given by its blocks
    `by_coefficients`, `mixed` and `by_effects`; the last two are None without effects. If `count` is not zero, the
    noise's standard deviation follows the coefficients in x, and `count` is the number of rows.
    """

    cdef Linear whiten, by_coefficients, mixed, by_effects
    cdef const double* reference
    cdef const double* slope
    cdef double level, count
    cdef Py_ssize_t effects

    def __init__(self, Density rest, Linear whiten, Linear by_coefficients, Linear mixed, Linear by_effects,
                 reference, slope, double level, double count):
        self.rest = rest
        self.dim = rest.dim
        self.effects = len(reference)
        self.whiten = whiten
        self.by_coefficients = by_coefficients
        self.mixed = mixed
        self.by_effects = by_effects
        self.reference = self.hold(reference, self.effects)
        self.slope = self.hold(slope, by_coefficients.dim + self.effects)
        self.level = level
        self.count = count
        self.cost = 0.3 * self.dim
        self.uses(rest, 0, 1)
        for part in (whiten, by_coefficients, mixed, by_effects):
            if part is not None:
                self.uses(part, 3 * (by_coefficients.dim + self.effects), 1.5)

    cdef void add(self, const vec* x, vec* value, vec* gradient, vec* scratch) noexcept nogil:
        cdef Py_ssize_t j, p = self.by_coefficients.dim, m = self.effects, start = self.dim - self.effects
        cdef vec* v = take(&scratch, p + m)
        cdef vec* pull = take(&scratch, p + m)
        cdef vec* part = take(&scratch, p + m)
        self.whiten.forward(1, x, v, scratch)
        self.by_coefficients.forward(1, v, pull, scratch)
        if m:
            for j in range(m):
                v[p + j] = x[start + j] - self.reference[j]
            self.by_effects.forward(1, v + p, pull + p, scratch)
            self.mixed.backward(1, v + p, part, scratch)
            self.mixed.forward(1, v, part + p, scratch)
        else:
            fill(part, 0, p)
        for j in range(p + m):
            pull[j] += part[j] + self.slope[j]
            part[j] = pull[j] + self.slope[j]
        cdef vec half_squares = self.level + 0.5 * dot(v, part, p + m)
        cdef vec sigma = x[p] if self.count else splat(1)
        cdef vec precision = splat(1) / (sigma * sigma)
        if value:
            value[0] += precision * half_squares + self.count * log(sigma)
        if not gradient:
            return
        self.whiten.backward(1, pull, part, scratch)
        for j in range(p):
            gradient[j] = fma(precision, part[j], gradient[j])
        for j in range(m):
            gradient[start + j] = fma(precision, pull[p + j], gradient[start + j])
        if self.count:
            gradient[p] += (self.count - 2 * precision * half_squares) / sigma
