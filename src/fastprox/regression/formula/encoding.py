"""Levels and settings as JSON. A value that JSON lacks is an object with one key, its type. See docs/format.md."""

import datetime
import decimal
import fractions
import re
import uuid
import zoneinfo
from contextlib import suppress
from typing import Any

import numpy as np

from fastprox._storage.record import require
from fastprox._validation.variables import DTYPES, zone_of
from fastprox.regression.formula import functions
from fastprox.regression.formula.evaluation import Contrast

_PLAIN = (str, float, bool, type(None))
_LARGEST_PLAIN = 2**63  # Python refuses to write very long integers in decimal
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "frozenset": frozenset}
# These types are written as `str` gives them, and are read by these functions.
_FROM_TEXT: dict[type, Any] = {
    complex: complex,
    datetime.date: datetime.date.fromisoformat,
    datetime.time: datetime.time.fromisoformat,
    decimal.Decimal: decimal.Decimal,
    uuid.UUID: uuid.UUID,
}
_READERS = {kind.__name__: read for kind, read in _FROM_TEXT.items()}


def encoded(value: Any) -> Any:
    """Types must match exactly, since a subclass may print or compare in its own way."""
    kind = type(value)
    if kind in _PLAIN or (kind is int and abs(value) < _LARGEST_PLAIN):
        return value
    if kind is list:
        return list(map(encoded, value))
    if kind in _FROM_TEXT:
        return {kind.__name__: str(value)}
    if kind in _COLLECTIONS.values():
        return {kind.__name__: encoded(list(value))}
    if kind is np.ndarray:
        return {"array": [list(value.shape), *_entries(value)]}
    if isinstance(value, np.generic):
        return {"scalar": _entries(np.asarray(value))}
    return _by_parts(value)


def _by_parts(value: Any) -> Any:
    import pandas as pd

    if isinstance(value, pd.api.extensions.ExtensionArray):  # such as the levels that g.unique() gives
        return encoded(list(value))
    parts_of = {
        int: lambda: [hex(value)],
        bytes: lambda: [value.hex()],
        dict: lambda: list(map(list, value.items())),
        fractions.Fraction: lambda: [value.numerator, value.denominator],
        datetime.datetime: lambda: [value.isoformat(), value.tzinfo and zone_of(value)],
        datetime.timedelta: lambda: [value.days, value.seconds, value.microseconds],
        pd.Timestamp: lambda: [value.isoformat(), value.tzinfo and zone_of(value), value.unit],
        pd.Timedelta: lambda: [value.to_numpy()],
        pd.Period: lambda: [value.ordinal, value.freqstr],
        pd.Interval: lambda: [value.left, value.right, value.closed],
        Contrast: lambda: list(value),
    }
    if type(value) not in parts_of:
        raise TypeError(f"a level or a setting has the type {type(value).__name__}, which a file cannot hold")
    return {type(value).__name__: encoded(parts_of[type(value)]())}


def _entries(array: Any) -> list[Any]:
    dtype = {"U": "str", "O": "object"}.get(array.dtype.kind, array.dtype.name)
    if not re.fullmatch(f"{DTYPES}|object", dtype):
        raise TypeError(f"a level or a setting has the type {array.dtype}, which a file cannot hold")
    entries = (array.astype(np.int64) if array.dtype.kind in "mM" else array).ravel().tolist()
    return [dtype, encoded(entries) if array.dtype.kind in "Oiu" else entries]


def decoded(saved: Any) -> Any:
    """What `encoded` was given. Nothing is called but the constructors that are named here."""
    if isinstance(saved, list):
        return list(map(decoded, saved))
    if not isinstance(saved, dict):
        return saved
    import pandas as pd

    ((kind, parts),) = saved.items()
    match kind, decoded(parts):
        case _, str(text) if kind in _READERS:
            return _READERS[kind](text)
        case _, list(items) if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](items)
        case "array", [shape, dtype, list(entries)] if entries or shape == [0]:
            return _array(dtype, entries).reshape(shape)
        case "scalar", [dtype, [entry]]:
            return _array(dtype, [entry])[0]
        case "int", [text]:
            return int(text, 16)
        case "bytes", [text]:
            return bytes.fromhex(text)
        case "dict", list(pairs):
            return dict(pairs)
        case "Fraction", [int(numerator), int(denominator)]:
            return fractions.Fraction(numerator, denominator)
        case "datetime", [text, zone]:
            return _in_zone(datetime.datetime.fromisoformat(text), zone)
        case "timedelta", [days, seconds, microseconds]:
            return datetime.timedelta(days, seconds, microseconds)
        case "Timestamp", [str(text), zone, unit] if re.fullmatch(r"[-+:.T0-9]+", text):
            return _in_zone(_timestamp(text).as_unit(unit), zone)
        case "Timedelta", [np.timedelta64() as length]:
            return pd.Timedelta(length)
        case "Period", [int(ordinal), str(frequency)]:
            return pd.Period(ordinal=ordinal, freq=frequency)
        case "Interval", [left, right, closed]:
            return pd.Interval(left, right, closed)
        case "Contrast", [name, [*arguments], dict() | None as keywords] if name in functions.CONTRASTS:
            return Contrast(name, arguments, keywords)
    raise ValueError(f"{saved!r:.60} is no value")


def _array(dtype: str, entries: list[Any]) -> Any:
    require(re.fullmatch(f"{DTYPES}|object", dtype), f"an array has the dtype {dtype!r:.40}")
    # Text is held as objects, since NumPy would give every entry the room of the longest.
    return np.fromiter(map(np.str_, entries), object) if dtype == "str" else np.fromiter(entries, dtype)


def _timestamp(text: str) -> Any:
    """pandas writes an offset that has seconds, such as that of Paris before 1911, but cannot read one."""
    import pandas as pd

    # Before 3.1 it puts any nanoseconds after the hours of such an offset.
    if found := re.fullmatch(r"(.+T.+)([-+]\d\d)([.\d]*)(:\d\d:\d\d)", text):
        clock, hours, nanoseconds, rest = found.groups()
        offset = datetime.time.fromisoformat(f"00:00{hours}{rest}").tzinfo
        return pd.Timestamp(clock + nanoseconds).tz_localize(offset)
    return pd.Timestamp(text)


def _in_zone(time: Any, zone: str | int | None) -> Any:
    """The time keeps its saved offset where this machine lacks the zone, or has other rules for it."""
    if isinstance(zone, str):
        with suppress(zoneinfo.ZoneInfoNotFoundError):
            local = time.astimezone(zoneinfo.ZoneInfo(zone))
            return local if local.utcoffset() == time.utcoffset() else time
    return time
