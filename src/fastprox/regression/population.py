"""The mean outcome over the population of a model's groups, in which a row's effects add up to a normal law."""

import math
from collections.abc import Callable
from functools import cache, partial
from itertools import count

import numpy as np
from numpy.polynomial import chebyshev

from fastprox._native.compiled import LANES
from fastprox._validation.checks import Array
from fastprox.regression._chebyshev import exp_of_series
from fastprox.regression.families.family import BaseFamily
from fastprox.regression.families.special import special
from fastprox.regression.model import Data, Layout

# The trapezoid rule begins with this step, in sds, and this many nodes on each side. That serves an exponential.
_STEP = 1.25
_REACH = 4
_FARTHEST = 37  # sds; at the node after this the normal density has not yet underflowed
_NEGLIGIBLE = 1e-7  # a node with a smaller share of the sum is the last
# Halving the step squares the error of a smooth mean, so an estimate that moves by this share is good to about 1e-8.
_SETTLED = 1e-4
_MOST_HALVINGS = 8  # these resolve a logistic curve under an sd of 200
_TINY = 1e-200  # smaller means need no digits; near underflow they would never settle
_ROUNDING = 1e-13
# A series has settled if its last terms are under LAST_TERMS, and it then drops those under _NEGLIGIBLE_TERM.
LAST_TERMS = 1e-8
_NEGLIGIBLE_TERM = 1e-9
_FIRST_DEGREE = 16  # in eta; that in the sd is half as much
_MOST_DEGREE = 128
_VALUES_PER_POINT = 2  # a series is worth trying if it stands for this many values for each of its points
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


def population_mean(family: BaseFamily, eta: Array, spread: Array, parameters: Array, first: int) -> Array:
    """The family's mean, averaged over independent normal laws for the predictors, with means eta and sds `spread`."""
    mean: Callable[[Array], Array] = partial(family.mean, parameters=parameters)
    if eta.ndim == 2:
        if _is_linear(mean, eta[:, :1], spread.max(axis=1, keepdims=True)) or len(eta) % LANES:
            return _normal_mean(mean, eta, spread)
        # Without parameters, all draws have the same function of eta and the sd, and can share its series.
        is_shared = not parameters.size and spread.shape[1] > 1
        return _interpolated(mean, eta, spread, is_shared)
    if family.has_predictor_per_level:
        return _quasi_random_mean(mean, eta, spread, first)
    for own in np.eye(eta.shape[1]):
        mean = partial(_normal_mean, mean, spread=spread * own[:, None])
    return mean(eta)


def _normal_mean(function: Callable[[Array], Array], eta: Array, spread: Array) -> Array:
    """The mean of function(eta + spread z) over a standard normal z, by the trapezoid rule.

    Its step and range follow the function. Gauss-Hermite's rule needs far more nodes for a logistic under a large sd.
    """
    if _is_linear(function, eta, spread):
        return function(eta)

    def term(z: float) -> Array:
        return function(eta + z * spread) * _density(z)

    total = term(0)
    size = abs(total) + _TINY
    reaches = []
    for side in (-1, 1):
        for node in count(1):
            part = term(side * node * _STEP)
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


def _is_linear(function: Callable[[Array], Array], eta: Array, spread: Array) -> bool:
    """Over the bulk of each normal law, as a Gaussian's mean is, or one that does not depend on this predictor."""
    if not spread.any():
        return True
    low, high = (function(eta + side * _REACH * _STEP * spread) for side in (-1, 1))
    bend = abs(low + high - 2 * function(eta))
    return bool((np.isfinite(bend) & (bend <= _ROUNDING * (abs(low) + abs(high)))).all())


