"""A picture of a posterior: the density of each coordinate beside its traces."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastprox._diagnostics.names import short_names
from fastprox._results.patterns import matches
from fastprox._results.style import TEXT, new_figure
from fastprox._validation.checks import Array
from fastprox._validation.variables import Variable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_DEFAULT_ROWS = 8
_LEAST_LEADING = 4  # the first coordinates keep this many rows, however many others are featured
_MOST_ROWS = 60
_TRACES = 4  # more lines than this would hide one another
_TRACE_POINTS = 2000  # this is more than a panel has pixels across


def plot_posterior(
    draws: Array,
    names: Sequence[str],
    *,
    coordinates: Iterable[int | str] | int | str | None = None,
    variables: Sequence[Variable] = (),
    featured: Sequence[int] = (),
) -> Figure:
    """Plot each coordinate's density and traces.

    The density is a histogram of all chains, so that bounds and kinks stay sharp. The traces are
    those of the first four chains, over the band that holds 90% of all chains when there are many.
    """
    rows = _default_rows(len(names), featured) if coordinates is None else _rows(coordinates, names, variables)
    titles = short_names(names[row] for row in rows)
    figure, panels = new_figure(9, 0.8 + 1.35 * len(rows), len(rows), 2, width_ratios=(2, 3))
    for row, title, left, right in zip(rows, titles, panels[::2], panels[1::2], strict=True):
        values = np.where(np.isfinite(draws[:, :, row]), draws[:, :, row], np.nan)
        left.set_title(title, loc="left", fontsize="medium", **TEXT)
        _draw_density(left, values)
        _draw_traces(right, values)
    panels[-1].set_xlabel("draw" if draws.shape[1] > 1 else "chain")
    if coordinates is None and len(rows) < len(names):
        which = f"The first {len(rows)}" if rows[-1] < len(rows) else len(rows)
        figure.suptitle(f"{which} of {len(names):,} coordinates; choose others with coordinates=", fontsize="medium")
    return figure


def _default_rows(dim: int, featured: Sequence[int]) -> list[int]:
    leading = range(min(dim, _DEFAULT_ROWS))
    wanted = list(dict.fromkeys([*leading[:_LEAST_LEADING], *featured]))[:_MOST_ROWS]
    further = [row for row in leading if row not in wanted]
    return sorted([*wanted, *further][: max(len(wanted), _DEFAULT_ROWS)])


def _rows(coordinates: Any, names: Sequence[str], variables: Sequence[Variable]) -> list[int]:
    many = isinstance(coordinates, Iterable) and not isinstance(coordinates, str)
    rows = []
    for wanted in coordinates if many else [coordinates]:
        if isinstance(wanted, str):
            rows += matches("coordinates", str(wanted), names, variables)
        elif (
            isinstance(wanted, int | np.integer) and not isinstance(wanted, bool) and -len(names) <= wanted < len(names)
        ):
            rows.append(int(wanted) % len(names))
        else:
            raise ValueError(
                f"coordinates holds {wanted!r}; pass positions from 0 to {len(names) - 1}, "
                f"or names such as {names[0]!r}."
            )
    if not 1 <= len(rows) <= _MOST_ROWS:
        raise ValueError(f"coordinates selects {len(rows):,} quantities; pass from 1 to {_MOST_ROWS} for one figure.")
    return list(dict.fromkeys(rows))


def _draw_density(axes: Axes, values: Array) -> None:
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    axes.locator_params(axis="x", nbins=4)
    axes.ticklabel_format(axis="x", useOffset=False)
    finite = values[~np.isnan(values)]
    if finite.size < values.size:
        axes.set_title(f"{values.size - finite.size:,} not finite", loc="right", fontsize="small", color="C3")
    if finite.size == 0:
        return
    bins = int(np.clip(np.sqrt(finite.size) / 2, 5, 60))
    edges = np.unique(np.linspace(finite.min(), finite.max(), bins + 1))
    if len(edges) == 1:
        axes.axvline(edges[0])
    else:
        axes.stairs(np.histogram(finite, edges, density=True)[0], edges, fill=True, alpha=0.7)


def _draw_traces(axes: Axes, values: Array) -> None:
    axes.locator_params(axis="x", integer=True)
    axes.ticklabel_format(axis="y", useOffset=False)
    chains, length = values.shape
    if length == 1:
        axes.plot(values[:, 0], ".", markersize=3)
        return
    shown = np.arange(0, length, -(-length // _TRACE_POINTS))
    if chains >= 20:
        axes.fill_between(shown, *np.quantile(values[:, shown], [0.05, 0.95], axis=0), color="0.87", linewidth=0)
    axes.plot(shown, values[:_TRACES, shown].T, linewidth=0.6, alpha=0.8)
    axes.margins(x=0)
