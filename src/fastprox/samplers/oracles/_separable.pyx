"""The oracle of a product law: rejection one coordinate at a time, so that its cost is linear in d."""
from fastprox._native.density cimport Terms
from fastprox._native.memory cimport take
from fastprox._native.watch cimport OK
from fastprox._engine.kernel cimport Block, Oracle
from fastprox.samplers.oracles._rejection cimport Rejection
from fastprox.samplers.moves._restricted cimport Restriction, is_free, restriction_of
from fastprox.samplers.oracles._tangent cimport Backward
from fastprox._native.simd.lanes cimport clip, vec


cdef class Coordinatewise(Oracle):
    """x_j = loc_j + scale_j z_j. `marginal` draws z_j under `standard`, which is `terms` in terms of z."""

    cdef Rejection marginal
    cdef Terms terms, standard
    cdef const double* loc
    cdef const double* scale

    def __init__(self, Rejection marginal, loc, scale, Terms terms, Terms standard):
        self.marginal = marginal
        self.terms = terms
        self.standard = standard
        self.dim = len(loc)
        self.loc = self.hold(loc, self.dim)
        self.scale = self.hold(scale, self.dim)
        self.uses(marginal, 2, self.dim)

    cdef int draw(self, Block* block, const vec* y, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, j, d = self.dim
        cdef vec* standard_y = take(&scratch, block.groups)
        cdef Block column = block[0]
        cdef Restriction storage
        cdef Backward problem
        cdef double loc, scale
        cdef int status
        column.x = take(&scratch, block.groups)
        for j in range(d):
            loc = self.loc[j]
            scale = self.scale[j]
            problem = Backward(standard_y, self.marginal.h / (scale * scale),
                               restriction_of(&storage, self.standard, j))
            if problem.restriction != NULL and is_free(problem.restriction, 0):
                problem.restriction = NULL
            for g in range(block.groups):
                standard_y[g] = (y[g * d + j] - loc) * (1 / scale)
                column.x[g] = (block.x[g * d + j] - loc) * (1 / scale)
            status = self.marginal.sample(&column, &problem, scratch)
            if status:
                return status
            for g in range(block.groups):
                block.x[g * d + j] = loc + scale * column.x[g]
                if self.terms is not None:  # rounding must not carry a draw out of the box
                    block.x[g * d + j] = clip(block.x[g * d + j], self.terms.lower[j], self.terms.upper[j])
        return OK
