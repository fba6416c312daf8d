"""Design matrices. The factors are evaluated here, and formulaic codes contrasts and the products of levels."""

import math
import operator
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.regression.formula.evaluation import Basis, Coded, Contrast, Factor
from fastprox.regression.formula.expression import Expression
from fastprox.regression.formula.levels import factorize, positions
from fastprox.regression.formula.syntax import Term
from fastprox.regression.formula.table import Table, is_time, kind_of
from fastprox.regression.inputs import listed
from fastprox.regression.model import Index

# The design is built sparse once its indicator columns have more entries than this.
_LARGE = 2e7
_MOST_PRODUCT_COLUMNS = 200_000  # formulaic builds a product's columns one by one
_MOST_CODED = 8  # formulaic tries every subset of a term's factors that have levels
# `C(x, levels=...)` may list this many more levels than the rows have.
_MOST_ABSENT_LEVELS = 1000


@cache
def require_formulaic() -> None:
    if find_spec("formulaic") is None:
        raise ImportError(
            'Regression needs formulaic; install it, or this package with its extra: pip install ".[formula]".'
        )


class FormulaTerms:
    """The columns of a formula's right-hand side, with what was learned from the fitted rows: levels, means, knots.

    Attributes
    ----------
    names : tuple of str
    has_intercept : bool
        The first column is the intercept.
    levels : dict
        Of each factor that has them, by its name.
    structure : list
        For each term, the names of its factors and those of its columns.
    """

    def __init__(self, terms: Sequence[Term]) -> None:
        self.terms = terms
        self.has_intercept = () in terms
        self.factors = {each.name: Factor(each) for term in terms for each in term if not each.is_number}
        self.levels: dict[str, list[Any]] = {}
        self.names: tuple[str, ...] = ()
        self.is_sparse = False
        self.structure: list[tuple[list[str], list[str]]] = [([], ["Intercept"])] * len(terms)

    def fit(self, table: Table) -> Any:
        """The matrix for the rows that define the model. It is sparse if it has very many indicators."""
        values = self._values(table)
        self.is_sparse = table.rows * sum(map(len, self.levels.values())) > _LARGE
        self._check_size(values, table.rows)
        matrix, self.names = self._matrix(values, table)
        return matrix

    @property
    def reads(self) -> list[str]:
        """The columns of the table that its factors read."""
        return [name for factor in self.factors.values() for name in factor.expression.reads]

    @property
    def columns_by_term(self) -> dict[str, list[str]]:
        """The names of each term's columns. The intercept is left out."""
        return {":".join(factors): columns for factors, columns in self.structure if factors}

    def of(self, table: Table) -> Any:
        """The matrix for new rows."""
        values = self._values(table)
        self._check_size(values, table.rows)
        matrix, names = self._matrix(values, table)
        if names != self.names:  # the terms came from a file that was changed
            raise ValueError(
                f"The formula gives the columns {names!r:.100} in {table.name}, but the fit has {self.names!r:.100}; "
                "load a file that save wrote."
            )
        return matrix

    def codes(self, table: Table) -> Index:
        """The position of each row's level, where there is just one factor and it has levels."""
        ((name, factor),) = self.factors.items()
        values = factor.values(table)
        column = self._categorical(name, values if isinstance(values, Coded) else Coded(values), table)
        return column.cat.codes.to_numpy(np.intp)

    def _values(self, table: Table) -> dict[str, Any]:
        """Each factor as formulaic takes it."""
        found = {}
        for name, factor in self.factors.items():
            values = factor.values(table)
            if isinstance(values, Basis):
                from formulaic import FactorValues

                columns = {key: factor.numbers(column, table) for key, column in values.columns.items()}
                found[name] = FactorValues(
                    columns, kind="numerical", spans_intercept=values.spans_intercept, drop_field=next(iter(columns))
                )
            elif isinstance(values, Coded):
                found[name] = self._coded(factor.expression, values, table)
            elif values.dtype == "category" or kind_of(values) == "text":
                found[name] = self._categorical(name, Coded(values), table)
            else:
                found[name] = factor.numbers(values, table)
        return found

    def _coded(self, expression: Expression, coded: Coded, table: Table) -> Any:
        column = self._categorical(expression.name, coded, table)
        contrasts = coded.contrasts
        if contrasts is None and coded.spans_intercept is True:
            return column
        from formulaic.transforms import TRANSFORMS, C

        if isinstance(contrasts, Contrast):
            namespace, _, member = contrasts.name.partition(".")
            make = operator.attrgetter(member)(TRANSFORMS[namespace]) if member else TRANSFORMS[namespace]
            arguments = list(contrasts.arguments)
            keywords = dict(contrasts.keywords or {})
            if is_time(coded.data):  # the reference is written as text
                levels = self.levels[expression.name]
                places = positions(arguments, levels, coded.data)
                arguments = [levels[at] if at >= 0 else given for at, given in zip(places, arguments, strict=True)]
            try:
                contrasts = make(*arguments, **keywords)
            except (TypeError, ValueError) as error:
                raise expression.error(f"has contrasts that cannot be made: {str(error).rstrip('.')}") from None
        return C(column, contrasts, spans_intercept=coded.spans_intercept)

    def _categorical(self, name: str, coded: Coded, table: Table) -> Any:
        """A column with the fitted levels. formulaic would code an unknown one as the reference."""
        import pandas as pd

        codes, present = factorize(coded.data)
        if (codes < 0).any():
            raise ValueError(f"{name} is missing in row {codes.argmin()} of {table.name}; give every row a level.")
        if name not in self.levels:
            self.levels[name] = _checked_levels(name, present if coded.levels is None else coded.levels, len(present))
        levels = self.levels[name]
        places = positions(present, levels, coded.data)
        if (places < 0).any():
            raise ValueError(
                f"{name} is {present[places.argmin()]!r} in {table.name}, a level that the model has no coefficient "
                f"for; its levels are {listed(levels)}."
            )
        return pd.Series(pd.Categorical.from_codes(places[codes], pd.Index(levels, object, tupleize_cols=False)))

    def _check_size(self, values: dict[str, Any], rows: int) -> None:
        widths = {name: len(each) for name, each in values.items() if isinstance(each, dict)}
        widths |= {name: len(levels) for name, levels in self.levels.items()}
        terms = [[each.name for each in term] for term in self.terms]
        products = sum(math.prod(widths.get(name, 1) for name in term) for term in terms if len(term) > 1)
        margins = sum(min(2 ** len(term), len(terms)) for term in terms)  # the default priors regress on these
        is_deep = any(len(widths.keys() & term) > _MOST_CODED for term in terms)
        if max(products, margins) > _MOST_PRODUCT_COLUMNS or is_deep:
            raise ValueError(
                f"The formula's interactions make up to {products:,} columns from up to {max(map(len, terms))} factors "
                "each, which is too much; keep to lower orders, or write combinations of levels as a group, (1 | a:b)."
            )
        if not self.is_sparse:
            columns = sum(math.prod(max(widths.get(name, 1) - 1, 1) for name in term) for term in terms)
            checks.fits_in_memory(f"{columns} columns for {rows} rows", 2.0 * rows * columns, "use fewer terms")

    def _plain_columns(self, term: Term, values: dict[str, Any], rows: int) -> dict[str, Any] | None:
        """By name, those of a product of numbers, or of one factor's levels beside an intercept; else None.

        Most formulas have no other terms, and formulaic would take longer over them than a small fit does.
        """
        names = [each.name for each in term]
        factors: list[Any] = [values.get(name) for name in names]
        if all(isinstance(each, np.ndarray) for each in factors):
            return {":".join(names) or "Intercept": math.prod(factors, start=np.ones(rows))}
        levels = self.levels.get(names[0], [])
        is_main_effect = len(term) == 1 and self.has_intercept and not hasattr(factors[0], "__wrapped__")
        if not is_main_effect or set(map(type, levels)) not in ({str}, {int}, {float}, {bool}):
            return None
        codes = values[names[0]].array.codes
        return {f"{names[0]}[T.{level}]": codes == at for at, level in enumerate(levels) if at}

    def _matrix(self, values: dict[str, Any], table: Table) -> tuple[Any, tuple[str, ...]]:
        if not values:
            return np.ones((table.rows, len(self.terms))), ("Intercept",) * len(self.terms)
        if self.is_sparse:
            return self._coded_matrix(values, table)
        columns: dict[str, Any] = {}
        structure = []
        for term in self.terms:
            with np.errstate(all="ignore"):
                own = self._plain_columns(term, values, table.rows)
            if not own or any(name in columns for name in own):
                return self._coded_matrix(values, table)
            columns |= own
            structure.append(([each.name for each in term], list(own)))
        self.structure = structure
        return _checked(np.array(list(columns.values()), float).T, tuple(columns), table), tuple(columns)

    def _coded_matrix(self, values: dict[str, Any], table: Table) -> tuple[Any, tuple[str, ...]]:
        import formulaic
        import pandas as pd

        spec = formulaic.ModelSpec(
            formulaic.SimpleFormula(list(map(_formulaic_term, self.terms))),
            na_action="ignore",
            output="sparse" if self.is_sparse else "numpy",
        )
        materializer = formulaic.materializers.PandasMaterializer(pd.DataFrame(np.empty((table.rows, 0))), values)
        try:
            with np.errstate(all="ignore"):
                result = materializer.get_model_matrix(spec)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            factors = ", ".join(name for name in self.levels if not self.factors[name].expression.is_column)
            raise ValueError(f"The formula's contrasts do not suit the levels of {factors}: {error}") from None
        names = tuple(result.model_spec.column_names)
        self.structure = [
            ([each.expr for each in row.term.factors if each.expr in values], list(row.columns))
            for row in result.model_spec.structure
        ]
        return _checked(result.__wrapped__, names, table), names


