"""Functions of a series along an axis: sorting, interpolation, filters, differences and integrals."""

from typing import Any

import numpy as np

from fastprox._tracing.array import Traced, depends_on_input, handles, plain, traced
from fastprox._tracing.errors import refuse
from fastprox._tracing.reductions import recurrence


@handles("numpy", "sort")
def sort(a: Any, axis: int | None = -1, **hints: Any) -> Any:
    """Batcher's network of odd-even merges, whose comparisons do not depend on the values."""
    if axis is None:
        return sort(traced(a).ravel())
    rows = traced(a).swapaxes(0, axis).copy()
    for level in range((len(rows) - 1).bit_length()):
        run = 1 << level
        for gap in run >> np.arange(level + 1):
            low = np.arange(gap % run, len(rows) - gap)
            low = low[((low - gap % run) // gap % 2 == 0) & (low // (2 * run) == (low + gap) // (2 * run))]
            first = rows[low]
            second = rows[low + gap]
            is_swapped = (second < first) | np.isnan(first)
            rows[low] = np.where(is_swapped, second, first)
            rows[low + gap] = np.where(is_swapped, first, second)
    return rows.swapaxes(0, axis)


@handles("numpy", "quantile")
def _quantile(a: Any, q: Any, axis: int | None = None) -> Any:
    rows = sort(a, None) if axis is None else np.moveaxis(sort(a, axis), axis, 0)
    places = np.asarray(plain(q)) * (len(rows) - 1)
    below = rows[np.floor(places).astype(int)]
    above = rows[np.ceil(places).astype(int)]
    between = below + (above - below) * np.reshape(places % 1, np.shape(places) + (1,) * (rows.ndim - 1))
    return np.where(np.isnan(rows[-1]), np.nan, between)


handles("numpy", "percentile")(lambda a, q, axis=None: _quantile(a, np.divide(q, 100), axis))
handles("numpy", "median")(lambda a, axis=None: _quantile(a, 0.5, axis))


@handles("numpy", "interp")
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Traced:
    """Where the piece that holds a point depends on the input, every piece adds its own share of the rise."""
    x, xp, fp = traced(x), traced(xp), traced(fp)
    if depends_on_input([x, xp]):
        shares = np.clip((x[..., None] - xp[:-1]) / np.diff(xp), 0, 1)
        values = fp[0] + np.sum(shares * np.diff(fp), -1)
    else:
        places = np.interp(plain(x), plain(xp), np.arange(len(xp)))
        below = np.nan_to_num(places).astype(int)
        values = fp[below] + (fp[np.minimum(below + 1, len(xp) - 1)] - fp[below]) * (places - below)
    values = values if left is None else np.where(x < xp[0], left, values)
    return values if right is None else np.where(x > xp[-1], right, values)


@handles("scipy.signal", "lfilter")
def _lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    a = traced(a).ravel()
    b = traced(b).ravel() / a[0]
    a = a / a[0]
    rows = traced(x).swapaxes(0, axis)
    count = len(rows)
    order = max(len(a), len(b)) - 1

    def convolved(weights: Traced, series: Traced) -> Any:
        """It has `order` more rows than the series."""
        others = [(0, 0)] * (series.ndim - 1)
        return sum(weight * np.pad(series, [(lag, order - lag), *others]) for lag, weight in enumerate(weights))

    inputs = convolved(b, rows)
    if zi is not None:
        inputs[:order] += traced(zi).swapaxes(0, axis)
    y = inputs[:count].copy()
    if len(a) == 2:
        y = recurrence(y, 0, lambda terms, is_first: (np.where(is_first, 0.0, -a[1]), terms))
    for at in range(1, count if len(a) > 2 else 0):
        y[at] -= sum(a[lag] * y[at - lag] for lag in range(1, min(at + 1, len(a))))
    if zi is None:
        return y.swapaxes(0, axis)
    return y.swapaxes(0, axis), (inputs - convolved(a, y))[count:].swapaxes(0, axis)


@handles("numpy", "diff")
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Traced:
    rows: Any = traced(a).swapaxes(0, axis)

    def end(value: Any) -> list[Any]:
        if value is None:
            return []
        value = traced(value)
        return [value.swapaxes(0, axis) if value.ndim else np.broadcast_to(value, (1, *rows.shape[1:]))]

    rows = np.concatenate([*end(prepend), rows, *end(append)])
    for _ in range(n):
        rows = rows[1:] != rows[:-1] if rows.is_bool else rows[1:] - rows[:-1]
    return rows.swapaxes(0, axis)


@handles("numpy", "gradient")
def _gradient(f: Any, *spacings: Any, axis: Any = None) -> Any:
    if any(np.ndim(spacing) for spacing in spacings):
        refuse("np.gradient has a trace only for even spacing. Use np.diff.")
    axes = range(np.ndim(f)) if axis is None else np.atleast_1d(axis)
    slopes = []
    for at, spacing in zip(axes, spacings if len(spacings) > 1 else (spacings or (1,)) * len(axes), strict=True):
        rows = traced(f).swapaxes(0, at)
        rises = [rows[1:2] - rows[:1], (rows[2:] - rows[:-2]) / 2, rows[-1:] - rows[-2:-1]]
        slopes.append(np.concatenate(rises).swapaxes(0, at) / spacing)
    return tuple(slopes) if len(slopes) > 1 else slopes[0]


def _trapezoids(y: Any, x: Any, dx: Any, axis: int) -> Traced:
    """Their areas, along the last axis."""
    rows: Any = traced(y)
    rows = np.moveaxis(rows, axis, -1)
    if x is not None:
        dx = _diff(x if np.ndim(x) == 1 else np.moveaxis(x, axis, -1))
    return (rows[..., 1:] + rows[..., :-1]) * dx / 2


@handles("numpy", "trapezoid")
@handles("scipy.integrate", "trapezoid")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Traced:
    return _trapezoids(y, x, dx, axis).sum(-1)


@handles("scipy.integrate", "cumulative_trapezoid")
def _cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Traced:
    areas = _trapezoids(y, x, dx, axis).cumsum(-1)
    return np.moveaxis(areas if initial is None else np.insert(areas, 0, initial, -1), -1, axis)
