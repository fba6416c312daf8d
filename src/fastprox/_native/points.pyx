"""Evaluate a density on the rows of a plain array."""
from libc.stdint cimport uint64_t

import numpy as np

from fastprox._native.density cimport Density, Query
from fastprox._native.memory cimport Table, aligned, load_lane, store_lane, table_of, take
from fastprox._native.watch cimport Watch, new_watch, spend
from fastprox._native.simd.lanes cimport LANES, mask, vec

from fastprox._native.failures import KernelError


def evaluate_points(Density density, x, bint value_wanted, bint gradient_wanted):
    """V of shape (n,) and its gradient of shape (n, dim), or None for one that is not wanted."""
    cdef Py_ssize_t n = len(x), d = density.dim, first = 0, slot, lanes
    cdef Py_ssize_t groups = (n + LANES - 1) // LANES
    if not density.needs_python:
        groups = min(groups, 4)
    value = np.empty((n, 1)) if value_wanted else None
    gradient = np.empty((n, d)) if gradient_wanted else None
    buffer = np.empty(groups * (2 * d + 2 + density.scratch) * LANES + 8)
    cdef Table points = table_of(x), values = table_of(value), gradients = table_of(gradient)
    if points.columns != d:
        raise ValueError(f"expected {d} columns")
    cdef list errors = []
    cdef int stop = 0, status = 0
    cdef Watch watch = new_watch(&stop, errors)
    cdef vec* scratch = aligned(buffer)
    cdef vec* block = take(&scratch, groups * d)
    cdef mask* live = <mask*>take(&scratch, groups)
    cdef Query query = Query(groups, block, NULL, NULL, live, &watch)
    if value_wanted:
        query.value = take(&scratch, groups)
    if gradient_wanted:
        query.gradient = take(&scratch, groups * d)
    with nogil:
        while first < n and not status:
            lanes = min(groups * LANES, n - first)
            query.groups = (lanes + LANES - 1) // LANES
            for slot in range(query.groups * LANES):
                load_lane(block, slot, points, first + min(slot, lanes - 1))
                (<uint64_t*>live)[slot] = -<uint64_t>(slot < lanes)
            status = spend(&watch, density.cost * lanes) or density.evaluate(&query, scratch)
            for slot in range(lanes):
                store_lane(query.value, slot, values, first + slot)
                store_lane(query.gradient, slot, gradients, first + slot)
            first += lanes
    if errors:
        raise errors[0]
    if status:
        raise KernelError(status, watch.detail)
    return value[:, 0] if value_wanted else None, gradient
