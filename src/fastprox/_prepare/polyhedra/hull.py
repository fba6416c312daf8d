"""A target with equalities, restated on the affine hull of its feasible set, where it has an interior."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fastprox._numerics.coordinates import AffineMap
from fastprox._numerics.krylov import generic_vector
from fastprox._numerics.null_space import null_space, row_space
from fastprox._numerics.operators import Dense, Operator, as_operator
from fastprox._numerics.sparse_rows import entry_rows, row_counts, row_lengths, some_rows
from fastprox._prepare.polyhedra.interior import Interior
from fastprox._prepare.polyhedra.polyhedron import ROUNDING, Polyhedron
from fastprox._validation.checks import Array, Mask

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
    """`walls` is the feasible set in the hull's coordinates u, or in x if `hull` is None. `interior` is inside it.

    `along`, `lower` and `upper` are the same set with every height of the polyhedron in its place, as
    lower <= along u <= upper. One that does not vary has infinite bounds.
    """

    hull: Hull | None
    walls: Polyhedron
    interior: Array
    along: Any  # csr_array
    lower: Array
    upper: Array

    def slacks(self, u: Array) -> Array:
        """How far each height of the polyhedron is from its nearer bound."""
        heights = self.along @ u
        return np.minimum(heights - self.lower, self.upper - heights)

    @property
    def has_room(self) -> bool:
        """Whether `interior` is strictly inside, however its heights are rounded."""
        heights = self.walls.heights(self.interior)
        slacks = np.minimum(heights - self.walls.lower, self.walls.upper - heights)
        return bool((slacks > ROUNDING * self.walls.magnitudes(self.interior)).all())


def reduce_to_interior(
    polyhedron: Polyhedron, found: Interior, thinness: Any = None, step: Array | None = None
) -> Reduction:
    """Take out the stated and the implied equalities, and merge rows that repeat another.

    `thinness` has a whole number for each height. With it, the origin moves to the set, and the directions that
    change a height with a positive number get axes of their own, apart from those that leave it unchanged.
    `step` leads from the vertex to a better interior point, which is used unless rounding puts it outside.
    """
    dim = polyhedron.dim
    unit = polyhedron.scaling.unit[:dim]
    rows = polyhedron.normals
    if thinness is None and not found.flat.any():
        walls = _without_repeats(polyhedron, unit)
        return Reduction(None, walls, found.vertex + found.step, rows, polyhedron.lower, polyhedron.upper)
    blocks = _graded_axes(polyhedron, found.flat, np.zeros(len(found.flat), int) if thinness is None else thinness)
    if not blocks:  # a single point: the chains get one coordinate, which moves nothing
        walls = Polyhedron(sparse.csr_array((0, 1)), np.zeros(1), np.ones(1), ("x",), polyhedron.labels[:0])
        far = np.full(len(found.flat), np.inf)
        hull = Hull(found.vertex, Dense(np.zeros((dim, 1))))
        return Reduction(hull, walls, np.full(1, 0.5), sparse.csr_array((len(far), 1)), -far, far)

    basis = _side_by_side(blocks)
    units: Any = np.bincount(basis.indices, (basis.data / unit[entry_rows(basis)]) ** 2, basis.shape[1]) ** -0.5
    least = np.where(found.flat, np.inf, _NEGLIGIBLE * row_lengths(rows, unit))
    # Each height's change along each block of axes, which is set to zero where it is only rounding.
    images = []
    for block, own_units in zip(blocks, np.split(units, np.cumsum([part.shape[1] for part in blocks])), strict=False):
        image = rows @ block
        image.data *= (row_lengths(image, own_units) > least).repeat(row_counts(image))
        image.eliminate_zeros()
        images.append(image)
    along = _side_by_side(images)
    kept = row_counts(along) > 0

    # A coordinate with an axis of its own keeps its origin, so that its bounds keep their bits.
    is_lone = ~found.flat[:dim]
    is_lone[rows.indices[found.flat[entry_rows(rows)]]] = False
    hull = Hull(np.where(is_lone & (thinness is None), 0, found.vertex), as_operator(basis))
    offset = polyhedron.heights(hull.centre)
    lower = np.where(kept, polyhedron.lower - offset, -np.inf)
    upper = np.where(kept, polyhedron.upper - offset, np.inf)
    if thinness is not None:  # the vertex may be outside by rounding, and the step shorter than that
        lower = lower.clip(None, 0)
        upper = upper.clip(0)
    far = np.full(len(units), np.inf)
    ends = np.append(-far, lower[kept]), np.append(far, upper[kept])
    labels = np.full((kept.sum(), 2), "the reduced constraints", object)
    walls = Polyhedron(some_rows(along, kept), *ends, polyhedron.names, labels)
    inside = hull.enter(found.vertex) + hull.matrix.adjoint(found.step)
    reduction = Reduction(hull, _without_repeats(walls.simplified(), units), inside, along, lower, upper)
    better = reduction if step is None else replace(reduction, interior=hull.matrix.adjoint(step))
    return better if better.has_room else reduction


def _graded_axes(polyhedron: Polyhedron, flat: Mask, thinness: Any) -> list[Any]:
    """Blocks of orthonormal columns that span the hull. None moves a height that is thinner than its own."""
    blocks = []
    rest = _directions_that_keep(polyhedron, flat)
    for level in np.unique(thinness[thinness > 0])[::-1]:
        wider = _directions_that_keep(polyhedron, flat | (thinness >= level))
        count = rest.shape[1] - wider.shape[1]
        if count > 0:
            normals = polyhedron.normals[thinness == level]
            blocks.append(rest @ row_space(sparse.csr_array(normals / row_lengths(normals)[:, None]) @ rest, count))
            rest = wider
    return [*blocks, rest] if rest.shape[1] else blocks


def _directions_that_keep(polyhedron: Polyhedron, held: Mask) -> Any:
    """An orthonormal basis of the directions along which the marked heights do not change."""
    dim = polyhedron.dim
    rows = some_rows(polyhedron.matrix, held[dim:])
    if not held[:dim].any():
        return null_space(rows, polyhedron.scaling.unit[:dim])
    free = np.flatnonzero(~held[:dim])
    basis = null_space(rows[:, free], polyhedron.scaling.unit[free])
    return sparse.eye_array(dim, format="csc")[:, free] @ basis


def _side_by_side(blocks: list[Any]) -> Any:
    return blocks[0].tocsr() if len(blocks) == 1 else sparse.hstack(blocks, format="csr")


def _without_repeats(walls: Polyhedron, unit: Array) -> Polyhedron:
    """Parallel rows become one, with the tightest of their bounds. A generic projection sorts them together."""
    dim = walls.dim
    if walls.matrix.shape[0] < 2:
        return walls
    probe = generic_vector(dim)
    key = walls.matrix @ (unit * probe)
    factor = np.copysign(1 / row_lengths(walls.matrix, unit), key)
    order = np.argsort(key * factor, kind="stable")
    if np.diff((key * factor)[order]).min() > 2 * _NEGLIGIBLE * np.linalg.norm(probe):
        return walls
    normals = sparse.csr_array(walls.matrix * unit * factor[:, None])[order]
    is_new = np.append(True, row_lengths(normals[1:] - normals[:-1]) > _NEGLIGIBLE)
    if is_new.all():
        return walls
    leader = np.empty(len(order), int)
    leader[order] = order[is_new][np.cumsum(is_new) - 1]
    with np.errstate(over="ignore"):
        ends = np.sort(np.array([walls.lower[dim:], walls.upper[dim:]]) * (factor / factor[leader]), axis=0)
    lower = walls.lower.copy()
    upper = walls.upper.copy()
    np.maximum.at(lower, dim + leader, ends[0])
    np.minimum.at(upper, dim + leader, ends[1])
    rows = leader == np.arange(len(leader))
    kept = np.append(np.ones(dim, bool), rows)
    return replace(walls, matrix=walls.matrix[rows], lower=lower[kept], upper=upper[kept], labels=walls.labels[rows])
