"""The programs that find a polyhedron's implied equalities and a point inside it, or show what it lacks."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp, nnls

from fastprox._numerics.sparse_rows import row_lengths, under_identity
from fastprox._prepare.polyhedra.polyhedron import (
    THIN,
    TYPICAL_BOUND,
    Polyhedron,
    ill_conditioned,
    joined,
    shortened,
)
from fastprox._validation.checks import Array, Mask

# The shares of their terms by which rows may disagree, tried in turn: not at all, by rounding, as bounds do that a
# solver computed (such as an optimum), and as bounds do that were printed with ten digits.
_DOUBTS = (0.0, 1e-16, 1e-13, 1e-10)
_CORRECTIONS = 12  # each gains about ten digits, and a set needs one for each scale that its rows have
_SOLVER_NOISE = 1e-10  # beside a typical bound of 1,024
_CLEAR = 1e-6  # a share of the vertex's size that is a step far above its rounding
_OUT_OF_REACH = 1e15  # times the error to be corrected; larger bounds only upset the solver
# HiGHS takes a millisecond to start. On a set of up to so many coordinates and rows, least squares is tried first.
_FEW_COORDINATES, _FEW_ROWS = 64, 2000
_PLAIN = 1e-4  # its answer counts only with this margin among unit normals, so that no tolerance could decide otherwise
# A point that it finds is inside each wall by one of these shares of the origin's distance from the furthest wall.
_MARGINS = (2e-2, 2e-4)


class Interior(NamedTuple):
    """`vertex` is in the set, and `vertex + step` is strictly inside every row that is not `flat`."""

    vertex: Array
    step: Array
    flat: Mask  # over the coordinates and then the rows: those that take one value throughout the set


def find_interior(polyhedron: Polyhedron, origin: Array | float = 0.0) -> Interior:
    """Find a point near `origin`, and then a direction that frees all the rows that can be freed."""
    dim = polyhedron.dim
    scaling = polyhedron.scaling
    if (inside := _plain_point(polyhedron, origin)) is not None:
        return Interior(inside, np.zeros(dim), np.zeros(len(polyhedron.lower), bool))
    vertex = _nearest_point(polyhedron, origin)
    heights = polyhedron.heights(vertex)
    below = heights - polyhedron.lower
    above = polyhedron.upper - heights
    # Rows pass their rounding on to the coordinates that they share.
    linked = scaling.unit * scaling.largest(polyhedron.magnitudes(vertex) / scaling.unit)
    tolerance = polyhedron.tolerance(vertex, THIN * linked)
    direction, flat = _freeing_direction(polyhedron, below <= tolerance, above <= tolerance)

    # Each part goes half way to the next wall, but stays near the vertex, since that wall may stand for none.
    speed = polyhedron.heights(direction)
    gap = np.where(speed > 0, above, below)
    rates = 2 * abs(speed) / np.where(~flat & (gap > tolerance), gap, np.inf)
    rates[:dim] = np.maximum(rates[:dim], abs(direction) / np.maximum(1, _CLEAR * linked[:dim]))
    return Interior(vertex, direction / scaling.largest(rates)[:dim].clip(1e-300), flat)


def check_bounded(polyhedron: Polyhedron) -> None:
    """A cone other than the origin has a point on one side or the other of a generic hyperplane."""
    dim = polyhedron.dim
    if np.isfinite(polyhedron.lower[:dim]).all() and np.isfinite(polyhedron.upper[:dim]).all():
        return
    if _is_small(polyhedron) and _is_plainly_bounded(polyhedron):
        return
    lower, upper = (np.where(np.isfinite(end), 0, end) for end in (polyhedron.lower, polyhedron.upper))
    lower[:dim] = lower[:dim].clip(-1)
    upper[:dim] = upper[:dim].clip(None, 1)
    generic = np.random.default_rng(0).uniform(1, 2, dim)
    for sign in (-1, 1):
        ray = _solve(sign * generic, polyhedron.scaled_matrix, lower, upper)
        if ray is not None and abs(ray).max() > 0.5:
            ray = np.where(abs(ray) > 1e-9, ray * polyhedron.scaling.unit[:dim], 0)
            steps = [f"{polyhedron.names[j]!r} by {ray[j] / abs(ray).max():+.3g}" for j in np.flatnonzero(ray)]
            raise ValueError(
                "The constraints leave an unbounded set, which has no uniform law: it goes on for ever in the "
                f"direction that changes {joined(shortened(steps, 'coordinates'))}. Bound it with lower= and "
                "upper=, or put the constraints on a proper law, as in Composite(Gaussian(...), constraints=...)."
            )


def _is_small(polyhedron: Polyhedron) -> bool:
    return polyhedron.dim <= _FEW_COORDINATES and polyhedron.matrix.shape[0] <= _FEW_ROWS


def _inward_normals(polyhedron: Polyhedron, at_lower: Mask, at_upper: Mask) -> Array:
    """Of the marked walls, as dense unit rows in the units of its scaling."""
    rows = np.concatenate([np.eye(polyhedron.dim), polyhedron.scaled_matrix.toarray()])
    normals = np.concatenate([rows[at_lower], -rows[at_upper]])
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)


def _nearest_combination(rows: Array, goal: Array) -> Array:
    """Weights, none negative, with which the rows come nearest to `goal`. Callers check what they prove."""
    try:
        return nnls(rows.T, goal)[0]
    except (RuntimeError, np.linalg.LinAlgError):
        return np.zeros(len(rows))


def _is_plainly_bounded(polyhedron: Polyhedron) -> bool:
    """Whether the normals N span the space, and cancel with weights y that are all at least 1.

    Along an endless unit direction v, no entry of N v is negative, so y . N v is at least N's least singular value.
    """
    normals = _inward_normals(polyhedron, np.isfinite(polyhedron.lower), np.isfinite(polyhedron.upper))
    if len(normals) <= polyhedron.dim:
        return False
    weights = 1 + _nearest_combination(normals, -normals.sum(axis=0))
    margin = np.linalg.svd(normals, compute_uv=False)[-1] - np.linalg.norm(weights @ normals)
    return bool(margin > _PLAIN * weights.max())


def _least_distance(normals: Array, least: Array) -> Array | None:
    """The shortest v with normals v >= least, for bounds of about 1, if it is short.

    This is Lawson and Hanson's reduction to non-negative least squares.
    """
    rows = np.column_stack([normals, least])
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    reached = _nearest_combination(rows, np.append(np.zeros(normals.shape[1]), 1)) @ rows
    if not 1 - reached[-1] > _PLAIN**2:
        return None
    v = reached[:-1] / (1 - reached[-1])
    return v if abs(v).max() < 1 / _PLAIN and (normals @ v > least - THIN * (1 + abs(v).max())).all() else None


def _plain_point(polyhedron: Polyhedron, origin: Array | float) -> Array | None:
    """A point that is well inside every wall, and not much further from an `origin` outside than the nearest.

    With equalities, the nearest vertex is the origin of the chains' coordinates, so nothing may stand in for it.
    """
    if not _is_small(polyhedron) or polyhedron.scaling.part.any() or (polyhedron.lower == polyhedron.upper).any():
        return None
    dim = polyhedron.dim
    unit = polyhedron.scaling.unit
    x = np.clip(origin, polyhedron.lower[:dim], polyhedron.upper[:dim])
    heights = polyhedron.heights(x)
    errors = np.concatenate([polyhedron.lower - heights, heights - polyhedron.upper])
    if errors.max() <= 0:
        return None
    with np.errstate(all="ignore"):
        errors /= np.tile(unit * row_lengths(under_identity(polyhedron.scaled_matrix)), 2)
        size = errors.max()
        is_near = errors > -_OUT_OF_REACH * size
    if not _PLAIN * abs(x / unit[:dim]).max() < size < np.inf:
        return None
    normals = _inward_normals(polyhedron, *is_near.reshape(2, -1))
    for margin in _MARGINS:
        move = _least_distance(normals, errors[is_near] / size + margin)
        if move is not None:
            return x + size * unit[:dim] * move
    return None


def _plain_direction(polyhedron: Polyhedron, at_lower: Mask, at_upper: Mask, flat: Mask) -> Array | None:
    """A short direction that leaves every tight wall at unit speed, and keeps the flat rows."""
    tight = _inward_normals(polyhedron, at_lower & ~flat, at_upper & ~flat)
    normals = np.concatenate([tight, _inward_normals(polyhedron, flat, flat)])
    direction = _least_distance(normals, (np.arange(len(normals)) < len(tight)).astype(float))
    return None if direction is None else np.where(flat[: polyhedron.dim], 0, direction)


def _nearest_point(polyhedron: Polyhedron, origin: Array | float) -> Array:
    """The point nearest `origin` in the l1 norm. Any other vertex might lie at a huge bound, and lose digits.

    The solver has one absolute tolerance for all rows. So its point is checked against each row's own terms, and
    corrected by further programs that magnify what is left of the error.
    """
    dim = polyhedron.dim
    unit = polyhedron.scaling.unit
    box = polyhedron.lower[:dim], polyhedron.upper[:dim]
    x = np.clip(origin, *box)
    doubts = list(_DOUBTS)
    impossible = None
    doubted: Array | float = 0.0  # the terms where rows first disagreed; a correction may shrink some without end
    for attempt in range(_CORRECTIONS + 2 * len(doubts)):
        heights = polyhedron.heights(x)
        lower = polyhedron.lower - heights
        upper = polyhedron.upper - heights
        error = np.maximum(lower, -upper)
        tolerance = polyhedron.tolerance(x, doubts[0] * np.maximum(polyhedron.magnitudes(x), doubted))
        failed = error > tolerance
        if not failed.any():
            return x
        # A row that is met within its tolerance need get no better, and only rows in doubt may get worse.
        slack = np.where(failed, 0, error.clip(0))
        if doubts[0]:
            slack[dim:] = np.maximum(slack, tolerance / 2)[dim:]
        size = 2 ** np.round(np.log2((error / unit)[failed].max() / TYPICAL_BOUND)) if attempt else 1.0
        with np.errstate(over="ignore"):
            lower = (lower - slack) / unit / size
            upper = (upper + slack) / unit / size
        lower[lower < -_OUT_OF_REACH] = -np.inf
        upper[upper > _OUT_OF_REACH] = np.inf
        move = _shortest_move(polyhedron.scaled_matrix, lower, upper)
        if move is not None:
            x = x + size * unit[:dim] * move
            x = np.clip(np.where(abs(x) < _SOLVER_NOISE * size * unit[:dim], 0, x), *box)
        elif attempt:
            impossible = lower, upper
            doubted = polyhedron.magnitudes(x)
            doubts.pop(0)
            if not doubts:
                break
    if impossible is not None:
        raise _conflict(polyhedron, *impossible)
    raise ill_conditioned("the solver found no point that meets every row to the precision of its terms")


def _shortest_move(matrix: Any, lower: Array, upper: Array) -> Array | None:
    """The v of least l1 norm with lower <= (v, matrix v) <= upper, as the difference of two non-negative vectors."""
    dim = matrix.shape[1]
    least = np.append(np.zeros(2 * dim), lower[dim:])
    most = np.concatenate([upper[:dim], -lower[:dim], upper[dim:]])
    parts = _solve(np.ones(2 * dim), sparse.hstack([matrix, -matrix]), least, most)
    return None if parts is None else parts[:dim] - parts[dim:]


def _freeing_direction(polyhedron: Polyhedron, at_lower: Mask, at_upper: Mask) -> tuple[Array, Mask]:
    """Maximise the sum of t in [0, 1], where each tight row moves inwards by at least its own t.

    The directions form a cone, so every row that can move at all reaches t = 1. The others are flat.
    """
    dim = polyhedron.dim
    flat = (at_lower & at_upper) | (polyhedron.lower == polyhedron.upper)
    tight = np.flatnonzero((at_lower | at_upper) & ~flat)
    if not len(tight):
        return np.zeros(dim), flat
    if _is_small(polyhedron) and (plain := _plain_direction(polyhedron, at_lower, at_upper, flat)) is not None:
        return plain * polyhedron.scaling.unit[:dim], flat
    rows = under_identity(polyhedron.scaled_matrix)
    inwards = rows[tight] * np.where(at_lower[tight], 1.0, -1.0)[:, None]
    held = polyhedron.scaled_matrix[flat[dim:]]
    matrix = sparse.block_array([[inwards, -sparse.eye_array(len(tight))], [held, None]])
    free = np.where(flat[:dim], 0, np.inf)
    lower = np.append(-free, np.zeros(2 * len(tight) + held.shape[0]))
    upper = np.concatenate([free, np.ones(len(tight)), np.full(len(tight), np.inf), np.zeros(held.shape[0])])
    found = _solve(np.append(np.zeros(dim), -np.ones(len(tight))), matrix, lower, upper)
    if found is None:
        raise ill_conditioned("the solver found no point in a set that contains the origin")
    flat[tight] = found[dim:] < 0.5
    return found[:dim] * polyhedron.scaling.unit[:dim], flat


def _conflict(polyhedron: Polyhedron, lower: Array, upper: Array) -> ValueError:
    """The error for scaled bounds that cannot be met. It names those with a multiplier in a proof by Farkas's lemma."""
    dim = polyhedron.dim
    rows = under_identity(polyhedron.scaled_matrix)
    margins = np.append(lower, -upper)
    sides = np.isfinite(margins)
    count = sides.sum()
    # The multipliers cancel the normals, sum to at most one, and leave the greatest margin.
    matrix = sparse.vstack([sparse.vstack([rows, -rows], format="csr")[sides].T, sparse.csr_array(np.ones((1, count)))])
    most = np.concatenate([np.full(count, np.inf), np.zeros(dim), [1]])
    weights = _solve(-margins[sides], matrix, np.zeros(len(most)), most)
    if weights is None or not weights @ margins[sides] > 0:
        return ill_conditioned("the solver found neither a point in the set nor a proof that it is empty")
    blame = np.zeros(len(margins))
    blame[sides] = np.where(weights > 1e-9 * weights.max(), weights, 0)
    # A bound's share of the conflict grows with its size, so that a demand or a supply comes before a mere sign.
    sizes = np.nan_to_num(abs(np.append(polyhedron.lower, polyhedron.upper)), posinf=0)
    blame[blame > 0] *= 1e-100 + sizes[blame > 0] / np.tile(polyhedron.scaling.unit, 2)[blame > 0]
    return polyhedron.empty(*np.split(blame, 2))


def _solve(cost: Array, matrix: Any, lower: Array, upper: Array) -> Array | None:
    """Minimise cost . v where lower <= (v, matrix v) <= upper, with HiGHS. None if it finds no such v."""
    size = len(cost)
    matrix = sparse.csc_array(matrix)
    # SciPy 1.13 hands the indices to HiGHS as they are, and HiGHS takes only 32-bit ones.
    matrix.indices = matrix.indices.astype(np.int32)
    matrix.indptr = matrix.indptr.astype(np.int32)
    rows = [LinearConstraint(matrix, lower[size:], upper[size:])] if matrix.shape[0] else []
    for presolve in (True, False):  # its presolver can misjudge a degenerate problem, so a failure is checked
        result = milp(cost, constraints=rows, bounds=Bounds(lower[:size], upper[:size]), options={"presolve": presolve})
        if result.status == 0:
            return np.asarray(result.x)
    return None
