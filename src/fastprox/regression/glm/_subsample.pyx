"""The factorised Metropolis test of Cornish and others (2019), which reads a few random rows of a tall regression."""
from libc.math cimport fabs
from libc.stdint cimport uint64_t

import numpy as np

from fastprox._native import failures

from fastprox._native.density cimport Density
from fastprox._native.linear cimport Linear
from fastprox._native.memory cimport take
from fastprox._native.streams cimport Stream, log_uniform, side_stream, uniform
from fastprox._native.watch cimport OK, spend
from fastprox._engine.kernel cimport Block, evaluate, follows
from fastprox._native.simd.lanes cimport (
    LANES, at_most, dot, finite, flags, fma, has, keep, less, magnitude, mask, root, splat, vec, where
)
from fastprox._native.simd.unaligned cimport load_pairs
from fastprox._form._link cimport Link
from fastprox._form._remainder cimport Remainder


cdef extern from "matrix.h" nogil:
    void prefetch "fp_prefetch"(const double* address)

cdef enum:
    BATCH = 8  # visits per chain whose rows are fetched together

cdef double REFUSED = -800  # a log ratio whose exponential is zero, but which does not count as a divergence
cdef double ROUNDING = 1e-12  # a bound may be exceeded by this share of a row's terms, far above their rounding
cdef int BROKEN_BOUND = failures.BROKEN_BOUND


