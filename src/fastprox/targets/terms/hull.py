"""A target with equalities, restated on the affine hull of its feasible set, where it has an interior."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fastprox._geometry.coordinates import AffineMap
from fastprox._geometry.null_space import null_space
from fastprox._geometry.operators import Dense, Operator, as_operator
from fastprox._validation.checks import Array, Mask
from fastprox.targets.terms.polyhedron import Interior, Polyhedron, ill_conditioned

_NEGLIGIBLE = 1e-11  # of a row's length: the part along the hull, or across another row, that is only rounding


@dataclass(frozen=True, eq=False)
class Hull(AffineMap):
    """x = centre + matrix u, for a matrix with orthonormal columns. `enter` projects."""

    @cached_property
    def _transpose(self) -> Operator:
        return as_operator(self.matrix.array.T)

    def __post_init__(self) -> None:
        vars(self.matrix)["singular_range"] = (1.0, 1.0)  # known, so it need not be computed

    @property
    def fixed(self) -> Mask:
        return np.asarray(self.matrix.row_norms == 0)

    def enter(self, x: Array) -> Array:
        return self._transpose.apply_by_row(x - self.centre)


@dataclass(frozen=True, eq=False)
class Reduction:
    """`walls` is the feasible set in the hull's coordinates, or in x if `hull` is None. `interior` is inside it."""

    hull: Hull | None
    walls: Polyhedron
    interior: Array


def reduce_to_interior(polyhedron: Polyhedron) -> Reduction:
    """Find the stated and the implied equalities, and take them out. Rows that repeat another are merged."""
    found = polyhedron.interior()
    if found.flat.any():
        reduction = _on_hull(polyhedron, found)
    else:
        reduction = Reduction(None, _without_repeats(polyhedron, found.unit), found.vertex + found.step)
    heights = reduction.walls.heights(reduction.interior)
    if not ((reduction.walls.lower < heights) & (heights < reduction.walls.upper)).all():
        raise ill_conditioned("the set is so thin in some direction that rounding hides its interior")
    return reduction


def _on_hull(polyhedron: Polyhedron, found: Interior) -> Reduction:
    dim, unit = polyhedron.dim, found.unit
    free, equalities = np.flatnonzero(~found.flat[:dim]), polyhedron.matrix[found.flat[dim:]]
    basis = sparse.eye_array(dim, format="csc")[:, free] @ null_space(equalities[:, free], unit[free])
    if basis.shape[1] == 0:  # a single point: the chains get one coordinate, which moves nothing
        walls = Polyhedron(sparse.csr_array((0, 1)), np.zeros(1), np.ones(1), ("x",), np.empty((0, 2), int))
        return Reduction(Hull(found.vertex, Dense(np.zeros((dim, 1)))), walls, np.full(1, 0.5))
    # A coordinate with an axis of its own keeps its origin, so that its bounds keep their bits.
    is_lone = ~found.flat[:dim] & (np.bincount(equalities.indices, minlength=dim) == 0)
    hull = Hull(np.where(is_lone, 0, found.vertex), as_operator(basis))
    units = 1 / _lengths((basis / unit[:, None]).T)
    rows = sparse.vstack([sparse.eye_array(dim), polyhedron.matrix], format="csr")
    along = sparse.csr_array(rows @ basis)
    kept = ~found.flat & (_lengths(along * units) > _NEGLIGIBLE * _lengths(rows * unit))
    offset, far = polyhedron.heights(hull.centre), np.full(len(units), np.inf)
    lower, upper = np.append(-far, (polyhedron.lower - offset)[kept]), np.append(far, (polyhedron.upper - offset)[kept])
    walls = Polyhedron(along[kept], lower, upper, polyhedron.names, np.zeros((kept.sum(), 2), int)).simplified()
    # Projected in the scaled units, the step's rounding stays small beside each coordinate's own range.
    inside = hull.enter(found.vertex) + found.step @ basis
    return Reduction(hull, _without_repeats(walls, units), inside)


def _without_repeats(walls: Polyhedron, unit: Array) -> Polyhedron:
    """Parallel rows become one, with the tightest of their bounds. A random projection sorts them together."""
    dim, scaled = walls.dim, sparse.csr_array(walls.matrix * unit)
    if scaled.shape[0] < 2:
        return walls
    key = scaled @ np.random.default_rng(0).standard_normal(dim)
    factor = np.copysign(1 / _lengths(scaled), key)
    order = np.argsort(key * factor, kind="stable")
    normals = sparse.csr_array(scaled * factor[:, None])[order]
    is_new = np.append(True, _lengths(normals[1:] - normals[:-1]) > _NEGLIGIBLE)
    if is_new.all():
        return walls
    leader = np.empty(len(order), int)
    leader[order] = order[is_new][np.cumsum(is_new) - 1]
    ends = np.sort(np.array([walls.lower[dim:], walls.upper[dim:]]) * (factor / factor[leader]), axis=0)
    lower, upper = walls.lower.copy(), walls.upper.copy()
    np.maximum.at(lower, dim + leader, ends[0])
    np.minimum.at(upper, dim + leader, ends[1])
    rows = leader == np.arange(len(leader))
    kept = np.append(np.ones(dim, bool), rows)
    return replace(walls, matrix=walls.matrix[rows], lower=lower[kept], upper=upper[kept], labels=walls.labels[rows])


def _lengths(matrix: Any) -> Array:
    return np.sqrt(matrix.power(2).sum(axis=1))
