"""The grouping factors of a formula: their levels, and the columns whose effects vary by level."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastprox._numerics.operators import operator_of
from fastprox._validation.checks import Array
from fastprox.regression.formula.levels import check_plainly_new, combinations_of, factorize, positions
from fastprox.regression.formula.syntax import GroupTerm
from fastprox.regression.formula.table import Table, check_kind, kind_of
from fastprox.regression.formula.terms import FormulaTerms
from fastprox.regression.model import Grouping, Index
from fastprox.regression.naming import GroupLabels


class Group:
    """One column of the data, or the combinations of several, with every term that varies by it."""

    def __init__(self, factors: tuple[str, ...]) -> None:
        self.factors = factors
        self.name = ":".join(factors)
        self.parts: list[tuple[FormulaTerms, bool]] = []  # each with whether its columns are correlated

    def fit(self, table: Table) -> Grouping:
        coded = [factorize(table[name]) for name in self.factors]
        self.values = [values for _, values in coded]
        self.kinds = [kind_of(table[name]) for name in self.factors]
        self.combinations, level = combinations_of([codes for codes, _ in coded])
        if len(self.combinations) < 2:
            raise ValueError(f"The group {self.name!r} has only one level, so nothing varies by it; drop its term.")
        matrices = [terms.fit(table) for terms, _ in self.parts]
        if not self.columns or len(set(self.columns)) < len(self.columns):
            found = f"{Counter(self.columns).most_common(1)[0][0]!r} twice" if self.columns else "no column"
            raise ValueError(
                f"The formula gives the group {self.name!r} {found}; state each once, as in "
                f"(1 | {self.name}) + (0 + x | {self.name})."
            )
        return Grouping(level, len(self.combinations), _side_by_side(matrices), self.first)

    def of(self, table: Table, entropy: Sequence[int]) -> Grouping:
        """For new rows. The seed of each unseen level depends only on `entropy` and on the level itself."""
        codes: list[Index] = []
        values = []
        for at, (name, fitted) in enumerate(zip(self.factors, self.values, strict=True)):
            check_kind(name, table[name], self.kinds[at])
            rows, present = factorize(table[name])
            places = positions(present, fitted, table[name])
            new = np.flatnonzero(places < 0)
            check_plainly_new(name, [present[each] for each in new], fitted)
            places[new] = len(fitted) + np.arange(len(new))
            values.append(fitted + [present[each] for each in new])
            codes.append(np.append(self.combinations[:, at], places[rows]))
        combinations, which = combinations_of(codes)
        levels = len(self.combinations)
        number = np.full(len(combinations), -1)
        number[which[:levels]] = np.arange(levels)
        unseen = np.flatnonzero(number < 0)
        number[unseen] = levels + np.arange(len(unseen))
        seeds = [[*entropy, _digest(self.name, label)] for label in _texts(values, combinations[unseen], _exact)]
        matrices = [terms.of(table) for terms, _ in self.parts]
        return Grouping(number[which[levels:]], levels, _side_by_side(matrices), self.first, seeds)

    def without_levels(self, table: Table, is_averaged: bool) -> Grouping:
        """For rows whose effects are zero, or else are averaged over. The table needs no column of levels."""
        values = np.zeros((table.rows, len(self.columns)))
        if is_averaged:
            values = _side_by_side([terms.of(table) for terms, _ in self.parts])
        level = np.zeros(table.rows, np.intp)
        return Grouping(level, len(self.combinations), values, self.first, is_averaged=is_averaged)

    @property
    def columns(self) -> list[str]:
        return [name for terms, _ in self.parts for name in terms.names]

    @property
    def first(self) -> Index:
        """As in `Grouping`."""
        first: list[int] = []
        for terms, correlated in self.parts:
            first += [len(first) + (0 if correlated else at) for at in range(len(terms.names))]
        return np.array(first, np.intp)

    @property
    def labels(self) -> GroupLabels:
        levels = _texts(self.values, self.combinations, str)
        if len(set(levels)) < len(levels):  # such as ("a:b", "c") and ("a", "b:c")
            levels = _texts(self.values, self.combinations, repr)
        return GroupLabels(self.name, self.columns, levels, self.values[0] if len(self.values) == 1 else levels)


def groups_of(terms: Sequence[GroupTerm]) -> list[Group]:
    groups: dict[frozenset[str], Group] = {}
    for term in terms:
        group = groups.setdefault(frozenset(term.columns), Group(term.columns))
        group.parts.append((FormulaTerms(term.terms), term.correlated))
    return list(groups.values())


def _texts(values: Sequence[Any], combinations: Index, spell: Any) -> list[str]:
    """A whole number is spelled the same whether it is held as an integer or as a float."""
    parts = []
    for levels, codes in zip(values, combinations.T.tolist(), strict=True):
        parts.append([spell(_whole(levels[code])) for code in codes])
    return list(map(":".join, zip(*parts, strict=True)))


def _exact(level: Any) -> str:
    """A time's `repr` depends on which library made its zone, and a file does not keep that."""
    return str(level) if getattr(level, "tzinfo", None) else repr(level)


def _whole(level: Any) -> Any:
    return int(level) if isinstance(level, float) and level.is_integer() else level


def _digest(group: str, label: str) -> int:
    return int.from_bytes(hashlib.sha256(repr((group, label)).encode()).digest()[:16])


def _side_by_side(matrices: Sequence[Any]) -> Array:
    return np.hstack([operator_of(matrix).toarray() for matrix in matrices])
