"""A tangent plane for a potential whose kinks or walls act through a matrix."""
from libc.math cimport INFINITY

from fastprox._engine.kernel cimport Block, evaluate
from fastprox._native.density cimport Density, Terms
from fastprox._native.memory cimport take
from fastprox._native.simd.lanes cimport (
    LANES, at_most, clip, copy, copy_where, equal, finite, flags, fma, keep, larger, less, mask, smaller, splat, vec,
    where
)
from fastprox._native.watch cimport OK, STOPPED, spend
from fastprox.samplers.moves._restricted cimport Restriction, shrink
from fastprox.samplers.oracles._tangent cimport Backward, Plane, Tangent, take_plane

# These limits only set the cost of a draw, since any point and any multipliers give a valid plane.
cdef enum:
    ROUNDS = 60  # the tangent point moves at most this many times
    PASSES = 200  # each round makes at most this many passes over the rows

cdef double SETTLED = 1e-3  # the squared distance, in proposal sds, that a last pass may move the centre
cdef double SHORT_OF_WALL = 0.95


cdef struct Dual:  # the dual problem's state for one group of lanes
    vec* multipliers
    vec* free  # the proposal's centre before the coordinates' own terms apply
    vec* centre


cdef inline void place(const Dual* dual, const Restriction* restriction, Py_ssize_t j, vec free,
                       vec variance) noexcept nogil:
    dual.free[j] = free
    dual.centre[j] = shrink(restriction, j, free, variance) if restriction else free


