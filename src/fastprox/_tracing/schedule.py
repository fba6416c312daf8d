"""Choose an instruction for each node that the outputs need, and group the instructions into loops.

Long vectors of one length share a loop over tiles of rows, so that what passes between them stays in the first cache.
A loop ends only where a node needs all of another, as after a sum.
"""

from collections import defaultdict
from heapq import heappop, heappush
from typing import NamedTuple

from fastprox._tracing._instructions import Op
from fastprox._tracing._interpreter import TILE
from fastprox._tracing.graph import PRODUCTS, Node

# Each product that can be fused with a sum: (the sum, the product, the product's place in the sum).
_FUSED = {
    (Op.ADD, Op.MUL, 0): Op.MUL_ADD,
    (Op.ADD, Op.MUL, 1): Op.MUL_ADD,
    (Op.SUB, Op.MUL, 0): Op.MUL_SUB,
    (Op.SUB, Op.MUL, 1): Op.SUB_MUL,
    (Op.ADD, Op.TIMES, 0): Op.TIMES_ADD,
    (Op.ADD, Op.TIMES, 1): Op.TIMES_ADD,
}
_SUMS = frozenset([Op.ADD, Op.SUB])
_ON_DATA = {
    Op.ADD: Op.DATA_ADD,
    Op.SUB: Op.DATA_SUB,
    Op.MUL: Op.DATA_MUL,
    Op.TIMES: Op.DATA_TIMES,
    Op.MUL_ADD: Op.DATA_MUL_ADD,
    Op.DOT: Op.DATA_DOT,
}
READS_DATA = frozenset([Op.DATA_COPY, *_ON_DATA.values()])
_WITHOUT_INSTRUCTION = frozenset([Op.INPUT, Op.CONSTANT, Op.SLICE])
_READS_WHOLE = frozenset([Op.GATHER, Op.MATVEC])


class Step(NamedTuple):
    """An instruction that computes the `node`. `users` has a bit for each output that needs it."""

    node: Node
    op: Op
    args: tuple[Node, ...]
    users: int


class Loop(NamedTuple):
    """`rows` is zero for steps that each run on all their rows in turn."""

    rows: int
    steps: list[Step]


def schedule(outputs: list[tuple[Node, ...]]) -> list[Loop]:
    """Loops in an order in which they can run. Each output is given as the nodes that hold its entries."""
    steps = _steps(outputs)
    if all(step.node.rows <= TILE for step in steps):
        return [Loop(0, steps)]
    return _loops(steps)


def base(node: Node) -> Node:
    """The node in whose memory this one lies."""
    return node.args[0] if node.op is Op.SLICE else node


def _steps(outputs: list[tuple[Node, ...]]) -> list[Step]:
    nodes = outputs[0][0].graph.nodes
    uses = _count_uses(nodes, outputs)
    users = [0] * len(nodes)
    for bit, roots in enumerate(outputs):
        for root in roots:
            users[root.index] |= 1 << bit
    steps = []
    for node in reversed(nodes):
        needed_by = users[node.index]
        if not needed_by:
            continue
        op, args = _instruction(node, uses)
        for arg in args:
            users[arg.index] |= needed_by
        if op not in _WITHOUT_INSTRUCTION:
            steps.append(Step(node, op, args, needed_by))
    return steps[::-1]


def _count_uses(nodes: list[Node], outputs: list[tuple[Node, ...]]) -> list[int]:
    uses = [0] * len(nodes)
    for roots in outputs:
        for root in roots:
            uses[root.index] += 1
    for node in reversed(nodes):
        if uses[node.index]:
            for arg in node.args:
                uses[arg.index] += 1
    return uses


def _instruction(node: Node, uses: list[int]) -> tuple[Op, tuple[Node, ...]]:
    op = node.op
    args = node.args
    if op is Op.SUM and args[0].op in PRODUCTS:  # a sum of products costs no more than a sum
        op = Op.DOT if args[0].op is Op.MUL else Op.TIMES_DOT
        args = args[0].args
    elif op in _SUMS:
        for place, product in enumerate(node.args):
            other = node.args[1 - place]
            is_free = product.op in PRODUCTS and uses[product.index] == 1 and product.size == node.size
            if is_free and (node.op, product.op, place) in _FUSED and not _is_data(other):
                fused = _FUSED[node.op, product.op, place]
                if fused in _ON_DATA or not _is_data(product.args[0]):
                    op = fused
                    args = (*product.args, other)
    if node.rows > 1 and op in _ON_DATA and _is_data(args[0]):
        op = _ON_DATA[op]
    return op, args


def _is_data(node: Node) -> bool:
    return node.op is Op.CONSTANT and node.size > 1


def _loop_rows(step: Step) -> int:
    return step.node.rows if step.node.rows > TILE and step.op < Op.RECURRENCE else 0


def _loops(steps: list[Step]) -> list[Loop]:
    """A long loop opens only when no shorter one can, so that as many steps as possible are ready to join it."""
    places = {step.node: place for place, step in enumerate(steps)}
    rows = [_loop_rows(step) for step in steps]
    waiting = [0] * len(steps)
    in_same_loop: dict[int, list[int]] = defaultdict(list)  # for each step, those that can follow it at once
    in_later_loop: dict[int, list[int]] = defaultdict(list)
    for place, step in enumerate(steps):
        for arg in step.args:
            source = places.get(base(arg))
            if source is not None:
                is_row_by_row = arg.op < Op.SUM and step.op not in _READS_WHOLE
                follows = rows[source] == rows[place] and (is_row_by_row or not rows[place])
                (in_same_loop if follows else in_later_loop)[source].append(place)
                waiting[place] += 1
    ready: dict[int, list[int]] = defaultdict(list)  # a heap of places for each length of loop

    def release(followers: list[int]) -> None:
        for follower in followers:
            waiting[follower] -= 1
            if not waiting[follower]:
                heappush(ready[rows[follower]], follower)

    for place in range(len(steps)):
        if not waiting[place]:
            ready[rows[place]].append(place)
    loops = []
    while ready:
        length = min(ready)
        taken = []
        while ready[length]:
            taken.append(heappop(ready[length]))
            release(in_same_loop[taken[-1]])
        del ready[length]
        for place in taken:
            release(in_later_loop[place])
        in_loop = [steps[place] for place in taken]
        loops.append(Loop(length, _with_loads(in_loop) if length else in_loop))
    return loops


def _with_loads(steps: list[Step]) -> list[Step]:
    """Data that an instruction cannot read directly is spread over the lanes just before, a tile at a time."""
    loaded = []
    for step in steps:
        args = list(step.args)
        for place in range(step.op in READS_DATA, 0 if step.op in _READS_WHOLE else len(args)):
            data = args[place]
            if _is_data(data):
                args[place] = Node(data.graph, Op.DATA_COPY, (data,), data.size, data.size, None)
                loaded.append(Step(args[place], Op.DATA_COPY, (data,), step.users))
        loaded.append(step._replace(args=tuple(args)))
    return loaded
