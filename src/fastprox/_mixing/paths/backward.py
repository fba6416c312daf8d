"""Backward kernels, from a Gaussian model of the chains' law that pilot chains keep on course.

The model treats the gradient of V as a linear function of x, fitted where the pilot chains are. Any model gives a
valid bound. This one is exact for a Gaussian target.

A matrix here has shape (blocks, size, size): one block if it is dense, and blocks of size 1 if it is diagonal. NumPy's
stacked linear algebra then serves both.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastprox._engine.kernel import Kernel, Oracle
from fastprox._mixing.paths._weights import Combination, WeightedLMC, WeightedProximal
from fastprox._native.density import Density
from fastprox._native.points import evaluate_points
from fastprox._validation.checks import Array

_NUDGE = 1e-4  # differences of gradients are taken over this share of a standard deviation

_POOLED = 0.25  # a deficit is averaged over the times within this share of its own
# A deficit of fewer standard errors than this is taken as zero, which is its true value at stationarity.
_SIGNIFICANT = 2.0


def multiply(matrix: Array, x: Array) -> Array:
    """The matrix applied to x, or to each of its rows."""
    return x * matrix[:, 0, 0] if matrix.shape[1] == 1 else x @ matrix[0].T


def power(matrix: Array, exponent: float) -> Array:
    """A power of a positive definite matrix, which rounding may have left a little asymmetric or singular."""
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
        return self.gradient + multiply(self.slope, x - self.centre)

    def halfway_to(self, other: "Linearisation") -> "Linearisation":
        centre = (self.centre + other.centre) / 2
        return Linearisation(centre, (self.at(centre) + other.at(centre)) / 2, (self.slope + other.slope) / 2)


def linearise(x: Array, gradient: Array, dense: bool, earlier: Linearisation | None = None) -> Linearisation:
    """Regress the gradient on x. The noise comes from the residual alone, so a quadratic V is fitted exactly.

    The slope is shrunk, by James and Stein's rule, towards a combination of the identity and the `earlier` one.
    """
    centre = x.mean(axis=0)
    mean_gradient = gradient.mean(axis=0)
    halves = [
        _slope(offsets, changes, dense)
        for offsets, changes in zip(
            np.array_split(x - centre, 2), np.array_split(gradient - mean_gradient, 2), strict=True
        )
    ]
    slope = (halves[0] + halves[1]) / 2
    noise = np.sum((halves[0] - halves[1]) ** 2) / 4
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


class Deficit(NamedTuple):
    """How much of the residual e of grad V the chains' own score still lacks.

    If their density is a Gaussian times exp(-(1 - c) x the residual of V), Stein's identity gives
    c = E[|e|^2 - div e] / E|e|^2. These are the numerator, its sampling variance and the denominator.
    """

    excess: float
    variance: float
    size: float


def measure_deficit(
    fit: Linearisation, x: Array, gradient: Array, gradient_at: Callable[[Array], Array], rng: np.random.Generator
) -> Deficit:
    linear = fit.at(x)
    residual = gradient - linear
    size = np.einsum("ij,ij->", residual, residual) / len(x)
    if size <= 1e-16 * np.einsum("ij,ij->", gradient, gradient) / len(x):
        return Deficit(0.0, 0.0, 0.0)
    # The divergence is estimated from random signs, by Hutchinson's method.
    length = _NUDGE * x.std(axis=0).min()
    nudge = length * (2.0 * rng.integers(2, size=x.shape, dtype=np.int8) - 1)
    change = gradient_at(x + nudge) - gradient - multiply(fit.slope, nudge)
    divergence = np.einsum("ij,ij->i", change, nudge) / length**2
    # The Gaussian part of the score is uncorrelated with the residual, and including it cancels most of the noise.
    offsets = x - fit.centre
    if fit.slope.shape[1] == 1:
        score = offsets / offsets.var(axis=0)
    else:
        score = offsets @ np.linalg.inv(offsets.T @ offsets / len(x))
    terms = np.einsum("ij,ij->i", residual, residual + score) - divergence
    return Deficit(float(terms.mean()), float(terms.var() / len(x)), float(size))


class Snapshot(NamedTuple):
    """What the pilot chains show at one time. `noisy` is the fit after the Proximal Sampler's forward move."""

    time: int
    fit: Linearisation
    noisy: Linearisation | None
    deficit: Deficit


@dataclass(frozen=True, eq=False)
class Dynamics:
    """The Proximal Sampler if there is an `oracle`, and else LMC."""

    density: Density
    oracle: Oracle | None
    step_size: float
    dense: bool
    smooth: bool

    def gradient(self, x: Array) -> Array:
        return evaluate_points(self.density, x, False, True)[1]

    def snapshot(self, time: int, x: Array, earlier: Snapshot | None, rng: np.random.Generator) -> Snapshot:
        gradient = self.gradient(x)
        fit = linearise(x, gradient, self.dense, earlier and earlier.fit)
        # Differences of gradients would miss a kink or a wall.
        deficit = measure_deficit(fit, x, gradient, self.gradient, rng) if self.smooth else Deficit(0.0, 0.0, 0.0)
        noisy = None
        if self.oracle is not None and deficit.size:
            y = x + np.sqrt(self.step_size) * rng.standard_normal(x.shape)
            noisy = linearise(y, self.gradient(y), self.dense, earlier and earlier.noisy)
        return Snapshot(time, fit, noisy, deficit)


