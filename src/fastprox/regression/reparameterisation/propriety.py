"""The ways in which a regression's posterior can be improper, each found before any chain runs."""

import re
from collections.abc import Iterator

import numpy as np

from fastprox._native.density import Density
from fastprox._native.points import evaluate_points
from fastprox._numerics.limits import FACTOR_LIMIT
from fastprox._prepare.propriety import names_along, stays_level
from fastprox._validation.checks import Array
from fastprox.errors import ConvergenceError
from fastprox.regression.families.traced import TracedFamily, TracedLikelihood
from fastprox.regression.glm.design import triangle
from fastprox.regression.joint import Joint
from fastprox.regression.model import Data, Model
from fastprox.regression.priors import Kind, Law
from fastprox.regression.reparameterisation.exact_fits import spare_rows
from fastprox.regression.reparameterisation.least_squares import WeightedLeastSquares
from fastprox.regression.reparameterisation.pilot import Pilot

# Columns of unit length are collinear if a singular value is below this. A quartic in calendar years has 1e-11.
_COLLINEAR = 1e-13
_ROUNDING = 1e-13  # noise below this share of the outcomes' size is rounding
_BESIDE_EFFECTS = 1e-7  # so is noise below this share of the effects' size
# A test lowers a log scale by this much. Much more would magnify the rounding of the residuals.
_SHRINKAGE = 12
# The potential counts as flat if it rises by less than this over that range.
_LEVEL = 0.5
# A direction is tested for separation where it has moved the linear predictor this far.
_FAR = 1e3
_MOST_ENTRIES = 2**26  # of the flat columns, which are held dense: half a gigabyte
_CONSTRAINTS = 500  # rows join a linear program this many at a time, since a few usually settle it
_FEW_TIES = 10  # with more rows to spare, an exact fit draws the pilot to itself
_SLACK = 1e-6  # ten times the solver's tolerance


def check_priors(joint: Joint) -> None:
    """A flat prior on a scale needs a likelihood that falls fast enough as the scale grows."""
    model = joint.model
    flat = model.priors.flat
    coefficients = int(flat[model.coefficients].sum())
    for at in model.unordered:
        if not flat[at] or model.upper[at] < np.inf:
            continue
        if at > model.parameters.start or not model.family.dispersion_power:
            raise ConvergenceError(
                f"The posterior may be improper: {model.names[at]!r} has a flat prior, and the data need not bound it. "
                "Give it a proper prior."
            )
        if not model.family.bounds_parameter(joint.likelihood, coefficients):
            raise _improper(f"the data do not bound {model.names[at]!r} above. Give it a proper prior")
    for grouping, block in zip(joint.data.groupings, model.blocks, strict=True):
        spare = grouping.spare_levels(coefficients)
        for at in block.sds:
            if flat[at] and spare < 2:
                raise _improper(f"so few levels do not bound {model.names[at]!r} above. Give it a proper prior")


def check_noise_formula(model: Model) -> None:
    """Its priors may let the noise vanish in a level of its formula, if the mean can fit that level's rows exactly.

    The likelihood then tends to a constant, which is too much for a flat prior. With rows to spare it grows as a power
    of the noise, which is too much for a heavy tail on the noise's logarithm.
    """
    family = model.family
    if not (isinstance(family, TracedFamily) and family.noise_formula):
        return
    columns = np.arange(model.coefficients.stop)[model.data.columns[family.noise_formula]]
    is_flat = model.priors.flat[columns]
    laws = [model.priors.laws[at] for at in columns]
    is_heavy = np.array([bool(law and law.has_heavy_tail and np.isinf(law.lower)) for law in laws], bool)
    levels = [rows for rows in _levels(model, columns, columns[is_flat]) if spare_rows(model, rows) >= 0]
    if is_heavy.any():
        levels += [rows for rows in _levels(model, columns, columns[is_flat | is_heavy]) if spare_rows(model, rows) > 0]
    if levels:
        raise _improper(
            f"row {levels[0][0]} is in a level of the noise's formula whose outcomes the mean, with any varying "
            "effects, can fit exactly, so nothing stops the noise there from vanishing. Give that formula's "
            "coefficients a normal prior, as they have by default"
        )


