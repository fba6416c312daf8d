"""How a `Specification` is put into a file and taken out. docs/format.md lists the fields.

The file has the terms that the formula expanded to, so it is never parsed against other columns than the fitted ones.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fastprox._storage.archive import ArchiveError
from fastprox._storage.record import Record, require
from fastprox.regression.families.catalogue import family_of
from fastprox.regression.families.definition import Family
from fastprox.regression.families.response import Response
from fastprox.regression.families.saving import Absent, difference, family_fields
from fastprox.regression.formula.encoding import decoded, encoded
from fastprox.regression.formula.evaluation import MOST_KNOTS, Factor
from fastprox.regression.formula.expression import Expression
from fastprox.regression.formula.groups import Group
from fastprox.regression.formula.outcome import OutcomeReader
from fastprox.regression.formula.sides import RightHandSides
from fastprox.regression.formula.smooths import Smooth
from fastprox.regression.formula.specification import Column, Specification, columns_of
from fastprox.regression.formula.splines import Knots
from fastprox.regression.formula.syntax import SmoothTerm
from fastprox.regression.formula.table import Table, Template
from fastprox.regression.formula.terms import FormulaTerms, require_formulaic
from fastprox.regression.model import Data, Grouping, Layout
from fastprox.regression.naming import names_of, variables_of

_OPTIONS = {"weights", "trials", "noise_scale", "censored"}
# A field of the wrong form shows as any of these.
_DAMAGE = (ArithmeticError, AttributeError, LookupError, OSError, RecursionError, TypeError, ValueError)
_BY_THE_MODEL = "build the model again from the same table, and call model.predict(fit, new_data) or resume(model, fit)"


class Restored(NamedTuple):
    specification: Specification
    columns: dict[str, Column]


def described(formula: str, family: str | Family, specification: Specification, table: Table) -> dict[str, Any]:
    fields = {"formula": formula, "family": family_fields(family) if isinstance(family, Family) else family}
    try:
        return signed(fields | _specification_fields(specification, columns_of(specification.sides, table)))
    except Exception as error:  # a level may be any object of the user's, and the draws must be saved regardless
        return signed(fields | {"unsaved": str(error)})


def signed(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields with their digest. A changed knot or mean would otherwise give wrong predictions silently."""
    text = json.dumps(fields | {"digest": None}, sort_keys=True)
    return fields | {"digest": hashlib.sha256(text.encode()).hexdigest()}


def _specification_fields(specification: Specification, columns: Mapping[str, Column]) -> dict[str, Any]:
    sides = specification.sides
    reader = specification.reader
    formulas = zip(sides.terms, sides.offsets, strict=True)
    return {
        "outcome": {"factor": _factor_fields(reader.factor), "levels": encoded(reader.levels)},
        "options": {name: encoded(value) for name, value in specification.options.items()},
        "modelled": list(specification.layout.family.modelled),
        "formulas": [_terms_fields(terms) | {"offsets": list(map(_factor_fields, rest))} for terms, rest in formulas],
        "smooths": [_smooth_fields(smooth) | {"formula": number} for number, smooth in sides.smooths],
        "groups": [_group_fields(group) | {"formula": number} for number, group in sides.groups],
        "columns": {name: encoded(list(column)) for name, column in columns.items()},
    }


def _factor_fields(factor: Factor) -> dict[str, Any]:
    expression = factor.expression
    # A factor that reads other rows cannot serve a new table, and what it learned may be a whole column.
    learned = {} if factor.reads_other_rows else factor.learned
    return {
        "text": expression.text,
        "is_column": expression.is_column,
        "columns": {name: encoded(list(template)) for name, template in factor.templates.items()},
        "learned": {text: encoded(value) for text, value in learned.items()},
        "reads_other_rows": bool(factor.reads_other_rows),
    }


def _terms_fields(terms: FormulaTerms) -> dict[str, Any]:
    places = {name: at for at, name in enumerate(terms.factors)}
    return {
        "factors": list(map(_factor_fields, terms.factors.values())),
        "terms": [[each.text if each.is_number else places[each.name] for each in term] for term in terms.terms],
        "levels": {name: encoded(levels) for name, levels in terms.levels.items()},
        "names": list(terms.names),
        "is_sparse": terms.is_sparse,
    }


def _smooth_fields(smooth: Smooth) -> dict[str, Any]:
    return {
        "name": smooth.name,
        "factor": _factor_fields(smooth.factor),
        "by": smooth.by and _terms_fields(smooth.by),
        "knots": list(smooth.knots),
        "basis": smooth.basis.tolist(),
    }


def _group_fields(group: Group) -> dict[str, Any]:
    return {
        "columns": list(group.factors),
        "kinds": group.kinds,
        "values": encoded(group.values),
        "combinations": group.combinations.T.tolist(),
        "parts": [_terms_fields(terms) | {"correlated": correlated} for terms, correlated in group.parts],
    }


