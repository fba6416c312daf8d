"""The lines beyond the coordinates that a Gibbs sweep moves along. They depend on the target alone."""

from typing import Any

import numpy as np

from fastprox._form.form import NormalForm
from fastprox._form.quadratic import NormalPotential
from fastprox._form.smooth import Parts
from fastprox._numerics.krylov import Product, lanczos
from fastprox._numerics.operators import Diagonal, Operator, Sparse
from fastprox._prepare import geometry
from fastprox._validation.checks import Array

_LANCZOS_STEPS = 6  # enough for an eigenvalue that stands well apart, which is the only kind worth a line
_GAP = 0.4  # the last eigenvalue that is kept must be below this share of the next
_MOST_SHIFT = 0.01  # rounding may move the law along a line by this many standard deviations
# Along a line shorter than this, rounding matters only 1e11 standard deviations from the origin, so no mode is sought.
_SHORT = 100
_TIED = 0.1  # the partial correlation from which two blocks are joined


def extra_lines(form: NormalForm, parts: Parts) -> list[Any]:
    """Matrices whose rows are lines: dense for soft eigenvectors, and sparse for blocks of neighbours."""
    if form.matrix_terms or isinstance(parts.precision, Sparse):
        curvature = geometry.centre(form).curvature
        if isinstance(curvature, Sparse):
            return _blocks(curvature)
        apply: Product = curvature.apply
        diagonal = curvature.diagonal()
    elif parts.design is None and isinstance(parts.precision, Diagonal):
        return []
    else:
        apply, diagonal = _rough_curvature(form, parts)
    lines = _soft_directions(apply, diagonal)
    if len(lines):
        lines = _resolved(lines, apply, form, _rough_curvature(form, parts)[1])
    return [lines] if len(lines) else []


def _resolved(lines: Array, apply: Product, form: NormalForm, diagonal: Array) -> Array:
    """The lines whose slope survives rounding. The smooth part's `diagonal` sizes the terms of that slope."""
    sds = np.sum(lines * apply(lines), axis=1).clip(1e-200) ** -0.5
    lengths = sds * (abs(lines) @ np.sqrt(diagonal))  # in the coordinates' conditional sds
    if not (lengths > _SHORT).any():
        return lines
    if isinstance(form.smooth, NormalPotential) and not geometry.has_oblique_terms(form):
        # Its centre is near enough, and takes no search.
        point = np.clip(form.smooth.centre, form.lower, form.upper)
    else:
        point = geometry.anchor(form)
    distance = abs(point) @ np.sqrt(diagonal)
    return lines[np.finfo(float).eps * (lengths + distance) < _MOST_SHIFT / lengths.clip(1)]


def _rough_curvature(form: NormalForm, parts: Parts) -> tuple[Product, Array]:
    """The product with a rough curvature, and its diagonal. They need no mode, and no matrix but the target's own."""
    stiffness = 12 / (form.upper - form.lower) ** 2
    if form.terms is not None:
        stiffness += form.terms.kinked * form.terms.l1**2 / 2
    precision = parts.precision
    design = parts.design
    if design is None or parts.likelihood is None:
        return lambda v: precision.apply(v) + stiffness * v, precision.diagonal() + stiffness
    weight = parts.likelihood.weight * (parts.likelihood.curvature_bound or 1)

    def apply(v: Array) -> Array:
        return design.adjoint(weight * design.apply(v)) + precision.apply(v) + stiffness * v

    return apply, design.gram_diagonal(weight).array + precision.diagonal() + stiffness


def _soft_directions(apply: Product, diagonal: Array) -> Array:
    """The few eigenvectors of a precision, on a unit diagonal, whose eigenvalues lie well below all the others."""
    dim = len(diagonal)
    unit = np.where(diagonal > 0, diagonal, 1) ** -0.5
    width = min(max(dim // 32, 4), 16)
    if dim <= width * _LANCZOS_STEPS:
        basis = np.eye(dim)
        projected = apply(np.diag(unit)) * unit
    else:
        basis, projected = lanczos(lambda block: apply(block * unit) * unit, (width, dim), _LANCZOS_STEPS)
    values, vectors = np.linalg.eigh(projected.T)
    apart = np.flatnonzero((values[:-1] < _GAP * np.minimum(values[1:], 1))[: width - 1])
    return vectors[:, : apart.max(initial=-1) + 1].T @ basis * unit


def _blocks(curvature: Operator) -> list[Any]:
    """Indicators of any blocks, the largest first: pairs of tied coordinates, then pairs of tied pairs, and so on."""
    from scipy import sparse

    matrix = curvature.array
    own = np.arange(matrix.shape[0])
    lines = sparse.eye_array(len(own), format="csr")
    found = []
    while True:
        partner = _matching(matrix)
        if (partner == own).all():
            break
        leaders, block = np.unique(np.minimum(own, partner), return_inverse=True)
        join = sparse.csr_array((np.ones(len(own)), (block, own)))
        lines = join @ lines
        matrix = join @ matrix @ join.T
        own = np.arange(len(leaders))
        found.append(lines[partner[leaders] != leaders])
        if len(leaders) > 0.95 * len(partner):  # few pairs were joined, as in a star, so further levels gain little
            break
    return [sparse.vstack(found[::-1], format="csr")] if found else []


def _matching(matrix: Any) -> Any:
    """Each row's partner, or itself. The most strongly tied pairs are joined first."""
    coo = matrix.tocoo()
    unit = np.sqrt(matrix.diagonal())
    strength = -coo.data / (unit[coo.row] * unit[coo.col])
    chosen = np.flatnonzero((strength > _TIED) & (coo.row < coo.col))
    chosen = chosen[np.argsort(-strength[chosen], kind="stable")]
    partner = list(range(len(unit)))
    for i, j in zip(coo.row[chosen].tolist(), coo.col[chosen].tolist(), strict=True):
        if partner[i] == i and partner[j] == j:
            partner[i] = j
            partner[j] = i
    return np.array(partner)
