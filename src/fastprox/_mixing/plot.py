"""Pictures of mixing: total variation against time, and the window against size."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastprox._mixing.guarantees import WindowBound
from fastprox._results.style import TEXT, new_figure
from fastprox.theory._crossing import interpolated_time
from fastprox.theory.bracket import Bracket

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.transforms import Bbox

_FAINT: dict[str, Any] = {"color": "0.6", "linewidth": 0.8, "linestyle": ":"}
_TAIL = 0.01  # a picture ends soon after the estimate falls to this
_TICK_ROOM = 0.025  # each character of a tick's label needs this share of the axis
_CLEARANCE = 1.15  # a legend must be clear at this multiple of its size, since a layout may yet shrink the axes
_HEIGHTS = np.linspace(1, 3, 21)  # the vertical range is stretched by each of these in turn until a legend is clear


class Band(NamedTuple):
    """A curve to draw. `quality` says what its ends are worth, and `goal` what the distance is to."""

    times: np.ndarray
    lower: np.ndarray
    estimate: np.ndarray
    upper: np.ndarray
    quality: str
    goal: str
    certified: bool

    @property
    def is_exact(self) -> bool:
        return self.quality == "exact"

    @property
    def dashes(self) -> str:
        """The style of line for its ends."""
        return _dashes(self.certified)

    @property
    def has_upper(self) -> bool:
        return bool(self.upper.min() < 1)


def plot_mixing(
    band: Band, eps: float, mixing_time: Bracket, window: Bracket | None, unit: str, ax: "Axes | None"
) -> "Figure":
    """The curve or its estimate as a line, the band about it, and the mixing time and window at level `eps`."""
    figure, ax = _distance_canvas(ax, unit, [band])
    ax.plot(band.times, band.estimate, color="C0", linewidth=2, label="exact" if band.is_exact else "estimate")
    if band.has_upper and not band.is_exact:
        label = f"lower to upper end ({band.quality})"
        edge = {"linewidth": 0} if band.certified else {"linewidth": 0.8, "linestyle": band.dashes}
        shade = ("C0", 0.22 if band.certified else 0.08)
        ax.fill_between(band.times, band.lower, band.upper, facecolor=shade, edgecolor="C0", label=label, **edge)
    elif not band.is_exact:
        ax.plot(band.times, band.lower, band.dashes, color="C0", linewidth=1, label=f"lower end ({band.quality})")

    time = mixing_time.estimate
    end = _last_time(band, mixing_time)
    assert time is not None
    ax.plot([0, min(time, end)], [eps, eps], **_FAINT)
    if window is not None and window.estimate is not None and time < math.inf:
        # A bar at the level where the window opens, since a shaded span would muddy the band.
        style: dict[str, Any] = {"color": "C1", "linewidth": 2, "marker": "|", "markersize": 9}
        ax.plot([time - window.estimate, time], [1 - eps] * 2, label=f"window: {_words(window)}", **style)
        ax.plot([0, time, time], [1 - eps, 1 - eps, eps], zorder=1, **_FAINT)
    if mixing_time.low < mixing_time.high:
        ax.plot([mixing_time.low, min(mixing_time.high, 2 * end)], [eps, eps], band.dashes, color="C3", linewidth=2)
    separator = " " if band.is_exact else "\n"
    label = f"mixing time at {eps:g}:{separator}{_words(mixing_time)}"
    ax.plot([time], [eps], "o" if band.is_exact else f"o{band.dashes}", color="C3", linewidth=2, label=label)
    ax.set_xlim(0, end)
    _legend(ax)
    return figure


def plot_cutoff(
    bands: Sequence[Band], sizes: Sequence[float], mixing_times: Sequence[Bracket], eps: float, ax: "Axes | None"
) -> "Figure":
    """Each curve on time divided by its mixing time. Shaded bands would merge, so bars mark them at two levels."""
    from matplotlib import colormaps

    simulated = any(not band.is_exact for band in bands)
    figure, ax = _distance_canvas(ax, f"time / {'estimated ' * simulated}mixing time", bands)
    colours = colormaps["viridis"](np.linspace(0.85, 0, len(bands)))[np.argsort(np.argsort(sizes))]
    bar: dict[str, Any] = {"linewidth": 1.2, "marker": "|", "markersize": 5}
    for index, (band, size, found, colour) in enumerate(zip(bands, sizes, mixing_times, colours, strict=True)):
        time = found.estimate or math.inf
        if time == math.inf:
            ax.plot([], [], color=colour, linewidth=2, label=f"{_number(size)} (not drawn: mixing time {found.ends})")
            continue
        label = _number(size) if band.is_exact else f"{_number(size)} (estimate)"
        ax.plot(band.times / time, band.estimate, color=colour, linewidth=2, label=label)
        if not band.is_exact:
            # Each size has its own heights, so that no two bars overlap.
            offset = min(0.03, 0.2 / len(bands)) * (index - (len(bands) - 1) / 2)
            for level in (eps + offset, 0.5 + offset, 1 - eps + offset):
                ends = [min(interpolated_time(band.times, end, level) / time, 10) for end in (band.lower, band.upper)]
                ax.plot(ends, [level] * 2, color=colour, linestyle=band.dashes, **bar)
    _name_ends(ax, bands, "\n", bar)
    ax.plot([1, 1], [0, eps], **_FAINT)
    ax.set_xlim(0, 2)
    _legend(ax, "size")
    return figure


def plot_windows(
    bands: Sequence[Band],
    sizes: Sequence[float],
    mixing_times: Sequence[Bracket],
    windows: Sequence[Bracket],
    theory: Sequence[WindowBound],
    eps: float,
    unit: str,
    ax: "Axes | None",
) -> "Figure":
    """The theory's window, the mixing time and the measured window against size, with bars for their brackets."""
    figure, ax = _canvas(ax, "size", f"{unit} to {goal_of(bands)}")
    order = np.argsort(sizes)
    places = np.array(sizes, dtype=float)[order]
    heights: list[float] = []

    def draw(name: str, values: Sequence[float | None], **style: Any) -> None:
        points = np.array(values, dtype=float)[order]
        if np.isinf(points).any():
            lacking = ", ".join(map(_number, places[np.isinf(points)]))
            name += ": none" if np.isinf(points).all() else f" (none at {lacking})"
        heights.extend(points)
        ax.plot(places, points, label=name, **style)

    # Estimates of the bound are a line of their own, so that none can be taken for a bound.
    is_estimate = [not each.certified and each.value < math.inf for each in theory]
    for estimated in sorted(set(is_estimate)):
        values = [each.value if kind == estimated else None for each, kind in zip(theory, is_estimate, strict=True)]
        name = "window bound, estimated" if estimated else "window bound"
        face = "white" if estimated else "C3"
        draw(name, values, color="C3", linestyle=_dashes(not estimated), marker="v", markerfacecolor=face)
    suffix = "" if all(band.is_exact for band in bands) else " (estimate)"
    series = [("mixing time", mixing_times, "C0", "s"), ("window", windows, "C1", "o")]
    for name, brackets, colour, marker in series:
        draw(name + suffix, [bracket.estimate for bracket in brackets], color=colour, marker=marker, markersize=5)
        heights.extend(end for bracket in brackets for end in bracket)

    top = _scale_windows(ax, places, np.array(heights))
    bar: dict[str, Any] = {"linewidth": 1.2, "marker": "_", "markersize": 7}
    for _, brackets, colour, _ in series:
        for size, (low, high), band in zip(sizes, brackets, bands, strict=True):
            if low < high:
                # With no upper end, the bar stops at the top of the data and points up.
                caps = [True, high < math.inf]
                ax.plot([size] * 2, [low, min(high, top)], color=colour, linestyle=band.dashes, markevery=caps, **bar)
                if high == math.inf:
                    ax.plot([size], [top], "^", color=colour, markersize=4)
    _name_ends(ax, bands, " ", bar)
    _legend(ax, f"\N{GREEK SMALL LETTER EPSILON} = {eps:g}")
    return figure


