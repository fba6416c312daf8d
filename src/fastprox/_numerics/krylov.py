"""Eigenvectors and solutions for a symmetric matrix that is known only by its products.

SciPy's iterative solvers take one vector at a time, and import slowly. These take blocks, which fill a density's lanes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastprox._validation.checks import Array

Product = Callable[[Array], Array]

_NOISE = 1e-9  # of a block's size: far above its rounding, and too little to slow the convergence
# Conjugate gradients only shape changes of variables, which are exact however rough the solutions are.
_TOLERANCE = 1e-7
_ITERATIONS = 300


def lanczos(times: Product, shape: tuple[int, ...], steps: int) -> tuple[Array, Array]:
    """Project a matrix on a Krylov subspace, by block Lanczos steps from a fixed random start.

    Parameters
    ----------
    times : callable
        The matrix times each row of a block. The steps end early if that is not finite.
    shape : (..., width, dim)
        Of a block. Any leading axes run over separate matrices.
    steps : int
        At least 1, and at most dim / width.

    Returns
    -------
    basis : (..., steps * width, dim) array
        Orthonormal rows.
    projected : (..., steps * width, steps * width) array
        The matrix in that basis. It is only as symmetric as the products are accurate.
    """
    rng = np.random.default_rng(0)
    block = np.zeros(shape)
    basis = images = block[..., :0, :]
    for _ in range(steps):
        # The noise starts the search, and restarts it once it has found an invariant subspace.
        size = abs(block).max(axis=(-2, -1), keepdims=True)
        block = block / size.clip(1e-300) + _NOISE * rng.standard_normal(shape)
        for _ in range(2):  # the first pass may leave little but its own rounding
            block = np.linalg.qr((block - block @ basis.mT @ basis).mT)[0].mT
        basis = np.concatenate([basis, block], axis=-2)
        block = times(block)
        images = np.concatenate([images, block], axis=-2)
        if not np.isfinite(block).all():
            break
    with np.errstate(all="ignore"):
        return basis, basis @ images.mT


class Spectrum(NamedTuple):
    """Ritz `values` in falling order, their `vectors` as rows, and about how many eigenvalues each stands for."""

    values: Array
    vectors: Array
    counts: Array


def ritz_spectrum(times: Product, dim: int, width: int, steps: int) -> Spectrum:
    """From `steps` blocks of `width` rows, or from the whole matrix if that is no larger. The ends converge first."""
    if dim <= width * steps:
        width = dim
        steps = 1
    basis, projected = lanczos(times, (width, dim), steps)
    values, vectors = np.linalg.eigh(projected + projected.T)
    counts = dim * np.mean(vectors[:width] ** 2, axis=0)  # Gauss's weights for the random first block
    return Spectrum(values[::-1] / 2, vectors.T[::-1] @ basis, counts[::-1])


def principal_axes(points: np.ndarray, width: int, steps: int) -> Spectrum:
    """The `ritz_spectrum` of the covariance of (count, dim) centred points, with products in their precision."""
    count, dim = points.shape
    return ritz_spectrum(lambda block: block.astype(points.dtype) @ points.T @ points / count, dim, width, steps)


def generic_vector(dim: int) -> Array:
    """A fixed vector with a part of about one along any direction that was not chosen against it."""
    return np.sin(np.arange(1.0, dim + 1) ** 2)


def softest_direction(solve: Product, unit: Array, steps: int) -> tuple[Array, float]:
    """By inverse iteration, the eigenvector of M / outer(unit, unit) with the least eigenvalue, and that value.

    `solve` multiplies by the inverse of M, and the direction is in M's own coordinates.
    """
    vector = generic_vector(len(unit))  # from which even one step gives the eigenvalue's order
    for _ in range(steps):
        image = unit * solve(unit * vector)
        growth = np.sqrt(image @ image)
        vector = image / growth
    return vector / unit, float(1 / growth)


def conjugate_gradients(times: Product, precondition: Product, rhs: Array) -> Array:
    """Solve with a positive definite matrix, for every column of `rhs` at once."""
    solution = np.zeros_like(rhs)
    residual = rhs.copy()
    direction = precondition(residual)
    size = first = np.einsum("ij,ij->j", residual, direction)
    for _ in range(_ITERATIONS):
        active = size > _TOLERANCE**2 * first
        if not active.any():
            break
        image = times(direction)
        bend = np.einsum("ij,ij->j", direction, image)
        length = np.divide(size, bend, out=np.zeros_like(size), where=active & (bend > 0))
        solution += length * direction
        residual -= length * image
        preconditioned = precondition(residual)
        before = size
        size = np.einsum("ij,ij->j", residual, preconditioned)
        direction = preconditioned + np.divide(size, before, out=np.zeros_like(size), where=active) * direction
    return solution
