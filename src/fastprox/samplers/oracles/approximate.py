"""The approximate rejection oracle of Fan, Yuan and Chen (2023)."""

import math

from fastprox._engine.kernel import Oracle
from fastprox.samplers.base import Transition
from fastprox.samplers.oracles import _approximate, _tangent
from fastprox.samplers.proximal import ProximalTransition


class Approximate(ProximalTransition):
    name = "approximate"
    biased = True

    def checked(self) -> Transition:
        self.require_smoothness()
        return self

    def default_step(self) -> float:
        """The largest at which the error is at most `accuracy`; the manual derives it."""
        scale = math.pi * (self.form.smoothness or 0) * math.sqrt(self.form.dim + 1)
        return 2 / max(scale * (2 - math.log2(self.sampler.accuracy)), 1e-300)

    def oracle(self) -> Oracle:
        if self.step_size > self.default_step() * (1 + 1e-12):
            raise ValueError(
                f"step_size is {self.step_size:g}, but oracle='approximate' reaches accuracy={self.sampler.accuracy:g} "
                f"only up to {self.default_step():.4g}. Lower it, or pass step_size=None."
            )
        tangent = _tangent.Tangent(self.form.compile(), 0, math.inf, self.form.dim / 2)
        return _approximate.Approximate(tangent, self.step_size)
