"""Potentials that the user supplies, as Python callables or as C functions."""
from libc.math cimport NAN
from libc.stdint cimport uint64_t, uintptr_t

import sys

import numpy as np

from fastprox.errors import SamplingError

from fastprox._native.density cimport Density, Query, finite_lanes, preset
from fastprox._native.flat cimport from_points, registers_for, to_points
from fastprox._native.memory cimport Table, load_lane, store_lane, table_of, take
from fastprox._native.watch cimport FATAL_CODE, OK, STOPPED, UNWRITTEN, Watch, keep_error, spend
from fastprox._native.simd.lanes cimport LANES, fill, has, lane_of, mask, splat, vec, where


cdef extern from "pythread.h" nogil:  # Cython's own declarations ask for the GIL, which these do not need
    ctypedef struct Py_tss_t:
        pass
    Py_tss_t* PyThread_tss_alloc()
    int PyThread_tss_create(Py_tss_t* key)
    void* PyThread_tss_get(Py_tss_t* key)
    int PyThread_tss_set(Py_tss_t* key, void* value)

ctypedef int (*LogDensity)(size_t, const double*, double*, double*, void*) noexcept nogil

# A NaN that no arithmetic produces: if it survives a call, the function never wrote its result.
cdef uint64_t SENTINEL = 0x7FF8DEADBEEF0001ULL
# Another, for a point that compiled code has declared to be outside its support. Sums keep a NaN's bits.
cdef uint64_t BAD_BITS = 0x7FF8DEADBEEF0002ULL
BAD_POINT = np.uint64(BAD_BITS).view(np.float64)

# Each thread's Watch while it is inside a compiled log density, and otherwise NULL.
cdef Py_tss_t* CALLER = PyThread_tss_alloc()
if CALLER == NULL or PyThread_tss_create(CALLER):
    raise MemoryError


def is_bad_point(values):
    """Which of these values of V are NaN because compiled code said so, and not by a slip."""
    return values.view(np.uint64) == BAD_BITS


cdef class PythonDensity(Density):
    """`function(x, value_wanted, gradient_wanted)` returns contiguous (n, 1) and (n, dim) arrays."""

    cdef object function

    def __init__(self, function, Py_ssize_t dim):
        self.function = function
        self.dim = dim
        self.scratch = 1
        self.cost = 1000 + 10 * dim
        self.needs_python = True

    cdef int evaluate(self, const Query* query, vec* scratch) noexcept nogil:
        preset(query, self.dim, NAN)
        with gil:
            try:
                self.call(query, finite_lanes(query, self.dim, &scratch))
            except BaseException as error:
                return keep_error(query.watch, error)
        return OK

    cdef int call(self, const Query* query, const mask* asked) except -1:
        cdef Py_ssize_t row, slot
        cdef list slots = [slot for slot in range(query.groups * LANES) if has(asked, slot)]
        if not slots:
            return 0
        x = np.empty((len(slots), self.dim))
        cdef Table points = table_of(x), values, gradients
        for row, slot in enumerate(slots):
            store_lane(query.x, slot, points, row)
        value, gradient = self.function(x, query.value != NULL, query.gradient != NULL)
        values = table_of(value)
        gradients = table_of(gradient)
        for row, slot in enumerate(slots):
            if query.value:
                load_lane(query.value, slot, values, row)
            if query.gradient:
                load_lane(query.gradient, slot, gradients, row)
        return 0


cdef class UnraisableHook:
    """Stops the run whose compiled log density raised, and passes every other exception on to `previous`.

    Numba, ctypes and cffi cannot raise through C. They tell `sys.unraisablehook`, and return as if all were well.
    """

    cdef object previous

    def __init__(self, previous):
        self.previous = previous

    def __call__(self, unraisable):
        cdef Watch* watch = <Watch*>PyThread_tss_get(CALLER)
        if watch == NULL:
            self.previous(unraisable)
            return
        error = SamplingError(
            f"The compiled log density raised {unraisable.exc_value!r}. Return a positive code at a bad point "
            "instead, or state the support with Composite(target, lower=..., upper=...)."
        )
        error.__cause__ = unraisable.exc_value
        keep_error(watch, error)


cdef class CDensity(Density):
    """A C function that gives the log density and its gradient at one point."""

    cdef LogDensity function
    cdef void* user_data

    def __init__(self, owner, uintptr_t function, uintptr_t user_data, Py_ssize_t dim):
        self.held.append(owner)
        self.function = <LogDensity>function
        self.user_data = <void*>user_data
        self.dim = dim
        self.scratch = 2 * (dim + LANES) + 1
        self.cost = 20 + 10 * dim
        if not isinstance(sys.unraisablehook, UnraisableHook):
            sys.unraisablehook = UnraisableHook(sys.unraisablehook)

    cdef int evaluate(self, const Query* query, vec* scratch) noexcept nogil:
        cdef void* outer = PyThread_tss_get(CALLER)
        PyThread_tss_set(CALLER, query.watch)
        cdef int status = self.call(query, scratch)
        PyThread_tss_set(CALLER, outer)
        return status

    cdef int call(self, const Query* query, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, j, lane, d = self.dim, width = registers_for(d)
        cdef const mask* asked = finite_lanes(query, d, &scratch)
        cdef vec* points = take(&scratch, LANES * width)
        cdef vec* slopes = take(&scratch, LANES * width)
        cdef vec value = splat(NAN)
        cdef vec* gradient
        cdef int status
        for g in range(query.groups):
            to_points(points, query.x + g * d, d)
            fill(slopes, 0, LANES * width)
            for lane in range(LANES):
                if has(asked + g, lane):
                    status = self.call_at(<double*>(points + lane * width), <double*>(slopes + lane * width),
                                          lane_of(&value, 1, lane), query.watch)
                    if status:
                        return status
            if query.value:
                query.value[g] = where(asked[g], value, splat(NAN))
            if query.gradient:
                gradient = query.gradient + g * d
                from_points(gradient, slopes, d)
                for j in range(d):
                    gradient[j] = where(asked[g], -gradient[j], splat(NAN))
        return OK

    cdef inline int call_at(self, double* x, double* slope, double* value, Watch* watch) noexcept nogil:
        """Write V at one point, and the log density's slope. Both are NaN at a bad point."""
        cdef Py_ssize_t j
        cdef double level
        (<uint64_t*>&level)[0] = SENTINEL
        cdef int code = self.function(self.dim, x, slope, &level, self.user_data)
        if watch.stop[0]:
            return STOPPED
        if code < 0:
            watch.detail = code
            return FATAL_CODE
        if code > 0:
            (<uint64_t*>value)[0] = BAD_BITS
            for j in range(self.dim):
                slope[j] = NAN
        elif (<uint64_t*>&level)[0] == SENTINEL:
            return UNWRITTEN
        else:
            value[0] = -level
        return spend(watch, 1e4)  # its true cost is unknown, so look at the clock often
