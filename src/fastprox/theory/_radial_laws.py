"""Exact laws of the three processes on a radial target, from its centre."""

import math
from functools import cached_property

import numpy as np

from fastprox._native.threads import serial_blas
from fastprox.theory._laws import Measures, Process
from fastprox.theory._panels import RadialLaw, nodes_of
from fastprox.theory._radial_chain import RadialChain
from fastprox.theory._radial_diffusion import RadialDiffusion
from fastprox.theory._radius import Radius


class RadialLaws:
    """Every law is rotation-invariant, so each distance is that between two laws of the radius."""

    basis = "the law of the distance from the centre, on a grid"

    def __init__(self, process: Process, step_size: float, dim: int, power: float, scale: float) -> None:
        self.process, self.step_size, self.scale = process, step_size, scale
        self.target = Radius(dim, power)
        self.time_scale = self.target.variance * scale**2 / (2 if process == "langevin" else 2 * step_size)

    def __getstate__(self) -> dict:
        return {name: value for name, value in vars(self).items() if name not in ("_chain", "_diffusion")}

    def tv(self, time: float, other: float | None = None) -> float:
        if time == 0:
            return 1.0
        if other is None or (other == math.inf and self.process != "lmc"):
            return 0.0 if time == math.inf and self.process != "lmc" else self._law(time).tv()
        return self._chain.tv_between(time, other)

    def speed(self, step: int) -> float:
        return 1.01 * self.tv(step, step + 1) + 1e-9

    def measures(self, time: float) -> Measures:
        if time == 0:
            return Measures(1.0, math.inf, self.scale * math.sqrt(self.target.moment(2)), math.inf, 0.0)
        if time == math.inf and self.process != "lmc":
            return Measures(0.0, 0.0, 0.0, 0.0, self.scale**2 * self._stationary().poincare())
        law = self._law(time)
        return Measures(law.tv(), law.kl(), self.scale * law.wasserstein(), law.chi2(), self.scale**2 * law.poincare())

    @cached_property
    def _chain(self) -> RadialChain:
        return RadialChain(self.target, self.process, self.step_size / self.scale**2)

    @cached_property
    def _diffusion(self) -> RadialDiffusion:
        with serial_blas():
            return RadialDiffusion(self.target)

    def _law(self, time: float) -> RadialLaw:
        return self._diffusion.law(time / self.scale**2) if self.process == "langevin" else self._chain.law(time)

    def _stationary(self) -> RadialLaw:
        low, high = self.target.span
        edges = low + (high - low) * (1 - np.cos(np.linspace(0, math.pi, 128))) / 2
        radii, weights = nodes_of(edges)
        return RadialLaw(self.target, edges, weights * np.exp(self.target.log_density(radii)), 1e-17)
