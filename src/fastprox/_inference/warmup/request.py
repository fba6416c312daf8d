"""What a route through warm-up is given, and what it gives back."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastprox._engine.chains import Chains
from fastprox._engine.engine import Engine, Recording
from fastprox._engine.kernel import Kernel
from fastprox._engine.pacing import Pacer
from fastprox._inference.plan import Plan
from fastprox._inference.runner import Runner
from fastprox._inference.start import Start
from fastprox._native.readout import Readout
from fastprox._numerics.tuning import Tuning
from fastprox._validation.checks import Array
from fastprox.samplers import Hamiltonian, Sampler
from fastprox.targets.prepared import Prepared


@dataclass(frozen=True, eq=False)
class Request:
    """`count` chains are wanted. `sampler`, `tuning`, `start` and `moves` are None unless the user gave them.

    `counts` sums the `Chains.counts` of every move so far, those of chains and routes that were dropped included.
    """

    prepared: Prepared
    count: int
    rng: np.random.Generator
    runner: Runner
    sampler: Sampler | None = None
    tuning: Tuning | None = None
    start: Start = None
    moves: int | None = None
    counts: NDArray[np.int64] = field(default_factory=lambda: np.zeros(5, np.int64))

    @property
    def tunable_hamiltonian(self) -> Hamiltonian | None:
        """The sampler, if it is a Hamiltonian move whose path the user has left to warm-up."""
        sampler = self.sampler or Hamiltonian()
        is_tunable = isinstance(sampler, Hamiltonian) and sampler.step_size is None and sampler.leaps is None
        return sampler if is_tunable else None  # type: ignore[return-value]

    def advance(self, kernel: Kernel, chains: Chains, steps: int, recording: Recording | None = None) -> Chains:
        """The chains after so many steps in this process, which are counted and shown on the progress bar."""
        engine = Engine(kernel, Readout(kernel.dim), self.runner.threads)
        later = Pacer(engine, kernel.cost, self.runner.bar).advance(chains, steps, recording)
        self.counts[:] += later.counts - chains.counts
        return later

    def record(self, kernel: Kernel, chains: Chains, draws: int, stride: int = 1) -> tuple[Chains, Array]:
        """The chains after so many draws, and those (chain, draw, dim) but the first quarter, when they may arrive."""
        positions = np.empty((len(chains), draws, kernel.dim))
        chains = self.advance(kernel, chains, draws * stride, Recording(stride, chains.step, positions))
        return chains.without_moments(), positions[:, draws // 4 :]


class TunedChains(NamedTuple):
    """Chains in equilibrium, in the plan's coordinates.

    Attributes
    ----------
    decorrelation_steps : int
        Steps after which two copies of a chain are unrelated.
    convex : bool
        False if a user's potential proved not to be.
    required : tuple of int
        Chains that must go on however few are kept, since they are in places that the others have not reached.
    least_steps : int
        The length that the kept chains need to enter the places that are slow to leave.
    """

    plan: Plan
    chains: Chains
    decorrelation_steps: int
    convex: bool = True
    required: tuple[int, ...] = ()
    least_steps: int = 0
