# The layouts that other people's compiled code sees. For `fastprox.api` each row runs across the whole block, whatever
# the instruction set. A function of one point has that point's coordinates side by side.
from libc.string cimport memcpy

from fastprox._native.simd.lanes cimport LANES, lane_of, vec
from fastprox._native.simd.unaligned cimport transpose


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


cdef inline Py_ssize_t registers_for(Py_ssize_t dim) noexcept nogil:
    """How far apart the points of a group lie. Each is aligned, for vector code."""
    return (dim + LANES - 1) // LANES


cdef inline void to_points(vec* points, const vec* group, Py_ssize_t dim) noexcept nogil:
    cdef Py_ssize_t tile, j, lane, width = registers_for(dim)
    for tile in range(dim // LANES):
        transpose(points + tile, width, group + tile * LANES, 1)
    for j in range(dim - dim % LANES, dim):
        for lane in range(LANES):
            (<double*>(points + lane * width))[j] = lane_of(group, dim, lane)[j * LANES]


cdef inline void from_points(vec* group, const vec* points, Py_ssize_t dim) noexcept nogil:
    cdef Py_ssize_t tile, j, lane, width = registers_for(dim)
    for tile in range(dim // LANES):
        transpose(group + tile * LANES, 1, points + tile, width)
    for j in range(dim - dim % LANES, dim):
        for lane in range(LANES):
            lane_of(group, dim, lane)[j * LANES] = (<const double*>(points + lane * width))[j]
