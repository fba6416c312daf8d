"""A picture of the data sets that a regression's prior predicts, beside the one that was observed."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fastprox._diagnostics.names import short_name, short_names
from fastprox._results.style import TEXT, add_legend, name_ticks, new_figure
from fastprox._validation.checks import Array
from fastprox.regression.model import Model
from fastprox.regression.plots.bins import Bins
from fastprox.regression.plots.predictive import PredictiveCheck, compare, percent, simulations
from fastprox.regression.prior_sampling import prior_draws

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_CURVES = 60  # more would hide each other
_POINTS = 500  # along a curve, so about one for each pixel
_LINEAR = 50  # the axis is linear unless it spans this many times the data's own spread
_FARTHEST = 1e6  # the axis ends within this many times the data's size, so that they can still be seen


def plot_prior_predictive(model: Model, rng: np.random.Generator) -> Figure:
    found = compare(model, prior_draws(model, simulations(model), rng), rng)
    figure, (axes,) = new_figure(7.5, 4.4)
    levels = model.outcome.levels
    if levels is None and np.isin(found.outcomes, (0, 1)).all():
        levels = (0, 1)
    if levels:
        _draw_shares(axes, found, short_names(levels), rng)
    else:
        _draw_distributions(axes, found)
    axes.set_xlabel(short_name(model.outcome.name), **TEXT)
    data = "observed" if len(found.measured) == len(found.weights) else "observed, or the limit if censored"
    names = [data, "data sets simulated from the prior"]
    add_legend(figure, [axes.lines[-1], axes.lines[0]], names, loc="outside upper center", ncols=2)
    return figure


def _draw_shares(axes: Axes, found: PredictiveCheck, levels: list[str], rng: np.random.Generator) -> None:
    """A dot for each data set and label. An interval would hide a prior that gives nearly all rows the same label."""
    shares = Bins.of_levels(len(levels)).shares(found.outcomes, found.weights)
    places = np.arange(len(levels)) + rng.uniform(-0.3, 0.3, shares[1:].shape)
    axes.plot(places.ravel(), shares[1:].ravel(), ".", markersize=4, alpha=0.35)
    ends = np.arange(len(levels))[:, None] + [-0.4, 0.4, np.nan]
    axes.plot(ends.ravel(), shares[0].repeat(3), color="k", linewidth=2)
    name_ticks(axes, levels)
    axes.set_ylabel("share of rows")


def _draw_distributions(axes: Axes, found: PredictiveCheck) -> None:
    """Distribution functions need no bins, and a curve's height at the axis's end shows how much lies beyond."""
    simulated = found.outcomes[1:]
    low, high = _set_scale(axes, found.outcomes[0], simulated[:_CURVES])
    scale = axes.xaxis.get_transform()
    start, stop = scale.transform([low, high])
    places = scale.inverted().transform(np.linspace(start, stop, _POINTS))
    cells = (np.searchsorted(places, each) for each in found.outcomes[: 1 + _CURVES])
    curves = np.cumsum([np.bincount(each, found.weights, _POINTS + 1)[:-1] for each in cells], axis=1)
    curves = curves / found.weights.sum()
    axes.plot(places, curves[1:].T, color="C0", linewidth=0.8, alpha=0.45)
    axes.plot(places, curves[0], color="k", linewidth=2)
    axes.set(xlim=(low, high), ylim=(-0.02, 1.02), ylabel="share of rows at or below")
    beyond = np.average(~((low <= simulated) & (simulated <= high)), axis=1, weights=found.weights).mean()
    endless = np.average(~np.isfinite(simulated), axis=1, weights=found.weights).mean()
    if beyond:
        remark = f"{percent(beyond)} of simulated outcomes lie beyond the axis"
        remark += f", and {percent(endless)} are not finite" if endless else ""
        axes.set_title(remark, loc="right", fontsize="small")


def _set_scale(axes: Axes, observed: Array, simulated: Array) -> Array:
    """Choose an axis for the data and the central 90% of the simulations, and return its ends."""
    size = abs(observed).max() or 1
    bounded = np.nan_to_num(simulated, nan=observed[0]).clip(-_FARTHEST * size, _FARTHEST * size)
    ends = np.quantile(bounded, [0.05, 0.95], method="nearest")
    low = min(observed.min(), ends[0])
    high = max(observed.max(), ends[1])
    spread = np.ptp(np.quantile(observed, [0.1, 0.9])) or np.ptp(observed) or size
    if high - low > _LINEAR * spread and observed.min() > 0 and low >= 0 and (low or bounded[bounded > 0].min() < 1):
        axes.set_xscale("log")
        low = max(low, observed.min() / _FARTHEST)
    elif high - low > _LINEAR * spread:
        # The linear part holds data of both signs whole, or their curve would have a false step at zero.
        small = np.quantile(observed[observed > 0], 0.25) if observed.max() > 0 else 1
        usual = 10 * size if observed.min() < 0 else small
        axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(usual)))
        axes.xaxis.get_major_locator().set_params(numticks=11)  # type: ignore[call-arg]
    scale = axes.xaxis.get_transform()
    ends = scale.transform([low, high])
    return scale.inverted().transform(ends + np.array([-0.03, 0.03]) * (np.ptp(ends) or size))
