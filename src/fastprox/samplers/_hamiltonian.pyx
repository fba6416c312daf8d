"""Hamiltonian Monte Carlo with a fixed number of leaps, so that no lane waits."""
from libc.math cimport INFINITY, cos, sin

from fastprox._native.memory cimport take
from fastprox._native.streams cimport normals, uniform
from fastprox._native.watch cimport OK
from fastprox.samplers.moves._adjusted cimport AdjustedKernel, Move, settle
from fastprox._engine.kernel cimport Block, evaluate, follows
from fastprox.samplers.moves._momenta cimport Leaps, MomentumCoupling, angle_of, kick_after
from fastprox._form._remainder cimport Remainder
from fastprox.samplers.moves._walls cimport Walls
from fastprox._native.simd.functions cimport exp, sincos
from fastprox._native.simd.lanes cimport copy, dot, equal, flags, fma, less, magnitude, mask, splat, vec, where, words

# A leap of length e is unstable where e^2 curvature > 4. With the limit at 5, no leap on N(0, I) counts as too steep.
cdef double STEEP = 5
# Equal kicks integrate the force by the trapezoid rule, whose error lies at the ends of the path. Ends that are shorter
# by this share of a leap cancel most of it. Two leaps gain nothing by that.
cdef double TRIM = 1.0 / 6
# Jitter breaks periodic paths, but a path that misses its quarter turn leaves the squares correlated. A law that a few
# rotations can cross is nearly N(0, I), and needs less of it.
cdef double JITTER = 0.4, NEARLY_NORMAL_JITTER = 0.25
cdef Py_ssize_t FEW_LEAPS = 3


