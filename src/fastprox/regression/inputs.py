"""Outcomes and other per-row arguments, which `GLM` and `Regression` read alike."""

import itertools
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from fastprox._validation import checks, tables
from fastprox._validation.checks import Array
from fastprox.regression.families.family import BaseFamily
from fastprox.regression.families.response import LEFT, RIGHT, UNCENSORED, Response, is_count
from fastprox.regression.model import Outcome

_MOST_LEVELS = 1000  # more distinct outcomes than this are measurements, or identifiers
_SIDES = {"none": UNCENSORED, "left": LEFT, "right": RIGHT}


def checked_response(family: BaseFamily, count: int, y: Array | None, outcome: Outcome, **optional: Any) -> Response:
    """For `count` rows with the outcomes y, or None where those are unknown.

    The `optional` `weights`, `offset`, `trials` and `noise_scale` are each None, a number or a column. `censored`
    is None, or as `censored_sides` takes it.
    """
    censored = optional.pop("censored", None)
    if optional.get("noise_scale") is not None and family.estimates("noise_scale"):
        raise ValueError("noise_scale was given, but this model estimates its noise; leave it out.")
    for name in ("trials", "noise_scale"):
        if optional.get(name) is not None and name not in family.options:
            raise ValueError(f"{name} was given with family={family.label}, which has none; leave it out.")
    given = {name: value for name, value in optional.items() if value is not None}
    columns = {name: checks.vector(name, value, count, item="row") for name, value in ({"weights": 1} | given).items()}
    weights = columns["weights"]
    checks.require("weights", weights, weights >= 0, "pass non-negative numbers", item="row")
    trials = columns.get("trials")
    if trials is not None:
        checks.require("trials", trials, is_count(trials), "pass whole numbers >= 0", item="row")
    noise = columns.get("noise_scale")
    if noise is not None:
        checks.require("noise_scale", noise, noise > 0, "it must be positive", item="row")
    if censored is not None:
        columns["censored"] = censored_sides(censored, count)
        family.check_censoring(columns["censored"])
    levels = len(outcome.levels or ()) if family.has_levels else 0
    if y is None:
        return Response(np.full(count, np.nan), levels=levels, **columns)
    response = Response(y, levels=levels, **columns)
    family.check(response, outcome.name)
    return response


def censored_sides(given: Any, count: int) -> Array:
    """Each row's side, from booleans or from the words for the sides. One value stands for all rows."""
    values = np.asarray(given, object if isinstance(given, list | tuple) else None)
    if values.shape not in ((), (count,), (count, 1)):
        raise ValueError(f"censored has shape {values.shape}; pass one value for each of the {count} rows.")
    values = np.broadcast_to(values.ravel(), count)
    if values.dtype == bool:
        return checks.frozen(np.where(values, float(RIGHT), UNCENSORED))
    sides = np.empty(count)
    for row, value in enumerate(values.tolist()):
        if isinstance(value, bool | np.bool_):
            sides[row] = RIGHT if value else UNCENSORED
        elif isinstance(value, str) and value in _SIDES:
            sides[row] = _SIDES[value]
        else:
            raise ValueError(_not_a_side(value, row))
    return checks.frozen(sides)


def _not_a_side(value: Any, row: int) -> str:
    cure = "pass booleans that are True where the truth is above the outcome, or the words 'none', 'left' and 'right'"
    if not isinstance(value, Real) or value != value:
        return f"censored is {value!r:.40} at row {row}; {cure}."
    return (
        f"censored is the number {value:g} at row {row}, but 1 means an event in some libraries and a censored row in "
        f"others; {cure}. Where 1 is an event, that is censored=data['event'] == 0."
    )


def listed(items: Iterable[Any], most: int = 20) -> str:
    """The first few, for a message."""
    texts = list(map(repr, itertools.islice(items, most + 1)))
    return ", ".join(texts[:most] + ["..."] * (len(texts) > most)) or "none"


def check_switch(name: str, value: Any, meanings: str) -> None:
    """Accept only True, False, 1 and 0, since any text or list would otherwise count as True."""
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise ValueError(f"{name} is {value!r:.60}; pass {meanings}.")


