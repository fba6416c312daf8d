"""Each kernel beside this machine's limit, one chain beside a Numba loop, and the fixed cost of a call.

Set FASTPROX_SIMD=avx2 for that instruction set's figures.
"""

from dataclasses import replace

import fastprox
from bench import console, machine
from bench.contest import time_fastprox, time_peer
from bench.models import LogisticRegression
from bench.timing import isolated, median_of
from bench.workloads import WORKLOADS, Workload

SHARE_GOAL = 0.6
ONE_CHAIN_STEPS = 20_000
CALL_GOAL_SECONDS = 1e-3


def useful_rate(workload: Workload) -> float:
    """Return a regression's matrix operations per second, or another target's normal numbers per second.

    Only work that the algorithm needs counts: not idle lanes, and not the link function.
    """
    seconds, _, run = median_of(workload.evolve())
    trials = run.stats.trials if workload.method == "proximal" else 0
    if isinstance(workload.model, LogisticRegression):
        # A gradient is two products with X, and a trial's value is one.
        return 2 * workload.model.X.size * (2 * run.stats.gradients + trials) / seconds
    return workload.model.mode.size * (workload.chains * workload.steps + trials) / seconds


def call_seconds(workload: Workload) -> float:
    """Return the time of a call that runs one chain for one step."""
    return median_of(replace(workload, chains=1, steps=1).evolve())[0]


def main() -> None:
    options = console.parser(__doc__, WORKLOADS).parse_args()
    workloads = {name: WORKLOADS[name]() for name in options.workloads}
    fastprox.show_config()

    print(f"\nShare of the machine's limit (goal {SHARE_GOAL:.0%})")
    console.row("", "unit, 1e9/s", "kernel", "limit", "share", "goal")
    flops, normals = machine.peak_flops(), machine.peak_normals()
    for name, workload in workloads.items():
        unit, limit = ("flops", flops) if isinstance(workload.model, LogisticRegression) else ("normals", normals)
        rate = isolated(useful_rate, workload)
        figures = f"{rate / 1e9:.2f}", f"{limit / 1e9:.2f}", f"{rate / limit:.0%}"
        console.row(name, unit, *figures, console.outcome(rate >= SHARE_GOAL * limit))

    print(f"\nOne chain of {ONE_CHAIN_STEPS:,} steps, in microseconds a step (goal: no slower than Numba)")
    console.row("", "fastprox", "numba", "over ours", "goal")
    for name, workload in workloads.items():
        alone = replace(workload, chains=1, steps=ONE_CHAIN_STEPS)
        ours, theirs = isolated(time_fastprox, alone)[0], isolated(time_peer, alone, "numba")[0]
        console.row(name, f"{ours:.3f}", f"{theirs:.3f}", f"{theirs / ours:.2f}", console.outcome(ours <= theirs))

    print(f"\nA call of one chain and one step (goal: under {1e3 * CALL_GOAL_SECONDS:g} ms)")
    console.row("", "milliseconds", "goal")
    for name, workload in workloads.items():
        seconds = isolated(call_seconds, workload)
        console.row(name, f"{1e3 * seconds:.3f}", console.outcome(seconds < CALL_GOAL_SECONDS))


if __name__ == "__main__":
    main()
