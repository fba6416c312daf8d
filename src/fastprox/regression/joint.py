"""A regression's potential in the quantities that are reported, and its mean over a few points for the pilot fit."""

from dataclasses import replace
from functools import cached_property, reduce
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fastprox._form._affine import Affine
from fastprox._form.terms._sum import Sum
from fastprox._native.density import Density
from fastprox._native.points import evaluate_points
from fastprox._numerics.operators import Dense, Operator, Sparse
from fastprox._validation.checks import Array
from fastprox.regression import _joint
from fastprox.regression.cells import cells_of
from fastprox.regression.families.family import Likelihood
from fastprox.regression.folding import Folded, folded
from fastprox.regression.glm._likelihood import DenseLikelihood, EffectsDesign, SparseLikelihood
from fastprox.regression.model import Data, Model
from fastprox.regression.programs import likelihood_programs

_NODES = np.array([NormalDist().inv_cdf((k + 0.5) / 8) for k in range(8)])  # one vector of lanes
_NODES /= _NODES.std()


class SumOfSquares(NamedTuple):
    """A Gaussian likelihood about the fit `reference`. `_joint.Squares` explains the rest."""

    reference: Array
    whiten: Operator
    by_coefficients: Operator
    mixed: Operator | None
    by_effects: Operator | None
    slope: Array
    level: float


class Joint:
    """Minus the log of the priors, the effects' normal laws and the likelihood.

    Attributes
    ----------
    data : Data
        The rows that carry information, with identical ones merged, and `stacked`.
    likelihood : Likelihood
        Of those rows.
    index, values : arrays
        Their effects, as `Layout.effects_of` gives them.
    programs : list of Program
        The parts of the likelihood, if the family is traced.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        data, self.likelihood = distinct_rows(model)
        self.programs = likelihood_programs(model, data) if model.family.is_traced else []
        self.data = data.stacked()
        self.index, self.values = model.effects_of(self.data)

    @property
    def can_interpolate(self) -> bool:
        """Whether there are so few rows that curves may pass through them all, and leave no noise."""
        return bool(self.data.curves and self.model.family.dispersion_power) and len(self.data) < self.model.dim

    def products(self, x: Array) -> Array:
        """The linear predictors without their offset, (predictors, rows)."""
        coefficients = x[self.model.coefficients].reshape(self.model.predictors, -1)
        return self.data.design.apply(coefficients) + self.effects(x)

    def effects(self, x: Array) -> Array:
        """The effects' part of that."""
        return np.einsum("kiw,iw->ki", self.model.extended(x).take(self.index), self.values)

    def compile(self, squares: SumOfSquares | None = None, rounded: bool = False) -> Density:
        """The compiled potential. `squares` replaces the pass over the rows; `rounded` smooths the priors' kinks."""
        extension = self.model.extension
        if extension is None or squares is not None:
            return self._compile(self.model.dim, squares, rounded)
        size = extension.shape[0]
        return Affine(self._compile(size, None, rounded), Sparse(extension).compile(np.zeros(size)))

    @cached_property
    def folded(self) -> Folded | None:
        if self.programs or self.model.predictors > 1 or self.data.curves or not isinstance(self.data.design, Dense):
            return None
        if self.model.family.is_squares:  # its chains never read the rows
            return None
        return folded(self.model.dim, self.data, self.likelihood, self.index[0], self.values)

    def guided(self, reference: Array) -> Density:
        """The potential with a gradient that only steers leaps near `reference`. The `folded` rows need a guide."""
        assert self.folded is not None
        return Sum(self._priors(self.model.dim, False), self.folded.compile(reference))

    def _priors(self, dim: int, rounded: bool) -> Density:
        model = self.model
        density = model.priors.compile(dim, rounded)
        for block in model.blocks:
            places = block.scales.start, block.effects.start
            shape = model.priors.correlation_shape if block.pairs else 1
            density = _joint.NormalEffects(density, block.first, *places, block.levels, shape)
        return density

    def _compile(self, dim: int, squares: SumOfSquares | None, rounded: bool) -> Density:
        model = self.model
        density = self._priors(dim, rounded)
        if squares is not None:
            return self._add_squares(density, squares)
        if self.programs:
            return reduce(Sum, [program.density for program in self.programs], density)
        if self.folded is not None:
            return Sum(density, self.folded.compile())
        effects = None
        if model.blocks:
            bands = sum(bool(curve.values.size) for curve in self.data.curves)
            effects = EffectsDesign(self.index, None if (self.values == 1).all() else self.values, bands)
        arguments = density, self.likelihood.link(), self.data.design.array, self.likelihood.offset
        if isinstance(self.data.design, Sparse):
            return SparseLikelihood(*arguments, effects)
        return DenseLikelihood(*arguments, None, effects)

    def _add_squares(self, rest: Density, squares: SumOfSquares) -> Density:
        model = self.model
        reference = squares.reference
        whiten = squares.whiten.compile(-squares.whiten.apply(reference[model.coefficients]))
        blocks = (squares.by_coefficients, squares.mixed, squares.by_effects)
        by_coefficients, mixed, by_effects = (
            None if block is None else block.compile(np.zeros(block.shape[0])) for block in blocks
        )
        count = self.likelihood.a.sum() if model.family.dispersion_power else 0
        effects = reference[model.population :]
        return _joint.Squares(
            rest, whiten, by_coefficients, mixed, by_effects, effects, squares.slope, squares.level, count
        )


def distinct_rows(model: Model) -> tuple[Data, Likelihood]:
    """Leave out rows that carry no information, and merge those that share a linear predictor."""
    family = model.family
    data = model.data
    likelihood = family.likelihood(data.response)
    informative = likelihood.weight[: len(data)] > 0
    if not informative.all():
        data = data.take(informative)
        likelihood = family.likelihood(data.response)
    response = data.response
    outcomes = [] if family.averages_outcomes else [response.y, response.trials]
    found = None if family.is_squares else cells_of(data, response.noise_scale, response.censored, *outcomes)
    if found is None:
        return data, likelihood
    merged = replace(data.take(found[0]), response=data.response.merged(found[1], family.averages_outcomes))
    return merged, family.merged(data.response, found[1])


class Smoothed(NamedTuple):
    """The mean of `density` at a point plus each row of `offsets`. One row of zeros leaves it as it is.

    A variational fit minimises such a mean, over the spread of the effects.
    """

    density: Density
    offsets: Array

    def values(self, points: Array) -> Array:
        return self._averages(points, False)[0]

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        return self._averages(points, True)

    def _averages(self, points: Array, gradient: bool) -> tuple[Array, Array]:
        count, dim = self.offsets.shape
        if count == 1:
            return evaluate_points(self.density, points + self.offsets, True, gradient)
        shifted = (points[:, None] + self.offsets).reshape(-1, dim)
        values, gradients = evaluate_points(self.density, shifted, True, gradient)
        if gradient:
            gradients = gradients.reshape(-1, count, dim).sum(axis=1) / count
        return values.reshape(-1, count).sum(axis=1) / count, gradients


def normal_offsets(dim: int, start: int) -> Array:
    """A few points that stand for a standard normal in the coordinates from `start` on: a fixed Latin hypercube."""
    offsets = np.zeros((len(_NODES), dim))
    offsets[:, start:] = np.random.default_rng(0).permuted(np.tile(_NODES[:, None], dim - start), axis=0)
    return offsets
