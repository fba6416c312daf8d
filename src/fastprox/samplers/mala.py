"""The Metropolis-adjusted Langevin algorithm."""

from dataclasses import dataclass

from fastprox._engine.kernel import Kernel
from fastprox._prepare import geometry
from fastprox.samplers import _mala
from fastprox.samplers.base import Sampler, Transition, power_norm, step_among_rows


@dataclass(frozen=True)
class MALA(Sampler):
    """The proposal x - h grad V(x) + sqrt(2 h) xi with an accept step, which makes it exact.

    On a `Composite` the noise comes in two halves; the second is restricted to the box and tilted by
    the l1 term.
    """


class MALATransition(Transition):
    name = "mala"
    settings = MALA
    adjusted = True
    acceptance_goal = 0.6  # the optimum in high dimension is 0.574 (Roberts and Rosenthal, 1998)

    @property
    def order(self) -> int:
        """The step must shrink like dim^(-1 / order). Splitting the noise for an l1 term or a box costs one."""
        return 3 if self.form.terms is None else 2

    def default_step(self) -> float:
        return min(1 / power_norm(geometry.spectrum(self.form), self.order), step_among_rows(self.form) / 2)

    def step_for_drift(self, drift: float) -> float:
        return drift

    def kernel(self, moves: int = 1) -> Kernel:
        """One step is this many moves, which share its size."""
        return _mala.MALA(self.form.compile(terms=False), self.form.compile_terms(), self.step_size / moves, moves)
