"""Reverse-mode differentiation. A gradient is more nodes of the same graph, so it can be differentiated again.

The *adjoint* of a node is the derivative of the output in each of its entries. Adjoints are multiplied by `TIMES`, so
one that is zero stays zero beside the infinite or undefined derivative of a branch that was not taken.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastprox._tracing import matrices
from fastprox._tracing._instructions import Op
from fastprox._tracing.errors import refuse
from fastprox._tracing.graph import PLACE, PLACE_BITS, Graph, Node, Slots, split_scale
from fastprox._tracing.primitives import PRIMITIVES


def gradient(output: Node, variable: Node) -> Node:
    """Of an output of size 1, in the entries of an earlier node."""
    graph = output.graph
    adjoints = _Adjoints(graph)
    adjoints.add(output, graph.number(1.0))
    nodes = graph.nodes[output.index : variable.index : -1]
    last_choice = next((node.index for node in nodes if node.op is Op.WHERE), 0)
    for node in nodes:
        adjoint = adjoints.take(node)
        if adjoint is None or adjoint.number == 0 or node.op is Op.CONSTANT:
            continue
        if node.op in PRIMITIVES:
            _through_rows(node, adjoint, adjoints)
        elif node.op is Op.SLICE:
            start, stride = node.detail
            stop = start + stride * node.size
            adjoints.add_part(node.args[0], slice(start, stop if stop >= 0 else None, stride), adjoint.slots(node.size))
        elif node.op is Op.GATHER:
            _through_gather(node, adjoint, adjoints)
        else:
            for arg, part in zip(node.args, _RULES[node.op](node, adjoint), strict=True):
                is_guarded = node.op > Op.RECURRENCE and node.index < last_choice
                adjoints.add(arg, _zero_if_unused(part, adjoint) if is_guarded else part)
    return adjoints.take(variable) or graph.number(0.0)


def _zero_if_unused(part: Node, adjoint: Node) -> Node:
    """Operations on matrices multiply plainly, so one that failed in a branch not taken would give NaN."""
    is_unused = part.graph.total(adjoint.apply(Op.ABS), adjoint.size).apply(Op.EQUAL, 0.0)
    return part.apply(Op.EQUAL, part).apply(Op.LESS, is_unused).apply(Op.WHERE, 0.0, part)


class _Adjoints:
    """The contributions so far to each node's adjoint. Those to a few entries are pieced together, not added."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.zero = graph.number(0.0).first_slot()
        self.whole: dict[Node, Node] = {}
        self.parts: dict[Node, list[Slots]] = {}

    def add(self, node: Node, contribution: Node) -> None:
        earlier = self.whole.get(node)
        self.whole[node] = contribution if earlier is None else _added(earlier, contribution)

    def add_part(self, node: Node, places: Any, slots: Any) -> None:
        """To the entries at these `places`, which are all different."""
        layers = self.parts.setdefault(node, [])
        for layer in layers:
            if not np.count_nonzero(layer[places] - self.zero):
                break
        else:
            layer = np.full(node.size, self.zero)
            layers.append(layer)
        layer[places] = slots

    def take(self, node: Node) -> Node | None:
        for layer in self.parts.pop(node, ()):
            self.add(node, self.graph.select(layer))
        return self.whole.pop(node, None)


def _added(a: Node, b: Node) -> Node:
    """The sum, with any factor of size 1 that can be shared kept outside it."""
    scale, rest = split_scale(a)
    other_scale, other_rest = split_scale(b)
    if scale is None or other_scale is None:
        return a + b
    if scale is other_scale:
        return scale.apply(Op.TIMES, rest + other_rest)
    ratio = other_scale.number / scale.number if scale.number and other_scale.number else 0.0
    is_moderate = 1e-9 < abs(ratio) < 1e9  # so that the product with it cannot overflow or underflow much sooner
    return scale * (rest + ratio * other_rest) if a.op is b.op is Op.MUL and is_moderate else a + b


def _chain(adjoint: Node, factors: tuple[Any, ...]) -> Node:
    """The product, with every factor of size 1 gathered into one outermost factor, which a sum can then take out."""
    graph = adjoint.graph
    scale, rest = (adjoint, None) if adjoint.size == 1 else split_scale(adjoint)
    for factor in factors:
        factor = factor if type(factor) is Node else graph.number(factor)
        if factor.size == 1:
            scale = factor if scale is None else scale.apply(Op.TIMES, factor)
        else:
            rest = factor if rest is None else rest.apply(Op.TIMES, factor)
    return scale.apply(Op.TIMES, rest) if scale and rest else scale or rest or adjoint


def _through_rows(node: Node, adjoint: Node, adjoints: _Adjoints) -> None:
    args = node.args
    if node.op is Op.MUL and args[0] is args[1]:
        adjoints.add(args[0], _chain(adjoint, (args[0], 2.0)))
        return
    for arg, partial in zip(args, PRIMITIVES[node.op].partials, strict=False):
        if partial is None or arg.op is Op.CONSTANT:
            continue
        factors = partial(node, *args)
        part = _chain(adjoint, factors if type(factors) is tuple else (factors,)) if factors else adjoint
        adjoints.add(arg, _summed_for(arg, part, node.size))


def _summed_for(arg: Node, part: Node, rows: int) -> Node:
    """An argument of size 1 served every row."""
    return part if arg.size == rows else arg.graph.total(part, rows)


