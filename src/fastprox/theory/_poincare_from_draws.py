"""An estimate of the Poincare constant, from draws."""

import numpy as np
from numpy.typing import ArrayLike

from fastprox._native.threads import serial_blas
from fastprox._validation import checks

FEWEST_DRAWS = 64
_AXES = 3  # the widest directions, along which test functions may bend
_SPARE_AXES = 5  # these speed up the search for them
_ITERATIONS = 20  # of subspace iteration; an axis that needs more is hardly wider than the next
_DEGREES = np.arange(1, 4)


def estimate_poincare_constant(draws: ArrayLike) -> float:
    """Estimate the least C with Var f <= C E|grad f|^2 for all f, under the law of the draws.

    This is an estimate and not a bound. It is the largest such ratio among cubics along the widest axes,
    chosen on one half of the draws and measured on the other. So it is at least about the largest variance.
    It is close for a law that is nearly Gaussian, and up to two times too low where tails are exponential.

    Parameters
    ----------
    draws : array_like, shape (count, dim) or (chain, draw, dim)
        From the law. They need not be independent.

    Returns
    -------
    float

    Examples
    --------
    >>> import fastprox as fp
    >>> from fastprox.theory import estimate_poincare_constant
    >>> round(estimate_poincare_constant(fp.Gaussian([0, 0], [1, 4]).exact_draws(100_000, rng=0)), 1)
    4.0
    """
    points = checks.finite("draws", checks.floats("draws", draws, copy=False))
    if points.ndim not in (2, 3) or not points.size or points.size < FEWEST_DRAWS * points.shape[-1]:
        raise ValueError(
            f"draws has shape {points.shape}; pass at least {FEWEST_DRAWS} draws, "
            "with shape (count, dim) or (chain, draw, dim)."
        )
    points = points.reshape(-1, points.shape[-1])
    first, second = np.array_split(points - points.mean(axis=0), 2)
    with serial_blas():
        return (_held_out_ratio(first, second) + _held_out_ratio(second, first)) / 2


def _held_out_ratio(chosen_on: np.ndarray, measured_on: np.ndarray) -> float:
    axes = chosen_on[: _AXES + _SPARE_AXES].T
    for _ in range(_ITERATIONS):
        axes = np.linalg.qr(chosen_on.T @ (chosen_on @ axes))[0]
    _, lengths, turn = np.linalg.svd(chosen_on @ axes, full_matrices=False)
    if lengths[0] == 0:
        return 0.0
    unit = lengths[0] / np.sqrt(len(chosen_on))
    axes = axes @ turn[:_AXES].T / unit

    variance, energy = _quadratic_forms(chosen_on @ axes)
    values, vectors = np.linalg.eigh(energy)
    whiten = vectors[:, values > 1e-10] / np.sqrt(values[values > 1e-10])
    best = whiten @ np.linalg.eigh(whiten.T @ variance @ whiten)[1][:, -1]
    variance, energy = _quadratic_forms(measured_on @ axes)
    return float(unit**2 * (best @ variance @ best) / (best @ energy @ best))


def _quadratic_forms(projections: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Var f and E|grad f|^2, in the coefficients of f on the powers of each projection."""
    count, axes = projections.shape
    values = (projections[:, :, None] ** _DEGREES).reshape(count, -1)
    slopes = (_DEGREES * projections[:, :, None] ** (_DEGREES - 1)).reshape(count, -1)
    same_axis = np.kron(np.eye(axes), np.ones((len(_DEGREES), len(_DEGREES))))
    return np.cov(values.T, bias=True), same_axis * (slopes.T @ slopes) / count
