"""Stages that make coefficients and effects from standard normals, by their approximate laws given the scales."""
import numpy as np

from libc.math cimport isinf, sqrt

from fastprox._native.linear cimport Linear
from fastprox._native.memory cimport take
from fastprox._native.simd.functions cimport exp, log, log1p
from fastprox._native.simd.lanes cimport copy, fill, fma, larger, less, magnitude, root, splat, vec, where
from fastprox.regression._covariance cimport gram, inverse_factor, sandwich
from fastprox.regression.reparameterisation._transform cimport Point, Stage

cdef enum:
    FACTORS = 4  # precisions multiplied before one logarithm is taken; the product is finite if each is under 1e77


cdef class Precisions(Stage):
    """How precise the data are, relative to the reference fit, about each coefficient and each grouping.

    `variances` maps the variance components, which start `shared`, to relative variances. Their inverses follow.
    """

    cdef Linear variances

    def __init__(self, Stage previous, Linear variances):
        self.variances = variances
        self.cost = variances.cost + variances.rows
        self.follow(previous, 0, variances.dim + variances.scratch)

    cdef void forward(self, const Point* point, vec* tape, vec* value, vec* scratch) noexcept nogil:
        cdef Py_ssize_t k
        cdef vec* out = point.shared + self.variances.dim
        self.variances.forward(1, point.shared, out, scratch)
        for k in range(self.variances.rows):
            out[k] = splat(1) / out[k]

    cdef void backward(self, const Point* point, vec* tape, const Point* gradient, vec* scratch) noexcept nogil:
        cdef Py_ssize_t k
        cdef const vec* out = point.shared + self.variances.dim
        cdef vec* in_out = gradient.shared + self.variances.dim
        for k in range(self.variances.rows):
            in_out[k] = -in_out[k] * out[k] * out[k]
        # `backward` overwrites, so what the later stages have left in the components is added to it.
        cdef vec* earlier = take(&scratch, self.variances.dim)
        copy(earlier, gradient.shared, self.variances.dim)
        self.variances.backward(1, in_out, gradient.shared, scratch)
        for k in range(self.variances.dim):
            gradient.shared[k] += earlier[k]


cdef class Coefficients(Stage):
    """The start of x is basis(v). A subclass makes the first `free` entries of v from those of u.

    The rest are outer ones: as they are, or log(1 + exp(outer)) for a coefficient whose `lower` bound is finite.
    """

    cdef Linear basis
    cdef Py_ssize_t free
    cdef const double* lower

    def __init__(self, Stage previous, Linear basis, lower, Py_ssize_t tape, Py_ssize_t scratch):
        self.basis = basis
        self.free = basis.dim - len(lower)
        self.lower = self.hold(lower, len(lower))
        self.cost += basis.cost + 2 * basis.dim
        self.follow(previous, len(lower) + tape, basis.dim + max(basis.scratch, scratch))

    cdef void forward(self, const Point* point, vec* tape, vec* value, vec* scratch) noexcept nogil:
        cdef Py_ssize_t k, count = self.basis.dim - self.free
        cdef vec* v = take(&scratch, self.basis.dim)
        cdef vec* slope = take(&tape, count)
        cdef const vec* outer = point.outer + self.free
        cdef vec decay
        for k in range(count):
            if isinf(self.lower[k]):
                v[self.free + k] = outer[k]
                slope[k] = splat(1)
                continue
            decay = exp(-magnitude(outer[k]))
            v[self.free + k] = larger(outer[k], splat(0)) + log1p(decay)
            slope[k] = where(less(outer[k], splat(0)), decay, splat(1)) / (1 + decay)
        if value:
            value[0] -= sum_logs(slope, count, 1)
        self.draw(point, v, tape, value, scratch)
        self.basis.forward(1, v, point.x, scratch)

    cdef void backward(self, const Point* point, vec* tape, const Point* gradient, vec* scratch) noexcept nogil:
        cdef Py_ssize_t k, count = self.basis.dim - self.free
        cdef vec* in_v = take(&scratch, self.basis.dim)
        cdef const vec* slope = take(&tape, count)
        self.basis.backward(1, gradient.x, in_v, scratch)
        self.differentiate(point, tape, gradient, in_v, scratch)
        for k in range(count):
            gradient.outer[self.free + k] = in_v[self.free + k] * slope[k] - (1 - slope[k])

    cdef void draw(self, const Point* point, vec* v, vec* tape, vec* value, vec* scratch) noexcept nogil:
        """Write the free entries of v, given the others."""

    cdef void differentiate(self, const Point* point, const vec* tape, const Point* gradient, vec* in_v,
                            vec* scratch) noexcept nogil:
        """From the gradient in the free entries of v, write that in u, and add to those in what `draw` read."""


