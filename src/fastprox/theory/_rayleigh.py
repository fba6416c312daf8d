"""Rayleigh quotients Var f / E|grad f|^2, for functions chosen on some draws and measured on others.

Each estimates a number that is at most the Poincare constant. docs/mathematics/mixing.md has the derivations.
"""

from collections.abc import Iterator

import numpy as np

from fastprox._form.form import NormalForm
from fastprox._numerics.krylov import principal_axes, ritz_spectrum
from fastprox._validation.checks import Array

FEWEST_DRAWS = 64
# The measuring draws are cut into this many runs of successive rows. Runs are nearly independent even if rows are not.
_RUNS = 8
_SINGLE_AXES = 3  # this many of the widest directions are each tried alone
_GROUPS = (4, 16, 64)  # and this many share one function, which averages away the noise of measuring it
_ENOUGH = 2**18  # a group with more projected draws than this would be measured no better
_DEGREES = (1, 2, 3, 5)  # the higher ones follow a skewed law into its tail, where there are draws enough
_LANCZOS_WIDTH = 32
_LANCZOS_STEPS = 5  # an axis that needs more steps than this is hardly wider than the next one
_CAUTION = 3.0  # quotients compete after losing this many standard errors, so that luck seldom picks the winner
_PLENTY = 100  # with this many draws to each dimension, principal axes are within a few percent of the widest
_CURVED_POINTS = 16  # V's Hessian is averaged over this many draws, which costs about one step of 4,096 chains
_CURVED_WIDTH = 16
_CURVED_STEPS = 12  # the least curvatures are closer together than the largest variances, and so take more steps
_FEWEST_FOR_SPIKE = 128  # with fewer draws or dimensions, noise can pass for a spike
_MOST_AUTOCORRELATION = 0.1  # rows that share less than this with the next count as independent
_CHUNK = 2**18  # entries per temporary


def best_quotient(points: Array, form: NormalForm | None) -> float:
    """The largest quotient that these (count, dim) draws show clearly. Each half chooses for the other.

    A `form` whose law is like theirs suggests further directions.
    """
    centred = points - points.mean(axis=0)
    unit = max(centred.max(), -centred.min())
    if unit == 0:
        return 0.0
    centred /= unit
    is_independent = bool(abs(np.vdot(centred[1:], centred[:-1])) < _MOST_AUTOCORRELATION * np.vdot(centred, centred))
    first, second = np.array_split(centred, 2)
    with np.errstate(all="ignore"):
        suggested = [] if form is None else [_least_curved(form, points)]
        quotients = np.array(
            [list(_quotients(*halves, suggested, is_independent)) for halves in ((first, second), (second, first))]
        )
        spike = _spike(centred) if is_independent else 0.0
    estimates = quotients[..., 0].mean(axis=0)
    # These are the jackknife's errors for the mean of the two halves.
    errors = np.sqrt((_RUNS - 1) * quotients[..., 1:].var(axis=-1).mean(axis=0) / 2)
    scores = np.nan_to_num(estimates - _CAUTION * errors, nan=-np.inf)
    return float(unit**2 * max(spike, estimates[scores.argmax()]))