def check_family(description: dict[str, Any] | None, family: Any) -> None:
    """Refuse a `family` that was passed to `load`, unless it is the one that the file needs."""
    if not isinstance(family, Family):
        raise TypeError(f"family is {family!r:.60}; pass your own Family, or leave family out for a built-in one.")
    if description is None:
        raise ValueError("family was given, but the file holds no formula, so it needs none; leave family out.")
    with _reading(description) as saved:
        own = saved.get("family", str, dict)
        problem = isinstance(own, dict) and difference(family, Record(own, {}))
    if isinstance(own, str):
        raise ValueError(
            f"family was given, but the file has the built-in family {own!r:.40}, so it needs none; leave family out."
        )
    if problem:
        raise ValueError(
            f"family is not the {Absent(Record(own, {}))!r:.200} that this fit was sampled with: {problem}. Pass "
            "that one."
        )


def restored(description: dict[str, Any] | None, names: Sequence[str], family: Family | None) -> Restored:
    """The model of a fit whose quantities have these `names`. Every size and index in it is checked against them."""
    if description is None:
        raise ValueError(
            f"This fit holds no formula, since it is no Regression's or an earlier version saved it; {_BY_THE_MODEL}."
        )
    if "unsaved" in description:
        raise ValueError(
            f"This fit's formula could not be saved, since {description['unsaved']!s:.200}; {_BY_THE_MODEL}."
        )
    require_formulaic()
    with _reading(description) as saved:
        specification = _get_specification(saved, family, len(names))
        layout = specification.layout
        sides = specification.sides
        require(layout.dim == len(names), f"it has {layout.dim} quantities, not {len(names)}")
        variables = variables_of(layout, sides.columns, specification.outcome, sides.labels)
        require(names_of(variables, layout.dim) == tuple(names), "its quantities are not the fit's")
        columns = {name: _get_column(*decoded(each)) for name, each in saved.get("columns", dict).items()}
        require(columns.keys() == set(sides.reads()), "columns are not those that its terms read")
        return Restored(specification, columns)


@contextmanager
def _reading(description: dict[str, Any]) -> Iterator[Record]:
    try:
        require(signed(description)["digest"] == description.get("digest"), "it was changed after it was saved")
        yield Record(description, {})
    except _DAMAGE as error:
        raise ArchiveError(
            f"The formula in this fit's file is damaged ({error!s:.200}); load a file that save wrote, or "
            f"{_BY_THE_MODEL}."
        ) from error


class _Sealed(dict[Any, Any]):
    """What a factor learned. An entry that is missing from a file must not be learned from new rows instead."""

    def __setitem__(self, key: Any, value: Any) -> None:
        raise ValueError(f"the fit's file lacks its {key!s:.60}; load a file that save wrote")

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]


def _get_specification(saved: Record, own: Family | None, dim: int) -> Specification:
    options = {name: decoded(value) for name, value in saved.get("options", dict).items()}
    require(options.keys() <= _OPTIONS, "options has an unknown key")
    given = saved.get("family", str, dict)
    if isinstance(given, dict):
        given = own or Absent(Record(given, {}))
    family = family_of(given, "noise_scale" in options or None, "censored" in options, saved.get("modelled", list))
    reader = OutcomeReader(_get_factor(Record(saved.get("outcome/factor", dict), {})), family)
    reader.levels = decoded(saved.get("outcome/levels", dict, None))
    if family.has_levels or reader.levels is not None:
        require(2 <= len(_checked_levels(list(reader.levels))) <= dim + 1, "outcome/levels has the wrong length")
    levels = len(reader.levels or ()) if family.has_levels else 0
    response = Response(np.empty(0), levels=levels, **dict.fromkeys({"weights", *options}, np.empty(0)))

    sides = RightHandSides([], family)
    formulas = _records(saved, "formulas")
    sides.terms = list(map(_get_terms, formulas))
    sides.offsets = [list(map(_get_factor, _records(each, "offsets"))) for each in formulas]
    sides.smooths = [(each.count("formula"), _get_smooth(each)) for each in _records(saved, "smooths")]
    sides.groups = [(each.count("formula"), _get_group(each)) for each in _records(saved, "groups")]
    require(len(formulas) == len(sides.prefixes), "formulas does not match modelled")
    require(all(number < len(formulas) for number, _ in [*sides.smooths, *sides.groups]), "a formula is missing")
    data = _without_rows(sides, response)
    # The layout lists every pair of correlated columns, so their number is checked before it does.
    scales = sum((np.arange(len(each.first)) - each.first + 1).sum() for each in data.groupings)
    require(scales * family.predictors(response) <= dim, "its groups have too many columns")
    return Specification(Layout(family, data), reader, sides, options)


def _without_rows(sides: RightHandSides, response: Response) -> Data:
    level = np.empty(0, np.intp)
    groupings: list[tuple[int, Grouping]] = []
    groupings += [(number, curve) for number, smooth in sides.smooths for curve in smooth.curves(np.empty(0), level)]
    for number, group in sides.groups:
        first = group.first
        groupings.append((number, Grouping(level, len(group.combinations), np.empty((0, len(first))), first)))
    return sides.data([np.empty((0, len(terms.names))) for terms in sides.terms], response, groupings, is_dense=True)


