"""Pictures of total variation against time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_mixing(
    times: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    eps: float,
    mixing_time: tuple[float, float],
    window_start: tuple[float, float],
    band_label: str = "confidence band",
    time_label: str = "steps",
    distance_label: str = "total variation to the target",
    ax: Axes | None = None,
) -> Figure:
    """Plot a total-variation curve, or its band, with the mixing time and the window.

    Parameters
    ----------
    times, lower, upper : array_like, shape (time,)
        The curve is drawn as one line where `lower` equals `upper`.
    eps : float
        The level that defines the mixing time.
    mixing_time, window_start : pair of float
        The ends of the brackets on the first times at which the distance is `eps` and ``1 - eps``.
    band_label, time_label, distance_label : str
        Shown as plain text.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from fastprox._mixing.plot import plot_mixing
    >>> tv = [1, 0.7, 0.2, 0.05]
    >>> figure = plot_mixing(range(4), tv, tv, eps=0.25, mixing_time=(2, 2), window_start=(1, 1))
    """
    times, lower, upper = (np.asarray(values, dtype=float) for values in (times, lower, upper))
    figure, ax = _canvas(ax, time_label, distance_label)
    end = times[-1] if times[-1] > 0 else 1.0
    if np.array_equal(lower, upper):
        ax.plot(times, lower, color="C0", linewidth=2, label="exact")
    else:
        ax.fill_between(times, lower, upper, color="#b4d2e8", linewidth=0, zorder=1.5, label=band_label)
        ax.plot(times, lower, times, upper, color="C0", linewidth=1.2)
    for level in (eps, 1 - eps):
        ax.axhline(level, color="0.6", linewidth=0.8, linestyle=":")

    (low, high), (early, late) = mixing_time, window_start
    if early < end and eps < 0.5:
        length = _span(max(0.0, low - late) if late < math.inf else 0.0, high - early)
        ax.axvspan(early, min(high, end), color="C1", alpha=0.13, linewidth=0, label=f"window: {length}")
    label = f"mixing time at {eps:g}: {_span(low, high)}"
    marker = "o" if low == high else "|"
    ends = [low, high if high < math.inf else 2 * end] if low < math.inf else [math.nan] * 2
    ax.plot(ends, [eps, eps], color="C3", linewidth=2.5, marker=marker, markersize=8, label=label)
    ax.set_xlim(0, end)
    _legend(ax)
    return figure


def plot_cutoff(
    curves: Sequence[tuple[ArrayLike, ArrayLike, ArrayLike]], labels: Sequence[str], *, ax: Axes | None = None
) -> Figure:
    """Plot the total-variation curves of growing problems, on time rescaled by each one's mixing time.

    Parameters
    ----------
    curves : sequence of (times, lower, upper)
        One triple of arrays per problem, with the times already rescaled.
    labels : sequence of str
        One per curve, shown as plain text.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from fastprox._mixing.plot import plot_cutoff
    >>> tv = [1, 0.25, 0.02]
    >>> figure = plot_cutoff([([0, 1, 2], tv, tv)], ["10"])
    """
    from matplotlib import colormaps

    figure, ax = _canvas(ax, "time / mixing time", "total variation")
    colours = colormaps["viridis"](np.linspace(0.85, 0, len(curves)))
    for curve, label, colour in zip(curves, labels, colours, strict=True):
        times, lower, upper = (np.asarray(values, dtype=float) for values in curve)
        ax.plot(times, upper, color=colour, linewidth=2, label=label)
        if not np.array_equal(lower, upper):
            ax.fill_between(times, lower, upper, color=colour, alpha=0.25, linewidth=0)
    ax.axvline(1, color="0.6", linewidth=0.8, linestyle=":")
    ax.set_xlim(0, 2)
    _legend(ax, "size")
    return figure


def _canvas(ax: Axes | None, x_label: str, y_label: str) -> tuple[Figure, Axes]:
    from matplotlib import pyplot

    if ax is None:
        _, ax = pyplot.subplots(figsize=(7, 4), layout="constrained")
    ax.set_xlabel(x_label, parse_math=False, usetex=False)
    ax.set_ylabel(y_label, parse_math=False, usetex=False)
    ax.set_ylim(0, 1.02)
    ax.spines[["top", "right"]].set_visible(False)
    return ax.figure.figure, ax


def _legend(ax: Axes, title: str | None = None) -> None:
    for text in ax.legend(title=title, loc="upper right", edgecolor="none", framealpha=0.9).get_texts():
        text.set(parse_math=False, usetex=False)


def _span(low: float, high: float) -> str:
    first, second = (f"{end:,.0f}" if float(end).is_integer() else f"{end:.4g}" for end in (low, high))
    if high == math.inf:
        return "infinite" if low == math.inf else f"at least {first}"
    return first if low == high else f"{first} to {second}"
