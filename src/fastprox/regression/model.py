"""A regression as arrays, and where each of its quantities lies in the reported vector x."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastprox._numerics.limits import EIGEN_LIMIT
from fastprox._numerics.operators import Dense, Operator, Sparse
from fastprox._validation.checks import Array, frozen
from fastprox.regression.families.family import BaseFamily
from fastprox.regression.families.response import Response
from fastprox.regression.priors import Priors

Index: TypeAlias = NDArray[np.intp]
# A plain model's prior precision is not whitened, so rounding errors grow by the square of `Priors.cancellation`.
# Beyond this value, the model is reparameterised.
_MOST_CANCELLED = 1e6


@dataclass(frozen=True, eq=False)
class Grouping:
    """Effects that vary by one factor: row i's predictor gains values[i] . (the effects of its level).

    Attributes
    ----------
    level : (rows,) array
        From 0 to `levels` - 1. In new rows, a greater number stands for a level that the fit never saw.
    values : (rows, columns) array
    first : (columns,) array
        Column b's effects are correlated with those of columns first[b] to b - 1.
    unseen_seeds : sequence
        For each level that the fit never saw, the seed from which its effects are drawn.
    formula : int
        Whose predictor gains them: 0 for the outcome's, or else that of one of the family's `modelled` parameters.
    is_averaged : bool
        Each row has a new level of its own, over whose effects a prediction is averaged.
    """

    level: Index
    levels: int
    values: Array
    first: Index
    unseen_seeds: Sequence[Sequence[int]] = ()
    formula: int = 0
    is_averaged: bool = False

    @cached_property
    def unseen_keys(self) -> NDArray[np.uint64]:
        """Each of those seeds as one word."""
        return np.concatenate([np.random.SeedSequence(seed).generate_state(1, np.uint64) for seed in self.unseen_seeds])

    @cached_property
    def sizes(self) -> Array:
        """Each column's root mean square, or one for a column of zeros."""
        sizes = np.sqrt(np.mean(self.values**2, axis=0))
        return np.where(sizes > 0, sizes, 1)

    def parents_in(self, outer: "Grouping") -> Index | None:
        """The level of `outer` within which each of these levels lies, or None if this is not nested in it."""
        parents = np.zeros(self.levels, np.intp)
        parents[self.level] = outer.level
        return parents if (parents[self.level] == outer.level).all() else None

    def spare_levels(self, flat_coefficients: int) -> int:
        """How many levels tell of the sd. One goes to any flat coefficient that the effects can stand in for."""
        return len(np.bincount(self.level).nonzero()[0]) - min(flat_coefficients, 1)


@dataclass(frozen=True, eq=False)
class Curve(Grouping):
    """A penalised spline, whose levels are its bends at the knots. Its dense design is held as B times `basis`.

    Row i of the sparse B has the B-splines values[i], from column level[i] on. Where a smooth has several curves, the
    first holds all their rows, with columns that count on through the others' B-splines, and those have no values.

    Attributes
    ----------
    basis : (B-splines, levels) array
    rank : int
        The design's, if the levels do not limit it.
    """

    basis: Array = field(kw_only=True)
    rank: int = field(kw_only=True)

    @cached_property
    def sizes(self) -> Array:
        return np.ones(1)

    def spare_levels(self, flat_coefficients: int) -> int:
        return min(self.rank, self.levels)


class Outcome(NamedTuple):
    """What a regression explains. If that is a label, `levels` has its values, and y holds positions among them."""

    name: str
    levels: tuple[Any, ...] | None

    def reported(self, family: BaseFamily, y: Array) -> Array:
        """Outcomes as users see them: labels that are numbers as those numbers, and text as its position."""
        if not family.has_levels or self.levels is None:
            return y
        values = np.array(self.levels)
        return values.astype(float)[y.astype(np.intp)] if values.dtype.kind in "biuf" else y


