"""A schedule as arrays of numbers, with a place in memory for everything. They pickle, and any process can run them."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastprox._tracing._instructions import Op
from fastprox._tracing._interpreter import TILE, Routine, TracedDensity
from fastprox._tracing.errors import check_size
from fastprox._tracing.gradient import gradient
from fastprox._tracing.graph import PLACE, PLACE_BITS, Graph, Node, Slots
from fastprox._tracing.narrowing import narrowed
from fastprox._tracing.schedule import READS_DATA, Loop, Step, base, schedule
from fastprox._tracing.sums import taken_apart
from fastprox._validation.checks import Array

MOST_KEPT = 2**24  # numbers that a chain holds at once; a vector of eight chains then takes a gigabyte
_FIELDS = 16  # of an `Instruction`
_UNUSED = (0, 0, 0)


@dataclass(frozen=True, eq=False)
class Program:
    """Instructions that work on a *tape* of `size` numbers for each chain, of which the first `dim` are the input.

    Attributes
    ----------
    code : (instruction, 16) array
        The fields of each `Instruction`.
    users : (instruction,) array
        A bit for each output that needs the instruction.
    loops : (loop, 2) array
        The fields of each `Loop` of the interpreter.
    data, indices : arrays
        The constants, and the places of gathers and scatters.
    outputs : tuple of arrays
        Where on the tape each output's entries end up.
    """

    dim: int
    size: int
    code: NDArray[np.int32]
    users: NDArray[np.int32]
    loops: NDArray[np.int32]
    data: Array
    indices: NDArray[np.int32]
    outputs: tuple[NDArray[np.int32], ...]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "density"}

    @staticmethod
    def of(graph: Graph, *outputs: Slots) -> "Program":
        """For outputs that are flat arrays of slots."""
        roots = [graph.owners(slots) for slots in outputs]
        return _Assembler(graph, schedule(roots), [node for nodes in roots for node in nodes]).program(outputs)

    @staticmethod
    def of_potential(value: Node) -> "Program":
        """The program of V and its gradient."""
        graph = value.graph
        return Program.of(graph, value.slots(), gradient(value, graph.input).slots(graph.input.size))

    @staticmethod
    def of_model(value: Node) -> "Program":
        """As `of_potential`, for the wasteful graph of a library's model. Outside the support, the gradient is junk."""
        graph = value.graph
        value, failures = narrowed(*taken_apart(value))
        checked = failures.apply(Op.EQUAL, 0.0).apply(Op.WHERE, value, np.inf)
        return Program.of(graph, checked.slots(), gradient(value, graph.input).slots(graph.input.size))

    def routine(self, *wanted: int) -> Routine:
        """It gives these outputs, one after another, and skips the instructions that only others need."""
        is_needed = self.users & sum(1 << output for output in wanted) != 0
        loops = self.loops.copy()
        loops[:, 0] = np.append(0, np.cumsum(is_needed))[loops[:, 0]]
        loops = loops[np.diff(loops[:, 0], prepend=0) > 0]
        outputs = np.concatenate([self.outputs[output] for output in wanted])
        return Routine(self.dim, self.size, self.code[is_needed], loops, self.data, self.indices, outputs)

    @cached_property
    def density(self) -> TracedDensity:
        """For a program `of_potential`."""
        return TracedDensity(self.routine(0), self.routine(1), self.routine(0, 1))


class _Table:
    """Arrays end to end."""

    def __init__(self, dtype: type) -> None:
        self.parts: list[NDArray] = [np.empty(0, dtype)]
        self.length = 0
        self.starts: dict[int, int] = {}
        self.dtype = dtype

    def add(self, array: NDArray) -> int:
        """Where it starts. An array that was added before is not held twice."""
        if id(array) not in self.starts:
            self.starts[id(array)] = self.length
            self.parts.append(array)
            self.length += array.size
        return self.starts[id(array)]

    def joined(self) -> NDArray:
        return np.concatenate(self.parts, axis=None, dtype=self.dtype)