cdef class TaylorRemainder(Remainder):
    """What V has beyond a `TaylorExpansion`'s stand-in S: a sum over rows of Taylor remainders r_i.

    A move that is reversible for S becomes so for V if each row also accepts it, independently, with
    probability min(1, exp(r_i(old) - r_i(new))). `exact` is V, and `whiten` leads to the expansion's
    coordinates v, both from the chain's own.
    """

    cdef Density exact
    cdef Linear whiten, unwhiten
    cdef Link link
    cdef Py_ssize_t rows
    cdef double radius
    cdef const double* matrix
    cdef const double* eta
    cdef const double* slope
    cdef const double* curvature
    cdef const double* norm
    cdef const double* cumulative

    def __init__(self, expansion, Density exact, Linear whiten):
        self.exact = exact
        self.whiten = whiten
        self.link = expansion.likelihood.link()
        self.dim = exact.dim
        self.rows = self.link.rows
        self.radius = expansion.radius
        self.unwhiten = expansion.map.matrix.compile(np.zeros(self.dim))
        self.matrix = self.hold(expansion.X, self.rows * self.dim)
        self.eta = self.hold(expansion.likelihood.offset, self.rows)
        self.slope = self.hold(expansion.slope, self.rows)
        self.curvature = self.hold(expansion.curvature, self.rows)
        self.norm = self.hold(expansion.norm, self.rows)
        self.cumulative = self.hold(expansion.cumulative, self.rows + 1)
        self.cost = expansion.reading_work
        self.scratch = 3 * self.dim + 3 * BATCH + 16
        self.uses(whiten, 3 * self.dim + 8, 2)
        self.uses(self.unwhiten, 3 * self.dim + 8, 2)
        self.uses(exact, 3 * self.dim + 8, 0)

    cdef int test(self, Block* block, const vec* proposal, const vec* value, vec* log_ratio,
                  vec* scratch) noexcept nogil:
        """Decide the moves to `proposal`, where S is `value`, and make their `log_ratio` for S certain either way.

        The test for S comes first, so that a move which fails it reads no row.
        """
        cdef Py_ssize_t g, d = self.dim, groups = block.groups
        cdef vec* v = take(&scratch, groups * d)
        cdef vec* old = take(&scratch, groups * d)
        cdef vec* new = take(&scratch, groups * d)
        cdef vec* lengths = take(&scratch, groups)
        cdef vec* exact = take(&scratch, 2)
        cdef mask* far = <mask*>take(&scratch, 1)
        cdef Block one_group = block[0]
        cdef Stream stream
        cdef mask passed, near
        cdef vec level, before, after
        cdef int status
        cdef double excess = 0

        self.whiten.forward(groups, block.x, v, scratch)
        self.unwhiten.forward(groups, v, old, scratch)
        for g in range(groups):
            lengths[g] = root(dot(v + g * d, v + g * d, d))
        self.whiten.forward(groups, proposal, v, scratch)
        self.unwhiten.forward(groups, v, new, scratch)
        one_group.groups = 1
        one_group.live = far
        for g in range(groups):
            before = lengths[g]
            after = root(dot(v + g * d, v + g * d, d))
            # How many numbers this uses depends on the other lanes, so they do not come from the chain's own stream.
            stream = side_stream(block.streams + g - follows(block, g))
            passed = block.live[g] & finite(value[g]) & at_most(log_uniform(&stream), log_ratio[g])
            level = log_uniform(&stream)
            near = at_most(before, splat(self.radius)) & at_most(after, splat(self.radius))
            far[0] = passed & ~near
            passed = self.passes_subsample(&stream, passed & near, before * before * before + after * after * after,
                                           old + g * d, new + g * d, &excess, scratch)
            if excess:
                block.watch.detail = excess
                return BROKEN_BOUND
            status = spend(block.watch, self.cost * LANES)
            if flags(far[0]) and not status:
                status = (evaluate(self.exact, &one_group, block.x + g * d, exact, NULL, scratch)
                          or evaluate(self.exact, &one_group, proposal + g * d, exact + 1, NULL, scratch))
                passed |= far[0] & at_most(level, (exact[0] - exact[1]) - (block.value[g] - value[g]))
            if status:
                return status
            log_ratio[g] = where(passed, splat(0), where(less(splat(REFUSED), log_ratio[g]), splat(REFUSED),
                                                         log_ratio[g]))
        return OK

    cdef mask passes_subsample(self, Stream* stream, mask lanes, vec cubes, const vec* old, const vec* new,
                               double* excess, vec* scratch) noexcept nogil:
        """Those of the `lanes` whose move no row rejects. `old` and `new` are x less the centre of the expansion.

        Row i is visited a Poisson number of times, with mean c_i `cubes`, which bounds its rise r_i(new) - r_i(old).
        Each visit rejects with the chance that is the rise's share of that bound.
        """
        cdef Py_ssize_t rows[BATCH * LANES]
        cdef mask* active = <mask*>take(&scratch, BATCH)
        cdef vec* levels = take(&scratch, BATCH)
        cdef vec* shares = take(&scratch, BATCH)
        cdef double total = self.cumulative[self.rows]
        cdef vec time_left = total * cubes
        cdef Py_ssize_t k, visits = BATCH
        while visits == BATCH:
            visits = 0
            while visits < BATCH:
                time_left += log_uniform(stream)
                active[visits] = lanes & less(splat(0), time_left)
                if not flags(active[visits]):
                    break
                levels[visits] = keep(active[visits], total * uniform(stream))
                shares[visits] = cubes * uniform(stream)
                visits += 1
            self.find_rows(visits * LANES, <double*>levels, rows)
            for k in range(visits):
                lanes &= ~self.rejects(rows + k * LANES, lanes & active[k], shares[k], old, new, excess, scratch)
        return lanes

    cdef mask rejects(self, const Py_ssize_t* rows, mask lanes, vec share, const vec* old, const vec* new,
                      double* excess, vec* scratch) noexcept nogil:
        """Those of the `lanes` in which their row's rise exceeds c_i `share`."""
        cdef const double* sources[LANES]
        cdef double* norms = <double*>scratch
        cdef double* shares = <double*>(scratch + 1)
        cdef vec* shifts = scratch + 2
        cdef mask* found = <mask*>(scratch + 4)
        cdef Py_ssize_t lane, row
        cdef double rise
        for lane in range(LANES):
            sources[lane] = self.matrix + rows[lane] * self.dim
            norms[lane] = self.norm[rows[lane]]
        scratch[1] = share
        multiply_own_rows(sources, self.dim, old, new, shifts)
        # A move seldom points along a row, so its shifts alone clear most visits, without the link.
        found[0] = lanes & less(share * cubed(scratch[0]), cubed(shifts[0]) + cubed(shifts[1]))
        for lane in range(LANES):
            if has(found, lane):
                row = rows[lane]
                rise = self.rise(row, (<double*>shifts)[lane], (<double*>(shifts + 1))[lane], excess)
                if rise <= (self.cumulative[row + 1] - self.cumulative[row]) * shares[lane]:
                    (<uint64_t*>found)[lane] = 0
        return found[0]

    cdef void find_rows(self, Py_ssize_t count, const double* levels, Py_ssize_t* rows) noexcept nogil:
        """The last row whose `cumulative` is at most each level. Searched in step, their cache misses overlap."""
        cdef Py_ssize_t k, line, half, length = self.rows
        for k in range(count):
            rows[k] = 0
        while length > 1:
            half = length // 2
            for k in range(count):
                rows[k] += half * (self.cumulative[rows[k] + half] <= levels[k])
            length -= half
        for k in range(count):
            prefetch(self.norm + rows[k])
            for line in range((self.dim + 14) // 8):
                prefetch(self.matrix + rows[k] * self.dim + min(8 * line, self.dim - 1))

    cdef double rise(self, Py_ssize_t row, double old, double new, double* excess) noexcept nogil:
        """r(new) - r(old), for two shifts of the row's linear predictor.

        The test is exact only if the row's bound holds. If it does not, `excess` is set to how many times over it is.
        """
        cdef vec eta, before = splat(0), after = splat(0)
        eta = splat(self.eta[row] + old)
        self.link.apply(row, 1, -1, &eta, &before, False)
        eta = splat(self.eta[row] + new)
        self.link.apply(row, 1, -1, &eta, &after, False)
        cdef double first = (<double*>&before)[0], second = (<double*>&after)[0]
        cdef double rise = second - first - (new - old) * (self.slope[row] + 0.5 * self.curvature[row] * (new + old))
        cdef double cubes = (fabs(old) ** 3 + fabs(new) ** 3) / self.norm[row] ** 3
        cdef double bound = (self.cumulative[row + 1] - self.cumulative[row]) * cubes
        cdef double size = fabs(first) + fabs(second) + self.curvature[row] + fabs(self.slope[row] * self.eta[row])
        if fabs(rise) > bound + ROUNDING * (size + self.cumulative[row + 1] * cubes):
            excess[0] = fabs(rise) / bound
        return rise


cdef inline vec cubed(vec x) noexcept nogil:
    return magnitude(x) * x * x


cdef inline void multiply_own_rows(const double** rows, Py_ssize_t dim, const vec* one, const vec* two,
                                   vec* out) noexcept nogil:
    """Each lane's own row, times its `one` and its `two`."""
    cdef vec even, odd, first = splat(0), second = splat(0)
    cdef Py_ssize_t lane, pair, j
    for pair in range(dim // 2):
        j = 2 * pair
        load_pairs(rows, j, &even, &odd)
        first += fma(even, one[j], odd * one[j + 1])
        second += fma(even, two[j], odd * two[j + 1])
    if dim % 2:
        for lane in range(LANES):
            (<double*>out)[lane] = rows[lane][dim - 1]
        first = fma(out[0], one[dim - 1], first)
        second = fma(out[0], two[dim - 1], second)
    out[0], out[1] = first, second
