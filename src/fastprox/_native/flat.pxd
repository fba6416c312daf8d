# The layout of `fastprox.api`: each row runs across the whole block, whatever the instruction set.
from libc.string cimport memcpy

from fastprox._native.simd.lanes cimport LANES, vec


cdef enum:
    # Rows are padded to the widest register, so that no chain falls in a loop's scalar remainder.
    PADDING = 8


cdef inline Py_ssize_t flat_lanes(Py_ssize_t groups) noexcept nogil:
    return (groups * LANES + PADDING - 1) // PADDING * PADDING


cdef inline Py_ssize_t flat_scratch(Py_ssize_t rows) noexcept nogil:
    """Enough scratch for flat rows even if the block is a single group."""
    return rows * (PADDING // LANES)


cdef inline void flatten(double* flat, const vec* block, Py_ssize_t groups, Py_ssize_t rows) noexcept nogil:
    """Padding repeats the last group."""
    cdef Py_ssize_t g, j, lanes = flat_lanes(groups)
    for g in range(lanes // LANES):
        for j in range(rows):
            memcpy(flat + j * lanes + g * LANES, block + min(g, groups - 1) * rows + j, sizeof(vec))


cdef inline void unflatten(vec* block, const double* flat, Py_ssize_t groups, Py_ssize_t rows) noexcept nogil:
    cdef Py_ssize_t g, j, lanes = flat_lanes(groups)
    for g in range(groups):
        for j in range(rows):
            memcpy(block + g * rows + j, flat + j * lanes + g * LANES, sizeof(vec))
