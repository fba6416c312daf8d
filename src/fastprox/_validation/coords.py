"""The values along a variable's axis, as plain data that a file can hold and that remembers their type."""

import datetime
import numbers
import re
import zoneinfo
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

DTYPES = r"str|bool|u?int(8|16|32|64)|float(16|32|64)|(datetime|timedelta)64\[([YMWDhm]|[mun]?s)\]"


class Coords(NamedTuple):
    """``numpy.array(values, dtype)``. Floats are held as text, so that a NaN equals itself.

    Times that have a `zone`, which is a name or an offset in seconds, are held in UTC.
    """

    dtype: str
    values: tuple[str | int, ...]
    zone: str | int | None = None

    @classmethod
    def of(cls, values: Sequence[Any]) -> Self | None:
        """None unless they are all numbers, all dates or all durations."""
        kinds = (numbers.Real | np.bool_, datetime.date | np.datetime64, datetime.timedelta | np.timedelta64)
        if not values or not any(all(isinstance(value, kind) for value in values) for kind in kinds):
            return None
        array = np.array([_as_numpy(value) for value in values])
        if not re.fullmatch(DTYPES, array.dtype.name):
            return None
        plain = array if array.dtype.kind == "u" else array.astype(str if array.dtype.kind == "f" else np.int64)
        zoned = (value for value in values if getattr(value, "tzinfo", None) is not None)
        return cls(array.dtype.name, tuple(plain.tolist()), next(map(_zone, zoned), None))

    def for_xarray(self) -> Any:
        array = np.array(self.values, self.dtype)
        if self.zone is None:
            return array
        import pandas  # which xarray requires

        if isinstance(self.zone, str):
            return pandas.DatetimeIndex(array, tz="UTC").tz_convert(zoneinfo.ZoneInfo(self.zone))
        offset = datetime.timezone(datetime.timedelta(seconds=self.zone))
        return pandas.DatetimeIndex(array, tz="UTC").tz_convert(offset)


def _as_numpy(value: Any) -> Any:
    if hasattr(value, "to_numpy"):  # pandas' own scalars have nanoseconds, which Python's lack
        return value.to_numpy()
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        return np.datetime64(value.astimezone(datetime.UTC).replace(tzinfo=None))
    if isinstance(value, datetime.date):
        return np.datetime64(value)
    return np.timedelta64(value) if isinstance(value, datetime.timedelta) else value


def _zone(time: Any) -> str | int:
    """The zone's name is `key` in zoneinfo, and `zone` in pytz."""
    name = getattr(time.tzinfo, "key", None) or getattr(time.tzinfo, "zone", None)
    return name or int(time.utcoffset().total_seconds())
