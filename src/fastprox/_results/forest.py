"""A picture of one variable's entries, such as a grouping's levels, sorted and with their intervals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fastprox._diagnostics._series import per_quantity
from fastprox._diagnostics.names import short_name, short_names
from fastprox._diagnostics.summary import interval_ends
from fastprox._results.patterns import suggestions
from fastprox._results.style import TEXT, new_figure
from fastprox._validation.checks import Array
from fastprox._validation.variables import Variable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_NAMED = 100  # this many lines of text fill two screens
_END_LEVELS = 15  # of more levels, this many at each end are named
_LINE = 0.18  # inches for each line of text


def plot_forest(
    draws: Array, names: Sequence[str], variables: Sequence[Variable], name: str, total: bool, probability: float
) -> Figure:
    ends = interval_ends(probability)
    variable = _variable(name, variables)
    values = draws[:, :, variable.places]
    labels = [each[len(name) + 1 : -1] for each in variable.names]
    grouping = ", ".join(axis.name for axis in variable.axes)
    term = name.removesuffix(f"|{grouping}") if variable.is_effect else name
    meaning = ""
    centre = None
    if not isinstance(total, bool | np.bool_):
        raise TypeError(f"total is {total!r:.60}; pass True to add the coefficient to each level's effect, or False.")
    if total:
        if term not in names:
            raise ValueError(f"total is True, but the fit has no coefficient {term!r} to add; leave it out.")
        coefficient = draws[:, :, names.index(term), None]
        values = values + coefficient
        centre = coefficient.mean()
        meaning = f"total: the coefficient {short_name(term)} plus each level's own effect\n"
    elif term != name:
        centre = 0
        meaning = "departure of each level from the population\n"
    found = per_quantity(lambda series: [series.moments[0], *series.quantiles(ends)], values)
    order = np.argsort(found[0], kind="stable")

    count = len(order)
    if count <= _MOST_NAMED:
        figure, panels = new_figure(8, 1.6 + _LINE * max(count, 3))
        _draw_named(panels[0], found[:, order], np.arange(count), [labels[at] for at in order])
        panels[0].set_ylabel(short_name(grouping), **TEXT)
    else:
        figure, panels = new_figure(12, 1.6 + _LINE * 2 * _END_LEVELS, across=2)
        _draw_ranked(panels[0], found[:, order])
        panels[0].set_ylabel(f"rank among the {count:,} levels of {short_name(grouping)}", **TEXT)
        outer = np.append(order[:_END_LEVELS], order[-_END_LEVELS:])
        heights = np.delete(np.arange(len(outer) + 1), _END_LEVELS)
        _draw_named(panels[1], found[:, outer], heights, [labels[at] for at in outer])
        panels[1].set_title(f"The {_END_LEVELS} highest and the {_END_LEVELS} lowest", fontsize="medium")
    figure.suptitle(short_name(name, 70), **TEXT)
    scale = ", on the linear predictor's scale" if meaning else ""
    for axes in panels:
        axes.set_xlabel(f"{meaning}mean and {100 * probability:g}% interval{scale}", fontsize="small", **TEXT)
        if centre is not None:
            axes.axvline(centre, color="0.5", linewidth=0.8, linestyle="--")
    return figure


def _variable(name: str, variables: Sequence[Variable]) -> Variable:
    arrays = {variable.name: variable for variable in variables if variable.axes}
    if not arrays:
        raise ValueError(
            f"name is {name!r:.60}, but this fit has no variable with levels, such as (1 | g) adds to a formula; "
            "use plot() or summary() for single quantities."
        )
    if not isinstance(name, str) or name not in arrays:
        raise ValueError(
            f"name is {name!r:.60}, which is no variable with levels; pass {suggestions(str(name), list(arrays))}."
        )
    return arrays[name]


def _draw_named(axes: Axes, found: Array, heights: NDArray, labels: list[str]) -> None:
    means, lower, upper = found
    axes.hlines(heights, lower, upper, linewidth=1.5)
    axes.plot(means, heights, "o", color="k", markersize=3.5)
    axes.set_yticks(heights, short_names(labels), fontsize="small", **TEXT)
    axes.set_ylim(-0.7, heights[-1] + 0.7)
    axes.grid(axis="y", color="0.93")
    axes.set_axisbelow(True)


def _draw_ranked(axes: Axes, found: Array) -> None:
    means, lower, upper = found
    ranks = np.arange(1, len(means) + 1)
    axes.hlines(ranks, lower, upper, linewidth=np.clip(200 / len(ranks), 0.2, 1), alpha=0.6)
    axes.plot(means, ranks, ".", color="k", markersize=2)
    axes.margins(y=0.01)
