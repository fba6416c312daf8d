"""A picture of the average outcome as one column is set to each of its values."""

from __future__ import annotations

import math
import textwrap
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastprox._diagnostics.names import columns, short_name, short_names
from fastprox._diagnostics.summary import interval_ends
from fastprox._results.style import TEXT, add_legend, name_ticks, new_figure
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.regression.contrasts import checked_values
from fastprox.regression.formula.levels import factorize
from fastprox.regression.formula.table import DATES, Table, check_kind, kind_of
from fastprox.regression.plots.bins import is_whole
from fastprox.regression.scenarios import Scenarios, fewer_draws

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_POINTS = 25  # along a curve; a model with smooths gets twice as many
_MOST_LEVELS = 100  # each costs a pass over the rows
_MOST_SERIES = 10  # in one panel, as Matplotlib has this many colours
_MOST_PANELS = 60
# By default only so many draws are used that this many predictions are made, which takes a fraction of a second.
_PREDICTIONS = 2**26
_FEWEST_DRAWS = 400  # they put the ends of a 95% interval within about 0.13 sd
_TICK = 0.2  # inches across for each level
_NAME_WIDTH = 28  # in a legend, or above one of several panels


class Split(NamedTuple):
    """What tells series or panels apart: the levels of `by`, or those of the outcome."""

    title: str
    names: list[str]