def _levels(model: Model, columns: np.ndarray, free: np.ndarray) -> Iterator[np.ndarray]:
    """Sets of rows whose predictor the `free` ones of a formula's `columns` can lower while no other row's changes.

    Those tried are the cells of each term, of all the factors and of the whole formula, and each column's two sides.
    """
    data = model.data
    if not 0 < len(free) <= min(FACTOR_LIMIT, _MOST_ENTRIES / len(data)):
        return
    rows = np.flatnonzero(data.response.weights > 0)
    moves = _predictor_moves(model, data, free)[rows]
    basis, values, _ = np.linalg.svd(moves / np.linalg.norm(moves, axis=0).clip(1e-300), full_matrices=False)
    basis = basis[:, values > _COLLINEAR]
    design = data.design.take_columns(np.isin(np.arange(data.design.shape[1]), columns)).toarray()[rows]
    terms = np.array([re.sub(r"\[.*?\]", "", model.names[at]) for at in columns])
    is_coded = np.isin(design, (-1, 0, 1)).all(axis=0)
    for part in (moves, design[:, is_coded], *(design[:, terms == term] for term in dict.fromkeys(terms))):
        cell = np.unique(part, axis=0, return_inverse=True)[1]
        explained = sum(np.bincount(cell, axis) ** 2 for axis in basis.T)
        yield from (rows[cell == level] for level in np.flatnonzero(explained > (1 - _SLACK) * np.bincount(cell)))
    for column in design[:, ~is_coded].T:
        for move in (column - column.min(), column.max() - column):
            if np.sum((move @ basis) ** 2) > (1 - _SLACK) * (move @ move):
                yield rows[move > 0]


def check_noise_is_told_apart(model: Model, x: Array) -> None:
    """Where the mean can fit rows exactly, the mode x puts their noise as low as its formula's priors allow.

    That may be proper, but coordinates that are built there describe only the neck of a funnel.
    """
    family = model.family
    if not (isinstance(family, TracedFamily) and family.noise_formula):
        return
    data = model.data
    predictor = data.predictors(model.extended(x), *model.effects_of(data))[family.noise_formula]
    usual = next(iter(family.definition._parameters.values())).typical(data.response)[0]
    is_low = (predictor - usual) * family.definition._dispersion_power / 2 < np.log(_BESIDE_EFFECTS)
    rows = np.flatnonzero(is_low & (data.response.weights > 0))
    if len(rows) and spare_rows(model, rows) >= 0:
        raise ConvergenceError(
            f"Row {rows[0]} is in a level of the noise's formula whose outcomes the mean, with any varying effects, "
            "can fit exactly, as it can those of one-row groups. Only the prior keeps the noise there from vanishing, "
            "so the posterior is a funnel that chains cannot cross. Merge that level with another, or drop its term "
            "from the formula in parameters."
        )


def check_exact_fit(model: Model) -> None:
    """With nearly as many effects as rows, a tie or two make an exact fit, far from where the pilot settles."""
    family = model.family
    if not family.noise_can_vanish or not model.blocks or _prior_stops_noise(model):
        return
    rows = np.flatnonzero(model.data.response.weights > 0)
    if len(rows) > model.dim + _FEW_TIES:
        return
    law = model.priors.laws[model.parameters.start]
    if spare_rows(model, rows) >= _fall_with_noise(law, family.dispersion_power):
        raise _vanishing_noise(model, is_improper=True)


def _fall_with_noise(law: Law | None, power: float) -> float:
    """The power of the noise as which the prior's mass falls, for a parameter that goes as noise^(2 / power)."""
    if law is None:
        return 2 / power
    is_powered = power < 0 or (law.kind in (Kind.GAMMA, Kind.BETA) and law.lower == 0)
    return 2 / abs(power) * (law.shape or 1.0) if is_powered else 2 / power