@dataclass(frozen=True, eq=False)
class Data:
    """The rows of a regression. New rows whose outcomes are unknown have NaN for y. Curves lead the groupings.

    Where parameters have formulas of their own, their columns follow the outcome's, and begin at `splits`.
    """

    design: Operator
    response: Response
    groupings: tuple[Grouping, ...] = ()
    splits: tuple[int, ...] = ()

    def __len__(self) -> int:
        return self.design.shape[0]

    @property
    def curves(self) -> tuple[Curve, ...]:
        return tuple(each for each in self.groupings if isinstance(each, Curve))

    def take(self, rows: Any) -> Self:
        """The rows that a slice, a mask or an array of positions selects."""
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        is_gathered = self.design.is_dense and isinstance(rows, np.ndarray)  # `take` is the faster for short rows
        design = type(self.design)(self.design.array.take(rows, axis=0) if is_gathered else self.design.array[rows])
        groupings = tuple(replace(each, level=each.level[rows], values=each.values[rows]) for each in self.groupings)
        return type(self)(design, self.response.take(rows), groupings, self.splits)

    @property
    def columns(self) -> list[slice]:
        """Of each formula."""
        return list(map(slice, (0, *self.splits), (*self.splits, self.design.shape[1])))

    def predictors(self, x: Any, index: Index, values: Array) -> list[Any]:
        """Each formula's (..., rows) predictor, for extended x, which may be traced, and the rows' `effects_of`."""
        etas = []
        for formula, columns in enumerate(self.columns):
            eta = (self.design.array[:, columns] @ x[..., columns].T).T
            offset = self.response.offset_of(formula)
            etas.append(eta if offset is None else eta + offset)
        formulas = [each.formula for each in self.groupings for _ in each.values.T]
        for formula, places, factors in zip(formulas, index[0].T, values.T, strict=True):
            etas[formula] = etas[formula] + x[..., places] * factors
        return etas

    def stacked(self) -> Self:
        """The rows once for each formula, with only its columns and effects. To the pilot they have one predictor."""
        if not self.splits:
            return self
        from scipy import sparse

        formulas, rows = np.divmod(np.arange(len(self.columns) * len(self)), len(self))
        whole = self.take(rows)
        blocks = sparse.block_diag([sparse.coo_array(self.design.array[:, each]) for each in self.columns], "csr")
        design = Sparse(blocks) if isinstance(self.design, Sparse) else Dense(blocks.toarray())
        groupings = [
            replace(each, values=each.values * (formulas == each.formula)[:, None]) for each in whole.groupings
        ]
        return type(self)(design, whole.response, tuple(groupings))


class EffectsBlock(NamedTuple):
    """One grouping's place in x. Each level has q effects: its columns, once for each linear predictor."""

    scales: slice  # q standard deviations, then the correlations of `pairs`
    effects: slice  # level after level
    levels: int
    first: Index

    @property
    def q(self) -> int:
        return len(self.first)

    @property
    def sds(self) -> range:
        return range(self.scales.start, self.scales.start + self.q)

    @property
    def correlations(self) -> range:
        return range(self.sds.stop, self.scales.stop)

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return correlated_pairs(self.first)

    def correlation(self, x: Array) -> Array:
        """(..., q, q), for x of shape (..., dim)."""
        matrix = np.zeros((*x.shape[:-1], self.q, self.q)) + np.eye(self.q)
        for at, (a, b) in enumerate(self.pairs, self.sds.stop):
            matrix[..., a, b] = matrix[..., b, a] = x[..., at]
        return matrix

    def covariance(self, x: Array) -> Array:
        sds = x[..., self.scales][..., : self.q]
        return self.correlation(x) * sds[..., None] * sds[..., None, :]


def correlated_pairs(first: Index) -> list[tuple[int, int]]:
    return [(a, b) for b, start in enumerate(first.tolist()) for a in range(start, b)]