def _formulaic_term(term: Term) -> Any:
    """A term whose factors formulaic only looks up. A number gets a suffix, so that it is never a column's name."""
    from formulaic.parser import types

    def factor(name: str, is_number: bool) -> Any:
        return types.Factor(f"{name} # constant", eval_method="literal") if is_number else types.Factor(name)

    return types.Term([factor(each.name, each.is_number) for each in term] or [factor("1", True)])


def _checked_levels(name: str, levels: Any, present: int) -> list[Any]:
    import pandas as pd

    is_list = pd.api.types.is_list_like(levels) and all(map(pd.api.types.is_hashable, levels))
    if not is_list or len(levels) > present + _MOST_ABSENT_LEVELS or len(set(levels)) < len(levels):
        raise ValueError(f"{name} has the levels {levels!r:.60}; list each level of the column once.")
    levels = list(levels) if isinstance(levels, list | tuple) else pd.Index(levels).tolist()
    if hidden := [level for level in levels if isinstance(level, str) and level.startswith("__")]:
        raise ValueError(f"{name} has the level {hidden[0]!r}, but formulaic drops those that start so; rename it.")
    return levels


def _checked(matrix: Any, names: Sequence[str], table: Table) -> Any:
    """Products of finite factors can still overflow."""
    if hasattr(matrix, "toarray"):
        from scipy.sparse import csr_array

        matrix = csr_array(matrix, dtype=float)
    else:
        matrix = np.asarray(matrix, float).reshape(table.rows, -1)
    if not np.isfinite(matrix.data if hasattr(matrix, "toarray") else matrix).all():
        column = np.isfinite(abs(matrix).sum(axis=0)).argmin()
        raise ValueError(f"The term {names[column]!r} overflows in {table.name}; rescale its columns.")
    return matrix


def offset_of(offsets: Sequence[Factor], table: Table) -> Array | None:
    """Their sum, or None if there are none."""
    return np.sum([each.numbers(each.values(table), table) for each in offsets], axis=0) if offsets else None
