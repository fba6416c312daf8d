# To Cython a `vec` is a double and a `mask` an integer, so that arithmetic on lanes reads as on numbers.
# Compare them through the functions below, never with < or ==.
from libc.stdint cimport uint64_t


cdef extern from "lanes.h" nogil:
    ctypedef double vec "fp_vec"
    ctypedef uint64_t mask "fp_mask"
    enum: LANES "FP_LANES"

    vec splat "fp_splat"(double x)
    mask words "fp_words"(uint64_t x)
    mask less "fp_less"(vec a, vec b)
    mask at_most "fp_at_most"(vec a, vec b)
    mask equal "fp_equal"(vec a, vec b)
    mask finite "fp_finite"(vec x)
    unsigned flags "fp_flags"(mask lanes)
    int count "fp_count"(mask lanes)
    vec keep "fp_keep"(mask lanes, vec x)
    vec where "fp_select"(mask lanes, vec yes, vec no)
    vec magnitude "fp_abs"(vec x)
    vec larger "fp_max"(vec a, vec b)
    vec smaller "fp_min"(vec a, vec b)
    vec clip "fp_clip"(vec x, double low, double high)
    vec root "fp_sqrt"(vec x)
    vec fma "fp_fma"(vec a, vec b, vec c)
    vec dot "fp_dot"(const vec* a, const vec* b, Py_ssize_t length)
    int lowest "fp_lowest"(unsigned flags)
    vec descend "fp_descend"(const vec* x, double step, vec* gradient, Py_ssize_t length)
    void copy "fp_copy"(vec* to, const vec* source, Py_ssize_t length)
    void fill "fp_fill"(vec* to, double value, Py_ssize_t length)
    void copy_where "fp_copy_where"(mask lanes, vec* to, const vec* source, Py_ssize_t length)
    void interleave "fp_interleave"(vec* to, const double** sources, Py_ssize_t length)


cdef inline double* lane_of(const vec* block, Py_ssize_t rows, Py_ssize_t slot) noexcept nogil:
    """Where lane `slot` of a block with `rows` rows per group starts; its rows are LANES apart."""
    return <double*>(block + slot // LANES * rows) + slot % LANES


cdef inline bint has(const mask* lanes, Py_ssize_t slot) noexcept nogil:
    return (<const uint64_t*>lanes)[slot] != 0
