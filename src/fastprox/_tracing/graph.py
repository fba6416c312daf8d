"""A program as a graph of operations on flat vectors. It is simplified as it is built, and equal nodes are shared.

Each entry of each node has a *slot*, an integer that holds the node's number and the entry's place in it. Rearranging
entries is then NumPy's work on arrays of slots, and `Graph.select` turns the result back into a node.
"""

from collections.abc import Iterator
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastprox._tracing._instructions import Op
from fastprox._tracing._interpreter import TILE
from fastprox._tracing.errors import check_size
from fastprox._tracing.primitives import evaluate
from fastprox._validation.checks import Array

Slots: TypeAlias = NDArray[np.int64]
Operand: TypeAlias = "Node | float"

PLACE_BITS = 32
PLACE = (1 << PLACE_BITS) - 1
# Reaching any of these takes a few seconds, and a gigabyte or two of memory at most.
MOST_NODES = 300_000
MOST_ENTRIES = 300_000_000
MOST_STORED = 120_000_000  # this also keeps an instruction's indices within their 32 bits
_COMMUTATIVE = frozenset([Op.ADD, Op.MUL, Op.TIMES, Op.MAXIMUM, Op.MINIMUM, Op.EQUAL])
_MIRRORED = {Op.EXPIT: Op.EXPIT_COMPLEMENT, Op.EXPIT_COMPLEMENT: Op.EXPIT}
PRODUCTS = frozenset([Op.MUL, Op.TIMES])
_STEPPED = frozenset([Op.CONSTANT, Op.FLOOR, Op.RINT, Op.SIGN, Op.LESS, Op.AT_MOST, Op.EQUAL])
_is_stepped = attrgetter("is_stepped")


class Node:
    """A vector of `size` numbers. In arithmetic, one of size 1 stands for a vector of any length.

    Attributes
    ----------
    rows : int
        The length of its loop. That is its size, but for a sum over rows or an operation on matrices.
    detail : object
        A constant's values, a slice's start and stride, a gather's slots, a scatter's places, a constant matrix, or
        the further sizes of an operation on matrices.
    number : float or None
        Its value, if it is a constant of size 1.
    is_stepped : bool
        Whether it is a step function of the input, as a count is. A tie with such a value is no rare event.
    """

    __slots__ = ("args", "detail", "graph", "index", "is_stepped", "number", "op", "rows", "size")

    def __init__(self, graph: "Graph", op: Op, args: "tuple[Node, ...]", size: int, rows: int, detail: Any) -> None:
        self.graph = graph
        self.index = len(graph.nodes)
        self.op = op
        self.args = args
        self.size = size
        self.rows = rows
        self.detail = detail
        self.number: float | None = None
        self.is_stepped: bool = op in _STEPPED or (op is not Op.INPUT and all(map(_is_stepped, args)))

    def apply(self, op: Op, *others: Operand) -> "Node":
        return self.graph.apply(op, self, *others)

    def __add__(self, other: Operand) -> "Node":
        return self.graph.apply(Op.ADD, self, other)

    def __sub__(self, other: Operand) -> "Node":
        return self.graph.apply(Op.SUB, self, other)

    def __rsub__(self, other: float) -> "Node":
        return self.graph.apply(Op.SUB, other, self)

    def __mul__(self, other: Operand) -> "Node":
        return self.graph.apply(Op.MUL, self, other)

    def __truediv__(self, other: Operand) -> "Node":
        return self.graph.apply(Op.DIV, self, other)

    def __rtruediv__(self, other: float) -> "Node":
        return self.graph.apply(Op.DIV, other, self)

    def __neg__(self) -> "Node":
        return self.graph.apply(Op.MUL, -1.0, self)

    __radd__ = __add__
    __rmul__ = __mul__

    def slots(self, length: int | None = None) -> Slots:
        """Its entries' slots, which never name a slice or a gather. A node of size 1 is repeated to the `length`."""
        if self.op is Op.GATHER:
            return self.detail.copy()
        first = self.first_slot()
        stride = self.detail[1] if self.op is Op.SLICE else 1
        if self.size == 1:
            return np.full(1 if length is None else length, first)
        return np.arange(first, first + stride * self.size, stride)

    def first_slot(self) -> int:
        if self.op is Op.SLICE:
            return (self.args[0].index << PLACE_BITS) + self.detail[0]
        return self.index << PLACE_BITS


