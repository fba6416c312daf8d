"""A mixed model's likelihood, with a gradient in single precision that only steers Hamiltonian leaps."""
import numpy as np

from libc.stdint cimport int32_t
from libc.string cimport memset

from fastprox._native.density cimport Density, Query
from fastprox._native.memory cimport take
from fastprox._native.simd.lanes cimport LANES, vec
from fastprox._native.simd.single cimport PACKED, logistic, narrow, packs_of, poisson, single, widen
from fastprox._native.watch cimport OK, STOPPED, spend

cdef enum:
    BAND = 128  # rows whose predictors stay in the first cache


cdef class GuidedRows(Density):
    """The value is that of `exact`. The rows are logistic ones, or else Poisson, with these `weights` and `labels`.

    With v = x - `reference`, which is small enough to be rounded, row i has the predictor offset[i] + the sum over w of
    values[w, i] v[index[w, i]]. The first `dense` terms read v[w] in every row. Terms beyond `values` have ones.
    """

    cdef Density exact
    cdef bint is_logistic
    cdef Py_ssize_t rows, dense, valued, terms
    cdef const double* reference
    cdef const float* offset
    cdef const float* weights
    cdef const float* labels
    cdef const float* values
    cdef const int32_t* index

    def __init__(self, Density exact, bint is_logistic, weights, labels, reference, offset, Py_ssize_t dense, index,
                 values):
        self.exact = exact
        self.dim = exact.dim
        self.is_logistic = is_logistic
        self.terms, self.rows = index.shape
        self.dense = dense
        self.valued = len(values)
        self.reference = self.hold(reference, self.dim)
        self.offset = self.hold_singles(offset.astype(np.float32), self.rows)
        self.weights = self.hold_singles(weights.astype(np.float32), self.rows)
        self.labels = self.hold_singles(labels.astype(np.float32), self.rows)
        self.values = self.hold_singles(values.astype(np.float32, order="C"), self.valued * self.rows)
        self.index = <const int32_t*>self.hold_singles(index.astype(np.int32, order="C").view(np.float32), index.size)
        self.scratch = 2 * self.dim + BAND + 1
        self.uses(exact, 0, 0.5)

    cdef int evaluate(self, const Query* query, vec* scratch) noexcept nogil:
        cdef Query value = query[0]
        cdef Py_ssize_t pack
        value.gradient = NULL
        cdef int status = self.exact.evaluate(&value, scratch) if query.value else OK
        for pack in range(packs_of(query.groups) if query.gradient else 0):
            status = status or self.steer(query, pack * PACKED, scratch)
        return status

    cdef int steer(self, const Query* query, Py_ssize_t group, vec* scratch) noexcept nogil:
        """Write the gradients of the groups that share a register with `group`."""
        cdef Py_ssize_t band, first, j, d = self.dim
        cdef single* v = <single*>take(&scratch, d)
        cdef single* gradient = <single*>take(&scratch, d)
        cdef single* eta = <single*>take(&scratch, BAND)
        cdef const vec* x
        cdef int part
        for part in range(PACKED):  # a spare half repeats the last group
            x = query.x + min(group + part, query.groups - 1) * d
            for j in range(d):
                scratch[0] = x[j] - self.reference[j]
                narrow(v + j, part, scratch, 1)
        memset(gradient, 0, d * sizeof(single))
        for band in range((self.rows + BAND - 1) // BAND):
            first = band * BAND
            self.add_band(first, min(<Py_ssize_t>BAND, self.rows - first), v, eta, gradient)
            if band % 256 == 255 and spend(query.watch, 256 * BAND * LANES):
                return STOPPED
        for part in range(min(<Py_ssize_t>PACKED, query.groups - group)):
            widen(query.gradient + (group + part) * d, gradient, part, d)
        return OK

    cdef void add_band(self, Py_ssize_t first, Py_ssize_t rows, const single* v, single* eta,
                       single* gradient) noexcept nogil:
        cdef Py_ssize_t i, w, last = self.terms - 1, stride = self.rows
        cdef const float* offset = self.offset + first
        cdef const float* weights = self.weights + first
        cdef const float* values = self.values + first
        cdef const int32_t* index = self.index + first
        for i in range(rows):  # the last term always has ones
            eta[i] = v[index[last * stride + i]] + offset[i]
        for w in range(self.valued):
            for i in range(rows):
                eta[i] = eta[i] + v[index[w * stride + i]] * values[w * stride + i]
        for w in range(self.valued, last):
            for i in range(rows):
                eta[i] = eta[i] + v[index[w * stride + i]]
        if self.is_logistic:
            logistic(rows, eta, self.labels + first)
        else:
            poisson(rows, eta, self.labels + first)
        for i in range(rows):
            eta[i] = eta[i] * weights[i]
        for w in range(self.dense):
            add_products(rows, values + w * stride, eta, gradient + w)
        for w in range(self.dense, self.terms):
            add_runs(rows, index + w * stride, values + w * stride if w < self.valued else NULL, eta, gradient)


cdef inline void add_products(Py_ssize_t rows, const float* values, const single* slope, single* total) noexcept nogil:
    cdef Py_ssize_t i = 0
    cdef single result = total[0]
    while i + 4 <= rows:  # only one addition in four waits for the one before
        result = result + ((slope[i] * values[i] + slope[i + 1] * values[i + 1])
                           + (slope[i + 2] * values[i + 2] + slope[i + 3] * values[i + 3]))
        i += 4
    while i < rows:
        result = result + slope[i] * values[i]
        i += 1
    total[0] = result


cdef inline void add_runs(Py_ssize_t rows, const int32_t* index, const float* values, const single* slope,
                          single* gradient) noexcept nogil:
    """A run of rows in one level is summed in a register, since each store would wait for the last."""
    cdef Py_ssize_t i, at = index[0]
    cdef single total = gradient[at]
    for i in range(rows):
        if index[i] != at:
            gradient[at] = total
            at = index[i]
            total = gradient[at]
        if values:
            total = total + slope[i] * values[i]
        else:
            total = total + slope[i]
    gradient[at] = total
