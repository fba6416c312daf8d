"""The base of every object that works on blocks of chains without the GIL.

A block is `groups` groups of LANES chains. A quantity with `rows` numbers per chain is stored group
after group, `rows` vectors each: row j of group g is `block[g * rows + j]`.
"""
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBuffer_Release, PyObject_GetBuffer

import numpy as np

from fastprox._native.simd cimport lanes

LANES = lanes.LANES


cdef class Compiled:
    """Immutable once built, so threads share it.

    Attributes
    ----------
    scratch : int
        Rows of working memory that its methods need, per group.
    cost : float
        Rough nanoseconds per chain and call. It paces polling and chunking, never a result.
    needs_python : bool
        It calls Python, so all chains go in one block on the calling thread.
    """

    def __cinit__(self):
        self.held = []

    cdef const double* hold(self, array, Py_ssize_t length) except? NULL:
        """The data of a contiguous float64 array, kept alive with this object; NULL for None."""
        if array is None:
            return NULL
        return <const double*>self.data_of(array, b"d", length)

    cdef const float* hold_singles(self, array, Py_ssize_t length) except? NULL:
        return <const float*>self.data_of(array, b"f", length)

    cdef const Py_ssize_t* hold_indices(self, numbers, Py_ssize_t length) except? NULL:
        """The same for integers of any width. They are checked as floats, since their format code varies by system."""
        return <const Py_ssize_t*>self.hold(np.ascontiguousarray(numbers, np.intp).view(float), length)

    cdef const void* data_of(self, array, bytes format, Py_ssize_t length) except? NULL:
        cdef Py_buffer view
        array = array if array.flags.aligned else array.copy()  # as one that came over a network may not be
        PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
        cdef const void* data = view.buf
        cdef bint fits = <bytes>view.format == format and view.len == length * view.itemsize
        PyBuffer_Release(&view)
        if not fits:
            raise ValueError(f"expected {length} contiguous numbers of format {format!r}")
        self.held.append(array)
        return data

    cdef void uses(self, Compiled part, Py_ssize_t rows, double calls) noexcept:
        """Declare that this object calls `part`, with the scratch beyond its own first `rows` rows."""
        self.scratch = max(self.scratch, rows + part.scratch)
        self.cost += calls * part.cost
        self.needs_python |= part.needs_python
