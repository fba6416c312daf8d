"""Potentials that rounding would spoil as they are stated: by nearly collinear columns, precise rows or a far centre.

A Hessian has the square of its design's condition number, so it can be singular to rounding while the
posterior is proper. A QR factorisation of the design itself does not square it.
"""

import math

import numpy as np

from fastprox._form.form import NormalForm
from fastprox._form.quadratic import Quadratic
from fastprox._form.smooth import Smooth
from fastprox._form.terms.coordinate import CoordinateTerms
from fastprox._native.threads import serial_blas
from fastprox._numerics.coordinates import AffineMap
from fastprox._numerics.hessian import Hessian
from fastprox._numerics.limits import DENSE_LIMIT, EIGEN_LIMIT, ENTRY_LIMIT
from fastprox._numerics.operators import Dense, Diagonal, chunks
from fastprox._prepare.search import find_mode
from fastprox._validation.checks import Array

_ILL_CONDITIONED = 1e-10  # the least eigenvalue of a Gram matrix with a unit diagonal; Newton's ridge is 1e-13
_COLLINEAR = 3e-14  # a singular value of unit columns that rounding alone could have made
_PRECISE = 1e3  # the likelihood's curvature in a coordinate over its prior's, which a diagonal cannot stand for
_LARGE = 1e10  # a V whose rounding reaches a millionth


def conditioning_map(form: NormalForm) -> AffineMap | None:
    """A map that makes the columns orthonormal, if they need it. Those with an l1 term or a bound are left alone."""
    parts = form.smooth.parts()
    if parts is None or parts.design is None or parts.likelihood is None:
        return None
    if form.matrix_terms or not parts.precision.is_diagonal:
        return None
    free = ~form.restricted
    is_large = math.prod(parts.design.shape) > max(ENTRY_LIMIT, parts.design.entries)
    if free.sum() < 2 or form.dim > DENSE_LIMIT or is_large:
        return None
    weight = parts.likelihood.weight
    gram = parts.design.gram(weight).plus(parts.precision).toarray()[free][:, free]
    unit = np.sqrt(gram.diagonal())
    if not (np.isfinite(gram).all() and unit.all()):
        return None
    if np.linalg.eigvalsh(gram / unit / unit[:, None])[0] > _ILL_CONDITIONED:
        return None

    X = parts.design.toarray()
    triangle = np.diag(np.sqrt(parts.precision.array[free]) / unit)
    for part in chunks(X):
        scaled = X[part][:, free] * np.sqrt(weight[part, None]) / unit
        triangle = np.asarray(np.linalg.qr(np.concatenate([triangle, scaled]), mode="r"))
    if np.linalg.svd(triangle, compute_uv=False)[-1] < _COLLINEAR:
        return None
    matrix = np.eye(form.dim)
    matrix[np.ix_(free, free)] = np.linalg.inv(triangle) / unit[:, None]
    return AffineMap(np.zeros(form.dim), Dense(matrix))


def has_precise_rows(form: NormalForm) -> bool:
    """Whether observations with little noise confine a box or an l1 term to a slab, which its Hessian cannot show."""
    parts = form.smooth.parts()
    if parts is None or parts.design is None or parts.likelihood is None:
        return False
    if form.terms is None or not parts.likelihood.is_quadratic or form.dim > EIGEN_LIMIT:
        return False
    zeros = np.zeros(form.dim)
    prior = parts.precision.plus(Diagonal(form.terms.stiffness(zeros, zeros)))
    weight = parts.likelihood.weight
    held = prior.diagonal()
    if not ((held > 0) & (parts.design.gram_diagonal(weight).array > _PRECISE * held)).any():
        return False
    if max(len(weight), DENSE_LIMIT) < form.dim:  # so wide that only the Hessian's diagonal is kept
        return True
    return Hessian.of(prior).plus_rows(parts.design, weight).is_ill_conditioned


def recentred(smooth: Smooth, terms: CoordinateTerms) -> Smooth:
    """A quadratic that `terms` hold far from its centre is expanded about the mode, where V is then small."""
    if not isinstance(smooth, Quadratic):
        return smooth
    with serial_blas():
        near = _expanded(smooth, np.clip(smooth.centre, terms.lower, terms.upper))
        if near.constant + terms.l1 @ abs(near.centre - terms.kink) < _LARGE:
            return smooth
        near = _expanded(smooth, find_mode(NormalForm(near, terms), near.centre))
    return near if near.constant > _LARGE else smooth


def _expanded(quadratic: Quadratic, x: Array) -> Quadratic:
    return Quadratic(x, quadratic.precision, quadratic.parts().gradient(x), quadratic.value(x))
