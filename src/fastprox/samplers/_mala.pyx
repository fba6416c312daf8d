"""The Metropolis-adjusted Langevin algorithm."""
from libc.math cimport sqrt

from fastprox._native.memory cimport take
from fastprox.samplers.moves._adjusted cimport AdjustedKernel, Move
from fastprox._engine.kernel cimport Block
from fastprox.samplers.moves._proposal cimport add_noise
from fastprox._native.simd.lanes cimport vec


cdef class MALA(AdjustedKernel):
    """A gradient proposal and its accept step.

    With `terms`, half the noise is added first and only the second half is restricted. Then the terms
    never cause a rejection. Restricting all of it would freeze a chain that starts on many walls or
    kinks at once, as it does at the mode.
    """

    cdef Move move

    def __init__(self, density, terms, double step_size):
        AdjustedKernel.__init__(self, density)
        if terms is None:
            self.move = Move(density, None, drift=step_size, sd=sqrt(2 * step_size))
        else:
            self.move = Move(density, terms, drift=step_size, sd=sqrt(step_size), pull=1 / step_size)
        self.uses(self.move, 0 if terms is None else self.dim, 1)

    cdef int step(self, Block* block, vec* scratch) noexcept nogil:
        cdef vec* y = NULL
        if self.move.terms is not None:
            y = take(&scratch, block.groups * self.dim)
            add_noise(block, self.dim, block.x, self.move.sd, y)
        return self.move.apply(block, y, scratch)