def _scale_windows(ax: "Axes", sizes: np.ndarray, heights: np.ndarray) -> float:
    """Set axes that are logarithmic as far as the values allow, and return a height just above those values."""
    if (sizes > 0).all():
        ax.set_xscale("log")
    labels = [_number(size) for size in sizes]
    places = ax.xaxis.get_transform().transform(sizes)
    if (np.diff(places) >= _TICK_ROOM * max(map(len, labels), default=0) * (places[-1:] - places[:1])).all():
        ax.set_xticks(sizes, labels)
        ax.set_xticks([], minor=True)
    positive = heights[(heights > 0) & (heights < math.inf)]
    least = positive.min() / 1.5 if positive.size else 1.0
    most = positive.max() * 1.5 if positive.size else 10.0
    if (heights == 0).any():
        ax.set_yscale("symlog", linthresh=10 ** math.floor(math.log10(1.5 * least)), linscale=0.3)
    else:
        ax.set_yscale("log")
    ax.set_ylim(0 if (heights == 0).any() else least, 1.2 * most)
    return most


def _name_ends(ax: "Axes", bands: Sequence[Band], separator: str, style: dict[str, Any]) -> None:
    """Give each kind of bar an entry in the legend."""
    for quality, dashes in sorted({(band.quality, band.dashes) for band in bands if not band.is_exact}):
        ax.plot([], [], color="0.4", linestyle=dashes, label=f"lower to upper end{separator}({quality})", **style)


