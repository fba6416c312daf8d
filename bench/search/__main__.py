"""Fit small random problems, and compare each fit with a reference that shares no code with fastprox.

A fit is right, wrong (and marked converged), refused or slow; or it is skipped, if its reference is too rough. By the
normal approximation, a right fit is called wrong under twice in a million. The exit status is 1 if a fit is wrong, or
if the fits' Monte Carlo errors are not calibrated. To repeat one problem, name its kind and pass --seed.
"""

import multiprocessing
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from bench import console
from bench.search import calibration, trial
from bench.search.calls import ROUTES
from bench.search.kinds import KINDS
from bench.search.trial import OUTCOMES, Result


def results_of(kinds: list[str], seeds: range, processes: int | None, seconds: float) -> Iterator[Result]:
    run = partial(trial.run, seconds=seconds)
    jobs = [(kind, seed) for seed in seeds for kind in kinds]
    if processes == 1:
        yield from (run(*job) for job in jobs)
        return
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(run, *zip(*jobs, strict=True))


def show_outcomes(groups: dict[str, list[Result]]) -> None:
    console.row("", *OUTCOMES, "median fit, s")
    for name, results in groups.items():
        tally = Counter(each.outcome for each in results)
        seconds = np.median([each.seconds for each in results] or [np.nan])
        console.row(name, *(tally[outcome] for outcome in OUTCOMES), f"{seconds:.2f}")


def show_calibration(groups: dict[str, list[Result]]) -> list[str]:
    """Print the root mean squares of the errors over their own Monte Carlo errors, and return what is off."""
    faults = []
    console.row("", "fits", *calibration.QUANTITIES, "empty tails")
    for name, results in groups.items():
        scores = [each.score for each in results if each.score]
        if scores:
            sizes = [f"{np.sqrt(np.mean(z**2)):.2f}" for z in calibration.errors(scores)]
            empty = f"{sum(each.unvisited for each in scores)} ({sum(each.due for each in scores):.0f})"
            console.row(name, len(scores), *sizes, empty)
            faults += [f"{name}: {fault}" for fault in calibration.faults(scores)]
    return faults


def main() -> int:
    parser = console.parser(__doc__, KINDS)
    parser.add_argument("--count", type=int, default=200, help="problems of each kind")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seed", type=int, help="run only this problem, and print it whatever its outcome")
    parser.add_argument("--processes", type=int, help="the default is one for each core")
    parser.add_argument("--seconds", type=float, default=trial.SECONDS, help="after which a fit is slow")
    options = parser.parse_args()
    if options.seed is not None:
        results = [trial.run(kind, options.seed, options.seconds) for kind in options.workloads]
        print(*results, sep="\n")
        return any(each.outcome == "wrong" for each in results)

    results = []
    seeds = range(options.first_seed, options.first_seed + options.count)
    for result in results_of(options.workloads, seeds, options.processes, options.seconds):
        results.append(result)
        if result.is_failure:
            print(result, flush=True)
    by_kind = {kind: [each for each in results if each.kind == kind] for kind in options.workloads} | {"all": results}
    print("\nBy kind")
    show_outcomes(by_kind)
    unfair = sum(each.is_failure and each.outcome != "wrong" for each in results)
    print(f"  Of those refused or slow, {unfair} were not of a kind for which that is fair.")
    print("\nBy the routes that finished fits took")
    show_outcomes({route: [each for each in results if route in each.routes] for route in ROUTES})
    print("\nErrors over Monte Carlo errors, which should be near 1; and 0.1% tails with no draw (due by chance)")
    faults = show_calibration(by_kind)
    print(*faults, sep="\n")
    return bool(faults) or any(each.outcome == "wrong" for each in results)


if __name__ == "__main__":
    raise SystemExit(main())