cdef class Independent(Coefficients):
    """At the reference fit each free entry of v is standard normal.

    The prior gives a share `prior` of its precision. The data give the rest, times shared[weights + k], and
    `pull` on it.
    """

    cdef Py_ssize_t weights
    cdef const double* prior
    cdef const double* pull

    def __init__(self, Stage previous, Linear basis, lower, Py_ssize_t weights, prior, pull):
        super().__init__(previous, basis, lower, len(prior), 0)
        self.weights = weights
        self.prior = self.hold(prior, self.free)
        self.pull = self.hold(pull, self.free)

    cdef void draw(self, const Point* point, vec* v, vec* sd, vec* value, vec* scratch) noexcept nogil:
        cdef Py_ssize_t k
        cdef vec weight
        for k in range(self.free):
            weight = point.shared[self.weights + k]
            sd[k] = splat(1) / root(self.prior[k] + (1 - self.prior[k]) * weight)
            v[k] = sd[k] * fma(sd[k], self.pull[k] * (weight - 1), point.u[k])
        if value:
            value[0] -= sum_logs(sd, self.free, 1)

    cdef void differentiate(self, const Point* point, const vec* sd, const Point* gradient, vec* in_v,
                            vec* scratch) noexcept nogil:
        cdef Py_ssize_t k
        cdef vec variance, mean, in_precision
        for k in range(self.free):
            variance = sd[k] * sd[k]
            mean = variance * self.pull[k] * (point.shared[self.weights + k] - 1)
            in_precision = 0.5 - in_v[k] * (0.5 * sd[k] * point.u[k] + mean)
            gradient.u[k] = sd[k] * in_v[k]
            gradient.shared[self.weights + k] += variance * ((1 - self.prior[k]) * in_precision
                                                             + self.pull[k] * in_v[k])