def check_columns(problem: WeightedLeastSquares) -> None:
    model = problem.model
    columns = problem.columns
    for position in problem.position.reshape(model.predictors, -1):
        flat = model.priors.flat[position]
        if problem.anchor is not None:
            flat[-1] = model.priors.flat[model.parameters].all()
        if not 0 < flat.sum() <= FACTOR_LIMIT:
            continue
        # A quantity with a centred prior moves with the flat ones, so as to leave that prior level.
        moves = np.zeros((model.population, flat.sum()))
        moves[position[flat], np.arange(flat.sum())] = 1
        moves = model.priors.uncentred(moves)[position]
        moved = moves.any(axis=1)
        factor = triangle(columns.take_columns(moved), problem.first_weight)
        sizes = np.linalg.norm(factor[:, flat[moved]], axis=0).clip(1e-300)
        factor = np.vstack([factor @ moves[moved], np.zeros((flat.sum(),) * 2)])
        _, values, vectors = np.linalg.svd(factor / sizes, full_matrices=False)
        if values[-1] < _COLLINEAR:
            names = names_along([model.names[at] for at in position[flat]], vectors[-1])
            raise _improper(f"the columns of {names} are collinear or empty. Give them a proper prior, or drop one")
    if problem.anchor is not None:
        response = model.data.response
        counts = np.bincount(response.y.astype(np.intp), response.weights, response.levels)
        for level, at in ((0, model.parameters.start), (-1, model.parameters.stop - 1)):
            if counts[level] == 0 and model.priors.flat[at]:
                raise _improper(f"no outcome lies beyond {model.names[at]!r}. Give it a proper prior")


def check_direction(problem: WeightedLeastSquares, x: Array, step: Array) -> None:
    """Once the rest has converged, Newton's step points along any direction in which the outcomes are separated."""
    model = problem.model
    count = problem.expand.shape[0]
    sizes = np.tile(np.sqrt(problem.columns.gram_diagonal(np.ones(problem.columns.shape[0])).array), model.predictors)
    weight = np.zeros(model.dim)
    weight[problem.position] = abs(step[problem.position]) * sizes * model.priors.flat[problem.position]
    if problem.anchor is not None:
        weight[model.parameters] = weight[problem.position[-1]]
    direction = model.priors.uncentred(np.where(weight > 1e-4 * weight.max(), step, 0))
    move = abs(problem.joint.products(direction)).max(initial=0) + abs(direction[model.coefficients.stop : count]).sum()
    if move > 0 and stays_level(problem.by_rows, x, x + _FAR / move * direction):
        names = names_along(model.names[:count], weight[:count])
        raise _improper(f"{names} separate the outcomes perfectly. Give them a proper prior, or drop them")


def check_tails(problem: WeightedLeastSquares, x: Array) -> None:
    """A traced likelihood can have a mode, and yet stay positive along a direction with a flat prior.

    Along it, each row's predictor either stays or moves to a side on which that row's likelihood has a positive limit.
    """
    model = problem.model
    joint = problem.joint
    flat = np.flatnonzero(model.priors.flat[model.coefficients])
    if not model.family.is_traced or not 0 < len(flat) <= min(FACTOR_LIMIT, _MOST_ENTRIES / len(joint.data)):
        return
    assert isinstance(model.family, TracedFamily) and isinstance(joint.likelihood, TracedLikelihood)
    eta = joint.likelihood.predictor(joint.products(x))
    falling, rising = model.family.open_sides(joint.likelihood, eta, x[model.parameters])
    columns = _predictor_moves(model, joint.data, flat)
    columns /= np.linalg.norm(columns, axis=0).clip(1e-300)
    directions = _null_space(columns[~(falling | rising)])
    if not directions.size:
        return
    one_sided = falling != rising
    direction = _one_way(np.where(rising, 1, -1)[one_sided, None] * (columns[one_sided] @ directions))
    if direction is not None:
        names = names_along([model.names[at] for at in flat], directions @ direction)
        raise _improper(
            f"{names} separate the outcomes, or the data bound them on one side only. Give them a proper prior"
        )


def _predictor_moves(model: Model, data: Data, flat: np.ndarray) -> Array:
    """How far each row's predictor moves for a unit step in each of the coefficients `flat`."""
    moves = model.priors.uncentred(np.eye(model.population)[:, flat])[model.coefficients]
    return data.design.array @ moves


def _null_space(matrix: Array) -> Array:
    """An orthonormal basis as columns, for a matrix whose columns are no longer than one."""
    _, values, vectors = np.linalg.svd(np.vstack([matrix, np.zeros((matrix.shape[1],) * 2)]), full_matrices=False)
    return vectors[values < _COLLINEAR].T


