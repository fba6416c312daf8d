"""The four kernel workloads: a target, a sampler and a number of chains and steps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, Literal

import numpy as np

from bench.agreement import Estimates
from bench.data import breast_cancer
from bench.models import DiagonalGaussian, LogisticProduct, Model
from bench.timing import median_of


@dataclass(frozen=True)
class Workload:
    """Chains that start at the mode. "proximal" is the Proximal Sampler with the rejection oracle."""

    model: Model
    method: Literal["lmc", "mala", "proximal"]
    step_size: float
    chains: int
    steps: int

    def time(self, run: Callable[[], np.ndarray], calls: int) -> tuple[float, np.ndarray]:
        """Return a contestant's microseconds per chain and step, and its last positions."""
        seconds, positions = median_of(run, calls)
        return 1e6 * seconds / (self.chains * self.steps), positions

    def estimates(self, positions: np.ndarray) -> Estimates:
        """Reduce the chains' last positions to what contestants must agree on."""
        return Estimates.from_chains(positions, self.model.potential(positions))

    def evolve(self, threads: int | None = None, target: Any = None) -> Callable[[], Any]:
        """Return the `fastprox.evolve` call that runs it, on the model's built-in target by default."""
        import fastprox

        samplers: dict[str, Callable[[float], Any]] = {
            "lmc": fastprox.LMC,
            "mala": fastprox.MALA,
            "proximal": partial(fastprox.Proximal, oracle="rejection"),
        }
        return partial(
            fastprox.evolve,
            self.model.target() if target is None else target,
            samplers[self.method](self.step_size),
            steps=self.steps,
            chains=self.chains,
            start=self.model.mode,
            rng=np.random.default_rng(0),  # which moves on with each call
            threads=threads,
            progress=False,
        )


def time_fastprox(workload: Workload, calls: int, threads: int | None = None) -> tuple[float, np.ndarray]:
    """Time the whole `evolve` call."""
    evolve = workload.evolve(threads)
    return workload.time(lambda: evolve().positions, calls)


def time_peer(workload: Workload, calls: int, peer: str) -> tuple[float, np.ndarray]:
    """Time a peer, whose first call compiles it."""
    return workload.time(import_module(f"bench.peers.with_{peer}").prepare(workload), calls)


def _on_breast_cancer(method: Literal["lmc", "proximal"], steps: int) -> Workload:
    model = breast_cancer()
    return Workload(model, method, 1 / model.smoothness, 1024, steps)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "lmc_gaussian": lambda: Workload(DiagonalGaussian(np.linspace(1, 2, 128)), "lmc", 0.1, 4096, 100),
    "lmc_logistic": lambda: _on_breast_cancer("lmc", 100),
    "prox_product": lambda: Workload(LogisticProduct(128), "proximal", 2 / 128, 4096, 20),
    "prox_logistic": lambda: _on_breast_cancer("proximal", 30),
}