def _records(saved: Record, name: str) -> list[Record]:
    return [Record(each, {}) for each in saved.get(name, list)]


def _texts(saved: Record, name: str) -> list[str]:
    texts = saved.get(name, list)
    require(all(isinstance(each, str) for each in texts), f"{name} is {texts!r:.40}")
    return texts


def _checked_levels(levels: Any) -> list[Any]:
    require(isinstance(levels, list) and 0 < len(set(levels)) == len(levels), f"the levels are {levels!r:.40}")
    return levels


def _get_column(levels: Any, spread: Any) -> Column:
    return Column(None if levels is None else _checked_levels(levels), None if spread is None else float(spread))


def _get_template(kind: Any, is_categorical: Any, order: Any) -> Template:
    return Template(str(kind), bool(is_categorical), None if order is None else _checked_levels(order))


def _get_factor(saved: Record) -> Factor:
    templates = {name: _get_template(*decoded(each)) for name, each in saved.get("columns", dict).items()}
    text = saved.get("text", str)
    # A table of just the columns that it read leaves the text only the meaning that it had.
    table = Table("its table", dict.fromkeys(templates, 0))
    factor = Factor(Expression.column(text) if saved.get("is_column", bool) else Expression(text, table))
    require(set(factor.expression.reads) == templates.keys(), f"{text!r:.40} does not read its columns")
    factor.templates = templates
    factor.reads_other_rows = saved.get("reads_other_rows", bool)
    learned = {key: decoded(value) for key, value in saved.get("learned", dict).items()}
    for key in learned:
        if key.startswith("state of "):
            learned[key] = _Sealed(learned[key])
            sizes = [np.array(learned[key].get(name), float).size for name in ("knots", "center", "scale")]
            require(max(sizes) <= MOST_KNOTS, f"{text!r:.40} has too many columns")
    factor.learned = _Sealed(learned)
    return factor


def _get_terms(saved: Record) -> FormulaTerms:
    factors = list(map(_get_factor, _records(saved, "factors")))
    places = dict(enumerate(factor.expression for factor in factors))
    terms = FormulaTerms(
        [tuple(places.get(each) or _number(each) for each in term) for term in saved.get("terms", list)]
    )
    require(list(terms.factors) == [each.name for each in places.values()], "terms does not match factors")
    terms.factors = dict(zip(terms.factors, factors, strict=True))
    terms.levels = _Sealed({name: _checked_levels(decoded(each)) for name, each in saved.get("levels", dict).items()})
    require(terms.levels.keys() <= terms.factors.keys(), "levels does not match factors")
    terms.names = tuple(_texts(saved, "names"))
    terms.is_sparse = saved.get("is_sparse", bool)
    return terms


def _number(text: str) -> Expression:
    expression = Expression(text, Table("its table", {}))
    require(expression.is_number, f"{text!r:.40} is no number")
    return expression


def _get_smooth(saved: Record) -> Smooth:
    factor = _get_factor(Record(saved.get("factor", dict), {}))
    pieces, *numbers = saved.get("knots", list)
    knots = Knots(pieces, *map(float, numbers))
    is_sound = type(pieces) is int and pieces > 0 and np.isfinite(knots).all()
    require(is_sound and knots.low < knots.high and knots.spread > 0, f"knots is {knots}")
    smooth = Smooth(SmoothTerm(saved.get("name", str), factor.expression, pieces, []))
    smooth.factor = factor
    smooth.knots = knots
    smooth.basis = np.array(saved.get("basis", list), float)
    require(smooth.basis.shape == (pieces + 3, pieces + 1) and np.isfinite(smooth.basis).all(), "basis is malformed")
    if by := saved.get("by", dict, None):
        smooth.by = _get_terms(Record(by, {}))
        require(len(smooth.by.factors) == len(smooth.by.levels) == 1, "by is not one factor with levels")
    smooth.ranks = [0] * len(smooth.names)  # only a fit to rows needs them
    return smooth


def _get_group(saved: Record) -> Group:
    group = Group(tuple(_texts(saved, "columns")))
    group.kinds = _texts(saved, "kinds")
    group.values = list(map(_checked_levels, decoded(saved.get("values", list))))
    group.combinations = np.array(saved.get("combinations", list), np.intp).T
    sizes = list(map(len, group.values))
    counts = {len(group.factors), len(group.kinds), len(sizes), *group.combinations.shape[1:]}
    require(group.combinations.ndim == 2 and len(counts) == 1, "a group's lists differ in length")
    require(((group.combinations >= 0) & (group.combinations < sizes)).all(), "combinations is out of range")
    group.parts = [(_get_terms(each), each.get("correlated", bool)) for each in _records(saved, "parts")]
    require(group.columns, "a group has no column")
    return group
