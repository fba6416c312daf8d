"""Names cut to fit a table or a plot, so that each can still be told from the others."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from os.path import commonprefix
from unicodedata import combining, east_asian_width

import numpy as np

_WIDTH = 40  # with a summary's numbers, a line then has about 110 columns
_GAP = "..."
# A kept part begins with its word and the sign before that, or with ten letters of a long word.
_WORD_START = re.compile(r"[^\w .]?[^\W_]{0,10}$")


def short_names(names: Iterable[object], width: int = _WIDTH) -> list[str]:
    """Each name on one line. A long one keeps its ends, and the places at which it departs from the others.

    Any that would still look alike are followed by their positions, as in "a #3".
    """
    texts = list(map(str, names))
    lines = ["".join(letter if letter.isprintable() else " " for letter in text) for text in texts]
    ordered = sorted(set(lines))
    shared = np.array([len(commonprefix(pair)) for pair in pairwise(ordered)], int)  # noqa: RUF071
    short = {}
    for at, line in enumerate(ordered):
        if columns(line) > width:
            # In sorted order, two names share the least of what the neighbours between them share.
            forks = np.union1d(np.minimum.accumulate(shared[at:]), np.minimum.accumulate(shared[:at][::-1]))
            short[line] = _cut(line, forks.tolist(), width)
    lines = [short.get(line, line) for line in lines]
    uses = Counter(line.strip() for line in dict(zip(texts, lines, strict=True)).values())
    return [line if uses[line.strip()] == 1 else f"{line} #{at}" for at, line in enumerate(lines)]


def short_name(name: object, width: int = _WIDTH) -> str:
    return short_names([name], width)[0]


def columns(text: str) -> int:
    """The width in a terminal, where a Chinese character takes two columns and an accent none."""
    if text.isascii():
        return len(text)
    return sum(0 if combining(letter) else 2 if east_asian_width(letter) in "WF" else 1 for letter in text)


def _cut(name: str, forks: list[int], width: int) -> str:
    """Keep as much as fits after the start and after each fork. If there are too many, the last forks matter most."""
    starts = {}
    for fork in [fork for fork in forks if fork][-(width // 8) :]:
        starts[fork] = fork - len(_WORD_START.findall(name[max(fork - width, 0) : fork])[0])
    for reach in range(width, 0, -1):
        spans = [(start, fork + reach) for fork, start in starts.items()]
        ends = [(0, reach * 2 // 3 if starts else reach), (len(name) - (reach // 3 if starts else reach), len(name))]
        text = _joined(name, sorted(spans + ends))
        if columns(text) <= width:
            return text
    return _joined(name, [(fork, fork + 3) for fork in (0, *starts)] + [(len(name), len(name))])


def _joined(name: str, spans: list[tuple[int, int]]) -> str:
    """The parts of the name that sorted spans cover. A gap is marked only where that saves room."""
    text = ""
    done = 0
    for start, stop in spans:
        if start - done > len(_GAP):
            text += _GAP
            done = start
        text += name[done:stop]
        done = max(done, stop)
    return text
