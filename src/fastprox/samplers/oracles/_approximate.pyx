"""The approximate rejection oracle (Fan, Yuan and Chen, 2023)."""
from libc.math cimport M_LN2, sqrt

from fastprox._native.density cimport Density
from fastprox._native.memory cimport take
from fastprox._native.watch cimport HOPELESS, NOT_A_NUMBER, OK
from fastprox._engine.kernel cimport Block, Oracle, evaluate, shared_log_uniforms
from fastprox.samplers.moves._proposal cimport add_noise
from fastprox.samplers.oracles._subset cimport SUBSET_ROWS, Subset, end_round, gather, scatter, select
from fastprox.samplers.oracles._tangent cimport Backward, Plane, Tangent, take_plane
from fastprox._native.simd.lanes cimport at_most, count, equal, flags, fma, mask, splat, vec

cdef enum:
    PATIENCE = 1000  # a draw gives up after this many trials, each of which has a chance of at least 1/4


cdef class Approximate(Oracle):
    """Draw x and x' from N(y - h g, h), and accept x with min(1, exp(f(x') - f(x)) / 2), f = V - g . x.

    The second draw stands in for the unknown normaliser. The clipping at one is the only error.
    """

    cdef Density density
    cdef Tangent tangent
    cdef double h

    def __init__(self, Tangent tangent, double step_size):
        self.tangent = tangent
        self.density = tangent.density
        self.dim = tangent.dim
        self.h = step_size
        self.cost = 6 * self.dim
        self.uses(tangent, 2 * self.dim + 1, 1)
        self.uses(self.density, 6 * self.dim + 6 + SUBSET_ROWS, 4)

    cdef int draw(self, Block* block, const vec* y, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, j, d = self.dim, groups = block.groups
        cdef Backward problem = Backward(y, self.h, NULL)
        cdef Plane plane = take_plane(&scratch, groups, d)
        cdef vec* centre = plane.z
        cdef int status = self.tangent.find(block, &problem, &plane, NULL, scratch)
        if status:
            return status

        cdef vec* packed_centre = take(&scratch, groups * d)
        cdef vec* packed_gradient = take(&scratch, groups * d)
        cdef vec* x = take(&scratch, groups * d)
        cdef vec* other = take(&scratch, groups * d)
        cdef vec* value = take(&scratch, groups)
        cdef vec* other_value = take(&scratch, groups)
        cdef vec* log_u = take(&scratch, groups)
        cdef mask* waiting = <mask*>take(&scratch, groups)
        cdef mask* accepted = <mask*>take(&scratch, groups)
        cdef vec* selection = take(&scratch, groups * SUBSET_ROWS)
        cdef const vec* mean
        cdef const vec* gradient
        cdef vec log_ratio
        cdef Subset subset

        for j in range(groups * d):
            centre[j] = fma(splat(-self.h), plane.gradient[j], y[j])
        for g in range(groups):
            waiting[g] = block.live[g]
        for _ in range(PATIENCE):
            if not select(&subset, block, waiting, selection):
                return OK
            mean = gather(&subset, centre, d, packed_centre)
            add_noise(&subset.block, d, mean, sqrt(self.h), x)
            add_noise(&subset.block, d, mean, sqrt(self.h), other)
            shared_log_uniforms(&subset.block, log_u)
            status = (evaluate(self.density, &subset.block, x, value, NULL, scratch)
                      or evaluate(self.density, &subset.block, other, other_value, NULL, scratch))
            if status:
                return status
            gradient = gather(&subset, plane.gradient, d, packed_gradient)
            for g in range(subset.block.groups):
                log_ratio = splat(0)
                for j in range(g * d, g * d + d):
                    log_ratio = fma(gradient[j], x[j] - other[j], log_ratio)
                log_ratio += other_value[g] - value[g]
                block.watch.trials += count(subset.wanted[g])
                if flags(subset.wanted[g] & ~equal(log_ratio, log_ratio)):
                    return NOT_A_NUMBER
                accepted[g] = subset.wanted[g] & at_most(log_u[g] + M_LN2, log_ratio)
                block.watch.accepts += count(accepted[g])
            scatter(&subset, accepted, x, d, block.x)
            end_round(&subset, accepted, block, waiting)
        block.watch.detail = PATIENCE
        return HOPELESS
