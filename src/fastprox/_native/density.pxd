from fastprox._native.compiled cimport Compiled
from fastprox._native.memory cimport take
from fastprox._native.watch cimport OK, Watch
from fastprox._native.simd.lanes cimport count, fill, finite, flags, lowest, mask, vec


cdef struct Query:
    Py_ssize_t groups
    const vec* x  # dim rows
    vec* value  # one row, or NULL if not wanted
    vec* gradient  # dim rows, or NULL if not wanted
    const mask* live  # lanes whose answer matters; the others may be left with any numbers
    Watch* watch


cdef inline int lone_lane(const Query* query) noexcept nogil:
    """The only live lane, or -1 if there are several."""
    return lowest(flags(query.live[0])) if query.groups == 1 and count(query.live[0]) == 1 else -1


cdef inline const mask* finite_lanes(const Query* query, Py_ssize_t dim, vec** scratch) noexcept nogil:
    """User code sees neither idle lanes nor the NaN of a path that is already lost. Takes one row of scratch."""
    cdef mask* asked = <mask*>take(scratch, query.groups)
    cdef mask lanes
    cdef Py_ssize_t g, j
    for g in range(query.groups):
        lanes = query.live[g]
        for j in range(g * dim, g * dim + dim):
            lanes &= finite(query.x[j])
        asked[g] = lanes
    return asked


cdef inline int preset(const Query* query, Py_ssize_t dim, double number) noexcept nogil:
    """Fill whichever of the value and the gradient is wanted."""
    if query.value:
        fill(query.value, number, query.groups)
    if query.gradient:
        fill(query.gradient, number, query.groups * dim)
    return OK


cdef class Density(Compiled):
    cdef int evaluate(self, const Query* query, vec* scratch) noexcept nogil


cdef class Terms(Compiled):
    cdef const double* l1
    cdef const double* kink
    cdef const double* lower
    cdef const double* upper
