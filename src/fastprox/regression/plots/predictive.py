"""A picture of a regression's outcomes beside outcomes simulated from its fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastprox._diagnostics.names import short_name
from fastprox._validation.checks import Array
from fastprox.regression.families.response import LEFT, UNCENSORED
from fastprox.regression.model import Model
from fastprox.regression.prediction import predict, simulate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SIMULATIONS = 400  # this many data sets put the ends of a 90% interval within 0.1 sd
_FEWEST_SIMULATIONS = 40
# No more outcomes than this are simulated in all, unless that would leave too few data sets.
_MOST_OUTCOMES = 2**24
_BINS = 40  # the histogram has at most this many bins
# Rows with like predictions form at most _GROUPS groups, of at least _ROWS_PER_GROUP rows each.
_GROUPS = 12
_ROWS_PER_GROUP = 15
# The axis is logarithmic if the 99th percentile lies this many times as far from the median as the first does.
_SKEWED = 8
# At most this many labels are drawn, each in a colour of its own.
_MOST_LEVELS = 10
_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


class PredictiveCheck(NamedTuple):
    """Rows that carry information. Row 0 of `outcomes` is the data, and the others are simulated."""

    outcomes: Array  # (1 + simulations, rows); labels are given by their positions
    expected: Array  # (rows,), or for labels each one's probability, (rows, levels)
    weights: Array

    def of(self, level: int) -> PredictiveCheck:
        """The comparison in which the outcome is whether a row has this label."""
        return PredictiveCheck(self.outcomes == level, self.expected[:, level], self.weights)


def plot_predictive(model: Model, draws: Array, rng: np.random.Generator) -> Figure:
    from matplotlib import pyplot

    found = compare(model, draws, rng)
    name = short_name(model.outcome.name)
    levels = None if model.outcome.levels is None else [short_name(str(level)) for level in model.outcome.levels]
    figure, (left, right) = pyplot.subplots(1, 2, figsize=(10, 3.9), layout="constrained")
    _draw_distribution(left, found, levels)
    left.set_xlabel(name, **_TEXT)
    left.set_ylabel("share of rows")
    figure.legend(*left.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    if found.expected.ndim == 1:
        _draw_residuals(right, found, _GROUPS, "C0", "k")
        right.set_xlabel(f"predicted {name}, in groups of rows", **_TEXT)
    else:
        shown = np.sort(np.argsort(-found.expected.sum(axis=0), kind="stable")[:_MOST_LEVELS])
        groups = max(2, _GROUPS // len(shown) + 1)
        points = [_draw_residuals(right, found.of(level), groups, f"C{i}", f"C{i}") for i, level in enumerate(shown)]
        names = [(levels or range(found.expected.shape[1]))[level] for level in shown]
        legend = right.legend(points, map(str, names), loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        for text in legend.get_texts():
            text.set(**_TEXT)
        right.set_xlabel("predicted probability, in groups of rows")
    right.set_ylabel("mean outcome less prediction, in sds")
    right.axhline(0, color="0.7", linewidth=0.8, zorder=0)
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def compare(model: Model, draws: Array, rng: np.random.Generator) -> PredictiveCheck:
    """Simulate a data set from each of a few draws."""
    observed = model.observed
    weights = model.data.response.row_weights
    kept = weights > 0
    if not kept.any():
        raise ValueError("Every row has weight 0 or no trials, so there are no outcomes to plot.")
    total = draws[..., 0].size
    count = int(np.clip(_MOST_OUTCOMES // len(observed), _FEWEST_SIMULATIONS, _SIMULATIONS))
    chosen = draws[np.divmod(rng.choice(total, count, replace=total < count), draws.shape[1])]
    outcomes = np.vstack([observed, simulate(model, chosen, model.data, rng, model.outcome)])[:, kept]
    if model.data.response.censored is not None:
        _fill_censored(outcomes, model.data.response.censored[kept])
    expected = predict(model, chosen[:_FEWEST_SIMULATIONS], model.data).mean(axis=0)[kept]
    values = np.array(model.outcome.levels)
    if expected.ndim == 2 and values.dtype.kind in "biuf":
        order = np.argsort(values)
        outcomes = order[np.searchsorted(values[order], outcomes)]
    return PredictiveCheck(outcomes, expected, weights[kept])


def _fill_censored(outcomes: Array, sides: Array) -> None:
    """Replace each censored outcome by a simulated one on its side, if there is one, since those are not censored."""
    is_possible = np.where(sides == LEFT, outcomes[1:] <= outcomes[0], outcomes[1:] > outcomes[0])
    rows = np.flatnonzero((sides != UNCENSORED) & is_possible.any(axis=0))
    outcomes[0, rows] = outcomes[1 + is_possible.argmax(axis=0)[rows], rows]


def _draw_distribution(axes: Axes, found: PredictiveCheck, levels: list[str] | None) -> None:
    """Bars for the data, and intervals for the simulations. The outer bins take in all that lies beyond them."""
    edges, is_log = (np.arange(len(levels) + 1) - 0.5, False) if levels else _edges(found.outcomes)
    bins = (np.searchsorted(edges[1:-1], outcomes) for outcomes in found.outcomes)
    shares = np.array([np.bincount(each, found.weights, len(edges) - 1) for each in bins]) / found.weights.sum()
    if is_log and edges[0] > 0:
        axes.set_xscale("log")
    elif is_log:
        axes.set_xscale("symlog", linthresh=2, linscale=0.6)
        axes.xaxis.set_major_formatter("{x:,.0f}")
    elif (np.diff(edges) == 1).all():
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    if levels:
        step = -(-len(levels) // _BINS)
        is_crowded = sum(map(len, levels)) > 50
        slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if is_crowded else {}
        axes.set_xticks(range(0, len(levels), step), levels[::step], **slant, **_TEXT)
    scale = axes.xaxis.get_transform()
    centres = scale.inverted().transform(np.convolve(scale.transform(edges), [0.5, 0.5], "valid"))
    axes.bar(edges[:-1], shares[0], np.diff(edges), align="edge", color="0.75", edgecolor="w", label="observed")
    _draw_intervals(axes, centres, shares[1:], "C0").set_label("90% of simulated data sets")


def _edges(outcomes: Array) -> tuple[Array, bool]:
    """Bins that cover the data and most of what is simulated, and whether they suit a logarithmic axis."""
    simulated = outcomes[1 : 1 + _FEWEST_SIMULATIONS]
    ends = np.quantile(simulated[np.isfinite(simulated)], [0.002, 0.998], method="nearest")
    low = min(outcomes[0].min(), ends[0])
    high = max(outcomes[0].max(), ends[1])
    is_count = bool((simulated == simulated.round()).all() and (outcomes[0] == outcomes[0].round()).all())
    if is_count and high - low < _BINS:
        return np.arange(low, high + 2) - 0.5, False
    bins = int(np.clip(2 * outcomes.shape[1] ** (1 / 3), 5, _BINS))
    first, median, last = np.quantile(outcomes[0], [0.01, 0.5, 0.99])
    is_log = bool(last - median > _SKEWED * (median - first) and low >= 0 and (is_count or low > 0))
    if not is_count:
        return (np.geomspace if is_log else np.linspace)(low, high, bins + 1), is_log
    if is_log:
        return np.unique(np.geomspace(low + 1, high + 2, bins + 1).round()) - 1.5, True
    width = np.ceil((high - low + 1) / bins)  # so that each bin holds as many whole numbers
    return np.arange(low, high + width + 1, width) - 0.5, False


def _draw_residuals(axes: Axes, found: PredictiveCheck, most: int, band: str, dots: str) -> Any:
    """Mean outcomes in groups of rows with like predictions, standardised by those simulated."""
    outcomes, expected, weights = found
    count = int(np.clip(len(expected) // _ROWS_PER_GROUP, 1, most))
    cuts = np.quantile(expected, np.arange(1, count) / count, method="lower")
    group = np.unique(np.searchsorted(cuts, expected), return_inverse=True)[1]
    sizes = np.bincount(group, weights)
    places, *means = (np.bincount(group, weights * values) / sizes for values in (expected, *outcomes))
    spread = np.std(means[1:], axis=0)
    residuals = (means - np.mean(means[1:], axis=0)) / np.where(spread > 0, spread, 1)
    _draw_intervals(axes, places, residuals[1:], band)
    if places.min() > 0 and places.max() > _SKEWED * np.median(places):
        axes.set_xscale("log")
    return axes.plot(places, residuals[0], "o", color=dots, markersize=4)[0]


def _draw_intervals(axes: Axes, places: Array, simulated: Array, colour: str) -> Any:
    low, high = np.quantile(simulated, [0.05, 0.95], axis=0)
    return axes.vlines(places, low, high, colors=colour, linewidth=3.5, alpha=0.6)