def plot_effects(
    scenarios: Scenarios,
    fitted: Table | None,
    name: str,
    values: Any,
    by: Any,
    weights: Any,
    probability: float,
    draws: int | None,
) -> Figure:
    """`fitted` is the fitted table, if the fit has it. It gives the column's range where the rows have none."""
    ends = interval_ends(probability)
    places, is_curve = _places(scenarios, fitted, name, values)
    sums, labels = scenarios.averaging(by, weights)
    if any(label.name == name for label in labels):
        raise ValueError(f"by has {name!r}, which is the column that is set in every row; pass other columns.")
    parts = zip(*([str(label.levels[code]) for code in label.codes] for label in labels), strict=True)
    subsets = Split(", ".join(str(label.name) for label in labels), list(map(", ".join, parts)) or [""])
    outcome = scenarios.specification.outcome
    has_levels = scenarios.specification.layout.family.has_levels
    chances = Split(outcome.name, list(map(str, outcome.levels or ())) if has_levels else [""])
    by_is_series = _by_is_series(len(subsets.names), len(chances.names))

    if draws is None:
        draws = max(_PREDICTIONS // (scenarios.table.rows * len(places) * len(chances.names)), _FEWEST_DRAWS)
    means = replace(scenarios, draws=fewer_draws(scenarios.draws, draws)).at_values(name, places, sums)
    means = means.reshape(-1, len(places), len(subsets.names), len(chances.names))
    with np.errstate(invalid="ignore"):
        found = np.stack([means.mean(axis=0), *np.quantile(means, ends, axis=0)])
    if by_is_series:
        figure = _draw(found.transpose(3, 2, 0, 1), chances, subsets, places, is_curve)
    else:
        figure = _draw(found.transpose(2, 3, 0, 1), subsets, chances, places, is_curve)
    is_single = len(figure.axes) == 1
    (figure.axes[0].set_xlabel if is_single else figure.supxlabel)(short_name(name), fontsize="medium", **TEXT)
    (figure.axes[0].set_ylabel if is_single else figure.supylabel)(_meaning(scenarios), fontsize="medium", **TEXT)
    figure.suptitle(textwrap.fill(_caption(scenarios, bool(labels), probability), 90), fontsize="small", **TEXT)
    return figure


def _places(scenarios: Scenarios, fitted: Table | None, name: str, values: Any) -> tuple[Any, bool]:
    """The values that the column is set to, and whether they lie along a curve."""
    column = scenarios.column(name)
    is_number = column.spread is not None
    if values is not None:
        given = checked_values(scenarios, name, values)
        return (np.sort(checks.vector("values", given, len(given))), True) if is_number else (given, False)
    levels = column.levels
    if levels is None:
        tables = [table for table in (scenarios.table, fitted) if table is not None and name in table]
        own = next((table[name] for table in tables if len(factorize(table[name])[1]) > 1), None)
        if own is None:
            raise ValueError(
                f"new_data has no range of {name!r}, and a loaded fit does not know the fitted one; pass the values to "
                "plot as values=."
            )
        count = _POINTS * (2 if scenarios.specification.sides.smooths else 1)
        if is_number:
            check_kind(name, own, "numbers")
            checks.finite(name, np.asarray(own, float))
            return _grid(np.asarray(own), count), True
        levels = factorize(own)[1]
        if kind_of(own) in DATES:
            return [levels[at] for at in np.unique(np.linspace(0, len(levels) - 1, 2 * count).astype(int))], True
    if len(levels) > _MOST_LEVELS:
        raise ValueError(
            f"{name!r} has {len(levels):,} levels, and at most {_MOST_LEVELS} are plotted; choose some with values=, "
            "or for a grouping use plot_forest."
        )
    return levels, False


def _grid(x: Array, count: int) -> Array:
    """Even steps, and the deciles for where rows crowd. Whole numbers stay whole, since they may be codes."""
    even = np.linspace(x.min(), x.max(), count)
    deciles = np.quantile(x, np.linspace(0, 1, 11), method="nearest")
    return np.union1d(even.round().astype(x.dtype) if is_whole(x) else even, deciles)


def _by_is_series(subsets: int, chances: int) -> bool:
    """Whether the levels of `by` share a panel, or those of the outcome do."""
    fits_by = subsets <= _MOST_SERIES and chances <= _MOST_PANELS
    fits_chances = chances <= _MOST_SERIES and subsets <= _MOST_PANELS
    if not fits_by and not fits_chances:
        found = f"by has {subsets:,} levels" + (f", and the outcome {chances:,}" if chances > 1 else "")
        raise ValueError(
            f"{found}, but a figure holds at most {_MOST_PANELS} panels of {_MOST_SERIES} curves; pass a column with "
            "fewer levels as by, or new_data with fewer of them, or take the numbers from predict."
        )
    return fits_by and (subsets > 1 or not fits_chances)


def _draw(found: Array, panels: Split, series: Split, places: Any, is_curve: bool) -> Figure:
    """`found` is (panels, series, 3, places): the means, and the ends of their intervals."""
    count = len(found)
    across = count if count <= 3 else math.ceil(count**0.5)
    rows = -(-count // across)
    width = np.clip(across * max(2.6, 0 if is_curve else _TICK * len(places)), 6.5, 30)
    names = short_names(series.names, _NAME_WIDTH)
    title = short_name(series.title, _NAME_WIDTH)
    has_legend = names != [""]
    legend = has_legend * (0.8 + 0.09 * max(map(columns, [title, *names])))
    figure, grid = new_figure(width + legend, max(4.2, 2 * rows + 0.8), rows, across, sharey=True)
    for axes in grid[count:]:
        axes.remove()
    titles = short_names((f"{panels.title}={each}" for each in panels.names), _NAME_WIDTH)
    for at, (axes, own) in enumerate(zip(grid, found, strict=False)):
        handles = _draw_curves(axes, own, places) if is_curve else _draw_points(axes, own)
        if not is_curve and at >= (rows - 1) * across:
            name_ticks(axes, short_names(places, _NAME_WIDTH), int(width / across / _TICK) + 1, at == count - 1)
        elif not is_curve:
            axes.set_xticks([])
        if count > 1:
            axes.set_title(titles[at], fontsize="small", **TEXT)
    if has_legend:
        add_legend(figure, handles, names, title=title, loc="outside right center")
    return figure


def _draw_curves(axes: Axes, found: Array, places: Any) -> list[Any]:
    for at, (means, lower, upper) in enumerate(found):
        axes.plot(places, means, color=f"C{at}")
        axes.fill_between(places, lower, upper, color=f"C{at}", alpha=min(0.2, 0.6 / len(found)), linewidth=0)
    axes.margins(x=0)
    if not isinstance(places, np.ndarray):  # dates are long
        axes.tick_params(axis="x", labelrotation=30)
    elif is_whole(places):
        axes.locator_params(axis="x", integer=True)
    return list(axes.lines)


def _draw_points(axes: Axes, found: Array) -> list[Any]:
    levels = found.shape[-1]
    for at, (means, lower, upper) in enumerate(found):
        places = np.arange(levels) + 0.6 * ((at + 0.5) / len(found) - 0.5)
        axes.plot(places, means, "o", color=f"C{at}", markersize=5)
        axes.vlines(places, lower, upper, colors=f"C{at}")
    axes.set_xlim(-0.5, levels - 0.5)
    return list(axes.lines)


def _meaning(scenarios: Scenarios) -> str:
    family = scenarios.specification.layout.family
    name, levels = scenarios.specification.outcome
    if family.has_levels:
        return f"chance of each level of {short_name(name, _NAME_WIDTH)}"
    if levels:
        return f"chance of {short_name(f'{name}={levels[1]}', _NAME_WIDTH)}"
    if "trials" in family.options:
        return f"chance of a success in {short_name(name, _NAME_WIDTH)}"
    return f"mean {short_name(name, _NAME_WIDTH)}"


def _caption(scenarios: Scenarios, has_by: bool, probability: float) -> str:
    groups = scenarios.groups
    effects = ""
    if scenarios.specification.sides.groups:
        if groups is None:
            effects = ", with their own groups' effects"
        elif groups == "average":
            effects = " and the population of groups"
        else:
            effects = f", with the effects of {', '.join(short_names(groups)) or 'no group'}"
    rows = "each level's rows" if has_by else "the rows"
    doubts = "".join(f" {note}" for note in scenarios.notes if not note.startswith("Success"))
    return f"Averaged over {rows}{effects}. Means and {100 * probability:g}% intervals.{doubts}"