def check_same_rows(**arguments: Any) -> None:
    """Rows are matched by position, so refuse pandas indexes that would match them otherwise.

    Indexes with no label in common, as after resetting only one, say nothing about the order.
    """
    indexes = {name: tables.row_labels(value) for name, value in arguments.items()}
    labelled = [(name, index) for name, index in indexes.items() if index is not None]
    for (first, index), (name, other) in itertools.combinations(labelled, 2):
        if len(index) == len(other) and not index.equals(other) and index.isin(other).any():
            raise ValueError(
                f"{name} has {first}'s index in another order, or only part of it, so their rows may not match; "
                f"pass {name}.loc[{first}.index] to match by label, or {name}.to_numpy() by position."
            )


def levels_of(name: str, y: Any, family: BaseFamily) -> tuple[Any, ...] | None:
    """The levels in order, or None for outcomes that are to be read as numbers."""
    declared = tables.categories(y)
    values = np.asarray(y, object if isinstance(y, list | tuple) else None).ravel()
    is_text = values.dtype.kind in "US" or (values.dtype.kind == "O" and any(isinstance(v, str) for v in values[:100]))
    if not family.has_levels and not is_text and (declared is None or "trials" not in family.options):
        return None
    if not family.has_levels and "trials" not in family.options:
        raise ValueError(
            f"{name} holds text such as {values[:1].tolist()[0]!r}, but family={family.label} needs numbers; "
            "pass family='logistic', 'ordinal' or 'categorical'."
        )
    if declared is None or (len(declared) > 2 and not family.has_levels):
        seen = _distinct(name, values, is_text)
        levels = seen if declared is None else [level for level in declared if level in set(seen)]
    else:
        levels = declared
    shown = listed(levels, 5)
    if not family.has_levels:
        if not is_text and set(levels) <= {0, 1}:  # True and 1 are successes, in whatever order they were declared
            return tuple(sorted(levels)) if len(levels) == 2 else None
        if len(levels) != 2:
            raise ValueError(
                f"{name} has {len(levels)} levels ({shown}), but family={family.label} needs two levels; "
                "pass a categorical with two, or family='ordinal' or 'categorical'."
            )
    elif not 2 <= len(levels) <= _MOST_LEVELS:
        raise ValueError(f"{name} has {len(levels)} levels ({shown}); family={family.label} needs 2 to {_MOST_LEVELS}.")
    if family.has_cutpoints and is_text and levels == sorted(levels) and not is_ordered(y):
        raise ValueError(
            f"{name} holds text ({shown}) whose order is unknown, but family='ordinal' needs it; "
            "pass an ordered categorical, a Polars Enum or numbers."
        )
    return tuple(levels)


def _distinct(name: str, values: Any, is_text: bool) -> list[Any]:
    if is_text:
        return sorted(level for level in set(values.tolist()) if isinstance(level, str))
    numbers = np.unique(checks.finite(name, checks.floats(name, values), item="row"))
    whole = (numbers == np.floor(numbers)).all()
    if not whole and len(numbers) > max(20, len(values) / 2):
        raise ValueError(
            f"{name} has {len(numbers)} distinct values, such as {numbers[0]:g}; this family needs labels."
        )
    return (numbers.astype(np.int64) if whole else numbers).tolist()


def is_ordered(column: Any) -> bool:
    """Whether a categorical's order was declared: pandas' and Arrow's flag, or a Polars Enum."""
    kind = getattr(column, "dtype", getattr(column, "type", None))
    return type(kind).__name__ == "Enum" or bool(getattr(kind, "ordered", False))


def coded(name: str, y: Any, levels: tuple[Any, ...]) -> Array:
    """Each outcome's position among the levels."""
    position = {level: at for at, level in enumerate(levels)}
    values = np.asarray(y, object).ravel().tolist()
    codes = np.array([position.get(value, -1) for value in values], float)
    if (codes < 0).any():
        row = int(codes.argmin())
        found = "NaN" if values[row] != values[row] else repr(values[row])
        raise ValueError(f"{name} is {found} at row {row}; it must be one of {listed(levels)}.")
    return codes
