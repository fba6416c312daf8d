"""How the average outcome changes with one column: between its levels, or by its derivative."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastprox._numerics.operators import operator_of
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.regression.estimates import Estimates, Label
from fastprox.regression.formula.table import check_kind
from fastprox.regression.model import Curve, Data, Index
from fastprox.regression.prediction import all_predictors
from fastprox.regression.scenarios import Scenarios, fewer_draws

Sides = tuple[Data, Data, Array]  # the rows a step below and a step above, and the distances between them

# Each comparison of a later level with the first, and how it is written.
_COMPARISONS: dict[str, tuple[Callable[[Array, Array], Array], str]] = {
    "difference": (np.subtract, "{} - {}"),
    "ratio": (np.divide, "{} / {}"),
    "odds_ratio": (lambda later, first: later * (1 - first) / (first * (1 - later)), "odds of {} / {}"),
}
# A row's first step is this share of the column's sd. It is cut until the next cut moves the slope of each term by
# under _SETTLED of itself, or until that slope has fallen to _VANISHED of its first value, as a cube's does at zero.
_STEP = 1e-4
_CUT = 8
_MOST_CUTS = 14
_SETTLED = 1e-5
_VANISHED = 1e-3
_FINEST = 1e-10  # a step is at least this share of its own value, so that rounding does not hide a jump
_ROUNDING = 1e-13
# Links bend over about one unit, so a step that moves a predictor by this much costs about its square in precision. A
# predictor that is huge has the outcome's own units or is saturated, and may move by a share of itself.
_MOST_MOVED = 1e-3
_SHARE_MOVED = 1e-8
_TRIAL_DRAWS = 4


def contrast(scenarios: Scenarios, name: str, values: Any, by: Any, weights: Any, comparison: str) -> Estimates:
    compare, pattern = _COMPARISONS[checks.choice("comparison", comparison, _COMPARISONS)]
    levels = checked_values(scenarios, name, values)
    sums, labels = scenarios.averaging(by, weights)
    means = scenarios.at_values(name, levels, sums)
    if comparison == "odds_ratio" and not ((means >= 0) & (means <= 1 + _ROUNDING)).all():
        raise ValueError(
            f"comparison is 'odds_ratio', but the average outcome goes from {means.min():.3g} to {means.max():.3g}, so "
            "it is no chance; pass 'difference' or 'ratio'."
        )
    with np.errstate(all="ignore"):
        found = compare(means[:, :, 1:], means[:, :, :1])
    return scenarios.labelled(found, [Label.of(name, [pattern.format(each, levels[0]) for each in levels[1:]])], labels)


def checked_values(scenarios: Scenarios, name: str, values: Any) -> list[Any]:
    import pandas as pd

    column = scenarios.column(name)
    if values is None and column.levels is None:
        cure = "" if column.spread is None else ", or use slope"
        raise ValueError(
            f"{name!r} has many values and no levels; pass those to compare as values=[first, second]{cure}."
        )
    values = column.levels if values is None else values
    is_ordered = pd.api.types.is_list_like(values, allow_sets=False) and not isinstance(values, dict)
    levels = values.tolist() if getattr(values, "dtype", np.dtype(object)).kind in "biuf" else values
    levels = list(levels) if is_ordered else []
    if len(levels) < 2 or not all(map(pd.api.types.is_hashable, levels)) or len(set(levels)) < len(levels):
        raise ValueError(f"values is {values!r:.60}; pass a list of two or more different values of {name!r}.")
    if any(pd.isna(level) is True or level in (np.inf, -np.inf) for level in levels):
        raise ValueError(f"values is {values!r:.60}; pass values of {name!r} that are neither missing nor infinite.")
    return levels


def slope(scenarios: Scenarios, name: str, by: Any, weights: Any) -> Estimates:
    spread = scenarios.column(name).spread
    if spread is None:
        cure = "" if scenarios.columns[name].spread is None else ", or groups='average' for its other terms' slope"
        raise ValueError(
            f"The model takes {name!r} as levels or dates, so it has no slope; use contrast({name!r}){cure}."
        )
    table = scenarios.table
    check_kind(name, table[name], "numbers")
    x = checks.vector(name, np.asarray(table[name]), table.rows, item="row")
    sums, labels = scenarios.averaging(by, weights)
    step = np.full(len(x), _STEP * (spread or abs(x).max() or 1))
    with np.errstate(divide="ignore", invalid="ignore"):  # a row with no room on either side is refused
        below, above, width = _settled_sides(scenarios, name, x, step)
    sums = sums._replace(values=sums.values / width)
    slopes = scenarios.means(above, sums) - scenarios.means(below, sums)
    return scenarios.labelled(slopes[:, :, None], [Label.of("slope", [name])], labels)


def _settled_sides(scenarios: Scenarios, name: str, x: Array, step: Array) -> Sides:
    """As `_sides`, with each row's step short enough for its own part of the curve, such as a logarithm's start."""
    least = _FINEST * abs(x)
    step = np.maximum(step, least)
    sides = _sides(scenarios, name, x, step)
    moved = np.flatnonzero(abs(sides[1].design.array - sides[0].design.array).sum(axis=0))
    checks.fits_in_memory(f"{len(moved)} terms of {name!r} for {len(x)} rows", 8.0 * len(x) * len(moved), "pass fewer")
    first = _slopes_of_terms(*sides, moved)[0]
    for _ in range(_MOST_CUTS):
        coarse, rounding = _slopes_of_terms(*sides, moved)
        fine = _slopes_of_terms(*_sides(scenarios, name, x, step / _CUT), moved)[0]
        has_settled = abs(fine - coarse) <= _SETTLED * abs(coarse) + rounding
        has_vanished = abs(fine) + abs(coarse) <= _VANISHED * abs(first)
        is_rough = ~(has_settled | has_vanished).all(axis=1)
        if not is_rough.any():
            return _within_bends(scenarios, name, x, step, sides)
        step = np.where(is_rough, np.maximum(step / _CUT, least), step)
        sides = _sides(scenarios, name, x, step)
    row = is_rough.argmax()
    raise ValueError(
        f"The prediction jumps, or is infinitely steep, where {name!r} is {x[row]:g}, as in row {row}, so it has no "
        f"slope there; use contrast({name!r}, values=[first, second]), or leave those rows out of new_data."
    )


def _within_bends(scenarios: Scenarios, name: str, x: Array, step: Array, sides: Sides) -> Sides:
    """With steps over which the link too is straight. A long tail makes the column's sd far too long for that."""
    draws = fewer_draws(scenarios.draws, _TRIAL_DRAWS)
    draws = draws.reshape(-1, draws.shape[-1])
    for _ in range(_MOST_CUTS):
        low, high = (all_predictors(scenarios.specification.layout, draws, rows) for rows in sides[:2])
        allowed = np.maximum(_MOST_MOVED, _SHARE_MOVED * abs(high).max(axis=1))
        shorter = np.maximum(step * np.fmin(allowed / abs(high - low).max(axis=1), 1), _FINEST * abs(x))
        if (shorter > step / 2).all():
            break
        step = shorter
        sides = _sides(scenarios, name, x, step)
    return sides


