"""All that a kernel knows of a target."""
from fastprox._native.watch cimport FATAL_CODE


cdef class Density(Compiled):
    """A potential V on a block of chains. A lane's answer depends on that lane's x alone."""

    cdef int evaluate(self, const Query* query, vec* scratch) noexcept nogil:
        """Write V, its gradient or both, and return a Status. A bad point gets inf or NaN."""
        return FATAL_CODE


cdef class Terms(Compiled):
    """The non-smooth part of a potential: sum of l1 |x - kink| on the box [lower, upper]."""

    def __init__(self, l1, kink, lower, upper):
        self.dim = len(l1)
        self.l1 = self.hold(l1, self.dim)
        self.kink = self.hold(kink, self.dim)
        self.lower = self.hold(lower, self.dim)
        self.upper = self.hold(upper, self.dim)
