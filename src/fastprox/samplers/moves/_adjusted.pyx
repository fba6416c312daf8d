"""The Metropolis-Hastings step that MALA, the Hamiltonian move and two oracles share."""
from libc.math cimport INFINITY

from fastprox._native.memory cimport take
from fastprox._engine.kernel cimport Tally, evaluate, shared_log_uniforms
from fastprox.samplers.moves._proposal cimport propose
from fastprox.samplers.moves._restricted cimport Restriction, restriction_of, restricted_log_mass
from fastprox._native.simd.functions cimport exp
from fastprox._native.simd.lanes cimport (
    at_most, copy_where, count, equal, finite, fma, keep as masked, larger, mask, smaller, splat
)

cdef double DIVERGENT = -1000  # a lower log acceptance ratio is a divergence, as it is in Stan


cdef void settle(Block* block, Py_ssize_t dim, const vec* log_ratio, const vec* x, const vec* value,
                 const vec* gradient, vec* scratch) noexcept nogil:
    """Move each chain to its proposal with probability exp(log_ratio). NaN is a rejection."""
    cdef Py_ssize_t g
    cdef Tally* tally
    cdef mask valid, accept
    shared_log_uniforms(block, scratch)
    for g in range(block.groups):
        valid = finite(value[g]) & equal(log_ratio[g], log_ratio[g])
        accept = valid & at_most(scratch[g], log_ratio[g])
        block.watch.invalid += count(block.live[g] & ~valid & ~equal(value[g], splat(INFINITY)))
        copy_where(accept, block.x + g * dim, x + g * dim, dim)
        copy_where(accept, block.gradient + g * dim, gradient + g * dim, dim)
        copy_where(accept, block.value + g, value + g, 1)
        if block.tally:
            tally = block.tally + g
            tally.latest = masked(valid, exp(smaller(splat(0), log_ratio[g])))
            tally.accepted += tally.latest
            tally.tested += 1
            tally.lost += masked(~valid, splat(1))
            tally.divergences += masked(~at_most(splat(DIVERGENT), log_ratio[g]), splat(1))
            tally.rejections = masked(~accept, tally.rejections + 1)
            tally.longest = larger(tally.longest, tally.rejections)


cdef struct End:  # of a move; a proposal from x has the mean base - drift gradient
    const vec* x
    const vec* base
    const vec* gradient


cdef inline vec mean_from(End end, double drift, Py_ssize_t j) noexcept nogil:
    return fma(splat(-drift), end.gradient[j], end.base[j])


cdef inline vec add_asymmetry(End start, End end, double drift, Py_ssize_t j, vec total) noexcept nogil:
    cdef vec there = end.x[j] - mean_from(start, drift, j), home = start.x[j] - mean_from(end, drift, j)
    return fma(there - home, there + home, total)


cdef inline vec asymmetry(End start, End end, double drift, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    """The squared noise of the move less that of the move back, in two sums that hide each other's latency."""
    cdef vec even = splat(0), odd = splat(0)
    cdef Py_ssize_t j
    for j in range(first, last - 1, 2):
        even = add_asymmetry(start, end, drift, j, even)
        odd = add_asymmetry(start, end, drift, j + 1, odd)
    if (last - first) % 2:
        even = add_asymmetry(start, end, drift, last - 1, even)
    return even + odd


cdef class Move(Compiled):
    """A gradient proposal, made exact for F = V + pull |x - y|^2 / 2.

    The proposal is normal with mean `keep` x - `drift` grad F(x) and standard deviation `sd`. With
    `terms`, it is restricted to the box and carries the l1 term, which then cancels.
    """

    def __init__(self, Density density, Terms terms, *, double drift, double sd, double pull=0):
        self.density = density
        self.terms = terms
        self.dim = density.dim
        self.keep = 1
        self.drift = drift
        self.sd = sd
        self.pull = pull
        self.cost = (2 if terms is None else 60) * self.dim
        self.uses(density, 4 * self.dim + 4, 1)

    cdef const vec* base(self, Py_ssize_t size, const vec* x, const vec* y, vec* buffer) noexcept nogil:
        """The mean of a proposal from x, without the step along V's gradient: in `buffer`, or else x itself."""
        cdef vec kept = splat(self.keep), rate = splat(self.drift * self.pull)
        cdef Py_ssize_t j
        if y != NULL:
            for j in range(size):
                buffer[j] = fma(rate, y[j] - x[j], kept * x[j])
        elif self.keep != 1:
            for j in range(size):
                buffer[j] = kept * x[j]
        else:
            return x
        return buffer

    cdef int apply(self, Block* block, const vec* y, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, j, d = self.dim, size = block.groups * d
        cdef vec* new = take(&scratch, size)
        cdef vec* gradient = take(&scratch, size)
        cdef vec* value = take(&scratch, block.groups)
        cdef vec* log_mass = take(&scratch, block.groups)
        cdef vec* log_ratio = take(&scratch, block.groups)
        cdef vec* spare = take(&scratch, size)
        cdef Restriction storage
        cdef const Restriction* restriction = restriction_of(&storage, self.terms, 0)
        cdef End start = End(block.x, self.base(size, block.x, y, take(&scratch, size)), block.gradient)
        cdef vec jump, tether

        propose(block, d, start.base, start.gradient, self.drift, self.sd, restriction, new, log_mass, spare)
        cdef int status = evaluate(self.density, block, new, value, gradient, scratch)
        if status:
            return status
        cdef End end = End(new, self.base(size, new, y, spare), gradient)
        for g in range(block.groups):
            jump = asymmetry(start, end, self.drift, g * d, g * d + d)
            tether = splat(0)
            if y != NULL:
                for j in range(g * d, g * d + d):
                    tether = fma(start.x[j] - new[j], (start.x[j] - y[j]) + (new[j] - y[j]), tether)
            log_ratio[g] = block.value[g] - value[g] + 0.5 * (self.pull * tether + jump / splat(self.sd * self.sd))
            if restriction != NULL:
                for j in range(g * d, g * d + d):
                    spare[j] = mean_from(end, self.drift, j)
                log_ratio[g] += log_mass[g] - restricted_log_mass(restriction, d, spare + g * d, self.sd)
        if self.remainder is not None:
            status = self.remainder.test(block, new, value, log_ratio, scratch)
        settle(block, d, log_ratio, new, value, gradient, scratch)
        return status


cdef class AdjustedKernel(Kernel):
    """A kernel that keeps V and its gradient, so that a move costs one evaluation."""

    def __init__(self, Density density):
        self.density = density
        self.dim = density.dim
        self.keeps_gradient = True
        self.uses(density, 0, 0)

    cdef int begin(self, Block* block, vec* scratch) noexcept nogil:
        return evaluate(self.density, block, block.x, block.value, block.gradient, scratch)
