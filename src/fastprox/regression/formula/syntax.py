"""Read a formula: its outcome, its offsets, its groups, its smooths, and the terms that its operators expand to."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

from fastprox.regression.formula.expression import QUOTED, Expression
from fastprox.regression.formula.table import Table

Term = tuple[Expression, ...]  # a product of factors; the intercept has none

_TOKEN = re.compile(rf"{QUOTED}|\|\||\*\*|%in%|[\w.]+|\S")
_NUMBER = re.compile(r"\d+\.?\d*|\.\d+")
_CLOSING = {"(": ")", "[": "]", "{": "}"}
# Each further * doubles the terms. A formula at these limits takes a few seconds to expand and to build.
_MOST_TERMS = 20_000
_MOST_PRODUCTS = 500_000
_DEEPEST = 100  # brackets within brackets; Python's own limit on recursion is no guard, since other libraries raise it
_KEYWORD = re.compile(r"([\w.]+)\s*=(?!=)\s*(.*)", re.DOTALL)
_PIECES = 20  # enough for about five waves
_MOST_PIECES = 200  # a gradient costs the square of a smooth's pieces


class GroupTerm(NamedTuple):
    """(terms | group), or (terms || group) if not `correlated`. The group is the combinations of these columns."""

    terms: list[Term]
    columns: tuple[str, ...]
    correlated: bool


class SmoothTerm(NamedTuple):
    """The curves of s(x, by=by, k=pieces). Its `lines` are the texts of the terms that come with them.

    `levels` is `by` as a factor that has levels. Whole numbers are levels too, as they are in a group.
    """

    name: str
    x: Expression
    pieces: int
    lines: list[str]
    by: Expression | None = None
    levels: Expression | None = None


class Syntax(NamedTuple):
    outcome: Expression
    terms: list[Term]
    offsets: list[Expression]
    groups: list[GroupTerm]
    smooths: list[SmoothTerm]


def parse(formula: str, table: Table, reserved: Iterable[str] = ()) -> Syntax:
    """A `.` stands for all columns but the `reserved` and those of the outcome, the offsets and the groups."""
    if not isinstance(formula, str):
        raise TypeError(f"formula is a {type(formula).__name__}; pass text such as 'y ~ x + (1 | group)'.")
    _check_quoting(formula, table.names)
    depths = accumulate((token in _CLOSING) - (token in _CLOSING.values()) for token in _TOKEN.findall(formula))
    if max(depths, default=0) <= _DEEPEST:
        with suppress(RecursionError):
            return _Parser(formula, table).parse(reserved)
    raise bad_formula(formula[:60] + "...", "it is nested too deeply; make its inner parts columns")


def bad_formula(formula: str, reason: str) -> ValueError:
    return ValueError(f"formula is {formula!r}, but {reason}.")


class _Parser:
    """The parser of a formula, whose operators have formulaic's meanings and give the terms in formulaic's order."""

    def __init__(self, formula: str, table: Table) -> None:
        self.formula = formula
        self.table = table
        self.others: list[str] = []  # what a . stands for

    def parse(self, reserved: Iterable[str]) -> Syntax:
        sides = [text for _, text in self._split(self.formula, {"~"})]
        if len(sides) != 2 or not all(sides):
            raise self._bad("it needs one ~, with the outcome before it and the terms after, as in 'y ~ x'")
        summands = []
        offsets = []
        bars = []
        smooths: dict[str, SmoothTerm] = {}
        for sign, text in self._summands(sides[1]):
            parts = self._split(self._inside(text) or "", {"|", "||"})
            offset = self._arguments("offset", text)
            curve = self._arguments("s", text)
            if (len(parts) > 1 or offset is not None or curve is not None) and sign == "-":
                raise self._bad(f"{text} can only be added")
            if len(parts) > 1:
                if len(parts) > 2 or not all(part for _, part in parts):
                    raise self._bad(f"{text} must have the form (terms | group)")
                (_, varying), (bar, group) = parts
                bars += [(varying, columns, bar == "|") for columns in self._groups(group)]
            elif offset is not None:
                offsets.append(Expression(offset, self.table))
            elif curve is not None:
                smooth = self._smooth(text, curve)
                if smooths.setdefault(smooth.name, smooth).pieces != smooth.pieces:
                    raise self._bad(f"it has {smooth.name} twice, with different k; keep one")
                summands += [("+", line) for line in smooth.lines]
            elif len(self._split(text, {"|", "||"})) > 1:
                raise self._bad("a group needs parentheses, as in (1 | group)")
            else:
                summands.append((sign, text))
        outcome = Expression(sides[0], self.table)
        taken = {*reserved, *outcome.reads}
        taken.update(*(offset.reads for offset in offsets), *(columns for _, columns, _ in bars))
        self.others = [name for name in self.table.names if name not in taken]
        # A smooth keeps its line even in 'y ~ s(x) + . - x'.
        summands += [("+", line) for smooth in smooths.values() for line in smooth.lines]
        terms = self._terms(summands)
        for smooth in smooths.values():
            terms = _with_levels_once(terms, smooth.levels)
        if (outcome,) in terms:
            raise self._bad(f"its outcome {outcome.name!r} is also one of its terms")
        groups = [GroupTerm(self._terms(self._summands(text)), columns, is_joint) for text, columns, is_joint in bars]
        return Syntax(outcome, terms, offsets, groups, list(smooths.values()))

    def _arguments(self, function: str, text: str) -> str | None:
        """What lies between the brackets, if all of `text` is one call of that function."""
        return self._inside(text.removeprefix(function).strip()) if text.startswith(function) else None

    def _smooth(self, text: str, arguments: str) -> SmoothTerm:
        columns = []
        options: dict[str, str] = {}
        for _, argument in self._split(arguments, {","}):
            if keyword := _KEYWORD.fullmatch(argument):
                if keyword[1] not in ("k", "by") or keyword[1] in options or not keyword[2]:
                    raise self._bad(
                        f"{text} has the argument {argument}; a smooth is a penalised cubic spline that takes only k "
                        "and by, as in s(x, by=g, k=10). A cyclic spline is cc(x, df=5), and a random effect (1 | g)"
                    )
                options[keyword[1]] = keyword[2]
            elif argument:
                columns.append(argument)
        if len(columns) != 1:
            raise self._bad(
                f"{text} has {len(columns)} columns, and a smooth takes one; write s(x) + s(z) for two curves, "
                "s(x, by=g) for one for each level of g, or s(x, k=10) for fewer pieces"
            )
        pieces = options.get("k", str(_PIECES))
        if not (pieces.isdecimal() and 1 <= float(pieces) <= _MOST_PIECES):
            raise self._bad(f"{text} has k={pieces}; write a whole number of pieces from 1 to {_MOST_PIECES}")
        x = Expression(columns[0], self.table)
        if not x.reads:
            raise self._bad(f"{text} reads no column; write a column's name without quotes, as in s(x)")
        line = f"I({columns[0]})" if x.has_operator else columns[0]
        if "by" not in options:
            return SmoothTerm(f"s({x.name})", x, int(pieces), [line])
        levels = options["by"]
        by = None if len(self._split(levels, {":"})) > 1 else Expression(levels, self.table)
        if by is None or not by.reads:
            raise self._bad(f"{text} has by={levels}; make the levels one column, and write its name without quotes")
        has_levels = self.table[by.name].dtype == "category" if by.is_column else self._arguments("C", levels)
        levels = levels if has_levels else f"C({levels})"
        lines = [levels, f"{levels}:{line}"]
        return SmoothTerm(f"s({x.name}, by={by.name})", x, int(pieces), lines, by, Expression(levels, self.table))

    def _groups(self, text: str) -> list[tuple[str, ...]]:
        """`a/b` stands for the two groups a and a:b."""
        if text in self.table:
            return [(text,)]
        has_call = re.search(r"\w\s*\(", re.sub(QUOTED, "", text))
        terms = [] if has_call else self._sum(self._summands(text), [])
        if not terms or not all(term and all(factor.is_column for factor in term) for term in terms):
            raise self._bad(f"the group {text!r} must be a column, or columns joined by : or /")
        return [tuple(factor.name for factor in term) for term in terms]

    def _terms(self, summands: Iterable[tuple[str, str]]) -> list[Term]:
        """The terms of a sum, with an intercept unless it is removed, and the lower orders first."""
        return sorted(self._sum(summands, [()]), key=lambda term: sum(not factor.is_number for factor in term))

    def _sum(self, summands: Iterable[tuple[str, str]], start: list[Term]) -> list[Term]:
        terms = {frozenset(term): term for term in start}
        for sign, text in summands:
            if text == "0":
                sign = "-" if sign == "+" else "+"
                text = "1"
            for term in self._crossed(text):
                if sign == "+":
                    terms.setdefault(frozenset(term), term)
                else:
                    terms.pop(frozenset(term), None)
        return list(terms.values())

    def _crossed(self, text: str) -> list[Term]:
        (_, first), *rest = self._operands(text, {"*", "/", "%in%"})
        terms = self._interaction(first, text)
        for operator, part in rest:
            others = self._interaction(part, text)
            if operator == "*":
                self._check_square(text, terms, others)
                terms = _distinct([*terms, *others, *self._products(terms, others)])
            else:
                outer, inner = (terms, others) if operator == "/" else (others, terms)
                common = tuple(dict.fromkeys(factor for term in outer for factor in term))
                terms = _distinct([*outer, *self._products([common], inner)])
        return terms

    def _interaction(self, text: str, whole: str) -> list[Term]:
        """A number other than 1 may only scale a product, as in 2:x."""
        parts = [part for _, part in self._operands(text, {":"})]
        if text != "1" and all(map(_NUMBER.fullmatch, parts)):
            if text in self.table:
                raise self._bad(f"{text} is a number; write `{text}` in backticks for that column")
            example = whole if whole != text else "x + 2"
            raise self._bad(f"the number {parts[0]} is no term; arithmetic goes inside I(), as in I({example})")
        terms = self._power(parts[0])
        for part in parts[1:]:
            others = self._power(part)
            self._check_square(text, terms, others)
            terms = self._products(terms, others)
        return terms

    def _power(self, text: str) -> list[Term]:
        base, *exponents = (part for _, part in self._operands(text, {"**", "^"}))
        terms = self._atom(base)
        if not exponents:
            return terms
        order = int(exponents[0]) if len(exponents) == 1 and exponents[0].isdecimal() else 0
        if order < 1 or (order > 1 and len(terms) == 1 and base != "."):
            raise self._bad(
                f"{text} is no power in a formula, where (a + b)**2 means a, b and their product; "
                f"write I({text.replace('^', '**')}) for the power"
            )
        products = terms
        for _ in range(min(order, len(terms)) - 1):
            products = self._products(products, terms)
        return products

    def _atom(self, text: str) -> list[Term]:
        if text == "1":
            return [()]
        if text == ".":
            return [(Expression.column(name),) for name in self.others]
        inner = self._inside(text)
        if inner is not None and text[0] != "{":
            if len(self._split(inner, {"|", "||"})) > 1:
                raise self._bad(f"{text} is inside another term; add each group by itself, as in x + (x | group)")
            return self._sum(self._summands(inner), [])
        factor = Expression(text if inner is None else inner, self.table)
        if inner is None and factor.has_operator:
            raise self._bad(f"{text} is no term; write I({text}) to compute it")
        return [(factor,)]

    def _products(self, left: Sequence[Term], right: Sequence[Term]) -> list[Term]:
        if len(left) * len(right) <= _MOST_PRODUCTS:
            terms = _distinct(first + second for first in left for second in right)
            if len(terms) <= _MOST_TERMS:
                return [tuple(dict.fromkeys(term)) for term in terms]
        raise self._bad("it expands to too many terms; keep to low orders, as in (a + b + c)**2, of fewer columns")

    def _check_square(self, text: str, left: Sequence[Term], right: Sequence[Term]) -> None:
        """A term holds each factor once, so the square would vanish."""
        if len(left) == len(right) == 1 and right[0] and set(right[0]) <= set(left[0]):
            raise self._bad(
                f"{text} repeats a factor, which a formula counts once; write I({text.replace(':', ' * ')}) to multiply"
            )

    def _summands(self, text: str) -> Iterator[tuple[str, str]]:
        """The sign and text of each summand. Signs may follow one another, as in x + -1."""
        is_negative = False
        for sign, part in self._split(text, {"+", "-"}):
            is_negative ^= sign == "-"
            if part:
                yield "-" if is_negative else "+", part
                is_negative = False
        if not part:
            raise self._bad(f"a term is missing at the end of {text!r}")

    def _operands(self, text: str, operators: Collection[str]) -> list[tuple[str, str]]:
        parts = self._split(text, operators)
        if not all(part for _, part in parts):
            raise self._bad(f"an operator in {text!r} lacks a term; arithmetic goes inside I(), as in I(x**-1)")
        return parts

    def _split(self, text: str, separators: Collection[str]) -> list[tuple[str, str]]:
        """The pieces between separators that are outside all brackets, each with the separator before it."""
        pieces = []
        before = ""
        start = 0
        for token, depth in self._tokens(text):
            if depth == 0 and token[0] in separators:
                pieces.append((before, text[start : token.start()].strip()))
                before = token[0]
                start = token.end()
        return [*pieces, (before, text[start:].strip())]

    def _inside(self, text: str) -> str | None:
        """What one pair of brackets around all of `text` holds."""
        is_enclosed = text[:1] in _CLOSING and [depth for _, depth in self._tokens(text)].count(0) == 1
        return text[1:-1] if is_enclosed else None

    def _tokens(self, text: str) -> Iterator[tuple[re.Match[str], int]]:
        """Each word, symbol or quoted string, with the number of brackets that are open after it."""
        expected: list[str] = []
        for token in _TOKEN.finditer(text):
            if token[0] in _CLOSING:
                expected.append(_CLOSING[token[0]])
            elif token[0] in ("`", "'", '"') or (token[0] in ")]}" and [token[0]] != expected[-1:]):
                raise self._bad(f"its {token[0]} has no partner")
            elif token[0] in ")]}":
                expected.pop()
            yield token, len(expected)
        if expected:
            raise self._bad(f"it lacks a closing {expected[-1]}")

    def _bad(self, reason: str) -> ValueError:
        return bad_formula(self.formula, reason)


def _with_levels_once(terms: list[Term], levels: Expression | None) -> list[Term]:
    """Of the terms g, C(g) and C(g, contr.sum), which would be collinear, keep only the fullest spelling."""
    column = levels and _coded_column(levels)
    spellings = [term for term in terms if column and len(term) == 1 and _coded_column(term[0]) == column]
    spellings.sort(key=lambda term: len(term[0].name))
    return [term for term in terms if term not in spellings[:-1]]


def _coded_column(factor: Expression) -> str | None:
    match factor.tree:
        case ast.Name(id=name) | ast.Call(func=ast.Name(id="C"), args=[ast.Name(id=name), *_]):
            return factor.columns.get(name)
    return None


def _distinct(terms: Iterable[Term]) -> list[Term]:
    """The first of those that have the same factors."""
    first: dict[frozenset[Expression], Term] = {}
    for term in terms:
        first.setdefault(frozenset(term), term)
    return list(first.values())


def _check_quoting(formula: str, columns: Iterable[str]) -> None:
    """Unquoted, `dose-mg` would read as dose without mg."""
    bare = re.sub(QUOTED, "`", formula)
    for name in columns:
        plain = re.fullmatch(r"[\w.\s]*", name) and " " not in name.strip()
        if not plain and re.search(r"\w", name) and re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", bare):
            raise bad_formula(
                formula,
                f"the data have a column {name!r}, which a formula would take apart. Write `{name}` in backticks to "
                "use that column, or change the spacing to mean the expression",
            )
