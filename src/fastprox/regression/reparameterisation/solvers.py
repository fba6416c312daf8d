"""Linear algebra on the sparse, block-structured precision of varying effects.

The likelihood's part of it is a SciPy matrix, or with few effects a NumPy one.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fastprox._numerics.krylov import conjugate_gradients
from fastprox._numerics.operators import RIDGE, Dense, Diagonal, Operator, Sparse
from fastprox._validation.checks import Array
from fastprox.regression.model import Index
from fastprox.regression.reparameterisation import _sparse

# A factor is worth this many multiplications for each entry of the matrix and each column that is solved for, which is
# about what conjugate gradients take.
_WORK = 30
_DENSE_SHARE = 0.25  # a sparse product costs about four times a dense one per entry


def diagonal_blocks(matrix: Any, row: int, column: int, levels: int, q: int) -> Array:
    """The (levels, q, q) blocks down a matrix's diagonal that begins at (row, column), where row <= column."""
    blocks = np.empty((levels, q, q))
    for gap in range(q):
        diagonal = matrix.diagonal(column - row + gap)[row : row + levels * q]
        for a in range(q - gap):
            blocks[:, a, a + gap] = blocks[:, a + gap, a] = diagonal[a::q]
    return blocks


def solve_effects(by_effects: Any, among: Index, information: Sequence[Any], priors: Sequence[Any], rhs: Array) -> Any:
    """(by_effects + the effects' prior precision)^-1 rhs, within the entries `among`, which are whole groupings.

    For each of those, `information` holds its diagonal blocks and `priors` one level's precision. A curve has just one
    block, of all its levels.
    """
    precisions = [
        each if blocks.shape[1] == len(each) else np.kron(np.eye(blocks.shape[1] // len(each)), each)
        for blocks, each in zip(information, priors, strict=True)
    ]
    if len(information) == 1:
        return times_each_level(_inverse(information[0] + precisions[0]), rhs)
    edges = list(pairwise(accumulate((blocks.shape[0] * blocks.shape[1] for blocks in information), initial=0)))
    band = np.zeros((len(among), max(map(len, priors))))  # the priors' entries, from the diagonal to the right
    for prior, (start, stop) in zip(priors, edges, strict=True):
        for a, row in enumerate(prior):
            band[start + a : stop : len(row), : len(row) - a] = row[a:]
    if isinstance(by_effects, np.ndarray):
        whole = by_effects[among][:, among]
        for gap, diagonal in enumerate(band.T):
            at = np.arange(len(among) - gap)
            whole[at + gap, at] = whole[at, at + gap] = whole[at, at + gap] + diagonal[at]
        whole.flat[:: len(whole) + 1] *= 1 + RIDGE  # the data leave some sums of effects to the prior alone
        return np.linalg.solve(whole, rhs)
    # The groupings with most levels go first, so that nested ones add no entries to the factor.
    most_work = _WORK * by_effects.nnz * rhs.shape[1]
    solution = _sparse.solve(by_effects, among[::-1].copy(), band[::-1].copy(), rhs[::-1], RIDGE, most_work)
    if solution is not None:
        return solution[::-1].copy()

    def by_level(matrices: Sequence[Array], v: Array) -> Array:
        return np.vstack(
            [times_each_level(matrix, v[slice(*ends)]) for matrix, ends in zip(matrices, edges, strict=True)]
        )

    own = by_effects if len(among) == by_effects.shape[0] else by_effects[among][:, among]
    inverses = [_inverse(blocks + precision) for blocks, precision in zip(information, precisions, strict=True)]
    return conjugate_gradients(lambda v: own @ v + by_level(precisions, v), lambda v: by_level(inverses, v), rhs)


def dense(matrix: Any) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _inverse(blocks: Array) -> Any:
    return 1 / blocks if blocks.shape[-1] == 1 else np.linalg.inv(blocks * (1 + RIDGE * np.eye(blocks.shape[-1])))


def times_each_level(matrix: Any, v: Array) -> Array:
    """Multiply each level's q rows of v by a (q, q) matrix, or by its own of (levels, q, q)."""
    q = matrix.shape[-1]
    if q == 1:
        return matrix.reshape(-1, 1) * v
    return (matrix @ v.reshape(len(v) // q, q, v.shape[1])).reshape(v.shape)


def compact(matrix: Any) -> Operator:
    """A dense or sparse array, in the structure whose products cost least."""
    entries = np.count_nonzero(matrix if isinstance(matrix, np.ndarray) else matrix.data)
    if matrix.shape[0] == matrix.shape[1] and entries == np.count_nonzero(matrix.diagonal()):
        return Diagonal(np.array(matrix.diagonal()))
    if entries >= _DENSE_SHARE * matrix.shape[0] * matrix.shape[1]:
        return Dense(np.ascontiguousarray(dense(matrix)))
    from scipy.sparse import csr_array

    matrix = csr_array(matrix, copy=True)
    matrix.eliminate_zeros()
    return Sparse(matrix)
