"""What a regression says about rows, given draws of its quantities.

Each function takes (..., dim) draws and any rows, fitted or new, and returns (..., rows).
"""

import threading
from collections.abc import Callable
from typing import Literal

import numpy as np

from fastprox._native.threads import parallel_map
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.regression.families.response import Response
from fastprox.regression.model import Data, Index, Layout, Model
from fastprox.regression.prior_sampling import scaled_effects

# A tile and its temporaries fit in the second-level cache, and take long enough to hide Python's overhead.
_TILE_ENTRIES = 2**15
_TILE_ROWS = 512
_TILES_PER_TASK = 16  # so that a task's rows stay in cache, and Ctrl-C is still prompt

Order = Literal["C", "F"]
# A statistic takes the rows' outcomes, their linear predictors, the family's parameters and the number of the tile.
Statistic = Callable[[Response, Array, Array, int], Array]


def predict(model: Model, draws: Array, data: Data, link: bool = False) -> Array:
    """Each row's mean outcome, or with `link` its linear predictor. Labels add a last axis."""
    family = model.family

    def mean(response: Response, eta: Array, parameters: Array, tile: int) -> Array:
        return family.mean(eta, parameters)

    def predictor(response: Response, eta: Array, parameters: Array, tile: int) -> Array:
        if data.splits:
            return eta[:, 0]
        return eta.reshape(-1, model.predictors, eta.shape[-1]).mT if family.has_predictor_per_level else eta

    if link:
        return _tabulate(model, draws, data, predictor, depth=model.predictors if family.has_predictor_per_level else 0)
    return _tabulate(model, draws, data, mean, depth=data.response.levels)


def simulate(model: Model, draws: Array, data: Data, rng: np.random.Generator) -> Array:
    """A new outcome for each row. Each tile has a generator of its own, so the threads do not matter."""
    entropy = rng.integers(2**63, size=2).tolist()

    def outcomes(response: Response, eta: Array, parameters: Array, tile: int) -> Array:
        generator = np.random.default_rng([*entropy, tile])
        return model.outcome.reported(model.family, model.family.draw(response, eta, parameters, generator))

    return _tabulate(model, draws, data, outcomes)


def log_likelihood(model: Model, draws: Array, data: Data, threads: int | None = None, order: Order = "C") -> Array:
    """Each row's normalised log likelihood, times its weight. `order` is the result's layout in memory."""

    def weighted(response: Response, eta: Array, parameters: Array, tile: int) -> Array:
        logs = model.family.log_probability(response, eta, parameters)
        if (response.weights == 1).all():
            return logs
        return np.where(response.weights > 0, response.weights * logs, 0)

    return _tabulate(model, draws, data, weighted, threads=threads, order=order)


def _linear_predictor(layout: Layout, data: Data, draws: Array, index: Index, values: Array) -> Array:
    """(draws, rows), or (draws, predictors, rows) if there are several. The last two are `layout.effects_of(data)`."""
    if data.splits:
        return np.stack(data.predictors(draws, index, values), axis=1)
    coefficients = draws[:, layout.coefficients].reshape(len(draws) * layout.predictors, data.design.shape[1])
    eta = np.ascontiguousarray(data.design.apply(coefficients)).reshape(len(draws), layout.predictors, len(data))
    for w, factor in enumerate(values.T):
        eta += draws[:, index[:, :, w]] * factor
    if data.response.offset is not None:
        eta += data.response.offset
    return eta if layout.predictors > 1 else eta[:, 0]


def _tabulate(
    layout: Layout,
    points: Array,
    data: Data,
    statistic: Statistic,
    *,
    depth: int = 0,
    threads: int | None = None,
    order: Order = "C",
) -> Array:
    """`statistic` for each of (..., dim) points and each row: (..., rows), with a last axis of `depth` if not zero."""
    draws = _with_unseen_levels(layout, layout.extended(points.reshape(-1, layout.dim)), data)
    count = len(draws)
    rows = len(data)
    checks.fits_in_memory(
        f"{count} draws for {rows} rows", float(count) * rows * (depth or 1), "pass fewer draws or rows"
    )
    table = np.empty((count, rows, depth) if depth else (count, rows), order=order)
    index, values = layout.effects_of(data)
    width = max(1, min(rows, _TILE_ROWS))
    height = max(1, _TILE_ENTRIES // (width * (depth or layout.predictors)))
    # Each thread keeps its latest tile until it has made the next, so that their memory is used again and again. If a
    # task freed all of it, the allocator would give it back to the system, and the next task would fault it in.
    latest = threading.local()

    def fill(corner: tuple[int, int]) -> None:
        top, left = corner
        span = slice(left, left + width)
        part = data.take(span)
        for first in range(top, min(top + _TILES_PER_TASK * height, count), height):
            some = draws[first : first + height]
            with np.errstate(over="ignore", invalid="ignore"):
                eta = _linear_predictor(layout, part, some, index[:, span], values[span])
                found = statistic(part.response, eta, some[:, layout.parameters], first * rows + left)
            table[first : first + height, span] = found
            latest.tile = eta, found

    # Neighbouring tasks take different draws, so that their threads do not wait on the same new pages.
    corners = [(top, left) for left in range(0, rows, width) for top in range(0, count, _TILES_PER_TASK * height)]
    parallel_map(fill, corners, threads)
    return table.reshape(*points.shape[:-1], *table.shape[1:])


def _with_unseen_levels(layout: Layout, draws: Array, data: Data) -> Array:
    """The draws, followed by effects for each grouping's unseen levels."""
    parts = [draws]
    for block, grouping in zip(layout.blocks, data.groupings, strict=False):
        if grouping.unseen_seeds:
            shape = len(draws), block.q
            noise = [np.random.default_rng(seed).standard_normal(shape) for seed in grouping.unseen_seeds]
            parts.append(scaled_effects(block, draws, np.stack(noise, axis=1)))
    return np.hstack(parts) if len(parts) > 1 else draws
