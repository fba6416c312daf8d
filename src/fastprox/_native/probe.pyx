"""The vectorised functions and the generator on plain arrays, for tests and benchmarks."""
from cpython.time cimport monotonic

import numpy as np

from fastprox._native.compiled cimport Compiled
from fastprox._native.memory cimport Table, aligned, load_lane, store_lane, table_of
from fastprox._native.streams cimport STREAM_ROWS, Stream, next_bits, normals, uniform
from fastprox._native.simd cimport functions
from fastprox._native.simd.lanes cimport LANES, mask, vec

from fastprox._native.streams import seed_streams


def declare_scratch(Compiled part, Py_ssize_t rows):
    """Overwrite the scratch that `part` declares, to plant an overrun for the checked build to catch."""
    part.scratch = rows


def apply(str name, x):
    """exp, expm1, log, log1p, sin, cos, log_ndtr, its `mills` slope or ndtri_exp of a vector."""
    out = np.array(x, dtype=float).reshape(-1, 1)
    cdef Table table = table_of(out)
    cdef Py_ssize_t first, lane, count = len(out)
    cdef vec value, other
    for first in range(0, count, LANES):
        for lane in range(LANES):
            load_lane(&value, lane, table, min(first + lane, count - 1))
        if name == "exp":
            value = functions.exp(value)
        elif name == "expm1":
            value = functions.expm1(value)
        elif name == "log":
            value = functions.log(value)
        elif name == "log1p":
            value = functions.log1p(value)
        elif name == "sin":
            functions.sincos(value, &value, &other)
        elif name == "cos":
            functions.sincos(value, &other, &value)
        elif name == "log_ndtr":
            value = functions.log_ndtr(value, &other)
        elif name == "mills":
            functions.log_ndtr(value, &other)
            value = other
        elif name == "ndtri_exp":
            value = functions.ndtri_exp(value)
        else:
            raise KeyError(name)
        for lane in range(min(LANES, count - first)):
            store_lane(&value, lane, table, first + lane)
    return out[:, 0]


def draw(str kind, streams, Py_ssize_t count):
    """The next `count` "bits", "uniform" or "normal" numbers of each of the (chains, 4) streams."""
    cdef Py_ssize_t first, lane, j, chains = len(streams)
    out = np.empty((chains, count), dtype=np.uint64 if kind == "bits" else float)
    buffer = np.empty(count * LANES + 8)
    cdef Table source = table_of(streams), table = table_of(out)
    cdef vec* numbers = aligned(buffer)
    cdef Stream stream
    if source.columns != STREAM_ROWS:
        raise ValueError("streams must have shape (chains, 4)")
    for first in range(0, chains, LANES):
        for lane in range(LANES):
            load_lane(<vec*>&stream, lane, source, min(first + lane, chains - 1))
        if kind == "normal":
            normals(&stream, numbers, count)
        elif kind == "uniform":
            for j in range(count):
                numbers[j] = uniform(&stream)
        else:
            for j in range(count):
                (<mask*>numbers)[j] = next_bits(&stream)
        for lane in range(min(LANES, chains - first)):
            store_lane(numbers, lane, table, first + lane)
    return out


def normal_rate(Py_ssize_t count):
    """Normal numbers per second on one thread, over about `count` of them that stay in cache."""
    cdef Py_ssize_t lane, batch = 128, batches = max(1, count // (batch * LANES))
    buffer = np.empty(batch * LANES + 8)
    streams = seed_streams((1, 2, 3), LANES)
    cdef vec* numbers = aligned(buffer)
    cdef Stream stream
    for lane in range(LANES):
        load_lane(<vec*>&stream, lane, table_of(streams), lane)
    cdef double began = monotonic()
    with nogil:
        for _ in range(batches):
            normals(&stream, numbers, batch)
    return batches * batch * LANES / (monotonic() - began)
