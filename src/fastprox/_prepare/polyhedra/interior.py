"""The programs that find a polyhedron's implied equalities and a point inside it, or show what it lacks."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from fastprox._numerics.sparse_rows import under_identity
from fastprox._prepare.polyhedra.least_squares import is_plainly_bounded, plain_direction, plain_point
from fastprox._prepare.polyhedra.polyhedron import (
    OUT_OF_REACH,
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


class Interior(NamedTuple):
    """`vertex` is in the set, and `vertex + step` is strictly inside every row that is not `flat`."""

    vertex: Array
    step: Array
    flat: Mask  # over the coordinates and then the rows: those that take one value throughout the set


def find_interior(polyhedron: Polyhedron, origin: Array | float = 0.0, *, is_uniform: bool = False) -> Interior:
    """Find a point near `origin`, and then a direction that frees all the rows that can be freed.

    With equalities, that point is the origin of the chains' coordinates, from which a saved tuning measures its centre.
    So it is always the nearest vertex, unless the law `is_uniform`, whose moves have no use for that centre.
    """
    dim = polyhedron.dim
    scaling = polyhedron.scaling
    is_equality = polyhedron.lower == polyhedron.upper
    inside = plain_point(polyhedron, origin) if is_uniform or not is_equality.any() else None
    if inside is not None:
        return Interior(inside, np.zeros(dim), is_equality)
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
    if is_plainly_bounded(polyhedron):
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
        lower[lower < -OUT_OF_REACH] = -np.inf
        upper[upper > OUT_OF_REACH] = np.inf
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
    plain = plain_direction(polyhedron, at_lower, at_upper, flat)
    if plain is not None:
        return plain, flat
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