def weighted_kernels(dynamics: Dynamics, snapshots: Sequence[Snapshot], covariance: Array) -> Iterator[Kernel]:
    """One kernel for each stretch between two snapshots. The first snapshot and `covariance` are those of the start."""
    build = _lmc_kernel if dynamics.oracle is None else _proximal_kernel
    mean = snapshots[0].fit.centre
    for (before, after), deficits in zip(pairwise(snapshots), pairwise(_pooled_deficits(snapshots)), strict=True):
        kernel, mean, covariance = build(dynamics, before, after, deficits, mean, covariance)
        yield kernel


def _pooled_deficits(snapshots: Sequence[Snapshot]) -> list[float]:
    steps = np.array([snapshot.time for snapshot in snapshots])
    near = np.abs(steps - steps[:, None]) <= _POOLED * steps[:, None]
    excess, variance, size = (near @ np.array([snapshot.deficit for snapshot in snapshots])).T
    # The same chains are seen at each time, so their errors are taken not to average out.
    noise = _SIGNIFICANT**2 * variance * near.sum(axis=1)
    deficits = np.where(excess**2 > noise, (excess**2 - noise) / np.maximum(excess * size, 1e-300), 0)
    return np.where(excess > 0, np.minimum(deficits, 1), 0).tolist()


def _proximal_kernel(
    dynamics: Dynamics,
    before: Snapshot,
    after: Snapshot,
    deficits: tuple[float, float],
    mean: Array,
    covariance: Array,
) -> tuple[Kernel, Array, Array]:
    """In the model the oracle draws x' = pull (y - h g) + noise of covariance h pull, where pull = 1 / (1 + h H)."""
    assert dynamics.oracle is not None
    h = dynamics.step_size
    identity = np.eye(covariance.shape[1])
    from_point = not covariance.any()
    fit = after.fit if after.time == before.time + 1 else after.fit.halfway_to(before.fit)
    pull = power(identity + h * fit.slope, -1)
    means, midway, covariance = _propagate(
        after.time - before.time,
        mean,
        covariance,
        lambda mean: mean - h * multiply(pull, fit.at(mean)),
        lambda covariance: pull @ (covariance + h * identity) @ pull + h * pull,
    )
    noisy_precision = np.linalg.inv(midway + h * identity)

    # T carries the modelled law of x given y onto that of the oracle at y.
    oracle_root = power(h * pull, 0.5)
    if from_point:
        transport = _combination(oracle_root, pull)
    else:
        kept = midway @ noisy_precision
        stretch = oracle_root @ power(h * kept, -0.5)
        lacking = None if before.noisy is None else -deficits[0] * h * pull
        transport = _combination(stretch, pull - stretch @ kept, lacking, before.noisy, means[len(means) // 2 - 1])

    spread = np.linalg.inv(noisy_precision + pull / h)  # the covariance of y given x'
    whiten = power(spread, -0.5)
    root = whiten @ spread
    backward = _combination(whiten, -root / h, -np.mean(deficits) * root, after.fit, means[len(means) // 2])
    kernel = WeightedProximal(dynamics.density, dynamics.oracle, h, before.time, means, transport, backward, from_point)
    return kernel, means[-1], covariance


def _lmc_kernel(
    dynamics: Dynamics,
    before: Snapshot,
    after: Snapshot,
    deficits: tuple[float, float],
    mean: Array,
    covariance: Array,
) -> tuple[Kernel, Array, Array]:
    h = dynamics.step_size
    identity = np.eye(covariance.shape[1])
    fit = before.fit if after.time == before.time + 1 else after.fit.halfway_to(before.fit)
    drift = identity - h * fit.slope
    means, midway, covariance = _propagate(
        after.time - before.time,
        mean,
        covariance,
        lambda mean: mean - h * fit.at(mean),
        lambda covariance: drift @ covariance @ drift + 2 * h * identity,
    )
    backward = None
    if midway.any():
        spread = np.linalg.inv(np.linalg.inv(midway) + drift @ drift / (2 * h))  # the covariance of x given x'
        whiten = power(spread, -0.5)
        root = whiten @ spread
        # Backwards in time the drift is grad V + 2 x the score, whose residual part is (2 c - 1) e.
        residual = (0.5 - np.mean(deficits)) * root if after.deficit.size else None
        backward = _combination(whiten, -root @ drift / (2 * h), residual, after.fit, means[len(means) // 2])
    return WeightedLMC(dynamics.density, h, before.time, means, backward), means[-1], covariance


def _propagate(
    steps: int, mean: Array, covariance: Array, move: Callable[[Array], Array], spread: Callable[[Array], Array]
) -> tuple[Array, Array, Array]:
    """The means before and after each step, the covariance before the middle step, and the last covariance."""
    means = [mean]
    midway = covariance
    for step in range(steps):
        if step == steps // 2:
            midway = covariance
        means.append(move(means[-1]))
        covariance = spread(covariance)
    return np.array(means), midway, covariance


def _combination(
    first: Array,
    second: Array,
    on_residual: Array | None = None,
    fit: Linearisation | None = None,
    origin: Array | None = None,
) -> Combination:
    """first u + second v + on_residual e, where e is the residual of `fit` at origin + v."""

    def plain(matrix: Array) -> Array:
        return np.ascontiguousarray(matrix[:, 0, 0] if matrix.shape[1] == 1 else matrix[0])

    log_determinant = float(np.linalg.slogdet(first)[1].sum())
    if on_residual is None or fit is None or origin is None or not on_residual.any():
        return Combination(plain(first), plain(second), None, None, log_determinant)
    second = second - on_residual @ fit.slope
    return Combination(plain(first), plain(second), plain(on_residual), fit.at(origin), log_determinant)
