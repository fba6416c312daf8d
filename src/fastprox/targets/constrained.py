"""The normal form of a target with linear constraints. SciPy is imported with this module."""

from contextlib import suppress
from dataclasses import replace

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
from fastprox.targets.terms.interior import Interior, find_interior
from fastprox.targets.terms.linear import L1, Bounds
from fastprox.targets.terms.polyhedron import Polyhedron, ill_conditioned

_SUSPECT = 1e6  # a ratio of widths that one set of axes serves with ten digits to spare
_BLURRED = 1e12  # the size of a row's terms over its slack, at which rounding moves its wall by 1e-4 of that slack
_LOST = 1e14  # the same ratio, at which the search for the centre can go no further
_LARGE = 1e13  # a V whose rounding reaches a thousandth
_TURNS = 16  # each lets that search go many orders of magnitude further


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
    if not reduction.has_room:
        reduction = reduce_to_interior(polyhedron, found, np.zeros(len(found.flat), int))
    for _ in range(_TURNS):
        if not reduction.has_room:
            raise ill_conditioned("the set is so thin in some direction that rounding hides its interior")
        restated = _restated(form, reduction)
        is_large = reduction.hull is not None and _is_large(restated, reduction.interior)
        if not (is_large or (restated.constraints and _may_be_blurred(polyhedron, reduction))):
            break
        if (probed := _probe(restated, reduction)) is None:
            break
        u, widths = probed
        if not _is_blurred(reduction, u, abs(u) + widths, _BLURRED) and not (is_large and _is_large(restated, u)):
            # For a law that may be improper, the way from the first point is evidence that the centre's check needs.
            if restated.constraints and isinstance(restated.smooth, Flat | Normal):
                restated = replace(restated, interior=u)
            break
        found, reduction = _turned(polyhedron, found, reduction, u, widths)
    else:
        Barrier(restated).centre(restated.inner_point)  # which raises if the cause is an improper law
        raise ill_conditioned("the widths of the set differ by too many orders of magnitude")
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


def _is_large(form: NormalForm, u: Array) -> bool:
    """Whether V loses digits at u. A quadratic part is expanded about the hull's origin, so it does far from there."""
    return form.parts is not None and abs(form.evaluate(u[None])[0][0]) > _LARGE


def _is_blurred(reduction: Reduction, u: Array, reach: Array, ratio: float) -> bool:
    """Whether coordinates of the sizes `reach` give any row terms that are `ratio` times its slack at u."""
    return bool((abs(reduction.along) @ reach / ratio > reduction.slacks(u)).any())


def _probe(form: NormalForm, reduction: Reduction) -> tuple[Array, Array] | None:
    """The centre, or the point where rounding stopped the search for it, and the coordinates' widths there."""
    # The search will fail again when the centre is needed, which is the time to explain it.
    with np.errstate(all="ignore"), suppress(ConvergenceError, np.linalg.LinAlgError):
        u, curvature = Barrier(form).approach(reduction.interior, lambda u: _is_blurred(reduction, u, abs(u), _LOST))
        widths = laplace_map(u, curvature).widths
        if np.isfinite(widths).all():
            return u, widths
    return None


def _turned(
    polyhedron: Polyhedron, found: Interior, reduction: Reduction, u: Array, widths: Array
) -> tuple[Interior, Reduction]:
    """The set in coordinates that suit a law with these widths about u."""
    dim = polyhedron.dim
    unit = polyhedron.scaling.unit[:dim]
    axes = reduction.along[:dim] if reduction.hull is None else sparse.csr_array(reduction.hull.matrix.array)
    step = axes @ u - (found.vertex if reduction.hull is None else found.vertex - reduction.hull.centre)
    spread = abs(axes) @ widths
    extent = polyhedron.scaling.largest((abs(step) + spread) / unit)
    with np.errstate(all="ignore"):
        ratios = extent * row_lengths(polyhedron.normals * unit) / reduction.slacks(u)
    thinness = (np.log(np.nan_to_num(ratios).clip(1)) / np.log(_SUSPECT)).astype(int)
    if (abs(step) > _SUSPECT * spread).any():  # the law is nowhere near the vertex
        found = find_interior(polyhedron, found.vertex + step)
        return found, reduce_to_interior(polyhedron, found, thinness)
    return found, reduce_to_interior(polyhedron, found, thinness, step)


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
