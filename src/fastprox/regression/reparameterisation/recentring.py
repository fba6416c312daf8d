"""Between a model's reported effects and scales, and those of `Model.centred`, which is the one that is fitted."""

from dataclasses import dataclass

import numpy as np

from fastprox._native.density import Density
from fastprox._numerics.coordinates import Coordinates
from fastprox._validation.checks import Array
from fastprox.regression.model import Model, unit_triangular_inverse
from fastprox.regression.reparameterisation import _scales
from fastprox.regression.reparameterisation._transform import Reparameterised, Reported, Stage
from fastprox.regression.reparameterisation.coordinates import Conditional


@dataclass(frozen=True, eq=False)
class Recentred(Coordinates):
    """The coordinates `inner` of the centred model, as coordinates of `model` itself."""

    model: Model
    inner: Conditional

    def enter(self, x: Array) -> Array:
        return self.inner.enter(moved(self.model, x, to_centred=True))

    def readout(self) -> Reported:
        stages = _stages(self.model, self.inner.stages, to_centred=False)
        return Reported(self.model.dim, stages, self.inner.shared, self.model.population)


def reported(model: Model, inner: Conditional) -> Coordinates:
    return Recentred(model, inner) if model.priors.effect_centring else inner


def density(model: Model, centred: Density) -> Density:
    """The potential of the reported quantities, given that of the centred model's."""
    if not model.priors.effect_centring:
        return centred
    return Reparameterised(centred, _stages(model, _scales.Given(model.dim), to_centred=True), _shared(model), 0)


def moved(model: Model, x: Array, to_centred: bool) -> Array:
    """The centred model's quantities given the reported ones, or the other way round."""
    if not model.priors.effect_centring:
        return x
    readout = Reported(model.dim, _stages(model, _scales.Given(model.dim), to_centred), _shared(model), 0)
    points = np.ascontiguousarray(x).reshape(-1, model.dim)
    return readout.of(points).reshape(np.shape(x))


def _stages(model: Model, stage: Stage, to_centred: bool) -> Stage:
    for block, shift in zip(model.blocks, model.effect_shifts, strict=True):
        if (shift != np.eye(block.q)).any():
            matrix = shift if to_centred else unit_triangular_inverse(shift)
            stage = _scales.Shifted(stage, block.scales.start, block.first, matrix, block.effects.start, block.levels)
    return stage


def _shared(model: Model) -> int:
    return max(block.q for block in model.blocks) ** 2