cdef class DualTangent(Tangent):
    """The smooth part's tangent at a feasible point z, plus a linear lower bound on each row's term.

    For a row r, l1 |r| >= m r if |m| <= l1, and a wall's infinite potential is at least m (r - upper) for
    m > 0 and m (r - lower) for m < 0. Dual coordinate ascent picks multipliers m that put the proposal's
    centre near the minimum of F. z starts at the chain's last point and moves towards that centre.

    `density` is all of V but its coordinate terms, and `smooth` is V without the rows too. `matrix` is CSR, and
    each of `rows` has either a kink or walls.
    """

    cdef Density smooth
    cdef Terms rows
    cdef const double* entries
    cdef const Py_ssize_t* columns
    cdef const Py_ssize_t* starts
    cdef const double* offset
    cdef const double* squares

    def __init__(self, Density density, Density smooth, double convexity, double smoothness, matrix, offset,
                 Terms rows):
        Tangent.__init__(self, density, convexity, smoothness, 1)
        self.smooth = smooth
        self.rows = rows
        self.entries = self.hold(matrix.data, matrix.nnz)
        self.columns = self.hold_indices(matrix.indices, matrix.nnz)
        self.starts = self.hold_indices(matrix.indptr, rows.dim + 1)
        self.offset = self.hold(offset, rows.dim)
        self.squares = self.hold(matrix.power(2).sum(axis=1).clip(1e-300), rows.dim)
        self.cost += 0.5 * (matrix.nnz + 4 * rows.dim)
        self.uses(smooth, 4 * self.dim + rows.dim + 3, 1)

    cdef int find(self, Block* block, const Backward* problem, Plane* plane, mask* deferred,
                  vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, j, d = self.dim, groups = block.groups
        cdef Plane trial = take_plane(&scratch, groups, d)
        cdef vec* duals = take(&scratch, groups * (2 * d + self.rows.dim))
        cdef vec* share = take(&scratch, groups)
        cdef mask* unsettled = <mask*>take(&scratch, groups)
        cdef unsigned pending = 1
        cdef int turn = 0
        cdef Dual dual
        cdef Block searching = block[0]  # so that only the lanes which still need it count an evaluation
        searching.live = unsettled
        copy(plane.z, block.x, groups * d)
        cdef int status = evaluate(self.smooth, block, plane.z, plane.value, plane.gradient, scratch)
        for g in range(groups):
            share[g] = splat(1)
            unsettled[g] = block.live[g]
        while pending and not status:
            for g in range(groups):
                dual = self.dual_of(duals, g)
                if self.ascend(block, problem, plane, g, &dual, unsettled[g], turn == 0):
                    return STOPPED
            turn += 1
            if self.alpha == self.beta or turn == ROUNDS:  # in the first case the plane is exact wherever z is
                break
            for g in range(groups):
                dual = self.dual_of(duals, g)
                share[g] = smaller(SHORT_OF_WALL * self.room(plane.z + g * d, dual.centre), share[g])
                for j in range(d):
                    trial.z[g * d + j] = fma(share[g], dual.centre[j] - plane.z[g * d + j], plane.z[g * d + j])
            status = evaluate(self.smooth, &searching, trial.z, trial.value, trial.gradient, scratch)
            pending = 0
            for g in range(groups):
                unsettled[g] &= ~self.judge(problem, plane, &trial, g, unsettled[g], share + g)
                pending |= flags(unsettled[g])
        for g in range(0 if status else groups):
            self.add_rows(self.dual_of(duals, g).multipliers, plane, g)
        return status

    cdef inline Dual dual_of(self, vec* duals, Py_ssize_t g) noexcept nogil:
        cdef vec* first = duals + g * (2 * self.dim + self.rows.dim)
        return Dual(first + 2 * self.dim, first, first + self.dim)

    cdef inline vec height(self, Py_ssize_t row, const vec* x) noexcept nogil:
        cdef vec total = splat(0)
        cdef Py_ssize_t at
        for at in range(self.starts[row], self.starts[row + 1]):
            total = fma(splat(self.entries[at]), x[self.columns[at]], total)
        return total + self.offset[row]

    cdef inline void push(self, const Backward* problem, const Dual* dual, Py_ssize_t row, vec change) noexcept nogil:
        """Move the centre for this change in a row's multiplier."""
        cdef vec variance = splat(1 / (self.alpha + 1 / problem.h)), move = -variance * change
        cdef Py_ssize_t at, j
        if not flags(~equal(change, splat(0))):
            return
        for at in range(self.starts[row], self.starts[row + 1]):
            j = self.columns[at]
            place(dual, problem.restriction, j, fma(move, splat(self.entries[at]), dual.free[j]), variance)

    cdef int ascend(self, Block* block, const Backward* problem, const Plane* plane, Py_ssize_t g, const Dual* dual,
                    mask active, bint afresh) noexcept nogil:
        """Improve the multipliers of the `active` lanes, for the present plane."""
        cdef Py_ssize_t i, j, d = self.dim
        cdef double pull = 1 / problem.h, variance = 1 / (self.alpha + pull), bend
        cdef const vec* z = plane.z + g * d
        cdef vec slope, aim, new, change, moved
        for j in range(d):
            slope = fma(splat(pull), z[j] - problem.y[g * d + j], plane.gradient[g * d + j])
            place(dual, problem.restriction, j, z[j] - variance * slope, splat(variance))
        for i in range(self.rows.dim):
            if afresh:
                dual.multipliers[i] = splat(0)
            self.push(problem, dual, i, dual.multipliers[i])
        for _ in range(PASSES):
            if not flags(active):
                break
            if spend(block.watch, self.cost * LANES):
                return STOPPED
            moved = splat(0)
            for i in range(self.rows.dim):
                bend = variance * self.squares[i]
                aim = fma(dual.multipliers[i], splat(bend), self.height(i, dual.centre))
                if self.rows.l1[i] > 0:
                    new = clip(aim * (1 / bend), -self.rows.l1[i], self.rows.l1[i])
                else:
                    new = (aim - clip(aim, self.rows.lower[i], self.rows.upper[i])) * (1 / bend)
                new = where(active & finite(new), new, dual.multipliers[i])
                change = new - dual.multipliers[i]
                dual.multipliers[i] = new
                moved = fma(change * bend, change, moved)
                self.push(problem, dual, i, change)
            active &= less(splat(SETTLED), moved)
        return OK

    cdef vec room(self, const vec* z, const vec* centre) noexcept nogil:
        """The share of the way from z to the centre that lies before the first wall."""
        cdef vec start, speed, least = splat(INFINITY)
        cdef Py_ssize_t i
        for i in range(self.rows.dim):
            if self.rows.l1[i] == 0:
                start = self.height(i, z)
                speed = self.height(i, centre) - start
                start = where(less(speed, splat(0)), self.rows.lower[i] - start, self.rows.upper[i] - start)
                least = smaller(where(equal(speed, splat(0)), least, start / speed), least)
        return larger(least, splat(0))

    cdef mask judge(self, const Backward* problem, const Plane* plane, const Plane* trial, Py_ssize_t g, mask active,
                    vec* share) noexcept nogil:
        """Return the lanes whose plane holds well enough at the centre. Others move to a trial that lowers F."""
        cdef Py_ssize_t j, d = self.dim
        cdef vec move, length = splat(0), check = splat(0), gap = trial.value[g] - plane.value[g], s = share[0]
        for j in range(g * d, g * d + d):
            move = trial.z[j] - plane.z[j]
            length = fma(move, move, length)
            gap = fma(-move, plane.gradient[j], gap)
            check = fma(trial.gradient[j], splat(0), check)
        gap += check - (0.5 * self.alpha) * length  # NaN if the trial's gradient is not finite
        cdef mask settled = at_most(gap, self.tolerance * s * s)
        cdef mask better = active & ~settled & less(gap * s, (self.alpha + 1 / problem.h) * length * (1 - 0.5 * s))
        copy_where(better, plane.z + g * d, trial.z + g * d, d)
        copy_where(better, plane.gradient + g * d, trial.gradient + g * d, d)
        copy_where(better, plane.value + g, trial.value + g, 1)
        share[0] = where(better, smaller(2 * s, splat(1)), 0.25 * s)
        return settled

    cdef void add_rows(self, const vec* multipliers, const Plane* plane, Py_ssize_t g) noexcept nogil:
        """Add each row's lower bound to the plane."""
        cdef Py_ssize_t i, at, d = self.dim
        cdef vec* gradient = plane.gradient + g * d
        cdef vec m, wall = splat(0)
        for i in range(self.rows.dim):
            m = multipliers[i]
            if not flags(~equal(m, splat(0))):
                continue
            wall = where(less(m, splat(0)), splat(self.rows.lower[i]), splat(self.rows.upper[i]))
            plane.value[g] = fma(m, self.height(i, plane.z + g * d) - keep(finite(wall), wall), plane.value[g])
            for at in range(self.starts[i], self.starts[i + 1]):
                gradient[self.columns[at]] = fma(m, splat(self.entries[at]), gradient[self.columns[at]])
