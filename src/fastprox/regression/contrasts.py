"""How the average outcome changes with one column: between its levels, or by its derivative."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.regression.estimates import Estimates, Label
from fastprox.regression.formula.table import check_kind
from fastprox.regression.model import Data
from fastprox.regression.scenarios import Scenarios, fewer_draws

# Each comparison of a later level with the first, and how it is written.
_COMPARISONS: dict[str, tuple[Callable[[Array, Array], Array], str]] = {
    "difference": (np.subtract, "{} - {}"),
    "ratio": (np.divide, "{} / {}"),
    "odds_ratio": (lambda later, first: later * (1 - first) / (first * (1 - later)), "odds of {} / {}"),
}
# A row's first step is this share of the column's sd. It is cut until the next cut moves the slope by under _SETTLED
# of itself, or by what rounding explains, under each of a few draws.
_STEP = 1e-5
_CUT = 8
_MOST_CUTS = 12
_FINEST = 1e-10  # a step is at least this share of its own value, so that rounding does not hide a jump
_SETTLED = 1e-5
_ROUNDING = 1e-13
_TRIAL_DRAWS = 4


def contrast(scenarios: Scenarios, name: str, values: Any, by: Any, weights: Any, comparison: str) -> Estimates:
    compare, pattern = _COMPARISONS[checks.choice("comparison", comparison, _COMPARISONS)]
    levels = _levels(scenarios, name, values)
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


def _levels(scenarios: Scenarios, name: str, values: Any) -> list[Any]:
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
    return levels


def slope(scenarios: Scenarios, name: str, by: Any, weights: Any) -> Estimates:
    spread = scenarios.column(name).spread
    if spread is None:
        raise ValueError(f"The model takes {name!r} as levels or dates, so it has no slope; use contrast({name!r}).")
    table = scenarios.table
    check_kind(name, table[name], "numbers")
    x = checks.vector(name, np.asarray(table[name]), table.rows, item="row")
    sums, labels = scenarios.averaging(by, weights)
    below, above, width = _settled_sides(scenarios, name, x, np.full(len(x), _STEP * (spread or abs(x).max() or 1)))
    sums = sums._replace(values=sums.values / width)
    slopes = scenarios.means(above, sums) - scenarios.means(below, sums)
    return scenarios.labelled(slopes, [Label.of("slope", [name])], labels)


def _settled_sides(scenarios: Scenarios, name: str, x: Array, step: Array) -> tuple[Data, Data, Array]:
    """As `_sides`, with each row's step short enough for its own part of the curve, such as a logarithm's start."""
    trial = replace(scenarios, draws=fewer_draws(scenarios.draws, _TRIAL_DRAWS))

    def slopes(below: Data, above: Data, width: Array) -> tuple[Array, Array]:
        """Each row's slopes, and their rounding errors."""
        low, high = (np.moveaxis(trial.means(rows, None), 2, 0).reshape(len(x), -1) for rows in (below, above))
        sizes = abs(high) + abs(high - low) * (abs(x) / width)[:, None]
        return (high - low) / width[:, None], _ROUNDING * sizes / width[:, None]

    for _ in range(_MOST_CUTS):
        step = np.maximum(step, _FINEST * abs(x))
        sides = _sides(scenarios, name, x, step)
        with np.errstate(all="ignore"):
            coarse, rounding = slopes(*sides)
            fine = slopes(*_sides(scenarios, name, x, step / _CUT))[0]
            is_rough = (abs(fine - coarse) > _SETTLED * abs(coarse) + rounding).any(axis=1) | (sides[2] == 0)
        if not is_rough.any():
            return sides
        step = np.where(is_rough, step / _CUT, step)
    row = is_rough.argmax()
    raise ValueError(
        f"The prediction jumps, or is infinitely steep, where {name!r} is {x[row]:g}, as in row {row}, so it has no "
        f"slope there; use contrast({name!r}, values=[first, second]), or leave those rows out of new_data."
    )


def _sides(scenarios: Scenarios, name: str, x: Array, step: Array) -> tuple[Data, Data, Array]:
    """The rows a step below and a step above x, and the distance between them."""
    ends = []
    for moved in (x - step, x + step):
        try:
            ends.append((moved, scenarios.rows(name, moved)))
        except ValueError:  # a spline or a logarithm may have no value beyond these rows' range
            inside = moved.clip(x.min(), x.max())
            ends.append((inside, scenarios.rows(name, inside)))
    (low, below), (high, above) = ends
    return below, above, high - low
