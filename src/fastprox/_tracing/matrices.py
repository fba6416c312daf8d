"""Products and factorisations as nodes. Their arguments and results are arrays of slots, with the matrices' shapes."""

import numpy as np

from fastprox._tracing._instructions import Op
from fastprox._tracing.graph import Graph, Node, Slots, split_scale
from fastprox._validation.checks import Array


def matvec(matrix: Array, vector: Node) -> Node:
    """A constant matrix times a vector."""
    graph = vector.graph
    rows, columns = matrix.shape
    if vector.op is Op.CONSTANT or vector.size == 1:
        return _without_product(matrix, vector)
    return graph.node(Op.MATVEC, (graph.block(vector.slots(columns)),), rows, rows, matrix)


def vecmat(vector: Node, matrix: Array) -> Node:
    """A vector times a constant matrix, which is a sum over that matrix's rows."""
    graph = vector.graph
    rows, columns = matrix.shape
    if vector.op is Op.CONSTANT or vector.size == 1:
        return _without_product(matrix.T, vector)
    scale, rest = split_scale(vector)
    product = graph.node(Op.VECMAT, (graph.block(rest.slots(rows)),), columns, rows, matrix)
    return product if scale is None else graph.apply(vector.op, scale, product)


def _without_product(matrix: Array, vector: Node) -> Node:
    if vector.size == 1:
        return vector.graph.constant(matrix.sum(axis=1)) * vector
    return vector.graph.constant(matrix @ vector.detail)


def product(graph: Graph, a: Slots, b: Slots) -> Slots:
    """Of an (n, k) and a (k, m) matrix."""
    n, k = a.shape
    m = b.shape[1]
    if k == 1:
        outer = graph.select(a.repeat(m)).apply(Op.TIMES, graph.select(np.tile(b[0], n)))
        return outer.slots(n * m).reshape(n, m)
    return graph.node(Op.INNER_PRODUCTS, (graph.block(a), graph.block(b.T)), n * m, n, (k, m)).slots().reshape(n, m)


def cholesky(graph: Graph, a: Slots) -> Slots:
    """The lower factor. Only the lower triangle of `a` is read."""
    return graph.node(Op.CHOLESKY, (graph.block(a),), a.size, len(a), (0, 0)).slots().reshape(a.shape)


def solve_lower(graph: Graph, lower: Slots, sides: Slots) -> Slots:
    """X with L X = B, for an (n, m) B. Only the lower triangle of L is read."""
    n, m = sides.shape
    solution = graph.node(Op.SUBSTITUTE, (graph.block(lower), graph.block(sides.T)), n * m, n, (0, m))
    return solution.slots().reshape(m, n).T


def solve_upper(graph: Graph, upper: Slots, sides: Slots) -> Slots:
    """An upper triangular system is a lower one with its rows and columns in reverse order."""
    return solve_lower(graph, upper[::-1, ::-1], sides[::-1])[::-1]


def solve(graph: Graph, a: Slots, sides: Slots) -> tuple[Slots, Slots]:
    """X with A X = B, for an (n, m) B; and the pair of log |det A| and the determinant's sign."""
    system = np.hstack([a, sides])
    n, width = system.shape
    slots = graph.node(Op.ELIMINATE, (graph.block(system),), system.size + 2, n, (0, width)).slots()
    return slots[:-2].reshape(n, width)[:, n:], slots[-2:]


def identity(graph: Graph, n: int) -> Slots:
    return np.where(np.eye(n, dtype=bool), graph.number(1.0).first_slot(), graph.number(0.0).first_slot())


def recurrence(factors: Node, terms: Node, length: int) -> Node:
    """y[i] = factors[i] y[i - 1] + terms[i], from y[-1] = 0. A factor of zero starts afresh, whatever came before."""
    return terms.graph.node(Op.RECURRENCE, (factors, terms), length, length, (0, 0))