cdef class Factored(Coefficients):
    """The free entries of v together with the first groupings' effects, which go to x[effects:].

    With z = (1, the outer entries of v, its free ones, those effects), their potential is z^T P z / 2. Each point
    factors its own P as R^T R, with R lower triangular, and solves R z = u for the entries that are not given.

    `pattern` marks the entries of R, and `entries` gives those of P, row by row. It reads the start of `shared`, but
    with the inverse of each covariance that `covariances` lists, as its place there and its side.
    The tape holds what it read, then R with its diagonal inverted, then z.
    """

    cdef Linear entries
    cdef Py_ssize_t size, given, effects, groupings
    cdef const Py_ssize_t* covariances
    cdef const Py_ssize_t* starts
    cdef const Py_ssize_t* columns
    cdef const Py_ssize_t* places  # of each entry of the square, among those that are marked

    def __init__(self, Stage previous, Linear basis, lower, Linear entries, pattern, covariances, Py_ssize_t effects):
        lengths = pattern.sum(axis=1)
        self.entries = entries
        self.size = len(pattern)
        self.given = 1 + len(lower)
        self.effects = effects
        self.groupings = len(covariances)
        self.covariances = self.hold_indices(covariances, 2 * self.groupings)
        self.starts = self.hold_indices(np.append(0, lengths.cumsum()), self.size + 1)
        self.columns = self.hold_indices(pattern.nonzero()[1], entries.rows)
        self.places = self.hold_indices(pattern.cumsum() - 1, pattern.size)
        self.cost = entries.cost + 0.1 * lengths @ lengths
        super().__init__(previous, basis, lower, entries.dim + entries.rows + self.size,
                         self.size + entries.rows + 2 * entries.dim + entries.scratch)

    cdef inline Py_ssize_t source(self, Py_ssize_t j) noexcept nogil:
        """The entry of u that makes z[j]."""
        return j - self.given if j <= self.basis.dim else j - 1 - self.basis.dim + self.effects

    cdef void draw(self, const Point* point, vec* v, vec* tape, vec* value, vec* scratch) noexcept nogil:
        cdef Py_ssize_t j, at, q, diagonal
        cdef vec* weights = take(&tape, self.entries.dim)
        cdef vec* factor = take(&tape, self.entries.rows)
        cdef vec* z = take(&tape, self.size)
        cdef vec total, product = splat(1)
        copy(weights, point.shared, self.entries.dim)
        for j in range(self.groupings):
            at = self.covariances[2 * j]
            q = self.covariances[2 * j + 1]
            inverse_factor(q, weights + at, scratch)
            gram(q, scratch, weights + at)
        self.entries.forward(1, weights, factor, scratch)
        for j in reversed(range(self.given, self.size)):
            self.eliminate(j, factor)
        z[0] = splat(1)
        copy(z + 1, v + self.free, self.given - 1)
        for j in range(self.given, self.size):
            diagonal = self.starts[j + 1] - 1
            total = point.u[self.source(j)]
            for at in range(self.starts[j], diagonal):
                total = fma(-factor[at], z[self.columns[at]], total)
            z[j] = total * factor[diagonal]
            product = product * factor[diagonal]
            if value and (j % FACTORS == 0 or j == self.size - 1):
                value[0] -= log(product)
                product = splat(1)
        copy(v, z + self.given, self.free)
        copy(point.x + self.effects, z + 1 + self.basis.dim, self.size - 1 - self.basis.dim)

    cdef void eliminate(self, Py_ssize_t j, vec* factor) noexcept nogil:
        """Turn row j of P into that of R, and take its square from the earlier rows."""
        cdef Py_ssize_t a, b, count = self.starts[j + 1] - self.starts[j] - 1
        cdef const Py_ssize_t* columns = self.columns + self.starts[j]
        cdef const Py_ssize_t* places
        cdef vec* row = factor + self.starts[j]
        cdef vec entry, inverse = splat(1) / root(row[count])
        row[count] = inverse
        for a in range(count):
            entry = row[a] * inverse
            row[a] = entry
            places = self.places + columns[a] * self.size
            for b in range(a + 1):
                factor[places[columns[b]]] = fma(-entry, row[b], factor[places[columns[b]]])

    cdef void differentiate(self, const Point* point, const vec* tape, const Point* gradient, vec* in_v,
                            vec* scratch) noexcept nogil:
        cdef Py_ssize_t j, at, q, diagonal
        cdef const vec* weights = tape
        cdef const vec* factor = weights + self.entries.dim
        cdef const vec* z = factor + self.entries.rows
        cdef vec* in_z = take(&scratch, self.size)
        cdef vec* in_factor = take(&scratch, self.entries.rows)
        cdef vec* in_weights = take(&scratch, self.entries.dim)
        cdef vec in_u
        in_z[0] = splat(0)
        copy(in_z + 1, in_v + self.free, self.given - 1)
        copy(in_z + self.given, in_v, self.free)
        copy(in_z + 1 + self.basis.dim, gradient.x + self.effects, self.size - 1 - self.basis.dim)
        for j in reversed(range(self.given, self.size)):
            diagonal = self.starts[j + 1] - 1
            in_u = factor[diagonal] * in_z[j]
            gradient.u[self.source(j)] = in_u
            in_factor[diagonal] = fma(-in_u, z[j], factor[diagonal])
            for at in range(self.starts[j], diagonal):
                in_z[self.columns[at]] -= in_u * factor[at]
                in_factor[at] = -in_u * z[self.columns[at]]
        copy(in_v + self.free, in_z + 1, self.given - 1)
        fill(in_factor, 0, self.starts[self.given])
        for j in range(self.given, self.size):
            self.undo_elimination(j, factor, in_factor)
        self.entries.backward(1, in_factor, in_weights, scratch)
        for j in range(self.groupings):
            at = self.covariances[2 * j]
            q = self.covariances[2 * j + 1]
            sandwich(q, weights + at, in_weights + at, scratch)
            for at in range(at, at + q * q):
                in_weights[at] = -in_weights[at]
        for j in range(self.entries.dim):
            gradient.shared[j] += in_weights[j]

    cdef void undo_elimination(self, Py_ssize_t j, const vec* factor, vec* gradient) noexcept nogil:
        """Turn the gradient in row j of R into that in row j of P, given those in the earlier rows of P."""
        cdef Py_ssize_t a, b, count = self.starts[j + 1] - self.starts[j] - 1
        cdef const Py_ssize_t* columns = self.columns + self.starts[j]
        cdef const Py_ssize_t* places
        cdef const vec* row = factor + self.starts[j]
        cdef vec* in_row = gradient + self.starts[j]
        cdef vec total, own, earlier
        for a in range(count):
            places = self.places + columns[a] * self.size
            own = row[a]
            total = splat(0)
            for b in range(a + 1):
                earlier = gradient[places[columns[b]]]
                total = fma(earlier, row[b], total)
                in_row[b] = fma(-earlier, own, in_row[b])
            in_row[a] -= total
        total = in_row[count]
        for a in range(count):
            in_row[a] = in_row[a] * row[count]
            total = fma(-in_row[a], row[a], total)
        in_row[count] = 0.5 * row[count] * total