def _one_way(matrix: Array) -> Array | None:
    """A vector, not zero, whose product with each row is at least zero; or None if there is none."""
    from scipy.optimize import LinearConstraint, milp

    if (level := _null_space(matrix)).size:
        return level[:, 0]
    lengths = np.linalg.norm(matrix, axis=1)
    rows = matrix[lengths > _COLLINEAR] / lengths[lengths > _COLLINEAR, None]
    is_heeded = np.arange(len(rows)) % -(-len(rows) // _CONSTRAINTS) == 0
    while True:
        found = milp(-rows.sum(axis=0), constraints=LinearConstraint(rows[is_heeded], 0), bounds=(-1, 1))
        if found.fun > -_SLACK:
            return None
        is_broken = (rows @ found.x < -_SLACK) & ~is_heeded
        if not is_broken.any():
            return found.x
        is_heeded[np.flatnonzero(is_broken)[:_CONSTRAINTS]] = True


def check_noise(joint: Joint, x: Array) -> None:
    """An exact fit lets the noise shrink for ever, unless its prior stops it."""
    model = joint.model
    likelihood = joint.likelihood
    if not model.family.noise_can_vanish:
        return
    assert likelihood.offset is not None
    size = abs(likelihood.offset).max() or 1
    effects = joint.effects(x)[0] if model.blocks else np.zeros(1)
    noise = x[model.parameters.start] ** (model.family.dispersion_power / 2)
    if noise <= max(_ROUNDING * size, _BESIDE_EFFECTS * abs(effects).max()):
        is_exact = abs(likelihood.predictor(joint.products(x))).max() <= _ROUNDING * size
        raise _vanishing_noise(model, is_improper=is_exact and not _prior_stops_noise(model))


def check_noise_is_held(pilot: Pilot, density: Density) -> None:
    """With one residual to spare, an exact fit leaves the potential of the log noise flat, so the pilot stays put.

    The noise is shrunk alone, and then with every grouping's scale. Under a prior whose density at zero is positive,
    a proper posterior's potential rises at least as fast as the log noise falls.
    """
    coordinates = pilot.coordinates
    model = coordinates.model
    if not model.family.noise_can_vanish:
        return
    factors = np.ones((2, model.population))
    factors[:, model.parameters.start] = np.exp(-2 * _SHRINKAGE / model.family.dispersion_power)
    factors[1, model.sds] = np.exp(-_SHRINKAGE)
    lower = np.nan_to_num(model.lower, neginf=0)
    shrunk = lower + factors * (pilot.point[: model.population] - lower)
    points = np.tile(pilot.centre, (3, 1))
    points[1:, coordinates.outer] = coordinates.chart.enter(model, shrunk)
    values = evaluate_points(density, points, True, False)[0]
    rise = np.fmin(values[1], values[2]) - values[0]
    if rise < _SHRINKAGE / 4:
        raise _vanishing_noise(model, is_improper=rise < _LEVEL and not _prior_stops_noise(model))


def _prior_stops_noise(model: Model) -> bool:
    """Whether the prior keeps the posterior proper however exact the fit."""
    at = model.parameters.start
    law = model.priors.laws[at]
    if model.family.dispersion_power > 0:
        return bool(model.lower[at] > 0) or (law is not None and law.shuns_lower and law.lower == 0)
    return law is not None and not law.has_heavy_tail


def _vanishing_noise(model: Model, is_improper: bool) -> ConvergenceError:
    name = model.names[model.parameters.start]
    family = model.family
    law = "uniform(least, width)" if family.dispersion_power > 0 else "expon(0, 1000)"
    cure = f"Give {name!r} a prior such as {law}"
    if family.estimates("noise_scale"):
        cure = "State the noise with noise_scale"
    cure += ", or drop the terms that determine the outcome"
    outcomes = "most outcomes" if isinstance(family, TracedFamily) and family.has_outliers else "the outcomes"
    if is_improper:
        return _improper(
            f"the model fits the outcomes exactly, to within rounding, so nothing stops the noise ({name!r}) from "
            f"vanishing. {cure}"
        )
    return ConvergenceError(
        f"The model fits {outcomes} so closely that its noise ({name!r}) may be too small for float64 to resolve "
        f"beside the outcomes or the effects. {cure}."
    )


def check_finite(value: Array | float, gradient: Array) -> None:
    if not (np.isfinite(value).all() and np.isfinite(gradient).all()):
        raise ConvergenceError(
            "The likelihood overflows at the best first guess that the priors allow. Check the offset, which is on "
            "the scale of the linear predictor, and the priors' locations; and rescale any column beyond 1e50."
        )


def _improper(reason: str) -> ConvergenceError:
    return ConvergenceError(f"The posterior is improper: {reason}.")
