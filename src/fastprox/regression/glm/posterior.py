"""The potential of a GLM with a Gaussian prior, in any linear coordinates."""

import math
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from fastprox._form.cures import BUILT_IN
from fastprox._form.form import NormalForm
from fastprox._form.quadratic import NormalPotential, Quadratic
from fastprox._form.smooth import Parts, Smooth
from fastprox._native.density import Density
from fastprox._native.points import evaluate_points
from fastprox._native.threads import serial_blas
from fastprox._numerics.coordinates import AffineMap, Subspace
from fastprox._numerics.limits import DENSE_LIMIT, FACTOR_LIMIT
from fastprox._numerics.operators import Dense, Diagonal, Operator, Sparse
from fastprox._prepare import geometry
from fastprox._validation.checks import Array, Mask
from fastprox.errors import ConvergenceError
from fastprox.regression.families.family import Likelihood
from fastprox.regression.glm._likelihood import DenseLikelihood, SparseLikelihood
from fastprox.regression.glm.design import largest_eigenvalue

_CACHED_ENTRIES = 2**17  # a design this small stays in cache, beside a second copy
# A design with at least _TALL rows to a column and _LARGE entries keeps a map apart: applying the map then costs
# little, and a mapped copy of X costs much.
_TALL = 8
_LARGE = 2**20
# A subsample has this many times sqrt(entries) rows. From its mode, one Newton step on all rows lands within
# sqrt(dim) / 4 standard deviations of the true mode.
_SUBSAMPLE_ROWS = 6


class Subsample(NamedTuple):
    """The posterior of a random `share` of the rows, and the Laplace map of the whole one that it suggests."""

    posterior: "GLMPosterior"
    share: float
    map: AffineMap