cdef vec sum_logs(const vec* numbers, Py_ssize_t count, Py_ssize_t stride) noexcept nogil:
    cdef Py_ssize_t k
    cdef vec total = splat(0), product = splat(1)
    for k in range(count):
        product = product * numbers[k * stride]
        if k % FACTORS == FACTORS - 1 or k == count - 1:
            total += log(product)
            product = splat(1)
    return total


cdef class Corrected(Linear):
    """`main` plus a map of low rank: `down`, then `up`."""

    cdef Linear main, down, up

    def __init__(self, Linear main, Linear down, Linear up):
        self.main = main
        self.down = down
        self.up = up
        self.rows = main.rows
        self.dim = main.dim
        for part in (main, down, up):
            self.uses(part, down.rows + max(self.rows, self.dim), 1)

    cdef void forward(self, Py_ssize_t groups, const vec* u, vec* x, vec* scratch) noexcept nogil:
        cdef Py_ssize_t k
        cdef vec* few = take(&scratch, groups * self.down.rows)
        cdef vec* correction = take(&scratch, groups * self.rows)
        self.main.forward(groups, u, x, scratch)
        self.down.forward(groups, u, few, scratch)
        self.up.forward(groups, few, correction, scratch)
        for k in range(groups * self.rows):
            x[k] += correction[k]

    cdef void backward(self, Py_ssize_t groups, const vec* x, vec* u, vec* scratch) noexcept nogil:
        cdef Py_ssize_t k
        cdef vec* few = take(&scratch, groups * self.down.rows)
        cdef vec* correction = take(&scratch, groups * self.dim)
        self.main.backward(groups, x, u, scratch)
        self.up.backward(groups, x, few, scratch)
        self.down.backward(groups, few, correction, scratch)
        for k in range(groups * self.dim):
            u[k] += correction[k]


