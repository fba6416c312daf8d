"""Fit random small posteriors with default settings, and compare each with quadrature.

A figure is the root mean square of the errors over their own Monte Carlo errors, so it should be near 1.
"Empty tails" counts the 0.1% tails that got no draw, beside the number that chance would leave empty.
"""

import numpy as np

from bench import console
from bench.calibration import problems, scores
from bench.calibration.fits import fit_all


def show(name: str, scored: list[scores.Score], raised: list[str]) -> None:
    """Print one row."""
    sizes = [f"{np.sqrt(np.mean(z**2)):.2f}" for z in scores.errors(scored)]
    empty = f"{sum(each.unvisited for each in scored)} ({sum(each.due for each in scored):.0f})"
    console.row(name, len(scored) + len(raised), len(raised), *sizes, empty)


def main() -> int:
    parser = console.parser(__doc__, problems.KINDS)
    parser.add_argument("--fits", type=int, default=200, help="of each kind")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    console.row("", "fits", "raised", *scores.QUANTITIES, "empty tails")
    all_scored, all_raised, faults = [], [], []
    for kind in options.workloads:
        scored, raised = fit_all(kind, range(options.first_seed, options.first_seed + options.fits))
        show(kind, scored, raised)
        all_scored += scored
        all_raised += raised
        faults += [f"{kind}: {fault}" for fault in scores.faults(scored)]
    show("all", all_scored, all_raised)
    faults += [f"all: {fault}" for fault in scores.faults(all_scored)] + all_raised
    print("\n".join(faults) or "Calibrated.")
    return bool(faults)


if __name__ == "__main__":
    raise SystemExit(main())
