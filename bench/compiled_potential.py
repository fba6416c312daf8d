"""A user's Numba potential, run by fastprox as a cfunc and by the same sampler written as a prange loop."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numba
import numpy as np
from numba import types

import fastprox
from bench import console
from bench.agreement import verdict
from bench.peers.with_numba import evaluator
from bench.timing import isolated
from bench.workloads import WORKLOADS, Workload, time_peer

# MALA needs the value and the gradient at every point, so both sides make the same calls.
CASES: dict[str, Callable[[], Workload]] = {
    "gaussian": lambda: replace(WORKLOADS["lmc_gaussian"](), method="mala", chains=1024),
    "product": lambda: replace(WORKLOADS["prox_product"](), method="mala", step_size=0.5),
    "logistic": lambda: replace(WORKLOADS["lmc_logistic"](), method="mala"),
}


def time_cfunc(workload: Workload, calls: int) -> tuple[float, np.ndarray]:
    """Return fastprox's microseconds per chain and step, and the last positions."""
    evaluate = evaluator(workload.model)
    doubles = types.CPointer(types.float64)

    @numba.cfunc(types.intc(types.uintp, doubles, doubles, doubles, types.voidptr), fastmath=True)
    def log_density(dim: int, x: Any, gradient: Any, logp: Any, _: Any) -> int:
        slope = numba.carray(gradient, dim)
        logp[0] = -evaluate(numba.carray(x, dim), slope, True, True)
        for i in range(dim):
            slope[i] = -slope[i]
        return 0

    target = fastprox.Potential.from_log_density(log_density, dim=workload.model.mode.size)
    evolve = workload.evolve(target=target)
    return workload.time(lambda: evolve().positions, calls)


def main() -> int:
    parser = console.parser(__doc__, CASES)
    console.add_calls(parser)
    options = parser.parse_args()
    console.table("Target", "fastprox", "The loop", "Ratio")
    agreed = []
    for name in options.workloads:
        workload = CASES[name]()
        ours, positions = isolated(time_cfunc, workload, options.calls)
        theirs, expected = isolated(time_peer, workload, options.calls, "numba")
        agreed.append(workload.estimates(positions).agree_with(workload.estimates(expected)))
        console.note(f"{name}: the loop {verdict(agreed[-1])}")
        console.cells(f"`{name}`", console.figure(ours), console.figure(theirs), console.ratio(theirs / ours))
    return agreed.count(False)


if __name__ == "__main__":
    raise SystemExit(main())