cdef class Hamiltonian(AdjustedKernel):
    """With `rotates`, the flow of |u|^2 / 2 is solved exactly and only the rest of V kicks.

    Otherwise this is leapfrog, reflecting at `walls` if there are any. Every `period` steps end with
    one extra short leap. Its proposal is Gaussian, so coupled chains can meet there on any target. In the
    long moves they share all their random numbers, unless a `coupling` lets them meet there too.

    With `reflects`, which needs whitened coordinates, a gradient too steep to kick with is taken as a wall.
    With `varies`, every 8th path is 4 times as long and every 64th 32 times. That doubles the work, and
    crosses a heavy tail 19 times as fast. With a `remainder`, `density` is a stand-in for V, and every move
    must pass that test too.
    """

    cdef Walls walls
    cdef Remainder remainder
    cdef Move short
    cdef MomentumCoupling coupling
    cdef double step_size, move_cost, leap_cost
    cdef Py_ssize_t leaps, period
    cdef bint rotates, reflects, varies

    def __init__(self, density, Walls walls, double step_size, Py_ssize_t leaps, bint rotates, bint reflects=False,
                 bint varies=False, Py_ssize_t period=8, MomentumCoupling coupling=None, Remainder remainder=None):
        AdjustedKernel.__init__(self, density)
        self.reflects = reflects
        self.varies = varies
        self.period = period
        self.coupling = coupling
        self.walls = walls
        self.rotates = rotates
        self.short = Move(density, None, drift=0, sd=0)
        self.uses(density, 3 * self.dim + 10, 1)
        self.cost += self.dim
        if walls is not None:
            self.uses(walls, 3 * self.dim + 9, 1)
        self.leap_cost = self.cost
        self.cost = self.dim
        self.uses(self.short, 0, 1.0 / period)
        if coupling is not None:
            self.uses(coupling, 3 * self.dim + 10, 1)
        if remainder is not None:
            self.remainder = self.short.remainder = remainder
            self.uses(remainder, 4 * self.dim + 10, 1 + 1.0 / period)
        self.move_cost = self.cost
        self.set_path(step_size, leaps)

    def set_path(self, double step_size, Py_ssize_t leaps):
        """Warm-up calls this between jobs, so that it needs only one kernel for a window."""
        self.step_size = step_size
        self.leaps = leaps
        self.cost = self.move_cost + leaps * self.leap_cost
        cdef double e = step_size / 2
        if self.walls is not None:  # the short leap cannot reflect, so it must seldom reach a wall
            e /= max(1, self.walls.count / 2)
        if self.rotates:
            self.short.keep = cos(e) + sin(e) * e / 2
            self.short.drift = sin(e) * e / 2
            self.short.sd = sin(e)
        else:
            self.short.drift = e * e / 2
            self.short.sd = e

    cdef int step(self, Block* block, vec* scratch) noexcept nogil:
        cdef int status = self.trajectory(block, scratch)
        if status or block.step % self.period != self.period - 1:
            return status
        cdef Block untallied = block[0]
        untallied.tally = NULL
        return self.short.apply(&untallied, NULL, scratch)

    cdef int trajectory(self, Block* block, vec* scratch) noexcept nogil:
        cdef Py_ssize_t leap, g, d = self.dim, groups = block.groups
        cdef vec* u = take(&scratch, groups * d)
        cdef vec* p = take(&scratch, groups * d)
        cdef vec* gradient = take(&scratch, groups * d)
        cdef vec* e = take(&scratch, groups)
        cdef vec* sine = take(&scratch, 2 * groups)
        cdef vec* cosine = take(&scratch, 2 * groups)
        cdef vec* value = take(&scratch, groups)
        cdef vec* log_ratio = take(&scratch, groups)
        cdef vec* kinetic = take(&scratch, groups)
        cdef mask* steep = <mask*>take(&scratch, groups)
        cdef mask accepted
        cdef Py_ssize_t leaps = self.leaps
        cdef bint couples = block.coupled and self.coupling is not None
        cdef int status

        if self.varies and block.step % 8 == 3:
            leaps *= 32 if block.step % 64 == 35 else 4
        cdef Leaps path = Leaps(leaps, self.rotates, TRIM if self.rotates and leaps > 2 else 0, e, sine, cosine)
        cdef double step_size = self.step_size * (leaps / (leaps - 2 * path.trim))
        cdef double jitter = NEARLY_NORMAL_JITTER if self.rotates and leaps <= FEW_LEAPS else JITTER
        for g in range(groups):
            if follows(block, g):
                copy(p + g * d, p + (g - 1) * d, d)
                e[g] = e[g - 1]
            else:
                normals(block.streams + g, p + g * d, d)
                e[g] = step_size * (1 - jitter + 2 * jitter * uniform(block.streams + g))
                # The rare small step frees a chain from a stiff tail.
                e[g] = where(less(uniform(block.streams + g), splat(0.05)), 0.25 * e[g], e[g])
                if flags(~equal(block.tally[g].log_step, splat(0))):
                    e[g] *= exp(block.tally[g].log_step)
                if self.walls is not None:  # Bounces are followed lane by lane, so padding lanes stay where they are.
                    e[g] = where(block.live[g], e[g], splat(0))
            if self.rotates:
                sincos(e[g], sine + 2 * g, cosine + 2 * g)
            if path.trim:
                sincos((1 - path.trim) * e[g], sine + 2 * g + 1, cosine + 2 * g + 1)
        if couples:
            self.coupling.couple(block, &path, p, scratch)
        for g in range(groups):
            log_ratio[g] = 0.5 * dot(p + g * d, p + g * d, d)
            block.tally[g].kinetic = log_ratio[g]
            steep[g] = words(0)
        copy(u, block.x, groups * d)
        self.kick(groups, kick_after(&path, 0), e, u, block.gradient, p, steep, log_ratio)
        for leap in range(leaps):
            self.drift(groups, &path, leap, u, p, scratch)
            status = evaluate(self.density, block, u, value if leap == leaps - 1 else NULL, gradient, scratch)
            if status:
                return status
            self.kick(groups, kick_after(&path, leap + 1), e, u, gradient, p, steep, log_ratio)
        if couples:
            self.coupling.merge(block, u, value, gradient)
        for g in range(groups):
            kinetic[g] = 0.5 * dot(p + g * d, p + g * d, d)
            log_ratio[g] += (block.value[g] - value[g]) - kinetic[g]
        if self.remainder is not None:
            status = self.remainder.test(block, u, value, log_ratio, scratch)
            if status:
                return status
        settle(block, d, log_ratio, u, value, gradient, scratch)
        for g in range(groups):
            accepted = equal(block.tally[g].rejections, splat(0))
            block.tally[g].kinetic = where(accepted, kinetic[g], block.tally[g].kinetic)
        return OK

    cdef void kick(self, Py_ssize_t groups, double share, const vec* e, const vec* u, const vec* gradient,
                   vec* p, mask* steep, vec* log_ratio) noexcept nogil:
        """Apply `share` of a leap's kick to p, except in lanes where the gradient is too steep.

        There p is reflected off the gradient, or at either end of the path left alone. A reflection keeps
        volume and is its own inverse, so the move stays exact. `steep` marks those lanes for the next call.
        Two such points in a row show a step that is too long rather than a wall, and the path is rejected.
        """
        cdef Py_ssize_t g, j, d = self.dim
        cdef mask was_steep
        cdef vec backward, solved = splat(-1 if self.rotates else 0)
        for g in range(groups):
            backward = -share * e[g]
            was_steep = steep[g]
            if self.reflects:
                steep[g] = too_steep(d, e[g], u + g * d, gradient + g * d)
            if flags(steep[g]):
                backward = where(steep[g], splat(0), backward)
                log_ratio[g] = where(steep[g] & was_steep, splat(-INFINITY), log_ratio[g])
                if share == 1:
                    reflect(steep[g], d, gradient + g * d, p + g * d)
            for j in range(g * d, g * d + d):
                p[j] = fma(backward, fma(solved, u[j], gradient[j]), p[j])

    cdef void drift(self, Py_ssize_t groups, const Leaps* path, Py_ssize_t leap, vec* u, vec* p,
                    vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, j, d = self.dim
        cdef vec s, c
        if self.walls is not None:
            self.walls.drift(groups, u, p, path.step, scratch)
            return
        for g in range(groups):
            if self.rotates:
                s = path.sine[angle_of(path, leap, g)]
                c = path.cosine[angle_of(path, leap, g)]
                for j in range(g * d, g * d + d):
                    u[j], p[j] = fma(p[j], s, u[j] * c), fma(-u[j], s, p[j] * c)
            else:
                s = path.step[g]
                for j in range(g * d, g * d + d):
                    u[j] = fma(s, p[j], u[j])


cdef inline mask too_steep(Py_ssize_t dim, vec e, const vec* u, const vec* gradient) noexcept nogil:
    """The lanes in which e |gradient| is far more than any stable leap meets at this distance from the centre."""
    cdef vec excess = e * e * dot(gradient, gradient, dim) - STEEP * dim
    if not flags(less(splat(0), excess)):
        return words(0)
    return less(STEEP * dot(u, u, dim), excess)


cdef void reflect(mask lanes, Py_ssize_t dim, const vec* normal, vec* p) noexcept nogil:
    cdef vec part, size = splat(0), along = splat(0), length = splat(0)
    cdef Py_ssize_t j
    for j in range(dim):  # the normal is scaled down first, since its square may overflow
        size += magnitude(normal[j])
    for j in range(dim):
        part = normal[j] / size
        along = fma(part, p[j], along)
        length = fma(part, part, length)
    along = -2 * along / (length * size)
    for j in range(dim):
        p[j] = where(lanes, fma(along, normal[j], p[j]), p[j])
