"""The columns that a formula reads, from any kind of table, in the one form that formulaic is given."""

import decimal
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastprox._validation import tables
from fastprox.targets.glm.outcomes import is_ordered

_NUMBER = numbers.Real | decimal.Decimal | np.bool_


class Table:
    """Columns are converted when they are asked for: numbers to 64 bits, and text to a `pandas.Categorical`."""

    def __init__(self, name: str, data: Any) -> None:
        if (found := tables.read(data)) is None:
            raise TypeError(f"{name} is a {type(data).__name__} with no columns; pass a pandas or Polars DataFrame.")
        lengths = [len(column) for column in found.columns if _is_column(column)]
        self.rows = len(found.rows) if found.rows is not None else max(lengths, default=1)  # a Series is one row
        self.name, self.names, self.labelled = name, found.names, found
        self._columns: dict[str, Any] = {}
        if not self.rows:
            raise ValueError(f"{name} has no rows; pass at least one.")

    def __getitem__(self, name: str) -> Any:
        if name not in self._columns:
            if (copies := self.names.count(name)) != 1:
                raise self.lacks(name) if not copies else ValueError(f"{self.name} has two columns {name!r}; drop one.")
            self._columns[name] = self._converted(name, self.labelled.columns[self.names.index(name)])
        return self._columns[name]

    def columns(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: self[name] for name in names}

    def lacks(self, name: str) -> ValueError:
        listed = ", ".join(map(repr, self.names[:20])) + (", ..." if len(self.names) > 20 else "")
        return ValueError(f"{self.name} has no column {name!r}; its columns are {listed}.")

    def _converted(self, name: str, column: Any) -> Any:
        import pandas as pd

        column = column if _is_column(column) else [column] * self.rows
        declared = tables.categories(column)
        is_pandas = declared is not None and hasattr(getattr(column, "dtype", None), "ordered")
        values = pd.Categorical(column) if is_pandas else _array(column)
        if values.shape != (self.rows,):
            raise ValueError(f"column {name!r} of {self.name} has shape {values.shape}; it needs {self.rows} rows.")
        if (missing := pd.isna(values)).any():
            raise ValueError(
                f"column {name!r} of {self.name} is missing in row {missing.argmax()} ({missing.sum()} of {self.rows} "
                "rows); drop or impute those rows, since none is left out silently."
            )
        if is_pandas:
            return values
        if declared is not None:
            return pd.Categorical(values, declared, ordered=is_ordered(column))
        if values.dtype.kind == "O" and all(isinstance(item, _NUMBER) for item in pd.unique(values)):
            values = np.array(values.tolist())
            values = values.astype(float) if values.dtype.kind == "O" else values
        if values.dtype.kind in "OUS":
            return pd.Categorical(values)
        wide = {"i": np.int64, "u": np.int64 if values.itemsize < 8 else np.uint64, "f": float}
        return values.astype(wide.get(values.dtype.kind, values.dtype), copy=False)


def _is_column(entry: Any) -> bool:
    """A single value in a dict stands for every row."""
    return hasattr(entry, "__len__") and not isinstance(entry, str) and getattr(entry, "ndim", 1) > 0


def _array(column: Any) -> Any:
    """NumPy would turn a list's stray NaN into the text 'nan'."""
    values = np.asarray(column)
    return np.array(column, object) if values.dtype.kind == "U" and not hasattr(column, "dtype") else values


def is_text(column: Any) -> bool:
    """Whether a converted column holds labels other than numbers."""
    return np.asarray(getattr(column, "categories", column)[:1]).dtype.kind in "OUS"


def check_same_kind(name: str, fitted: Any, new: Any) -> None:
    if is_text(fitted) != is_text(new):
        found, wanted = ("text", "numbers") if is_text(new) else ("numbers", "text")
        raise ValueError(
            f"column {name!r} of new_data holds {found}, but the model was fitted to {wanted}; convert it."
        )
