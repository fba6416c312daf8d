"""What a regression says about rows, given draws of its quantities.

Each public function takes (..., dim) draws and any rows, fitted or new. It returns (..., rows), or with `weights`
(..., items). Inside, arrays have that shape too, but hold each row's draws side by side, as the lanes of vectors.
"""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from fastprox._native.threads import parallel_map
from fastprox._numerics.operators import Sparse
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.regression._sums import add_products, place, set_product
from fastprox.regression.cells import cells_of
from fastprox.regression.families.response import Response
from fastprox.regression.families.special import special
from fastprox.regression.model import Data, Index, Layout, Outcome
from fastprox.regression.population import covariances, population_mean, products
from fastprox.regression.prior_sampling import scaled_effects

# A tile and its temporaries fit in the second-level cache, and take long enough to hide Python's overhead.
_TILE_ENTRIES = 2**15
# The draws of one task, unless there are too few rows to fill a tile. With a power of two, a tile's rows would compete
# for a few sets of the cache.
_BAND = 96
# A task holds the effects of all unseen levels under its draws, so beyond this many levels it takes fewer draws.
_MANY_UNSEEN = 2**13
_NARROW_BAND = 16
# An average over groups is interpolated, at a fixed cost for each tile and draw. So its tiles are larger, and narrow.
_WIDER = 8
_FEWEST_TO_MERGE = 256  # with fewer draws, finding equal rows costs more than it saves


class Entries(NamedTuple):
    """Those of a sparse matrix that are not zero."""

    rows: Index
    columns: Index
    values: Array

    @classmethod
    def of(cls, rows: Any, columns: Any, values: Any) -> Self:
        """From arrays that broadcast. Zeros are dropped, since they would turn an infinite draw into NaN."""
        rows, columns, values = np.broadcast_arrays(rows, columns, values)
        kept = values != 0
        return cls(rows[kept].astype(np.intp), columns[kept].astype(np.intp), values[kept].astype(float))


class RowSums(NamedTuple):
    """Weighted sums of rows. Row i adds values[i] times its own statistic to item[i], one of `items`."""

    item: Index
    values: Array
    items: int


class Tile(NamedTuple):
    """Some rows under some draws. `spread`, if any, is the sd of the effects that are averaged over, shaped as eta."""

    response: Response
    eta: Array
    spread: Array | None
    parameters: Array
    first_draw: int
    first_row: int


def predict(
    layout: Layout,
    draws: Array,
    data: Data,
    link: bool = False,
    weights: RowSums | None = None,
    threads: int | None = None,
    shift: Array | None = None,
) -> Array:
    """Each row's mean outcome, or with `link` its linear predictor. Labels add a last axis.

    A mean may have a `shift` for each draw, which is added to the only predictor of every row.
    """
    family = layout.family

    def mean(tile: Tile) -> Array:
        eta = tile.eta
        if shift is not None:
            eta += shift[tile.first_draw :, None][: len(eta)]
        if tile.spread is None:
            return family.mean(eta, tile.parameters)
        return population_mean(family, eta, tile.spread, tile.parameters, tile.first_draw)

    def predictor(tile: Tile) -> Array:
        if data.splits:
            return tile.eta[:, 0]
        return tile.eta.reshape(len(tile.eta), layout.predictors, -1).mT if family.has_predictor_per_level else tile.eta

    depth = layout.predictors * family.has_predictor_per_level if link else data.response.levels
    return _tabulate(layout, draws, data, predictor if link else mean, weights, threads, depth, merges=True)


def simulate(
    layout: Layout,
    draws: Array,
    data: Data,
    rng: np.random.Generator,
    outcome: Outcome,
    weights: RowSums | None = None,
    threads: int | None = None,
) -> Array:
    """A new outcome for each row. With `weights`, labels add a last axis, and each counts as 1 in its own place.

    Each tile has a generator of its own, so the threads do not matter. SFC64 is the fastest of NumPy's.
    """
    entropy = rng.integers(2**63, size=2).tolist()
    depth = 0 if weights is None else data.response.levels

    def outcomes(tile: Tile) -> Array:
        generator = np.random.Generator(np.random.SFC64([*entropy, tile.first_draw, tile.first_row]))
        eta = tile.eta if tile.spread is None else tile.eta + tile.spread * generator.standard_normal(tile.eta.shape)
        y = layout.family.draw(tile.response, eta, tile.parameters, generator)
        return y[..., None] == np.arange(depth) if depth else outcome.reported(layout.family, y)

    return _tabulate(layout, draws, data, outcomes, weights, threads, depth)