cdef class Effects(Stage):
    """Some levels' effects, which follow what `pulls` reads of x. Level j has

        P = S^-1 + w A_j = R R^T,    b_j = R^-T (R^-1 w c_j + u_j),

    where S is the covariance at shared[component:], w is shared[weight], A_j is `information[j]`, and c is pulls(x).
    The tape holds S^-1, then c, then each level's R^-1.
    """

    cdef Linear pulls
    cdef const double* information
    cdef Py_ssize_t q, levels, component, weight

    def __init__(self, Stage previous, Linear pulls, information, Py_ssize_t component, Py_ssize_t weight):
        self.levels, self.q, _ = information.shape
        self.pulls = pulls
        self.component = component
        self.weight = weight
        self.information = self.hold(information, information.size)
        self.cost = pulls.cost + 0.5 * information.size * self.q
        cdef Py_ssize_t square = self.q * self.q
        self.follow(previous, square + pulls.rows + information.size,
                    pulls.rows + pulls.dim + 3 * square + 2 * self.q + pulls.scratch)

    cdef void forward(self, const Point* point, vec* tape, vec* value, vec* scratch) noexcept nogil:
        cdef Py_ssize_t a, q = self.q
        cdef vec* precision = take(&tape, q * q)
        cdef vec* c = take(&tape, self.pulls.rows)
        self.pulls.forward(1, point.x, c, scratch)
        copy(precision, point.shared + self.component, q * q)
        inverse_factor(q, precision, scratch)
        gram(q, scratch, precision)
        self.draw(point.u + self.pulls.dim, precision, point.shared[self.weight], c, tape, point.x + self.pulls.dim,
                  scratch)
        if value:
            for a in range(q):
                value[0] -= sum_logs(tape + a * q + a, self.levels, q * q)

    cdef void backward(self, const Point* point, vec* tape, const Point* gradient, vec* scratch) noexcept nogil:
        cdef Py_ssize_t k, q = self.q, start = self.pulls.dim
        cdef const vec* precision = take(&tape, q * q)
        cdef const vec* c = take(&tape, self.pulls.rows)
        cdef vec* in_c = take(&scratch, self.pulls.rows)
        cdef vec* in_earlier = take(&scratch, start)
        cdef vec* in_precision = take(&scratch, q * q)
        gradient.shared[self.weight] += self.differentiate(
            point.u + start, point.shared[self.weight], c, tape, gradient.x + start, gradient.u + start, in_c,
            in_precision, scratch)
        sandwich(q, precision, in_precision, scratch)
        for k in range(q * q):
            gradient.shared[self.component + k] -= in_precision[k]
        self.pulls.backward(1, in_c, in_earlier, scratch)
        for k in range(start):
            gradient.x[k] += in_earlier[k]

    cdef void draw(self, const vec* u, const vec* precision, vec weight, const vec* c, vec* inverse, vec* b,
                   vec* scratch) noexcept nogil:
        """Write every level's b and R^-1."""
        cdef Py_ssize_t i, k, q = self.q
        cdef const double* information = self.information
        cdef vec* matrix = take(&scratch, q * q)
        cdef vec* y = take(&scratch, q)
        for _ in range(self.levels):
            for k in range(q * q):
                matrix[k] = fma(weight, splat(information[k]), precision[k])
            inverse_factor(q, matrix, inverse)
            for i in range(q):
                y[i] = fma(weight, lower_row(q, inverse, i, c), u[i])
            for i in range(q):
                b[i] = upper_row(q, inverse, i, y)
            u = u + q
            c = c + q
            b = b + q
            information = information + q * q
            inverse = inverse + q * q

    cdef vec differentiate(self, const vec* u, vec weight, const vec* c, const vec* inverse, const vec* in_b,
                           vec* in_u, vec* in_c, vec* in_precision, vec* scratch) noexcept nogil:
        """Write the gradients in u, c and S^-1, and return that in w.

        With a = R^-1 (the gradient in b) and y = R^-1 w c, the gradient in P is R^-T M R^-1, where M is
        I / 2 - a y^T less the lower triangle of u a^T with its diagonal halved.
        """
        cdef Py_ssize_t i, j, k, q = self.q
        cdef const double* information = self.information
        cdef vec* middle = take(&scratch, q * q)
        cdef vec* y = take(&scratch, q)
        cdef vec* row = take(&scratch, q)
        cdef vec in_weight = splat(0), entry
        fill(in_precision, 0, q * q)
        for _ in range(self.levels):
            for i in range(q):
                in_u[i] = lower_row(q, inverse, i, in_b)
                y[i] = weight * lower_row(q, inverse, i, c)
            for i in range(q):
                entry = upper_row(q, inverse, i, in_u)
                in_c[i] = weight * entry
                in_weight = fma(entry, c[i], in_weight)
                for j in range(q):  # `middle` holds the transpose of M
                    middle[j * q + i] = -in_u[i] * y[j]
                for j in range(i):
                    middle[j * q + i] -= u[i] * in_u[j]
                middle[i * q + i] += 0.5 * (1 - u[i] * in_u[i])
            for i in range(q):
                for k in range(q):
                    row[k] = upper_row(q, inverse, i, middle + k * q)
                for j in range(q):
                    entry = upper_row(q, inverse, j, row)
                    in_precision[i * q + j] += entry
                    in_weight = fma(entry, splat(information[i * q + j]), in_weight)
            u = u + q
            c = c + q
            in_b = in_b + q
            in_u = in_u + q
            in_c = in_c + q
            information = information + q * q
            inverse = inverse + q * q
        return in_weight


cdef inline vec lower_row(Py_ssize_t q, const vec* lower, Py_ssize_t i, const vec* v) noexcept nogil:
    """Entry i of L v."""
    cdef Py_ssize_t k
    cdef vec total = lower[i * q] * v[0]
    for k in range(1, i + 1):
        total = fma(lower[i * q + k], v[k], total)
    return total


cdef inline vec upper_row(Py_ssize_t q, const vec* lower, Py_ssize_t i, const vec* v) noexcept nogil:
    """Entry i of L^T v."""
    cdef Py_ssize_t k
    cdef vec total = lower[i * q + i] * v[i]
    for k in range(i + 1, q):
        total = fma(lower[k * q + i], v[k], total)
    return total


