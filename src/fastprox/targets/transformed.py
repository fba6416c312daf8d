"""Targets seen through x = centre + A u."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastprox._native import linear
from fastprox._native.density import Density
from fastprox._validation.checks import Array
from fastprox.targets._affine import Affine
from fastprox.targets.base import Restricted, Separable, Target
from fastprox.targets.gaussian import Gaussian
from fastprox.targets.glm import design
from fastprox.targets.glm.posterior import Regression
from fastprox.targets.terms.coordinate import Terms


@dataclass(frozen=True, eq=False)
class AffineMap:
    """A is `scale`, a matrix or a diagonal; with orthonormal `directions` Q it is
    diag(scale) (I + Q (stretch - I) Q^T).
    """

    centre: Array
    scale: Array
    directions: Array | None = None
    stretch: Array | None = None

    @property
    def is_diagonal(self) -> bool:
        return self.scale.ndim == 1 and self.directions is None

    def compile(self) -> linear.Linear:
        if self.directions is not None:
            return linear.LowRank(self.centre, self.scale, self._left(self.stretch), self.directions)
        return (linear.Diagonal if self.scale.ndim == 1 else linear.Dense)(self.centre, self.scale)

    def _left(self, stretch: Any) -> Array:
        return self.directions @ (stretch - np.eye(len(stretch)))

    def rows(self, index: Any) -> Array:
        """Some rows of A."""
        if self.scale.ndim == 2:
            return self.scale[index]
        picked = np.arange(len(self.scale))[index]
        rows = np.zeros((len(picked), len(self.scale)))
        rows[np.arange(len(picked)), picked] = 1
        if self.directions is not None:
            rows += self._left(self.stretch)[picked] @ self.directions.T
        return self.scale[picked, None] * rows

    @cached_property
    def widths(self) -> Array:
        """The length of each row of A: the standard deviations of x where u is standard normal."""
        if self.scale.ndim == 2:
            return np.linalg.norm(self.scale, axis=1)
        if self.directions is None or self.stretch is None:
            return self.scale
        across = np.maximum(1 - np.sum(self.directions**2, axis=1), 0)
        return self.scale * np.sqrt(across + np.sum((self.directions @ self.stretch) ** 2, axis=1))

    @cached_property
    def _inverse(self) -> Array:
        if self.stretch is not None:
            return self._left(np.linalg.inv(self.stretch))
        size = self.widths  # rows may differ in size by any factor
        return np.linalg.inv(self.scale / size[:, None]) / size

    def enter(self, x: Array) -> Array:
        """u for each row of x. Not by BLAS, whose bits in one row depend on how many rows there are."""
        if self.scale.ndim == 2:
            return np.einsum("...j,kj->...k", x - self.centre, self._inverse)
        u = (x - self.centre) / self.scale
        if self.directions is None:
            return u
        return u + np.einsum("...j,kj->...k", np.einsum("...j,jk->...k", u, self.directions), self._inverse)

    def leave(self, u: Array) -> Array:
        if self.scale.ndim == 2:
            return self.centre + u @ self.scale.T
        if self.directions is not None:
            u = u + u @ self.directions @ self._left(self.stretch).T
        return self.centre + self.scale * u

    @cached_property
    def singular_range(self) -> tuple[float, float]:
        """Bounds on the singular values of A."""
        values = abs(self.scale) if self.scale.ndim == 1 else np.linalg.svd(self.scale, compute_uv=False)
        inner = np.ones(1) if self.stretch is None else np.append(np.linalg.svd(self.stretch, compute_uv=False), 1)
        return float(values.min() * inner.min()), float(values.max() * inner.max())

    def diagonal_in(self, rows: Any) -> Array | None:
        """A's diagonal, if each of these coordinates of x depends on its own u alone, and increases with it."""
        if self.directions is not None and self.directions[rows].any():
            return None
        diagonal = self.scale if self.scale.ndim == 1 else np.diag(self.scale)
        alone = self.scale.ndim == 1 or np.count_nonzero(self.scale[rows]) == np.count_nonzero(rows)
        return np.where(rows, diagonal, 1) if alone and (diagonal[rows] > 0).all() else None


