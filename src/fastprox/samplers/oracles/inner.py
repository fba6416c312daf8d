"""The inner-sampler oracle of Altschuler and Chewi (2024)."""

from fastprox._engine.kernel import Oracle
from fastprox.samplers.base import Transition, stiffness
from fastprox.samplers.oracles import _inner, _tangent
from fastprox.samplers.proximal import ProximalTransition

_WORST_CONDITION = 1000  # of the oracle's problem; the inner steps grow in proportion


class Inner(ProximalTransition):
    name = "inner"
    biased = True

    def checked(self) -> Transition:
        self.require_smoothness()
        return self

    def default_step(self) -> float:
        return 0.5 / stiffness(self.form)  # which keeps that condition number under 1.5

    def oracle(self) -> Oracle:
        h, alpha, beta = self.step_size, self.form.smooth.convexity, self.form.smoothness or 0.0
        if (beta + 1 / h) / (alpha + 1 / h) > _WORST_CONDITION:
            raise ValueError(f"step_size is {h:g}, far too large for oracle='inner'; pass about {0.5 / beta:.4g}.")
        return _inner.Inner(_tangent.Tangent(self.form.compile(), alpha, beta, 0.01), h, self.sampler.accuracy)
