"""An orthonormal basis for the solutions of E x = 0, which is sparse if the equalities are few or local."""

from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from fastprox._numerics.sparse_rows import linked_parts
from fastprox._validation import checks
from fastprox._validation.checks import Array

_DEPENDENT = 1e-11  # of a unit row: what is left of it after the others, if it only repeats them
_LIKE_UNITS = 2.0**12  # coordinates whose scales differ by more are rescaled before any rank is judged
_ROUNDING = 1e-15  # a pivot this small within a part of the columns is taken for zero
_WORK = 66  # numbers for each row and column, with which LAPACK can use blocks of 64 reflections


def null_space(rows: Any, unit: Array) -> Any:
    """A CSR matrix with orthonormal columns, whose row is empty for each coordinate that these CSR rows fix.

    A coordinate that none involves keeps an axis of its own. `unit` has the coordinates' rough scales.
    """
    dim = rows.shape[1]
    if dim == 0:
        return sparse.csr_array((0, 0))
    part = linked_parts(rows)
    lone = np.flatnonzero(np.bincount(rows.indices, minlength=dim) == 0)
    found: list[tuple[Any, Array]] = []
    members = np.argsort(part, kind="stable")
    for group in np.split(members, np.flatnonzero(np.diff(part[members])) + 1):
        if len(group) > 1:
            columns = group[group < dim]
            among = group[group >= dim] - dim
            size = float(len(columns)) * len(among)
            checks.fits_in_memory(
                f"{len(among)} linked equalities on {len(columns)} coordinates", 8 * size, "pass fewer"
            )
            block = rows if len(group) == len(part) else rows[among][:, columns]
            found += _linked_null_space(block.toarray(), columns, unit[columns])
    # Column by column, each with the coordinates of its own part.
    found = [(columns, block) for columns, block in found if block.size]
    indices = np.concatenate([lone, *(columns for columns, block in found for _ in block.T)])
    data = np.concatenate([np.ones(len(lone)), *(block.T.ravel() for _, block in found)])
    sizes = [1] * len(lone) + [len(block) for _, block in found for _ in block.T]
    basis = sparse.csc_array((data, indices, np.cumsum([0, *sizes])), shape=(dim, len(sizes))).tocsr()
    basis.eliminate_zeros()
    return basis


def row_space(rows: Any, rank: int) -> Any:
    """A CSR matrix of orthonormal columns that span these sparse rows, whose rank is known."""
    columns = np.unique(rows.tocsr().indices)
    checks.fits_in_memory(f"{rows.shape[0]} very narrow ranges", 4.0 * len(columns) * rows.shape[0], "pass fewer")
    block = rows[:, columns].toarray().T
    order = np.argsort(-abs(block).max(axis=1), kind="stable")  # so that each coordinate keeps its own precision
    vectors = linalg.qr(block[order], mode="economic", pivoting=True, check_finite=False)[0][:, :rank]
    return sparse.eye_array(rows.shape[1], format="csc")[:, columns[order]] @ sparse.csr_array(vectors)


def _linked_null_space(rows: Array, columns: Any, unit: Array) -> list[tuple[Any, Array]]:
    """Blocks of basis vectors, each with the columns that it covers."""
    is_graded = unit.max() > _LIKE_UNITS * unit.min()
    rows = rows * unit if is_graded else rows
    found: list[tuple[Any, Array]] = []
    _split(rows / np.linalg.norm(rows, axis=1, keepdims=True), np.arange(len(columns)), found, _DEPENDENT)
    squares = np.zeros(len(columns))
    for places, block in found:
        squares[places] += (block**2).sum(axis=1)
    moves = squares > _DEPENDENT**2
    if not is_graded or not moves.any():
        return [(columns[places], block * moves[places, None]) for places, block in found]
    # Orthonormal in the original units again. With sorted rows and pivoting, each row keeps its own precision.
    count = sum(block.shape[1] for _, block in found)
    checks.fits_in_memory("equalities on coordinates of unlike scales", 4.0 * len(columns) * count, "rescale them")
    basis = np.zeros((len(columns), count))
    first = 0
    for places, block in found:
        basis[places, first : first + block.shape[1]] = block * unit[places, None]
        first += block.shape[1]
    order = np.argsort(-abs(basis).max(axis=1), kind="stable")
    order = order[moves[order]]
    return [(columns[order], linalg.qr(basis[order], mode="economic", pivoting=True, check_finite=False)[0])]


def _split(rows: Array, columns: Any, found: list[tuple[Any, Array]], tolerance: float) -> Array:
    """Add the null vectors on these columns to `found`, and return a basis of the rest.

    Halves are solved first, so most null vectors are short. For one row of ones they are Haar's wavelets.
    """
    if len(columns) <= 2 * len(rows):
        vectors, rank = _range_first(rows.T, tolerance)
    else:
        half = len(columns) // 2
        left = _split(rows[:, :half], columns[:half], found, _ROUNDING)
        right = _split(rows[:, half:], columns[half:], found, _ROUNDING)
        images = np.concatenate([(rows[:, :half] @ left).T, (rows[:, half:] @ right).T])
        vectors, rank = _range_first(images, tolerance)
        vectors = np.concatenate([left @ vectors[: left.shape[1]], right @ vectors[left.shape[1] :]])
    found.append((columns, vectors[:, rank:]))
    return vectors[:, :rank]


def _range_first(matrix: Array, tolerance: float) -> tuple[Array, int]:
    """An orthogonal matrix whose first columns span those of `matrix`, and how many they are."""
    count, width = matrix.shape
    if not count:
        return np.empty((0, 0)), 0
    # These are the calls that `linalg.qr` makes. On the many tiny blocks here, it takes five times as long as they do.
    work = _WORK * (count + width + 1)
    factors, _, scales, _, _ = lapack.dgeqp3(matrix, work)
    reflections = np.zeros((count, count), order="F")
    reflections[:, : len(scales)] = factors[:, : len(scales)]
    vectors = lapack.dorgqr(reflections, scales, work, overwrite_a=True)[0]
    return vectors, int(np.count_nonzero(abs(factors.diagonal()) > tolerance))
