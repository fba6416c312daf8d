"""Linear maps of a dense matrix whose lanes are draws. They make predictors, average over rows, and fill tables."""
from libc.string cimport memcpy

import numpy as np

from fastprox._native.linear cimport Product, multiply
from fastprox._native.memory cimport aligned
from fastprox._native.simd.lanes cimport LANES, fill, fma, splat, vec
from fastprox._native.simd.unaligned cimport load, load_pairs


cdef enum:
    WIDTH = 4 * LANES  # draws that are summed side by side, in registers
    ROWS = 48  # of a product, which are made in the first cache and then copied out
    FLATTEST = 8  # with more draws than this for each row, BLAS measured as fast or faster
    LINE = 8  # draws in a cache line


def set_product(double[:, ::1] out, const double[:, :] design, const double[:, ::1] x):
    """out = design @ x. On a tile, BLAS spends a quarter of its time repacking both."""
    cdef Py_ssize_t rows = out.shape[0], draws = out.shape[1], dim = x.shape[0]
    cdef Py_ssize_t first = 0, left, groups, tile, top, g, j
    if design.shape[0] != rows or design.shape[1] != dim or x.shape[1] != draws:
        raise ValueError("the arrays differ in shape")
    if dim == 0 or not LANES <= draws <= rows * FLATTEST:  # the lanes would be empty, or copying x would not pay
        np.matmul(design, x, np.asarray(out))
        return
    scratch = np.empty((dim + ROWS) * WIDTH + 8)
    cdef vec* lanes = aligned(scratch)
    cdef vec* sums = lanes + dim * WIDTH // LANES
    cdef Product product = Product(NULL, 0, dim, design.strides[0] // 8, design.strides[1] // 8, NULL, False)
    with nogil:
        fill(lanes, 0, dim * WIDTH // LANES)
        while first < draws:
            left = draws - first
            groups = (min(<Py_ssize_t>WIDTH, left) + LANES - 1) // LANES
            for j in range(dim):
                for g in range(groups):
                    copy_draws(lanes + g * dim + j, &x[j, first + g * LANES], left - g * LANES)
            for tile in range((rows + ROWS - 1) // ROWS):
                top = tile * ROWS
                product.matrix = &design[top, 0]
                product.rows = min(<Py_ssize_t>ROWS, rows - top)
                multiply(&product, groups, lanes, dim, sums, ROWS)
                for j in range(product.rows):
                    for g in range(groups):
                        copy_draws(&out[top + j, first + g * LANES], sums + g * ROWS + j, left - g * LANES)
            first += WIDTH


cdef inline void copy_draws(void* to, const void* source, Py_ssize_t count) noexcept nogil:
    """Copy a register's worth at most. A constant size is a single move."""
    if count >= LANES:
        memcpy(to, source, sizeof(vec))
    else:
        memcpy(to, source, count * sizeof(double))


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
    cdef Py_ssize_t draws = out.shape[1], count = rows.shape[0], stride = out.strides[1] // 8, line, first, k, d
    cdef const double* sources[LANES]
    cdef bint is_run
    check(out, x, rows, columns, count)
    with nogil:
        for line in range((draws + LINE - 1) // LINE):
            first = line * LINE
            k = 0
            while k < count:
                is_run = out.strides[0] == 8 and k + LANES <= count and first + LINE <= draws
                for d in range(LANES if is_run else 0):
                    is_run &= rows[k + d] == rows[k] + d
                    sources[d] = &x[columns[k + d], first]
                if is_run:
                    transpose_line(&out[rows[k], first], stride, sources)
                    k += LANES
                    continue
                for d in range(first, min(first + LINE, draws)):
                    out[rows[k], d] = x[columns[k], d]
                k += 1


cdef inline void transpose_line(double* out, Py_ssize_t stride, const double** sources) noexcept nogil:
    """out[d * stride + lane] = sources[lane][d], for a line of draws."""
    cdef vec one, two
    cdef Py_ssize_t d
    for d in range(0, LINE, 2):
        load_pairs(sources, d, &one, &two)
        memcpy(out + d * stride, &one, sizeof(vec))
        memcpy(out + (d + 1) * stride, &two, sizeof(vec))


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
