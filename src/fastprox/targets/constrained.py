"""The normal form of a target with linear constraints. SciPy is imported with this module."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from fastprox._geometry.coordinates import AffineMap
from fastprox._geometry.operators import as_operator
from fastprox._geometry.whitening import laplace_map
from fastprox._native.density import Density
from fastprox._validation.checks import Array
from fastprox.errors import ConvergenceError
from fastprox.targets.form import NormalForm
from fastprox.targets.glm.posterior import GLMPosterior
from fastprox.targets.quadratic import Flat, Normal, Quadratic
from fastprox.targets.smooth import Mapped, Smooth, Wrapper
from fastprox.targets.terms._guarded import Guarded
from fastprox.targets.terms.barrier import Barrier
from fastprox.targets.terms.coordinate import CoordinateTerms
from fastprox.targets.terms.hull import Hull, Reduction, reduce_to_interior, row_lengths
from fastprox.targets.terms.interior import Interior
from fastprox.targets.terms.linear import L1, Bounds
from fastprox.targets.terms.polyhedron import Polyhedron, ill_conditioned

_SUSPECT = 1e6  # a ratio of widths that one set of axes serves with ten digits to spare
_WIDEST = 1e9  # the spread of a row's terms over its slack, at which the row keeps only seven digits
_FARTHEST = 1e11  # the size of a row's terms over its slack, at which rounding moves its wall by 1e-5 of that slack
_TURNS = 16  # each lets the search for the centre go about 1e11 times further


class InPolyhedron(Wrapper):
    """A user's V that is called only strictly inside `walls`, since it may be undefined elsewhere."""

    def __init__(self, inner: Smooth, walls: Bounds, interior: Array) -> None:
        super().__init__(inner)
        self.walls, self.interior = walls, interior

    def compile(self) -> Density:
        rows = self.walls.matrix.compile(self.walls.offset)
        return Guarded(self.inner.compile(), rows, self.walls.lower, self.walls.upper, self.interior)


def constrained(form: NormalForm, polyhedron: Polyhedron, found: Interior) -> tuple[NormalForm, Hull | None]:
    """`form` on the polyhedron, in coordinates that floating point can tell every wall apart in, and their map to x.

    Those are x itself, or orthonormal coordinates of the equalities' solutions. Where the target is far wider than
    some of its slacks, or far from the origin, they are moved to the set and turned to lie along its thin directions.
    """
    reduction = reduce_to_interior(polyhedron, found)
    thinness: Any = None
    for _ in range(_TURNS):
        if reduction.has_room:
            restated = _restated(form, reduction)
            if not (restated.constraints and _may_be_blurred(polyhedron, reduction)):
                break
            restated, levels = _probed(restated, polyhedron, reduction)
            if levels is None or np.array_equal(levels, thinness):
                break
        elif thinness is None:
            levels = np.zeros(len(found.flat), int)
        else:
            raise ill_conditioned("the set is so thin in some direction that rounding hides its interior")
        thinness = levels
        reduction = reduce_to_interior(polyhedron, found, thinness)
    else:
        raise ill_conditioned("its widths differ by too many orders of magnitude")
    inside = reduction.interior if reduction.hull is None else reduction.hull.leave(reduction.interior)
    if polyhedron.violated(inside[None]).any():
        raise ill_conditioned("the point that was found inside the set does not meet every row")
    return restated, reduction.hull


def _may_be_blurred(polyhedron: Polyhedron, reduction: Reduction) -> bool:
    """Whether the walls are at distances so unlike each other, or unlike the point's size, as to need a closer look."""
    heights = reduction.along @ reduction.interior
    with np.errstate(over="ignore"):
        gaps = np.array([heights - reduction.lower, reduction.upper - heights]) / row_lengths(polyhedron.normals)
    gaps = gaps[np.isfinite(gaps)]
    return bool(max(1, abs(reduction.interior).max(), gaps.max()) > _SUSPECT * gaps.min())


