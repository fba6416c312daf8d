"""The choice of a fit's quantities by name or by pattern."""

import difflib
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from fastprox._validation.variables import Variable

_SUGGESTIONS = 3


def selected(argument: str, patterns: Any, names: Sequence[str], variables: Sequence[Variable]) -> list[int]:
    """The places of the names that match one pattern or any of several, in the names' own order."""
    listed = list(patterns) if isinstance(patterns, Iterable) and not isinstance(patterns, str | bytes) else [patterns]
    if not listed or not all(isinstance(pattern, str) for pattern in listed):
        raise (TypeError if listed else ValueError)(
            f"{argument} is {patterns!r:.60}; pass a name such as {names[0]!r}, a pattern in which * stands for any "
            "text, or a list of them."
        )
    return sorted({at for pattern in listed for at in matches(argument, str(pattern), names, variables)})


def matches(argument: str, pattern: str, names: Sequence[str], variables: Sequence[Variable]) -> list[int]:
    """A quantity's name or a variable's stands for itself, even if it holds a star, as "I(x ** 2)" does."""
    if pattern in names:
        return [names.index(pattern)]
    for variable in variables:
        if variable.name == pattern:
            return list(range(len(names))[variable.places])
    if places := _matching(pattern, names):
        return places
    known = list(dict.fromkeys([*(variable.name for variable in variables), *names]))
    raise ValueError(
        f"{argument} holds {pattern!r}, which matches no name; pass one such as {suggestions(pattern, known)}. "
        "A pattern must match a whole name, and only * is special: it stands for any text."
    )


def suggestions(pattern: str, names: Sequence[str]) -> str:
    """A few names that hold the pattern or nearly spell it, or else the first few."""
    holding = [names[at] for at in _matching(f"*{pattern.lower()}*", [name.lower() for name in names])]
    near = holding or difflib.get_close_matches(pattern.replace("*", ""), names, _SUGGESTIONS) or names
    return " or ".join(map(repr, near[:_SUGGESTIONS]))


def _matching(pattern: str, names: Sequence[str]) -> list[int]:
    escaped = re.sub(r"[?\[]", r"[\g<0>]", pattern)
    return [at for at, name in enumerate(names) if fnmatchcase(name, escaped)]
