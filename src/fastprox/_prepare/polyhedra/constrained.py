"""A form on a polyhedron, in axes along which floating point can tell each wall from the law's centre."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastprox._form.form import NormalForm
from fastprox._form.quadratic import Flat, NormalPotential, Quadratic
from fastprox._form.smooth import InPolyhedron, Mapped, Smooth
from fastprox._form.terms.coordinate import CoordinateTerms
from fastprox._form.terms.linear import L1, Bounds
from fastprox._numerics.coordinates import AffineMap
from fastprox._numerics.operators import as_operator
from fastprox._numerics.sparse_rows import entry_rows, row_counts, row_lengths
from fastprox._prepare import geometry
from fastprox._prepare.barrier import Barrier
from fastprox._prepare.polyhedra.hull import Hull, Reduction, reduce_to_interior
from fastprox._prepare.polyhedra.interior import Interior, find_interior
from fastprox._prepare.polyhedra.polyhedron import Polyhedron, ill_conditioned
from fastprox._validation.checks import Array, Mask
from fastprox.errors import ConvergenceError

_SUSPECT = 1e6  # a ratio of widths that one set of axes serves with ten digits to spare
_THINNER = 1e4  # a ratio of widths from which it is worth giving the shorter ones axes of their own
_HUGE = 2e5  # terms whose rounding reaches 1e-10 in a sum of a few
_BLURRED = 1e12  # the size of a row's terms over its slack, at which rounding moves its wall by 1e-4 of that slack
_LOST = 1e14  # the same ratio, at which the search for the centre can go no further
_FAR = 1e5  # widths from the vertex; a polytope's centre is within about its dimension of them
_LARGE = 1e13  # a V whose rounding reaches a thousandth
_FEWEST_FLOATS = 2  # to the width of a coordinate that is not reported as a constant
_TURNS = 16  # each lets the search for the centre go many orders of magnitude further


class Restated(NamedTuple):
    """A form on a polyhedron, in the coordinates that `hull` maps to x, or in x itself if that is None."""

    form: NormalForm
    hull: Hull | None
    fixed: Mask  # the coordinates of x that take one value, as far as floating point can tell


class Probe(NamedTuple):
    """Where the search for the centre ended, and how wide the law is there."""

    u: Array
    widths: Array
    step: Array  # from the vertex to that point, in x
    spread: Array  # the widths of x

    @property
    def is_far(self) -> bool:
        return bool((abs(self.step) > _FAR * self.spread).any())


def constrained(form: NormalForm, polyhedron: Polyhedron, found: Interior) -> Restated:
    """`form` on the polyhedron, in coordinates in which floating point can tell each wall from the law's centre.

    Those are x itself, or orthonormal coordinates of the equalities' solutions. Where the law is far wider than some
    of its slacks, or far from the origin, they are moved to it and turned to lie along its thin directions.
    """
    reduction = reduce_to_interior(polyhedron, found)
    if not reduction.has_room:
        reduction = reduce_to_interior(polyhedron, found, np.zeros(len(found.flat), int))
    for turns in range(_TURNS):
        if not reduction.has_room:
            raise ill_conditioned("the set is so thin in some direction that rounding hides its interior")
        restated = _restated(form, reduction)
        is_large = reduction.hull is not None and _is_large(restated, reduction.interior)
        # A closer look takes a search for the centre, so it is spared where the first axes are plainly good enough.
        is_suspect = turns or is_large or (restated.constraints and _may_be_blurred(polyhedron, reduction))
        probe = _probe_centre(restated, found, reduction) if is_suspect else None
        if probe is None:
            break
        if turns:
            loses_digits = probe.is_far
        else:
            loses_digits = (is_large and _is_large(restated, probe.u)) or _cancels(reduction.hull, probe)
        if not (loses_digits or _is_blurred(reduction, probe)):
            # For a law that may be improper, the way from the first point is evidence that the centre's check needs.
            if restated.constraints and isinstance(restated.smooth, Flat | NormalPotential):
                restated = replace(restated, interior=probe.u)
            break
        thinness = _thinness_of(polyhedron, reduction, probe)
        if probe.is_far:
            found = find_interior(polyhedron, found.vertex + probe.step)
        reduction = reduce_to_interior(polyhedron, found, thinness, None if probe.is_far else probe.step)
    else:
        Barrier(restated).centre(geometry.inner_point(restated))  # which raises if the cause is an improper law
        raise ill_conditioned("the widths of the set differ by too many orders of magnitude")
    if reduction.hull is None:
        return Restated(restated, None, np.zeros(form.dim, bool))
    inside = reduction.hull.leave(reduction.interior)
    if polyhedron.violated(inside[None]).any():
        raise ill_conditioned("the point that was found inside the set does not meet every row")
    fixed = reduction.hull.fixed if probe is None else probe.spread <= _FEWEST_FLOATS * np.spacing(abs(inside))
    return Restated(restated, reduction.hull, fixed)


def _may_be_blurred(polyhedron: Polyhedron, reduction: Reduction) -> bool:
    """Whether the walls are at distances so unlike each other, or unlike the point's size, as to need a closer look."""
    heights = reduction.along @ reduction.interior
    with np.errstate(over="ignore"):
        gaps = np.array([heights - reduction.lower, reduction.upper - heights]) / row_lengths(polyhedron.normals)
    gaps = gaps[np.isfinite(gaps)]
    return bool(max(1, abs(reduction.interior).max(), gaps.max()) > _SUSPECT * gaps.min())