def unit_triangular_inverse(shift: Array) -> Array:
    """The inverse of a matrix that is unit triangular in some order, with its zeros and ones exact."""
    identity = np.eye(len(shift))
    inverse = identity
    for _ in shift:
        inverse = identity - (shift - identity) @ inverse
    return inverse


@dataclass(frozen=True, eq=False)
class Layout:
    """x holds the coefficients of each linear predictor in turn, the family's parameters, the scales and the effects.

    All but the effects are the population's quantities.
    """

    family: BaseFamily
    data: Data

    @cached_property
    def predictors(self) -> int:
        return self.family.predictors(self.data.response)

    @cached_property
    def coefficients(self) -> slice:
        return slice(0, self.predictors * self.data.design.shape[1])

    @cached_property
    def parameters(self) -> slice:
        start = self.coefficients.stop
        return slice(start, start + len(self.family.parameter_names(self.data.response)))

    @cached_property
    def supports(self) -> tuple[Array, Array]:
        """The least and the greatest value that each of the population's quantities can have, whatever its prior."""
        ends = np.tile([-np.inf, np.inf], (self.population, 1))
        ends[self.parameters] = np.reshape(self.family.parameter_supports(self.data.response), (-1, 2))
        for block in self.blocks:
            ends[block.sds, 0] = 0
            ends[block.correlations] = -1, 1
        return ends[:, 0], ends[:, 1]

    @cached_property
    def blocks(self) -> tuple[EffectsBlock, ...]:
        groupings = self.data.groupings
        copies = np.arange(self.predictors)[:, None]
        firsts = [(each.first + copies * len(each.first)).ravel() for each in groupings]
        sizes = [len(first) + len(correlated_pairs(first)) for first in firsts]
        sizes += [each.levels * len(first) for each, first in zip(groupings, firsts, strict=True)]
        edges = np.cumsum([self.parameters.stop, *sizes]).tolist()
        parts = list(map(slice, edges, edges[1:]))
        levels = [each.levels for each in groupings]
        return tuple(map(EffectsBlock, parts, parts[len(groupings) :], levels, firsts))

    @cached_property
    def components(self) -> list[int]:
        """The edges of the groupings' covariances among the variance components, which any dispersion leads."""
        return list(accumulate((block.q**2 for block in self.blocks), initial=int(bool(self.family.dispersion_power))))

    @property
    def sds(self) -> list[int]:
        return [at for block in self.blocks for at in block.sds]

    @cached_property
    def population(self) -> int:
        return self.blocks[-1].scales.stop if self.blocks else self.parameters.stop

    @cached_property
    def dim(self) -> int:
        return self.blocks[-1].effects.stop if self.blocks else self.population

    @cached_property
    def extension(self) -> Any:
        """The sparse matrix from x to x followed by each curve's coefficients of B-splines, or None without curves."""
        pairs = zip(self.data.curves, self.blocks, strict=False)
        bases = [np.kron(curve.basis, np.eye(block.q)) for curve, block in pairs]
        if not bases:
            return None
        from scipy import sparse

        splines = sparse.block_diag(list(map(sparse.coo_array, bases)), "csr")
        rows = splines.data, splines.indices + self.population, splines.indptr
        return sparse.vstack([sparse.eye_array(self.dim), sparse.csr_array(rows, (splines.shape[0], self.dim))], "csr")

    def extended(self, x: Array) -> Array:
        """A point, or each row of an array, followed by its curves' coefficients of B-splines."""
        return x if self.extension is None else np.ascontiguousarray((self.extension @ x.T).T)

    def effects_of(self, data: Data) -> tuple[Index, Array]:
        """The entries that are each row's effects, (predictors, rows, width), and their factors, (rows, width).

        They are entries of `extended` x, which the effects of unseen levels follow, grouping after grouping.
        """
        copies = np.arange(self.predictors)[:, None, None]
        end = self.dim
        index = [np.empty((self.predictors, len(data), 0), np.intp)]
        values = [np.empty((len(data), 0))]
        for grouping, block in zip(data.groupings, self.blocks, strict=False):
            level = grouping.level[:, None]
            values.append(grouping.values)
            if isinstance(grouping, Curve):
                index.append(end + block.q * (level + np.arange(grouping.values.shape[1])) + copies)
                end += block.q * len(grouping.basis)
                continue
            columns = len(grouping.first)
            unseen = level - block.levels
            starts = np.where(unseen < 0, block.effects.start + block.q * level, end + block.q * unseen)
            end += block.q * (unseen.max(initial=-1) + 1)
            index.append(starts + copies * columns + np.arange(columns))
        return np.concatenate(index, axis=2), np.hstack(values)


