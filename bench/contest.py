"""Timing one contestant on a kernel workload. Call these through `timing.isolated`."""

from collections.abc import Callable
from importlib import import_module

import numpy as np

from bench.timing import CALLS, Timing, median_of
from bench.workloads import Workload


def time_steps(workload: Workload, run: Callable[[], np.ndarray], calls: int = CALLS) -> Timing[np.ndarray]:
    """Return microseconds per chain and step, of the median call and of the first, and the last positions."""
    seconds, first, positions = median_of(run, calls)
    return Timing(workload.microseconds(seconds), workload.microseconds(first), positions)


def time_fastprox(workload: Workload, threads: int | None = None, calls: int = CALLS) -> Timing[np.ndarray]:
    """Time the whole `evolve` call."""
    evolve = workload.evolve(threads)
    return time_steps(workload, lambda: evolve().positions, calls)


def time_peer(workload: Workload, peer: str, calls: int = CALLS) -> Timing[np.ndarray]:
    """Time a peer, whose first call compiles it."""
    return time_steps(workload, import_module(f"bench.peers.with_{peer}").prepare(workload), calls)
