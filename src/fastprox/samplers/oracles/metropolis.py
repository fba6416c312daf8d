"""One Metropolis-Hastings move in place of the oracle."""

from fastprox._engine.kernel import Kernel
from fastprox._prepare import geometry
from fastprox.samplers.base import power_norm, step_among_rows
from fastprox.samplers.oracles._metropolis import Metropolised
from fastprox.samplers.proximal import ProximalTransition


class Metropolis(ProximalTransition):
    name = "metropolis"
    adjusted = True
    acceptance_goal = 0.65  # a little above MALA's, since a rejection also wastes the forward step

    def default_step(self) -> float:
        spectrum = geometry.spectrum(self.form)
        step = 1 / max(power_norm(spectrum - self.form.smooth.convexity, 2), spectrum.min() / 4)
        return min(step, step_among_rows(self.form) / 2)

    def step_for_drift(self, drift: float) -> float:
        return drift / (1 - drift) if drift < 1 else super().step_for_drift(drift)

    def kernel(self) -> Kernel:
        form = self.form
        curvature = 1.0 if self.tuning.whitens else form.smooth.convexity
        return Metropolised(form.compile(terms=False), form.compile_terms(), self.step_size, curvature)
