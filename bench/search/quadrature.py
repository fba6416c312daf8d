"""A log-concave law's marginals by adaptive quadrature, which finds walls, kinks and long tails by itself."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

REACH = 1e8  # no law here has mass further from the origin
_FIRST_KNOTS, _SPLITS, _MOST_ROUNDS = 24, 10, 50
# Bounds on one cell's error, as a share of the mass. Errors across the line hardly vary along it, and so cancel.
_ALONG, _ACROSS = 2e-5, 3e-4
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)
_HIGHEST = 1e4  # a rise of the potential that stands for infinity


@dataclass(frozen=True)
class Marginal:
    """A law on the line, whose potential is linear between `knots`."""

    knots: np.ndarray
    potential: np.ndarray

    @classmethod
    def of(cls, potential: Callable[[np.ndarray], np.ndarray], lower: np.ndarray, upper: np.ndarray) -> "Marginal":
        """The first coordinate's law under exp(-potential), on a box in one or two dimensions."""

        def on_line(first: np.ndarray) -> np.ndarray:
            if len(lower) == 1:
                return potential(first[..., None])

            def across(second: np.ndarray) -> np.ndarray:
                return potential(np.stack(np.broadcast_arrays(first.T, second), axis=-1))

            knots, values = _tabulate(across, lower[1], upper[1], first.size, _ACROSS)
            least = values.min(axis=1)
            return (least - np.log(_masses(knots, values - least[:, None]).sum(axis=1)))[None]

        with np.errstate(all="ignore"):
            knots, values = _tabulate(on_line, lower[0], upper[0], 1, _ALONG)
        return cls(knots[0], np.minimum(values[0] - values.min(), _HIGHEST))

    def expectation(self, function: Callable[[np.ndarray], np.ndarray]) -> float:
        """The mean of a smooth function."""
        # Tails may be linear, and then have few knots; cut them so that no cell falls far.
        knots = np.interp(np.arange(16 * len(self.knots) - 15) / 16, np.arange(len(self.knots)), self.knots)
        widths = np.diff(knots)[:, None]
        x = knots[:-1, None] + widths * (1 + _NODES) / 2
        mass = widths * _WEIGHTS * np.exp(-np.interp(x, self.knots, self.potential))
        return float(np.sum(mass * function(x)) / mass.sum())

    def quantile(self, probability: np.ndarray | float) -> np.ndarray:
        """The points with this much mass below them."""
        masses = _masses(self.knots, self.potential)
        below = np.cumsum(masses) - masses
        cell = np.searchsorted(below, probability * masses.sum()) - 1
        share = (probability * masses.sum() - below[cell]) / masses[cell]
        rise = self.potential[cell + 1] - self.potential[cell]
        rise = np.where(rise == 0, 1e-300, rise)
        place = -np.log1p(share * np.expm1(-rise)) / rise
        return self.knots[cell] + place * (self.knots[cell + 1] - self.knots[cell])


def _masses(knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    values = np.fmin(values, _HIGHEST)
    rise = np.maximum(abs(np.diff(values)), 1e-300)
    return np.diff(knots) * np.exp(-np.minimum(values[..., 1:], values[..., :-1])) * -np.expm1(-rise) / rise


def _tabulate(
    potential: Callable[[np.ndarray], np.ndarray], lower: float, upper: float, count: int, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """(count, knot) knots and values of `count` convex functions. Each round halves the worst cells."""
    spread = np.geomspace(0.1, REACH, _FIRST_KNOTS // 2)
    first = np.concatenate([-spread, spread, np.linspace(max(lower, -REACH), min(upper, REACH), _FIRST_KNOTS)])
    knots = np.tile(np.unique(first.clip(lower, upper)), (count, 1))
    values = np.fmin(potential(knots), 1e300)
    for _ in range(_MOST_ROUNDS):
        heights = np.minimum(values - values.min(axis=1, keepdims=True), _HIGHEST)
        widths = np.diff(knots)
        slopes = np.diff(heights) / widths
        slopes = np.hstack([slopes[:, :1], slopes, slopes[:, -1:]])
        # Convexity keeps the function within this distance of its chord. Tempering gives the tails their share.
        gap = widths * abs(slopes[:, 2:] - slopes[:, :-2]) / 4 + 1e-4 * abs(np.diff(heights))
        mass = widths * np.exp(-np.minimum(heights[:, 1:], heights[:, :-1]) / 2)
        error = mass * np.minimum(gap, 1)
        if (error.max(axis=1) < tolerance * mass.sum(axis=1)).all():
            break
        worst = np.argpartition(-error, _SPLITS, axis=1)[:, :_SPLITS]
        new = np.take_along_axis(knots[:, :-1] + widths / 2, worst, axis=1)
        knots, values = np.hstack([knots, new]), np.hstack([values, np.fmin(potential(new), 1e300)])
        order = np.argsort(knots, axis=1)
        knots, values = np.take_along_axis(knots, order, axis=1), np.take_along_axis(values, order, axis=1)
    return knots, values
