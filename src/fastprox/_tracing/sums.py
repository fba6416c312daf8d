"""Take a potential apart into its terms, so that no row computes what the whole sum needs only once.

A library's log density adds constants and checks its parameters in every row, and picks each row's branch by the data.
"""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from fastprox._tracing._instructions import Op
from fastprox._tracing._interpreter import TILE
from fastprox._tracing.graph import PLACE, Node, Slots, split_scale


class _Term(NamedTuple):
    """The sum of the entries with these slots, times a constant and, if there is one, times a node of size 1."""

    slots: Slots
    weight: float
    scale: Node | None = None

    def times(self, scale: Node) -> "_Term":
        return self._replace(scale=scale if self.scale is None else scale.apply(Op.TIMES, self.scale))


def taken_apart(value: Node) -> tuple[Node, Node]:
    """The value where it is not plainly infinite, and the count of the checks that fail, which make it so."""
    parts = _Parts(value)
    pending = [_Term(value.slots(), 1.0)]
    while pending:
        term = pending.pop()
        for owner, at in value.graph.by_owner(term.slots):
            pending += parts.split(owner, term._replace(slots=term.slots[at]))
    return parts.total + parts.constant, parts.failures


class _Parts:
    def __init__(self, value: Node) -> None:
        self.graph = value.graph
        self.constant = 0.0
        self.total = self.failures = self.graph.number(0.0)
        self.uses = Counter([value])
        for node in self.graph.nodes[value.index :: -1]:
            if node in self.uses:
                self.uses.update(node.args)
        self.opened: Counter[Node] = Counter()

    def split(self, node: Node, term: _Term) -> list[_Term]:
        """The term's own terms. If it has none, it is added to the total. Its slots are all the node's."""
        places = term.slots & PLACE
        if node.op is Op.CONSTANT and term.scale is None:
            self.constant += term.weight * node.detail[places].sum()
            return []
        terms = self._terms(node, places, term) if self._may_open(node, len(places)) else None
        if terms is None:
            total = self._sum(node, places)
            self.total += term.weight * (total if term.scale is None else term.scale.apply(Op.TIMES, total))
        return [each for each in terms or () if len(each.slots)]

    def _sum(self, node: Node, places: Slots) -> Node:
        """Entries that are repeated many times are each taken once, times their count."""
        if 2 <= node.size <= len(places) // 2:
            counts = self.graph.constant(np.bincount(places, minlength=node.size))
            return self.graph.total(counts.apply(Op.TIMES, node), node.size)
        return self.graph.total(self.graph.select(node.slots(node.size)[places]), len(places))

    def _may_open(self, node: Node, entries: int) -> bool:
        """A short node that is used elsewhere is computed anyway. Opening any twice could take exponential time."""
        self.opened[node] += entries if node.size > 1 else 1
        return self.opened[node] <= node.size and (node.size > TILE or self.uses[node] == 1)

    def _terms(self, node: Node, places: Slots, term: _Term) -> list[_Term] | None:
        def of(arg: Node, factor: float = 1.0, rows: Slots = places) -> _Term:
            return _Term(arg.slots(node.size)[rows], factor * term.weight, term.scale)

        op = node.op
        args = node.args
        if op is Op.ADD or op is Op.SUB:
            return [of(args[0]), of(args[1], 1.0 if op is Op.ADD else -1.0)]
        if op is Op.SUM:
            return [term._replace(slots=args[0].slots(), weight=len(places) * term.weight)]
        if op is Op.SCATTER and np.array_equal(np.sort(places), np.arange(node.size)):
            return [term._replace(slots=args[0].slots())]
        if op is Op.MUL and args[0].number is not None and 0 < abs(args[0].number) < math.inf:
            return [of(args[1], args[0].number)]
        scale, rest = _without_scale(node)
        if scale is not None:
            return [of(rest).times(scale)]
        if op is not Op.WHERE:
            return None
        test = self.graph.select(args[0].slots(node.size)[places])
        if test.op is Op.CONSTANT:
            is_chosen = np.broadcast_to(test.detail != 0, places.shape)
            return [of(args[1], rows=places[is_chosen]), of(args[2], rows=places[~is_chosen])]
        for failure, excluded, kept in [(1.0 - test, args[2], args[1]), (test, args[1], args[2])]:
            if term.scale is None and term.weight * (excluded.number or 0) == math.inf:
                self.failures += self.graph.total(failure, failure.size)
                return [of(kept)]
        if test.size == 1 < node.size:  # all rows take the same branch, and zero times the other's sum is zero
            return [of(args[1]).times(test), of(args[2]).times(1.0 - test)]
        return None


def _without_scale(node: Node) -> tuple[Node | None, Node]:
    """As `split_scale`, but it also takes the scale out of a square, such as a normal law's."""
    if node.op is not Op.MUL:
        return None, node
    if node.args[0] is node.args[1] and node.args[0].op is Op.MUL:
        scale, root = split_scale(node.args[0])
        return (None, node) if scale is None else (scale * scale, root * root)
    return split_scale(node)
