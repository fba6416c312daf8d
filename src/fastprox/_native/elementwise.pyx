"""Vectorised special functions on plain arrays, without the GIL. Their namesakes in SciPy are scalar."""
from libc.string cimport memcpy

import numpy as np

from fastprox._native.simd.functions cimport decay, exp_less, log1p_batch, log_batch, tail_batch
from fastprox._native.simd.lanes cimport LANES, equal, fill, less, magnitude, smaller, splat, vec, where


cdef enum:
    BATCH = 4  # vectors that are computed side by side, so that the processor need not wait for any one result

ctypedef void (*Function)(const vec* x, vec* out) noexcept nogil


def exp(x):
    return mapped(exp_batch, x)


def expit(x):
    """1 / (1 + exp(-x))."""
    return mapped(expit_batch, x)


def log_expit(x):
    return mapped(log_expit_batch, x)


def ndtr(x):
    """The standard normal distribution function."""
    return mapped(ndtr_batch, x)


def log_ndtr(x):
    return mapped(log_ndtr_batch, x)


cdef mapped(Function function, values):
    source = np.asarray(values, float)
    if not (source.flags.forc and source.flags.aligned):
        source = source.copy("K")
    result = np.empty_like(source)  # in the same order of axes, so that a transposed array is not copied
    cdef const double[::1] numbers = source.ravel("K")
    cdef double[::1] results = result.ravel("K")
    cdef Py_ssize_t first = 0, width = BATCH * LANES, left
    cdef vec x[BATCH]
    cdef vec out[BATCH]
    with nogil:
        while first + width <= numbers.shape[0]:
            memcpy(x, &numbers[first], sizeof(x))
            apply(function, x, out)
            memcpy(&results[first], out, sizeof(out))
            first += width
        left = numbers.shape[0] - first
        if left:
            fill(x, 0, BATCH)
            memcpy(x, &numbers[first], left * sizeof(double))
            apply(function, x, out)
            memcpy(&results[first], out, left * sizeof(double))
    return result


cdef inline void apply(Function function, const vec* x, vec* out) noexcept nogil:
    function(x, out)
    for k in range(BATCH):
        out[k] = where(equal(x[k], x[k]), out[k], x[k])  # NaN stays NaN


cdef void exp_batch(const vec* x, vec* out) noexcept nogil:
    cdef vec zeros[BATCH]
    fill(zeros, 0, BATCH)
    exp_less(out, x, zeros, BATCH)


cdef void expit_batch(const vec* x, vec* out) noexcept nogil:
    cdef vec e[BATCH]
    decay(e, x, BATCH)
    for k in range(BATCH):
        out[k] = where(less(x[k], splat(0)), e[k], splat(1)) / (1.0 + e[k])


cdef void log_expit_batch(const vec* x, vec* out) noexcept nogil:
    cdef vec e[BATCH]
    decay(e, x, BATCH)
    log1p_batch(out, e, BATCH)
    for k in range(BATCH):
        out[k] = smaller(x[k], splat(0)) - out[k]


cdef inline void tails(const vec* x, vec* scaled, vec* bell) noexcept nogil:
    """Phi(-|x|) is `scaled` times `bell`, which is exp(-x^2 / 2)."""
    cdef vec s[BATCH]
    for k in range(BATCH):
        s[k] = smaller(magnitude(x[k]), splat(1e200))
    tail_batch(scaled, bell, s, BATCH)


cdef void ndtr_batch(const vec* x, vec* out) noexcept nogil:
    cdef vec bell[BATCH]
    tails(x, out, bell)
    for k in range(BATCH):
        out[k] = where(less(x[k], splat(0)), out[k] * bell[k], 1.0 - out[k] * bell[k])


cdef void log_ndtr_batch(const vec* x, vec* out) noexcept nogil:
    cdef vec scaled[BATCH]
    cdef vec bell[BATCH]
    cdef vec inner[BATCH]
    cdef vec lost
    tails(x, scaled, bell)
    for k in range(BATCH):
        inner[k] = where(less(x[k], splat(0)), scaled[k], 1.0 - scaled[k] * bell[k])
    log_batch(out, inner, BATCH)
    for k in range(BATCH):
        lost = (1.0 - inner[k]) - scaled[k] * bell[k]  # the rounding error of 1 - Phi(-x)
        out[k] += where(less(x[k], splat(0)), -0.5 * x[k] * x[k], lost / inner[k])