def _quotients(chosen_on: Array, measured_on: Array, suggested: list[Array], is_independent: bool) -> Iterator[Array]:
    """For each function, its quotient on all the measuring draws, and then without each run of them in turn."""
    count, dim = chosen_on.shape
    total = count + len(measured_on)
    width = min(dim, _GROUPS[-1], max(_SINGLE_AXES, 2 * _ENOUGH // total))
    runs = np.array_split(measured_on, _RUNS)
    kept = np.vstack([np.ones(_RUNS), 1 - np.eye(_RUNS)])
    groups = [slice(axis, axis + 1) for axis in range(min(_SINGLE_AXES, width))]
    groups += [slice(size) for size in sorted({min(size, width) for size in _GROUPS})]

    principal = principal_axes(chosen_on, min(_LANCZOS_WIDTH, 2 * width), _LANCZOS_STEPS).vectors[:width]
    # Where the draws are few, principal axes are mostly noise. A product's widest directions are coordinates, and
    # a stationary field's are waves, and it takes far fewer draws to pick from those.
    for rows in (principal, _widest_coordinates(chosen_on, width), _widest_waves(chosen_on, width), *suggested):
        axes = rows[:width]
        unit = (chosen_on @ axes[0]).std() or 1.0
        chosen_sums = _power_sums(axes / unit @ chosen_on.T)
        measured_sums = np.tensordot(kept, [_power_sums(axes / unit @ run.T) for run in runs], 1)
        # One function can serve a group only if all its long tails point the same way.
        signs = np.where(chosen_sums[:, 3:4] < 0, -1, 1) ** np.arange(chosen_sums.shape[1])
        best = _best_polynomials(*_quadratic_forms(signs * chosen_sums, groups))
        variance, energy = (
            np.einsum("kgij,gdi,gdj->gdk", form, best, best) for form in _quadratic_forms(signs * measured_sums, groups)
        )
        yield from (unit**2 * variance / energy).reshape(-1, len(kept))
    if total < _PLENTY * dim and is_independent:
        yield from _refined_variances(principal, runs, kept)


def _widest_coordinates(points: Array, count: int) -> Array:
    widest = np.argsort(-np.einsum("ij,ij->j", points, points))[:count]
    return (widest[:, None] == np.arange(points.shape[1])).astype(float)


def _widest_waves(points: Array, count: int) -> Array:
    """The unit sinusoids in the coordinates' index that have the most variance."""
    dim = points.shape[1]
    chunks = np.array_split(points, 1 + points.size // _CHUNK)
    power = sum(np.square(np.fft.rfft(chunk).view(float)).sum(axis=0) for chunk in chunks)
    # The entries alternate between cosines and sines. Frequencies 0 and dim / 2 have no sine, and a longer cosine.
    frequencies, is_sine = np.divmod(np.arange(2 * (dim // 2 + 1)), 2)
    lengths = np.where(2 * frequencies % dim == 0, dim, dim / 2)
    exists = (lengths < dim) | (is_sine == 0)
    widest = np.argsort(np.where(exists, -power / lengths, np.inf))[:count, None]
    phases = 2 * np.pi * frequencies[widest] * np.arange(dim) / dim - np.pi / 2 * is_sine[widest]
    return np.cos(phases) / np.sqrt(lengths[widest])


def _least_curved(form: NormalForm, points: Array) -> Array:
    """The directions in which V curves least on average. A few draws show these in any dimension."""
    starts = points[:: -(-len(points) // _CURVED_POINTS)]
    slopes = form.evaluate(np.ascontiguousarray(starts), terms=False)[1]
    nudge = 1e-3 * np.median(points[:: -(-len(points) // FEWEST_DRAWS)].std(axis=0)) or 1.0

    def curvature_times(block: Array) -> Array:
        moves = np.ascontiguousarray(nudge * block)
        changes = (
            form.evaluate(start + moves, terms=False)[1] - slope for start, slope in zip(starts, slopes, strict=True)
        )
        return np.sum([np.where(np.isfinite(change), change, 0) for change in changes], axis=0)

    return ritz_spectrum(curvature_times, form.dim, _CURVED_WIDTH, _CURVED_STEPS).vectors[::-1]


def _spike(centred: Array) -> float:
    """The largest variance of independent rows, if its sample value stands clear of the rest, or else 0."""
    count = len(centred)
    if min(centred.shape) < _FEWEST_FOR_SPIKE:
        return 0.0
    values, _, counts = principal_axes(centred, _LANCZOS_WIDTH, _LANCZOS_STEPS)
    pushes = values[1:] / (values[0] - values[1:])
    inflation = 1 + counts[1:] @ pushes / count
    growth = inflation**2 / (2 * inflation - 1 + counts[1:] @ pushes**2 / count)
    # This is how fast the sample value grows with the true one. White noise stayed under the limit in 900 trials.
    return float(values[0] / inflation) if growth > 0.4 + 4 / np.sqrt(min(centred.shape)) else 0.0


def _power_sums(projections: Array) -> Array:
    """The (axis, power) sums of (axis, count) projections, from the power 0 up."""
    power = np.ones_like(projections)
    sums = [power.sum(axis=1)]
    for _ in range(_DEGREES[-1]):
        higher = power * projections
        sums += [np.vecdot(power, higher), np.vecdot(higher, higher)]
        power = higher
    return np.transpose(sums)


def _quadratic_forms(sums: Array, groups: list[slice]) -> tuple[Array, Array]:
    """Var g and E g'^2 in a polynomial g's coefficients, averaged over each group of (..., axis, power) sums."""
    moments = sums / sums[..., :1]
    powers = np.arange(1, _DEGREES[-1] + 1)
    pairs = powers[:, None] + powers
    variance = moments[..., pairs] - moments[..., powers, None] * moments[..., None, powers]
    energy = np.outer(powers, powers) * moments[..., pairs - 2]
    forms = np.array([variance, energy])
    variance, energy = np.stack([forms[..., group, :, :].mean(axis=-3) for group in groups], axis=-3)
    return variance, energy


def _best_polynomials(variance: Array, energy: Array) -> Array:
    """The (group, degree, power) coefficients that give the largest quotient of each group's forms."""
    best = np.zeros((len(energy), len(_DEGREES), _DEGREES[-1]))
    for index, degree in enumerate(_DEGREES):
        values, vectors = np.linalg.eigh(energy[:, :degree, :degree])
        clear = values > 1e-12 * values[:, -1:]  # the rest is rounding
        whiten = vectors / np.sqrt(np.where(clear, values, np.inf))[:, None]
        top = np.linalg.eigh(whiten.mT @ variance[:, :degree, :degree] @ whiten)[1][..., -1:]
        best[:, index, :degree] = (whiten @ top)[..., 0]
    return best


def _refined_variances(axes: Array, runs: list[Array], kept: Array) -> Iterator[Array]:
    """The variance that one Lanczos step with the true covariance S would reach from these axes.

    That step is out of reach, but its result depends only on the means of u' S^k u over the axes u, for k up to 3.
    A product of the covariances of k different runs estimates each without bias.
    """
    images = np.array([(run @ axes.T).T @ run / len(run) for run in runs])  # (run, axis, dim)
    first = np.einsum("aud,ud->au", images, axes)
    second = np.einsum("aud,bud->abu", images, images)
    twice = ((images.reshape(-1, axes.shape[1]) @ run.T).reshape(_RUNS, len(axes), -1) for run in runs)
    third = np.array([np.einsum("aun,bun->abu", each, each) / each.shape[-1] for each in twice])
    differ = 1 - np.eye(_RUNS)
    pairs = kept[:, :, None] * kept[:, None] * differ
    triples = pairs[:, :, :, None] * pairs[:, :, None] * differ
    for size in _GROUPS:
        mean, square, cube = (
            np.tensordot(weights, terms[..., :size].mean(axis=-1), weights.ndim - 1)
            / weights.reshape(len(kept), -1).sum(axis=1)
            for weights, terms in ((kept, first), (pairs, second), (triples, third))
        )
        spread = square - mean**2
        # If the spread is not clearly positive, the axes are eigenvectors already, and the step would divide by noise.
        is_clear = spread[0] > _CAUTION * np.sqrt((_RUNS - 1) * spread[1:].var() / 2)
        shift = (cube - 3 * mean * spread - mean**3) / (2 * spread)
        refined = mean + shift + np.sqrt(shift**2 + spread)
        # The jackknife counts the variance of a product of runs at least twice.
        yield refined[0] + (refined - refined[0]) / np.sqrt(2) if is_clear else mean
