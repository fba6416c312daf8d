"""Read labelled data in one way: the tables and series that narwhals knows, xarray's arrays, and dicts."""

import numbers
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

_PLAIN = np.ndarray | np.generic | list | tuple | numbers.Number | str | None
_SAVED_INDEX = re.compile(r"__index_level_\d+__")  # what Arrow and Parquet call the index of a pandas table


@dataclass(frozen=True, eq=False)
class Labelled:
    """Data with a label for each place on its last axis.

    Attributes
    ----------
    labels : sequence
        As the data had them, so not always strings.
    columns : list or ndarray
        `columns[i]` is what `labels[i]` labels: a number, a table's column or an array.
    rows : pandas.Index or None
        The labels of a table's rows.
    """

    labels: Any
    columns: Any
    rows: Any = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(map(str, self.labels))

    def take(self, places: Sequence[int]) -> "Labelled":
        labels = list(self.labels)
        columns = self.columns[places] if isinstance(self.columns, np.ndarray) else [self.columns[i] for i in places]
        return replace(self, labels=[labels[i] for i in places], columns=columns)


def read(value: Any, names: Collection[str] = ()) -> Labelled | None:
    """`value` with its labels, or None if it has none. A lazy table is computed.

    The last axis is the labelled one, unless only another axis uses any of `names`.
    """
    if isinstance(value, Labelled):
        return value
    if isinstance(value, np.ndarray) and value.dtype.names:
        return Labelled(value.dtype.names, [value[field] for field in value.dtype.names])
    if isinstance(value, _PLAIN) or hasattr(value, "tocsr"):  # one of SciPy's sparse formats is a dict
        return None
    if isinstance(value, Mapping):
        return Labelled(list(value), list(value.values()))
    if _is_xarray(value):
        return _read_xarray(value, set(names))

    import narwhals as nw

    if nw.dependencies.is_pandas_like_series(value):
        return Labelled(value.index, np.asarray(value))
    if nw.dependencies.is_pandas_like_dataframe(value):
        if names and not _uses(value.columns, set(names)) and _uses(value.index, set(names)):
            value = value.T
        return Labelled(value.columns, [column for _, column in value.items()], value.index)  # labels may repeat
    if hasattr(value, "to_struct_array") and not nw.dependencies.is_pyarrow_table(value):  # Arrow's RecordBatch
        value = nw.from_arrow(value, backend="pyarrow").to_native()
    table = nw.from_native(value, pass_through=True)
    if isinstance(table, nw.LazyFrame):
        return read(table.collect().to_native(), names)
    if not isinstance(table, nw.DataFrame):
        return None
    described = getattr(getattr(value, "schema", None), "pandas_metadata", None) or {}
    index = described.get("index_columns", [])
    labels = [label for label in table.columns if label not in index and not _SAVED_INDEX.fullmatch(label)]
    return Labelled(labels, [table[label].to_native() for label in labels])


def row_labels(value: Any) -> Any:
    """The pandas index along the first axis, or None."""
    if _is_xarray(value):
        return value.indexes.get(value.dims[0]) if value.dims else None
    found = read(value)
    if found is None:
        return None
    is_series = found is not value and isinstance(found.columns, np.ndarray)
    return found.labels if is_series else found.rows


def categories(value: Any) -> list[Any] | None:
    """The levels of a categorical column, or None for any other. They are sorted unless their order was declared."""
    if isinstance(value, _PLAIN | Labelled | Mapping) or isinstance(getattr(value, "dtype", None), np.dtype):
        return None
    declared: Any = getattr(getattr(value, "dtype", None), "categories", None)
    if hasattr(declared, "to_list"):  # pandas' categoricals and Polars' Enum
        return declared.to_list()

    import narwhals as nw

    arrow = nw.dependencies.get_pyarrow()
    if arrow and isinstance(value, arrow.Array):
        value = arrow.chunked_array([value])
    series = nw.from_native(value, allow_series=True, pass_through=True)
    if not isinstance(series, nw.Series) or series.dtype != nw.Categorical:
        return None
    if getattr(getattr(value, "type", None), "ordered", False):  # an Arrow dictionary
        return series.cat.get_categories().to_list()
    return sorted(set(series.drop_nulls().to_list()))


def _is_xarray(value: Any) -> bool:
    return hasattr(value, "indexes") and isinstance(getattr(value, "dims", None), tuple)


def _read_xarray(array: Any, names: set[str]) -> Labelled | None:
    indexes = [array.indexes.get(dimension) for dimension in array.dims]
    named = [axis for axis, index in enumerate(indexes) if index is not None and _uses(index, names)]
    axis = named[-1] if named else array.ndim - 1
    if not indexes or indexes[axis] is None:
        return None
    return Labelled(indexes[axis], np.moveaxis(array.values, axis, 0), indexes[0] if axis else None)


def _uses(labels: Any, names: set[str]) -> bool:
    """Whether any label is one of `names`. Integer labels do not count, since rows and draws are numbered too."""
    return bool(names) and any(isinstance(label, str) and label in names for label in labels)
