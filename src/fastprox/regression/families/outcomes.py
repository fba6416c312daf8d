"""Outcomes that are labels: which levels they have, and in which order."""

from typing import Any

import numpy as np

from fastprox._validation import checks, tables
from fastprox._validation.checks import Array
from fastprox.regression.families.family import Binomial, Family

_MOST_LEVELS = 1000  # more distinct outcomes than this are measurements, or identifiers


def levels_of(name: str, y: Any, family: Family) -> tuple[Any, ...] | None:
    """The levels in order, or None for outcomes that are to be read as numbers."""
    declared, values = tables.categories(y), np.asarray(y, object if isinstance(y, list | tuple) else None).ravel()
    is_text = values.dtype.kind in "US" or (values.dtype.kind == "O" and any(isinstance(v, str) for v in values[:100]))
    if not family.has_levels and not is_text and (declared is None or not isinstance(family, Binomial)):
        return None
    if not family.has_levels and not isinstance(family, Binomial):
        raise ValueError(
            f"{name} holds text such as {values[:1].tolist()[0]!r}, but family={family.name!r} needs numbers; "
            "pass family='logistic', 'ordinal' or 'categorical'."
        )
    if declared is None or (len(declared) > 2 and not family.has_levels):
        seen = _distinct(name, values, is_text)
        levels = seen if declared is None else [level for level in declared if level in set(seen)]
    else:
        levels = declared
    listed = ", ".join(map(repr, levels[:5])) + (", ..." if len(levels) > 5 else "")
    if not family.has_levels:
        if not is_text and set(levels) <= {0, 1}:  # True and 1 are successes, in whatever order they were declared
            return tuple(sorted(levels)) if len(levels) == 2 else None
        if len(levels) != 2:
            raise ValueError(
                f"{name} has {len(levels)} levels ({listed}), but family={family.name!r} needs two levels; "
                "pass a categorical with two, or family='ordinal' or 'categorical'."
            )
    elif not 2 <= len(levels) <= _MOST_LEVELS:
        raise ValueError(
            f"{name} has {len(levels)} levels ({listed}); family={family.name!r} needs 2 to {_MOST_LEVELS}."
        )
    if family.has_cutpoints and is_text and levels == sorted(levels) and not is_ordered(y):
        raise ValueError(
            f"{name} holds text ({listed}) whose order is unknown, but family='ordinal' needs it; "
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
    position, values = {level: at for at, level in enumerate(levels)}, np.asarray(y, object).ravel().tolist()
    codes = np.array([position.get(value, -1) for value in values], float)
    if (codes < 0).any():
        row = int(codes.argmin())
        found = "NaN" if values[row] != values[row] else repr(values[row])
        raise ValueError(f"{name} is {found} at row {row}; it must be one of {', '.join(map(repr, levels[:10]))}.")
    return codes
