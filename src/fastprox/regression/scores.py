"""The log predictive density of rows that a fit did not see, with its Monte Carlo error."""

import math
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastprox._native.threads import parallel_map
from fastprox._validation.checks import Array, Mask
from fastprox.regression._psis import BATCHES, log_means
from fastprox.regression.cells import cells_of
from fastprox.regression.families.special import log_expit, special
from fastprox.regression.model import Curve, Data, Index, Model
from fastprox.regression.prediction import Rows, lanes_of, weighted_logs
from fastprox.regression.prior_sampling import scaled_effects

PRECISE = 0.03  # a term with a smaller error is not worth more work
# The variance of elpd is about p_loo over the number of draws, however many the rows. So many rows take fewer draws.
_SCORED_DRAWS = 256, 2048
_DRAWS_PER_QUANTITY = 32
_CHEAP_ENTRIES = 2**17  # this many log likelihoods take less time than the quickest fit
CHUNK_ENTRIES = 2**17  # 1 MB of log likelihoods on each thread
# The nodes about a row's predictor lie at every scale between these multiples of its new effects' sd.
_NEAREST = 1e-4
_FARTHEST = 10

Logs = Callable[[slice], Array]  # from a span of rows to their (row, draw) log likelihoods


class Mean(NamedTuple):
    """The log of each row's mean over draws, and (batch, row) shares of that mean, which are 1 on average."""

    log: Array
    shares: Array

    @property
    def errors(self) -> Array:
        return _error(self.shares)

    def error_of_sum(self, rows: Mask) -> float:
        return float(_error(self.shares[:, rows].sum(axis=1)))


def _error(shares: Array) -> Array:
    return shares.std(axis=0, ddof=1) / math.sqrt(BATCHES)


def in_batches(draws: Array, count: int) -> Array:
    """Up to `count` of the (chain, draw, ...) draws, evenly spaced, and dealt so that draw d is in batch d % BATCHES.

    Each batch is one run of them, so the scatter of the batches' means allows for their correlation.
    """
    total = draws.shape[0] * draws.shape[1]
    count = min(total, count) // BATCHES * BATCHES
    places = np.arange(count).reshape(BATCHES, -1).T.ravel() * total // count
    return draws[np.divmod(places, draws.shape[1])]


def thinned(draws: Array, rows: int, share: float = 1) -> Array:
    """That share of as many (chain, draw, dim) draws as so many rows need, `in_batches`."""
    wanted = np.clip(max(_CHEAP_ENTRIES / rows, _DRAWS_PER_QUANTITY * draws.shape[2]), *_SCORED_DRAWS)
    return in_batches(draws, int(share * wanted))


def equal_rows(data: Data) -> tuple[Index, Index]:
    """One row of each kind that has a log likelihood of its own, and every row's kind."""
    response = data.response
    found = cells_of(data, response.y, response.weights, response.trials, response.noise_scale, response.censored)
    return found or (np.arange(len(data)), np.arange(len(data)))


def likelihoods(model: Model, points: Array, data: Data) -> Logs:
    lanes = lanes_of(model, points, data)
    effects = model.effects_of(data)

    def logs(span: slice) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.ascontiguousarray(weighted_logs(model, Rows(model, data, span, effects).tile(lanes)).T)

    return logs


def by_chunks(reduce: Callable[[Array], Any], logs: Logs, rows: int, width: int, threads: int | None) -> list[Any]:
    """What `reduce` makes of the logs of each `width` rows."""
    # A thread keeps its chunk until it has made the next. If it freed all, the allocator would give the memory back to
    # the system, and faulting it in again would double the time.
    latest = threading.local()

    def reduced(first: int) -> Any:
        latest.chunk = logs(slice(first, first + width))
        return reduce(latest.chunk)

    return parallel_map(reduced, range(0, rows, width), threads)


def mean_likelihoods(model: Model, points: Array, data: Data, threads: int | None) -> Mean:
    return _means(likelihoods(model, points, data), len(data), len(points), threads)


