"""Increasing maps that give each outer coordinate a nearly standard normal law.

A log scale has a long tail on the left and a stiff one on the right, and one step size cannot suit both.
"""

import math
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from fastprox._validation.checks import Array
from fastprox.regression.joint import Smoothed
from fastprox.regression.reparameterisation import _scales
from fastprox.regression.reparameterisation._transform import Stage

_SPACING = 0.5
_KNOTS = np.arange(-4.5, 4.6, _SPACING)  # beyond these the map is linear
_LOG_TAILS = np.log([math.erfc(-knot / math.sqrt(2)) / 2 for knot in _KNOTS[_KNOTS <= 0]])
# These numbers of probes are tried in turn. They reach 21, a thousand and three million standard deviations.
_PROBES = 16, 32, 64
# On each side, this many probes lie within 2.8 standard deviations. Beyond them the potential must rise.
_TAIL = 3
_FINER = 20  # grid points between two probes
# The map's slope stays between these multiples of the slope that a normal law would have.
_SLOPES = 0.1, 1e3
# With more outer coordinates than this, each has so little say in the step size that a linear map will do.
MOST_FITTED = 64
_FIRST = _KNOTS[0] - 2.5 * _SPACING  # where the first piece begins
_INVERSION_STEPS = 10
# From values at the four middle probes to the coefficients of their least-squares parabola.
_PARABOLA = np.linalg.pinv(np.vander(np.sinh([-0.75, -0.25, 0.25, 0.75]), 3))


class Marginals(NamedTuple):
    """One increasing spline for each outer coordinate. `_scales.Marginals` explains `pieces`."""

    pieces: Array

    @classmethod
    def identity(cls, count: int) -> Self:
        return cls(np.tile([_FIRST, 1.0, 0, 0], (count, 1, 1)))

    @classmethod
    def fitted(cls, potential: Smoothed, centre: Array, outer: slice, sds: Array) -> Self:
        """Fit the maps to the potential along each outer axis through its mode `centre`, given rough `sds`."""
        count = len(sds)
        medians = np.zeros(count)
        slopes = np.ones((count, len(_KNOTS)))
        for k in range(count if count <= MOST_FITTED else 0):
            quantiles = _quantiles(_profile(potential, centre, outer.start + k, sds[k]))
            medians[k] = quantiles[len(_KNOTS) // 2]
            slopes[k] = np.gradient(quantiles, _SPACING).clip(*_SLOPES)
        # The slope is a quadratic B-spline with these positive coefficients, one piece about each knot.
        slopes = sds[:, None] * slopes[:, np.arange(-3, len(_KNOTS) + 3).clip(0, len(_KNOTS) - 1)]
        left = slopes[:, :-2]
        own = slopes[:, 1:-1]
        right = slopes[:, 2:]
        bend = ((right - own) - (own - left)) / (6 * _SPACING**2)
        pieces = np.stack([0 * own, (left + own) / 2, (own - left) / (2 * _SPACING), bend], axis=-1)
        pieces[:, 1:, 0] = np.cumsum(_cubic(pieces, _SPACING), axis=1)[:, :-1]
        at_zero = _cubic(pieces[:, pieces.shape[1] // 2], _SPACING / 2)
        pieces[:, :, 0] += (centre[outer] + sds * medians - at_zero)[:, None]
        return cls(np.ascontiguousarray(pieces))

    def compile(self, source: int, mixing: Array | None) -> Stage:
        return _scales.Marginals(source, self.pieces, _FIRST, _SPACING, mixing)

    def enter(self, outer: Array) -> Array:
        """The inverse map, for (points, count) entries, by Newton's method within each one's piece."""
        place = (outer[..., None] >= self.pieces[:, 1:, 0]).sum(axis=-1)
        piece = self.pieces[np.arange(len(self.pieces)), place]
        z = np.full(outer.shape, _SPACING / 2)
        for _ in range(_INVERSION_STEPS):
            z -= (_cubic(piece, z) - outer) / (piece[..., 1] + z * (2 * piece[..., 2] + 3 * z * piece[..., 3]))
        return _FIRST + place * _SPACING + z


def _cubic(pieces: Array, z: Array | float) -> Array:
    return pieces[..., 0] + z * (pieces[..., 1] + z * (pieces[..., 2] + z * pieces[..., 3]))


@cache
def _places(probes: int, finer: int = 1) -> Array:
    """Where the probes lie, in standard deviations: half of one apart at the centre, then ever further apart."""
    end = (probes - 1) / 4
    return np.sinh(np.linspace(-end, end, (probes - 1) * finer + 1))


def _profile(potential: Smoothed, centre: Array, axis: int, sd: float) -> Array:
    """The potential at probes along one axis, which go on until less mass lies beyond them than beyond `_KNOTS`.

    A map that was fitted to less would squeeze the rest of a tail into a range of u that no chain reaches.
    """
    for probes in _PROBES:
        points = np.tile(centre, (probes, 1))
        points[:, axis] += sd * _places(probes)
        values = potential.values(points)
        values[np.isnan(values)] = np.inf
        # Far out, where a scale is 1e-10 of its usual size, rounding can make a dip that would take all the mass.
        for tail in (values[probes // 2 - _TAIL - 1 :: -1], values[probes // 2 + _TAIL :]):
            np.maximum.accumulate(tail, out=tail)
        log_mass_beyond = values.min() - min(values[0], values[-1]) + np.log(_places(probes)[-1])  # roughly
        if log_mass_beyond < _LOG_TAILS[0]:
            break
    return values


def _quantiles(potentials: Array) -> Array:
    """The quantiles that match `_KNOTS`, in standard deviations, for a law with this profile."""
    probes = _places(len(potentials))
    grid = _places(len(potentials), _FINER)
    inner = slice(len(probes) // 2 - 2, len(probes) // 2 + 2)
    if not np.isfinite(potentials[inner]).all():
        return _KNOTS
    # The signed root of a potential is nearly linear, once it is measured from its least value.
    bend, slope, level = _PARABOLA @ (potentials[inner] - potentials[inner].min())
    mode = min(max(-slope / (2 * bend), -1), 1) if bend > 0 else 0
    least = min(potentials[inner].min() + level + mode * (slope + bend * mode), potentials.min())
    roots = np.sign(probes - mode) * np.sqrt(2 * np.fmin(potentials - least, 1e3))
    density = np.exp(-0.5 * np.interp(grid, probes, roots) ** 2) + 1e-300
    masses = np.diff(grid) * (density[1:] + density[:-1])
    masses /= masses.sum()
    below = np.interp(_LOG_TAILS, np.log(np.cumsum(masses)), grid[1:])
    above = np.interp(_LOG_TAILS[:-1], np.log(np.cumsum(masses[::-1])), grid[-2::-1])
    return np.append(below, above[::-1])
