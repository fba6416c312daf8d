"""The levels of a factor or a group, and how the values of new rows are matched with them."""

import datetime
import decimal
import re
import unicodedata
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from fastprox.regression.formula.table import DATES, kind_of
from fastprox.regression.model import Index

_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")  # soft hyphens, zero widths and byte-order marks
_DECIMAL = re.compile(r"[+-]?[0-9]+(?:\.[0-9]*)?")
_DAY = re.compile(r"([0-9]{4})[-/]([0-9]{1,2})[-/]([0-9]{1,2})(?:[ t]00:00(?::00(?:\.0*)?)?)?")


def factorize(column: Any) -> tuple[Index, list[Any]]:
    """Each row's position among the distinct values, and those in their declared or sorted order."""
    import pandas as pd

    codes, values = pd.factorize(column, sort=True)
    return codes, pd.Index(np.asarray(values)).tolist()


def combinations_of(codes: Sequence[Index]) -> tuple[Index, Index]:
    """The distinct rows of these columns in order, and the number of each row among them."""
    import pandas as pd

    number = np.zeros(len(codes[0]), np.intp)
    for column in codes:
        number, distinct = pd.factorize(number * (column.max() + 1) + column, sort=True)  # it sorts only those
    member = np.empty(len(distinct), np.intp)
    member[number] = np.arange(len(number))
    return np.column_stack([column[member] for column in codes]), number


def positions(values: Sequence[Any], levels: Sequence[Any], column: Any) -> Index:
    """Where these values of the column are among the levels, or -1. A date is the same in whatever type."""
    import pandas as pd

    if kind_of(column) in DATES:
        values = list(map(pd.Timestamp, values))
        levels = list(map(pd.Timestamp, levels))
    places = {level: at for at, level in enumerate(levels)}
    return np.array([places.get(value, -1) for value in values], np.intp)


def check_plainly_new(name: str, unseen: Sequence[Any], levels: Sequence[Any]) -> None:
    """A known group that is written another way would otherwise lose its own effect."""
    if not unseen:
        return
    are_days = isinstance(levels[0], datetime.date) and len({each.timetuple()[:3] for each in levels}) == len(levels)
    are_floats = isinstance(unseen[0], float) or isinstance(levels[0], float)
    known = {_loosely(level, are_days, are_floats): level for level in levels}
    for value in unseen:
        key = _loosely(value, are_days, are_floats)
        if key in known:
            raise ValueError(
                f"column {name!r} of new_data has {value!r}, which is nearly the fitted group {known[key]!r}; "
                "write that value for the same group, or a plainly different one for a new group."
            )


def _loosely(value: Any, are_days: bool, are_floats: bool) -> Hashable:
    """What is left of a value without its case, spacing, padding zeros and rounding errors.

    Where no two levels share a day, the time of day goes too.
    """
    if isinstance(value, datetime.date):
        return value.timetuple()[: 3 if are_days else 6]
    if isinstance(value, float) and not value.is_integer():  # to the digits that single precision keeps
        return float(f"{value:.6g}") if abs(value) < 1e4 else round(value, 2)
    if isinstance(value, int) and are_floats:
        return float(value)
    if not isinstance(value, str | bytes):
        return value
    text = value if isinstance(value, str) else value.decode(errors="replace")
    text = " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFKC", text)).casefold().split())
    if day := _DAY.fullmatch(text):
        return tuple(map(int, day.groups()))
    return decimal.Decimal(text) if _DECIMAL.fullmatch(text) else text