def _means(logs: Logs, rows: int, draws: int, threads: int | None) -> Mean:
    parts = by_chunks(log_means, logs, rows, CHUNK_ENTRIES // draws, threads)
    return Mean(*map(np.hstack, zip(*parts, strict=True)))


def held_out(model: Model, points: Array, data: Data, fitted: Array, rng: np.random.Generator, threads: int) -> Mean:
    """Score each row of `data` by itself, under (draw, dim) points from `model`, which it overwrites.

    A level with no row in the model has its effects from the population. The chains' own draws of those would be a
    noisy way to integrate, so they are replaced by stratified ones. Where a row's likelihood is too narrow even for
    those, its predictor is also drawn near its value at `fitted`, the mean of a fit that saw the row.
    """
    unseen = _unseen_levels(model)
    for number, is_unseen in unseen.items():
        block = model.blocks[number]
        noise = special().ndtri(_stratified(len(points), block.q, rng))
        effects = scaled_effects(block, points, noise[:, None])
        points[:, _places(model, number, is_unseen)] = np.tile(effects, is_unseen.sum())
    found = mean_likelihoods(model, points, data, threads)
    if model.family.has_predictor_per_level:  # a label's chance is never narrow
        return found
    unseen = {number: each for number, each in unseen.items() if data.groupings[number].formula == 0}
    is_new = np.zeros(len(data), bool)
    for number, is_unseen in unseen.items():
        grouping = data.groupings[number]
        is_new |= is_unseen[grouping.level] & grouping.values.any(axis=1)
        points[:, _places(model, number, is_unseen)] = 0
    rows = np.flatnonzero(is_new & ~(found.errors <= PRECISE))
    if len(rows):
        integrand = partial(_integrand, model, model.extended(points), fitted, unseen, _stratified(len(points), 2, rng))
        better = _means(lambda some: integrand(data.take(rows[some])).T.copy(), len(rows), len(points), threads)
        found.log[rows] = better.log
        found.shares[:, rows] = better.shares
    return found


def _unseen_levels(model: Model) -> dict[int, Mask]:
    """By the number of each grouping that has any."""
    counts = model.data.response.row_weights
    groupings = {number: each for number, each in enumerate(model.data.groupings) if not isinstance(each, Curve)}
    masks = {number: np.bincount(each.level, counts, each.levels) == 0 for number, each in groupings.items()}
    return {number: mask for number, mask in masks.items() if mask.any()}


def _places(model: Model, number: int, levels: Mask) -> Index:
    block = model.blocks[number]
    return block.effects.start + np.flatnonzero(np.repeat(levels, block.q))


def _stratified(count: int, columns: int, rng: np.random.Generator) -> Array:
    """(count, columns) uniform numbers. In each batch, a column is an even grid with a random shift and order."""
    size = count // BATCHES
    grid = (np.arange(size)[:, None, None] + rng.random((BATCHES, columns))) / size
    return rng.permuted(grid, axis=0).reshape(count, columns)


def _integrand(model: Model, points: Array, fitted: Array, unseen: dict[int, Mask], nodes: Array, data: Data) -> Array:
    """(draw, row) log weights, whose mean is each row's likelihood averaged over its new effects.

    Those are zero in the extended points, and add a normal term to the predictor. Each draw takes one predictor from
    that law and one from near the fitted value, and weighs both by the sum of the two densities.
    """
    effects = model.effects_of(data)
    mean, *further = data.predictors(points, *effects)
    anchor = data.predictors(model.extended(fitted[None]), *effects)[0]
    variance = np.zeros(mean.shape)
    for number, is_unseen in unseen.items():
        grouping = data.groupings[number]
        values = grouping.values * is_unseen[grouping.level, None]
        variance += np.einsum("nab,ia,ib->ni", model.blocks[number].covariance(points), values, values, optimize=True)
    sd = np.sqrt(variance)
    unit = _NEAREST * sd.mean(axis=0)
    reach = math.asinh(_FARTHEST / _NEAREST)
    logs = []
    with np.errstate(all="ignore"):
        for eta in mean + sd * special().ndtri(nodes[:, :1]), anchor + unit * np.sinh(reach * (2 * nodes[:, 1:] - 1)):
            distance = abs(eta - anchor)
            is_near = distance <= unit * math.sinh(reach)
            log_near = np.where(is_near, -np.log(2 * reach * np.hypot(unit, distance)), -np.inf)
            log_normal = -0.5 * (((eta - mean) / sd) ** 2 + np.log(2 * np.pi * variance))
            predictors = np.stack([eta, *further], axis=1) if further else eta
            terms = model.family.log_probability(data.response, predictors, points[:, model.parameters])
            logs.append(data.response.weights * terms - np.logaddexp(0, log_near - log_normal))
        return np.logaddexp(*logs)


def bridge(lower: Array, upper: Array) -> tuple[float, float]:
    """The log ratio of two laws' normalising constants, and its error (Meng and Wong, 1996).

    The arguments are the log ratio of the upper law's unnormalised density to the lower's, at each law's own draws.
    """
    from scipy.optimize import brentq

    def sides(ratio: float) -> tuple[Mean, Mean]:
        return Mean(*log_means(log_expit(lower - ratio)[None])), Mean(*log_means(log_expit(ratio - upper)[None]))

    def imbalance(ratio: float) -> float:
        rising, falling = sides(ratio)
        return rising.log[0] - falling.log[0]

    ends = np.sort([lower.max(), upper.min()])
    if not np.isfinite(ends).all():
        return math.nan, math.nan
    margin = math.log(len(lower) * len(upper))  # beyond it, one draw of a side outweighs all of the other's
    ratio = brentq(imbalance, ends[0] - margin, ends[1] + margin, xtol=1e-6, disp=False)
    return ratio, math.hypot(*(side.errors[0] for side in sides(ratio)))