cdef class SingleEffects(Effects):
    """`Effects` for one effect per level, without the loops over small matrices."""

    cdef void draw(self, const vec* u, const vec* precision, vec weight, const vec* c, vec* inverse, vec* b,
                   vec* scratch) noexcept nogil:
        cdef Py_ssize_t j
        cdef const double* information = self.information
        cdef vec sd, prior = precision[0]
        for j in range(self.levels):
            sd = splat(1) / root(fma(weight, splat(information[j]), prior))
            inverse[j] = sd
            b[j] = sd * fma(weight * sd, c[j], u[j])

    cdef vec differentiate(self, const vec* u, vec weight, const vec* c, const vec* inverse, const vec* in_b,
                           vec* in_u, vec* in_c, vec* in_precision, vec* scratch) noexcept nogil:
        cdef Py_ssize_t j
        cdef const double* information = self.information
        cdef vec sd, a, entry, through_c = splat(0), through_information = splat(0), total = splat(0)
        for j in range(self.levels):
            sd = inverse[j]
            a = sd * in_b[j]
            in_u[j] = a
            in_c[j] = weight * sd * a
            entry = sd * sd * fma(-a, fma(weight * sd, c[j], 0.5 * u[j]), splat(0.5))
            total += entry
            through_c = fma(sd * a, c[j], through_c)
            through_information = fma(entry, splat(information[j]), through_information)
        in_precision[0] = total
        return through_c + through_information


cdef class Reflection(Stage):
    """A grouping's effects, from x[at] on, arrive as contrasts between levels followed by their common shift.

    A Householder reflection, which keeps their prior as it is, turns the last slot into minus the direction of ones.
    Then that slot and `pivot`, the level that had no slot of its own, change places.
    """

    cdef Py_ssize_t at, levels, q, pivot

    def __init__(self, Stage previous, Py_ssize_t at, Py_ssize_t levels, Py_ssize_t q, Py_ssize_t pivot):
        self.at = at
        self.levels = levels
        self.q = q
        self.pivot = pivot
        self.cost = 0.2 * levels * q
        self.follow(previous, 0, 0)

    cdef void reflect(self, vec* b) noexcept nogil:
        cdef Py_ssize_t a, j, q = self.q, last = (self.levels - 1) * self.q
        cdef double share = 1 / sqrt(self.levels)
        cdef vec total
        for a in range(q):
            total = splat(0)
            for j in range(self.levels):
                total += b[j * q + a]
            total = fma(splat(share), total, b[last + a]) / splat(1 + share)
            b[last + a] -= total
            total = share * total
            for j in range(self.levels):
                b[j * q + a] -= total

    cdef void swap(self, vec* b) noexcept nogil:
        cdef Py_ssize_t a, first = self.pivot * self.q, last = (self.levels - 1) * self.q
        for a in range(self.q):
            b[first + a], b[last + a] = b[last + a], b[first + a]

    cdef void forward(self, const Point* point, vec* tape, vec* value, vec* scratch) noexcept nogil:
        self.reflect(point.x + self.at)
        self.swap(point.x + self.at)

    cdef void backward(self, const Point* point, vec* tape, const Point* gradient, vec* scratch) noexcept nogil:
        self.swap(gradient.x + self.at)
        self.reflect(gradient.x + self.at)


cdef class Rotation(Stage):
    """A curve's effects, from x[at] on, arrive as multiples of the columns of the orthogonal matrix `turn`."""

    cdef Linear turn
    cdef Py_ssize_t at

    def __init__(self, Stage previous, Py_ssize_t at, Linear turn):
        self.at = at
        self.turn = turn
        self.cost = turn.cost
        self.follow(previous, 0, turn.dim + turn.scratch)

    cdef void forward(self, const Point* point, vec* tape, vec* value, vec* scratch) noexcept nogil:
        cdef vec* slots = take(&scratch, self.turn.dim)
        copy(slots, point.x + self.at, self.turn.dim)
        self.turn.forward(1, slots, point.x + self.at, scratch)

    cdef void backward(self, const Point* point, vec* tape, const Point* gradient, vec* scratch) noexcept nogil:
        cdef vec* in_effects = take(&scratch, self.turn.dim)
        copy(in_effects, gradient.x + self.at, self.turn.dim)
        self.turn.backward(1, in_effects, gradient.x + self.at, scratch)
