"""The coordinates u in which a regression's chains run, and in which its posterior is near a standard normal.

u holds the free coefficients, the outer ones, the family's parameters, the scales and the effects. From the scales
on, each entry has the same place as the entry of x that it makes.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastprox._native.density import Density
from fastprox._native.linear import Linear
from fastprox._numerics.coordinates import Coordinates
from fastprox._numerics.operators import Dense, Operator, operator_of
from fastprox._validation.checks import Array
from fastprox.regression.model import EffectsBlock, Index, Model
from fastprox.regression.reparameterisation import _conditional, _scales
from fastprox.regression.reparameterisation._transform import Reparameterised, Reported, Stage
from fastprox.regression.reparameterisation.marginals import Marginals


class CoefficientLaw(NamedTuple):
    """The coefficients' law given the scales. `_conditional.Independent` explains the fields."""

    basis: Operator
    centre: Array
    prior: Array
    pull: Array


class FactoredLaw(NamedTuple):
    """The law of `_conditional.Factored`. Its entries of P are `matrix` times what it reads, plus `shift`."""

    pattern: NDArray[np.bool_]
    matrix: Operator
    shift: Array

    def sweeps(self, given: int) -> list[Index]:
        """The entries of z after the `given` ones, counted from there, in sets that depend only on earlier sets."""
        depths = np.zeros(len(self.pattern) - given, np.intp)
        for at, row in enumerate(self.pattern[given:, given:]):
            depths[at] = depths[row].max() + 1
        return [np.flatnonzero(depths == depth) for depth in np.unique(depths)]


class EffectLaw(NamedTuple):
    """Some effects' law, as `_conditional.Effects` explains it. Its c is `matrix` x + `shift` + `up` `down` x."""

    matrix: Operator
    shift: Array
    information: Array
    down: Array
    up: Array

    def pulls(self) -> Linear:
        main = self.matrix.compile(self.shift)
        if not len(self.down):
            return main
        down, up = (Dense(matrix).compile(np.zeros(len(matrix))) for matrix in (self.down, self.up))
        return _conditional.Corrected(main, down, up)


class GroupingLaw(NamedTuple):
    """One part for all levels; or with a `pivot`, one for their contrasts and one for their common shift.

    With a `rotation`, the parts are for the multiples of its columns.
    """

    parts: tuple[EffectLaw, ...]
    pivot: int | None = None
    rotation: Array | None = None

    def with_slots(self, block: EffectsBlock, x: Array) -> Array:
        """The rows x, with this grouping's effects overwritten by what its parts draw."""
        slots = to_slots(x[:, block.effects].T, block.levels, self.pivot).T
        x[:, block.effects] = slots if self.rotation is None else slots @ self.rotation
        return x


def to_slots(effects: Array, levels: int, pivot: int | None) -> Array:
    """Undo `_conditional.Reflection` on each column of a (levels q, columns) array."""
    if pivot is None:
        return effects
    slots = effects.reshape(levels, -1).copy()
    share = levels**-0.5
    slots[[pivot, -1]] = slots[[-1, pivot]]
    total = (share * slots.sum(axis=0) + slots[-1]) / (1 + share)
    slots -= share * total
    slots[-1] -= total
    return slots.reshape(effects.shape)


class ConditionalLaws(NamedTuple):
    """`variances` and `constant` give the relative variance of each free coefficient, then of each `EffectLaw`.

    A `factor` draws the coefficients, by relative variances of its own, and the groupings whose laws have no parts.
    """

    coefficients: CoefficientLaw
    groupings: tuple[GroupingLaw, ...]
    variances: Operator
    constant: Array
    factor: FactoredLaw | None


class Centring(NamedTuple):
    """A grouping whose covariance is stated at centred columns.

    `shift` maps the effects there to those reported. `furthest` lists the pairs of an intercept and its slope that
    lies furthest from zero, by their place among the grouping's pairs; these have elliptic coordinates.
    """

    shift: Array
    furthest: tuple[int, ...]

    def elliptic(self, stage: Stage, block: EffectsBlock) -> Stage:
        at = block.scales.start
        for pair in self.furthest:
            a, b = block.pairs[pair]
            stage = _scales.Elliptic(stage, at + a, at + b, at + block.q + pair, -self.shift[a, b])
        return stage

    def enter(self, block: EffectsBlock, covariance: Array, lower: Array) -> Array:
        back = 2 * np.eye(block.q) - self.shift
        covariance = np.einsum("ab,nbc,dc->nad", back, covariance, back)
        outer = _enter_covariance(block, covariance, lower)
        for pair in self.furthest:
            a, b = block.pairs[pair]
            mean = -self.shift[block.pairs[pair]]
            length = abs(mean) * np.exp(outer[:, b] - outer[:, a])
            angle = np.sign(mean) * outer[:, block.q + pair]
            excess = (np.sqrt(1 - 2 * length * np.tanh(angle) + length**2) + length - 1) / 2
            outer[:, b] = np.log(excess)
            outer[:, block.q + pair] = angle - np.log1p(1 / excess) / 2
        return outer


