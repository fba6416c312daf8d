from fastprox._engine.kernel cimport Block
from fastprox._native.simd.lanes cimport mask, vec


cdef enum:
    SUBSET_ROWS = 7  # of scratch, for `select`


cdef struct Subset:
    Block block  # the packed lanes, with copies of their streams
    mask* wanted  # those that were asked for, and are not there only as a coupled lane's partner
    Py_ssize_t* origin  # each packed lane's slot in the parent
    bint in_place  # packing would save nothing, so the lanes kept their slots
    Py_ssize_t first  # for a part of a subset, the group at which it begins


cdef bint select(Subset* subset, const Block* parent, const mask* wanted, vec* scratch) noexcept nogil
cdef Subset part_of(const Subset* whole, Py_ssize_t first, Py_ssize_t groups) noexcept nogil
cdef const vec* gather(const Subset* subset, const vec* source, Py_ssize_t rows, vec* buffer) noexcept nogil
cdef void scatter(const Subset* subset, const mask* which, const vec* packed, Py_ssize_t rows,
                  vec* destination) noexcept nogil
cdef void end_round(const Subset* subset, const mask* accepted, Block* parent, mask* waiting) noexcept nogil
