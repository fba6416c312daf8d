"""Chebyshev series whose lanes are draws, each with coefficients of its own."""
from libc.string cimport memcpy

import numpy as np

from fastprox._native.simd.functions cimport exp
from fastprox._native.simd.lanes cimport LANES, fma, smaller, splat, vec


cdef extern from "unaligned.h" nogil:
    vec load "fp_load"(const double* numbers)


def exp_of_series(
    const double[:, ::1] coefficients, const double[:, ::1] x, const double[::1] centre, const double[::1] scale,
    double most,
):
    """exp of the sum over k of coefficients[k, d] T_k(scale[d] (x[i, d] - centre[d])), which is cut at `most`.

    The sum is by Clenshaw's recurrence. The draws d must fill pairs of vectors.
    """
    cdef Py_ssize_t draws = x.shape[1], i, pair, d, k
    if not coefficients.shape[1] == len(centre) == len(scale) == draws or draws % (2 * LANES) or not len(coefficients):
        raise ValueError("the arrays have the wrong shape")
    result = np.empty((x.shape[0], draws))
    cdef double[:, ::1] out = result
    cdef vec left, right, a, a_before, b, b_before, step
    with nogil:
        for i in range(x.shape[0]):
            for pair in range(draws // (2 * LANES)):
                d = 2 * LANES * pair
                left = 2.0 * load(&scale[d]) * (load(&x[i, d]) - load(&centre[d]))
                right = 2.0 * load(&scale[d + LANES]) * (load(&x[i, d + LANES]) - load(&centre[d + LANES]))
                a = a_before = b = b_before = splat(0)
                for k in range(coefficients.shape[0] - 1, 0, -1):
                    step = fma(left, a, load(&coefficients[k, d]) - a_before)
                    a_before = a
                    a = step
                    step = fma(right, b, load(&coefficients[k, d + LANES]) - b_before)
                    b_before = b
                    b = step
                a = exp(smaller(fma(0.5 * left, a, load(&coefficients[0, d]) - a_before), splat(most)))
                b = exp(smaller(fma(0.5 * right, b, load(&coefficients[0, d + LANES]) - b_before), splat(most)))
                memcpy(&out[i, d], &a, sizeof(vec))
                memcpy(&out[i, d + LANES], &b, sizeof(vec))
    return result
