"""Each kernel beside this machine's limit, one chain beside a Numba loop, and the fixed cost of a call.

Set FASTPROX_SIMD=avx2 for that instruction set's figures.
"""

from dataclasses import replace

from bench import console, machine
from bench.models import LogisticRegression
from bench.timing import isolated, median_of
from bench.workloads import WORKLOADS, Workload, time_fastprox, time_peer

ONE_CHAIN_STEPS = 20_000  # enough to hide the fixed cost of a call


def useful_rate(workload: Workload, calls: int) -> float:
    """Return a regression's matrix operations per second, or another target's normal numbers per second.

    Only work that the algorithm needs counts: not idle lanes, and not the link function.
    """
    seconds, run = median_of(workload.evolve(), calls)
    trials = run.stats.trials if workload.method == "proximal" else 0
    if isinstance(workload.model, LogisticRegression):
        # A gradient is two products with X, and a trial's value is one.
        return 2 * workload.model.X.size * (2 * run.stats.gradients + trials) / seconds
    return workload.model.mode.size * (workload.chains * workload.steps + trials) / seconds


def main() -> None:
    parser = console.parser(__doc__, WORKLOADS)
    console.add_calls(parser)
    options = parser.parse_args()
    limits = {"flops": machine.peak_flops(), "normals": machine.peak_normals()}
    console.table(
        "Workload", "Limit, billions a second", "Share", "One chain, ratio to Numba", "A call of one step, ms"
    )
    for name in options.workloads:
        workload = WORKLOADS[name]()
        unit = "flops" if isinstance(workload.model, LogisticRegression) else "normals"
        share = isolated(useful_rate, workload, options.calls) / limits[unit]
        alone = replace(workload, chains=1, steps=ONE_CHAIN_STEPS)
        ours, _ = isolated(time_fastprox, alone, options.calls)
        theirs, _ = isolated(time_peer, alone, options.calls, "numba")
        microseconds, _ = isolated(time_fastprox, replace(alone, steps=1), options.calls)
        limit = f"{console.figure(limits[unit] / 1e9)} {unit}"
        console.cells(f"`{name}`", limit, f"{share:.0%}", console.ratio(theirs / ours), f"{microseconds / 1e3:.2f}")


if __name__ == "__main__":
    main()
