"""Check a traced program, and run it on blocks of chains as a potential or as a map."""
from libc.stdint cimport int32_t, int64_t

import numpy as np

from fastprox._native.compiled cimport Compiled
from fastprox._native.density cimport Density, Query
from fastprox._native.memory cimport Table, aligned, load_lane, store_lane, table_of, take
from fastprox._native.readout cimport Readout
from fastprox._native.simd.lanes cimport LANES, copy, vec
from fastprox._native.streams cimport Stream
from fastprox._native.watch cimport OK
from fastprox._tracing._instructions cimport Instruction, Memory, Op, Operand, execute


cdef enum:
    TILE_ROWS = 64  # a loop's ten or so temporaries, of this many rows each, stay in the first cache
    MOST_GROUPS = 4  # that share a dispatch; more would push the tapes out of that cache
    WHOLE = 0x7FFFFFFF  # a tile that has every row

TILE = TILE_ROWS


cdef struct Loop:
    int32_t end  # its instructions follow those of the loop before, and stop here
    int32_t rows  # they run tile by tile over this many rows; or, if it is zero, one after another on all their own


cdef class Routine(Compiled):
    """Instructions that fill a tape of `size` rows, whose first `dim` are the input.

    The arrays are as `Program` describes them. No index in them is trusted.
    """

    cdef const Instruction* code
    cdef const Loop* loops
    cdef const double* data
    cdef const int32_t* indices
    cdef const int32_t* outputs
    cdef Py_ssize_t loop_count, data_count, index_count, output_count

    def __init__(self, Py_ssize_t dim, Py_ssize_t size, code, loops, data, indices, outputs):
        self.dim = dim
        self.scratch = size
        self.loop_count = len(loops)
        self.data_count = len(data)
        self.index_count = len(indices)
        self.output_count = len(outputs)
        self.code = <const Instruction*>self.data_of(code, b"i", len(code) * sizeof(Instruction) // 4)
        self.loops = <const Loop*>self.data_of(loops, b"i", 2 * len(loops))
        self.data = self.hold(data, len(data))
        self.indices = <const int32_t*>self.data_of(indices, b"i", len(indices))
        self.outputs = <const int32_t*>self.data_of(outputs, b"i", len(outputs))
        if not (0 < dim <= size < WHOLE and are_below(self.outputs, len(outputs), size)):
            raise ValueError("the program's input or output is outside its tape")
        self.check(len(code))

    cdef int check(self, Py_ssize_t count) except -1:
        """Check every instruction, and add up their costs."""
        cdef Py_ssize_t at, begin = 0
        cdef Loop loop
        self.cost = 0.1 * (self.dim + self.output_count)
        for loop in self.loops[:self.loop_count]:
            if not begin <= loop.end <= count or loop.rows < 0:
                raise ValueError("a loop of the program is outside its instructions")
            for at in range(begin, loop.end):
                if not self.is_valid(self.code + at, loop.rows):
                    raise ValueError(f"instruction {at} of the program is unknown, or reaches outside its memory")
                self.cost += nanoseconds(self.code + at)
            begin = loop.end
        return 0

    cdef bint is_valid(self, const Instruction* code, int64_t loop_rows) noexcept:
        cdef int64_t n = code.rows, width = code.width, table = code.table
        cdef int64_t tile = TILE_ROWS if loop_rows else WHOLE
        if not (0 <= code.op < Op.INPUT and n > 0 and width >= 0 and table >= 0 and loop_rows in (0, n)):
            return False
        if not (self.has_rows(code.b, n, tile) and self.has_rows(code.c, n, tile)):
            return False
        if code.op > Op.RECURRENCE:
            return not loop_rows and self.has_matrices(code)
        cdef bint reads_data = Op.DATA_COPY <= code.op <= Op.DATA_MUL_ADD or code.op == Op.DATA_DOT
        cdef bint reads = 0 <= code.a.start <= self.data_count - n if reads_data else self.has_rows(code.a, n, tile)
        cdef bint writes = code.out.stride == 1 and self.has_rows(code.out, n, tile)
        cdef bint has_indices = table + n <= self.index_count
        cdef bint has_matrix = table + n * width <= self.data_count
        if code.op == Op.GATHER:
            return reads and writes and has_indices and are_below(self.indices + table, n, self.scratch)
        if code.op == Op.SCATTER:
            writes = self.has_block(code.out, width)
            return reads and writes and has_indices and are_below(self.indices + table, n, width)
        if code.op == Op.MATVEC:
            return self.has_block(code.a, width) and writes and has_matrix
        if code.op == Op.VECMAT:
            return reads and code.a.stride == 1 and self.has_block(code.out, width) and has_matrix
        if Op.SUM <= code.op <= Op.DATA_DOT:
            return reads and self.has_block(code.out, 1)
        return reads and writes

    cdef bint has_matrices(self, const Instruction* code) noexcept:
        cdef int64_t n = code.rows, width = code.width
        cdef int64_t out = n * n, a = n * n, b = n * n if code.op == Op.CHOLESKY_ADJOINT else 0
        if code.op == Op.INNER_PRODUCTS:
            out = n * width
            a = n * code.table
            b = width * code.table
        elif code.op == Op.SUBSTITUTE:
            out = b = n * width
        elif code.op == Op.ELIMINATE:
            a = n * max(width, n)
            out = a + 2
            if width < n:
                return False
        if overlap(code.out.start, out, code.a.start, a) or overlap(code.out.start, out, code.b.start, b):
            return False
        return self.has_block(code.out, out) and self.has_block(code.a, a) and self.has_block(code.b, b)

    cdef bint has_block(self, Operand operand, int64_t entries) noexcept:
        return operand.advance == 0 and 0 <= operand.start <= self.scratch - entries

    cdef bint has_rows(self, Operand operand, int64_t rows, int64_t tile) noexcept:
        """An operand either moves on with its rows, or is a temporary that each tile uses again."""
        if operand.advance not in (0, operand.stride):
            return False
        cdef int64_t last = operand.start + ((rows if operand.advance else min(rows, tile)) - 1) * operand.stride
        return 0 <= operand.start < self.scratch and 0 <= last < self.scratch

    def __call__(self, points):
        """The outputs for each row of `points`, a contiguous (n, dim) array."""
        cdef Py_ssize_t group, slot, first, n = len(points)
        results = np.empty((n, self.output_count))
        buffer = np.empty((self.dim + self.output_count + self.scratch) * LANES + 8)
        cdef Table given = table_of(points), found = table_of(results)
        if given.columns != self.dim:
            raise ValueError(f"expected {self.dim} columns")
        cdef vec* tape = aligned(buffer)
        cdef vec* x = take(&tape, self.dim)
        cdef vec* out = take(&tape, self.output_count)
        for group in range((n + LANES - 1) // LANES):
            first = group * LANES
            for slot in range(LANES):
                load_lane(x, slot, given, min(first + slot, n - 1))
            with nogil:
                self.run(1, x, NULL, out, tape)
            for slot in range(min(<Py_ssize_t>LANES, n - first)):
                store_lane(out, slot, found, first + slot)
        return results

    cdef void run(self, Py_ssize_t groups, const vec* x, vec* value, vec* rest, vec* tape) noexcept nogil:
        """Write the first output to `value`, unless that is NULL, and the remaining ones to `rest`."""
        cdef Py_ssize_t g, j, done = 0, skipped = value != NULL
        cdef Py_ssize_t size = self.scratch, width = self.output_count - skipped
        cdef const int32_t* outputs = self.outputs + skipped
        cdef Memory memory = Memory(tape, 0, size, self.data, self.indices)
        while done < groups:
            memory.groups = min(groups - done, <Py_ssize_t>MOST_GROUPS)
            for g in range(memory.groups):
                copy(tape + g * size, x + (done + g) * self.dim, self.dim)
            self.run_loops(&memory)
            for g in range(memory.groups):
                if value:
                    value[done + g] = tape[g * size + self.outputs[0]]
                for j in range(width):
                    rest[(done + g) * width + j] = tape[g * size + outputs[j]]
            done += memory.groups

    cdef void run_loops(self, const Memory* memory) noexcept nogil:
        """A long loop takes two groups at a time, so that each entry of a matrix that is loaded serves both."""
        cdef const Instruction* begin = self.code
        cdef Memory pair = memory[0]
        cdef Py_ssize_t g, tile
        cdef Loop loop
        for loop in self.loops[:self.loop_count]:
            if not loop.rows:
                execute(begin, self.code + loop.end, memory, 0, WHOLE)
            for g in range((memory.groups + 1) // 2):
                pair.tape = memory.tape + 2 * g * memory.size
                pair.groups = min(2, memory.groups - 2 * g)
                for tile in range((loop.rows + <Py_ssize_t>TILE_ROWS - 1) // TILE_ROWS):
                    execute(begin, self.code + loop.end, &pair, tile * TILE_ROWS, TILE_ROWS)
            begin = self.code + loop.end


cdef bint overlap(int64_t start, int64_t entries, int64_t other_start, int64_t other_entries) noexcept:
    return max(start, other_start) < min(start + entries, other_start + other_entries)


cdef bint are_below(const int32_t* indices, Py_ssize_t count, int64_t limit) noexcept:
    cdef Py_ssize_t i
    for i in range(count):
        if not 0 <= indices[i] < limit:
            return False
    return True


cdef double nanoseconds(const Instruction* code) noexcept:
    """An instruction's rough cost for one chain: its dispatch, and its arithmetic."""
    cdef double work = 10 if Op.SQRT <= code.op <= Op.NDTRI or code.op in (Op.POWER, Op.LOGADDEXP) else 1
    if Op.GAMMA_LOGIT <= code.op <= Op.BETA_LOGIT_SLOPE:
        work = 500
    elif code.op == Op.MATVEC or code.op == Op.VECMAT:
        work = 0.5 * code.width
    elif code.op > Op.RECURRENCE:
        work = <double>(code.table or code.rows) * (code.width or code.rows)
    return 0.3 + 0.06 * code.rows * work


cdef class TracedDensity(Density):
    """Its routines give V alone, its gradient alone, and V followed by its gradient."""

    cdef Routine value, gradient, both

    def __init__(self, Routine value not None, Routine gradient not None, Routine both not None):
        self.value = value
        self.gradient = gradient
        self.both = both
        self.dim = both.dim
        outputs = value.output_count, gradient.output_count, both.output_count
        if outputs != (1, self.dim, self.dim + 1) or not value.dim == gradient.dim == self.dim:
            raise ValueError("the routines do not give a value and its gradient")
        self.uses(value, 0, 0)
        self.uses(gradient, 0, 0)
        self.uses(both, 0, 1)

    cdef int evaluate(self, const Query* query, vec* scratch) noexcept nogil:
        if query.value and query.gradient:
            self.both.run(query.groups, query.x, query.value, query.gradient, scratch)
        elif query.gradient:
            self.gradient.run(query.groups, query.x, NULL, query.gradient, scratch)
        elif query.value:
            self.value.run(query.groups, query.x, query.value, NULL, scratch)
        return OK


cdef class TracedReadout(Readout):
    """x is the routine's output."""

    cdef Routine routine

    def __init__(self, Routine routine not None):
        self.routine = routine
        self.dim = routine.output_count
        self.uses(routine, 0, 1)

    cdef void apply(self, Py_ssize_t groups, const vec* u, const Stream* streams, vec* x, vec* value,
                    vec* scratch) noexcept nogil:
        self.routine.run(groups, u, NULL, x, scratch)