class Chart(NamedTuple):
    """How the outer entries are freed of their constraints.

    Attributes
    ----------
    position : array
        The entry of x that each coefficient is. With cutpoints, the last is cutpoint `anchor`.
    outer, widths : arrays
        The entries of x that are outer coefficients, since they are bounded or have heavy tails, and their units.
    centrings : tuple
        One for each grouping, or None.
    polar : (pairs, 2) array
        The places of scales that have polar coordinates, as `_scales.Polar` takes them in turn.
    """

    anchor: int | None
    position: Index
    outer: Index
    widths: Array
    centrings: tuple[Centring | None, ...]
    polar: Index

    def ceilings(self, model: Model) -> dict[int, float]:
        """For each entry of u that makes a quantity with an upper bound, the value at which it would pass that."""
        ranges = model.upper - model.lower
        start = model.coefficients.stop + (self.anchor is not None) - len(self.outer)
        ceilings = dict(enumerate(_inverse_softplus(ranges[self.outer] / self.widths), start))
        ceilings |= {at: np.log(ranges[at]) for at in (*model.unordered, *model.sds)}
        return {at: float(ceiling) for at, ceiling in ceilings.items() if ceiling < np.inf}

    def enter(self, model: Model, x: Array) -> Array:
        """The outer entries at the rows of x. They are NaN where x is outside the model's support."""
        with np.errstate(all="ignore"):
            excess = x[:, : model.population] - model.lower
            above = excess[:, self.outer] / self.widths
            coefficients = np.where(np.isinf(above), x[:, self.outer] / self.widths, _inverse_softplus(above))
            parts = [coefficients, _enter_parameters(model, x[:, model.parameters])]
            for block, centring in zip(model.blocks, self.centrings, strict=True):
                enter = _enter_covariance if centring is None else centring.enter
                parts.append(enter(block, block.covariance(x), model.lower[block.sds]))
            outer = np.hstack(parts)
            for at, ceiling in self.ceilings(model).items():
                column = outer[:, at - model.population]
                column -= np.log(-np.expm1(column - ceiling))
            for length, ratio in self.polar[::-1] - model.population:
                outer[:, ratio] -= outer[:, length]
                outer[:, length] += np.logaddexp(0, 2 * outer[:, ratio]) / 2
        return outer


