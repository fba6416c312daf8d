"""A formula's model without its rows: all that is needed to predict for a new table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastprox.regression.formula.levels import factorize
from fastprox.regression.formula.outcome import OutcomeReader
from fastprox.regression.formula.sides import Groups, RightHandSides
from fastprox.regression.formula.table import Table, is_time, kind_of, time_as_number
from fastprox.regression.inputs import check_same_rows, checked_response
from fastprox.regression.model import Data, Layout, Outcome

# Text that only an expression reads is taken for levels up to this many values. With more it may identify rows.
_MOST_UNCODED = 12


class Column(NamedTuple):
    """What contrasts and slopes need of a column that a right-hand side reads.

    Attributes
    ----------
    levels : list or None
        Its values in order, if the model treats them as levels or there are only two.
    spread : float or None
        Its standard deviation, if it holds numbers that a term reads, and none as levels. They may also name groups.
    """

    levels: list[Any] | None
    spread: float | None


@dataclass(frozen=True, eq=False)
class Specification:
    """It turns a table into rows as the fitted one was.

    Attributes
    ----------
    layout : Layout
        Its data have no rows.
    options : dict
        For each per-row option that was given: its column's name, its number, or None for an array.
    """

    layout: Layout
    reader: OutcomeReader
    sides: RightHandSides
    options: dict[str, Any]

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.reader.name, self.reader.levels)

    def rows(
        self,
        table: Table,
        rng: np.random.Generator,
        options: Mapping[str, Any],
        *,
        groups: Groups = None,
        outcomes: bool = False,
    ) -> Data:
        """The table's rows, with the per-row `options` that the caller needs. Those that are None are as fitted."""
        given = {name: value for name, value in options.items() if value is not None}
        for name in options.keys() & self.options.keys() - given.keys():
            given[name] = self.options[name]
            if given[name] is None:
                raise ValueError(f"{name} is missing, but the model has an array of them; pass the new rows' {name}.")
        y = self.reader.of(table) if outcomes else None
        response = checked_response(self.layout.family, table.rows, y, self.outcome, **per_row(given, table))
        return self.sides.of(table, response, rng.integers(2**63, size=2).tolist(), groups)


def columns_of(sides: RightHandSides, table: Table) -> dict[str, Column]:
    """Each column of the fitted table that the right-hand sides read."""
    columns = {}
    in_terms = sides.reads("average")
    for _, group in sides.groups:
        for name, values in zip(group.factors, group.values, strict=True):
            columns[name] = Column(values, _uncoded(table[name]).spread if name in in_terms else None)
    coded: dict[str, list[Any]] = {}
    for terms in sides.all_terms:
        for name, levels in terms.levels.items():
            reads = terms.factors[name].expression.reads
            # An expression such as C(x > 0) has other levels than its column.
            if len(reads) == 1 and set(factorize(table[reads[0]])[1]) <= set(levels):
                coded.setdefault(reads[0], levels)
    columns |= {name: Column(levels, None) for name, levels in coded.items()}
    for name in sides.reads():
        if name not in columns:
            columns[name] = _uncoded(table[name])
    return columns


def _uncoded(column: Any) -> Column:
    if kind_of(column) != "numbers" or column.dtype == "category" or column.dtype == bool:
        levels = factorize(column)[1]
        return Column(levels if len(levels) <= _MOST_UNCODED else None, None)
    ends = np.unique([column.min(), column.max()])
    size = abs(ends.astype(float)).max() or 1  # so that no square overflows or vanishes
    return Column(
        ends.tolist() if np.isin(column, ends).all() else None, float(size * np.std(column.astype(float) / size))
    )


def per_row(given: Mapping[str, Any], table: Table) -> dict[str, Any]:
    """Look up the options that name a column."""
    if table.labelled.rows is not None:
        check_same_rows(**{table.name: table.labelled}, **given)
    for value in given.values():
        if isinstance(value, str) and is_time(table[value]):
            raise time_as_number(value)
    return {name: np.asarray(table[value]) if isinstance(value, str) else value for name, value in given.items()}
