"""The right-hand sides of a model's formulas: the outcome's, and then those of parameters that have their own."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from fastprox._numerics.operators import Dense, Operator, Sparse
from fastprox._validation import checks
from fastprox.regression.families.family import BaseFamily
from fastprox.regression.families.response import Response
from fastprox.regression.formula.evaluation import Factor
from fastprox.regression.formula.groups import Group, groups_of
from fastprox.regression.formula.smooths import Smooth
from fastprox.regression.formula.syntax import Syntax, parse
from fastprox.regression.formula.table import Table
from fastprox.regression.formula.terms import FormulaTerms, offset_of
from fastprox.regression.given_priors import Terms
from fastprox.regression.model import Data, Grouping
from fastprox.regression.naming import GroupLabels

# Whose effects count: those of the groupings that are named, their average over new levels, or with None all.
Groups = Collection[str] | Literal["average"] | None


class RightHandSides:
    """What turns a table into a model's rows.

    Attributes
    ----------
    prefixes, terms, offsets : lists
        For each formula, what its quantities' names begin with, its `FormulaTerms`, and its offsets' factors.
    smooths, groups : lists
        Of all formulas, each after its formula's number, and in the order of the model's groupings.
    """

    def __init__(self, syntaxes: Sequence[Syntax], family: BaseFamily) -> None:
        self.prefixes = ["", *(f"{name}~" for name in family.modelled)]
        # Cutpoints take the intercept's place, so factors are coded as if it were there.
        self.dropped = int(family.has_cutpoints)
        self.terms = [
            FormulaTerms([(), *filter(None, each.terms)] if self.dropped else each.terms) for each in syntaxes
        ]
        self.offsets = [list(map(Factor, each.offsets)) for each in syntaxes]
        self.smooths = [(number, Smooth(term)) for number, each in enumerate(syntaxes) for term in each.smooths]
        self.groups = [(number, group) for number, each in enumerate(syntaxes) for group in groups_of(each.groups)]

    def fit(self, table: Table, response: Response) -> tuple[Data, list[Any]]:
        """The rows that define the model, and each formula's whole matrix."""
        response = self._with_offsets(response, table)
        curves = [(number, curve) for number, smooth in self.smooths for curve in smooth.fit(table, response.counts)]
        matrices = [terms.fit(table) for terms in self.terms]
        fitted = [(number, group, group.fit(table)) for number, group in self.groups]
        fitted.sort(key=lambda each: each[2].levels)
        self.groups = [(number, group) for number, group, _ in fitted]
        groupings = curves + [(number, grouping) for number, _, grouping in fitted]
        return self.data(matrices, response, groupings, is_dense=bool(groupings)), matrices

    def of(self, table: Table, response: Response, entropy: Sequence[int], groups: Groups) -> Data:
        """New rows. The effects of their unseen levels are seeded by `entropy`, and differently in each formula."""
        response = self._with_offsets(response, table)
        matrices = [terms.of(table) for terms in self.terms]
        groupings: list[tuple[int, Grouping]] = []
        groupings += [(number, curve) for number, smooth in self.smooths for curve in smooth.of(table)]
        for number, group in self.groups:
            if _counts(group, groups):
                groupings.append((number, group.of(table, [*entropy, number] if number else entropy)))
            else:
                groupings.append((number, group.without_levels(table, groups == "average")))
        return self.data(matrices, response, groupings, is_dense=False)

    def _with_offsets(self, response: Response, table: Table) -> Response:
        own, *others = [offset_of(factors, table) for factors in self.offsets]
        if own is not None:
            response = replace(response, offset=checks.vector("offset", own, table.rows, item="row"))
        if all(each is None for each in others):
            return response
        columns = [checks.vector("offset", 0 if each is None else each, table.rows, item="row") for each in others]
        return replace(response, further_offsets=np.column_stack(columns))

    def data(
        self, matrices: Sequence[Any], response: Response, groupings: Sequence[tuple[int, Grouping]], is_dense: bool
    ) -> Data:
        splits = np.cumsum([matrix.shape[1] for matrix in matrices[:-1]], dtype=int).tolist()
        design = _design(_side_by_side(matrices)[:, self.dropped :], is_dense)
        return Data(design, response, tuple(replace(each, formula=number) for number, each in groupings), tuple(splits))

    @property
    def all_terms(self) -> list[FormulaTerms]:
        """Those of the formulas, of the smooths' `by` and of the groups."""
        by = [smooth.by for _, smooth in self.smooths if smooth.by is not None]
        return [*self.terms, *by, *(terms for _, group in self.groups for terms, _ in group.parts)]

    def reads(self, groups: Groups = None) -> list[str]:
        """The columns that `of` needs, given these `groups`."""
        terms = [*self.terms, *(smooth.by for _, smooth in self.smooths if smooth.by is not None)]
        for _, group in self.groups:
            if groups == "average" or _counts(group, groups):
                terms += [each for each, _ in group.parts]
        names = [name for each in terms for name in each.reads]
        names += [name for _, smooth in self.smooths for name in smooth.factor.expression.reads]
        names += [name for each in self.offsets for factor in each for name in factor.expression.reads]
        return list(dict.fromkeys(names + self.grouped_by(groups)))

    def grouped_by(self, groups: Groups) -> list[str]:
        """The columns whose levels have effects of their own, given these `groups`."""
        return [name for _, group in self.groups if _counts(group, groups) for name in group.factors]

    def is_additive(self, name: str) -> bool:
        """Whether nothing reads this column together with another, and it is in no varying slope."""
        products = [term for terms in self.terms for term in terms.terms]
        products += [(factor.expression,) for each in self.offsets for factor in each]
        products += [(each.factor.expression, *(each.by.terms[0] if each.by else ())) for _, each in self.smooths]
        together = [{column for factor in term for column in factor.reads} for term in products]
        for _, group in self.groups:
            slopes = {column for terms, _ in group.parts for column in terms.reads}
            if name in slopes:
                return False
            together.append({*group.factors, *slopes})
        return all(columns == {name} for columns in together if name in columns)

    @property
    def columns(self) -> list[str]:
        names = [prefix + name for prefix, terms in zip(self.prefixes, self.terms, strict=True) for name in terms.names]
        return names[self.dropped :]

    @property
    def labels(self) -> list[GroupLabels]:
        labels = [(number, each) for number, smooth in self.smooths for each in smooth.labels]
        labels += [(number, group.labels) for number, group in self.groups]
        return [_prefixed(self.prefixes[number], each) for number, each in labels]

    @property
    def named_terms(self) -> Terms:
        columns = {
            prefix + term: [prefix + name for name in names]
            for prefix, terms in zip(self.prefixes, self.terms, strict=True)
            for term, names in terms.columns_by_term.items()
        }
        return Terms(columns, self.terms[0].names[self.terms[0].has_intercept :])


