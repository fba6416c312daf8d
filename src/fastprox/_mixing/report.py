"""The text of a summary."""

import math
import textwrap

from fastprox._diagnostics._table import as_text as table_text
from fastprox.theory.bracket import Bracket, as_text


def at_most(bound: float) -> str:
    if bound == math.inf:
        return "none"
    # Rounded up, so that what is printed is still a bound.
    unit = min(1.0, 10.0 ** (math.floor(math.log10(bound)) - 3)) if bound else 1.0
    return f"<= {math.ceil(bound / unit - 1e-9) * unit:.10g}"


def estimate_of(bracket: Bracket) -> str:
    return "none" if bracket.estimate is None else as_text(bracket.estimate, 3)


def report(title: str, rows: list[list[str]], notes: list[str]) -> str:
    remarks = [textwrap.fill(note, 100, initial_indent="- ", subsequent_indent="  ") for note in notes if note]
    return "\n".join([title, "", table_text(rows), "", *remarks])
