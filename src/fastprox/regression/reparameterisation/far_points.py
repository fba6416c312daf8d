"""Points far from a regression's pilot fit, from which chains would find what the pilot has missed.

Given its scales, a regression with log-concave priors has one mode. So the points differ in their scales, or in
whether a coefficient follows its prior or the data where those conflict.
"""

import numpy as np

from fastprox._validation.checks import Array
from fastprox.regression.reparameterisation import conflict
from fastprox.regression.reparameterisation.pilot import Pilot

# The log of each scale is drawn with this standard deviation, which is as wide as Stan's starts.
_SPREAD = 2.0
# A log scale stays this near to the pilot's, so that a very vague prior does not waste the point.
_FURTHEST = 8.0
# At most this many coefficients get a point of their own, which fills one vector of chains.
_MOST_CHANGED = 8


def far_points(pilot: Pilot, count: int, rng: np.random.Generator) -> Array:
    """`count` points with other scales, and any near other modes, in the pilot's coordinates."""
    x = pilot.point
    modes = pilot.coordinates.enter(np.array(pilot.other_modes)) if pilot.other_modes else np.empty((0, len(x)))
    points = np.concatenate([_with_other_scales(pilot, x, count, rng), modes, _with_one_changed(pilot, x)])
    return points[np.isfinite(points).all(axis=1)]


def _with_other_scales(pilot: Pilot, x: Array, count: int, rng: np.random.Generator) -> Array:
    """Half have scales about those of their priors, and half about the pilot's. The rest is typical given them."""
    coordinates, model = pilot.coordinates, pilot.coordinates.model
    scales = [block.scales.start + a for block in model.blocks for a in range(block.q)]
    if model.family.dispersion_power:
        scales.append(model.parameters.start)
    points = np.tile(x, (count, 1))
    for at in scales:
        fitted, law = x[at] - model.lower[at], model.priors.laws[at]
        typical = fitted if law is None else max(law.loc - model.lower[at], 0) + law.scale
        shifts = _SPREAD * rng.standard_normal(count) + rng.integers(2, size=count) * np.log(typical / fitted)
        points[:, at] = model.lower[at] + fitted * np.exp(shifts.clip(-_FURTHEST, _FURTHEST))
    u = rng.standard_normal(points.shape)
    u[:, coordinates.outer] = coordinates.marginals.enter(coordinates.chart.enter(model, points))
    return u


def _with_one_changed(pilot: Pilot, x: Array) -> Array:
    """The nearest points at which one coefficient has gone back to its prior, or left it as it has in another mode."""
    coordinates, model = pilot.coordinates, pilot.coordinates.model
    excess = conflict.excess(model, x)
    changes = -excess * np.array([0 if law is None else law.scale for law in model.priors.laws[model.coefficients]])
    for other in pilot.other_modes:
        has_left = (conflict.excess(model, other) != 0) & (excess == 0)
        changes = np.where(has_left, (other - x)[model.coefficients], changes)
    places, free = np.flatnonzero(changes), coordinates.outer.start
    if not len(places):
        return np.empty((0, len(x)))
    slopes = (coordinates.leave(pilot.centre + np.eye(free, len(x))) - x)[:, places].T
    with np.errstate(all="ignore"):
        moves = slopes * (changes[places] / np.sum(slopes**2, axis=1))[:, None]
    points = np.tile(pilot.centre, (min(len(places), _MOST_CHANGED), 1))
    points[:, :free] += moves[np.argsort(np.sum(moves**2, axis=1))[:_MOST_CHANGED]]
    return points
