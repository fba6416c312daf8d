"""The exact restricted Gaussian oracle, by rejection (Chen, Chewi, Salim and Wibisono, 2022)."""
from libc.math cimport INFINITY, sqrt

import numpy as np

from fastprox._native.memory cimport load_lane, store_lane, table_of, take
from fastprox._native.streams cimport STREAM_ROWS
from fastprox._native.watch cimport HOPELESS, NOT_A_NUMBER, NOT_CONVEX, OK, STOPPED, keep_error
from fastprox._engine.kernel cimport evaluate, shared_log_uniforms
from fastprox.samplers.moves._proposal cimport propose
from fastprox.samplers.moves._restricted cimport Restriction, restriction_of
from fastprox.samplers.oracles._subset cimport SUBSET_ROWS, Subset, end_round, gather, part_of, scatter, select
from fastprox.samplers.oracles._tangent cimport take_plane
from fastprox._native.simd.lanes cimport (
    LANES, at_most, count, equal, finite, flags, fma, has, keep, less, magnitude, mask, splat, words
)
from fastprox._native.simd.unaligned cimport largest_lane

cdef enum:
    DEFERRAL = 3  # trials that may fail before a plane is refined, which costs about as many
    HAND_OVER = 256  # the alternative oracle takes over after this many trials, which cost about one of its draws
    PART = 128  # registers of each array that proposals are made from at once; four such arrays fill 32 kB


