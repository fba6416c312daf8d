"""Pack the lanes that still have work into fewer groups, so that none waits for the slowest."""
from libc.stdint cimport uint64_t

from fastprox._native.memory cimport take
from fastprox._native.streams cimport STREAM_ROWS, Stream
from fastprox._native.simd.lanes cimport LANES, copy, copy_where, count, flags, interleave, lane_of, lowest


cdef bint select(Subset* subset, const Block* parent, const mask* wanted, vec* scratch) noexcept nogil:
    """Describe the wanted lanes, with their partners if coupled. False if there are none."""
    cdef Py_ssize_t size = 2 if parent.coupled else 1, units = parent.groups // size
    cdef Py_ssize_t unit, lanes = 0
    cdef vec* streams = take(&scratch, parent.groups * STREAM_ROWS)
    cdef mask* live = <mask*>take(&scratch, parent.groups)
    for unit in range(units):
        live[unit * size] = wanted[unit * size] | wanted[unit * size + size - 1]
        live[unit * size + size - 1] = live[unit * size]
        lanes += count(live[unit * size])
    if lanes == 0:
        return False
    subset.block = parent[0]
    subset.block.groups = (lanes + LANES - 1) // LANES * size
    subset.block.live = live
    subset.block.streams = <Stream*>streams
    subset.wanted = <mask*>take(&scratch, parent.groups)
    subset.origin = <Py_ssize_t*>scratch
    subset.first = 0
    subset.in_place = subset.block.groups == parent.groups
    if subset.in_place:
        copy(streams, <const vec*>parent.streams, parent.groups * STREAM_ROWS)
        copy(<vec*>subset.wanted, <const vec*>wanted, parent.groups)
        return True
    pack(subset.origin, live, units, size)
    gather(subset, <const vec*>parent.streams, STREAM_ROWS, streams)
    gather(subset, <const vec*>wanted, 1, <vec*>subset.wanted)
    for unit in range(subset.block.groups):
        subset.wanted[unit] &= live[unit]
    return True


cdef void pack(Py_ssize_t* origin, mask* live, Py_ssize_t units, Py_ssize_t size) noexcept nogil:
    """Move the `live` lanes of these units of `size` groups to the front, and note where each came from."""
    cdef Py_ssize_t unit, lane, k, slot, source, lanes = 0
    cdef unsigned chosen
    for unit in range(units):
        chosen = flags(live[unit * size])
        if chosen:
            for lane in range(LANES):  # without a branch, which could not be predicted
                origin[lanes] = unit * size * LANES + lane
                lanes += chosen >> lane & 1
    # Spread that list over the groups of each unit. Going backwards overwrites nothing that is still to be read.
    for unit in reversed(range((lanes + LANES - 1) // LANES)):
        for lane in reversed(range(LANES)):
            source = origin[min(unit * LANES + lane, lanes - 1)]
            for k in range(size):
                slot = (unit * size + k) * LANES + lane
                origin[slot] = source + k * LANES
                (<uint64_t*>live)[slot] = -<uint64_t>(unit * LANES + lane < lanes)


cdef Subset part_of(const Subset* whole, Py_ssize_t first, Py_ssize_t groups) noexcept nogil:
    """At most so many of its groups, from `first` on, to gather for and to draw from."""
    cdef Subset part = whole[0]
    part.first = first
    part.wanted += first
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


cdef void end_round(const Subset* subset, const mask* accepted, Block* parent, mask* waiting) noexcept nogil:
    """The `accepted` lanes stop waiting. Only the subset's streams advance, so that no chain affects another."""
    cdef Py_ssize_t g
    for g in range(subset.block.groups):
        subset.wanted[g] &= ~accepted[g]
    scatter(subset, accepted, <const vec*>subset.wanted, 1, <vec*>waiting)
    scatter(subset, subset.block.live, <const vec*>subset.block.streams, STREAM_ROWS, <vec*>parent.streams)