class GLMPosterior(Smooth):
    """V(x) = the rows' terms at `design` x, plus the `prior`."""

    has_hessian = True
    cures = BUILT_IN._replace(
        improper="These columns are collinear, or they separate the outcomes perfectly. Drop them, or give them a "
        "proper prior through priors (or, in a GLM, a finite prior_scale)"
    )

    def __init__(self, design: Operator, likelihood: Likelihood, prior: Quadratic) -> None:
        self.design = design
        self.likelihood = likelihood
        self.prior = prior
        self.dim = prior.dim
        self.constant = likelihood.constant + prior.constant
        # A dim x dim matrix is affordable if it costs no more than the data do.
        budget = (1 if isinstance(design, Sparse) else 4) * design.entries
        self.affords_hessian = self.dim <= DENSE_LIMIT or (self.dim <= FACTOR_LIMIT and self.dim**2 <= budget)

    @property
    def convexity(self) -> float:  # type: ignore[override]
        return (self.as_normal() or self.prior).convexity

    @cached_property
    def smoothness(self) -> float | None:  # type: ignore[override]
        bound = self.likelihood.family.curvature_bound
        if bound is None:
            return None
        with serial_blas():
            return bound * largest_eigenvalue(self.design, self.likelihood.weight) + self.prior.smoothness

    def compile(self) -> Density:
        arguments = self.prior.compile(), self.likelihood.link(), self.design.array, self.likelihood.offset
        if isinstance(self.design, Sparse):
            return SparseLikelihood(*arguments)
        return DenseLikelihood(*arguments, self._by_column)

    @cached_property
    def _by_column(self) -> Array | None:
        return np.ascontiguousarray(self.design.array.T) if self.design.entries <= _CACHED_ENTRIES else None

    def with_parts(self, parts: Parts) -> Self:
        assert parts.design is not None and isinstance(parts.likelihood, Likelihood)
        return type(self)(parts.design, parts.likelihood, Quadratic(parts.centre, parts.precision, parts.slope))

    def parts(self) -> Parts:
        return self.prior.parts()._replace(design=self.design, likelihood=self.likelihood)

    def hessian(self, x: Array) -> Operator:
        gram = self.design.gram if self.affords_hessian else self.design.gram_diagonal
        return gram(self.likelihood.curvature(self.design.apply(x))).plus(self.prior.precision)

    def as_normal(self) -> NormalPotential | None:
        return self._normal

    @cached_property
    def _normal(self) -> NormalPotential | None:
        if not self.likelihood.family.is_quadratic or not self.affords_hessian:
            return None
        with serial_blas():
            mean = self.prior.centre
            hessian = self.hessian(self.prior.centre).simplified()
            try:
                root = NormalPotential(mean, hessian).root
            except ValueError:  # it is improper, which the search for the mode explains better
                return None
            for _ in range(3):  # one Newton step is exact, and the others remove its rounding
                gradient = evaluate_points(self.compile(), mean[None], False, True)[1][0]
                mean = mean - root.apply(root.adjoint(gradient))
        return NormalPotential(mean, hessian)

    @cached_property
    def subsample(self) -> Subsample | None:
        """A far smaller posterior, or None if it has no mode. If it has one, then so has the whole posterior."""
        count = self.design.shape[0]
        size = int(_SUBSAMPLE_ROWS * math.sqrt(self.design.entries))
        if not isinstance(self.design, Dense) or self.design.entries < _LARGE or 4 * size > count:
            return None
        chosen = np.sort(np.random.default_rng(0).choice(count, size, replace=False))
        share = size / count
        root = Diagonal(np.full(self.dim, math.sqrt(share)))
        slope = None if self.prior.slope is None else share * self.prior.slope
        prior = Quadratic(self.prior.centre, self.prior.precision.congruent(root), slope)
        posterior = type(self)(Dense(self.design.array[chosen]), self.likelihood.take(chosen), prior)
        form = NormalForm(posterior)
        try:
            with serial_blas():
                map = geometry.laplace_map(form, geometry.mode(form))
        except ConvergenceError:
            return None
        return Subsample(posterior, share, AffineMap(map.centre, Dense(map.matrix.toarray() * math.sqrt(share))))

    def fallback_start(self) -> Array | None:
        """An exponential overflows far out, so this is a point at which the linear predictors are near zero."""
        if self.likelihood.family.curvature_bound is not None:
            return None
        offset = self.likelihood.offset
        if offset is None or not offset.size or abs(offset.max()) < 100:
            return np.zeros(self.dim)
        from scipy.sparse.linalg import lsqr

        with serial_blas():
            return lsqr(self.design.array, -offset, atol=1e-12, btol=1e-12, conlim=0)[0]

    def mapped(self, map: AffineMap) -> Smooth:
        """A dense map is multiplied into a dense X, which saves two products per gradient."""
        is_tall = self.design.shape[0] >= _TALL * self.dim and self.design.entries >= _LARGE
        if is_tall or not (isinstance(map.matrix, Dense) and isinstance(self.design, Dense)):
            return super().mapped(map)
        likelihood = self.likelihood.shifted(self.design.apply(map.centre))
        return type(self)(self.design.after(map.matrix), likelihood, self.prior.substituted(map))

    def subspace(self, kept: Mask) -> tuple[Subspace, Smooth, Mask] | None:
        """With more columns than rows, the data say nothing across the row space of X.

        Along the subspace the prior is standard, but for the columns with a flat one, which keep their own axes.
        """
        precision = self.prior.precision.diagonal()
        axes = kept | (precision == 0)
        count = self.design.shape[0]
        own = int(axes.sum())
        if not isinstance(self.prior.precision, Diagonal) or not own < count + own < min(self.dim, FACTOR_LIMIT):
            return None
        if (count + own) * self.dim > max(4 * self.design.entries, 1e5):  # the basis would dwarf the data
            return None
        scale = np.where(precision == 0, 1, precision) ** -0.5
        basis = np.zeros((self.dim, count + own))
        basis[axes, :own] = np.eye(own)
        with serial_blas():
            scaled = self.design.toarray() * scale
            basis[~axes, own:], triangle = np.linalg.qr(scaled[:, ~axes].T)
            likelihood = self.likelihood.shifted(self.design.apply(self.prior.centre))
        design = Dense(np.ascontiguousarray(np.hstack([scaled[:, axes], triangle.T])))
        prior = Quadratic(np.zeros(count + own), Diagonal(np.append(np.sign(precision[axes]), np.ones(count))))
        return Subspace(self.prior.centre, scale, basis), type(self)(design, likelihood, prior), axes
