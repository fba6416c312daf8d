"""The law of |x| under a radial target of unit scale."""

import math
from dataclasses import dataclass

import numpy as np

from fastprox.targets.radial import RadialPower

TAIL = 1e-16  # the mass that a grid may leave out


@dataclass(frozen=True)
class Radius:
    """r = |x| under V = r^power / power. Then r^power / power is a gamma variable of shape dim / power."""

    dim: int
    power: float

    @property
    def is_ball(self) -> bool:
        return self.power == math.inf

    def potential(self, r: np.ndarray) -> np.ndarray:
        """V, inside the support."""
        return 0 * r if self.is_ball else self.stiffness(r) * r**2 / self.power

    def stiffness(self, r: np.ndarray | float) -> np.ndarray:
        """V'(r) / r, the curvature across the radius, inside the support."""
        if self.is_ball:
            return np.zeros_like(r)
        return np.exp(np.minimum((self.power - 2) * np.log(r), 300))

    def log_density(self, r: np.ndarray) -> np.ndarray:
        if self.is_ball:
            return math.log(self.dim) + (self.dim - 1) * np.log(r)
        shape = self.dim / self.power
        constant = (shape - 1) * math.log(self.power) + math.lgamma(shape)
        return (self.dim - 1) * np.log(r) - self.potential(r) - constant

    def moment(self, order: float) -> float:
        """E r^order."""
        return RadialPower(self.dim, self.power, 1.0).moment(order)

    def quantile(self, below: np.ndarray | float, above: np.ndarray | float) -> np.ndarray:
        """The radius with these masses on its two sides. Both are given so that each tail keeps its digits."""
        from scipy.special import gammainccinv, gammaincinv

        with np.errstate(divide="ignore"):
            log_below = np.log(below)
        if self.is_ball:
            return np.exp(log_below / self.dim)
        shape = self.dim / self.power
        level = np.where(below < above, gammaincinv(shape, below), gammainccinv(shape, above))
        # At a high power the gamma quantile underflows, and there its leading term is exact.
        leading = (log_below + math.lgamma(shape + 1)) / shape
        log_level = np.where(level > 1e-200, np.log(np.maximum(level, 1e-200)), leading)
        return np.exp((math.log(self.power) + log_level) / self.power)

    @property
    def span(self) -> tuple[float, float]:
        """The radii between which all but `TAIL` of the mass lies, on each side."""
        return float(self.quantile(TAIL, 1.0)), float(self.quantile(1.0, TAIL))

    @property
    def variance(self) -> float:
        """Of one coordinate of x."""
        return self.moment(2) / self.dim
