from fastprox._native.simd.lanes cimport mask, vec


cdef extern from "random.h" nogil:
    ctypedef struct Stream "fp_stream":
        mask a, b, c, counter

    mask next_bits "fp_next"(Stream* stream)
    vec uniform "fp_uniform"(Stream* stream)
    vec log_uniform "fp_log_uniform"(Stream* stream)


cdef enum:
    STREAM_ROWS = 4


cdef void normals(Stream* stream, vec* out, Py_ssize_t count) noexcept nogil
cdef void noisy(Stream* stream, const vec* centre, double sd, vec* out, Py_ssize_t count) noexcept nogil
cdef void noisy_descent(Stream* stream, const vec* x, const vec* gradient, double drift, double sd, vec* out,
                        Py_ssize_t count) noexcept nogil
cdef void relax(Stream* stream, mask live, vec* x, const double* mean, const double* rate, double sd,
                Py_ssize_t count) noexcept nogil
cdef Stream side_stream(const Stream* stream) noexcept nogil
