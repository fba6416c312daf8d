"""The named marginals of `Product`, standardised as in `scipy.stats`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastprox._native.density import Density
from fastprox._validation.checks import Array
from fastprox.targets._product import Logistic
from fastprox.targets._quadratic import Quadratic
from fastprox.targets.base import Target
from fastprox.targets.composite import Composite


class StandardLogistic(Target):
    dim, convexity, smoothness = 1, 0.0, 0.5
    _exact_hessian = True

    def _compile(self, dim: int = 1) -> Density:
        return Logistic(dim)

    def _hessian(self, x: Array) -> Array:
        decay = np.exp(-abs(x))
        return 2 * decay / (1 + decay) ** 2


class Slope(Target):
    """V(x) = slope x, which an l1 term or a box must make proper."""

    dim, convexity, smoothness = 1, 0.0, 0.0
    slope: float
    _exact_hessian = True

    def __init__(self, slope: float) -> None:
        self._set(slope=slope)

    def _compile(self, dim: int = 1) -> Density:
        return Quadratic(np.zeros(dim), np.zeros(dim), np.full(dim, self.slope))

    def _hessian(self, x: Array) -> Array:
        return np.zeros_like(x)


class Named(NamedTuple):
    target: Target
    mode: float
    draw: Callable[[np.random.Generator, tuple[int, int]], Array]


NAMED = {
    "logistic": Named(StandardLogistic(), 0.0, lambda rng, size: rng.logistic(size=size)),
    "laplace": Named(Composite(Slope(0.0), l1=1), 0.0, lambda rng, size: rng.laplace(size=size)),
    "uniform": Named(Composite(Slope(0.0), lower=0, upper=1), 0.5, lambda rng, size: rng.random(size)),
    "exponential": Named(Composite(Slope(1.0), lower=0), 0.0, lambda rng, size: rng.exponential(size=size)),
}
