"""The kernels in NumPy, on all chains at once."""

from collections.abc import Callable

import numpy as np

from bench.workloads import Workload


def prepare(workload: Workload) -> Callable[[], np.ndarray]:
    """Return a call that runs the workload and gives the last positions."""
    step = {"lmc": _lmc, "proximal": _proximal}[workload.method]
    start, rng = workload.model.mode, np.random.Generator(np.random.SFC64(1))

    def run() -> np.ndarray:
        x = np.tile(start, (workload.chains, 1))
        for _ in range(workload.steps):
            step(workload, x, rng)
        return x

    return run


def _lmc(workload: Workload, x: np.ndarray, rng: np.random.Generator) -> None:
    move = workload.model.gradient(x)
    move *= workload.step_size
    x -= move
    rng.standard_normal(out=move)
    move *= np.sqrt(2 * workload.step_size)
    x += move


def _proximal(workload: Workload, x: np.ndarray, rng: np.random.Generator) -> None:
    model, h = workload.model, workload.step_size
    precision = model.convexity + 1 / h
    y = x + np.sqrt(h) * rng.standard_normal(x.shape)
    # The tangent at y gives exact draws, and at these step sizes a prox point would not pay for itself.
    value, slope = model.potential(y), model.gradient(y)
    waiting = np.arange(len(x))
    while waiting.size:
        move = rng.standard_normal(y.shape)
        move *= precision**-0.5
        move -= slope / precision
        proposal = y + move
        tangent = value + np.vecdot(slope, move) + model.convexity / 2 * np.vecdot(move, move)
        again = rng.standard_exponential(waiting.size) < model.potential(proposal) - tangent
        x[waiting] = proposal
        waiting, y, value, slope = waiting[again], y[again], value[again], slope[again]
