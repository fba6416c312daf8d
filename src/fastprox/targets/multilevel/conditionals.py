"""The approximate laws of the coefficients and effects given the scales, from a normal approximation at one fit."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np

from fastprox._geometry.operators import Dense, Operator, Sparse
from fastprox._validation.checks import Array
from fastprox.targets.multilevel.coordinates import CoefficientLaw, EffectLaw, Laws
from fastprox.targets.multilevel.model import Index
from fastprox.targets.multilevel.solvers import compact, diagonal_blocks, solve_effects, times_each_level
from fastprox.targets.multilevel.working import Working

_LEAST_SHARE = 1e-14  # of a precision; what is smaller is rounding


class Approximation:
    """The posterior of the coefficients and effects about the point x, with the other quantities held at x's.

    Attributes
    ----------
    information, precisions : lists of arrays
        For each grouping, the likelihood's (levels, q, q) diagonal blocks, and the prior's (q, q) one.
    response : (effects, coefficients) array
        How far the effects fall per unit rise of each whitened coefficient.
    marginal : Operator
        The data's precision about the whitened coefficients, with the effects integrated out.
    step : (dim,) array
        Newton's step, in which bounded coefficients stay as they are.
    """

    def __init__(self, working: Working, x: Array, gradient: Array) -> None:
        self.working, self.model, self.x = working, working.model, x
        model, self.curvature = working.model, working.curvature(x)
        top, cross, bottom, weight = self.curvature
        self.parts = [
            slice(b.effects.start - model.population, b.effects.stop - model.population) for b in model.blocks
        ]
        self.covariances = [block.covariance(x) for block in model.blocks]
        self.precisions: list[Any] = [np.linalg.inv(covariance) for covariance in self.covariances]
        self.information = [
            diagonal_blocks(bottom, part.start, part.start, block.levels, block.q)
            for part, block in zip(self.parts, model.blocks, strict=True)
        ]
        rhs = np.column_stack([cross, gradient[model.population :]])
        solved = solve_effects(bottom, self.information, self.precisions, rhs) if model.blocks else rhs
        self.response = solved[:, :-1]
        self.z = model.priors.standardised(x)
        self.stiffness = model.priors.stiffness(self.z)
        slope = working.expand.adjoint(gradient[: working.expand.shape[0]]) - solved[:, -1] @ cross
        if working.is_dense:
            self.marginal: Operator = Dense(top.array - cross.T @ self.response)
            self.held = working.prior.array.T @ (self.stiffness[:, None] * working.prior.array)
            move = -self._root @ (slope @ self._root)
        else:
            self.marginal, self.held = top, working.prior.gram_diagonal(self.stiffness).array
            move = -working.solve(weight, self.stiffness, top.array + self.held, slope)
        self.step = np.zeros(model.dim)
        self.step[: working.expand.shape[0]] = working.expand.apply(move)
        self.step[model.population :] = -solved[:, -1] - self.response @ move

    @cached_property
    def _root(self) -> Any:
        """A square root of the free coefficients' covariance, with rows of zeros for the bounded ones."""
        free = ~self.working.bounded
        values, vectors = np.linalg.eigh((self.marginal.array + self.held)[np.ix_(free, free)])
        root = np.zeros((len(free), len(values)))
        root[free] = vectors / np.sqrt(values.clip(_LEAST_SHARE * values.max(initial=0) + 1e-300))
        return root

    def move_to(self, x: Array) -> None:
        """Centre the laws on x, which has the same scales and is near enough to share the curvature."""
        self.x, self.z = x, self.model.priors.standardised(x)

    def laws(self, widths: Array) -> Laws:
        """A bounded coefficient is its bound plus its entry of `widths` times the stage's own variable."""
        coefficients, rows = self._coefficients(widths)
        effects = [self._effects(index) for index in range(len(self.model.blocks))]
        variances = np.vstack([rows, *(row for _, row in effects)])
        return Laws(
            coefficients,
            tuple(law for law, _ in effects),
            Dense(np.ascontiguousarray(variances[:, 1:])),
            variances[:, 0].copy(),
        )

    def _coefficients(self, widths: Array) -> tuple[CoefficientLaw, Array]:
        working = self.working
        centre = self.x[: working.expand.shape[0]].copy()
        if working.anchor is not None:
            centre[self.model.parameters] = centre[working.position[-1]]
        pull = working.prior.adjoint(self.stiffness * self.z)
        if not working.is_dense:
            scale = (self.marginal.array + self.held) ** -0.5
            basis: Operator = Sparse(working.expand.array.multiply(scale).tocsr())
            rows = self._relative_variances(self.marginal.array * scale**2, {}, 1)
            return CoefficientLaw(basis, centre, self.held * scale**2, pull * scale), rows
        root = self._root @ self._axes()
        data = np.einsum("jk,jk->k", root, self.marginal.array @ root)
        prior = np.einsum("jk,jk->k", root, self.held @ root).clip(0, 1)
        responses = {index: self.response[part] @ root for index, part in enumerate(self.parts)}
        # The free coefficients follow the bounded ones, as they do in the normal approximation.
        bounded = working.position[working.bounded]
        moves = np.eye(len(root))[:, working.bounded]
        moves *= widths / np.diag(working.expand.array[bounded][:, working.bounded])
        moves -= root @ (root.T @ ((self.marginal.array + self.held) @ moves))
        basis = Dense(working.expand.array @ np.hstack([root, moves]))
        centre -= basis.array[:, root.shape[1] :] @ ((self.x[bounded] - self.model.lower[bounded]) / widths)
        centre[bounded] = self.model.lower[bounded]
        return CoefficientLaw(basis, centre, prior, pull @ root), self._relative_variances(data, responses, 1)

    def _axes(self) -> Array:
        """Turn the whitened coefficients so that those whose variance depends on uncertain scales stand apart."""
        noise = self._root.T @ self.marginal.array @ self._root
        rows = len(self.model.data)
        sensitivity = noise / rows
        for block, part, precision in zip(self.model.blocks, self.parts, self.precisions, strict=True):
            response = self.response[part] @ self._root
            sensitivity += response.T @ times_each_level(precision, response) * (1 / block.levels - 1 / rows)
        return np.linalg.eigh(sensitivity)[1]

    def _effects(self, index: int) -> tuple[EffectLaw, Array]:
        """One grouping's law given the coefficients and the groupings before it.

        Later groupings that are nested in it are integrated out. Those that cross it are put at their means, given the
        coefficients and each earlier grouping's average, so that it does not take up what they will.
        """
        from scipy import sparse

        model, bottom = self.model, self.curvature.bottom
        block, part, parents = model.blocks[index], self.parts[index], self._nested_in(index)
        cross, averages = self._beside_crossed(index, parents)
        own, information = cross[part], self.information[index]
        earlier = bottom[part, : part.stop] if index or parents else None
        responses: dict[int, Array] = {}
        if parents:
            response, responses = self._inner_response(index, parents)
            inner = np.concatenate([np.r_[self.parts[later]] for later in parents])
            own = own - response @ cross[inner]
            earlier = earlier - response @ bottom[inner, : part.stop]
            information = _semidefinite(diagonal_blocks(earlier, 0, part.start, block.levels, block.q))
        contract = self.working.contract
        matrix: Any = np.zeros((len(own), model.population))
        matrix[:, : contract.shape[1]] = -contract.adjoint(own[:, : contract.shape[0]])
        if index:
            assert earlier is not None
            matrix = sparse.hstack([sparse.csr_array(matrix), -earlier[:, : part.start]], "csr")
        down, up = np.hstack([np.zeros((len(averages), model.population)), averages]), -own[:, contract.shape[0] :]
        before = self.x[: block.effects.start]
        at_x = times_each_level(information + self.precisions[index], self.x[block.effects, None])[:, 0]
        law = EffectLaw(compact(matrix), at_x - matrix @ before - up @ (down @ before), information, down, up)
        return law, self._relative_variances(np.einsum("jaa->a", information), responses, block.q)

    def _beside_crossed(self, index: int, nested: Collection[int]) -> tuple[Array, Array]:
        """How hard every effect is pulled, once the later groupings that cross this one have answered.

        There is a column for each whitened coefficient, and then one for each of the averages of earlier effects that
        the second array takes. For those, only the answer is given, since the direct pull is known level by level.
        """
        blocks, start, (_, cross, bottom, _) = self.model.blocks, self.parts[index].start, self.curvature
        crossed = [later for later in range(index + 1, len(blocks)) if later not in nested]
        if not crossed:
            return cross, np.empty((0, start))
        shifts, response = np.empty((0, 0)), self.response
        if index:
            from scipy.linalg import block_diag

            shifts = block_diag(*(np.tile(np.eye(block.q), (block.levels, 1)) for block in blocks[:index]))
            rhs = np.hstack([cross[start:], bottom[start:, :start] @ shifts])
            response = solve_effects(bottom[start:, start:], self.information[index:], self.precisions[index:], rhs)
        followers = np.zeros((len(cross), response.shape[1]))
        for later in crossed:
            part = self.parts[later]
            followers[part] = response[part.start - start : part.stop - start]
        pulls = -(bottom @ followers)
        pulls[:, : cross.shape[1]] += cross
        return pulls, (shifts / shifts.sum(axis=0)).T

    def _nested_in(self, index: int) -> dict[int, Index]:
        """For each later grouping whose every level lies within one level of this one, those outer levels."""
        groupings, parents = self.working.joint.data.groupings, {}
        for later in range(index + 1, len(groupings)):
            parent = np.zeros(groupings[later].levels, np.intp)
            parent[groupings[later].level] = groupings[index].level
            if (parent[groupings[later].level] == groupings[index].level).all():
                parents[later] = parent
        return parents

    def _inner_response(self, index: int, parents: dict[int, Index]) -> tuple[Any, dict[int, Array]]:
        """How far the nested effects fall per unit rise of an outer one: as a sparse matrix, and by grouping.

        Outer levels share no inner effects, so one solve serves for all of them.
        """
        from scipy.sparse import csc_array

        blocks, bottom, q = self.model.blocks, self.curvature.bottom, self.model.blocks[index].q
        inner = np.concatenate([np.r_[self.parts[later]] for later in parents])
        rows = bottom[inner]
        rhs = rows[:, self.parts[index]] @ np.tile(np.eye(q), (blocks[index].levels, 1))
        information, precisions = ([items[later] for later in parents] for items in (self.information, self.precisions))
        solved = solve_effects(rows[:, inner], information, precisions, rhs)
        owners = [parent.repeat(blocks[later].q) for later, parent in parents.items()]
        outer = np.concatenate(owners)[:, None] * q + np.arange(q)
        shape = blocks[index].levels * q, len(inner)
        matrix = csc_array((solved.ravel(), outer.ravel(), np.arange(len(inner) + 1) * q), shape)
        edges = np.cumsum([len(owner) for owner in owners])[:-1]
        return matrix.tocsr(), dict(zip(parents, np.split(solved, edges), strict=True))

    def _relative_variances(self, precision: Array, responses: dict[int, Array], pooled: int) -> Array:
        """The variances of some estimates, relative to those at x, as affine functions of the variance components.

        The estimates have the given `precision` at x, and `responses[t]` is how grouping t's effects answer each.
        A linear estimate's variance is linear in the components, so this is exact for the estimates that are best
        at x. Each row holds a constant, then a factor for the family's dispersion if it has one, then one for each
        entry of each covariance. Runs of `pooled` estimates share a row.
        """
        model, count = self.model, len(precision)
        factors, through_effects = [], np.zeros(count)
        for index, block in enumerate(model.blocks):
            moments = np.zeros((count, block.q, block.q))
            if index in responses:
                scores = times_each_level(self.precisions[index], responses[index]).reshape(
                    block.levels, block.q, count
                )
                moments = np.einsum("jak,jbk->kab", scores, scores)
            factors.append(moments.reshape(count, block.q**2))
            through_effects += factors[-1] @ self.covariances[index].ravel()
        noise = np.maximum(precision - through_effects, _LEAST_SHARE * through_effects + 1e-100)[:, None]
        rows = np.hstack([noise * self._noise_factors, *factors]) / (noise + through_effects[:, None])
        return rows.reshape(count // pooled, pooled, rows.shape[1]).mean(axis=1)

    @cached_property
    def _noise_factors(self) -> Array:
        family, parameters = self.model.family, self.x[self.model.parameters]
        if not family.dispersion_power:
            return np.ones(1)
        share = family.dispersion_share(self.working.joint.rows, self.curvature.weight[0, 0], parameters[0])
        return np.array([1 - share, share / parameters[0] ** family.dispersion_power])


def _semidefinite(blocks: Array) -> Array:
    """A difference of two large precisions can round to less than zero."""
    if blocks.shape[-1] == 1:
        return blocks.clip(0)
    unit = np.sqrt(abs(np.einsum("jaa->ja", blocks)))[..., None] + 1e-150
    values, vectors = np.linalg.eigh(blocks / unit / unit.mT)
    return (unit * vectors * values.clip(0)[:, None]) @ (unit * vectors).mT
