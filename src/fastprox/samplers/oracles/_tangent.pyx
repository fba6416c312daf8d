"""Find a point near the minimum of F, at which an oracle linearises V."""
from libc.math cimport INFINITY

from fastprox._native.memory cimport take
from fastprox._native.watch cimport OK
from fastprox._engine.kernel cimport evaluate
from fastprox.samplers.moves._restricted cimport penalty, shrink
from fastprox.samplers.oracles._subset cimport SUBSET_ROWS, Subset, gather, scatter, select
from fastprox._native.simd.lanes cimport (
    at_most, copy, copy_where, dot, finite, flags, fma, keep, larger, less, magnitude, smaller, splat, where, words
)

cdef enum:
    ITERATIONS = 20000
    PATIENCE = 40  # the search ends after this many iterations without progress

cdef double FAR = 1e4  # above this remaining cost, it is worth an evaluation to try another starting point
# A typical y has about this bound for each dimension, once h is so long that y is no longer near the minimum of F.
cdef double MODERATE = 0.5


cdef class Tangent(Compiled):
    """Proximal gradient descent on F from y, for only as long as it pays.

    It stops once the remaining cost, a bound on the log of the factor by which rejection at z needs
    more trials than at the minimum, is under `tolerance`. `smoothness` may be infinite. Where V or
    its gradient at y is useless, descent starts from `refuge`, or else from the chain's last point.
    """

    def __init__(self, Density density, double convexity, double smoothness, double tolerance, refuge=None):
        self.density = density
        self.dim = density.dim
        self.alpha = convexity
        self.beta = smoothness
        self.tolerance = tolerance
        self.refuge = self.hold(refuge, self.dim)
        self.cost = self.dim
        self.uses(density, 4 * self.dim + 6 + SUBSET_ROWS, 1.5)

    cdef int find(self, Block* block, const Backward* problem, Plane* plane, mask* deferred,
                  vec* scratch) noexcept nogil:
        """Fill in the plane. If y itself serves every lane, `plane.z` is pointed at y, which spares a copy.

        The bound on the remaining cost is often far too high. So unless `deferred` is NULL, lanes whose bound is
        moderate are only marked there, for the caller to `refine` if their first trials fail.
        """
        cdef Py_ssize_t g, j, d = self.dim
        cdef mask* unsettled = <mask*>take(&scratch, block.groups)
        cdef vec cost, step = splat(1 / (self.alpha + 1 / problem.h))
        if problem.restriction == NULL:
            plane.z = <vec*>problem.y
        else:
            for g in range(block.groups):
                for j in range(d):
                    plane.z[g * d + j] = shrink(problem.restriction, j, problem.y[g * d + j], step)
        cdef int status = evaluate(self.density, block, plane.z, plane.value, plane.gradient, scratch)
        if status:
            return status
        for g in range(block.groups):
            if problem.restriction == NULL:  # at z = y the slope of F is that of V
                cost = 0 * plane.value[g] + self.rate(problem) * dot(plane.gradient + g * d, plane.gradient + g * d, d)
            else:
                cost = self.remaining(problem, plane, g)
            unsettled[g] = block.live[g] & ~at_most(cost, splat(self.tolerance))
            if deferred:
                deferred[g] = unsettled[g] & at_most(cost, splat(min(MODERATE * d, FAR)))
                unsettled[g] &= ~deferred[g]
        return self.refine(block, problem, plane, unsettled, scratch)

    cdef vec remaining(self, const Backward* problem, const Plane* plane, Py_ssize_t g) noexcept nogil:
        """D (beta - alpha) / (beta + 1/h), where the envelope at z dips D below F(z); NaN at a bad point.

        Without a restriction D = |grad F|^2 / (2 p), with p = alpha + 1/h.
        """
        cdef Py_ssize_t j, d = self.dim
        cdef const vec* z = plane.z + g * d
        cdef const vec* y = problem.y + g * d
        cdef const vec* gradient = plane.gradient + g * d
        cdef double pull = 1 / problem.h, p = self.alpha + pull
        cdef vec slope, move, kinked, total = 0 * plane.value[g]
        for j in range(d):
            slope = fma(splat(pull), z[j] - y[j], gradient[j])
            if problem.restriction == NULL:
                total += slope * slope
            else:  # a wall or kink can make the move short while the dip is still deep
                move = shrink(problem.restriction, j, z[j] - slope * (1 / p), splat(1 / p)) - z[j]
                kinked = z[j] - problem.restriction.kink[j]
                kinked = problem.restriction.l1[j] * (magnitude(kinked + move) - magnitude(kinked))
                total -= (2 * p) * (move * (slope + (0.5 * p) * move) + kinked)
        return total * self.rate(problem)

    cdef double rate(self, const Backward* problem) noexcept nogil:
        """The remaining cost per unit of |grad F|^2."""
        cdef double p = self.alpha + 1 / problem.h
        # For a quadratic V, every z costs the same. The floor still keeps V(z) from being so large that its rounding
        # swamps the gap that the accept test reads.
        return 0.5 / p * max(1 - p / (self.beta + 1 / problem.h), 1e-6)

    cdef vec objective(self, const Backward* problem, const Plane* plane, Py_ssize_t g) noexcept nogil:
        """F, or infinity at a point that cannot be used."""
        cdef Py_ssize_t j, d = self.dim
        cdef vec r, total = splat(0)
        for j in range(g * d, g * d + d):
            r = plane.z[j] - problem.y[j]
            total = fma(r, r, total)
        total = plane.value[g] + total * (0.5 / problem.h) + penalty(problem.restriction, d, plane.z + g * d)
        r = dot(plane.gradient + g * d, plane.gradient + g * d, d)
        return where(finite(total) & finite(r), total, splat(INFINITY))

    cdef int refine(self, Block* block, const Backward* problem, Plane* plane, mask* unsettled,
                    vec* scratch) noexcept nogil:
        """Descend with secant step sizes, which need no smoothness constant."""
        cdef Py_ssize_t g, j, d = self.dim, groups = block.groups
        cdef Plane trial = take_plane(&scratch, groups, d), packed = take_plane(&scratch, groups, d)
        cdef vec* step = take(&scratch, groups)
        cdef vec* idle = take(&scratch, groups)
        cdef mask* relocating = <mask*>take(&scratch, groups)
        cdef vec* selection = take(&scratch, groups * SUBSET_ROWS)
        cdef double pull = 1 / problem.h, longest = 1 / (self.alpha + pull), safe = 1 / (self.beta + pull)
        cdef vec move, length, bend, before, after, secant
        cdef mask better
        cdef Subset subset
        cdef int status

        if not select(&subset, block, unsettled, selection):
            return OK
        if plane.z == problem.y:
            plane.z = plane.gradient - groups * d  # where `take_plane` put it
            copy(plane.z, problem.y, groups * d)
        copy(trial.z, plane.z, groups * (2 * d + 1))
        for g in range(groups):
            idle[g] = splat(0)
            step[g] = splat(safe)
            if not flags(unsettled[g]):
                continue
            relocating[g] = ~at_most(self.remaining(problem, plane, g), splat(FAR))
            if safe > 0:  # then descent from y is quick, and depends on y alone
                relocating[g] &= ~finite(self.objective(problem, plane, g))
        for _ in range(ITERATIONS):
            for g in range(groups):
                if not flags(unsettled[g]):
                    continue
                if safe == 0:  # the first step is one that would shrink an exponential V by a factor of e
                    length = dot(plane.gradient + g * d, plane.gradient + g * d, d)
                    step[g] = where(less(splat(0), step[g]), step[g],
                                    smaller((magnitude(plane.value[g]) + (d + 10.0)) / length, splat(longest)))
                for j in range(g * d, g * d + d):
                    move = plane.z[j] - step[g] * fma(splat(pull), plane.z[j] - problem.y[j], plane.gradient[j])
                    move = where(relocating[g], splat(self.refuge[j - g * d]) if self.refuge else block.x[j], move)
                    if problem.restriction != NULL:
                        move = shrink(problem.restriction, j - g * d, move, keep(~relocating[g], step[g]))
                    trial.z[j] = move
            status = evaluate(self.density, &subset.block, gather(&subset, trial.z, d, packed.z),
                              packed.value, packed.gradient, scratch)
            if status:
                return status
            scatter(&subset, subset.block.live, packed.value, 1, trial.value)
            scatter(&subset, subset.block.live, packed.gradient, d, trial.gradient)
            for g in range(groups):
                if not flags(unsettled[g]):
                    continue
                length = bend = splat(0)
                for j in range(g * d, g * d + d):
                    move = trial.z[j] - plane.z[j]
                    length = fma(move, move, length)
                    bend = fma(move, trial.gradient[j] - plane.gradient[j], bend)
                before = self.objective(problem, plane, g)
                after = self.objective(problem, &trial, g)
                better = unsettled[g] & less(after, before)
                secant = smaller(length / (larger(splat(0), bend) + pull * length), splat(longest))
                step[g] = where(better, secant, larger(smaller(secant, 0.5 * step[g]), step[g] * 0.0625))
                step[g] = where(relocating[g], splat(safe), step[g])
                idle[g] = keep(~less(after, before - 0.01 * self.tolerance), idle[g] + 1)
                relocating[g] = words(0)
                copy_where(better, plane.z + g * d, trial.z + g * d, d)
                copy_where(better, plane.gradient + g * d, trial.gradient + g * d, d)
                copy_where(better, plane.value + g, trial.value + g, 1)
                unsettled[g] &= less(idle[g], splat(PATIENCE)) & ~at_most(
                    self.remaining(problem, plane, g), splat(self.tolerance))
            if not select(&subset, block, unsettled, selection):
                break
        return OK
