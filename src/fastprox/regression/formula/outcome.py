"""A formula's left-hand side, as the numbers that its family needs."""

import ast
from typing import Any

import numpy as np

from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.regression.families.family import BaseFamily
from fastprox.regression.formula.evaluation import Basis, Coded, Factor
from fastprox.regression.formula.expression import Expression
from fastprox.regression.formula.table import Table, kind_of
from fastprox.regression.inputs import coded, levels_of


class OutcomeReader:
    """A column or an expression. `levels` holds its values in order if they are labels, and is otherwise None."""

    def __init__(self, factor: Factor, family: BaseFamily) -> None:
        self.name = factor.expression.text
        self.factor = factor
        self.family = family

    def fit(self, table: Table) -> Array:
        _check_single(self.factor.expression, table)
        values = self._values(table)
        self.levels = levels_of(self.name, values, self.family)
        return self._numbers(values)

    def of(self, table: Table) -> Array:
        return self._numbers(self._values(table))

    def _values(self, table: Table) -> Any:
        import pandas as pd

        values = self.factor.values(table)
        if isinstance(values, Coded):
            labels = pd.Categorical(values.data)
            return labels if values.levels is None else labels.set_categories(values.levels, ordered=True)
        if not isinstance(values, Basis) and (values.dtype == "category" or kind_of(values) == "text"):
            return values
        return self.factor.numbers(values, table)

    def _numbers(self, values: Any) -> Array:
        if self.levels is not None:
            return coded(self.name, values, self.levels)
        return checks.vector(self.name, np.asarray(values), len(values), item="row")


def _check_single(outcome: Expression, table: Table) -> None:
    """Other libraries write `a + b` for two outcomes, and `y | n` for successes and trials."""
    tree = outcome.tree
    if not isinstance(tree, ast.BinOp):
        return
    sides = [tree.left, tree.right]
    if isinstance(tree.op, ast.Add) and all(map(outcome.columns_in, sides)):
        raise outcome.error(f"has two outcomes, and a model has one; write I({outcome.text}) for their sum")
    columns = [outcome.columns.get(side.id) for side in sides if isinstance(side, ast.Name)]
    if isinstance(tree.op, ast.BitOr) and any(name and table[name].dtype != bool for name in columns):
        raise outcome.error(
            "has a | between columns that are no conditions; for successes out of a total, write 'successes ~ x' and "
            "pass trials=total, and for either of two events write (a == 1) | (b == 1)"
        )
