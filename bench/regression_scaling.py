"""Time and memory of a default fit of `y ~ x + (1 | group)`, up to a million rows in 30,000 groups.

A workload is family:rows:groups. Each runs in a new process. The time includes reading the formula, and the memory is
the rise in the process's peak, which includes the draws.
"""

import resource
import time

import numpy as np
import pandas as pd

from bench import console
from bench.timing import isolated

SIZES = ["10000:300", "100000:300", "100000:3000", "1000000:3000", "1000000:30000"]
WORKLOADS = [f"{family}:{size}" for family in ("gaussian", "logistic") for size in SIZES]


def measure(family: str, rows: int, groups: int, ess: int) -> tuple[str, ...]:
    import fastprox as fp

    rng = np.random.default_rng(0)
    group, x = rng.integers(groups, size=rows), rng.standard_normal(rows)
    eta = 0.5 * x + 0.7 * rng.standard_normal(groups)[group]
    y = eta + rng.standard_normal(rows) if family == "gaussian" else eta + rng.logistic(size=rows) > 0
    table = pd.DataFrame({"y": y, "x": x, "group": group})
    small = table[:100].assign(group=group[:100] % 5)  # to finish the imports
    fp.sample(fp.Regression("y ~ x + (1 | group)", small, family=family), rng=0, progress=False)
    peak, began, work = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter(), time.process_time()
    fit = fp.sample(fp.Regression("y ~ x + (1 | group)", table, family=family), ess=ess, rng=0, progress=False)
    seconds, work = time.perf_counter() - began, time.process_time() - work
    megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak) / 1000
    gradients = fit.stats.gradients + fit.stats.warmup.gradients
    sd = fit["sd(Intercept|group)"].mean()
    return (
        f"{seconds:.2f}",
        f"{work:.2f}",
        f"{gradients:,}",
        f"{megabytes:,.0f}",
        f"{fit.draws.nbytes / 1e6:,.0f}",
        f"{sd:.3f}",
    )


def main() -> None:
    parser = console.parser(__doc__, WORKLOADS)
    parser.add_argument("--ess", type=int, default=4000)
    options = parser.parse_args()
    console.row("", "seconds", "CPU seconds", "gradients", "memory, MB", "draws, MB", "sd (0.7)")
    for name in options.workloads:
        family, rows, groups = name.split(":")
        console.row(name, *isolated(measure, family, int(rows), int(groups), options.ess))


if __name__ == "__main__":
    main()
