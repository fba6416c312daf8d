"""The normal form of a target with linear constraints. SciPy is imported with this module."""

from dataclasses import replace

import numpy as np

from fastprox._geometry.coordinates import AffineMap
from fastprox._geometry.operators import as_operator
from fastprox._native.density import Density
from fastprox._validation.checks import Array
from fastprox.targets.form import NormalForm
from fastprox.targets.glm.posterior import GLMPosterior
from fastprox.targets.quadratic import Flat, Normal, Quadratic
from fastprox.targets.smooth import Mapped, Smooth, Wrapper
from fastprox.targets.terms._guarded import Guarded
from fastprox.targets.terms.coordinate import CoordinateTerms
from fastprox.targets.terms.hull import Hull, Reduction
from fastprox.targets.terms.linear import L1, Bounds


class InPolyhedron(Wrapper):
    """A user's V that is called only strictly inside `walls`, since it may be undefined elsewhere."""

    def __init__(self, inner: Smooth, walls: Bounds, interior: Array) -> None:
        super().__init__(inner)
        self.walls, self.interior = walls, interior

    def compile(self) -> Density:
        rows = self.walls.matrix.compile(self.walls.offset)
        return Guarded(self.inner.compile(), rows, self.walls.lower, self.walls.upper, self.interior)


def constrained(form: NormalForm, reduction: Reduction) -> NormalForm:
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
    from scipy import sparse

    basis, penalties = sparse.csr_array(hull.matrix.array), [penalty.mapped(hull) for penalty in form.penalties]
    dim, leading = basis.shape[1], abs(basis).argmax(axis=0)
    is_axis = np.diff(basis.tocsc().indptr) == 1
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
