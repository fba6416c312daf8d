"""The columns that a formula reads, from any kind of table, in one form."""

import copy
import datetime
import decimal
import numbers
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from fastprox._validation import tables
from fastprox.regression.inputs import is_ordered, listed

_NUMBER = numbers.Real | decimal.Decimal | np.bool_
_EXACT = 2**53  # floats hold every whole number below it
DATES = ("dates", "dates in a time zone")  # as `kind_of` calls them


class ColumnError(ValueError):
    """A column is missing, or holds the wrong kind of values."""


class Template(NamedTuple):
    """What is remembered of a fitted column, so that a new one is read in the same way."""

    kind: str
    is_categorical: bool
    order: list[Any] | None


class Table:
    """Columns are converted when they are asked for: numbers to 64 bits, and text to a `pandas.Categorical`.

    A table that `is_fitted` holds a copy of the data, and `changed` names the columns that were since replaced.
    """

    def __init__(self, name: str, data: Any, is_fitted: bool = False) -> None:
        found = tables.read(data)
        if found is None:
            raise TypeError(f"{name} is a {type(data).__name__} with no columns; pass a pandas or Polars DataFrame.")
        if is_fitted:
            found = replace(found, columns=[copy.copy(each) if _is_column(each) else each for each in found.columns])
        self.is_fitted = is_fitted
        self.changed: frozenset[str] = frozenset()
        lengths = [len(column) for column in found.columns if _is_column(column)]
        self.rows = len(found.rows) if found.rows is not None else max(lengths, default=1)  # a Series is one row
        self.name = name
        self.names = found.names
        self.labelled = found
        self._known = set(self.names)
        self._columns: dict[str, Any] = {}
        if not self.rows:
            raise ValueError(f"{name} has no rows; pass at least one.")

    def __getstate__(self) -> dict[str, Any]:
        """Unread columns of arbitrary objects are left out, since they may not pickle and cannot be levels."""
        from pandas.api.types import infer_dtype

        kept = [
            at
            for at, (name, column) in enumerate(zip(self.names, self.labelled.columns, strict=True))
            if name in self._columns or (_is_column(column) and not infer_dtype(_array(column)).startswith("mixed"))
        ]
        names = tuple(self.names[at] for at in kept)
        return vars(self) | {"labelled": self.labelled.take(kept), "names": names, "_known": set(names)}

    def __getitem__(self, name: str) -> Any:
        if name not in self._columns:
            copies = self.names.count(name)
            if copies != 1:
                raise self.lacks(name) if not copies else ValueError(f"{self.name} has two columns {name!r}; drop one.")
            self._columns[name] = self._converted(name, self.labelled.columns[self.names.index(name)])
        return self._columns[name]

    def __contains__(self, name: str) -> bool:
        return name in self._known

    def with_column(self, name: str, column: Any) -> Self:
        """The same table with this converted column."""
        return self._replaced(_columns=self._columns | {name: column}, changed=self.changed | {name})

    def take(self, names: Iterable[str], rows: Any) -> Self:
        """These columns in the rows at these positions. It is not the fitted table, even if this one is."""
        return self._replaced(_columns={name: self[name][rows] for name in names}, rows=len(rows), is_fitted=False)

    def _replaced(self, **attributes: Any) -> Self:
        table = object.__new__(type(self))  # `copy` would go through `__getstate__`
        vars(table).update(vars(self) | attributes)
        return table

    def lacks(self, name: str) -> ColumnError:
        return ColumnError(f"{self.name} has no column {name!r}; its columns are {listed(self.names)}.")

    def _converted(self, name: str, column: Any) -> Any:
        import pandas as pd

        column = column if _is_column(column) else [column] * self.rows
        declared = tables.categories(column)
        is_pandas = declared is not None and hasattr(getattr(column, "dtype", None), "ordered")
        values = pd.Categorical(column) if is_pandas else _array(column)
        if values.shape != (self.rows,):
            raise ValueError(f"column {name!r} of {self.name} has shape {values.shape}; it needs {self.rows} rows.")
        missing = pd.isna(values)
        if missing.any():
            raise ValueError(
                f"column {name!r} of {self.name} is missing in row {missing.argmax()} ({missing.sum()} of {self.rows} "
                "rows); drop or impute those rows, since none is left out silently."
            )
        if is_pandas:
            return values
        if declared is not None:
            return pd.Categorical(values, declared, ordered=is_ordered(column))
        if values.dtype.kind == "O" and all(isinstance(item, _NUMBER) for item in pd.unique(values)):
            values = _from_objects(values)
        elif values.dtype.kind in "OUS" and not is_time(values):
            return pd.Categorical(values)
        zone = _time_zone(column) if values.dtype.kind == "M" else None
        if zone:
            return pd.DatetimeIndex(values, tz="UTC").tz_convert(zone).array
        wide = {"i": np.int64, "u": np.int64 if values.itemsize < 8 else np.uint64, "f": float}
        return values.astype(wide.get(values.dtype.kind, values.dtype), copy=False)


