"""The normal approximation to a regression's likelihood, as a function of its coefficients and effects."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastprox._numerics.krylov import conjugate_gradients
from fastprox._numerics.limits import DENSE_LIMIT, EIGEN_LIMIT
from fastprox._numerics.operators import Dense, Diagonal, Operator, Sparse
from fastprox._prepare.propriety import too_wide
from fastprox._validation.checks import Array
from fastprox.regression.families.family import Weights
from fastprox.regression.glm.design import triangle
from fastprox.regression.joint import Joint, SumOfSquares
from fastprox.regression.model import Index
from fastprox.regression.reparameterisation import _sparse
from fastprox.regression.reparameterisation.solvers import compact

# With a diagonal preconditioner a move needs about as many leaps as the priors' `cancellation`. So a dense one pays
# once that exceeds _MOST_CANCELLATION, for up to _MOST_WHITENED coefficients.
_MOST_CANCELLATION = 100
_MOST_WHITENED = 5000
# With up to this many effects, SciPy takes longer to make a sparse matrix than NumPy to use a dense one.
_MOST_DENSE = 200


class HessianBlocks(NamedTuple):
    """The likelihood's Hessian in the whitened coefficients and the effects, and the rows' weights that gave it."""

    by_coefficients: Operator  # Dense, or only its Diagonal
    mixed: Array  # (effects, coefficients)
    by_effects: Any  # sparse if there are many, or None without effects
    weight: Weights

    def times(self, factor: float) -> "HessianBlocks":
        """These blocks times a number. The model must have one linear predictor."""
        by_coefficients = type(self.by_coefficients)(self.by_coefficients.array * factor)
        by_effects = None if self.by_effects is None else self.by_effects * factor
        return HessianBlocks(by_coefficients, self.mixed * factor, by_effects, Weights(self.weight.diagonal * factor))


class WeightedLeastSquares:
    """The problem that each of Newton's steps solves, as in iteratively reweighted least squares.

    Coefficients are handled in whitened coordinates v, so that no product of the design is ill-conditioned.
    Cutpoints move together as one more coefficient, whose column is -1: the value of cutpoint `anchor`.

    Attributes
    ----------
    columns : Operator
        The design, with that column.
    position : (len(v),) array
        The entry of x that each coefficient is.
    expand, contract : Operator
        From v to the start of x, and back.
    loose : (len(v),) mask
        Coefficients whose prior has a heavy tail that the data do not cut off.
    outer : (len(v),) mask
        Those, and the ones that a prior bounds below. Each is a multiple of its own entry of v.
    prior : Operator
        From v to the standardised quantities that have priors.
    is_dense : bool
        Matrices of side len(v) are affordable. Otherwise only their diagonals are formed.
    """

    def __init__(self, joint: Joint, loose: Sequence[int] = ()) -> None:
        """`loose` lists the entries of x whose priors' heavy tails the data do not cut off."""
        self.joint = joint
        self.model = joint.model
        model = joint.model
        design = joint.data.design
        self.columns = design
        self.position = np.arange(model.coefficients.stop)
        self.anchor = self._anchor() if model.family.has_cutpoints else None
        source = self.position  # the coefficient behind each entry at the start of x
        if self.anchor is not None:
            self.columns = design.with_column(np.full(len(joint.data), -1.0))
            source = np.arange(model.parameters.stop).clip(max=len(source))
            self.position = np.append(self.position, model.parameters.start + self.anchor)
        size = len(self.position)
        self.by_rows = joint.compile(rounded=size < model.dim)  # with coefficients alone, `mode()` is the true mode
        self.loose = (self.position[:, None] == loose).any(axis=1)
        self.outer = self.loose | np.isfinite(model.lower[self.position])
        affordable = size <= EIGEN_LIMIT if isinstance(design, Dense) else size**2 <= design.entries
        is_narrow = size <= _MOST_WHITENED and model.priors.cancellation > _MOST_CANCELLATION
        self.is_dense = size <= DENSE_LIMIT or affordable or is_narrow or bool(model.blocks) or bool(self.outer.any())
        standardiser = model.priors.standardiser[0]
        if self.is_dense:
            prior = standardiser.toarray()[:, : len(source)] @ np.eye(size)[source]
            factor = self._factor(prior)
            self.whitener: Operator = Dense(np.linalg.inv(factor))
            expand = _for_each(model.predictors, self.whitener.array)
            self.expand: Operator = Dense(expand[source])
            self.contract: Operator = Dense(np.zeros((size, len(source))))
            self.contract.array[:, self.position] = _for_each(model.predictors, factor)
            self.prior: Operator = Dense(prior @ expand)
        else:
            from scipy import sparse

            prior = standardiser.tocsr()[:, : len(source)] @ sparse.eye_array(size, format="csr")[source]
            held = prior.power(2).sum(axis=0).reshape(model.predictors, -1).mean(axis=0)
            scale = (self.columns.gram_diagonal(self.first_weight).array + held).clip(1e-300) ** -0.5
            self.whitener = Diagonal(scale)
            scale = np.tile(scale, model.predictors)
            self.expand = Sparse(sparse.diags_array(scale, format="csr")[source])
            self.contract = Sparse(sparse.csr_array((1 / scale, (np.arange(size), self.position)), (size, len(source))))
            self.prior = Sparse(prior @ sparse.diags_array(scale, format="csr"))

    def _anchor(self) -> int:
        """The cutpoint that a prior bounds, if any; else the one nearest the median, which the data fix best."""
        model = self.model
        response = model.data.response
        lower = model.lower[model.parameters]
        if np.isfinite(lower).any():
            anchor = int(np.argmax(np.isfinite(lower)))
            if lower.max() > lower[anchor]:
                raise ValueError(
                    f"priors bounds {model.names[model.parameters.start + int(lower.argmax())]!r} more tightly than an "
                    "earlier cutpoint; bound only one cutpoint, or all alike."
                )
            return anchor
        below = np.cumsum(np.bincount(response.y.astype(np.intp), response.weights, response.levels))
        return int(np.argmin(abs(below[:-1] - below[-1] / 2)))

    @cached_property
    def first_weight(self) -> Array:
        """The rows' weights before anything has been fitted."""
        likelihood = self.joint.likelihood
        return likelihood.family.first_fit(likelihood)[1]

    def _factor(self, prior: Array) -> Array:
        """R, with R^T R near one predictor's Hessian. An outer column's row is zero but on the diagonal."""
        width = self.columns.shape[1]
        predictors = self.model.predictors
        outer = self.outer.reshape(predictors, width).any(axis=0)
        order = np.argsort(outer, kind="stable")
        held = prior.reshape(len(prior) * predictors, width)
        held = held[held.any(axis=1)] / np.sqrt(predictors)
        stacked = np.vstack([triangle(self.columns, self.first_weight), held, np.zeros((width, width))])
        factor = np.asarray(np.linalg.qr(stacked[:, order], mode="r"))
        free = width - outer.sum()
        factor[free:, free:] = np.diag(np.linalg.norm(factor[free:, free:], axis=0))
        # Collinear columns are held by a prior too wide to register, or by a bound.
        floor = 1e-14 * np.linalg.norm(factor, axis=0)
        is_collinear = abs(np.diag(factor)) <= floor
        # Along so wide a direction, the rounding of the linear predictor would exceed its standard deviation.
        strength = np.linalg.norm(held[:, order], axis=0)
        is_blurred = is_collinear & (strength > 0) & (strength < 0.04 * floor) & (np.arange(width) < free)
        if is_blurred.any():
            raise too_wide([self.model.names[at] for at in self.position[order]], 1.0 * is_blurred)
        factor += np.diag(np.where(is_collinear, floor + (floor == 0), 0))
        back = np.argsort(order)
        return factor[back][:, back]

    @cached_property
    def _whitened(self) -> Operator | None:
        """The whitened design, or None if it is sparse and would not stay so. Its products are then whitened."""
        dense = self.is_dense and isinstance(self.columns, Dense)
        return Dense(self.columns.array @ self.whitener.array) if dense else None

    @cached_property
    def _index(self) -> Index:
        """Each row's effects, counted from the first. A curve's are the coefficients of its B-splines."""
        return np.ascontiguousarray(self.joint.index - self.model.population)

    @property
    def _size(self) -> int:
        """How many such effects there are."""
        return self.model.dim - self.model.population if self._fold is None else self._fold.shape[1]

    @cached_property
    def _pattern(self) -> tuple[Index, Index] | tuple[None, None]:
        """For each of them, where its run starts in a list of those that share a row with it; and that list."""
        if self._size <= _MOST_DENSE:
            return None, None
        from scipy.sparse import csr_array

        index = self._index.swapaxes(0, 1)
        parts = np.ones(index.size, bool), index.ravel(), np.arange(len(index) + 1) * index[0].size
        design = csr_array(parts, (len(index), self._size))
        pattern = (design.T @ design).tocsr()
        pattern.sort_indices()
        return pattern.indptr.astype(np.intp), pattern.indices.astype(np.intp)

    @cached_property
    def _fold(self) -> Any:
        """The sparse matrix that turns gradients in those columns into gradients in the effects, if they differ."""
        start = self.model.population
        return None if self.model.extension is None else self.model.extension[start:, start:].T.tocsr()

    def _folded(self, rows: Any) -> Any:
        return rows if self._fold is None else self._fold @ rows

    def _gram(self, weight: Array) -> Array:
        if not self.columns.shape[1]:
            return np.empty((0, 0))
        if self._whitened is not None:
            return self._whitened.gram(weight).array
        return self.columns.gram(weight).congruent(self.whitener).array

    def curvature(self, points: Array) -> HessianBlocks:
        """The likelihood's mean Hessian over (points, dim) points, which share the family's parameters."""
        likelihood = self.joint.likelihood
        parameters = points[0, self.model.parameters]
        if likelihood.family.is_squares:
            return self._unit_curvature.times(float(np.prod(parameters)) ** -2)
        weights = [
            likelihood.family.working_weight(likelihood, likelihood.predictor(self.joint.products(x)), parameters)
            for x in points
        ]
        return self._curvature(Weights.mean(weights))

    @cached_property
    def _unit_curvature(self) -> HessianBlocks:
        return self._curvature(Weights(self.joint.likelihood.a[None]))

    def _curvature(self, weight: Weights) -> HessianBlocks:
        if not self.is_dense:
            parts = [self.columns.gram_diagonal(each).array * self.whitener.array**2 for each in weight.diagonal]
            return HessianBlocks(Diagonal(np.concatenate(parts)), np.empty((0, len(self.position))), None, weight)
        by_coefficients = self._by_coefficients(weight)
        if not self.model.blocks:
            return HessianBlocks(Dense(by_coefficients), np.empty((0, len(by_coefficients))), None, weight)
        assert self._whitened is not None
        size = self._size
        starts, places = self._pattern
        entries = np.zeros(size**2 if places is None else len(places))
        mixed = np.zeros((size, self.model.predictors, self.columns.shape[1]))
        rows = self._index, np.ascontiguousarray(self.joint.values), self._whitened.array
        for k in range(self.model.predictors):
            _sparse.add_rows(*rows, weight.column(k), k, mixed[:, k], entries, starts, places)
        if places is None:
            by_effects = entries.reshape(size, size)
        else:
            from scipy.sparse import csr_array

            by_effects = csr_array((entries, places, starts), (size, size))
        if self._fold is not None:
            by_effects = self._fold @ (self._fold @ by_effects).T
        return HessianBlocks(Dense(by_coefficients), self._folded(mixed.reshape(size, -1)), by_effects, weight)

    def _by_coefficients(self, weight: Weights) -> Array:
        """The Hessian in the whitened coefficients of all predictors, as one square array."""
        count = self.model.predictors
        width = self.columns.shape[1]
        by_coefficients = np.empty((count, width, count, width))
        for k in range(count):
            column = weight.column(k)
            by_coefficients[k, :, k] = self._gram(column[k])
            for j in range(k):  # between two predictors the weights are negative
                by_coefficients[j, :, k] = by_coefficients[k, :, j] = -self._gram(-column[j])
        return by_coefficients.reshape(count * width, count * width)

    def solve(self, weight: Weights, stiffness: Array, diagonal: Array, slope: Array) -> Array:
        """H^-1 slope, without forming the Hessian H of a regression that has no effects, whose `diagonal` is given."""

        def times(v: Array) -> Array:
            eta = self.columns.apply(self.whitener.apply(v.reshape(self.model.predictors, -1)))
            pull = self.whitener.adjoint(self.columns.adjoint(weight.apply(eta)))
            return (pull.ravel() + self.prior.adjoint(stiffness * self.prior.apply(v[:, 0])))[:, None]

        return conjugate_gradients(times, lambda v: v / diagonal[:, None], slope[:, None])[:, 0]

    def least_squares(self, prior_weight: float = 1.0) -> Array:
        """v for a first fit, from linear predictors that reproduce each row's outcome."""
        likelihood = self.joint.likelihood
        predictors = self.model.predictors
        target = likelihood.family.first_fit(likelihood)[0] - likelihood.predictor(np.zeros(len(likelihood.a)))
        pull = np.tile(self.whitener.adjoint(self.columns.adjoint(self.first_weight * target)), predictors)
        shift = self.model.priors.standardiser[1]
        pull -= prior_weight * self.prior.adjoint(shift)
        if self.is_dense and prior_weight == 1:
            return pull  # the Hessian of this problem is what was whitened
        weight = Weights(np.tile(self.first_weight, (predictors, 1)))
        return self.solve(weight, np.full(len(shift), prior_weight), np.ones(len(pull)), pull)

    def squares(self, x: Array) -> SumOfSquares | None:
        """The likelihood about x without its rows, if it is a sum of squares."""
        likelihood = self.joint.likelihood
        if not (likelihood.family.is_squares and self.is_dense):
            return None
        if self.joint.can_interpolate:  # cross-products would round away the tiny residuals
            return None
        residual = likelihood.predictor(self.joint.products(x)[0])
        pull = likelihood.a * residual
        if self._whitened is None:
            slopes = [self.whitener.adjoint(self.columns.adjoint(pull))]
        else:
            slopes = [self._whitened.adjoint(pull)]
        if self.model.blocks:
            pulls = pull[:, None] * self.joint.values
            slopes.append(self._folded(np.bincount(self._index.ravel(), pulls.ravel(), self._size)))
        return SumOfSquares(x, self.contract, *self._unit_blocks, np.concatenate(slopes), float(pull @ residual) / 2)

    @cached_property
    def _unit_blocks(self) -> tuple[Operator, Operator | None, Operator | None]:
        by_coefficients, mixed, by_effects, _ = self._unit_curvature
        if by_effects is None:
            return by_coefficients, None, None
        return by_coefficients, Dense(mixed), compact(by_effects)


def _for_each(predictors: int, matrix: Array) -> Any:
    """The matrix, once for each predictor, down a diagonal."""
    return matrix if predictors == 1 else np.kron(np.eye(predictors), matrix)