def _counts(group: Group, groups: Groups) -> bool:
    return groups is None or (groups != "average" and group.name in groups)


def check_formulas(parameters: Any) -> Mapping[str, str]:
    if parameters is None:
        return {}
    if not isinstance(parameters, Mapping):
        raise TypeError(f"parameters is {parameters!r:.60}; pass a dict of formulas, as in {{'sigma': '~ x'}}.")
    for name, text in parameters.items():
        left, tilde, right = text.partition("~") if isinstance(text, str) else ("", "", "")
        if not tilde or left.strip() not in ("", name) or not right.strip():
            raise ValueError(
                f"parameters[{name!r}] is {text!r:.60}; pass a formula such as '~ x'. A prior belongs in priors."
            )
    return parameters


def parameter_syntax(name: str, text: str, main: Syntax, table: Table, reserved: Sequence[str]) -> Syntax:
    """It is read with the outcome on its left, which is then no more among its terms than among the outcome's."""
    whole = f"{main.outcome.text} ~{text.partition('~')[2]}"
    try:
        return parse(whole, table, reserved)
    except ValueError as error:
        raise ValueError(str(error).replace(f"formula is {whole!r}", f"parameters[{name!r}] is {text!r}")) from None


def _prefixed(prefix: str, labels: GroupLabels) -> GroupLabels:
    name = prefix + labels.name if labels.is_curve else labels.name
    return labels._replace(name=name, columns=[prefix + column for column in labels.columns])


def _side_by_side(matrices: Sequence[Any]) -> Any:
    if len(matrices) == 1:
        return matrices[0]
    from scipy import sparse

    if any(map(sparse.issparse, matrices)):
        return sparse.hstack(list(map(sparse.csr_array, matrices)), "csr")
    return np.hstack(matrices)


def _design(matrix: Any, is_dense: bool) -> Operator:
    if not hasattr(matrix, "toarray"):
        return Dense(np.array(matrix, order="C"))
    if not is_dense:
        return Sparse(matrix)
    rows, columns = matrix.shape
    checks.fits_in_memory(
        f"{columns} coefficients for {rows} rows", 3.0 * rows * columns, "write the factor as a group"
    )
    return Dense(matrix.toarray())
