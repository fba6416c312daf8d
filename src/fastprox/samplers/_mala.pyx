"""The Metropolis-adjusted Langevin algorithm."""
from libc.math cimport sqrt

from fastprox._native.memory cimport take
from fastprox._native.watch cimport OK
from fastprox.samplers.moves._adjusted cimport AdjustedKernel, Move
from fastprox._engine.kernel cimport Block
from fastprox.samplers.moves._proposal cimport add_noise
from fastprox._native.simd.lanes cimport vec


cdef class MALA(AdjustedKernel):
    """One step is `moves` moves of size `step_size`; more than one approximates the diffusion.

    With `terms`, half the noise is added first and only the second half is restricted. Then the terms
    never cause a rejection. Restricting all of it would freeze a chain that starts on many walls or
    kinks at once, as it does at the mode.
    """

    cdef Move move
    cdef Py_ssize_t moves

    def __init__(self, density, terms, double step_size, Py_ssize_t moves=1):
        AdjustedKernel.__init__(self, density)
        if terms is None:
            self.move = Move(density, None, drift=step_size, sd=sqrt(2 * step_size))
        else:
            self.move = Move(density, terms, drift=step_size, sd=sqrt(step_size), pull=1 / step_size)
        self.moves = moves
        self.uses(self.move, 0 if terms is None else self.dim, moves)

    cdef int step(self, Block* block, vec* scratch) noexcept nogil:
        cdef int status
        cdef vec* y = NULL if self.move.terms is None else take(&scratch, block.groups * self.dim)
        for _ in range(self.moves):
            if y != NULL:
                add_noise(block, self.dim, block.x, self.move.sd, y)
            status = self.move.apply(block, y, scratch)
            if status:
                return status
        return OK
