"""The joint law of the coefficients and the first groupings' effects, whose precision is factored at every point.

With few levels an sd ranges widely, and so does the best way to weigh the rows. No law of separate directions follows
that, and one that fails to leaves a funnel.
"""

import numpy as np
from numpy.typing import NDArray

from fastprox._native.points import evaluate_points
from fastprox._numerics.operators import RIDGE
from fastprox._validation.checks import Array
from fastprox.regression.joint import Joint
from fastprox.regression.model import Model
from fastprox.regression.reparameterisation.approximation import Approximation
from fastprox.regression.reparameterisation.coordinates import CoefficientLaw, FactoredLaw
from fastprox.regression.reparameterisation.pilot import Pilot
from fastprox.regression.reparameterisation.solvers import compact, dense, times_each_level

# The map is tried where the scales are at these normal quantiles. A default fit has a few draws as far out.
_TAILS = np.linspace(-3.5, 3.5, 32)
# Moves of _NUDGE change only how a factor is rounded. If V changes by _BLUR, that would cost a percent of acceptance.
_NUDGE = 1e-9
_BLUR = 0.03
# Up to this many levels leave room for a funnel that makes steps diverge. For each unit of the map's squared error
# beyond _HARMLESS, their factor may take _FOR_ERROR multiplications, up to what takes seconds in a default fit. The
# search's `groupings` problems diverge from errors of about 30.
_FEW_LEVELS = 12
_HARMLESS = 5
_FOR_ERROR = 1000
_MOST_WORK = 1e6
# Otherwise it must pay by saving leaps, which go as the error's fourth root. A small model's leap costs this many.
_LEAP_WORK = 3000
_MOST_SIDE = 500  # of a sparse factor, whose pattern is held whole
_LEAST_INFORMATION = 1e-13  # a smaller share of the diagonal is rounding


def map_errors(joint: Joint, pilot: Pilot) -> Array:
    """How far u is from standard normal given the scales, in the free coefficients and the groupings up to each.

    It is the greatest squared distance of the gradient from u, at some points whose scales range far into their tails.
    It is infinite if rounding shows in a factor, as it can where the noise is 1e-5 of the effects.
    """
    outer = pilot.coordinates.outer
    density = pilot.coordinates.density(joint.compile(pilot.squares))
    rng = np.random.default_rng(0)
    u = rng.standard_normal((len(_TAILS), joint.model.dim))
    if pilot.coordinates.laws.factor is not None:
        values = evaluate_points(density, u[0] + _NUDGE * u, True, False)[0]
        if not np.ptp(values) < _BLUR:
            return np.full(len(joint.model.blocks), np.inf)
    u[:, outer] = rng.permuted(np.tile(_TAILS[:, None], len(pilot.curvature)), axis=0)
    squares = np.nan_to_num((evaluate_points(density, u, False, True)[1] - u) ** 2, nan=np.inf)
    squares[:, outer] = 0
    return squares.cumsum(axis=1)[:, [block.effects.stop - 1 for block in joint.model.blocks]].max(axis=0)


def counts_to_try(model: Model) -> list[int]:
    """How many groupings a factor might hold: up to the last one of few levels, or all."""
    few = [count for count, block in enumerate(model.blocks, 1) if block.levels <= _FEW_LEVELS]
    return sorted({*few[-1:], len(model.blocks)})


def repays(fit: Approximation, count: int, error: float) -> bool:
    """Whether the first `count` groupings repay a factor, if the map has this squared error without one."""
    has_few_levels = fit.model.blocks[count - 1].levels <= _FEW_LEVELS
    budget = min(_FOR_ERROR * (error - _HARMLESS) if has_few_levels else _LEAP_WORK * (error**0.25 - 1), _MOST_WORK)
    side = len(fit.problem.position) + fit.parts[count - 1].stop
    if count < len(fit.parts):
        return side**3 / 3 <= budget
    return side <= min(budget, _MOST_SIDE) and np.sum(_sparse_pattern(fit).sum(axis=1) ** 2) / 2 <= budget


