"""The approximate laws of each grouping's effects, given the scales, the coefficients and the groupings before it."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastprox._numerics.operators import Dense
from fastprox._validation.checks import Array
from fastprox.regression.model import Index
from fastprox.regression.reparameterisation.approximation import Approximation
from fastprox.regression.reparameterisation.coordinates import ConditionalLaws, EffectLaw, GroupingLaw, to_slots
from fastprox.regression.reparameterisation.factored import factored_law
from fastprox.regression.reparameterisation.solvers import compact, dense, diagonal_blocks, times_each_level

# A crossed grouping of up to this many levels is turned, which takes a solve for each level and their square in each
# gradient. With many more, that costs as much as the leaps that it saves. No rotation suits several effects a level.
_MOST_TURNED = 64


class GroupingInformation(NamedTuple):
    """What the data say of one grouping once those nested in it are integrated out.

    `information` is (levels, q, q). `mixed` and `earlier` are the Hessian's rows against the whitened coefficients and
    against earlier effects, and `variance` is a row of `Approximation.relative_variances`.
    """

    information: Array
    mixed: Array
    earlier: Any
    variance: Array


def conditional_laws(fit: Approximation, widths: Array, factored: int) -> ConditionalLaws:
    """The first `factored` groupings are drawn together with the coefficients, and the rest one after another."""
    coefficients, variances = fit.coefficient_law(widths)
    factor = None
    if factored:
        factor, variances = factored_law(fit, coefficients, factored)
    groupings = [GroupingLaw(())] * factored
    for index, block in list(enumerate(fit.model.blocks))[factored:]:
        is_curve = index < len(fit.model.data.curves)
        parents = {} if is_curve else _nested_in(fit, index)
        is_crossed = len(parents) < len(fit.parts) - index - 1
        if is_curve or (is_crossed and block.q == 1 and block.levels <= _MOST_TURNED):
            grouping, variance = _turned_law(fit, index, [0, block.levels] if is_curve else [0, 1, block.levels])
        elif is_crossed:
            grouping, variance = _crossed_law(fit, index, _integrate_nested(fit, index, parents))
        else:
            information, mixed, earlier, variance = _integrate_nested(fit, index, parents)
            grouping = GroupingLaw((_effect_law(fit, index, fit.x[block.effects], information, mixed, earlier),))
        groupings.append(grouping)
        variances = np.vstack([variances, variance])
    factors = Dense(np.ascontiguousarray(variances[:, 1:]))
    return ConditionalLaws(coefficients, tuple(groupings), factors, variances[:, 0].copy(), factor)


def _effect_law(
    fit: Approximation,
    index: int,
    at_x: Array,
    information: Array,
    mixed: Array,
    earlier: Any,
    low_rank: tuple[Array, Array] | None = None,
    contrasts: Array | None = None,
) -> EffectLaw:
    """The law whose mean is `at_x` at the fit, and whose pull falls by `mixed` and `earlier` times their moves.

    `low_rank` is a pair of factors that is added to `earlier`. `contrasts` are further slots that `earlier` reads.
    """
    model = fit.model
    before = np.append(fit.x[: model.blocks[index].effects.start], [] if contrasts is None else contrasts)
    matrix: Any = np.zeros((len(mixed), model.population))
    matrix[:, : fit.followed.shape[1]] = -mixed @ fit.followed
    if isinstance(earlier, np.ndarray):
        matrix = np.hstack([matrix, -earlier])
    elif earlier is not None:
        from scipy import sparse

        matrix = sparse.hstack([sparse.csr_array(matrix), -earlier], "csr")
    up, down = low_rank or (np.empty((len(mixed), 0)), np.empty((0, len(before) - model.population)))
    up = -up
    down = np.hstack([np.zeros((len(down), model.population)), down])
    pull = times_each_level(information + fit.precisions[index], at_x[:, None])[:, 0]
    return EffectLaw(compact(matrix), pull - matrix @ before - up @ (down @ before), information, down, up)


def _turned_law(fit: Approximation, index: int, edges: list[int]) -> tuple[GroupingLaw, Array]:
    """The law of a grouping with all later ones integrated out, and its rows of relative variances.

    Its prior is the same after any rotation, so its levels are turned until the data speak of each separately, with
    the least known first. Those between two `edges` form a part.
    """
    block = fit.model.blocks[index]
    part = fit.parts[index]
    _, mixed, by_effects, _ = fit.curvature
    shape = (block.levels, block.q) * 2
    later = range(index + 1, len(fit.parts))
    own = mixed[part]
    rows, shared = np.hsplit(dense(by_effects[part]), [part.stop])
    response = np.zeros(shared.T.shape)
    if shared.any():
        response = fit.solve_among(later, shared.T)
        own = own - response.T @ mixed[part.stop :]
        rows = rows - response.T @ by_effects[part.stop :, : part.stop]
    axes = np.linalg.eigh(np.einsum("jaka->jk", rows[:, part].reshape(shape)))[1]
    rotation = np.kron(axes, np.eye(block.q))
    rows = rotation.T @ rows
    information = _semidefinite(np.einsum("jajb->jab", (rows[:, part] @ rotation).reshape(shape)))
    at_x = fit.x[block.effects] @ rotation
    own = rotation.T @ own

    # A part's levels share one relative variance, which matters to each as far as the data outweigh its prior.
    precision = np.einsum("jaa->ja", information)
    variances = fit.relative_variances(precision.ravel(), fit.by_grouping(later, response @ rotation), 1)
    shares = (precision / (precision + np.diag(fit.precisions[index]))).ravel() + 1e-100
    laws = []
    pooled = []
    for first, last in pairwise(edges):
        some = slice(first * block.q, last * block.q)
        earlier = np.hstack([rows[some, : part.start], np.zeros((some.stop - some.start, some.start))])
        before = at_x[: some.start]
        laws.append(_effect_law(fit, index, at_x[some], information[first:last], own[some], earlier, contrasts=before))
        pooled.append(shares[some] @ variances[some] / shares[some].sum())
    return GroupingLaw(tuple(laws), rotation=rotation), np.array(pooled)


def _nested_in(fit: Approximation, index: int) -> dict[int, Index]:
    """For each later grouping whose every level lies within one level of this one, those outer levels."""
    groupings = fit.problem.joint.data.groupings
    found = {later: groupings[later].parents_in(groupings[index]) for later in range(index + 1, len(groupings))}
    return {later: parents for later, parents in found.items() if parents is not None}


def _integrate_nested(fit: Approximation, index: int, parents: dict[int, Index]) -> GroupingInformation:
    """What the data say of grouping `index`, with the groupings in `parents` integrated out.

    Outer levels share no inner effects, so one solve gives the inner effects' response to all of them.
    """
    blocks = fit.model.blocks
    part = fit.parts[index]
    _, mixed, by_effects, _ = fit.curvature
    levels = blocks[index].levels
    q = blocks[index].q
    information = fit.information[index]
    own = mixed[part]
    rows = by_effects[part, : part.stop] if index or parents else None
    responses: dict[int, Array] = {}
    if parents:
        from scipy.sparse import csc_array

        inner = fit.entries(list(parents))
        inner_rows = by_effects[inner, : part.stop]
        solved = fit.solve_among(list(parents), inner_rows[:, part] @ _shifts(levels, q))
        outer = np.concatenate([parent.repeat(blocks[later].q) for later, parent in parents.items()])
        places = (outer[:, None] * q + np.arange(q)).ravel()
        response = csc_array((solved.ravel(), places, np.arange(len(inner) + 1) * q), (levels * q, len(inner))).tocsr()
        own = own - response @ mixed[inner]
        rows = rows - response @ inner_rows
        information = _semidefinite(diagonal_blocks(rows, 0, part.start, levels, q))
        responses = fit.by_grouping(list(parents), solved)
    variance = fit.relative_variances(np.einsum("jaa->a", information), responses, q)
    earlier = rows[:, : part.start] if rows is not None and index else None
    return GroupingInformation(information, own, earlier, variance)


def _crossed_law(fit: Approximation, index: int, known: GroupingInformation) -> tuple[GroupingLaw, Array]:
    """The law of a grouping that a later one crosses, and the relative variances of its contrasts and its shift.

    The later grouping can take up a shift of all levels, so the data say far less of that than of any contrast between
    levels. The contrasts are drawn first, and then the shift, with all later groupings integrated out.
    """
    block = fit.model.blocks[index]
    part = fit.parts[index]
    _, mixed, by_effects, _ = fit.curvature
    levels = block.levels
    q = block.q
    later = range(index + 1, len(fit.parts))
    # The pivot enters every contrast. A well known one leaves a stiff direction among them, and a vague one a soft.
    log_precisions = np.log(np.einsum("jaa->j", known.information + fit.precisions[index]))
    pivot = int(np.argmin(abs(log_precisions - log_precisions.mean())))

    shift = np.zeros((len(mixed), q))
    shift[part] = -_shifts(levels, q) / np.sqrt(levels)
    response = fit.solve_among(later, (by_effects @ shift)[part.stop :])
    shift[part.stop :] = -response
    pulled = by_effects @ shift
    own = to_slots(pulled[part], levels, pivot)
    information = _semidefinite((own[-q:] + own[-q:].T)[None] / 2)
    at_x = to_slots(fit.x[block.effects], levels, pivot)
    earlier = np.vstack([pulled[: part.start], own[:-q]]).T
    last = _effect_law(fit, index, at_x[-q:], information, shift.T @ mixed, earlier, contrasts=at_x[:-q])
    variance = fit.relative_variances(np.diag(information[0]), fit.by_grouping(later, response), q)

    # The contrasts lose the information that goes with the later groupings' response, and with the shift itself.
    direct = to_slots(times_each_level(known.information, shift[part]), levels, pivot)
    information = _reflected(known.information, pivot)
    for lost, middle in ((direct - own, direct[-q:] - own[-q:]), (own, own[-q:] + fit.precisions[index])):
        rows = lost[:-q].reshape(levels - 1, q, q)
        information = information - rows @ _pseudoinverse(middle, direct[-q:]) @ rows.mT
    contrasts = _contrast_law(fit, index, known, pivot, at_x[:-q], _semidefinite(information))
    return GroupingLaw((contrasts, last), pivot), np.vstack([known.variance, variance])


def _contrast_law(
    fit: Approximation, index: int, known: GroupingInformation, pivot: int, at_x: Array, information: Array
) -> EffectLaw:
    """The law of the contrasts between a crossed grouping's levels.

    Its mean responds to the coefficients, curves and earlier groupings' averages as the whole approximation's does.
    """
    blocks = fit.model.blocks
    part = fit.parts[index]
    _, mixed, by_effects, _ = fit.curvature
    levels = blocks[index].levels
    q = blocks[index].q
    width = mixed.shape[1]

    def pulls(response: Array) -> Array:
        return times_each_level(information + fit.precisions[index], to_slots(response, levels, pivot)[:-q])

    if not index:
        return _effect_law(fit, index, at_x, information, pulls(fit.response[part]), None)
    from scipy.linalg import block_diag

    curves = len(fit.model.data.curves)
    bends = np.eye(fit.parts[curves].start)
    shifts = block_diag(bends, *(_shifts(block.levels, block.q) for block in blocks[curves:index]))
    weighted = shifts * (by_effects.diagonal()[: part.start, None] + 1e-300)
    averages = (weighted / weighted.sum(axis=0)).T
    rhs = np.hstack([mixed[part.start :], by_effects[part.start :, : part.start] @ shifts])
    answers = pulls(fit.solve_among(range(index, len(blocks)), rhs)[: levels * q])
    # About their averages, earlier effects pull level by level. The reflection adds a matrix of rank q to that.
    order = np.arange(levels * q).reshape(levels, q)
    order[[pivot, -1]] = order[[-1, pivot]]
    rows = known.earlier[order.ravel()]
    share = levels**-0.5
    common = (share * (rows.T @ _shifts(levels, q)).T + dense(rows[-q:])) * (share / (1 + share))
    through_averages = answers[:, width:] - to_slots(known.earlier @ shifts, levels, pivot)[:-q]
    low_rank = np.hstack([through_averages, -_shifts(levels - 1, q)]), np.vstack([averages, common])
    return _effect_law(fit, index, at_x, information, answers[:, :width], rows[:-q], low_rank)


def _shifts(levels: int, q: int) -> Array:
    """(levels q, q): each column moves one effect of every level by one."""
    return np.tile(np.eye(q), (levels, 1))


def _reflected(blocks: Array, pivot: int) -> Array:
    """The contrasts' diagonal blocks of H B H, for the block-diagonal B and the reflection H = I - v v^T."""
    blocks = blocks.copy()
    share = len(blocks) ** -0.5
    blocks[[pivot, -1]] = blocks[[-1, pivot]]
    square = share**2 / (1 + share)  # the square of v's entry for a contrast
    return (1 - 2 * square) * blocks[:-1] + square * (square * blocks[:-1].sum(axis=0) + (1 + share) * blocks[-1])


def _pseudoinverse(matrix: Array, reference: Array) -> Array:
    """The inverse of a (q, q) matrix, without the directions in which it is mere rounding beside `reference`."""
    unit = np.sqrt(abs(np.diag(reference)) + abs(np.diag(matrix))) + 1e-150
    values, vectors = np.linalg.eigh(matrix / unit / unit[:, None])
    kept = vectors[:, values > 1e-9] / unit[:, None]
    return kept / values[values > 1e-9] @ kept.T


def _semidefinite(blocks: Array) -> Array:
    """(levels, q, q) blocks without negative eigenvalues, which a difference of large precisions can round to."""
    if blocks.shape[-1] == 1:
        return blocks.clip(0)
    unit = np.sqrt(abs(np.einsum("jaa->ja", blocks)))[..., None] + 1e-150
    values, vectors = np.linalg.eigh(blocks / unit / unit.mT)
    return (unit * vectors * values.clip(0)[:, None]) @ (unit * vectors).mT
