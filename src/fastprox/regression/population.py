"""The mean outcome over the population of a model's groups, in which a row's effects add up to a normal law."""

from collections.abc import Callable
from functools import partial
from itertools import count

import numpy as np

from fastprox._validation.checks import Array
from fastprox.regression.families.family import BaseFamily
from fastprox.regression.families.special import special
from fastprox.regression.model import Data, Layout

# The trapezoid rule begins with this step, in sds, and this many nodes on each side. That serves an exponential.
_STEP = 1.25
_REACH = 4
_FARTHEST = 38  # sds, beyond which the normal density underflows
_NEGLIGIBLE = 1e-7  # a node with a smaller share of the sum is the last
# Halving the step squares the error of a smooth mean, so an estimate that moves by this share is good to about 1e-8.
_SETTLED = 1e-4
_MOST_HALVINGS = 8  # these resolve a logistic curve under an sd of 200
_ROUNDING = 1e-13
_POINTS = 256  # of the quasi-random rule, whose error in a chance is then about 0.001


def covariances(layout: Layout, data: Data, draws: Array) -> Array | None:
    """Every entry of the covariance of each grouping that is averaged over, (entries, draws), or None for none."""
    pairs = zip(layout.blocks, data.groupings, strict=False)
    parts = [block.covariance(draws).reshape(len(draws), -1) for block, grouping in pairs if grouping.is_averaged]
    return np.hstack(parts).T if parts else None


def products(layout: Layout, data: Data) -> Array:
    """(predictors, rows, entries): times `covariances`, it gives the variance of each row's effects.

    Where all rows are alike it has only one.
    """
    parts = [np.empty((layout.predictors * len(data.columns), len(data), 0))]
    for grouping in data.groupings:
        if grouping.is_averaged:
            own = np.eye(len(parts[0]))[:, grouping.formula :][:, : layout.predictors]
            factors = np.einsum("pc,rw->prcw", own, grouping.values).reshape(len(own), len(data), -1)
            parts.append((factors[..., None] * factors[..., None, :]).reshape(len(own), len(data), -1))
    whole = np.concatenate(parts, axis=2)
    return whole[:, :1] if (whole == whole[:, :1]).all() else whole


def population_mean(family: BaseFamily, eta: Array, spread: Array, parameters: Array, seed: int) -> Array:
    """The family's mean, averaged over independent normal laws for the predictors, with means eta and sds `spread`."""
    mean: Callable[[Array], Array] = partial(family.mean, parameters=parameters)
    if eta.ndim == 2:
        return _normal_mean(mean, eta, spread)
    if family.has_predictor_per_level:
        return _quasi_random_mean(mean, eta, spread, seed)
    for own in np.eye(eta.shape[1]):
        mean = partial(_normal_mean, mean, spread=spread * own[:, None])
    return mean(eta)


def _normal_mean(function: Callable[[Array], Array], eta: Array, spread: Array) -> Array:
    """The mean of function(eta + spread z) over a standard normal z, by the trapezoid rule.

    Its step and range follow the function. Gauss-Hermite's rule needs far more nodes for a logistic under a large sd.
    """
    centre = function(eta)
    if not spread.any():
        return centre
    ends = [function(eta + side * _REACH * _STEP * spread) for side in (-1, 1)]
    if (abs(ends[0] + ends[1] - 2 * centre) <= _ROUNDING * (abs(ends[0]) + abs(ends[1]))).all():
        return centre  # the function is linear

    def term(z: float) -> Array:
        return function(eta + z * spread) * _density(z)

    total = centre * _density(0)
    size = abs(total)
    reaches = []
    for side, end in zip((-1, 1), ends, strict=True):
        for node in count(1):
            part = end * _density(node * _STEP) if node == _REACH else term(side * node * _STEP)
            total += part
            size += abs(part)
            if node >= _REACH and (node * _STEP > _FARTHEST or not (abs(part) > _NEGLIGIBLE * size).any()):
                reaches.append(side * node * _STEP)
                break
    step = _STEP
    for _ in range(_MOST_HALVINGS):
        between = np.zeros_like(total)
        for z in np.arange(reaches[0] + step / 2, reaches[1], step):
            between += term(z)
        is_settled = not (abs(between - total) > 2 * _SETTLED * (_STEP / step) * size).any()
        total += between
        step /= 2
        if is_settled:
            break
    return total * step


def _density(z: float) -> float:
    return np.exp(-z * z / 2) / np.sqrt(2 * np.pi)


def _quasi_random_mean(function: Callable[[Array], Array], eta: Array, spread: Array, seed: int) -> Array:
    """For the chances of labels, whose many predictors would need too large a grid.

    Each draw shifts Sobol's points at random, so the errors have no bias and cancel over the draws.
    """
    from scipy.stats import qmc

    draws, predictors, _ = eta.shape
    shifts = np.random.default_rng(seed).random((draws, predictors))
    total = np.zeros_like(function(eta))
    for point in qmc.Sobol(predictors, scramble=False).random(_POINTS):
        folded = abs(2 * ((point + shifts) % 1) - 1)  # this makes the integrand periodic
        total += function(eta + spread * special().ndtri(folded.clip(1e-12, 1 - 1e-12))[..., None])
    return total / _POINTS