def factored_law(fit: Approximation, coefficients: CoefficientLaw, count: int) -> tuple[FactoredLaw, Array]:
    """The law with `count` groupings, and the rows of relative variances by which the data's part of it is divided."""
    width = len(fit.problem.position)
    end = fit.parts[count - 1].stop
    by_coefficients, mixed, by_effects, _ = fit.curvature
    hessian = np.block([[by_coefficients.array, mixed[:end].T], [mixed[:end], dense(by_effects[:end, :end])]])
    moves = _moves(fit, coefficients, end)
    pairs = zip(fit.precisions[:count], fit.model.blocks, strict=False)
    of_effects = [times_each_level(precision, fit.x[block.effects, None])[:, 0] for precision, block in pairs]
    slope = -np.concatenate([fit.prior_slope, *of_effects])  # the data's, which balances the priors' at the fit
    if count == len(fit.parts):
        pattern = _sparse_pattern(fit)
        data = _in_z(hessian, slope, moves)[pattern][None]
        variances = fit.relative_variances(np.ones(1), {}, 1)
    else:
        pattern = np.tri(moves.shape[1], dtype=bool)
        estimates, variances = _estimates(fit, count, hessian, slope, moves)
        data = (estimates[:, :, None] * estimates[:, None])[:, pattern]
    rows, columns = pattern.nonzero()
    data[:, rows == columns] *= 1 + RIDGE

    # Each entry within a level gains an entry of that grouping's inverse covariance.
    matrix = np.hstack([np.zeros((len(rows), fit.model.components[-1])), data.T])
    for block, part, component in zip(fit.model.blocks[:count], fit.parts, fit.model.components, strict=False):
        level, a = np.divmod(rows - (1 + width + part.start), block.q)
        other, b = np.divmod(columns - (1 + width + part.start), block.q)
        at = np.flatnonzero((level == other) & (level >= 0) & (level < block.levels))
        matrix[at, component + block.q * a[at] + b[at]] = 1
    prior = _in_z(fit.prior_precision, fit.prior_slope, moves[:width])
    return FactoredLaw(pattern, compact(matrix), prior[pattern]), variances


def _moves(fit: Approximation, coefficients: CoefficientLaw, effects: int) -> Array:
    """The matrix from the z of `_conditional.Factored` to the whitened coefficients and effects, less the fit's."""
    width = len(fit.problem.position)
    basis = np.roll(coefficients.basis.array, fit.problem.outer.sum(), axis=1)
    moves = np.eye(width + effects, 1 + width + effects, 1)
    moves[:width, : 1 + width] = fit.followed @ np.column_stack([coefficients.centre - fit.x[: len(basis)], basis])
    moves[width:, 0] = -fit.x[fit.model.population :][:effects]
    return moves


def _in_z(hessian: Array, slope: Array, moves: Array) -> Array:
    """A matrix whose lower triangle is that of P, for a quadratic with this Hessian and slope at the fit."""
    matrix = moves.T @ hessian @ moves
    matrix[:, 0] += slope @ moves
    return matrix


def _sparse_pattern(fit: Approximation) -> NDArray[np.bool_]:
    """The entries of the factor with all groupings, whose effects are eliminated from the last to the first."""
    linked = dense(fit.curvature.by_effects) != 0
    for block, part in zip(fit.model.blocks, fit.parts, strict=True):
        level = np.arange(block.levels).repeat(block.q)
        linked[part, part] |= level == level[:, None]
    # Nothing cancels in the factor of a matrix that is negative off its diagonal.
    root = np.linalg.cholesky((np.diag(linked.sum(axis=1) + 1.0) - linked)[::-1, ::-1])
    pattern = np.tri(1 + len(fit.problem.position) + len(root), dtype=bool)
    pattern[-len(root) :, -len(root) :] = root.T[::-1, ::-1] != 0
    return pattern


def _estimates(fit: Approximation, count: int, hessian: Array, slope: Array, moves: Array) -> tuple[Array, Array]:
    """What the data say once the later groupings are integrated out, as independent estimates of unit variance.

    Returns the matrix from z to their errors, and their relative variances.
    """
    later = range(count, len(fit.parts))
    end = fit.parts[count].start
    shared = np.hstack([fit.curvature.mixed[end:], dense(fit.curvature.by_effects[end:, :end])])
    response = fit.solve_among(later, shared)
    # The data may say nothing of an entry, such as the effect of a level that a refit leaves out. Its slope is then
    # rounding, which a unit of its own size would magnify.
    of_effects = [np.tile(np.diag(fit.precisions[at]), fit.model.blocks[at].levels) for at in range(count)]
    prior = np.concatenate([np.diag(fit.prior_precision), *of_effects])
    unit = np.sqrt(np.maximum(np.diag(hessian), _LEAST_INFORMATION * prior))[:, None] + 1e-150
    hessian = hessian - shared.T @ response
    values, vectors = np.linalg.eigh(hessian / unit / unit.T)
    is_known = values > _LEAST_INFORMATION
    directions = vectors / unit / np.sqrt(np.where(is_known, values, np.inf))
    directions = directions @ fit.axes(np.diag(is_known), fit.by_grouping(later, response @ directions))
    factors = hessian @ directions
    is_free = np.append(~fit.problem.outer, np.ones(end, bool))  # the slope in an outer coefficient is not known
    estimates = factors.T @ moves
    estimates[:, 0] += np.linalg.lstsq((factors / unit)[is_free], (slope / unit[:, 0])[is_free], _LEAST_INFORMATION)[0]
    return estimates, fit.relative_variances(np.ones(len(values)), fit.by_grouping(later, response @ directions), 1)
