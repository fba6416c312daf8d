"""What is kept of a block after a step: its draws, their running moments, and sample statistics."""
from fastprox._native.memory cimport store_lane, table_of, take
from fastprox._native.simd.lanes cimport LANES, copy, fma, has


cdef class Recorder(Compiled):
    """`draws` is (chain, draw, dim) and `trace` (chain, draw, 4), with the columns of `chains.TRACE`.

    Either may be None. Given a `centre`, the moments cover the squares about it too.
    """

    def __init__(self, Readout readout, draws, trace, centre):
        self.readout = readout
        self.dim = readout.dim
        self.held += [draws, trace]
        self.centre = self.hold(centre, self.dim)
        if draws is not None:
            self.draws = table_of(draws[:, 0])
            self.draw_stride = draws.strides[1] // 8
        if trace is not None:
            self.trace = table_of(trace[:, 0])
            self.trace_stride = trace.strides[1] // 8
        self.cost = 3 * self.dim
        self.uses(readout, self.dim + 5, 1)

    cdef void record(self, const Block* block, const Py_ssize_t* chain, Py_ssize_t draw, vec* moments,
                     double count, vec* scratch) noexcept nogil:
        """Write draw number `draw`; it is the `count`-th that the moments have seen."""
        cdef Py_ssize_t g, j, slot, d = self.dim
        cdef vec* x = take(&scratch, block.groups * d)
        cdef vec* value = take(&scratch, block.groups)
        cdef vec* statistics = take(&scratch, block.groups * 4)
        cdef Table draws = self.draws, trace = self.trace
        copy(value, block.value, block.groups)
        self.readout.apply(block.groups, block.x, block.streams, x, value, scratch)
        for g in range(block.groups):
            statistics[4 * g] = value[g]
            statistics[4 * g + 1] = block.tally[g].latest
            statistics[4 * g + 2] = block.tally[g].divergences
            statistics[4 * g + 3] = block.tally[g].kinetic
        if draws.data:
            draws.data += draw * self.draw_stride
        if trace.data:
            trace.data += draw * self.trace_stride
        for slot in range(block.groups * LANES):
            if has(block.live, slot):
                store_lane(x, slot, draws, chain[slot])
                store_lane(statistics, slot, trace, chain[slot])
        if moments == NULL:
            return
        for _ in range(block.groups):
            update(moments, x, d, count)
            moments += 2 * d
            if self.centre:
                for j in range(d):
                    x[j] = (x[j] - self.centre[j]) * (x[j] - self.centre[j])
                update(moments, x, d, count)
                moments += 2 * d
            x += d


cdef inline void update(vec* moments, const vec* x, Py_ssize_t dim, double count) noexcept nogil:
    """Welford's update of `dim` means, then `dim` sums of squared deviations."""
    cdef Py_ssize_t j
    cdef double share = 1 / count
    cdef vec deviation
    for j in range(dim):
        deviation = x[j] - moments[j]
        moments[j] += share * deviation
        moments[dim + j] = fma(deviation, x[j] - moments[j], moments[dim + j])