@dataclass(frozen=True, eq=False)
class Model(Layout):
    """A layout with its priors and names. After any curves, its groupings go from fewest levels to most."""

    priors: Priors
    names: tuple[str, ...]
    outcome: Outcome

    def __post_init__(self) -> None:
        for at in np.flatnonzero(self.lower >= self.upper)[:1]:
            least = self.supports[0][at]
            most = self.upper[at] if self.upper[at] < self.priors.upper[at] else self.supports[1][at]
            raise ValueError(
                f"priors gives {self.names[at]!r} the law {self.priors.laws[at]}, which has no mass between {least:g} "
                f"and {most:g}, where it must lie; pass a law that has. SciPy's laws begin at loc, and uniform and "
                "beta end at loc + scale."
            )

    @cached_property
    def lower(self) -> Array:
        """The least value of each of the population's quantities: its prior's, or its own if that is greater."""
        return np.maximum(self.priors.lower, self.supports[0])

    @cached_property
    def upper(self) -> Array:
        """The greatest value of each. What bounds a cutpoint above bounds the earlier ones too."""
        upper = np.minimum(self.priors.upper, self.supports[1])
        if self.family.has_cutpoints:
            upper[self.parameters] = np.minimum.accumulate(upper[self.parameters][::-1])[::-1]
        return upper

    @property
    def unordered(self) -> range:
        """The places of the family's parameters, unless they are cutpoints."""
        return range(0) if self.family.has_cutpoints else range(self.parameters.start, self.parameters.stop)

    @cached_property
    def effect_shifts(self) -> tuple[Array, ...]:
        return tuple(self.priors.effect_shift(block.sds) for block in self.blocks)

    @property
    def centred(self) -> "Model":
        """The model that is fitted, whose effects are the sums that `Priors.effect_centring` states the priors for.

        Where a column lies far from zero, the reported correlations are too near one to compute with.
        """
        if not self.priors.effect_centring:
            return self
        groupings: list[Grouping] = list(self.data.curves)
        for grouping, shift in list(zip(self.data.groupings, self.effect_shifts, strict=True))[len(groupings) :]:
            columns = len(grouping.first)
            values = grouping.values @ unit_triangular_inverse(shift[:columns, :columns])
            groupings.append(replace(grouping, values=values))
        data = replace(self.data, groupings=tuple(groupings))
        return replace(self, data=data, priors=replace(self.priors, effect_centring={}))

    @property
    def observed(self) -> Array:
        return frozen(self.outcome.reported(self.family, self.data.response.y).view())

    @cached_property
    def log_concave(self) -> bool:
        return not self.blocks and not self.unordered and self.family.is_log_concave and self.priors.are_log_concave

    @cached_property
    def is_plain(self) -> bool:
        """It is a GLM with one predictor, no other parameter and a normal prior whose precision is affordable."""
        if self.priors.centring and self.dim > EIGEN_LIMIT:
            return False
        if self.family.is_traced or self.priors.cancellation > _MOST_CANCELLED:
            return False
        return self.dim == self.data.design.shape[1] and self.priors.are_normal and not self.data.response.levels
