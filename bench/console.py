"""The command line and the printed tables that the benchmarks share."""

import argparse
from collections.abc import Collection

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


def add_calls(parser: argparse.ArgumentParser, default: int = CALLS) -> None:
    """Add the option that sets how often every contestant is timed."""
    parser.add_argument("--calls", type=int, default=default, help="timed calls of each contestant, after a first")


def row(name: str, *cells: object) -> None:
    """Print one line of a table at once, since the next may be a minute away."""
    print(f"  {name:<22}" + "".join(f"{cell!s:>14}" for cell in cells), flush=True)


def outcome(met: bool) -> str:
    """Say whether a goal was met, so that a miss stands out."""
    return "met" if met else "MISSED"


def at_least(ratio: float, goal: float) -> str:
    """Put a ratio beside its goal."""
    return f"{ratio:.2f}x (goal {goal:g}x: {outcome(ratio >= goal)})"