def _probed(form: NormalForm, polyhedron: Polyhedron, reduction: Reduction) -> tuple[NormalForm, Any]:
    """Search for the centre. If rounding blurs a wall there or on the way, return how thin each height is too."""
    magnitudes = abs(reduction.along)

    def is_blurred(u: Array) -> bool:
        return bool((magnitudes @ abs(u) > _FARTHEST * reduction.slacks(u)).any())

    with np.errstate(all="ignore"):
        try:
            u, curvature = Barrier(form).approach(reduction.interior, is_blurred)
            widths = laplace_map(u, curvature).widths
        except (ConvergenceError, np.linalg.LinAlgError):  # the search for the centre will explain it, if it is needed
            return form, None
        if not np.isfinite(widths).all():
            return form, None
        slacks = reduction.slacks(u)
        if not is_blurred(u) and not (magnitudes @ widths > _WIDEST * slacks).any():
            # For a law that may be improper, the way from the first point is evidence that the centre's check needs.
            return replace(form, interior=u) if isinstance(form.smooth, Flat | Normal) else form, None
        scaling = polyhedron.scaling
        unit = scaling.unit[: polyhedron.dim]
        reach = magnitudes[: polyhedron.dim] @ (abs(u - reduction.interior) + widths)
        ratios = scaling.largest(reach / unit) * row_lengths(polyhedron.normals * unit) / slacks
    return form, (np.log(np.nan_to_num(ratios).clip(1)) / np.log(_SUSPECT)).astype(int)


def _restated(form: NormalForm, reduction: Reduction) -> NormalForm:
    """`form` on the feasible set, in the coordinates of its hull. The set's box replaces the form's own."""
    walls, dim = reduction.walls, reduction.walls.dim
    if reduction.hull is not None:
        form = _on_hull(form, reduction.hull)
    l1 = np.zeros(dim) if form.terms is None else form.terms.l1
    form = replace(form, terms=CoordinateTerms(l1, np.zeros(dim), walls.lower[:dim], walls.upper[:dim]))
    if walls.matrix.shape[0] == 0:
        return form
    rows = Bounds(as_operator(walls.matrix), np.zeros(walls.matrix.shape[0]), walls.lower[dim:], walls.upper[dim:])
    smooth = InPolyhedron(form.smooth, rows, reduction.interior) if form.smooth.is_callback else form.smooth
    return replace(form, smooth=smooth, constraints=(rows,), interior=reduction.interior)


def _on_hull(form: NormalForm, hull: Hull) -> NormalForm:
    """Without its box. An l1 term stays a coordinate's own wherever that coordinate is an axis of the hull."""
    if hull.fixed.all():
        return NormalForm(Flat(1))
    basis, penalties = sparse.csr_array(hull.matrix.array), [penalty.mapped(hull) for penalty in form.penalties]
    dim, leading = basis.shape[1], abs(basis).argmax(axis=0)
    is_axis = (np.diff(basis.tocsc().indptr) == 1) & (np.diff(basis.indptr)[leading] == 1) & (hull.centre[leading] == 0)
    weights = np.zeros(form.dim) if form.terms is None else form.terms.l1
    rows = (weights > 0) & ~hull.fixed & ~np.isin(np.arange(form.dim), leading[is_axis])
    if rows.any():
        penalties.append(L1(as_operator(basis[rows]), hull.centre[rows], weights[rows]))
    terms = CoordinateTerms(is_axis * weights[leading], np.zeros(dim), np.full(dim, -np.inf), np.full(dim, np.inf))
    stated = form.names
    names = [stated[j] if axis else f"{stated[j]} with others" for j, axis in zip(leading, is_axis, strict=True)]
    return NormalForm(_smooth_on(form.smooth, hull), terms, tuple(penalties), labels=tuple(names))


def _smooth_on(smooth: Smooth, hull: AffineMap) -> Smooth:
    """A quadratic stays one and a GLM stays one, so that they keep their fast paths."""
    if isinstance(smooth, Flat):
        return smooth.mapped(hull)
    if (parts := smooth.parts()) is None:
        return Mapped(smooth, hull)
    centre, precision, slope, design, rows = parts.mapped(hull)
    if design is not None:
        return GLMPosterior(design, rows, Quadratic(centre, precision, slope))
    if isinstance(smooth, Normal) and slope is not None:
        return Normal.of(-precision.solve_among(np.ones(len(slope), bool), slope), precision)
    return Quadratic(centre, precision, slope)
