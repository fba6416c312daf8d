"""Closed-form transitions towards a Gaussian: its oracle, and its Langevin diffusion."""
from fastprox._native.linear cimport Product, multiply, row_major, transposed
from fastprox._native.memory cimport take
from fastprox._native.watch cimport OK
from fastprox._engine.kernel cimport Block, Oracle
from fastprox.samplers.moves._proposal cimport add_noise
from fastprox._native.simd.lanes cimport vec


cdef class Autoregression(Oracle):
    """Along each axis about the mean, x = factor y + sd xi. `axes` is None if they are the coordinates."""

    cdef const double* mean
    cdef const double* axes
    cdef const double* ratio
    cdef const double* sd

    def __init__(self, mean, axes, factor, sd):
        self.dim = len(mean)
        self.scratch = 2 * self.dim
        self.cost = 2 * self.dim + (0 if axes is None else 0.1 * axes.size)
        self.mean = self.hold(mean, self.dim)
        self.axes = self.hold(axes, self.dim * self.dim)
        self.ratio = self.hold(factor / sd, self.dim)
        self.sd = self.hold(sd, self.dim)

    cdef int draw(self, Block* block, const vec* y, vec* scratch) noexcept nogil:
        # The noise is added in units of sd, where it is isotropic and so can be coupled by reflection.
        cdef Py_ssize_t g, j, d = self.dim
        cdef vec* centre = take(&scratch, block.groups * d)
        cdef vec* noisy = scratch if self.axes else block.x
        cdef vec* offset = noisy if self.axes else centre
        cdef vec* x = block.x
        cdef Product enter = transposed(self.axes, d, d), leave = row_major(self.axes, d, d)
        for g in range(block.groups):
            for j in range(d):
                offset[g * d + j] = y[g * d + j] - self.mean[j]
        if self.axes:
            multiply(&enter, block.groups, offset, d, centre, d)
        scale(block.groups, d, centre, self.ratio)
        add_noise(block, d, centre, 1, noisy)
        scale(block.groups, d, noisy, self.sd)
        if self.axes:
            multiply(&leave, block.groups, noisy, d, x, d)
        for g in range(block.groups):
            for j in range(d):
                x[g * d + j] += self.mean[j]
        return OK


cdef inline void scale(Py_ssize_t groups, Py_ssize_t dim, vec* x, const double* factor) noexcept nogil:
    cdef Py_ssize_t g, j
    for g in range(groups):
        for j in range(dim):
            x[g * dim + j] *= factor[j]
