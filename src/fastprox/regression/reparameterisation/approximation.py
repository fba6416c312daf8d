"""A normal approximation to the posterior of the coefficients and effects, given the scales."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fastprox._numerics.operators import Dense, Operator, Sparse
from fastprox._validation.checks import Array
from fastprox.regression.model import Index
from fastprox.regression.reparameterisation.coordinates import CoefficientLaw
from fastprox.regression.reparameterisation.least_squares import HessianBlocks, WeightedLeastSquares
from fastprox.regression.reparameterisation.solvers import dense, diagonal_blocks, solve_effects, times_each_level

# Anything below this share of a precision is rounding.
_LEAST_SHARE = 1e-14
_KNOWN_BENDS = 2  # however many levels a curve has, the data may fix its sd no better than this many would


class Approximation:
    """The posterior of the coefficients and effects about the point x, with the other quantities held at x's.

    Attributes
    ----------
    information, precisions : lists of arrays
        For each grouping, the likelihood's (levels, q, q) diagonal blocks, and the prior's (q, q) one. A curve's
        levels share rows, so its information is one whole block.
    response : (effects, coefficients) array
        How far the effects fall per unit rise of each whitened coefficient.
    marginal : Operator
        The data's precision about the whitened coefficients, with the effects integrated out.
    step : (dim,) array
        Newton's step, in which the outer coefficients stay as they are.
    """

    def __init__(self, problem: WeightedLeastSquares, x: Array, gradient: Array, curvature: HessianBlocks) -> None:
        model = problem.model
        self.problem = problem
        self.model = model
        self.x = x
        self.curvature = curvature
        by_coefficients, mixed, by_effects, weight = self.curvature
        self.parts = [
            slice(b.effects.start - model.population, b.effects.stop - model.population) for b in model.blocks
        ]
        self.covariances = [block.covariance(x) for block in model.blocks]
        self.precisions: list[Any] = [1 / each if len(each) == 1 else np.linalg.inv(each) for each in self.covariances]
        curves = len(model.data.curves)
        self.information = [dense(by_effects[part, part])[None] for part in self.parts[:curves]]
        self.information += [
            diagonal_blocks(by_effects, part.start, part.start, block.levels, block.q)
            for part, block in zip(self.parts[curves:], model.blocks[curves:], strict=True)
        ]
        rhs = np.concatenate([mixed, gradient[model.population :, None]], axis=1)
        solved = self.solve_among(range(len(self.parts)), rhs) if model.blocks else rhs
        self.response = solved[:, :-1]
        self.z = model.priors.standardised(x)
        self.stiffness = model.priors.stiffness(self.z)
        slope = problem.expand.adjoint(gradient[: problem.expand.shape[0]]) - solved[:, -1] @ mixed
        if problem.is_dense:
            self.marginal: Operator = Dense(by_coefficients.array - mixed.T @ self.response)
            self.prior_precision = problem.prior.array.T @ (self.stiffness[:, None] * problem.prior.array)
            move = -self._root @ (slope @ self._root)
        else:
            self.marginal = by_coefficients
            self.prior_precision = problem.prior.gram_diagonal(self.stiffness).array
            move = -problem.solve(weight, self.stiffness, by_coefficients.array + self.prior_precision, slope)
        self.step = np.zeros(model.dim)
        self.step[: problem.expand.shape[0]] = problem.expand.apply(move)
        self.step[model.population :] = -solved[:, -1] - self.response @ move

    @cached_property
    def _root(self) -> Any:
        """A square root of the free coefficients' covariance, with rows of zeros for the outer ones."""
        free = ~self.problem.outer
        values, vectors = np.linalg.eigh((self.marginal.array + self.prior_precision)[free][:, free])
        root = np.zeros((len(free), len(values)))
        root[free] = vectors / np.sqrt(values.clip(_LEAST_SHARE * values.max(initial=0) + 1e-300))
        return root

    def solve_among(self, groupings: Sequence[int], rhs: Array) -> Array:
        """The posterior covariance of some groupings' effects, given all else, times `rhs`."""
        information, precisions = ([items[at] for at in groupings] for items in (self.information, self.precisions))
        return solve_effects(self.curvature.by_effects, self.entries(groupings), information, precisions, rhs)

    def entries(self, groupings: Sequence[int]) -> Index:
        return np.concatenate([np.arange(self.parts[at].start, self.parts[at].stop) for at in groupings])

    def by_grouping(self, groupings: Sequence[int], rows: Array) -> dict[int, Array]:
        edges = np.cumsum([self.parts[at].stop - self.parts[at].start for at in groupings], dtype=np.intp)
        return dict(zip(groupings, np.split(rows, edges)[:-1], strict=True))

    def move_to(self, x: Array) -> None:
        """Centre the laws on x, which has the same scales and is near enough to share the curvature."""
        self.x = x
        self.z = self.model.priors.standardised(x)

    @property
    def prior_slope(self) -> Array:
        """The priors' gradient in the whitened coefficients."""
        return self.problem.prior.adjoint(self.stiffness * self.z)

    @cached_property
    def followed(self) -> Array:
        """The matrix from x to the whitened coefficients that effects follow. They do not follow a loose one."""
        matrix = self.problem.contract.array.copy()
        matrix[:, self.problem.position[self.problem.loose]] = 0
        return matrix

    def coefficient_law(self, widths: Array) -> tuple[CoefficientLaw, Array]:
        """The coefficients' law, and its rows of `relative_variances`.

        An outer coefficient is its lower bound, if it has one, plus its entry of `widths` times its entry of v.
        """
        problem = self.problem
        centre = self.x[: problem.expand.shape[0]].copy()
        if problem.anchor is not None:
            centre[self.model.parameters] = centre[problem.position[-1]]
        pull = self.prior_slope
        if not problem.is_dense:
            scale = (self.marginal.array + self.prior_precision) ** -0.5
            scaled = Sparse(problem.expand.array.multiply(scale).tocsr())
            rows = self.relative_variances(self.marginal.array * scale**2, {}, 1)
            return CoefficientLaw(scaled, centre, self.prior_precision * scale**2, pull * scale), rows
        root = self._root
        groupings = range(len(self.parts))
        root = root @ self.axes(root.T @ self.marginal.array @ root, self.by_grouping(groupings, self.response @ root))
        data = np.einsum("jk,jk->k", root, self.marginal.array @ root)
        prior = np.einsum("jk,jk->k", root, self.prior_precision @ root).clip(0, 1)
        responses = self.by_grouping(groupings, self.response @ root)
        basis = problem.expand.array @ root
        if len(widths):
            outer = problem.position[problem.outer]
            columns = self._outer_columns(root, widths)
            basis = np.hstack([basis, columns])
            origins = np.nan_to_num(self.model.lower[outer], neginf=0)
            centre -= columns @ ((self.x[outer] - origins) / widths)
            centre[outer] = origins
        return CoefficientLaw(Dense(basis), centre, prior, pull @ root), self.relative_variances(data, responses, 1)

    def _outer_columns(self, root: Array, widths: Array) -> Array:
        """How all coefficients move with each outer one, which the free ones follow as in the normal approximation.

        But far out in a loose one's tail its rows have no weight, so nothing follows it.
        """
        problem = self.problem
        outer = problem.position[problem.outer]
        moves = np.eye(len(root))[:, problem.outer]
        moves *= widths / np.diag(problem.expand.array[outer][:, problem.outer])
        moves -= root @ (root.T @ ((self.marginal.array + self.prior_precision) @ moves))
        columns = problem.expand.array @ moves
        for at in np.flatnonzero(problem.loose[problem.outer]):
            columns[:, at] = widths[at] * (np.arange(len(columns)) == outer[at])
        return columns

    def axes(self, precision: Array, responses: dict[int, Array]) -> Array:
        """Turn some whitened estimates so that those whose variance depends on uncertain scales stand apart.

        The data give them this `precision`, and `responses[t]` is how grouping t's effects answer each.
        """
        rows = len(self.model.data)
        sensitivity = precision / rows
        for index, response in responses.items():
            count = _KNOWN_BENDS if index < len(self.model.data.curves) else self.model.blocks[index].levels
            sensitivity += response.T @ times_each_level(self.precisions[index], response) * (1 / count - 1 / rows)
        return np.linalg.eigh(sensitivity)[1]

    def relative_variances(self, precision: Array, responses: dict[int, Array], pooled: int) -> Array:
        """The variances of some estimates, relative to those at x, as affine functions of the variance components.

        The estimates have the given `precision` at x, and `responses[t]` is how grouping t's effects answer each.
        A linear estimate's variance is linear in the components, so this is exact for the estimates that are best
        at x. Each row holds a constant, then a factor for the family's dispersion if it has one, then one for each
        entry of each covariance. Runs of `pooled` estimates share a row.
        """
        model = self.model
        count = len(precision)
        factors = []
        through_effects = np.zeros(count)
        for index, block in enumerate(model.blocks):
            moments = np.zeros((count, block.q, block.q))
            if index in responses:
                scores = times_each_level(self.precisions[index], responses[index])
                scores = scores.reshape(block.levels, block.q, count)
                moments = np.einsum("jak,jbk->kab", scores, scores)
            factors.append(moments.reshape(count, block.q**2))
            through_effects += factors[-1] @ self.covariances[index].ravel()
        noise = np.maximum(precision - through_effects, _LEAST_SHARE * through_effects + 1e-100)[:, None]
        rows = np.hstack([noise * self._noise_factors, *factors]) / (noise + through_effects[:, None])
        return rows.reshape(count // pooled, pooled, rows.shape[1]).sum(axis=1) / pooled

    @cached_property
    def _noise_factors(self) -> Array:
        family = self.model.family
        parameters = self.x[self.model.parameters]
        if not family.dispersion_power:
            return np.ones(1)
        share = family.dispersion_share(self.problem.joint.likelihood, self.curvature.weight.diagonal[0], parameters[0])
        return np.array([1 - share, share / parameters[0] ** family.dispersion_power])
