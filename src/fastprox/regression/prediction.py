"""What a regression says about rows, given draws of its quantities."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastprox._native.threads import parallel_map
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox._validation.tables import Labelled
from fastprox.regression.families.family import Response
from fastprox.regression.model import Block, Data, Index, Layout, Model
from fastprox.regression.reparameterisation import recentring

# A tile and its temporaries fit in the second-level cache, and take long enough to hide Python's overhead.
_TILE_ENTRIES, _TILE_ROWS = 2**15, 512
_TILES_PER_TASK = 16  # so that a task's rows stay in cache, and Ctrl-C is still prompt
_ORDERING_TRIES = 2000  # redraws of cutpoints whose priors differ, until they come out in order

# It takes the rows' outcomes, their linear predictors, the family's parameters and the number of the tile.
Statistic = Callable[[Response, Array, Array, int], Array]


def draws_of(draws: Any) -> Any:
    """The draws of a `Fit` or a `Run`, under their names. Anything else is left as it is."""
    if not (hasattr(draws, "draws") and hasattr(draws, "sampler")):
        return draws
    if draws.draws is None:
        raise ValueError(f"draws is {draws!r:.60}, which stored none; run it again with keep='draws'.")
    return Labelled(draws.names, np.moveaxis(draws.draws, -1, 0)) if hasattr(draws, "names") else draws.draws


def linear_predictor(layout: Layout, data: Data, draws: Array, index: Index, values: Array) -> Array:
    """(draws, rows), or (draws, predictors, rows) if there are several. The last two are `layout.effects_of(data)`."""
    coefficients = draws[:, layout.coefficients].reshape(len(draws) * layout.predictors, data.design.shape[1])
    eta = np.ascontiguousarray(data.design.apply(coefficients)).reshape(len(draws), layout.predictors, len(data))
    for w, factor in enumerate(values.T):
        eta += draws[:, index[:, :, w]] * factor
    if data.response.offset is not None:
        eta += data.response.offset
    return eta if layout.predictors > 1 else eta[:, 0]


def tabulate(
    layout: Layout, data: Data, draws: Array, statistic: Statistic, depth: int, threads: int | None, order: Any = "C"
) -> Array:
    """`statistic` for every draw and row: (draws, rows), or (draws, rows, depth) unless `depth` is zero.

    With the `order` "F", the draws of a row are next to each other in memory.
    """
    count, rows = len(draws), len(data)
    checks.fits_in_memory(
        f"{count} draws for {rows} rows", float(count) * rows * (depth or 1), "pass fewer draws or rows"
    )
    table = np.empty((count, rows, depth) if depth else (count, rows), order=order)
    index, values = layout.effects_of(data)
    width = max(1, min(rows, _TILE_ROWS))
    height = max(1, _TILE_ENTRIES // (width * (depth or layout.predictors)))

    def fill(corner: tuple[int, int]) -> None:
        top, left = corner
        span = slice(left, left + width)
        part = data.take(span)
        for first in range(top, min(top + _TILES_PER_TASK * height, count), height):
            some = draws[first : first + height]
            with np.errstate(over="ignore", invalid="ignore"):
                eta = linear_predictor(layout, part, some, index[:, span], values[span])
                found = statistic(part.response, eta, some[:, layout.parameters], first * rows + left)
            table[first : first + height, span] = found

    # Neighbouring tasks take different draws, so that their threads do not wait on the same new pages.
    corners = [(top, left) for left in range(0, rows, width) for top in range(0, count, _TILES_PER_TASK * height)]
    parallel_map(fill, corners, threads)
    return table


def with_unseen_levels(layout: Layout, draws: Array, seeds: Sequence[Sequence[Sequence[int]]]) -> Array:
    """The draws, followed by effects for each grouping's unseen levels. Each level has a seed of its own."""
    parts = [draws]
    for block, level_seeds in zip(layout.blocks, seeds, strict=False):
        if level_seeds:
            noise = [np.random.default_rng(seed).standard_normal((len(draws), block.q)) for seed in level_seeds]
            parts.append(_effects(block, draws, np.stack(noise, axis=1)))
    return np.hstack(parts) if len(parts) > 1 else draws


def _effects(block: Block, draws: Array, noise: Array) -> Array:
    """(draws, levels q), from standard normals of shape (draws, levels, q)."""
    sds = draws[:, block.scales][:, : block.q]
    if not block.pairs:
        return (noise * sds[:, None]).reshape(len(draws), -1)
    values, vectors = np.linalg.eigh(block.correlation(draws))
    root = sds[..., None] * vectors * np.sqrt(values.clip(0))[:, None]
    return np.einsum("nab,njb->nja", root, noise).reshape(len(draws), -1)


def prior_draws(model: Model, count: int, rng: np.random.Generator) -> Array:
    """(count, dim) independent draws from the prior."""
    checks.fits_in_memory(f"{count} draws in {model.dim} dimensions", 3.0 * count * model.dim, "pass fewer draws")
    x, laws = np.zeros((count, model.dim)), model.priors.laws
    correlations = {at for block in model.blocks for at in range(block.scales.start + block.q, block.scales.stop)}

    def draw(at: int, rows: Index) -> None:
        if (law := laws[at]) is None:
            raise ValueError(
                f"{model.names[at]!r} has a flat prior, which has no draws; give it a proper one, or pass a fit."
            )
        x[rows, at] = law.draw(len(rows), model.lower[at], rng)
        if at in model.priors.centring:
            places, factors = model.priors.centring[at]
            x[rows, at] -= x[np.ix_(rows, places)] @ factors

    order = [*sorted(set(range(model.population)) - correlations - set(model.priors.centring)), *model.priors.centring]
    for at in order:
        draw(at, np.arange(count))
    if model.family.has_cutpoints:
        _put_in_order(model, x, draw, order)
    for block in model.blocks:
        _draw_correlations(block, x, rng)
        x[:, block.effects] = _effects(block, x, rng.standard_normal((count, block.levels, block.q)))
    return recentring.uncentre(model, x)


def _put_in_order(model: Model, x: Array, draw: Callable[[int, Index], None], order: list[int]) -> None:
    """The prior is that of independent cutpoints, restricted to those in order."""
    places, priors = range(model.parameters.start, model.parameters.stop), model.priors
    if len({(priors.laws[at], at in priors.centring) for at in places}) == 1:
        x[:, model.parameters].sort(axis=1)
    for _ in range(_ORDERING_TRIES):
        if not len(rows := np.flatnonzero((np.diff(x[:, model.parameters]) < 0).any(axis=1))):
            return
        for at in [at for at in order if at < places.stop]:
            draw(at, rows)
    raise ValueError("The cutpoints' priors seldom put them in order; give them one law, or laws further apart.")


def _draw_correlations(block: Block, x: Array, rng: np.random.Generator) -> None:
    """The correlations of k + 1 standard normal vectors in k dimensions are uniform over all correlation matrices."""
    sizes = np.bincount(block.first)[block.first]
    vectors = rng.standard_normal((len(x), block.q, block.q + 1)) * (np.arange(block.q + 1) <= sizes[:, None])
    vectors /= np.linalg.norm(vectors, axis=2, keepdims=True)
    for at, (a, b) in enumerate(block.pairs, block.scales.start + block.q):
        x[:, at] = np.einsum("nk,nk->n", vectors[:, a], vectors[:, b])