def _from_objects(values: Any) -> Any:
    """Numbers in one of NumPy's types. Ids too long for a float stay exact, if need be as Python's integers."""
    array = np.array(values.tolist())
    if array.dtype.kind in "biu":
        return array
    floats = array.astype(float)
    if _EXACT <= abs(floats).max() < np.inf and all(
        not isinstance(item, float) and item == int(item) for item in values
    ):
        whole = np.array(list(map(int, values)), object)
        return whole.astype(np.int64) if abs(floats).max() < 2**63 else whole
    return floats


def _is_column(entry: Any) -> bool:
    """A single value in a dict stands for every row."""
    return hasattr(entry, "__len__") and not isinstance(entry, str) and getattr(entry, "ndim", 1) > 0


def _array(column: Any) -> Any:
    """The column as an array. A list of text is held as objects, or NumPy would turn a stray NaN into 'nan'."""
    values = np.asarray(column)
    return np.array(column, object) if values.dtype.kind == "U" and not hasattr(column, "dtype") else values


def kind_of(column: Any) -> str:
    """What a converted column holds, in the words of a message. Values of different kinds are never equal."""
    import pandas as pd

    values = column.dtype.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    if values.dtype.kind in "biufc":
        return "numbers"
    first = next(iter(pd.Index(np.asarray(values[:1]))), "")
    if isinstance(first, datetime.date):
        return DATES[getattr(first, "tzinfo", None) is not None]
    if isinstance(first, pd.Period):
        return f"periods of frequency {first.freqstr}"
    kinds: dict[str, Any] = {"numbers": _NUMBER, "durations": datetime.timedelta, "times of day": datetime.time}
    kind = next((name for name, types in kinds.items() if isinstance(first, types)), "text")
    return "text" if kind == "numbers" and any(isinstance(item, str) for item in values) else kind


def is_time(column: Any) -> bool:
    return column.ndim == 1 and kind_of(column) not in ("numbers", "text")


def time_as_number(name: str) -> ColumnError:
    return ColumnError(
        f"column {name!r} holds dates or durations, which have no one value as numbers; make a column of numbers, "
        f"such as days since the first, or write C({name if name.isidentifier() else f'`{name}`'}) for levels."
    )


def template_of(column: Any) -> Template:
    is_categorical = hasattr(column, "categories")
    order = column.categories.tolist() if is_categorical and column.ordered else None
    return Template(kind_of(column), is_categorical, order)


def as_fitted(name: str, column: Any, template: Template) -> Any:
    """A new column in the fitted one's type and order of levels."""
    import pandas as pd

    check_kind(name, column, template.kind)
    if not template.is_categorical:
        return np.asarray(column) if hasattr(column, "categories") else column
    if template.order is None:
        return pd.Categorical(column).as_unordered()
    ordered = pd.Categorical(column).set_categories(template.order, ordered=True)
    unseen = ordered.codes < 0
    if unseen.any():
        raise ColumnError(
            f"{name} is {column[unseen.argmax()]!r} in new_data, which has no place in the fitted order; it must be "
            f"one of {listed(template.order)}."
        )
    return ordered


def check_kind(name: str, column: Any, fitted: str) -> None:
    kind = kind_of(column)
    if kind != fitted:
        raise ColumnError(
            f"column {name!r} of new_data holds {kind}, but the model was fitted to {fitted}; convert it."
        )


def _time_zone(column: Any) -> str | None:
    """The time zone of a Polars or Arrow column of dates, which NumPy reads as times in UTC."""
    kind = getattr(column, "dtype", getattr(column, "type", None))
    return getattr(kind, "time_zone", None) or getattr(kind, "tz", None)
