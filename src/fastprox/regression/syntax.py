"""Split a formula into the parts that formulaic can read: the outcome, the terms, the offsets and the groups."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_QUOTED = r"`[^`]*`|'(?:\\.|[^'\\])*'|\"(?:\\.|[^\"\\])*\""
_TOKEN = re.compile(rf"{_QUOTED}|\|\||.", re.DOTALL)
_NAME = re.compile(rf"Q\(\s*(['\"])(.*?)\1\s*\)|`([^`]*)`|{_QUOTED}|(?<![\w.])([^\W\d][\w.]*)(\s*(?:\(|=(?!=)))?")
_CLOSING = {"(": ")", "[": "]", "{": "}"}


class GroupTerm(NamedTuple):
    """(terms | groups), or (terms || groups) if not `correlated`."""

    terms: str
    groups: str
    correlated: bool


class Syntax(NamedTuple):
    outcome: str
    terms: str
    offsets: tuple[str, ...]
    groups: tuple[GroupTerm, ...]


def parse(formula: str, columns: Iterable[str], reserved: Iterable[str] = ()) -> Syntax:
    """A `.` stands for all `columns` but the outcome's and the `reserved`."""
    if not isinstance(formula, str):
        raise TypeError(f"formula is a {type(formula).__name__}; pass text such as 'y ~ x + (1 | group)'.")
    columns = list(columns)
    _check_quoting(formula, columns)
    sides = [text for _, text in _split(formula, {"~"}, formula)]
    if len(sides) != 2 or not all(sides):
        raise bad_formula(formula, "it needs one ~, with the outcome before it and the terms after, as in 'y ~ x'")
    terms, offsets, groups = [], [], []
    for sign, text in _split(sides[1], {"+", "-"}, formula):
        inner = _inside(text, formula)
        bars = [] if inner is None else _split(inner, {"|", "||"}, formula)
        offset = _inside(text.removeprefix("offset").strip(), formula) if text.startswith("offset") else None
        if (len(bars) > 1 or offset is not None) and sign == "-":
            raise bad_formula(formula, f"{text} can only be added")
        if len(bars) > 1:
            if len(bars) > 2 or not all(part for _, part in bars):
                raise bad_formula(formula, f"{text} must have the form (terms | group)")
            groups.append(GroupTerm(bars[0][1], bars[1][1], bars[1][0] == "|"))
        elif offset is not None:
            offsets.append(offset)
        elif text == ".":
            taken = {*columns_in(sides[0], columns), *reserved}
            terms += [f"{sign or '+'} `{name}`" for name in columns if name not in taken]
        elif len(_split(text, {"|", "||"}, formula)) > 1:
            raise bad_formula(formula, "a group needs parentheses, as in (1 | group)")
        elif sign or text:
            terms.append(f"{sign or '+'} {text}")
    return Syntax(sides[0], " ".join(["1", *terms]), tuple(offsets), tuple(groups))


def columns_in(text: str, columns: Iterable[str]) -> list[str]:
    """Those that `text` reads. A function or a keyword of the same name does not count."""
    names = set()
    for _, quoted, backticked, plain, follower in _NAME.findall(text):
        names |= {quoted, backticked, plain.partition(".")[0] if "." in plain or not follower else ""}
        if not follower:
            names.add(plain)
    return [name for name in columns if name and name in names]


def bad_formula(formula: str, reason: str) -> ValueError:
    return ValueError(f"formula is {formula!r}, but {reason}.")


def _check_quoting(formula: str, columns: list[str]) -> None:
    """Unquoted, `dose-mg` would read as dose without mg."""
    bare = re.sub(_QUOTED, "`", formula)
    for name in columns:
        plain = re.fullmatch(r"[\w.\s]*", name) and " " not in name.strip()
        if not plain and re.search(r"\w", name) and re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", bare):
            raise bad_formula(
                formula,
                f"the data have a column {name!r}, which a formula would take apart. Write `{name}` in backticks to "
                "use that column, or change the spacing to mean the expression",
            )


def _tokens(text: str, formula: str) -> Iterator[tuple[re.Match[str], int]]:
    """Each character or quoted string, with the number of brackets that are open after it."""
    expected: list[str] = []
    for token in _TOKEN.finditer(text):
        if token[0] in _CLOSING:
            expected.append(_CLOSING[token[0]])
        elif token[0] in ("`", "'", '"') or (token[0] in ")]}" and [token[0]] != expected[-1:]):
            raise bad_formula(formula, f"its {token[0]} has no partner")
        elif token[0] in ")]}":
            expected.pop()
        yield token, len(expected)
    if expected:
        raise bad_formula(formula, f"it lacks a closing {expected[-1]}")


def _split(text: str, separators: set[str], formula: str) -> list[tuple[str, str]]:
    """The pieces between separators that are outside all brackets, each with the separator before it."""
    pieces, before, start = [], "", 0
    for token, depth in _tokens(text, formula):
        if depth == 0 and token[0] in separators:
            pieces.append((before, text[start : token.start()].strip()))
            before, start = token[0], token.end()
    return [*pieces, (before, text[start:].strip())]


def _inside(text: str, formula: str) -> str | None:
    """What one pair of parentheses around all of `text` holds."""
    depths = [depth for _, depth in _tokens(text, formula)]
    return text[1:-1] if text.startswith("(") and depths.count(0) == 1 else None