class Graph:
    """Nodes in the order in which they were made, so that each follows its arguments. The first is the input."""

    def __init__(self, dim: int) -> None:
        self.nodes: list[Node] = []
        self.entries = 0
        self.stored = 0
        self._arrays: dict[Any, NDArray] = {}
        self._own: set[int] = set()  # the ids of those arrays
        self._known: dict[Any, Node] = {}
        self.input = self.node(Op.INPUT, (), dim, dim)

    def node(self, op: Op, args: tuple[Node, ...], size: int, rows: int, detail: Any = None) -> Node:
        """The one node with these fields, which is not simplified."""
        is_array = type(detail) is np.ndarray
        if is_array and id(detail) not in self._own:
            detail = self._stored(detail)
        key = op, args, size, rows, id(detail) if is_array else detail
        found = self._known.get(key)
        if found is None:
            found = self._known[key] = self._added(Node(self, op, args, size, rows, detail))
        return found

    def _added(self, node: Node) -> Node:
        self.nodes.append(node)
        self.entries += node.rows
        if node.index >= MOST_NODES or self.entries > MOST_ENTRIES:
            check_size("operations", len(self.nodes), MOST_NODES)
            check_size("entries in all its arrays", self.entries, MOST_ENTRIES)
        return node

    def _stored(self, array: NDArray) -> NDArray:
        """The graph's one copy of it, which shares its key's memory, and which no caller can change."""
        check_size("numbers of data and indices", self.stored + array.size, MOST_STORED)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._arrays:
            self._arrays[key] = np.frombuffer(key[-1], array.dtype).reshape(array.shape)
            self._own.add(id(self._arrays[key]))
            self.stored += array.size
        return self._arrays[key]

    def number(self, value: float) -> Node:
        key = value if value == value else "NaN"
        found = self._known.get(key)
        if found is None:
            found = self._known[key] = self._added(Node(self, Op.CONSTANT, (), 1, 1, np.array([value + 0.0])))
            found.number = float(value) + 0.0  # minus zero has the same key, and must not stand for zero
        return found

    def constant(self, values: ArrayLike) -> Node:
        """Of a flat array. If its entries are all equal, the node has size 1."""
        values = np.asarray(values, float)
        first = values.item(0)
        if values.size == 1 or (values.item(-1) == first and (values == first).all()):
            return self.number(first)
        return self.node(Op.CONSTANT, (), values.size, values.size, values.reshape(-1))

    def select(self, slots: Slots) -> Node:
        """The node whose entries have these slots, a flat array. If they are all one slot, it has size 1."""
        first = slots.item(0)
        count = len(slots)
        if count == 1:
            return self.entry(first)
        stride = slots.item(1) - first
        last = slots.item(-1)
        is_even = last == first + (count - 1) * stride and last >> PLACE_BITS == first >> PLACE_BITS
        if not is_even or (count > 3 and not (slots[1:] - slots[:-1] == stride).all()):
            return self.gather(slots)
        if stride == 0:
            return self.entry(first)
        owner = self.nodes[first >> PLACE_BITS]
        if stride == 1 and count == owner.size:
            return owner
        if owner.op is Op.CONSTANT:
            return self.constant(owner.detail[slots & PLACE])
        return self.node(Op.SLICE, (owner,), count, count, (first & PLACE, stride))

    def entry(self, slot: int) -> Node:
        owner = self.nodes[slot >> PLACE_BITS]
        if owner.size == 1:
            return owner
        if owner.op is Op.CONSTANT:
            return self.number(owner.detail.item(slot & PLACE))
        return self.node(Op.SLICE, (owner,), 1, 1, (slot & PLACE, 1))

    def gather(self, slots: Slots) -> Node:
        owners = self.owners(slots)
        if all(owner.op is Op.CONSTANT for owner in owners):
            return self.constant(self.values(slots))
        return self.node(Op.GATHER, owners, len(slots), len(slots), slots)

    def block(self, slots: Slots) -> Node:
        """As `select`, but the node has every entry, and they are side by side in memory."""
        slots = slots.reshape(-1)
        node = self.select(slots)
        if node.size == len(slots) and (node.op is not Op.SLICE or node.detail[1] == 1):
            return node
        return self.node(Op.GATHER, self.owners(slots), len(slots), len(slots), slots)

    def owners(self, slots: Slots) -> tuple[Node, ...]:
        numbers = slots >> PLACE_BITS
        if len(slots) > TILE:
            numbers = np.append(numbers[:-1][numbers[1:] != numbers[:-1]], numbers[-1])
        return tuple([self.nodes[number] for number in sorted(set(numbers.tolist()))])

    def by_owner(self, slots: Slots) -> Iterator[tuple[Node, NDArray[np.intp]]]:
        """Each node that has any of these slots, and where in the array they are."""
        order = np.argsort(slots >> PLACE_BITS, kind="stable")
        numbers = slots[order] >> PLACE_BITS
        starts = [0, *((numbers[1:] != numbers[:-1]).nonzero()[0] + 1).tolist()]
        for start, stop in zip(starts, [*starts[1:], None], strict=True):
            yield self.nodes[numbers.item(start)], order[start:stop]

    def values(self, slots: Slots) -> Array:
        """Of slots that are all constants'."""
        values = np.empty(len(slots))
        for owner, at in self.by_owner(slots):
            values[at] = owner.detail[slots[at] & PLACE]
        return values

    def apply(self, op: Op, *operands: Operand) -> Node:
        """An operation row by row."""
        args = tuple([each if type(each) is Node else self.number(each) for each in operands])  # type: ignore[arg-type]
        size = constants = 0
        for arg in args:
            size = arg.size if arg.size > size else size
            constants += arg.op is Op.CONSTANT
        if constants == len(args):
            return self.constant(evaluate(op, *[arg.detail for arg in args]))
        if op in _COMMUTATIVE and _precedes(args[1], args[0]):
            args = args[::-1]
        simpler = self._simplified(op, *args) if constants or size > 1 else None
        if simpler is None and size > TILE:
            simpler = self._before_repeating(op, args)
        return simpler or self.node(op, args, size, size)

    def _simplified(self, op: Op, a: Node, b: Node | None = None, c: Node | None = None) -> Node | None:
        if b is None:
            return None
        if op in PRODUCTS and a.op is Op.CONSTANT:
            return self._scaled(op, a, b)
        if op is Op.ADD and a.number == 0:
            return b
        if op is Op.SUB and (b.op is Op.CONSTANT or a.number == 0):
            return -b + a
        if op in _MIRRORED and is_negated(a):
            return a.args[1].apply(_MIRRORED[op], b)
        if op is Op.DIV and not (a.is_stepped and b.is_stepped):  # a product is faster, but 49 * (1 / 49) is below 1
            has_reciprocal = _is_ordinary(1.0 / b) if b.op is Op.CONSTANT else b.size < a.size
            return (1.0 / b) * a if has_reciprocal else None
        if op is Op.WHERE and a.number is not None:
            return b if a.number else c
        return None

    def _scaled(self, op: Op, factor: Node, other: Node) -> Node | None:
        """A simpler form of a product with a constant `factor`, if there is one."""
        if op is Op.TIMES:
            if factor.number == 0:
                return factor
            return factor * other if _is_ordinary(factor) else None
        if factor.number == 1:
            return other
        if other.op is Op.MUL and other.args[0].op is Op.CONSTANT:
            product = factor * other.args[0]
            return product * other.args[1] if _is_ordinary(product) else None
        return None

    def _before_repeating(self, op: Op, args: tuple[Node, ...]) -> Node | None:
        """An operation on vectors that repeat a few entries alike, such as log(sigma[group]), is done on those few."""
        vectors = [arg for arg in args if arg.size > 1]
        if any(arg.op is not Op.GATHER for arg in vectors):
            return None
        _, firsts, inverse = np.unique(vectors[0].detail, return_index=True, return_inverse=True)
        if 2 * len(firsts) > len(inverse) or any((arg.detail[firsts][inverse] != arg.detail).any() for arg in vectors):
            return None
        few = self.apply(op, *[self.select(arg.detail[firsts]) if arg.size > 1 else arg for arg in args])
        return self.select(few.slots(len(firsts))[inverse])

    def total(self, node: Node, length: int, depth: int = 8) -> Node:
        """The sum of the node's `length` entries. Up to `depth` terms that all rows share are taken out of it."""
        if node.size == 1:
            return float(length) * node
        if node.op is Op.CONSTANT:
            return self.number(node.detail.sum())
        if depth and node.op in (Op.ADD, Op.SUB) and min(arg.size for arg in node.args) == 1:  # a normalising constant
            return self.apply(node.op, *[self.total(arg, length, depth - 1) for arg in node.args])
        scale, rest = split_scale(node)
        total = self.node(Op.SUM, (rest,), 1, length)
        return total if scale is None else self.apply(node.op, scale, total)

    def scatter(self, node: Node, places: Slots, size: int) -> Node:
        """The vector of this `size` whose entry j is the sum of the node's entries i that have places[i] = j."""
        if node.size == 1:
            return self.constant(np.bincount(places, minlength=size)).apply(Op.TIMES, node)
        if node.op is Op.CONSTANT:
            return self.constant(np.bincount(places, node.detail, size))
        scale, rest = split_scale(node)
        sums = self.node(Op.SCATTER, (rest,), size, len(places), places)
        return sums if scale is None else self.apply(node.op, scale, sums)


def split_scale(node: Node) -> tuple[Node | None, Node]:
    """A vector as a factor of size 1, if it has one, and the rest. A sum takes such a factor once, not in each row."""
    if node.op in PRODUCTS and node.size > 1:
        a, b = node.args
        if a.size == 1 or b.size == 1:
            return (a, b) if a.size == 1 else (b, a)
    return None, node


def is_negated(node: Node) -> bool:
    """Whether it is minus its second argument."""
    return node.op is Op.MUL and node.args[0].number == -1


def _precedes(a: Node, b: Node) -> bool:
    """Constants come first, since an instruction can read its first operand from the data."""
    return b.op is not Op.CONSTANT and (a.op is Op.CONSTANT or a.index < b.index)


def _is_ordinary(constant: Node) -> bool:
    """Whether no entry is zero, infinite or NaN."""
    if constant.number is not None:
        return 0 < abs(constant.number) < np.inf
    return bool(np.isfinite(constant.detail).all() and constant.detail.all())
