"""The gradient of V as a linear function of x, fitted where some chains are.

A matrix here has shape (blocks, size, size): one block if it is dense, and blocks of size 1 if it is
diagonal. NumPy's stacked linear algebra then serves both.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastprox._validation.checks import Array

_NUDGE = 1e-4  # of a standard deviation, for differences of gradients


def times(matrix: Array, x: Array) -> Array:
    """The matrix applied to x, or to each of its rows."""
    return x * matrix[:, 0, 0] if matrix.shape[1] == 1 else x @ matrix[0].T


def power(matrix: Array, exponent: float) -> Array:
    """Of a positive definite matrix. Rounding may have left it a little asymmetric or singular."""
    if matrix.shape[1] == 1:
        return np.maximum(matrix, 1e-150) ** exponent
    values, vectors = np.linalg.eigh(matrix[0] + matrix[0].T)
    return (vectors * np.maximum(values / 2, 1e-15 * abs(values).max() + 1e-150) ** exponent @ vectors.T)[None]


class Linearisation(NamedTuple):
    """grad V(x) = gradient + slope (x - centre) + a residual that is uncorrelated with x."""

    centre: Array
    gradient: Array
    slope: Array

    def at(self, x: Array) -> Array:
        return self.gradient + times(self.slope, x - self.centre)

    def halfway_to(self, other: "Linearisation") -> "Linearisation":
        centre = (self.centre + other.centre) / 2
        return Linearisation(centre, (self.at(centre) + other.at(centre)) / 2, (self.slope + other.slope) / 2)


def linearise(x: Array, gradient: Array, dense: bool, earlier: Linearisation | None = None) -> Linearisation:
    """Regress the gradient on x. The noise comes from the residual alone, so a quadratic V is fitted exactly.

    The slope is shrunk, by James and Stein's rule, towards a combination of the identity and the `earlier` one.
    """
    centre, mean_gradient = x.mean(axis=0), gradient.mean(axis=0)
    halves = [
        _slope(offsets, changes, dense)
        for offsets, changes in zip(
            np.array_split(x - centre, 2), np.array_split(gradient - mean_gradient, 2), strict=True
        )
    ]
    slope, noise = (halves[0] + halves[1]) / 2, np.sum((halves[0] - halves[1]) ** 2) / 4
    identity = np.broadcast_to(np.eye(slope.shape[1]), slope.shape)
    basis = np.column_stack([identity.ravel(), *([] if earlier is None else [earlier.slope.ravel()])])
    guess = (basis @ np.linalg.lstsq(basis, slope.ravel())[0]).reshape(slope.shape)
    surprise = np.sum((slope - guess) ** 2)
    trust = 1 - noise / surprise if surprise > noise else 0.0
    return Linearisation(centre, mean_gradient, guess + trust * (slope - guess))


def _slope(offsets: Array, changes: Array, dense: bool) -> Array:
    if not dense:
        return (np.einsum("ij,ij->j", offsets, changes) / np.einsum("ij,ij->j", offsets, offsets))[:, None, None]
    slope = np.linalg.solve(offsets.T @ offsets, offsets.T @ changes)
    return (slope + slope.T)[None] / 2


class Shortfall(NamedTuple):
    """How much of the residual e of grad V the chains' own score still lacks.

    If their density is a Gaussian times exp(-(1 - c) x the residual of V), Stein's identity gives
    c = E[|e|^2 - div e] / E|e|^2. These are the numerator, its sampling variance and the denominator.
    """

    excess: float
    variance: float
    size: float


def measure_shortfall(
    fit: Linearisation, x: Array, gradient: Array, gradient_at: Callable[[Array], Array], rng: np.random.Generator
) -> Shortfall:
    linear = fit.at(x)
    residual = gradient - linear
    size = np.einsum("ij,ij->", residual, residual) / len(x)
    if size <= 1e-16 * np.einsum("ij,ij->", gradient, gradient) / len(x):
        return Shortfall(0.0, 0.0, 0.0)
    # Hutchinson's estimate of the divergence, from random signs.
    length = _NUDGE * x.std(axis=0).min()
    nudge = length * (2.0 * rng.integers(2, size=x.shape, dtype=np.int8) - 1)
    divergence = np.einsum("ij,ij->i", gradient_at(x + nudge) - gradient - times(fit.slope, nudge), nudge) / length**2
    # The Gaussian part of the score is uncorrelated with the residual, and including it cancels most of the noise.
    offsets = x - fit.centre
    if fit.slope.shape[1] == 1:
        score = offsets / offsets.var(axis=0)
    else:
        score = offsets @ np.linalg.inv(offsets.T @ offsets / len(x))
    terms = np.einsum("ij,ij->i", residual, residual + score) - divergence
    return Shortfall(float(terms.mean()), float(terms.var() / len(x)), float(size))
