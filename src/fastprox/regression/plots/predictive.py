"""A picture of a regression's outcomes beside outcomes simulated from its fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastprox._diagnostics.names import short_name, short_names
from fastprox._results.style import TEXT, add_legend, name_ticks, new_figure
from fastprox._validation.checks import Array
from fastprox.regression.families.response import LEFT, UNCENSORED
from fastprox.regression.model import Model
from fastprox.regression.plots.bins import PER_VALUE, SKEWED, Bins, bins_for
from fastprox.regression.prediction import predict, simulate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SIMULATIONS = 400  # this many data sets put the ends of a 90% interval within 0.1 sd
_FEWEST_SIMULATIONS = 40
# No more outcomes than this are simulated in all, unless that would leave too few data sets.
_MOST_OUTCOMES = 2**24
# Rows with like predictions form at most _GROUPS groups, of at least _ROWS_PER_GROUP rows each.
_GROUPS = 12
_ROWS_PER_GROUP = 15
# At most this many labels are drawn, each in a colour of its own.
_MOST_LEVELS = 10
_NAME_WIDTH = 28  # each of two panels has room for no more
_UNREMARKED = 0.005  # the bins themselves leave out about this share of the simulated outcomes


class PredictiveCheck(NamedTuple):
    """Rows that carry information. Row 0 of `outcomes` is the data, and the others are simulated."""

    outcomes: Array  # (1 + simulations, rows); labels are given by their positions
    weights: Array
    measured: Array  # the outcomes that are not censored


def plot_predictive(model: Model, draws: Array, rng: np.random.Generator) -> Figure:
    total = draws[..., 0].size
    count = simulations(model)
    chosen = draws[np.divmod(rng.choice(total, count, replace=total < count), draws.shape[1])]
    found = compare(model, chosen, rng)
    weighted = model.data.response.row_weights > 0
    expected = predict(model, chosen[:_FEWEST_SIMULATIONS], model.data).mean(axis=0)[weighted]
    if model.data.response.censored is not None:
        _fill_censored(found.outcomes, model.data.response.censored[weighted])
    name = short_name(model.outcome.name, _NAME_WIDTH)
    levels = short_names(model.outcome.levels or (), _NAME_WIDTH)
    figure, (left, right) = new_figure(10, 4.2, across=2)
    _draw_distribution(left, found, levels)
    left.set_xlabel(name, **TEXT)
    figure.legend(*left.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    if expected.ndim == 1:
        _draw_residuals(right, found.outcomes, expected, found.weights, _GROUPS, "C0", "k")
        right.set_xlabel(f"predicted {name},\nin groups of rows", **TEXT)
    else:
        shown = np.sort(np.argsort(-expected.sum(axis=0), kind="stable")[:_MOST_LEVELS])
        groups = max(2, _GROUPS // len(shown) + 1)
        points = [
            _draw_residuals(right, found.outcomes == level, expected[:, level], found.weights, groups, f"C{i}", f"C{i}")
            for i, level in enumerate(shown)
        ]
        names = [levels[level] if levels else str(level) for level in shown]
        add_legend(right, points, names, loc="center left", bbox_to_anchor=(1, 0.5))
        right.set_xlabel("predicted probability, in groups of rows")
    right.set_ylabel("mean outcome less prediction, in sds")
    right.axhline(0, color="0.7", linewidth=0.8, zorder=0)
    return figure


def simulations(model: Model) -> int:
    return int(np.clip(_MOST_OUTCOMES // len(model.data), _FEWEST_SIMULATIONS, _SIMULATIONS))


def compare(model: Model, draws: Array, rng: np.random.Generator) -> PredictiveCheck:
    """Simulate a data set from each of (count, dim) draws."""
    response = model.data.response
    kept = response.row_weights > 0
    if not kept.any():
        raise ValueError("Every row has weight 0 or no trials, so there are no outcomes to plot.")
    outcomes = np.vstack([model.observed, simulate(model, draws, model.data, rng, model.outcome)])[:, kept]
    values = np.array(model.outcome.levels)
    if model.family.has_levels and values.dtype.kind in "biuf":
        order = np.argsort(values)
        outcomes = order[np.searchsorted(values[order], outcomes)]
    measured = outcomes[0] if response.censored is None else outcomes[0, response.censored[kept] == UNCENSORED]
    return PredictiveCheck(outcomes, response.row_weights[kept], measured)


def percent(share: float) -> str:
    return "under 0.1%" if 0 < share < 0.001 else f"{100 * round(share, 3):g}%"


def _fill_censored(outcomes: Array, sides: Array) -> None:
    """Replace each censored outcome by a simulated one on its side, if there is one, since those are not censored."""
    is_possible = np.where(sides == LEFT, outcomes[1:] <= outcomes[0], outcomes[1:] > outcomes[0])
    rows = np.flatnonzero((sides != UNCENSORED) & is_possible.any(axis=0))
    outcomes[0, rows] = outcomes[1 + is_possible.argmax(axis=0)[rows], rows]


def _draw_distribution(axes: Axes, found: PredictiveCheck, levels: list[str]) -> None:
    """Bars for the data, and intervals for the simulations. A remark tells how much lies beyond them."""
    if levels:
        bins = Bins.of_levels(len(levels))
        name_ticks(axes, levels)
    else:
        bins = bins_for(found.outcomes[0], found.outcomes[1 : 1 + _FEWEST_SIMULATIONS], found.measured)
        _set_scales(axes, bins)
    shares = bins.shares(found.outcomes, found.weights)
    heights = shares / bins.sizes
    scale = axes.xaxis.get_transform()
    centres = scale.inverted().transform(np.convolve(scale.transform(bins.edges), [0.5, 0.5], "valid"))
    widths = np.diff(bins.edges)
    axes.bar(bins.edges[:-1], heights[0], widths, align="edge", color="0.75", edgecolor="w", label="observed")
    _draw_intervals(axes, centres, heights[1:], "C0").set_label("90% of simulated data sets")
    axes.set_ylabel(f"share of rows, {bins.unit}" if bins.unit else "share of rows")
    beyond = (1 - shares.sum(axis=1)).round(12) + 0.0
    if beyond[0] or beyond[1:].mean() > _UNREMARKED:
        remark = f"beyond the axis: {percent(beyond[0])} of rows, {percent(beyond[1:].mean())} of simulated ones"
        axes.set_title(remark, loc="right", fontsize="small")


def _set_scales(axes: Axes, bins: Bins) -> None:
    if bins.is_log and bins.edges[0] > 0:
        axes.set_xscale("log")
    elif bins.is_log:
        step = bins.edges[-1] - bins.edges[0]
        axes.set_xscale("symlog", linthresh=2 * step / bins.sizes.sum(), linscale=0.6)
        axes.xaxis.set_major_formatter("{x:,.10g}")
        axes.set_xlim(bins.edges[0], bins.edges[-1])
    elif (np.diff(bins.edges) == 1).all():
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    if bins.unit == PER_VALUE:  # a single value's share is too small to see in a long tail, but its root is not
        axes.set_yscale("function", functions=(lambda y: np.sign(y) * np.sqrt(abs(y)), lambda y: y * abs(y)))


def _draw_residuals(
    axes: Axes, outcomes: Array, expected: Array, weights: Array, most: int, band: str, dots: str
) -> Any:
    """Mean outcomes in groups of rows with like predictions, standardised by those simulated."""
    count = int(np.clip(len(expected) // _ROWS_PER_GROUP, 1, most))
    cuts = np.quantile(expected, np.arange(1, count) / count, method="lower")
    group = np.unique(np.searchsorted(cuts, expected), return_inverse=True)[1]
    sizes = np.bincount(group, weights)
    places, *means = (np.bincount(group, weights * values) / sizes for values in (expected, *outcomes))
    spread = np.std(means[1:], axis=0)
    residuals = (means - np.mean(means[1:], axis=0)) / np.where(spread > 0, spread, 1)
    _draw_intervals(axes, places, residuals[1:], band)
    if places.min() > 0 and places.max() > SKEWED * np.median(places):
        axes.set_xscale("log")
    return axes.plot(places, residuals[0], "o", color=dots, markersize=4)[0]


def _draw_intervals(axes: Axes, places: Array, simulated: Array, colour: str) -> Any:
    low, high = np.quantile(simulated, [0.05, 0.95], axis=0)
    return axes.vlines(places, low, high, colors=colour, linewidth=3.5, alpha=0.6)
