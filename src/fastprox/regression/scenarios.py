"""Predictions for a table's rows, perhaps with a column set to other values, and their weighted averages.

Predictions, contrasts, slopes and effect plots are all made of these.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.regression import prediction
from fastprox.regression.estimates import Estimates, Label, crossed
from fastprox.regression.families.response import Response
from fastprox.regression.formula.levels import combinations_of, factorize
from fastprox.regression.formula.sides import Groups
from fastprox.regression.formula.specification import Column, Specification, per_row
from fastprox.regression.formula.table import Table
from fastprox.regression.inputs import listed
from fastprox.regression.model import Data
from fastprox.regression.prediction import RowSums
from fastprox.regression.shifts import FEWEST_SHIFTS, interpolated_averages

_STACKED_ROWS = 2**14  # copies of a small table are stacked up to this, since building any rows takes a millisecond


@dataclass(frozen=True, eq=False)
class Scenarios:
    """A table's rows under a fit's draws.

    Attributes
    ----------
    fitted : Response or None
        The rows' own weights, trials and so on, if they are the fitted ones.
    rng : Generator
        It is copied for each use, so that an unseen level has the same effects in every scenario.
    notes : sequence of str
        For the summaries.
    """

    specification: Specification
    columns: Mapping[str, Column]
    draws: Array
    table: Table
    fitted: Response | None
    groups: Groups
    rng: np.random.Generator
    threads: int | None
    notes: Sequence[str]

    def predict(self, kind: str, by: Any, weights: Any) -> Estimates:
        """Each row's prediction or, with `by` or `weights`, their averages."""
        layout = self.specification.layout
        outcome = self.specification.outcome
        index = self.table.labelled.rows
        sums = None
        labels = [Label.of(None, range(self.table.rows) if index is None else index)]
        if by is not None or weights is not None:
            sums, labels = self.averaging(by, weights)
        if kind == "outcome":
            rng = copy.deepcopy(self.rng)
            rows = self.specification.rows(self.table, rng, self._noise(), groups=self.groups)
            found = prediction.simulate(layout, self.draws, rows, rng, outcome, sums, self.threads)
        else:
            found = prediction.predict(layout, self.draws, self.rows(), kind == "link", sums, self.threads)
        return self.labelled(found, labels)

    def rows(self, name: str | None = None, column: Any = None) -> Data:
        """The table's rows, perhaps with this converted column."""
        table = self.table if name is None else self.table.with_column(name, column)
        return self.specification.rows(table, copy.deepcopy(self.rng), {}, groups=self.groups)

    def means(self, rows: Data, weights: RowSums | None) -> Array:
        """(chain, draw, item), and for labels a last axis."""
        return prediction.predict(self.specification.layout, self.draws, rows, False, weights, self.threads)

    def at_values(self, name: str, values: Sequence[Any], weights: RowSums) -> Array:
        """The averages with every row's `name` set to each value in turn, which is the axis after the draws."""
        import pandas as pd

        # NumPy would round long ids, open tuples and turn decimals into floats.
        exact = pd.Index(values, tupleize_cols=False)
        given = Table("values", {name: pd.Categorical(exact) if exact.dtype == object else exact.array})[name]
        draws = self.draws[..., 0].size
        layout = self.specification.layout
        entries = 5.0 * draws * len(given) * weights.items * (layout.data.response.levels or 1)
        what = f"{draws} draws of {weights.items} averages at each of {len(given)} values"
        checks.fits_in_memory(what, entries, "pass fewer draws or values, or a by with fewer levels")
        most = max(_STACKED_ROWS // self.table.rows, 1)
        with suppress(ValueError):  # a term may read other rows; and an error must name its own value and row
            if len(given) > max(most, FEWEST_SHIFTS) and (found := self._by_shifts(name, given, weights)) is not None:
                return found
            if most > 1:
                parts = [self._stacked(name, given[at : at + most], weights) for at in range(0, len(given), most)]
                return np.concatenate(parts, axis=2)
        means = []
        for at, value in enumerate(values):
            try:
                rows = self.rows(name, given[np.full(self.table.rows, at)])
            except ValueError as error:
                raise type(error)(f"With {name!r} set to {value!r:.60} in every row: {error}") from None
            means.append(self.means(rows, weights))
        return np.stack(means, axis=2)

    def _copies(self, count: int, name: str, given: Any) -> Data:
        """The table's first `count` rows, once for each of the `given` values of a column."""
        others = [each for each in self.specification.sides.reads(self.groups) if each != name]
        value, row = np.divmod(np.arange(len(given) * count), count)
        return replace(self, table=self.table.take(others, row)).rows(name, given[value])

    def _stacked(self, name: str, given: Any, weights: RowSums) -> Array:
        item = (weights.item + weights.items * np.arange(len(given))[:, None]).ravel()
        sums = RowSums(item, np.tile(weights.values, len(given)), weights.items * len(given))
        means = self.means(self._copies(self.table.rows, name, given), sums)
        return means.reshape(*means.shape[:2], len(given), weights.items, *means.shape[3:])

    def _by_shifts(self, name: str, given: Any, weights: RowSums) -> Array | None:
        """It serves a column whose value adds the same to every row's predictor, so that one row tells how much."""
        layout = self.specification.layout
        if layout.predictors * len(layout.data.columns) > 1 or not self.specification.sides.is_additive(name):
            return None
        draws = self.draws[..., 0].size
        eta = prediction.predict(layout, self.draws, self._copies(1, name, given), True, None, self.threads)
        eta = eta.reshape(draws, -1)
        rows = self._copies(self.table.rows, name, given[:1])

        def averages(shift: Array) -> Array:
            return prediction.predict(layout, self.draws, rows, False, weights, self.threads, shift).reshape(draws, -1)

        found = interpolated_averages(averages, eta - eta[:, :1])
        labels = [layout.data.response.levels] * layout.family.has_levels
        return None if found is None else found.reshape(*self.draws.shape[:2], len(given), weights.items, *labels)

    def averaging(self, by: Any, weights: Any) -> tuple[RowSums, list[Label]]:
        """The weights that average the rows within each level of `by`, and those levels."""
        names = [] if by is None else [by] if isinstance(by, str) else by
        if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
            raise TypeError(f"by is {by!r:.60}; pass a column's name, or a list of them.")
        if len(set(names)) < len(names):
            raise ValueError(f"by is {by!r:.60}; name each column once.")
        coded = [factorize(self.table[name]) for name in names]
        combinations, item = combinations_of([codes for codes, _ in coded] or [np.zeros(self.table.rows, np.intp)])
        labels = list(map(Label, names, [levels for _, levels in coded], combinations.T))
        values = self._weights(weights)
        values = values / (values.max() or 1)  # so that their sums cannot overflow
        totals = np.bincount(item, values)
        if not totals.all():
            where = "".join(f" with {label.texts()[totals.argmin()]}" for label in labels)
            raise ValueError(
                f"weights is 0 in every row{where}, so those have no average; drop them from new_data, or pass other "
                "weights."
            )
        return RowSums(item, values / totals[item], len(totals)), labels

    def _weights(self, given: Any) -> Array:
        """By default they are the model's own, so that a weight of 2 is again the same as a repeated row."""
        if given is None and self.fitted is not None:
            return self.fitted.weights
        if given is None:
            own = self.specification.options.get("weights")
            given = own if isinstance(own, str) and own in self.table else 1
        column = per_row({"weights": given}, self.table)["weights"]
        values = checks.vector("weights", column, self.table.rows, item="row")
        checks.require("weights", values, values >= 0, "pass non-negative numbers", item="row")
        return values

    def _noise(self) -> dict[str, Any]:
        """The per-row options that a new outcome needs."""
        names = ("trials", "noise_scale")
        if self.fitted is not None:
            return {name: getattr(self.fitted, name) for name in names}
        for name in names:
            if self.specification.options.get(name, "") is None:
                raise ValueError(
                    f"kind='outcome' needs the {name} of new_data's rows, but the model was given an array of them; "
                    f"give it a column's name, or use model.simulate(fit, new_data, {name}=...)."
                )
        return dict.fromkeys(names)

    def column(self, name: Any) -> Column:
        """That of a predictor, which must matter to these scenarios."""
        if not isinstance(name, str):
            raise TypeError(f"column is {name!r:.60}; pass the name of one column of the table.")
        if name not in self.columns:
            known = listed(self.columns)
            raise ValueError(f"column is {name!r:.60}, which is no predictor of this model; it has {known}.")
        if name not in self.specification.sides.reads(self.groups):
            raise ValueError(
                f"{name!r} enters the model only through varying effects, which this value of groups leaves out; "
                "pass groups=True."
            )
        column = self.columns[name]
        if column.spread is None or not any(name in group.factors for _, group in self.specification.sides.groups):
            return column
        # Numbers that also name groups, as in year + (1 | year), are levels only while those groups count.
        if name in self.specification.sides.grouped_by(self.groups):
            return column._replace(spread=None)
        return column if len(column.levels or ()) <= 2 else column._replace(levels=None)

    def labelled(self, values: Array, *axes: Sequence[Label]) -> Estimates:
        """(chain, draw, ...) values, with labels for each further axis but a last one for the outcome's levels."""
        if values.ndim > 2 + len(axes):
            name, levels = self.specification.outcome
            assert levels is not None
            axes = (*axes, [Label.of(name, levels[-values.shape[-1] :])])  # the first has no predictor
        return Estimates(values.reshape(*values.shape[:2], -1), crossed(*axes), self.notes)


def checked_groups(groups: Any, specification: Specification) -> Groups:
    if isinstance(groups, bool | np.bool_):
        return None if groups else []
    if isinstance(groups, str) and groups == "average":
        return "average"
    known = {each.name: sorted(each.factors) for _, each in specification.sides.groups}
    if not isinstance(groups, list | tuple) or not all(isinstance(name, str) for name in groups):
        raise ValueError(
            f"groups is {groups!r:.60}; pass True for each row's own effects, False for none, 'average' for the "
            f"population's mean, or a list of the groupings that count, such as {list(known)[:1]}."
        )
    chosen = []
    for name in groups:
        found = [own for own, factors in known.items() if name == own or sorted(name.split(":")) == factors]
        if not found:
            raise ValueError(f"groups has {name!r:.60}, which is no grouping of this model; it has {listed(known)}.")
        chosen += found
    return chosen


def fewer_draws(draws: Array, count: Any) -> Array:
    """At most `count` of the (chain, draw, dim) draws, evenly spaced through the chains, as one chain."""
    total = draws[..., 0].size
    if count is None or checks.count("draws", count) >= total:
        return draws
    places = (np.arange(int(count)) * 2 + 1) * total // (2 * int(count))
    return draws[np.divmod(places, draws.shape[1])][None]
