# Aligned working memory, and the transposes between NumPy's rows and the lanes of a block.
from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport uintptr_t

from fastprox._native.simd.lanes cimport LANES, lane_of, vec


cdef struct Table:  # a (chains, columns) array of 8-byte items; `stride` is 0 for a broadcast row
    double* data
    Py_ssize_t stride, columns


cdef inline Table table_of(array) except *:
    if array is None:
        return Table(NULL, 0, 0)
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES)
    cdef bint fits = view.itemsize == 8 and view.ndim == 2 and (view.len <= 8 * view.shape[0] or view.strides[1] == 8)
    fits &= view.len == 0 or (<uintptr_t>view.buf | <uintptr_t>view.strides[0]) % 8 == 0
    cdef Table table = Table(<double*>view.buf, view.strides[0] // 8, view.shape[1]) if fits else Table(NULL, 0, 0)
    PyBuffer_Release(&view)
    if not fits:
        raise ValueError("expected aligned, contiguous rows of 8-byte items")
    return table


cdef inline vec* aligned(buffer) except NULL:
    """The first cache line of a flat array that was allocated with 64 bytes to spare."""
    return <vec*>((<uintptr_t>table_of(buffer.reshape(1, -1)).data + 63) & ~<uintptr_t>63)


cdef inline vec* take(vec** scratch, Py_ssize_t length) noexcept nogil:
    scratch[0] += length
    return scratch[0] - length


cdef inline void load_lane(vec* block, Py_ssize_t slot, Table table, Py_ssize_t chain) noexcept nogil:
    cdef double* lane = lane_of(block, table.columns, slot)
    cdef Py_ssize_t j
    for j in range(table.columns):
        lane[j * LANES] = table.data[chain * table.stride + j]


cdef inline void store_lane(const vec* block, Py_ssize_t slot, Table table, Py_ssize_t chain) noexcept nogil:
    cdef const double* lane = lane_of(block, table.columns, slot)
    cdef Py_ssize_t j
    for j in range(table.columns):
        table.data[chain * table.stride + j] = lane[j * LANES]
