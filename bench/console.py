"""The command line and the printed tables that the benchmarks share."""

import argparse
import sys
from collections.abc import Collection
from pathlib import Path

from bench.timing import CALLS


def parser(description: str | None, workloads: Collection[str] = ()) -> argparse.ArgumentParser:
    """Start a parser whose positional arguments choose among `workloads`, all by default."""

    def known(name: str) -> str:
        if name not in workloads:
            raise argparse.ArgumentTypeError(f"{name!r} is unknown; choose from {', '.join(workloads)}")
        return name

    result = argparse.ArgumentParser(description=description)
    if workloads:
        result.add_argument(
            "workloads", nargs="*", type=known, default=list(workloads), help=f"any of {', '.join(workloads)}"
        )
    return result


def add_peers(parser: argparse.ArgumentParser, peers: Collection[str]) -> None:
    """Add the options that choose peers or skip them."""
    parser.add_argument("--peers", nargs="+", choices=peers, default=list(peers), help="run only these peers")
    parser.add_argument("--no-peers", dest="peers", action="store_const", const=[], help="run only fastprox")


def add_calls(parser: argparse.ArgumentParser) -> None:
    """Add the option that sets how often every contestant is timed."""
    parser.add_argument("--calls", type=int, default=CALLS, help="timed calls of each contestant, after a first")


def add_data(parser: argparse.ArgumentParser) -> None:
    """Add the option that says where the data sets are."""
    parser.add_argument("--data", type=Path, help="the folder of the data sets that docs/performance.md describes")


def row(name: str, *cells: object) -> None:
    """Print one line of a table with aligned columns."""
    print(f"  {name:<22}" + "".join(f"{cell!s:>14}" for cell in cells), flush=True)


def table(*headings: str) -> None:
    """Begin a Markdown table, as docs/performance.md has it."""
    cells(*headings)
    print("|---" * len(headings) + "|", flush=True)


def cells(*values: object) -> None:
    """Print one row of a Markdown table at once, since the next may be a minute away."""
    print("| " + " | ".join(map(str, values)) + " |", flush=True)


def note(text: str) -> None:
    """Report a detail, apart from the table."""
    print(text, file=sys.stderr, flush=True)


def figure(value: float, digits: int = 3) -> str:
    """Round to significant digits, and write the result with no exponent."""
    rounded = f"{value:.{digits - 1}e}"
    decimals = max(digits - 1 - int(rounded.partition("e")[2]), 0)
    return f"{float(rounded):,.{decimals}f}"


def ratio(value: float) -> str:
    """Round a ratio of times to two digits, since a third would not repeat."""
    return figure(value, 2)