def log_likelihood(layout: Layout, draws: Array, data: Data, threads: int | None = None) -> Array:
    """Each row's normalised log likelihood, times its weight."""
    return _tabulate(layout, draws, data, lambda tile: weighted_logs(layout, tile), None, threads)


def all_predictors(layout: Layout, draws: Array, data: Data) -> Array:
    """(rows, values): every linear predictor under each of a few (draws, dim), and the sds that are averaged over."""
    rows = Rows(layout, data, slice(0, len(data)), layout.effects_of(data))
    tile = rows.tile(lanes_of(layout, draws, data), covariances(layout, data, draws))
    parts = [tile.eta] if tile.spread is None else np.broadcast_arrays(tile.eta, tile.spread)
    return np.concatenate(parts).reshape(-1, len(data)).T


def weighted_logs(layout: Layout, tile: Tile) -> Array:
    logs = layout.family.log_probability(tile.response, tile.eta, tile.parameters)
    weights = tile.response.weights
    return logs if (weights == 1).all() else np.where(weights > 0, weights * logs, 0)


class Rows:
    """A few rows, as linear maps from the `lanes` of draws to their predictors."""

    def __init__(self, layout: Layout, data: Data, span: slice, effects: tuple[Index, Array]) -> None:
        """`effects` is `layout.effects_of(data)`."""
        self.layout = layout
        self.first = span.start
        self.data = data = data.take(span)
        index = effects[0][:, span]
        values = effects[1][span]
        width = data.design.shape[1]
        formulas = np.array([each.formula for each in data.groupings for _ in each.values.T], int)
        is_averaged = np.array([each.is_averaged for each in data.groupings for _ in each.values.T], bool)
        rows = np.arange(len(data))[:, None]
        # For each predictor: its columns of the design, where their coefficients begin, its offset and its effects.
        self.parts = [
            (
                data.design.array[:, columns],
                copy * width + columns.start,
                data.response.offset_of(formula),
                Entries.of(rows, index[copy], values * ((formulas == formula) & ~is_averaged)),
            )
            for copy in range(layout.predictors)
            for formula, columns in enumerate(data.columns)
        ]
        self.products = products(layout, data) if is_averaged.any() else None

    def tile(self, lanes: Array, variances: Array | None = None, first_draw: int = 0) -> Tile:
        """`variances` is the draws' `covariances`, for rows whose effects are averaged over."""
        eta = np.empty((len(self.parts), len(self.data), lanes.shape[1]))
        for out, (design, start, offset, effects) in zip(eta, self.parts, strict=True):
            coefficients = lanes[start : start + design.shape[1]]
            if isinstance(self.data.design, Sparse):
                out[...] = design @ coefficients
            else:
                set_product(out, design, coefficients)
            if offset is not None:
                out += offset[:, None]
            add_products(out, lanes, *effects)
        spread = None
        if variances is not None and self.products is not None:
            squares = self.products @ variances
            spread = _by_draw(np.sqrt(np.abs(squares, out=squares), out=squares))  # rounding can leave one below zero
        parameters = lanes[self.layout.parameters].T
        return Tile(self.data.response, _by_draw(eta), spread, parameters, first_draw, self.first)


def _by_draw(array: Array) -> Array:
    """(predictors, rows, draws) as a family takes it: (draws, rows), or (draws, predictors, rows) for several."""
    return array[0].T if len(array) == 1 else array.transpose(2, 0, 1)


def lanes_of(layout: Layout, draws: Array, data: Data, first_draw: int = 0) -> Array:
    """The `extended` draws, followed by effects for each grouping's unseen levels, with a column for each draw."""
    parts = [layout.extended(draws).T]
    for block, grouping in zip(layout.blocks, data.groupings, strict=False):
        if grouping.unseen_seeds:
            noise = _normals(grouping.unseen_keys, first_draw, len(draws), block.q)
            parts.append(scaled_effects(block, draws, noise).T)
    return np.concatenate(parts, out=np.empty((sum(map(len, parts)), len(draws))))


