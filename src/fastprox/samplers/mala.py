"""The Metropolis-adjusted Langevin algorithm."""

from dataclasses import dataclass

from fastprox._engine.kernel import Kernel
from fastprox._form.form import NormalForm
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

    def default_step(self) -> float:
        return min(1 / power_norm(geometry.spectrum(self.form), order(self.form)), step_among_rows(self.form) / 2)

    def step_for_drift(self, drift: float) -> float:
        return drift

    def kernel(self) -> Kernel:
        return _mala.MALA(self.form.compile(terms=False), self.form.compile_terms(), self.step_size)


def order(form: NormalForm) -> int:
    """The step must shrink like dim^(-1 / order). Splitting the noise for an l1 term or a box costs one."""
    return 3 if form.terms is None else 2