cdef class Rejection(Oracle):
    """Propose from the Gaussian that V's tangent plane at z gives, and accept with exp(-gap).

    The plane, plus alpha |x - z|^2 / 2, lies below a convex V, so any z gives an exact draw; z only
    sets the cost. A negative gap disproves that premise and is an error, never clipped.

    `alternative(y, z, seed)` is another exact oracle, for one point at a time, which returns None if it fails.
    It serves chains that have been rejected many times. Trials are independent, so changing over is exact.
    """

    def __init__(self, Tangent tangent, Terms terms, double step_size, alternative=None):
        self.alternative = alternative
        self.tangent = tangent
        self.density = tangent.density
        self.terms = terms
        self.dim = tangent.dim
        self.h = step_size
        self.cost = (4 if terms is None else 60) * self.dim
        cdef Py_ssize_t kept = 3 * self.dim + 5 + SUBSET_ROWS  # the rows that `sample` takes for itself
        self.scratch = kept + 3 * self.dim + 3
        self.uses(tangent, 2 * self.dim + 3, 1)
        self.uses(self.density, kept + 3, 2)
        self.patience = min(max(5e7 / self.cost, 1e3), 1e6)  # trials per draw

    cdef int draw(self, Block* block, const vec* y, vec* scratch) noexcept nogil:
        cdef Restriction storage
        cdef Backward problem = Backward(y, self.h, restriction_of(&storage, self.terms, 0))
        return self.sample(block, &problem, scratch)

    cdef int sample(self, Block* block, const Backward* problem, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, d = self.dim, groups = block.groups
        cdef Plane plane = take_plane(&scratch, groups, d)
        cdef mask* waiting = <mask*>take(&scratch, groups)
        cdef mask* deferred = <mask*>take(&scratch, groups)
        cdef vec* spare = scratch  # between rounds, the rest is free
        cdef vec* packed_x = take(&scratch, groups * d)
        cdef vec* rises = take(&scratch, groups)
        cdef mask* accepted = <mask*>take(&scratch, groups)
        cdef vec* selection = take(&scratch, groups * SUBSET_ROWS)
        cdef vec* x
        cdef Subset subset
        cdef bint is_full = True
        cdef double rounds = 0, fewest = 20 if self.alternative is None else HAND_OVER
        cdef long long accepts, fruitless_since

        for g in range(groups):
            waiting[g] = block.live[g]
            deferred[g] = words(0)
            is_full &= count(waiting[g]) == LANES
        cdef int status = self.tangent.find(block, problem, &plane, deferred, spare)
        fruitless_since = block.watch.trials
        while not status and select(&subset, block, waiting, selection):
            # While every lane is waiting, the proposals go straight to where the accepted ones belong.
            x = block.x if is_full and rounds == 0 else packed_x
            accepts = block.watch.accepts
            self.draw_proposals(&subset, problem, &plane, x, rises, scratch)
            status = self.judge(&subset, &plane, x, rises, accepted, scratch)
            if status:
                return status
            if x != block.x:
                scatter(&subset, accepted, x, d, block.x)
            end_round(&subset, accepted, block, waiting)
            rounds += 1
            if block.watch.accepts > accepts:
                fruitless_since = block.watch.trials
            if rounds == DEFERRAL:
                for g in range(groups):
                    deferred[g] &= waiting[g]
                status = self.tangent.refine(block, problem, &plane, deferred, spare)
            elif rounds == HAND_OVER and self.alternative is not None:
                status = self.hand_over(block, problem.y, plane.z, waiting, spare)
                fruitless_since = block.watch.trials
            elif rounds >= self.patience or (
                    rounds >= fewest and block.watch.trials - fruitless_since >= 10 * self.patience):
                block.watch.detail = rounds
                return HOPELESS
        return status

    cdef void draw_proposals(self, const Subset* subset, const Backward* problem, const Plane* plane, vec* x,
                             vec* rises, vec* scratch) noexcept nogil:
        """Draw x from each lane's Gaussian, and find how far the plane rises from z to x.

        A few groups go through all of it at a time, so that what they need stays in the first cache.
        """
        cdef Py_ssize_t g, j, first = 0, d = self.dim
        cdef Py_ssize_t span = min(max(2 if subset.block.coupled else 1, PART // d // 2 * 2), subset.block.groups)
        cdef double alpha = self.tangent.alpha, pull = 1 / problem.h, variance = 1 / (alpha + pull)
        cdef vec* packed_z = take(&scratch, span * d)
        cdef vec* packed_gradient = take(&scratch, span * d)
        cdef vec* own_base = take(&scratch, span * d)
        cdef const vec* y
        cdef const vec* z
        cdef const vec* base
        cdef const vec* gradient
        cdef Subset part
        while first < subset.block.groups:
            part = part_of(subset, first, span)
            z = base = gather(&part, plane.z, d, packed_z)
            gradient = gather(&part, plane.gradient, d, packed_gradient)
            if plane.z != problem.y:  # a lane that is still at y gets the same bits either way
                y = gather(&part, problem.y, d, own_base)
                for j in range(part.block.groups * d):
                    own_base[j] = fma(splat(variance * pull), y[j] - z[j], z[j])
                base = own_base
            propose(&part.block, d, base, gradient, variance, sqrt(variance), problem.restriction, x + first * d,
                    rises + first, own_base)
            for g in range(part.block.groups):
                rises[first + g] = rise(d, x + (first + g) * d, z + g * d, gradient + g * d, alpha)
            first += span

    cdef int judge(self, const Subset* subset, const Plane* plane, const vec* x, const vec* rises, mask* accepted,
                   vec* scratch) noexcept nogil:
        """Accept each proposal with probability exp(-gap), once the gap is known to be sound."""
        cdef Py_ssize_t g, d = self.dim
        cdef Block* block = <Block*>&subset.block
        cdef vec* value = take(&scratch, block.groups)
        cdef vec* log_u = take(&scratch, block.groups)
        cdef const vec* level = gather(subset, plane.value, 1, take(&scratch, block.groups))
        cdef vec gap
        cdef mask trying, wrong
        cdef Subset part
        shared_log_uniforms(block, log_u)
        cdef int status = evaluate(self.density, block, x, value, NULL, scratch)
        if status:
            return status
        for g in range(block.groups):
            trying = subset.wanted[g]
            block.watch.trials += count(trying)
            gap = value[g] - level[g] - rises[g]
            if flags(trying & ~(equal(gap, gap) & finite(level[g]) & less(splat(-INFINITY), value[g]))):
                return NOT_A_NUMBER
            wrong = trying & less(gap, -1e-9 * (1 + magnitude(value[g]) + magnitude(level[g])))
            if flags(wrong):
                part = part_of(subset, g, 1)
                wrong &= less(gap, -resolution(d, x + g * d, gather(&part, plane.gradient, d, scratch)))
            if flags(wrong):
                block.watch.detail = -largest_lane(keep(wrong, -gap))
                return NOT_CONVEX
            accepted[g] = trying & at_most(log_u[g], -gap)
            block.watch.accepts += count(accepted[g])
        return OK

    cdef int hand_over(self, Block* block, const vec* y, const vec* z, mask* waiting, vec* scratch) noexcept nogil:
        """Seed the alternative from each waiting lane's own stream. A coupled pair shares its seed."""
        cdef Py_ssize_t slot
        cdef vec* seeds = take(&scratch, block.groups)
        cdef vec* packed_seeds = take(&scratch, block.groups)
        cdef Subset subset
        if not select(&subset, block, waiting, scratch):
            return OK
        shared_log_uniforms(&subset.block, packed_seeds)
        scatter(&subset, subset.block.live, packed_seeds, 1, seeds)
        scatter(&subset, subset.block.live, <const vec*>subset.block.streams, STREAM_ROWS, <vec*>block.streams)
        for slot in range(block.groups * LANES):
            if block.watch.stop[0]:
                return STOPPED
            if has(waiting, slot):
                with gil:
                    try:
                        if self.draw_lane(block, slot, y, z, (<uint64_t*>seeds)[slot]):
                            (<uint64_t*>waiting)[slot] = 0
                    except BaseException as error:
                        return keep_error(block.watch, error)
        return OK

    cdef int draw_lane(self, Block* block, Py_ssize_t slot, const vec* y, const vec* z, uint64_t seed) except -1:
        points = np.empty((2, self.dim))
        store_lane(y, slot, table_of(points), 0)
        store_lane(z, slot, table_of(points), 1)
        x = self.alternative(points[0], points[1], seed)
        if x is None:
            return 0
        load_lane(block.x, slot, table_of(np.atleast_2d(x)), 0)
        block.watch.trials += 1
        block.watch.accepts += 1
        return 1


cdef inline vec rise(Py_ssize_t dim, const vec* x, const vec* z, const vec* gradient, double alpha) noexcept nogil:
    """gradient . (x - z) + alpha |x - z|^2 / 2, in four running sums that hide each other's latency."""
    cdef vec bend = splat(0.5 * alpha), a = splat(0), b = splat(0), c = splat(0), d = splat(0)
    cdef Py_ssize_t j
    for j in range(0, dim - 3, 4):
        a = add_rise(x[j] - z[j], gradient[j], bend, a)
        b = add_rise(x[j + 1] - z[j + 1], gradient[j + 1], bend, b)
        c = add_rise(x[j + 2] - z[j + 2], gradient[j + 2], bend, c)
        d = add_rise(x[j + 3] - z[j + 3], gradient[j + 3], bend, d)
    for j in range(dim - dim % 4, dim):
        a = add_rise(x[j] - z[j], gradient[j], bend, a)
    return (a + b) + (c + d)


cdef inline vec add_rise(vec move, vec slope, vec bend, vec total) noexcept nogil:
    return fma(fma(bend, move, slope), move, total)


cdef vec resolution(Py_ssize_t dim, const vec* x, const vec* gradient) noexcept nogil:
    """How far V moves with the last few bits of x, which far from the origin exceeds V's own rounding."""
    cdef vec total = splat(0)
    cdef Py_ssize_t j
    for j in range(dim):
        total += magnitude(x[j] * gradient[j])
    return 4e-15 * total
