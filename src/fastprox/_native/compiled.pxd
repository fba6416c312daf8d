cdef class Compiled:
    cdef list held
    cdef readonly Py_ssize_t dim
    cdef readonly Py_ssize_t scratch
    cdef readonly double cost
    cdef readonly bint needs_python

    cdef const double* hold(self, array, Py_ssize_t length) except? NULL
    cdef const float* hold_singles(self, array, Py_ssize_t length) except? NULL
    cdef const Py_ssize_t* hold_indices(self, numbers, Py_ssize_t length) except? NULL
    cdef const void* data_of(self, array, bytes format, Py_ssize_t length) except? NULL
    cdef void uses(self, Compiled part, Py_ssize_t rows, double calls) noexcept
