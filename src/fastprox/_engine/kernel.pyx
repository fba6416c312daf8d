"""The two interfaces that a sampler is built from. Their methods return a Status."""
from fastprox._native.watch cimport OK


cdef class Kernel(Compiled):
    """A Markov transition on a block of chains.

    Kernels draw through `proposal` and `shared_log_uniforms`, so the same code runs coupled pairs.
    `width` is the number of chains per block that suits the kernel.
    """

    def __cinit__(self):
        self.width = 32

    cdef int begin(self, Block* block, vec* scratch) noexcept nogil:
        """Fill in what the kernel keeps between steps, from x alone."""
        return OK

    cdef int step(self, Block* block, vec* scratch) noexcept nogil:
        return OK


cdef class Oracle(Compiled):
    """The backward step of the Proximal Sampler."""

    cdef int draw(self, Block* block, const vec* y, vec* scratch) noexcept nogil:
        """Replace block.x by a draw from exp(-V(x) - |x - y|^2 / (2 h))."""
        return OK
