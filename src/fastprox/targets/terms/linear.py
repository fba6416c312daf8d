"""Penalties and constraints that act on y = offset + matrix x, and so keep their form under any affine map."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from fastprox._geometry.coordinates import AffineMap
from fastprox._geometry.operators import Operator
from fastprox._native.density import Density, Terms
from fastprox._validation import checks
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

    def added_to(self, density: Density, leap_size: float | None) -> Density:
        term = Affine(self.compile(leap_size), self.matrix.compile(self.offset))
        return Sum(density, term, isinstance(self, Bounds))

    def mapped(self, map: AffineMap) -> Self:
        return replace(self, matrix=self.matrix.after(map.matrix), offset=self.offset + self.matrix.apply(map.centre))


@dataclass(frozen=True, eq=False)
class L1(Term):
    """The sum of weights |y|."""

    weights: Array

    def compile(self, leap_size: float | None) -> Density:
        far = np.full(len(self.weights), np.inf)
        steepness = None if leap_size is None else 1 / np.maximum(leap_size * self.matrix.row_norms, 1e-300)
        return Penalised(None, Terms(self.weights, np.zeros(len(far)), -far, far), steepness)


@dataclass(frozen=True, eq=False)
class Bounds(Term):
    """Zero where lower <= y <= upper, and infinite elsewhere."""

    lower: Array
    upper: Array

    def compile(self, leap_size: float | None) -> Density:
        zeros = np.zeros(len(self.lower))
        return Penalised(None, Terms(zeros, zeros, self.lower, self.upper))

    @cached_property
    def normals_and_gram(self) -> tuple[Array, Array]:
        """The walls' normals as dense rows, and their inner products."""
        count, dim = self.matrix.shape
        checks.fits_in_memory("the walls", float(count) * (count + dim), "use a diagonal tuning.scale")
        normals = np.ascontiguousarray(self.matrix.toarray())
        return normals, normals @ normals.T
