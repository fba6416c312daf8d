"""Run the manual's programs, and write what they print into its pages: ``python tools/outputs.py [PAGE ...]``.

A `text` block straight after a `python` block is that program's output. tests/test_docs.py compares the two word for
word and number for number, apart from spacing. Monte Carlo figures change with the instruction set and the version, so
a comment between the blocks may give them room, as in ``<!-- within 0.05 -->`` or ``<!-- within 2 or 10% -->``. Make
it at least five sds of the difference between two seeds, so that a right figure fails under once in a million. The
rows of a fit's summary need no comment, since their own sds set their room. A last line of ``...`` stands for the rest.
"""

import contextlib
import io
import re
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

ROOT = Path(__file__).parents[1]
# A fence that says more than the language, as in `python title="not run"`, is left out.
EXAMPLE = re.compile(
    r"^```python\n(?P<program>.*?)^```\n"
    r"(?:\n(?:<!-- within (?P<room>[^\n]*) -->\n)?```text\n(?P<shown>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if EXAMPLE.search(page.read_text())]
NUMBER = r"-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d*)?(?:e[-+]?\d+)?"
SUMMARY_ROW = re.compile(rf"^(\S.*?)((?: +{NUMBER}){{8}})$", re.MULTILINE)
# The room for a summary's mean, sd and two quantiles, in posterior sds. Each is five sds of the difference between two
# runs of 4,000 effective draws, on a law with an exponential tail.
ESTIMATE_ROOM = (0.12, 0.2, 0.7, 0.7)
# A run may overshoot its ESS, so its mcse and its two ESSs need only agree within this factor.
PRECISION_FACTOR = 3
RHAT_ROOM = 0.011  # R-hat lies between about 1 and the 1.01 that convergence asks for.
REST = "...\n"
WIDTH = 120


def run(text: str, name: str) -> Iterator[tuple[re.Match[str], str]]:
    """Run a page's programs in order, in one namespace, and yield each with what it printed."""
    names = {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        padding = "\n" * text.count("\n", 0, example.start("program"))  # This gives a traceback the page's line.
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(padding + example["program"], name, "exec"), names)
        lines = printed.getvalue().splitlines(keepends=True)
        shown = (example["shown"] or "").splitlines(keepends=True)
        if shown[-1:] == [REST]:
            lines[len(shown) - 1 :] = [REST]
        yield example, "".join(lines)


def differences(shown: str, printed: str, room: str | None = None) -> list[str]:
    """Return each way in which the printed text departs from what the page shows."""
    absolute = 0.0
    relative = 0.0
    for part in room.split(" or ") if room else ():
        if part.endswith("%"):
            relative = float(part[:-1]) / 100
        else:
            absolute = float(part)

    shown_words, shown_numbers = _split(SUMMARY_ROW.sub(r"\1", shown))
    words, numbers = _split(SUMMARY_ROW.sub(r"\1", printed))
    if words != shown_words:
        return [f"{old!r} is now {new!r}" for old, new in zip_longest(shown_words, words) if old != new][:1]
    figures = [(old, new, max(absolute, relative * abs(old))) for old, new in zip(shown_numbers, numbers, strict=True)]
    for (_, old_row), (_, new_row) in zip(SUMMARY_ROW.findall(shown), SUMMARY_ROW.findall(printed), strict=True):
        figures += _row_figures(_split(old_row)[1], _split(new_row)[1])
    return [f"{old:g} is now {new:g}" for old, new, allowed in figures if abs(new - old) > allowed]


def _split(text: str) -> tuple[list[str], list[float]]:
    """Return the words, with a # for each number, and the numbers."""
    words = re.findall(r"\w+|\S", re.sub(NUMBER, "#", text))
    return words, [float(number.replace(",", "")) for number in re.findall(NUMBER, text)]


def _row_figures(old: list[float], new: list[float]) -> list[tuple[float, float, float]]:
    """Pair the eight figures of two rows of a summary, each with its room."""
    sd = old[1]
    rooms = [share * sd for share in ESTIMATE_ROOM]
    rooms += [(PRECISION_FACTOR - 1) * min(pair) for pair in zip(old[4:7], new[4:7], strict=True)]
    return list(zip(old, new, [*rooms, RHAT_ROOM], strict=True))


def refreshed(text: str, name: str) -> str:
    """Return the page with today's output in each of its output blocks."""
    for example, printed in reversed(list(run(text, name))):
        if example["shown"] is not None:
            lines = "".join(textwrap.fill(line, WIDTH) + "\n" for line in printed.splitlines())
            text = text[: example.start("shown")] + lines + text[example.end("shown") :]
    return text


def main() -> None:
    pages = [Path(name).resolve() for name in sys.argv[1:]] or PAGES
    for page in pages:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            page.write_text(refreshed(page.read_text(), str(page)))


if __name__ == "__main__":
    main()
