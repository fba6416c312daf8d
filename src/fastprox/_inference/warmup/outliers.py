"""Directions far softer or stiffer than the rest, where only the curvature's diagonal is known.

Chains diffuse along a soft direction too slowly for warm-up to notice it, so it is sought in the curvature.
"""

import numpy as np

from fastprox._numerics.coordinates import AffineMap
from fastprox._numerics.limits import ENTRY_LIMIT
from fastprox._numerics.operators import LowRank
from fastprox._validation.checks import Array
from fastprox.targets.form import NormalForm

_BLOCK, _ROUNDS = 8, 20  # a vector group of probes; 160 vectors find the few dozen outliers that matter
_OUTLYING = 25  # times the median curvature, or as many times less: a factor of 5 in width


def with_outliers(form: NormalForm, map: AffineMap) -> AffineMap:
    """A diagonal `map`, stretched along the outlying eigenvectors that block Lanczos steps find."""
    dim = form.dim
    # A potential of unknown kind may be flat or kinked at its mode, so it is probed at a typical distance.
    radius = 1e-2 if form.smooth.has_hessian else np.sqrt(dim)
    basis, images = np.empty((0, dim)), np.empty((0, dim))
    rng, image = np.random.default_rng(0), np.zeros((_BLOCK, dim))
    for _ in range(min(_ROUNDS, dim // (2 * _BLOCK), ENTRY_LIMIT // (2 * _BLOCK * dim))):
        # A trace of noise starts the search, and restarts it once it has found an invariant subspace.
        image = image + 1e-9 * (abs(image).max() or 1) * rng.standard_normal(image.shape)
        for _ in range(2):  # twice, since little may be left after the first
            image = np.linalg.qr((image - image @ basis.T @ basis).T)[0].T
        basis = np.concatenate([basis, image])
        image = _curvature_times(form, map, radius * image) / radius
        images = np.concatenate([images, image])
        if not np.isfinite(image).all():
            return map
    if not len(basis):
        return map
    projected = basis @ images.T
    values, vectors = np.linalg.eigh((projected + projected.T) / 2)
    if not (typical := np.median(values)) > 0:
        return map
    # What is not symmetric is not curvature, and sets how small a value can be trusted.
    noise = np.linalg.norm((projected - projected.T) @ vectors, axis=0) ** 2 / typical
    values = np.maximum(abs(values), np.maximum(noise, 1e-14 * typical)) / typical
    outlying = abs(np.log(values)) > np.log(_OUTLYING)
    if not outlying.any():
        return map
    directions, stretch = basis.T @ vectors[:, outlying], np.diag(values[outlying] ** -0.5)
    return AffineMap(map.centre, LowRank(map.matrix.array / np.sqrt(typical), directions, stretch))


def _curvature_times(form: NormalForm, map: AffineMap, moves: Array) -> Array:
    points = map.leave(np.concatenate([moves, -moves]))
    with np.errstate(all="ignore"):
        ahead, behind = np.split(form.evaluate(np.ascontiguousarray(points))[1], 2)
        return map.matrix.adjoint(ahead - behind) / 2
