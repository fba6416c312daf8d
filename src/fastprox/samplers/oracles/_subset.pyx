"""Pack the lanes that still have work into fewer groups, so that none waits for the slowest."""
from libc.stdint cimport uint64_t

from fastprox._native.memory cimport take
from fastprox._native.streams cimport STREAM_ROWS, Stream
from fastprox._native.simd.lanes cimport LANES, copy, copy_where, count, flags, interleave, lane_of, lowest


cdef bint select(Subset* subset, const Block* parent, const mask* wanted, vec* scratch) noexcept nogil:
    """Describe the wanted lanes, with their partners if coupled. False if there are none."""
    cdef Py_ssize_t size = 2 if parent.coupled else 1, units = parent.groups // size
    cdef Py_ssize_t unit, lane, k, slot, lanes = 0, packed = 0
    cdef vec* streams = take(&scratch, parent.groups * STREAM_ROWS)
    cdef mask* live = <mask*>take(&scratch, parent.groups)
    cdef Py_ssize_t* origin = <Py_ssize_t*>scratch
    cdef unsigned chosen
    for unit in range(units):
        live[unit * size] = wanted[unit * size] | wanted[unit * size + size - 1]
        live[unit * size + size - 1] = live[unit * size]
        lanes += count(live[unit * size])
    if lanes == 0:
        return False
    subset.block, subset.origin = parent[0], origin
    subset.block.groups = (lanes + LANES - 1) // LANES * size
    subset.first = 0
    subset.block.live, subset.block.streams = live, <Stream*>streams
    subset.in_place = subset.block.groups == parent.groups
    if subset.in_place:
        copy(streams, <const vec*>parent.streams, parent.groups * STREAM_ROWS)
        return True
    for unit in range(units):
        chosen = flags(live[unit * size])
        for lane in range(LANES):
            origin[packed // LANES * size * LANES + packed % LANES] = unit * size * LANES + lane
            packed += chosen >> lane & 1
    for packed in range(subset.block.groups // size * LANES):
        slot = packed // LANES * size * LANES + packed % LANES
        if packed >= lanes:
            origin[slot] = origin[0]
        for k in range(size):
            origin[slot + k * LANES] = origin[slot] + k * LANES
            (<uint64_t*>live)[slot + k * LANES] = -<uint64_t>(packed < lanes)
    gather(subset, <const vec*>parent.streams, STREAM_ROWS, streams)
    return True


cdef Subset part_of(const Subset* whole, Py_ssize_t first, Py_ssize_t groups) noexcept nogil:
    """At most so many of its groups, from `first` on, to gather for and to draw from."""
    cdef Subset part = whole[0]
    part.first = first
    part.origin += first * LANES
    part.block.groups = min(groups, whole.block.groups - first)
    part.block.live += first
    part.block.streams += first
    return part


cdef const vec* gather(const Subset* subset, const vec* source, Py_ssize_t rows, vec* buffer) noexcept nogil:
    """The subset's lanes of `source`: in `buffer`, or `source` itself if nothing moved."""
    cdef Py_ssize_t g, lane
    cdef const double* lanes[LANES]
    if subset.in_place:
        return source + subset.first * rows
    for g in range(subset.block.groups):
        for lane in range(LANES):
            lanes[lane] = lane_of(source, rows, subset.origin[g * LANES + lane])
        interleave(buffer + g * rows, lanes, rows)
    return buffer


cdef void scatter(const Subset* subset, const mask* which, const vec* packed, Py_ssize_t rows,
                  vec* destination) noexcept nogil:
    """Copy the packed lanes marked in `which` back to their slots."""
    cdef Py_ssize_t g, slot, j
    cdef const double* source
    cdef double* target
    cdef unsigned left
    if subset.in_place:
        for g in range(subset.block.groups):
            copy_where(which[g], destination + g * rows, packed + g * rows, rows)
        return
    for g in range(subset.block.groups):
        left = flags(which[g])
        while left:
            slot = g * LANES + lowest(left)
            left &= left - 1
            source = lane_of(packed, rows, slot)
            target = lane_of(destination, rows, subset.origin[slot])
            for j in range(rows):
                target[j * LANES] = source[j * LANES]


cdef void return_streams(const Subset* subset, Block* parent) noexcept nogil:
    """Only the subset's streams advance, so a chain's draws do not depend on its neighbours."""
    scatter(subset, subset.block.live, <const vec*>subset.block.streams, STREAM_ROWS, <vec*>parent.streams)
