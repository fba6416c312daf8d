"""One SFC64 stream per chain, derived from a key and the chain's index."""
from libc.stdint cimport uint64_t, uintptr_t

import numpy as np

from fastprox._native.simd.lanes cimport count as count_lanes, flags, lowest, words


cdef extern from "ziggurat.h" nogil:
    void fp_build_ziggurat()
    void fp_normals(Stream* stream, vec* out, Py_ssize_t count)
    void fp_noisy(Stream* stream, const vec* x, double sd, vec* out, Py_ssize_t count)
    void fp_noisy_descent(Stream* stream, const vec* x, const vec* gradient, double drift, double sd, vec* out,
                          Py_ssize_t count)
    void fp_relax(Stream* stream, vec* x, const double* mean, const double* rate, double sd, Py_ssize_t count)
    void fp_relax_lane(Stream* stream, int lane, vec* x, const double* mean, const double* rate, double sd,
                       Py_ssize_t count)

fp_build_ziggurat()


cdef void normals(Stream* stream, vec* out, Py_ssize_t count) noexcept nogil:
    fp_normals(stream, out, count)


cdef void noisy(Stream* stream, const vec* centre, double sd, vec* out, Py_ssize_t count) noexcept nogil:
    """out = centre + sd xi, for the same xi that `normals` would give."""
    fp_noisy(stream, centre, sd, out, count)


cdef void noisy_descent(Stream* stream, const vec* x, const vec* gradient, double drift, double sd, vec* out,
                        Py_ssize_t count) noexcept nogil:
    """out = x - drift gradient + sd xi, in one pass."""
    fp_noisy_descent(stream, x, gradient, drift, sd, out, count)


cdef void relax(Stream* stream, mask live, vec* x, const double* mean, const double* rate, double sd,
                Py_ssize_t count) noexcept nogil:
    """x <- x + rate (mean - x) + sd xi, in one pass, for the `live` lanes at least."""
    if count_lanes(live) == 1:
        fp_relax_lane(stream, lowest(flags(live)), x, mean, rate, sd, count)
    else:
        fp_relax(stream, x, mean, rate, sd, count)


cdef Stream side_stream(const Stream* stream) noexcept nogil:
    """An unrelated stream that is a function of this one's state, which does not advance."""
    cdef Stream side = stream[0]
    side.counter = side.counter ^ words(0xD1B54A32D192ED03ULL)
    for _ in range(16):
        next_bits(&side)
    return side


cdef inline uint64_t scramble(uint64_t z) noexcept nogil:
    """The SplitMix64 finaliser: a bijection in which every bit affects every other."""
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return z ^ (z >> 31)


def seed_streams(key, Py_ssize_t chains):
    """The (chains, 4) states, laid out as NumPy's SFC64 does, for a key of three 64-bit words."""
    states = np.empty((chains, STREAM_ROWS), dtype=np.uint64)
    cdef uint64_t* state = <uint64_t*><uintptr_t>states.ctypes.data
    cdef uint64_t a = key[0], b = key[1], c = key[2], index
    for index in range(<uint64_t>chains):
        state[0] = scramble(a + index * 0x9E3779B97F4A7C15ULL)
        state[1] = scramble(b + state[0])
        state[2] = scramble(c + state[1])
        state[3] = 1
        state += STREAM_ROWS
    return states