def _through_gather(node: Node, adjoint: Node, adjoints: _Adjoints) -> None:
    graph = node.graph
    slots = adjoint.slots(node.size)
    if len(node.args) == node.size:  # as for a stack of numbers, where sorting would take most of the time
        for source, slot in zip(node.detail.tolist(), slots.tolist(), strict=True):
            owner = graph.nodes[source >> PLACE_BITS]
            if owner.size == 1:
                adjoints.add(owner, graph.entry(slot))
            else:
                adjoints.add_part(owner, source & PLACE, slot)
        return
    for owner, at in graph.by_owner(node.detail):
        if owner.op is Op.CONSTANT:
            continue
        places = node.detail[at] & PLACE
        if owner.size == 1:
            adjoints.add(owner, graph.total(graph.select(slots[at]), len(at)))
        elif len(places) == 1 or np.bincount(places).max() == 1:
            adjoints.add_part(owner, places, slots[at])
        else:
            adjoints.add(owner, graph.scatter(graph.select(slots[at]), places, owner.size))


def _through_recurrence(node: Node, adjoint: Node) -> Iterator[Node]:
    """The terms' adjoint obeys the same recurrence, run backwards."""
    graph = node.graph
    n = node.size
    factors, terms = node.args
    zero = graph.number(0.0).first_slot()
    later = graph.select(np.append(zero, factors.slots(n)[:0:-1]))
    backwards = matrices.recurrence(later, graph.select(adjoint.slots(n)[::-1]), n)
    through_terms = graph.select(backwards.slots()[::-1])
    yield _summed_for(factors, through_terms.apply(Op.TIMES, graph.select(np.append(zero, node.slots()[:-1]))), n)
    yield _summed_for(terms, through_terms, n)


def _matrix(node: Node, rows: int, columns: int) -> Slots:
    return node.slots(rows * columns).reshape(rows, columns)


def _through_inner_products(node: Node, adjoint: Node) -> Iterator[Node]:
    graph = node.graph
    n = node.rows
    k, m = node.detail
    outer = _matrix(adjoint, n, m)
    yield graph.select(matrices.product(graph, outer, _matrix(node.args[1], m, k)).ravel())
    yield graph.select(matrices.product(graph, outer.T, _matrix(node.args[0], n, k)).ravel())


def _through_cholesky(node: Node, adjoint: Node) -> Iterator[Node]:
    graph = node.graph
    yield graph.node(Op.CHOLESKY_ADJOINT, (node, graph.block(adjoint.slots(node.size))), node.size, node.rows, (0, 0))


def _through_substitution(node: Node, adjoint: Node) -> Iterator[Node]:
    """For X = L^-1 B, the adjoint of B is L^-T times that of X. That of L is minus B's times X^T, in its triangle."""
    graph = node.graph
    n = node.rows
    m = node.detail[1]
    sides = matrices.solve_upper(graph, _matrix(node.args[0], n, n).T, _matrix(adjoint, m, n).T)
    negated = _matrix(-graph.select(sides.ravel()), n, m)
    outer = graph.select(matrices.product(graph, negated, _matrix(node, m, n)).ravel())
    yield graph.constant(np.tri(n).ravel()).apply(Op.TIMES, outer)
    yield graph.select(sides.T.ravel())


def _through_elimination(node: Node, adjoint: Node) -> Iterator[Node]:
    """As for a triangular system. The log determinant adds its own adjoint times A^-T."""
    graph = node.graph
    n = node.rows
    width = node.detail[1]
    adjoints = adjoint.slots(node.size)
    transposed = _matrix(node.args[0], n, width)[:, :n].T
    sides = adjoints[:-2].reshape(n, width)[:, n:]
    square = graph.number(0.0)
    if width > n:
        sides = matrices.solve(graph, transposed, sides)[0]
        solution = node.slots()[:-2].reshape(n, width)[:, n:]
        square = -graph.select(matrices.product(graph, sides, solution.T).ravel())
    through_determinant = graph.entry(adjoints.item(-2))
    if through_determinant.number != 0:
        inverse = matrices.solve(graph, transposed, matrices.identity(graph, n))[0]
        square += through_determinant.apply(Op.TIMES, graph.select(inverse.ravel()))
    yield graph.select(np.hstack([_matrix(square, n, n), sides]).ravel())


def _unknown(node: Node, adjoint: Node) -> Iterator[Node]:
    refuse("The second derivative of a Cholesky factor is not known.")


# Each gives the contributions to the adjoints of a node's arguments, from the node and its own adjoint.
_RULES: dict[Op, Callable[[Node, Node], Any]] = {
    Op.SUM: lambda node, adjoint: [adjoint],
    Op.SCATTER: lambda node, adjoint: [node.graph.select(adjoint.slots(node.size)[node.detail])],
    Op.MATVEC: lambda node, adjoint: [matrices.vecmat(adjoint, node.detail)],
    Op.VECMAT: lambda node, adjoint: [matrices.matvec(node.detail, adjoint)],
    Op.RECURRENCE: _through_recurrence,
    Op.INNER_PRODUCTS: _through_inner_products,
    Op.CHOLESKY: _through_cholesky,
    Op.CHOLESKY_ADJOINT: _unknown,
    Op.SUBSTITUTE: _through_substitution,
    Op.ELIMINATE: _through_elimination,
}
