"""Pictures of total variation against time."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastprox.theory._crossing import interpolated_time
from fastprox.theory.bracket import Bracket

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FAINT: dict[str, Any] = {"color": "0.6", "linewidth": 0.8, "linestyle": ":"}
_TAIL = 0.01  # a picture ends soon after the estimate falls to this


class Band(NamedTuple):
    """A curve to draw. `quality` says what its ends are worth."""

    times: np.ndarray
    lower: np.ndarray
    estimate: np.ndarray
    upper: np.ndarray
    quality: str

    @property
    def is_exact(self) -> bool:
        return self.quality == "exact"

    @property
    def has_upper(self) -> bool:
        return bool(self.upper.min() < 1)


def plot_mixing(
    band: Band, eps: float, mixing_time: Bracket, window: Bracket | None, unit: str, goal: str, ax: "Axes | None"
) -> "Figure":
    """The curve or its estimate as a line, the band about it, and the mixing time and window at level `eps`."""
    figure, ax = _canvas(ax, unit, f"total variation to {goal}")
    ax.plot(band.times, band.estimate, color="C0", linewidth=2, label="exact" if band.is_exact else "estimate")
    if band.has_upper and not band.is_exact:
        label = f"lower to upper end ({band.quality})"
        ax.fill_between(band.times, band.lower, band.upper, color="C0", alpha=0.22, linewidth=0, label=label)
    elif not band.is_exact:
        ax.plot(band.times, band.lower, "--", color="C0", linewidth=1, label=f"lower end ({band.quality})")
    for level in (eps, 1 - eps):
        ax.axhline(level, **_FAINT)

    time = mixing_time.estimate
    end = _last_time(band, mixing_time)
    assert time is not None
    if window is not None and window.estimate is not None and time < math.inf:
        # A bar at the level where the window opens, since a shaded span would muddy the band.
        style: dict[str, Any] = {"color": "C1", "linewidth": 2, "marker": "|", "markersize": 9}
        ax.plot([time - window.estimate, time], [1 - eps] * 2, label=f"window: {_words(window)}", **style)
        ax.plot([time, time], [eps, 1 - eps], **_FAINT)
    if mixing_time.low < mixing_time.high:
        ax.plot([mixing_time.low, min(mixing_time.high, 2 * end)], [eps, eps], color="C3", linewidth=2)
    label = f"mixing time at {eps:g}: {_words(mixing_time)}"
    ax.plot([time], [eps], "o" if band.is_exact else "o-", color="C3", linewidth=2, label=label)
    ax.set_xlim(0, end)
    _legend(ax, "lower left" if time > 0.55 * end and band.estimate[len(band.times) // 3] > 0.9 else "best")
    return figure


def plot_cutoff(
    bands: Sequence[Band], sizes: Sequence[float], mixing_times: Sequence[Bracket], eps: float, ax: "Axes | None"
) -> "Figure":
    """Each curve on time divided by its mixing time. Shaded bands would merge, so bars mark them at two levels."""
    from matplotlib import colormaps

    simulated = sorted({band.quality for band in bands if not band.is_exact})
    figure, ax = _canvas(ax, f"time / {'estimated ' * bool(simulated)}mixing time", "total variation")
    colours = colormaps["viridis"](np.linspace(0.85, 0, len(bands)))
    for index, (band, size, found, colour) in enumerate(zip(bands, sizes, mixing_times, colours, strict=True)):
        time = found.estimate or math.inf
        if time == math.inf:
            ax.plot([], [], color=colour, linewidth=2, label=f"{size:,} (not drawn: mixing time {found.ends})")
            continue
        label = f"{size:,}" if band.is_exact or not simulated else f"{size:,} (estimate)"
        ax.plot(band.times / time, band.estimate, color=colour, linewidth=2, label=label)
        if not band.is_exact:
            # Each size has its own heights, so that no two bars overlap.
            offset = min(0.03, 0.2 / len(bands)) * (index - (len(bands) - 1) / 2)
            for level in (eps + offset, 0.5 + offset, 1 - eps + offset):
                ends = [min(interpolated_time(band.times, end, level) / time, 10) for end in (band.lower, band.upper)]
                ax.plot(ends, [level] * 2, color=colour, linewidth=1.2, marker="|", markersize=5)
    if simulated:
        label = f"lower to upper end\n({' or '.join(simulated)})"
        ax.plot([], [], color="0.4", linewidth=1.2, marker="|", markersize=5, label=label)
    ax.axvline(1, **_FAINT)
    ax.set_xlim(0, 2)
    _legend(ax, "upper right", "size")
    return figure


def _last_time(band: Band, mixing_time: Bracket) -> float:
    """The last pairs meet long after anything else has happened, so the picture need not wait for them."""
    end = float(band.times[-1])
    if not band.is_exact and band.estimate[-1] <= _TAIL:
        faded = band.times[min(np.flatnonzero(band.estimate > _TAIL).max(initial=0) + 1, len(band.times) - 1)]
        end = min(end, 1.2 * max(faded, mixing_time.high))
    return end or 1.0


def _canvas(ax: "Axes | None", x_label: str, y_label: str) -> "tuple[Figure, Axes]":
    from matplotlib import pyplot

    if ax is None:
        _, ax = pyplot.subplots(figsize=(7, 4), layout="constrained")
    ax.set_xlabel(x_label, parse_math=False, usetex=False)
    ax.set_ylabel(y_label, parse_math=False, usetex=False)
    ax.set_ylim(0, 1.02)
    ax.spines[["top", "right"]].set_visible(False)
    return ax.figure.figure, ax


def _legend(ax: "Axes", place: Any, title: str | None = None) -> None:
    if ax.get_legend_handles_labels()[0]:
        for text in ax.legend(title=title, loc=place, edgecolor="none", framealpha=0.9, fontsize="small").get_texts():
            text.set(parse_math=False, usetex=False)


def _words(bracket: Bracket) -> str:
    def number(value: float) -> str:
        return f"{value:,.0f}" if float(value).is_integer() else f"{value:.4g}"

    low, high = bracket
    if low == high:
        return "infinite" if low == math.inf else number(low)
    ends = f"at least {number(low)}" if high == math.inf else f"{number(low)} to {number(high)}"
    return ends if bracket.estimate in (None, math.inf) else f"{ends}, estimate {number(bracket.estimate or 0)}"
