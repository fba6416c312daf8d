"""Sparse maps of a dense matrix whose lanes are draws. They add up effects, average over rows, and fill tables."""
from libc.string cimport memcpy

from fastprox._native.simd.lanes cimport LANES, fma, splat, vec


cdef extern from "unaligned.h" nogil:
    vec load "fp_load"(const double* numbers)


cdef enum:
    WIDTH = 4 * LANES  # draws that are summed side by side, in registers


def add_products(
    double[:, ::1] out,
    const double[:, ::1] x,
    const Py_ssize_t[::1] rows,
    const Py_ssize_t[::1] columns,
    const double[::1] values,
):
    """out[rows[k]] += values[k] * x[columns[k]] for each k in turn. It is fastest if equal rows are adjacent."""
    cdef Py_ssize_t count = values.shape[0], draws = out.shape[1], first = 0, last, start
    check(out, x, rows, columns, count)
    with nogil:
        while first < count:
            last = first + 1
            while last < count and rows[last] == rows[first]:
                last += 1
            for start in range(draws // WIDTH):
                add_run(&out[rows[first], start * WIDTH], &x[0, start * WIDTH], draws, &columns[first], &values[first],
                        last - first)
            if draws % WIDTH:
                start = draws - draws % WIDTH
                add_rest(&out[rows[first], start], &x[0, start], draws, &columns[first], &values[first], last - first)
            first = last


def place(double[:, :] out, const double[:, ::1] x, const Py_ssize_t[::1] rows, const Py_ssize_t[::1] columns):
    """out[rows[k]] = x[columns[k]] for each k. It suits an `out` whose rows, and not draws, are adjacent in memory."""
    cdef Py_ssize_t draws = out.shape[1], k, d = 0
    cdef const double* source
    check(out, x, rows, columns, rows.shape[0])
    with nogil:
        while d + 4 <= draws:
            for k in range(rows.shape[0]):
                source = &x[columns[k], d]
                out[rows[k], d] = source[0]
                out[rows[k], d + 1] = source[1]
                out[rows[k], d + 2] = source[2]
                out[rows[k], d + 3] = source[3]
            d += 4
        for d in range(d, draws):
            for k in range(rows.shape[0]):
                out[rows[k], d] = x[columns[k], d]


cdef check(
    const double[:, :] out, const double[:, ::1] x, const Py_ssize_t[::1] rows, const Py_ssize_t[::1] columns,
    Py_ssize_t count,
):
    cdef Py_ssize_t k
    if not rows.shape[0] == columns.shape[0] == count or x.shape[1] != out.shape[1]:
        raise ValueError("the arrays differ in shape")
    for k in range(count):
        if not (0 <= rows[k] < out.shape[0] and 0 <= columns[k] < x.shape[0]):
            raise IndexError("an entry lies outside the matrix")


cdef inline void add_run(
    double* out, const double* x, Py_ssize_t draws, const Py_ssize_t* columns, const double* values, Py_ssize_t count
) noexcept nogil:
    """The entries of one row, for WIDTH of the draws."""
    cdef vec a = load(out), b = load(out + LANES), c = load(out + 2 * LANES), d = load(out + 3 * LANES), factor
    cdef const double* source
    cdef Py_ssize_t k
    for k in range(count):
        source = x + columns[k] * draws
        factor = splat(values[k])
        a = fma(factor, load(source), a)
        b = fma(factor, load(source + LANES), b)
        c = fma(factor, load(source + 2 * LANES), c)
        d = fma(factor, load(source + 3 * LANES), d)
    memcpy(out, &a, sizeof(vec))
    memcpy(out + LANES, &b, sizeof(vec))
    memcpy(out + 2 * LANES, &c, sizeof(vec))
    memcpy(out + 3 * LANES, &d, sizeof(vec))


cdef inline void add_rest(
    double* out, const double* x, Py_ssize_t draws, const Py_ssize_t* columns, const double* values, Py_ssize_t count
) noexcept nogil:
    """The same for the last few draws, which are rounded as the others are."""
    cdef Py_ssize_t k, d
    cdef vec total
    for k in range(count):
        for d in range(draws % WIDTH):
            total = fma(splat(values[k]), splat(x[columns[k] * draws + d]), splat(out[d]))
            out[d] = (<double*>&total)[0]
