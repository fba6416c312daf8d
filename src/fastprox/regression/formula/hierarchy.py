"""Which of a design's columns lie below which, as x and t lie below x:t, and x below I(x**2).

Shifting a variable adds multiples of the columns below to each column that it is in.
"""

import ast
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from fastprox._validation.checks import Array
from fastprox.regression.formula.expression import Expression
from fastprox.regression.formula.terms import FormulaTerms

_CENTRING = ("center", "scale", "standardize")
_SPLINES = ("bs", "cc", "cr", "cs")
_OPERATORS = {"np.add": ast.Add, "np.subtract": ast.Sub, "np.multiply": ast.Mult, "np.divide": ast.Div}
_OPERATORS |= dict.fromkeys(("np.power", "np.pow", "np.float_power"), ast.Pow)


class Degree(NamedTuple):
    """A polynomial's highest power of each variable, and its total degree. Any other function is a variable.

    It is `movable` unless each variable has been centred by `scale`, `poly` or the like.
    """

    powers: Counter[str]
    total: int = 0
    movable: bool = False

    def plus(self, other: "Degree") -> "Degree":
        return Degree(self.powers | other.powers, max(self.total, other.total), self.movable or other.movable)

    def times(self, other: "Degree") -> "Degree":
        return Degree(self.powers + other.powers, self.total + other.total, self.movable or other.movable)

    def power(self, exponent: int) -> "Degree":
        powers = Counter({name: exponent * power for name, power in self.powers.items()})
        return Degree(powers, exponent * self.total, self.movable)


_CONSTANT = Degree(Counter())


class Part(NamedTuple):
    """The columns of one term that have one degree. `factors` are the term's that have levels."""

    columns: list[int]
    degree: Degree
    factors: frozenset[str]


def parts_of(terms: FormulaTerms, constant: Collection[int] = ()) -> list[Part]:
    """In order of degree. The columns `constant` count as of degree zero, since together they are an intercept."""
    parts = []
    positions = itertools.count()
    of_factor = cache(lambda name, index: _of_factor(terms.factors[name].expression, index))
    for names, labels in terms.structure:
        numeric = [terms.factors[name].expression for name in names if name not in terms.levels]
        polynomials = [each.name for each in numeric if _called(each.tree) == "poly"]
        columns = defaultdict(list)
        for label in labels:
            columns[tuple(_index_in(label, name) for name in polynomials)].append(next(positions))
        for indices, found in columns.items():
            degree = _CONSTANT
            for expression in [] if found[0] in constant else numeric:
                index = dict(zip(polynomials, indices, strict=True)).get(expression.name)
                degree = degree.times(of_factor(expression.name, index))
            parts.append(Part(found, degree, frozenset(terms.levels.keys() & names)))
    return sorted(parts, key=lambda part: part.degree.total)


def below_each(parts: Sequence[Part]) -> Iterator[list[int]]:
    """For each part, the positions of those below it."""
    by_degree: dict[tuple[int, frozenset], list[int]] = defaultdict(list)
    for at, part in enumerate(parts):
        by_degree[part.degree.total, frozenset(part.degree.powers.items())].append(at)
    alike = list(by_degree.values())
    lower_degrees = _lower_degrees([parts[members[0]].degree for members in alike])
    degree_of = {at: degree for degree, members in enumerate(alike) for at in members}
    spanning = cache(lambda degree, factors: _spanning(parts, alike[degree], factors))
    found: list[set[int]] = []
    for at, part in enumerate(parts):
        below: set[int] = set()
        for degree in reversed(lower_degrees[degree_of[at]] if part.degree.movable else []):
            for other in spanning(degree, part.factors):
                if other not in below:  # otherwise all that lies below it is there too
                    below |= found[other] | {other}
        found.append(below)
        yield sorted(below)


def _lower_degrees(degrees: Sequence[Degree]) -> list[list[int]]:
    """For each degree, the positions of those with a smaller total and no higher power of any variable."""
    totals = np.array([degree.total for degree in degrees], float)
    powers: dict[str, Array] = defaultdict(lambda: np.zeros(len(degrees)))
    for at, degree in enumerate(degrees):
        for name, power in degree.powers.items():
            powers[name][at] = power
    variables = np.array([sum(power > 0 for power in degree.powers.values()) for degree in degrees])
    found = []
    for degree in degrees:
        within = sum((powers[name] > 0) & (powers[name] <= power) for name, power in degree.powers.items())
        found.append(np.flatnonzero((within == variables) & (totals < degree.total)).tolist())
    return found


def _spanning(parts: Sequence[Part], members: list[int], factors: frozenset[str]) -> list[int]:
    """Those `members`, which share a degree, that give each combination of the factors' levels a column of its own.

    If a margin is no term, formulaic may have left its columns to any of the others.
    """
    if not any(parts[at].factors >= factors for at in members):
        return []
    margins = [at for at in members if parts[at].factors <= factors]
    return margins if len({parts[at].factors for at in margins}) == 2 ** len(factors) else members


def _index_in(label: str, factor: str) -> int:
    """Which of a factor's columns the column with this label is a multiple of."""
    match = re.search(re.escape(factor) + r"\[(\d+)\]", label)
    return int(match[1]) if match else 0


def _of_factor(expression: Expression, index: int | None) -> Degree:
    """`index` is the column's label, if the factor is a call of poly. Those of raw powers count from zero."""
    tree = expression.tree
    if index is None or not isinstance(tree, ast.Call):
        return _degree(tree, expression)
    inner = _degree(tree.args[0], expression)
    raw = [*tree.args[2:3], *(each.value for each in tree.keywords if each.arg == "raw")]
    if raw and not _is_false(raw[0]):
        return inner.power(index + 1)
    return inner.power(index)._replace(movable=inner.total > 1)


def _degree(node: ast.expr, expression: Expression) -> Degree:
    if not expression.columns_in(node):
        return _CONSTANT
    name = _called(node)
    match node:
        case ast.UnaryOp(op=ast.USub() | ast.UAdd(), operand=operand):
            return _degree(operand, expression)
        case ast.BinOp(left=left, op=ast.Add() | ast.Sub(), right=right):
            return _degree(left, expression).plus(_degree(right, expression))
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            return _degree(left, expression).times(_degree(right, expression))
        case ast.BinOp(left=left, op=ast.Div(), right=right) if not expression.columns_in(right):
            return _degree(left, expression)
        case ast.BinOp(left, ast.Pow(), ast.Constant(int(power) | float(power))) if power >= 1 and power % 1 == 0:
            return _degree(left, expression).power(int(power))
        case ast.Call(args=[left, right]) if name in _OPERATORS:
            return _degree(ast.BinOp(left, _OPERATORS[name](), right), expression)
        case ast.Call(args=[inner]) if name in ("I", "np.square"):
            return _degree(inner, expression).power(1 if name == "I" else 2)
        case ast.Call(args=[inner, *_], keywords=keywords) if name in _CENTRING:
            degree = _degree(inner, expression)
            is_left = any(each.arg == "center" and _is_false(each.value) for each in keywords)
            return degree._replace(movable=degree.movable and (is_left or degree.total > 1))
    text = ast.unparse(node)
    return Degree(Counter([expression.columns.get(text, text)]), 1, name not in _SPLINES)


def _called(node: ast.expr) -> str | None:
    return ast.unparse(node.func) if isinstance(node, ast.Call) else None


def _is_false(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and not node.value