def _interpolated(function: Callable[[Array], Array], eta: Array, spread: Array, is_shared: bool) -> Array:
    """`_normal_mean`, from its logarithm on a grid of Chebyshev points for each draw, or on one that `is_shared`.

    It is found for every row instead if they are few, or if its series does not settle.
    """
    axis = None if is_shared else 1
    least = np.reshape([eta.min(axis), spread.min(axis)], (2, -1))
    radii = (np.reshape([eta.max(axis), spread.max(axis)], (2, -1)) - least) / 2
    centres = least + radii
    degrees = np.array([_FIRST_DEGREE, _FIRST_DEGREE // 2 if spread.shape[1] > 1 else 0])
    degrees *= 2 if is_shared else 1  # the ranges of all draws together are wider
    while degrees.max() <= _MOST_DEGREE and _VALUES_PER_POINT * np.prod(degrees + 1) * least.shape[1] <= eta.size:
        points = np.reshape(np.meshgrid(*map(chebyshev_points, degrees)), (2, -1, 1))
        values = _normal_mean(function, *(centres[:, None] + radii[:, None] * points).mT)
        if not ((values > 0) & (values < np.inf)).all():
            break
        logs = np.log(values.T).reshape(-1, degrees[1] + 1, degrees[0] + 1, len(values))
        in_eta = chebyshev_transform(degrees[0]) @ logs
        series = (chebyshev_transform(degrees[1]) @ in_eta.swapaxes(1, 2)).swapaxes(1, 2)
        last_terms = np.array([abs(series[:, :, -2:]).max(), abs(series[:, -2:]).max()])
        is_rough = (last_terms > LAST_TERMS) & (degrees > 0)
        if not is_rough.any():
            most = 0 if values.max() <= 1 else np.inf  # so that a chance stays one
            found = _evaluated(series, eta, spread if degrees[1] else eta, centres, radii, most)
            return (np.stack(found) if values.ndim == 3 else found[0]).T
        degrees[is_rough] *= 2
    return _normal_mean(function, eta, spread)


def _evaluated(series: Array, x: Array, y: Array, centres: Array, radii: Array, most: float) -> list[Array]:
    """For each label, `exp_of_series` without negligible terms. `series` is (labels, terms in y, terms in x, draws)."""
    is_needed = abs(series).max(axis=(0, 3)) > _NEGLIGIBLE_TERM
    lengths = (is_needed * np.arange(1, series.shape[2] + 1)).max(axis=1)
    lengths = lengths[: 1 + np.flatnonzero(lengths).max(initial=0)]
    series = np.broadcast_to(series, (*series.shape[:3], len(x)))[:, : len(lengths)]
    scales = 1 / np.where(radii > 0, radii, 1)
    centres, scales = np.broadcast_to([centres, scales], (2, 2, len(x))).copy()
    x, y = (np.ascontiguousarray(each.T) for each in (x, y))
    return [exp_of_series(each, lengths, x, y, centres, scales, most) for each in series]


def chebyshev_points(degree: int) -> Array:
    """They include the ends, where a monotone mean is greatest."""
    return np.cos(np.linspace(np.pi, 0, degree + 1))


@cache
def chebyshev_transform(degree: int) -> Array:
    """From a function's values at the Chebyshev points to its series."""
    return np.linalg.inv(chebyshev.chebvander(chebyshev_points(degree), degree)).astype(float)


def _density(z: float) -> float:
    return math.exp(-z * z / 2) / math.sqrt(2 * math.pi)


def _quasi_random_mean(function: Callable[[Array], Array], eta: Array, spread: Array, first: int) -> Array:
    """For the chances of labels, whose many predictors would need too large a grid.

    Each draw shifts Sobol's points at random, so the errors have no bias and cancel over the draws. The shift
    depends only on the draw's number, counted from `first`, since a slope needs the same errors on both sides.
    """
    from scipy.stats import qmc

    draws, predictors, _ = eta.shape
    shifts = np.random.Generator(np.random.PCG64(0).advance(first * predictors)).random((draws, predictors))
    total = np.zeros_like(function(eta))
    for point in qmc.Sobol(predictors, scramble=False).random(_POINTS):
        folded = abs(2 * ((point + shifts) % 1) - 1)  # this makes the integrand periodic
        total += function(eta + spread * special().ndtri(folded.clip(1e-12, 1 - 1e-12))[..., None])
    return total / _POINTS