def _slopes_of_terms(below: Data, above: Data, width: Array, moved: Index) -> tuple[Array, Array]:
    """(rows, terms) slopes, and how far rounding may move them. Of the design, only the `moved` columns are taken."""
    low = _terms(below, moved)
    high = _terms(above, moved)
    return (high - low) / width[:, None], _ROUNDING * abs(high) / width[:, None]


def _terms(rows: Data, moved: Index) -> Array:
    """The numbers that predictors are linear in. A curve's B-splines stand as one: their place among the knots."""
    offsets = rows.response.offset, rows.response.further_offsets
    columns = [operator_of(rows.design.array[:, moved]).toarray(), *(each for each in offsets if each is not None)]
    for each in rows.groupings:
        is_curve = isinstance(each, Curve) and each.values.size
        columns.append(each.level + each.values @ np.arange(each.values.shape[1]) if is_curve else each.values)
    return np.column_stack(columns)


def _sides(scenarios: Scenarios, name: str, x: Array, step: Array) -> Sides:
    ends = []
    for moved in (x - step, x + step):
        try:
            ends.append((moved, scenarios.rows(name, moved)))
        except ValueError:  # a spline or a logarithm may have no value beyond these rows' range
            inside = moved.clip(x.min(), x.max())
            ends.append((inside, scenarios.rows(name, inside)))
    (low, below), (high, above) = ends
    return below, above, high - low