def _is_blurred(reduction: Reduction, probe: Probe) -> bool:
    """Whether rounding moves a wall by a noticeable share of its slack."""
    return _exceeds(reduction, probe.u, abs(probe.u) + probe.widths, _BLURRED)


def _exceeds(reduction: Reduction, u: Array, reach: Array, ratio: float) -> bool:
    """Whether coordinates of the sizes `reach` give any row terms that are `ratio` times its slack at u."""
    return bool((abs(reduction.along) @ abs(reach) / ratio > reduction.slacks(u)).any())


def _cancels(hull: Hull | None, probe: Probe) -> bool:
    """Whether a coordinate is the small difference of huge terms, whose rounding would show in the equalities."""
    if hull is None:
        return False
    terms = abs(hull.matrix.array) @ (abs(probe.u) + probe.widths)
    return bool((terms > np.maximum(_HUGE, _THINNER * (abs(hull.leave(probe.u)) + probe.spread))).any())


def _probe_centre(form: NormalForm, found: Interior, reduction: Reduction) -> Probe | None:
    """None if the search fails. It will fail again when the centre is needed, which is the time to explain why."""
    try:
        with np.errstate(all="ignore"):
            barrier = Barrier(form, gives_up=lambda u: _exceeds(reduction, u, u, _LOST))
            u, curvature = barrier.centre(reduction.interior, checks_propriety=False)
            whitener = curvature.whitener()
            widths = whitener.row_norms
    except (ConvergenceError, np.linalg.LinAlgError):
        return None
    if not np.isfinite(widths).all():
        return None
    hull = reduction.hull
    if hull is None:
        return Probe(u, widths, u - found.vertex, widths)
    spread = hull.matrix.after(whitener).row_norms
    return Probe(u, widths, hull.matrix.apply(u) + (hull.centre - found.vertex), spread)


def _thinness_of(polyhedron: Polyhedron, reduction: Reduction, probe: Probe) -> Any:
    """For each height, 0 unless its slack is far shorter than the extent of its part, and more the shorter it is."""
    unit = polyhedron.scaling.unit[: polyhedron.dim]
    reach = probe.spread if probe.is_far else probe.spread + abs(probe.step)
    with np.errstate(all="ignore"):
        extents = polyhedron.scaling.largest(reach / unit) * row_lengths(polyhedron.normals, unit)
        ratios = np.nan_to_num(extents / reduction.slacks(probe.u))
    return np.ceil(np.log((ratios / _THINNER).clip(1)) / np.log(_SUSPECT)).astype(int)


def _is_large(form: NormalForm, u: Array) -> bool:
    """Whether V loses digits at u. A quadratic part is expanded about the hull's origin, so it does far from there."""
    return form.parts is not None and abs(form.values(u[None])[0]) > _LARGE


def _restated(form: NormalForm, reduction: Reduction) -> NormalForm:
    """`form` on the feasible set, in the coordinates of its hull. The set's box replaces the form's own."""
    walls = reduction.walls
    dim = walls.dim
    if reduction.hull is not None:
        form = _on_hull(form, reduction.hull)
    l1 = np.zeros(dim) if form.terms is None else form.terms.l1
    form = replace(form, terms=CoordinateTerms(l1, np.zeros(dim), walls.lower[:dim], walls.upper[:dim]).within_range())
    if walls.matrix.shape[0] == 0:
        return form
    rows = Bounds(as_operator(walls.matrix), np.zeros(walls.matrix.shape[0]), walls.lower[dim:], walls.upper[dim:])
    smooth = InPolyhedron(form.smooth, rows, reduction.interior) if form.smooth.is_callback else form.smooth
    return replace(form, smooth=smooth, constraints=(rows,), interior=reduction.interior)


def _on_hull(form: NormalForm, hull: Hull) -> NormalForm:
    """Without its box. An l1 term stays a coordinate's own wherever that coordinate is an axis of the hull."""
    if hull.fixed.all():
        return NormalForm(Flat(1))
    basis = hull.matrix.tocsr()
    penalties = [penalty.mapped(hull) for penalty in form.penalties]
    dim = basis.shape[1]
    # Each column's largest entry, and of equals the first, comes first in this order.
    order = np.lexsort([-abs(basis.data), basis.indices])
    in_column = np.bincount(basis.indices, minlength=dim)
    leading = entry_rows(basis)[order[in_column.cumsum() - in_column]]
    is_axis = (in_column == 1) & (row_counts(basis)[leading] == 1) & (hull.centre[leading] == 0)
    weights = np.zeros(form.dim) if form.terms is None else form.terms.l1
    rows = (weights > 0) & ~hull.fixed
    rows[leading[is_axis]] = False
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
    parts = smooth.parts()
    if parts is None:
        return Mapped(smooth, hull)
    shortcuts = smooth.shortcuts()
    if shortcuts is not None:
        return shortcuts.with_parts(parts.mapped(hull))
    centre, precision, slope, *_ = parts.mapped(hull)
    if isinstance(smooth, NormalPotential) and slope is not None:
        return NormalPotential.of(-precision.solve_among(np.ones(len(slope), bool), slope), precision)
    return Quadratic(centre, precision, slope)
