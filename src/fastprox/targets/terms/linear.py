"""Penalties and constraints that act on y = offset + matrix x, and so keep their form under any affine map."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastprox._geometry.coordinates import AffineMap
from fastprox._geometry.operators import Operator
from fastprox._native.density import Density, Terms
from fastprox._validation.checks import Array
from fastprox.targets._affine import Affine
from fastprox.targets.terms._penalised import Penalised
from fastprox.targets.terms._sum import Sum


@dataclass(frozen=True, eq=False)
class Term(ABC):
    """A convex function of y that need not be smooth or finite."""

    matrix: Operator
    offset: Array

    @abstractmethod
    def compile(self, leap_size: float | None) -> Density:
        """The function of y, with a subgradient. Given a `leap_size`, any gradient that steers such leaps well."""

    @abstractmethod
    def columns(self) -> tuple[Array, Array, Array, Array]:
        """Each row's l1 weight, kink, lower bound and upper bound."""

    def added_to(self, density: Density, leap_size: float | None) -> Density:
        term = Affine(self.compile(leap_size), self.matrix.compile(self.offset))
        return Sum(density, term, isinstance(self, Bounds))

    def mapped(self, map: AffineMap) -> Self:
        return replace(self, matrix=self.matrix.after(map.matrix), offset=self.offset + self.matrix.apply(map.centre))


@dataclass(frozen=True, eq=False)
class L1(Term):
    """The sum of weights |y|."""

    weights: Array

    def columns(self) -> tuple[Array, Array, Array, Array]:
        far = np.full(len(self.weights), np.inf)
        return self.weights, np.zeros(len(far)), -far, far

    def compile(self, leap_size: float | None) -> Density:
        steepness = None if leap_size is None else 1 / np.maximum(leap_size * self.matrix.row_norms, 1e-300)
        return Penalised(None, Terms(*self.columns()), steepness)


@dataclass(frozen=True, eq=False)
class Bounds(Term):
    """Zero where lower <= y <= upper, and infinite elsewhere."""

    lower: Array
    upper: Array

    def columns(self) -> tuple[Array, Array, Array, Array]:
        return np.zeros(len(self.lower)), np.zeros(len(self.lower)), self.lower, self.upper

    def compile(self, leap_size: float | None) -> Density:
        return Penalised(None, Terms(*self.columns()))