class _Assembler:
    """Gives each node a place on the tape, and frees that after its last use.

    A node that is used only within its own loop is a *temporary*, which has room for one tile and no more.
    """

    def __init__(self, graph: Graph, loops: list[Loop], roots: list[Node]) -> None:
        self.graph = graph
        self.loops = loops
        self.data = _Table(float)
        self.indices = _Table(np.int32)
        self.size = graph.input.size
        self.operands = {graph.input: _in_order(0, self.size)}
        self.starts = np.zeros(len(graph.nodes), np.int64)
        self.free: dict[int, list[int]] = defaultdict(list)  # by size, or under 0 for temporaries
        self.last_user: dict[Node, Step | None] = {}
        self.last_loop: dict[Node, Loop | None] = {}
        for loop in loops:
            for step in loop.steps:
                for arg in step.args[step.op in READS_DATA :]:
                    self.last_user[base(arg)] = step
                    self.last_loop[base(arg)] = loop
        for node in roots:
            self.last_user[node] = self.last_loop[node] = None
        self.last_user[graph.input] = None

    def program(self, outputs: tuple[Slots, ...]) -> Program:
        code = self._load_constants()
        users = [-1] * len(code)
        ends = [(len(code), 0)]
        for loop in self.loops:
            code += self._loop(loop)
            users += [step.users for step in loop.steps]
            ends.append((len(code), loop.rows))
        return Program(
            self.graph.input.size,
            self.size,
            np.array(code, np.int32).reshape(-1, _FIELDS),
            np.array(users, np.int32),
            np.array(ends, np.int32),
            self.data.joined(),
            self.indices.joined(),
            tuple(self._places(slots).astype(np.int32) for slots in outputs),
        )

    def _load_constants(self) -> list[tuple[int, ...]]:
        """One instruction spreads over the lanes all the constants that are read from the tape."""
        constants = [node for node in self.last_user if node.op is Op.CONSTANT]
        if not constants:
            return []
        first = self.size
        for node in constants:
            self._place(node, False)
            self.last_user[node] = None
        start = self.data.add(np.concatenate([node.detail for node in constants]))
        return [(Op.DATA_COPY, self.size - first, first, 1, 1, start, 1, 1, *_UNUSED, *_UNUSED, 0, 0)]

    def _loop(self, loop: Loop) -> list[tuple[int, ...]]:
        code = []
        temporaries = set()
        spent = []  # what later tiles still read, and so is free only after the loop
        for step in loop.steps:
            node = step.node
            done = {arg: None for arg in map(base, step.args) if self.last_user.get(arg) is step}
            if loop.rows:
                # A row is read before it is written, so the result may take the place of a temporary.
                self.free[0] += [self.operands[arg][0] for arg in done if arg in temporaries]
                spent += [arg for arg in done if arg not in temporaries]
                if step.op < Op.SUM and self.last_loop[node] is loop:
                    temporaries.add(node)
            self._place(node, node in temporaries)
            code.append(self._instruction(step))
            for arg in () if loop.rows else done:
                self.free[arg.size].append(self.operands[arg][0])
        for node in spent:
            self.free[node.size].append(self.operands[node][0])
        return code

    def _place(self, node: Node, is_temporary: bool) -> None:
        free = self.free[0 if is_temporary else node.size]
        start = free.pop() if free else self.size
        if start == self.size:
            self.size += TILE if is_temporary else node.size
            check_size("numbers to hold at once for each chain", self.size, MOST_KEPT)
        self.operands[node] = (start, 1, 0) if is_temporary else _in_order(start, node.size)
        if not is_temporary:
            self.starts[node.index] = start

    def _places(self, slots: Slots) -> Slots:
        return self.starts[slots >> PLACE_BITS] + (slots & PLACE)

    def _operand(self, node: Node) -> tuple[int, int, int]:
        """The fields of an `Operand`."""
        if node.op is not Op.SLICE:
            return self.operands[node]
        start, stride = node.detail
        stride *= node.size > 1
        return self.operands[node.args[0]][0] + start, stride, stride

    def _instruction(self, step: Step) -> tuple[int, ...]:
        node, op, args, _ = step
        out = self.operands[node][0], 1, int(self.operands[node][1:] != (1, 0))
        if op in READS_DATA:
            operands = [(self.data.add(args[0].detail), 1, 1), *map(self._operand, args[1:])]
        else:
            operands = [] if op is Op.GATHER else list(map(self._operand, args))
        a, b, c = [*operands, _UNUSED, _UNUSED, _UNUSED][:3]
        table = width = 0
        if op is Op.GATHER:
            table = self.indices.add(self._places(node.detail))
        elif op is Op.SCATTER:
            table = self.indices.add(node.detail)
            width = node.size
        elif op is Op.MATVEC or op is Op.VECMAT:
            table = self.data.add(node.detail)
            width = node.detail.shape[1]
        elif op > Op.RECURRENCE:
            table, width = node.detail
            a, b = _block(a), _block(b)
        a = _block(a) if op is Op.MATVEC else a
        out = _block(out) if op >= Op.SUM and op is not Op.RECURRENCE else out
        return op, node.rows, *out, *a, *b, *c, table, width


def _in_order(start: int, size: int) -> tuple[int, int, int]:
    return (start, 1, 1) if size > 1 else (start, 0, 0)


def _block(operand: tuple[int, int, int]) -> tuple[int, int, int]:
    """For an operand that is read or written whole, and not row by row."""
    return operand[0], 0, 0