def _normals(keys: Any, first: int, count: int, q: int) -> Array:
    """(count, keys, q) standard normals, from draw `first` on. Each key seeds SplitMix64, which can begin anywhere."""
    places = np.arange(first * q, (first + count) * q, dtype=np.uint64).reshape(count, 1, q)
    bits = keys[:, None] + places * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return special().ndtri((((bits ^ (bits >> 31)) >> 12) + 0.5) * 2.0**-52)


def _tabulate(
    layout: Layout,
    points: Array,
    data: Data,
    statistic: Callable[[Tile], Array],
    weights: RowSums | None,
    threads: int | None,
    depth: int = 0,
    merges: bool = False,
) -> Array:
    """The weighted sums of `statistic`, with a last axis of `depth` if that is not zero. It `merges` equal rows."""
    draws = points.reshape(-1, *points.shape[-2:]) if points.ndim > 1 else points[None, None]  # a fit's is not copied
    count = draws.shape[0] * draws.shape[1]
    item, values, items = weights or RowSums(np.arange(len(data)), np.ones(len(data)), len(data))
    checks.fits_in_memory(
        f"{count} draws for {items} rows", float(count) * items * (depth or 1), "pass fewer draws or rows"
    )
    cell = np.arange(len(data))
    if merges and count >= _FEWEST_TO_MERGE and (found := cells_of(data)):
        data = data.take(found[0])
        cell = found[1]
    predictors = layout.predictors * len(data.columns)
    is_interpolated = predictors == 1 and any(each.is_averaged for each in data.groupings)
    entries = _TILE_ENTRIES * (_WIDER if is_interpolated else 1) // max(depth, predictors)
    has_many_unseen = sum(len(each.unseen_seeds) for each in data.groupings) > _MANY_UNSEEN
    band = _NARROW_BAND if has_many_unseen or is_interpolated else _BAND
    height = max(1, min(count, band * max(1, entries // (band * max(len(data), layout.dim)))))
    width = max(1, entries // height)
    effects = layout.effects_of(data)
    tiles = [Rows(layout, data, slice(left, left + width), effects) for left in range(0, len(data), width)]
    sums = _sums_by_tile(Entries.of(item, cell, values), width, len(tiles))
    table = np.empty((count, items, depth or 1))
    stop = threading.Event()
    latest = threading.local()  # were a thread to free a tile before making the next, the system would take its memory

    def fill(first: int) -> None:
        some = draws[np.divmod(np.arange(first, min(first + height, count)), draws.shape[1])]
        lanes = lanes_of(layout, some, data, first)
        variances = covariances(layout, data, some)
        out = table[first : first + height].T
        totals = None if weights is None else np.zeros(out.shape)
        with np.errstate(over="ignore", invalid="ignore"):
            for rows, own in zip(tiles, sums, strict=True):
                if stop.is_set():
                    return
                latest.tile = rows.tile(lanes, variances, first)
                latest.found = found = statistic(latest.tile)
                for level, part in enumerate(found.T if depth else [found.T]):
                    if totals is None:
                        place(out[level], np.ascontiguousarray(part, float), own.rows, own.columns)
                    else:
                        add_products(totals[level], np.ascontiguousarray(part, float), *own)
        if totals is not None:
            out[...] = totals

    parallel_map(fill, range(0, count, height), threads, stop)
    return table.reshape(*points.shape[:-1], items, *[depth] * bool(depth))


def _sums_by_tile(entries: Entries, width: int, tiles: int) -> list[Entries]:
    """For each tile of `width` columns, its entries in order of rows, with those in one place added up."""
    tile, column = np.divmod(entries.columns, width)
    items = entries.rows.max(initial=0) + 1
    places, which = np.unique((tile * items + entries.rows) * width + column, return_inverse=True)
    rest, column = np.divmod(places, width)
    tile, row = np.divmod(rest, items)
    edges = np.searchsorted(tile, np.arange(1, tiles))
    parts = [np.split(each, edges) for each in (row, column, np.bincount(which, entries.values))]
    return list(map(Entries, *parts))
