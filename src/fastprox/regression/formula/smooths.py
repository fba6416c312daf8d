"""The smooths of a formula. Their levels and straight lines are ordinary terms, and their curves are made here."""

import numpy as np

from fastprox._validation.checks import Array
from fastprox.regression.formula.evaluation import Basis, Coded, Factor
from fastprox.regression.formula.splines import Knots
from fastprox.regression.formula.syntax import SmoothTerm
from fastprox.regression.formula.table import Table, kind_of
from fastprox.regression.formula.terms import FormulaTerms
from fastprox.regression.model import Curve, Index
from fastprox.regression.naming import GroupLabels

_ROUNDING = 1e-15  # values that differ by less than this share of their size are one value
# A smooth may have this many curves. Each has an sd of its own, and the pilot's work grows as their square.
_MOST_CURVES = 50


class Smooth:
    """s(x), which has one curve, or s(x, by=g), which has one for each level. All of its curves have one basis."""

    def __init__(self, term: SmoothTerm) -> None:
        self.name = term.name
        self.pieces = term.pieces
        self.factor = Factor(term.x)
        self.by = None if term.levels is None else FormulaTerms([(term.levels,)])
        self.implied = term.by if term.by != term.levels else None  # a `by` that was not written as levels

    def fit(self, table: Table, counts: Array) -> list[Curve]:
        """Each row counts `counts` times in the basis, so a weight is the same as repeated rows."""
        x = self._numbers(table)
        which = self._which(table)
        if self.by is not None:
            (levels,) = self.by.levels.values()
            if self.implied and any(isinstance(level, float) and level % 1 for level in levels):
                by = self.implied.name
                raise ValueError(
                    f"The smooth {self.name} has a curve for each level of {by}, which holds fractions; write "
                    f"by=C({by}) if those are levels, or z:bs(x, df=5) for a slope of z that varies with x."
                )
        if len(self.names) > _MOST_CURVES:
            raise ValueError(
                f"The smooth {self.name} has {len(self.names):,} levels, and the most is {_MOST_CURVES}; merge some, "
                "or write one smooth beside a group, as in s(x) + (x | g)."
            )
        counts = counts if counts.any() else np.ones(len(x))  # the model refuses rows that all have no weight
        is_counted = counts > 0
        distinct = _distinct(x[is_counted])
        if len(distinct) < 3:
            name = self.factor.expression.name
            raise ValueError(
                f"The smooth {self.name} needs three distinct values of {name} to bend, but the rows that count have "
                f"only {len(distinct)}; write {name} without s()."
            )
        self.knots = Knots.of(distinct, self.pieces)
        self.basis = self.knots.basis(x[is_counted], counts[is_counted] / counts.sum())
        # A straight line takes up two of a level's distinct values.
        self.ranks = [len(_distinct(x[is_counted & (which == at)])) - 2 for at in range(len(self.names))]
        return self.curves(x, which)

    def of(self, table: Table) -> list[Curve]:
        """For new rows."""
        return self.curves(self._numbers(table), self._which(table))

    @property
    def names(self) -> list[str]:
        """Of its curves."""
        if self.by is None:
            return [self.name]
        (levels,) = self.by.levels.values()
        return [f"{self.name}[{level}]" for level in levels]

    @property
    def labels(self) -> list[GroupLabels]:
        knots = range(self.pieces + 1)
        return [GroupLabels(f"{self.name} knot", [name], list(map(str, knots)), knots, True) for name in self.names]

    def __str__(self) -> str:
        return f"{self.name} ({self.pieces} pieces from {self.knots.low:.10g} to {self.knots.high:.10g})"

    def curves(self, x: Array, which: Index) -> list[Curve]:
        piece, values = self.knots.b_splines(x)
        level = which * len(self.basis) + piece
        first = np.zeros(1, np.intp)
        return [
            Curve(level, self.pieces + 1, values[:, :0] if at else values, first, basis=self.basis, rank=rank)
            for at, rank in enumerate(self.ranks)
        ]

    def _numbers(self, table: Table) -> Array:
        values = self.factor.values(table)
        if isinstance(values, Coded | Basis) or values.dtype == "category" or kind_of(values) == "text":
            found = "several columns" if isinstance(values, Basis) else "text or categories"
            raise ValueError(
                f"The smooth {self.name} needs one column of numbers, but {self.factor.expression.name} gives {found}; "
                "convert it to numbers, or write levels as a term of their own or as a group, (1 | g)."
            )
        return self.factor.numbers(values, table)

    def _which(self, table: Table) -> Index:
        """The number of each row's curve."""
        return np.zeros(table.rows, np.intp) if self.by is None else self.by.codes(table)


def _distinct(x: Array) -> Array:
    """In order, and without those that only rounding sets apart."""
    values = np.unique(x)
    return values[np.diff(values, prepend=-np.inf) > _ROUNDING * abs(values)]
