"""A sparse matrix times a dense one whose lanes are draws. It adds up effects, and averages over rows."""
from libc.string cimport memcpy

from fastprox._native.simd.lanes cimport LANES, fma, splat, vec


cdef enum:
    BATCH = 8  # vectors that are summed side by side, in registers
    WIDTH = BATCH * LANES


def add_products(
    double[:, :] out,
    const double[:, :] x,
    const Py_ssize_t[::1] rows,
    const Py_ssize_t[::1] columns,
    const double[::1] values,
):
    """out[rows[k]] += values[k] * x[columns[k]] for each k in turn. It is fastest if equal rows are adjacent."""
    cdef Py_ssize_t count = values.shape[0], draws = out.shape[1], first = 0, last, k, start
    if not rows.shape[0] == columns.shape[0] == count or x.shape[1] != draws:
        raise ValueError("the arrays differ in shape")
    if draws > 1 and not out.strides[1] == x.strides[1] == sizeof(double):
        raise ValueError("the draws are not contiguous")
    for k in range(count):
        if not (0 <= rows[k] < out.shape[0] and 0 <= columns[k] < x.shape[0]):
            raise IndexError("an entry lies outside the matrix")
    with nogil:
        while first < count:
            last = first + 1
            while last < count and rows[last] == rows[first]:
                last += 1
            start = 0
            while start + WIDTH <= draws:
                add_run(&out[rows[first], start], &x[0, start], x.strides[0], &columns[first], &values[first],
                        last - first, BATCH, LANES)
                start += WIDTH
            while start + LANES <= draws:
                add_run(&out[rows[first], start], &x[0, start], x.strides[0], &columns[first], &values[first],
                        last - first, 1, LANES)
                start += LANES
            if start < draws:
                add_run(&out[rows[first], start], &x[0, start], x.strides[0], &columns[first], &values[first],
                        last - first, 1, draws - start)
            first = last


cdef inline void add_run(
    double* out, const double* x, Py_ssize_t stride, const Py_ssize_t* columns, const double* values,
    Py_ssize_t count, int vectors, Py_ssize_t lanes,
) noexcept nogil:
    """The entries of one row, for a few vectors that each have this many lanes in use. `stride` is in bytes."""
    cdef vec sums[BATCH]
    cdef vec entry = splat(0)
    cdef const double* source
    cdef Py_ssize_t k
    cdef int v
    for v in range(vectors):
        memcpy(&entry, out + v * LANES, lanes * sizeof(double))
        sums[v] = entry
    for k in range(count):
        source = <const double*>(<const char*>x + columns[k] * stride)
        for v in range(vectors):
            memcpy(&entry, source + v * LANES, lanes * sizeof(double))
            sums[v] = fma(splat(values[k]), entry, sums[v])
    for v in range(vectors):
        entry = sums[v]
        memcpy(out + v * LANES, &entry, lanes * sizeof(double))