def _dashes(certified: bool) -> str:
    return "-" if certified else "--"


def goal_of(bands: Sequence[Band]) -> str:
    return " or ".join(dict.fromkeys(band.goal for band in bands)) or "the target"


def _last_time(band: Band, mixing_time: Bracket) -> float:
    """The last pairs meet long after anything else has happened, so the picture need not wait for them."""
    end = float(band.times[-1])
    if not band.is_exact and band.estimate[-1] <= _TAIL:
        faded = band.times[min(np.flatnonzero(band.estimate > _TAIL).max(initial=0) + 1, len(band.times) - 1)]
        end = min(end, 1.2 * max(faded, mixing_time.high))
    return end or 1.0


def _canvas(ax: "Axes | None", x_label: str, y_label: str) -> "tuple[Figure, Axes]":
    if ax is None:
        _, (ax,) = new_figure(7, 4)
    ax.set_xlabel(x_label, **TEXT)
    ax.set_ylabel(y_label, **TEXT)
    ax.spines[["top", "right"]].set_visible(False)
    return ax.figure.figure, ax


def _distance_canvas(ax: "Axes | None", x_label: str, bands: Sequence[Band]) -> "tuple[Figure, Axes]":
    figure, ax = _canvas(ax, x_label, f"total variation to {goal_of(bands)}")
    ax.set_ylim(0, 1.02)
    ax.set_yticks(np.linspace(0, 1, 6))  # no distance is above 1, though a legend may need room there
    ax.spines["left"].set_bounds(0, 1)
    return figure, ax


def _legend(ax: "Axes", title: str | None = None) -> None:
    """Put a legend in a place inside the axes that nothing is drawn in, or else make room at their top."""
    if not ax.get_legend_handles_labels()[0]:
        return
    legend = ax.legend(title=title, frameon=False, fontsize="small", title_fontsize="small")
    for text in (*legend.get_texts(), legend.get_title()):
        text.set(**TEXT)
    if layout := ax.figure.figure.get_layout_engine():  # what is clear depends on the size of the axes
        layout.execute(ax.figure.figure)
    bottom, top = ax.get_ylim()
    scale = ax.yaxis.get_transform()
    low, high = scale.transform(np.array([bottom, top]))
    for raised in scale.inverted().transform(low + (high - low) * _HEIGHTS):
        ax.set_ylim(bottom, raised)
        for place in ("upper right", "lower left", "upper left"):
            legend.set_loc(place)
            if _is_clear(ax, legend.get_window_extent().expanded(_CLEARANCE, _CLEARANCE)):
                return


def _is_clear(ax: "Axes", box: "Bbox") -> bool:
    lines = [line.get_transform().transform_path(line.get_path()) for line in ax.lines]
    areas = [each.get_transform().transform_path(path) for each in ax.collections for path in each.get_paths()]
    is_crossed = any(path.intersects_bbox(box, filled=False) or box.count_contains(path.vertices) for path in lines)
    return not is_crossed and not any(path.intersects_bbox(box) for path in areas)


def _number(value: float) -> str:
    return f"{value:,.0f}" if float(value).is_integer() or abs(value) >= 1000 else f"{value:.4g}"


def _words(bracket: Bracket) -> str:
    low, high = bracket
    mark = "" if bracket.certified else "~"
    if low == high:
        return "infinite" if low == math.inf else mark + _number(low)
    ends = f"{mark}{_number(low)} or more" if high == math.inf else f"{mark}{_number(low)} to {mark}{_number(high)}"
    return ends if bracket.estimate in (None, math.inf) else f"{ends}, estimate {_number(bracket.estimate or 0)}"
