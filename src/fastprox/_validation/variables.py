"""How a target's coordinates group into named variables, and the values along a variable's axes."""

import datetime
import itertools
import math
import numbers
import re
import zoneinfo
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fastprox._validation.checks import Array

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
        """The coords for these values, or None unless they are all numbers, all dates or all durations."""
        kinds = (numbers.Real | np.bool_, datetime.date | np.datetime64, datetime.timedelta | np.timedelta64)
        if not values or not any(all(isinstance(value, kind) for value in values) for kind in kinds):
            return None
        array = np.array([_as_numpy(value) for value in values])
        if not re.fullmatch(DTYPES, array.dtype.name):
            return None
        plain = array if array.dtype.kind == "u" else array.astype(str if array.dtype.kind == "f" else np.int64)
        zoned = (value for value in values if getattr(value, "tzinfo", None) is not None)
        return cls(array.dtype.name, tuple(plain.tolist()), next(map(zone_of, zoned), None))

    def for_xarray(self) -> Any:
        array = np.array(self.values, self.dtype)
        if self.zone is None:
            return array
        import pandas  # which xarray requires

        times = pandas.DatetimeIndex(array, tz="UTC")
        if isinstance(self.zone, str):
            return times.tz_convert(zoneinfo.ZoneInfo(self.zone))
        return times.tz_convert(datetime.timezone(datetime.timedelta(seconds=self.zone)))


def _as_numpy(value: Any) -> Any:
    if hasattr(value, "to_numpy"):  # pandas' own scalars have nanoseconds, which Python's lack
        return value.to_numpy()
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        return np.datetime64(value.astimezone(datetime.UTC).replace(tzinfo=None))
    if isinstance(value, datetime.date):
        return np.datetime64(value)
    return np.timedelta64(value) if isinstance(value, datetime.timedelta) else value


def zone_of(time: Any) -> str | int:
    """The zone's name is `key` in zoneinfo, and `zone` in pytz."""
    name = getattr(time.tzinfo, "key", None) or getattr(time.tzinfo, "zone", None)
    return name or int(time.utcoffset().total_seconds())


class Axis(NamedTuple):
    """`labels` are distinct, and go into the coordinates' names. `coords`, if any, stand in for them in ArviZ."""

    name: str
    labels: tuple[str | int, ...]
    coords: Coords | None = None

    @classmethod
    def of(cls, name: str, values: Iterable[Any], labels: Sequence[str] | None = None) -> Self:
        """An axis for a user's `values`, which keep their type and may repeat. By default they are their own labels."""
        values = list(values)
        own = [int(value) if isinstance(value, int | np.integer) else str(value) for value in values]
        shown: Sequence[Any] = labels or own
        distinct = _distinct(shown)
        coords = Coords.of(values) or Coords("str", tuple(map(str, shown)))
        is_plain = coords.dtype in ("str", "int64") and coords.values == distinct
        return cls(name, distinct, None if is_plain else coords)


class Variable(NamedTuple):
    """An array of coordinates, in row-major order from `start` and `stride` apart. With no `axes` it is just one.

    Varying effects are marked `is_effect`. They follow the population's quantities, which a summary leads with.
    """

    name: str
    start: int
    axes: tuple[Axis, ...] = ()
    stride: int = 1
    is_effect: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.labels) for axis in self.axes)

    @property
    def names(self) -> list[str]:
        entries = itertools.product(*(map(str, axis.labels) for axis in self.axes))
        return [f"{self.name}[{', '.join(entry)}]" for entry in entries] if self.axes else [self.name]

    @property
    def places(self) -> slice:
        return slice(self.start, self.start + self.stride * (math.prod(self.shape) - 1) + 1, self.stride)

    def of(self, draws: Array) -> Array:
        """A view of its entries of (chain, draw, dim) draws, with its own axes last."""
        return draws[:, :, self.places].reshape(*draws.shape[:2], *self.shape)


def _distinct(labels: Sequence[str | int]) -> tuple[str | int, ...]:
    """Make the labels distinct: one that has been seen before is followed by its position, as in "a#3"."""
    by_text: dict[str, str | int] = {}
    for position, label in enumerate(labels):
        while str(label) in by_text:
            label = f"{label}#{position}"
        by_text[str(label)] = label
    return tuple(by_text.values())
