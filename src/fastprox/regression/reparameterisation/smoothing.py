"""A potential averaged over the spread of the effects, which is what a variational fit minimises."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fastprox._native.density import Density
from fastprox._native.points import evaluate_points
from fastprox._validation.checks import Array

_NODES = np.array([NormalDist().inv_cdf((k + 0.5) / 8) for k in range(8)])  # one vector of lanes
_NODES /= _NODES.std()


class Smoothed(NamedTuple):
    """The mean of `density` at a point plus each row of `offsets`. One row of zeros leaves it as it is."""

    density: Density
    offsets: Array

    def values(self, points: Array) -> Array:
        return self._averages(points, False)[0]

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        return self._averages(points, True)

    def _averages(self, points: Array, gradient: bool) -> tuple[Array, Array]:
        count, dim = self.offsets.shape
        values, gradients = evaluate_points(
            self.density, (points[:, None] + self.offsets).reshape(-1, dim), True, gradient
        )
        return values.reshape(-1, count).mean(axis=1), gradients.reshape(-1, count, dim).mean(
            axis=1
        ) if gradient else values


def normal_offsets(dim: int, start: int) -> Array:
    """A few points that stand for a standard normal in the coordinates from `start` on: a fixed Latin hypercube."""
    offsets = np.zeros((len(_NODES), dim))
    offsets[:, start:] = np.random.default_rng(0).permuted(np.tile(_NODES[:, None], dim - start), axis=0)
    return offsets