def transform(target: Target, map: AffineMap) -> Target:
    """The target as a function of u. Its terms stay separate if the map allows."""
    if (terms := target._terms) is None:
        return _transform_smooth(target, map)
    diagonal = map.diagonal_in(terms.restricted)
    if diagonal is None:
        return Folded(terms, target, map)
    return _MappedTerms(_transform_smooth(target._smooth, map), terms.in_terms_of(map.centre, diagonal), target, map)


def _transform_smooth(target: Target, map: AffineMap) -> Target:
    if isinstance(target, Gaussian) and map.directions is None:
        precision = target._hessian(target.mean)
        if map.is_diagonal:
            outer = map.scale if precision.ndim == 1 else map.scale[:, None]
            return Gaussian(map.enter(target.mean), precision=precision * map.scale * outer)
        weighted = precision[:, None] * map.scale if precision.ndim == 1 else precision @ map.scale
        inner = map.scale.T @ weighted
        return Gaussian(map.enter(target.mean), precision=(inner + inner.T) / 2)
    if isinstance(target, Regression) and map.scale.ndim == 2 and not design.is_sparse(target._X):
        # Folding A into X saves two products per gradient; a tall X would hardly notice, and is large.
        rows, columns = target._X.shape
        if rows < 20 * columns or rows * columns < 2**20:
            return target._folded(map.centre, map.scale)
    return Transformed(target, map)


class Transformed(Target):
    """V(centre + A u), for a smooth target."""

    original: Target
    map: AffineMap

    def __init__(self, original: Target, map: AffineMap) -> None:
        self._set(original=original, map=map, dim=original.dim, _batched=original._batched)

    @property
    def convexity(self) -> float:
        return self.original.convexity * self.map.singular_range[0] ** 2

    @property
    def smoothness(self) -> float | None:
        bound = self.original.smoothness
        return None if bound is None else bound * self.map.singular_range[1] ** 2

    @property
    def _constant(self) -> float:
        return self.original._constant

    def as_gaussian(self) -> Gaussian | None:
        gaussian = self.original.as_gaussian()
        if gaussian is None:
            return None
        dense = AffineMap(self.map.centre, self.map.rows(slice(None)))
        return _transform_smooth(gaussian, self.map if self.map.directions is None else dense).as_gaussian()

    def _compile(self) -> Density:
        return Affine(self.original._compile(), self.map.compile())

    def _separable(self) -> Separable | None:
        parts = self.original._separable() if self.map.is_diagonal else None
        if parts is None:
            return super()._separable()
        return Separable(parts.marginal, self.map.enter(parts.loc), parts.scale / self.map.scale)

    def _find_mode(self, guess: Array | None = None) -> Array:
        return self.map.enter(self.original._find_mode(self.map.centre))


class _MappedTerms(Restricted):
    original: Target
    map: AffineMap

    def __init__(self, smooth: Target, terms: Terms, original: Target, map: AffineMap) -> None:
        super().__init__(smooth, terms)
        self._set(original=original, map=map)

    def _find_mode(self, guess: Array | None = None) -> Array:
        return np.clip(self.map.enter(self.original._mode), self.lower, self.upper)


class Folded(Transformed):
    """A non-smooth target whose terms are not separable in u, and so are part of the potential."""

    terms: Terms  # in terms of x
    smoothness = None
    is_smooth = False

    def __init__(self, terms: Terms, original: Target, map: AffineMap) -> None:
        super().__init__(original, map)
        self._set(terms=terms)

    def _compile_for_leaps(self, step_size: float | Array) -> Density:
        return Affine(self.original._compile_for_leaps(step_size * self.map.widths), self.map.compile())

    def _separable(self) -> None:
        return None

    def _curvature_at(self, mode: Array) -> Array:
        """Differences cannot see past the walls, so carry over the original's curvature."""
        curvature, matrix = self.original._curvature_at(self.original._mode), self.map.rows(slice(None))
        return matrix.T @ (curvature[:, None] * matrix if curvature.ndim == 1 else curvature @ matrix)
