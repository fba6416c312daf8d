"""A formula's left-hand side, as the numbers that its family needs."""

import re
from typing import Any

import numpy as np

from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.regression.table import Table
from fastprox.regression.terms import Expression
from fastprox.targets.glm.families import Family
from fastprox.targets.glm.outcomes import coded, levels_of


class Outcome:
    """A column or an expression. `levels` holds its values in order if they are labels, and is otherwise None."""

    def __init__(self, text: str, family: Family, table: Table) -> None:
        self.name = text[1:-1] if re.fullmatch("`[^`]*`", text) else text
        is_column = self.name != text or text in table.names or text.isidentifier()
        self.expression = None if is_column else Expression(text)
        self.family = family

    def fit(self, table: Table) -> Array:
        values = table[self.name] if self.expression is None else self.expression.fit(table)[:, 0]
        self.levels = levels_of(self.name, values, self.family)
        return self._numbers(values)

    def of(self, table: Table) -> Array:
        return self._numbers(table[self.name] if self.expression is None else self.expression.of(table)[:, 0])

    def _numbers(self, values: Any) -> Array:
        if self.levels is not None:
            return coded(self.name, values, self.levels)
        return checks.vector(self.name, np.asarray(values), len(values), item="row")