@dataclass(frozen=True, eq=False)
class Conditional(Coordinates):
    """Any `laws` and `marginals` give an exact change of variables. Better ones bring u nearer a standard normal.

    The outer entries of u are multiplied by any `mixing` matrix before their marginal maps.
    """

    model: Model
    chart: Chart
    laws: ConditionalLaws
    marginals: Marginals
    mixing: Array | None = None

    @property
    def outer(self) -> slice:
        """The entries of u that the laws are conditional on."""
        return slice(len(self.laws.coefficients.prior), self.model.population)

    def density(self, joint: Density) -> Density:
        return Reparameterised(joint, self.stages, self.shared, self.model.population)

    def readout(self) -> Reported:
        return Reported(self.model.dim, self.stages, self.shared, self.model.population)

    def leave(self, u: Array) -> Array:
        return self.readout().of(np.ascontiguousarray(u))

    @property
    def shared(self) -> int:
        """How many numbers the stages pass on to one another."""
        return sum(self.laws.variances.shape)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "stages"}

    @cached_property
    def stages(self) -> Stage:
        model = self.model
        chart = self.chart
        laws = self.laws
        start = model.parameters.start
        power = model.family.dispersion_power
        stage = self.marginals.compile(self.outer.start, self.mixing)
        for length, ratio in chart.polar:
            stage = _scales.Polar(stage, length, ratio)
        for at, ceiling in chart.ceilings(model).items():
            stage = _scales.Ceiling(stage, at, ceiling)
        if power:
            stage = _scales.Dispersion(stage, start, start, model.lower[start], power)
        for at in model.unordered[bool(power) :]:
            stage = _scales.Parameter(stage, at, *_origin_and_unit(model, at))
        components = model.components
        for block, centring, component in zip(model.blocks, chart.centrings, components, strict=False):
            at = block.scales.start
            lower = model.lower[block.sds]
            if centring:
                stage = centring.elliptic(stage, block)
            stage = _scales.Covariance(stage, at, at, component, block.first, lower, _jacobian_powers(block))
            if centring:
                stage = _scales.Uncentred(stage, at, component, block.first, centring.shift)
        stage = _conditional.Precisions(stage, laws.variances.compile(laws.constant))
        basis, centre, prior, pull = laws.coefficients
        lower = model.lower[chart.outer]
        if laws.factor is None:
            stage = _conditional.Independent(stage, basis.compile(centre), lower, components[-1], prior, pull)
            weights = itertools.count(components[-1] + len(prior))
        else:
            pattern, matrix, shift = laws.factor
            count = sum(not law.parts for law in laws.groupings)
            covariances = [(at, block.q) for at, block in zip(components, model.blocks[:count], strict=False)]
            factor = matrix.compile(shift), pattern, covariances, model.population
            stage = _conditional.Factored(stage, basis.compile(centre), lower, *factor)
            weights = itertools.count(matrix.shape[1])
        if chart.anchor is not None:
            stage = _scales.Cutpoints(stage, start + 1, start, model.upper[model.parameters], chart.anchor)
        for block, component, (parts, pivot, rotation) in zip(model.blocks, components, laws.groupings, strict=False):
            kind = _conditional.SingleEffects if block.q == 1 else _conditional.Effects
            for part in parts:
                stage = kind(stage, part.pulls(), part.information, component, next(weights))
            if pivot is not None:
                stage = _conditional.Reflection(stage, block.effects.start, block.levels, block.q, pivot)
            if rotation is not None:
                turn = Dense(rotation).compile(np.zeros(len(rotation)))
                stage = _conditional.Rotation(stage, block.effects.start, turn)
        return stage

    def enter(self, x: Array) -> Array:
        """Given the outer entries, the map is affine and triangular, so `leave` shows how to invert it."""
        points = np.reshape(x, (-1, self.model.dim))
        u = np.zeros(points.shape)
        u[:, self.outer] = self.marginals.enter(self.chart.enter(self.model, points))
        u = self.unmixed(u)
        for places, read in self._sweeps():
            at_zero = self.leave(u)
            u[:, places] = 1
            u[:, places] = read(points - at_zero)[:, places] / read(self.leave(u) - at_zero)[:, places]
        return u.reshape(np.shape(x))

    def unmixed(self, v: Array) -> Array:
        """The rows u that make the same x as the rows v would without `mixing`."""
        u = v.copy()
        if self.mixing is not None:
            u[:, self.outer] = v[:, self.outer] @ np.linalg.inv(self.mixing).T
        return u

    def _sweeps(self) -> Iterator[tuple[Index, Callable[[Array], Array]]]:
        """Sets of entries of u, in order. Each has a linear function of x, in which those move only their own."""
        free = self.outer.start
        if self.laws.factor is not None:
            places = np.delete(np.arange(self.model.dim), self.outer)
            for some in self.laws.factor.sweeps(1 + len(self.chart.outer)):
                yield places[some], self._along_basis
        elif free:
            yield np.arange(free), self._along_basis
        for block, law in zip(self.model.blocks, self.laws.groupings, strict=True):
            for count, start in (part.matrix.shape for part in law.parts):
                for effect in reversed(range(block.q)):
                    yield np.arange(start + effect, start + count, block.q), partial(law.with_slots, block)

    def _along_basis(self, move: Array) -> Array:
        """A move in x, with its coefficients overwritten by the move in v that makes them."""
        move[:, : len(self.chart.position)] = self._square_basis.solve(move[:, self.chart.position])
        return move

    @cached_property
    def _square_basis(self) -> Operator:
        return operator_of(self.laws.coefficients.basis.array[self.chart.position]).simplified()

    @property
    def log_volume(self) -> float:
        """The constant part of the log Jacobian, which the compiled potential leaves out."""
        return self._square_basis.log_determinant()


def _inverse_softplus(v: Array) -> Array:
    return v + np.log(-np.expm1(-v))


def _origin_and_unit(model: Model, at: int) -> tuple[float, float]:
    """The arguments of `_scales.Parameter`. Only its prior tells the units of a parameter that has no bound."""
    centres, spreads = model.priors.bulk
    return (centres[at], spreads[at]) if np.isinf(model.lower[at]) else (model.lower[at], 0)


def _enter_parameters(model: Model, x: Array) -> Array:
    """The outer entries that make the family's parameters x, before any ceiling."""
    if model.family.has_cutpoints:
        gaps = np.diff(x)
        rooms = model.upper[model.parameters][1:] - x[:, :-1]
        is_bounded = np.isfinite(np.maximum.accumulate(model.lower[model.parameters]))[:-1]
        return np.log(gaps) - np.log1p(-gaps / rooms * is_bounded)
    outer = np.empty(x.shape)
    for column, at in enumerate(model.unordered):
        origin, unit = _origin_and_unit(model, at)
        outer[:, column] = (x[:, column] - origin) / unit if unit else np.log(x[:, column] - origin)
    return outer


def _enter_covariance(block: EffectsBlock, covariance: Array, lower: Array) -> Array:
    """The log sds, then for each pair (a, b) the inverse tanh of their correlation given the effects before a."""
    rest = covariance
    correlations = np.empty_like(covariance)
    for a in range(block.q - 1):
        sd = np.sqrt(np.einsum("nbb->nb", rest))
        correlations[:, a] = rest[:, a] / sd / sd[:, a, None]
        rest = rest - rest[:, :, a, None] * rest[:, None, a] / rest[:, a, a, None, None]
    log_sds = np.log(np.sqrt(np.einsum("naa->na", covariance)) - lower)
    return np.column_stack([log_sds, *(np.arctanh(correlations[:, a, b]) for a, b in block.pairs)])


def _jacobian_powers(block: EffectsBlock) -> Array:
    ends = np.searchsorted(block.first, block.first, "right")
    return np.array([(ends[b] - a) / 2 for a, b in block.pairs], float)
