"""A prior that the data contradict can give a posterior several modes.

In one the coefficients follow the data. In the others they stay near their priors, and the noise or one grouping's
effects grow to take up the misfit. Chains do not cross between them, so the pilot chooses one, and warm-up
weighs the others.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastprox._validation.checks import Array
from fastprox.errors import ConvergenceError
from fastprox.regression.joint import Joint
from fastprox.regression.model import Model
from fastprox.regression.reparameterisation.coordinates import Conditional

# A coefficient contradicts its prior once it lies this many scales from it. Nearer, the prior costs under five nats,
# which no second mode can save.
_CONFLICT = 3
# A second mode with over a twentieth of the first one's mass is refused at once. Warm-up's chains weigh lighter ones.
_COMPARABLE = np.log(20)
# Modes are separate from this many standard deviations apart. Between nearer ones the barrier is under about six nats,
# which chains cross.
_APART = 7


class Mode(NamedTuple):
    """A pilot fit, with Laplace's estimate of the log of its mass."""

    coordinates: Conditional
    centre: Array
    curvature: Array
    log_mass: float

    @property
    def point(self) -> Array:
        return self.coordinates.leave(self.centre[None])[0]

    def distance(self, other: "Mode") -> float:
        """In this mode's own standard deviations, over the population's quantities."""
        move, outer = self.coordinates.enter(other.point) - self.centre, self.coordinates.outer
        return float(np.sqrt(np.sum(move[: outer.start] ** 2) + move[outer] @ self.curvature @ move[outer]))


def excess(model: Model, x: Array) -> Array:
    """How many scales of its prior each coefficient lies from it, or zero where that is not many."""
    z = np.zeros(model.population)
    z[~model.priors.flat] = model.priors.standardised(x)
    return np.where(abs(z) > _CONFLICT, z, 0)[model.coefficients]


def starts_near_priors(joint: Joint, x: Array) -> list[Array]:
    """Points from which a search would find the other modes, if the fit x contradicts a prior."""
    model, scales = joint.model, excess(joint.model, x)
    if model.log_concave or not scales.any():
        return []
    near = x.copy()
    for at, law in enumerate(model.priors.laws[model.coefficients]):
        if law is not None and scales[at]:
            near[at] -= (scales[at] - np.sign(scales[at]) / 2) * law.scale
    misfit = np.sqrt(np.mean(joint.products(near - x) ** 2))
    starts = [near.copy()]
    if power := model.family.dispersion_power:
        at = model.parameters.start
        starts[0][at] = model.lower[at] + (x[at] ** power + misfit**2) ** (1 / power)
    for grouping, block in zip(joint.data.groupings, model.blocks, strict=True):
        starts.append(near.copy())
        starts[-1][block.scales][: block.q] += misfit / np.tile(grouping.sizes, model.predictors)
    return starts


def heaviest_mode(modes: Sequence[Mode]) -> int:
    """Its position. Raises `ConvergenceError` if another that the chains would not reach has mass too."""
    best = max(modes, key=lambda mode: mode.log_mass)
    model = best.coordinates.model
    for other in modes:
        is_heavy = other.log_mass > best.log_mass - _COMPARABLE
        change = excess(model, best.point) - excess(model, other.point)
        if is_heavy and abs(change).max() > _CONFLICT and min(best.distance(other), other.distance(best)) > _APART:
            at = int(abs(change).argmax())
            raise ConvergenceError(
                f"The posterior has two separate modes, with {model.names[at]!r} near {best.point[at]:.4g} and near "
                f"{other.point[at]:.4g}, because the data contradict its prior {model.priors.laws[at]}. Widen that "
                "prior, or leave it out for the default."
            )
    return [mode is best for mode in modes].index(True)
