"""Increasing maps that give each outer coordinate a nearly standard normal law.

A log scale has a long tail on the left and a stiff one on the right, and one step size cannot suit both.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from fastprox._native.density import Density
from fastprox._native.points import evaluate_points
from fastprox._validation.checks import Array
from fastprox.targets.multilevel import _scales
from fastprox.targets.multilevel._transform import Stage

_SPACING = 0.5
_KNOTS = np.arange(-4.5, 4.6, _SPACING)  # beyond these the map is linear
_LOG_TAILS = np.log([math.erfc(-knot / math.sqrt(2)) / 2 for knot in _KNOTS[_KNOTS <= 0]])
# Where the potential is evaluated, in standard deviations: far enough for an exponential tail to fall by 1e-8.
_PROBES = np.sinh(np.linspace(-3.75, 3.75, 16))
_GRID = np.sinh(np.linspace(-3.75, 3.75, 301))
_MOST_BENT = math.log(10)  # the most that the log slope may differ from that of a normal law's map
_MOST_FITTED = 64  # coordinates; with more, each has so little say in the step size that a linear map will do
_STRAIGHT = 1e-100  # the rate of a linear piece


class Marginals(NamedTuple):
    """`_scales.Marginals` explains `pieces`."""

    pieces: Array

    @classmethod
    def identity(cls, count: int) -> Self:
        return cls(np.tile([0, 0, 0, _STRAIGHT], (count, 1, 1)))

    @classmethod
    def fitted(cls, density: Density, centre: Array, outer: slice, sds: Array) -> Self:
        """From the potential along each outer axis through its mode `centre`, where it has about these `sds`."""
        count, middle = len(sds), len(_KNOTS) // 2
        values, log_slopes = np.zeros(count), np.zeros((count, len(_KNOTS)))
        for k in range(count if count <= _MOST_FITTED else 0):
            points = np.tile(centre, (len(_PROBES), 1))
            points[:, outer.start + k] += sds[k] * _PROBES
            quantiles = _quantiles(evaluate_points(density, points, True, False)[0])
            values[k] = quantiles[middle]
            log_slopes[k] = np.log(np.gradient(quantiles, _SPACING).clip(1e-9)).clip(-_MOST_BENT, _MOST_BENT)
        log_slopes += np.log(sds)[:, None]
        rates = np.diff(log_slopes) / _SPACING
        rates[rates == 0] = _STRAIGHT
        pieces = np.zeros((count, len(_KNOTS) + 1, 4))
        pieces[:, 1:, 0], pieces[:, 1:, 2], pieces[:, :, 3] = _KNOTS, log_slopes, _STRAIGHT
        pieces[:, 1:-1, 3] = rates
        pieces[:, 2:, 1] = np.cumsum(np.exp(log_slopes[:, :-1]) * np.expm1(rates * _SPACING) / rates, axis=1)
        pieces[:, :, 1] += (centre[outer] + sds * values - pieces[:, 1 + middle, 1])[:, None]
        pieces[:, 0, :3] = pieces[:, 1, :3]
        return cls(pieces)

    def compile(self, source: int) -> Stage:
        return _scales.Marginals(source, self.pieces, _KNOTS[0], _SPACING)

    def enter(self, outer: Array) -> Array:
        """The inverse map, for (points, count) entries."""
        piece = (outer[..., None] >= self.pieces[:, 1:, 1]).sum(axis=-1)
        origin, value, log_slope, rate = np.moveaxis(self.pieces[np.arange(len(self.pieces)), piece], -1, 0)
        return origin + np.log1p(rate * (outer - value) * np.exp(-log_slope)) / rate


def _quantiles(potentials: Array) -> Array:
    """The quantiles that match `_KNOTS`, in the units of `_PROBES`, for a law with these potentials there."""
    if not np.isfinite(inner := potentials[len(_PROBES) // 2 - 2 : len(_PROBES) // 2 + 2]).all():
        return _KNOTS
    # The signed root of a potential is nearly linear, once it is measured from its least value.
    bend, slope, level = np.polyfit(_PROBES[len(_PROBES) // 2 - 2 : len(_PROBES) // 2 + 2], inner, 2)
    mode = np.clip(-slope / (2 * bend), -1, 1) if bend > 0 else 0
    least = min(level + mode * (slope + bend * mode), np.nanmin(potentials))
    roots = np.sign(_PROBES - mode) * np.sqrt(2 * np.fmin(potentials - least, 1e3))
    density = np.exp(-0.5 * np.interp(_GRID, _PROBES, roots) ** 2) + 1e-300
    masses = np.diff(_GRID) * (density[1:] + density[:-1])
    masses /= masses.sum()
    below = np.interp(_LOG_TAILS, np.log(np.cumsum(masses)), _GRID[1:])
    above = np.interp(_LOG_TAILS[:-1], np.log(np.cumsum(masses[::-1])), _GRID[-2::-1])
    return np.append(below, above[::-1])
