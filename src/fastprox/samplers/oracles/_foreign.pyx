"""An oracle that another package has compiled against `fastprox.api`."""
from fastprox._native.flat cimport flat_lanes, flat_scratch, flatten, unflatten
from fastprox._native.memory cimport take
from fastprox._native.streams cimport normals
from fastprox._native.watch cimport FATAL_CODE, NOT_A_NUMBER, spend
from fastprox._engine.kernel cimport Block, Oracle, follows
from fastprox._native.simd.lanes cimport copy, finite, flags, vec
from fastprox.api cimport Draw
from fastprox.targets._foreign cimport Foreign


cdef class ForeignOracle(Oracle):
    """A coupled pair shares its normal numbers, so it meets as soon as its y agree."""

    cdef Foreign source
    cdef double h

    def __init__(self, Foreign source, double step_size):
        self.source = source
        self.h = step_size
        self.dim = source.dim
        self.cost = source.cost + source.target.normals
        self.scratch = source.target.normals + flat_scratch(
            2 * self.dim + source.target.normals + source.target.scratch)

    cdef int draw(self, Block* block, const vec* y, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, j, d = self.dim, rows = self.source.target.normals, lanes = flat_lanes(block.groups)
        cdef vec* noise = take(&scratch, block.groups * rows)
        cdef double* flat_y = <double*>scratch
        cdef double* flat_noise = flat_y + d * lanes
        cdef double* x = flat_noise + rows * lanes
        cdef Draw draw = Draw(lanes, self.h, flat_y, flat_noise, x, x + d * lanes)
        for g in range(block.groups):
            if follows(block, g):
                copy(noise + g * rows, noise + (g - 1) * rows, rows)
            else:
                normals(block.streams + g, noise + g * rows, rows)
        flatten(flat_y, y, block.groups, d)
        flatten(flat_noise, noise, block.groups, rows)
        cdef int code = self.source.target.oracle(&draw, self.source.target.data)
        if code:
            block.watch.detail = code
            return FATAL_CODE
        unflatten(block.x, x, block.groups, d)
        for g in range(block.groups):
            for j in range(d):
                if flags(block.live[g] & ~finite(block.x[g * d + j])):
                    return NOT_A_NUMBER
        return spend(block.watch, 1e5)  # its true cost is unknown, so look at the clock every time
