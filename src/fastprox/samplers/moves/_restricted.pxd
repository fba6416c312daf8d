from libc.math cimport INFINITY

from fastprox._native.density cimport Terms
from fastprox._native.simd.lanes cimport vec


cdef struct Restriction:  # the factor exp(-sum of l1 |x - kink|) on the box [lower, upper]
    const double* l1
    const double* kink
    const double* lower
    const double* upper


cdef inline const Restriction* restriction_of(Restriction* out, Terms terms, Py_ssize_t first) noexcept nogil:
    """Describe `terms` from coordinate `first` on; NULL for None."""
    if terms is None:
        return NULL
    out[0] = Restriction(terms.l1 + first, terms.kink + first, terms.lower + first, terms.upper + first)
    return out


cdef inline bint is_free(const Restriction* r, Py_ssize_t j) noexcept nogil:
    return r.l1[j] == 0 and r.lower[j] == -INFINITY and r.upper[j] == INFINITY


cdef vec restricted_draw(const Restriction* r, Py_ssize_t j, vec centre, double sd, vec u,
                         vec* log_mass) noexcept nogil
cdef vec restricted_log_mass(const Restriction* r, Py_ssize_t dim, const vec* centre, double sd) noexcept nogil
cdef vec penalty(const Restriction* r, Py_ssize_t dim, const vec* x) noexcept nogil
cdef vec shrink(const Restriction* r, Py_ssize_t j, vec x, vec step) noexcept nogil
