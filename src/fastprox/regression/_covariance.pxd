# Small square matrices, one per lane, stored row by row: the covariance of one level's q effects.
from fastprox._native.simd.lanes cimport fill, fma, root, splat, vec


cdef struct Pattern:
    # A grouping's scales are its q standard deviations, then a correlation for each a < b with first[b] <= a.
    Py_ssize_t q
    const Py_ssize_t* first


cdef inline void assemble(Pattern pattern, const vec* scales, vec* covariance) noexcept nogil:
    cdef Py_ssize_t a, b, q = pattern.q
    cdef const vec* correlation = scales + q
    fill(covariance, 0, q * q)
    for b in range(q):
        covariance[b * q + b] = scales[b] * scales[b]
        for a in range(pattern.first[b], b):
            covariance[a * q + b] = scales[a] * scales[b] * correlation[0]
            covariance[b * q + a] = covariance[a * q + b]
            correlation += 1


cdef inline void pull_back(Pattern pattern, const vec* scales, const vec* gradient, vec* out) noexcept nogil:
    """Add to `out` the gradient in the scales, given that in each entry of the covariance."""
    cdef Py_ssize_t a, b, q = pattern.q, pair = pattern.q
    cdef vec both
    for b in range(q):
        out[b] += 2 * scales[b] * gradient[b * q + b]
        for a in range(pattern.first[b], b):
            both = gradient[a * q + b] + gradient[b * q + a]
            out[a] += both * scales[b] * scales[pair]
            out[b] += both * scales[a] * scales[pair]
            out[pair] += both * scales[a] * scales[b]
            pair += 1


cdef inline void inverse_factor(Py_ssize_t q, vec* matrix, vec* inverse) noexcept nogil:
    """The lower triangle of R^-1, where R R^T = matrix and R is lower triangular. It overwrites `matrix`."""
    cdef Py_ssize_t a, b, k
    cdef vec total
    for a in range(q):
        for b in range(a + 1):
            total = matrix[a * q + b]
            for k in range(b):
                total = fma(-matrix[a * q + k], matrix[b * q + k], total)
            if b < a:
                matrix[a * q + b] = total * inverse[b * q + b]
            else:
                inverse[a * q + a] = splat(1) / root(total)
        for b in range(a):
            total = splat(0)
            for k in range(b, a):
                total = fma(matrix[a * q + k], inverse[k * q + b], total)
            inverse[a * q + b] = -total * inverse[a * q + a]


cdef inline void gram(Py_ssize_t q, const vec* lower, vec* out) noexcept nogil:
    """L^T L for a lower triangular L."""
    cdef Py_ssize_t a, b, k
    cdef vec total
    for a in range(q):
        for b in range(a + 1):
            total = splat(0)
            for k in range(a, q):
                total = fma(lower[k * q + a], lower[k * q + b], total)
            out[a * q + b] = total
            out[b * q + a] = total


cdef inline void sandwich(Py_ssize_t q, const vec* outer, vec* inner, vec* scratch) noexcept nogil:
    """Replace `inner` by outer inner outer. It needs q^2 rows of scratch."""
    product(q, outer, inner, scratch)
    product(q, scratch, outer, inner)


cdef inline void product(Py_ssize_t q, const vec* left, const vec* right, vec* out) noexcept nogil:
    cdef Py_ssize_t a, b, k
    cdef vec total
    for a in range(q):
        for b in range(q):
            total = splat(0)
            for k in range(q):
                total = fma(left[a * q + k], right[k * q + b], total)
            out[a * q + b] = total
