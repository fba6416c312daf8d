"""Answers about a small polyhedron from non-negative least squares, since HiGHS takes a millisecond to start.

Each answer is checked, and counts only with a wide margin. None or False leaves the question to a linear program.
"""

import numpy as np
from scipy.optimize import nnls

from fastprox._prepare.polyhedra.polyhedron import OUT_OF_REACH, ROUNDING, THIN, Polyhedron
from fastprox._validation.checks import Array, Mask

# Beyond these sizes, dense least squares takes longer than the linear programs.
_MOST_COORDINATES = 64
_MOST_ROWS = 2000
_PLAIN = 1e-4  # the margin among unit normals, which is so wide that no tolerance could decide otherwise
# A point that is found is inside each wall by one of these shares of the origin's distance from the furthest wall.
_MARGINS = (2e-2, 2e-4)
_NOISE = 1e-14  # times that distance; a smaller coordinate is the rounding of a zero


def is_plainly_bounded(polyhedron: Polyhedron) -> bool:
    """Whether the normals N span the space, and cancel with weights y that are all at least 1.

    Along an endless unit direction v, no entry of N v is negative, so y . N v is at least N's least singular value.
    """
    is_wall = np.isfinite(np.concatenate([polyhedron.lower, polyhedron.upper]))
    if not _is_small(polyhedron) or is_wall.sum() <= polyhedron.dim:
        return False
    normals = _inward_normals(polyhedron)[0][is_wall]
    weights = 1 + _nearest_combination(normals, -normals.sum(axis=0))
    margin = np.linalg.svd(normals, compute_uv=False)[-1] - np.linalg.norm(weights @ normals)
    return bool(margin > _PLAIN * weights.max())


def plain_point(polyhedron: Polyhedron, origin: Array | float) -> Array | None:
    """A point that meets the stated equalities and is well inside every wall, near an `origin` outside the set."""
    if not _is_small(polyhedron) or polyhedron.scaling.part.any():
        return None
    dim = polyhedron.dim
    box = polyhedron.lower[:dim], polyhedron.upper[:dim]
    x = np.clip(origin, *box)
    errors = _errors(polyhedron, x)
    if errors.max() <= 0:
        return None
    unit = polyhedron.scaling.unit[:dim]
    normals, lengths = _inward_normals(polyhedron)
    with np.errstate(all="ignore"):
        errors /= lengths
        size = errors.max()
        is_near = errors > -OUT_OF_REACH * size
    if not _PLAIN * abs(x / unit).max() < size < np.inf:
        return None
    is_equality = np.concatenate([polyhedron.lower == polyhedron.upper] * 2)
    for margin in _MARGINS:
        move = _least_distance(normals[is_near], errors[is_near] / size + margin * ~is_equality[is_near])
        if move is not None:
            break
    else:
        return None
    x = x + size * unit * move
    if not is_equality.any():
        return x
    # One correction meets the equalities to the rounding of their own terms, unless they are ill-conditioned.
    x += unit * np.linalg.lstsq(normals[is_equality], _errors(polyhedron, x)[is_equality] / lengths[is_equality])[0]
    x = np.where(abs(x) < _NOISE * size * unit, 0, x).clip(*box)
    errors = _errors(polyhedron, x)
    rounding = np.concatenate([ROUNDING * polyhedron.magnitudes(x)] * 2)
    return x if np.where(is_equality, errors <= rounding, errors < 0).all() else None


def plain_direction(polyhedron: Polyhedron, at_lower: Mask, at_upper: Mask, flat: Mask) -> Array | None:
    """A short direction that leaves every tight wall at unit speed, and keeps the flat rows."""
    if not _is_small(polyhedron):
        return None
    is_flat = np.concatenate([flat, flat])
    is_tight = np.concatenate([at_lower, at_upper]) | is_flat
    direction = _least_distance(_inward_normals(polyhedron)[0][is_tight], 1.0 * ~is_flat[is_tight])
    if direction is None:
        return None
    return np.where(flat[: polyhedron.dim], 0, direction * polyhedron.scaling.unit[: polyhedron.dim])


def _is_small(polyhedron: Polyhedron) -> bool:
    return polyhedron.dim <= _MOST_COORDINATES and polyhedron.matrix.shape[0] <= _MOST_ROWS


def _errors(polyhedron: Polyhedron, x: Array) -> Array:
    """By how much x fails each lower bound, and then each upper one."""
    heights = polyhedron.heights(x)
    return np.concatenate([polyhedron.lower - heights, heights - polyhedron.upper])


def _inward_normals(polyhedron: Polyhedron) -> tuple[Array, Array]:
    """Unit normals of the same bounds, in the scaled coordinates, and how fast each height changes along its own."""
    dim = polyhedron.dim
    unit = polyhedron.scaling.unit
    rows = np.concatenate([np.eye(dim), polyhedron.matrix.toarray() * (unit[:dim] / unit[dim:, None])])
    lengths = np.sqrt((rows**2).sum(axis=1))
    rows /= lengths[:, None]
    return np.concatenate([rows, -rows]), np.concatenate([lengths * unit] * 2)


def _nearest_combination(rows: Array, goal: Array) -> Array:
    """Weights, none negative, with which the rows come nearest to `goal`. Callers check what they prove."""
    try:
        return nnls(rows.T, goal)[0]
    except (RuntimeError, np.linalg.LinAlgError):
        return np.zeros(len(rows))


def _least_distance(normals: Array, least: Array) -> Array | None:
    """The shortest v with normals v >= least, for bounds of about 1, if it is short.

    This is Lawson and Hanson's reduction to non-negative least squares.
    """
    rows = np.column_stack([normals, least]) / np.hypot(1, least[:, None])
    goal = np.zeros(rows.shape[1])
    goal[-1] = 1
    reached = _nearest_combination(rows, goal) @ rows
    if not 1 - reached[-1] > _PLAIN**2:
        return None
    v = reached[:-1] / (1 - reached[-1])
    length = abs(v).max()
    return v if length < 1 / _PLAIN and (normals @ v > least - THIN * (1 + length)).all() else None
