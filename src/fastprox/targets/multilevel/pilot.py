"""A rough fit, about which a regression's change of variables is built.

It alternates two steps. Newton's method fits the coefficients and effects given the scales. Then the scales move
to where the potential of u is least with the rest of u at zero, which is Laplace's approximation to their marginal.
With a few binary outcomes in each level that can halve an sd, so further rounds average over the effects' spread.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastprox._validation.checks import Array
from fastprox.targets.multilevel import propriety
from fastprox.targets.multilevel.approximation import Approximation
from fastprox.targets.multilevel.conditionals import conditional_laws
from fastprox.targets.multilevel.coordinates import Centring, Chart, Conditional
from fastprox.targets.multilevel.joint import Joint, SumOfSquares
from fastprox.targets.multilevel.marginals import Marginals
from fastprox.targets.multilevel.model import Block
from fastprox.targets.multilevel.smoothing import Smoothed, normal_offsets
from fastprox.targets.multilevel.working import Working

_ROUNDS, _NEWTON_STEPS, _OUTER_STEPS = 40, 200, 6
_VARIATIONAL_ROUNDS = 6
_LENGTHS = np.array([4, 2, 1, 1 / 2, 1 / 4, 1 / 8, 1 / 32, 1 / 256])  # tried at once, one in each lane
_CLOSE = 0.5  # a squared distance in posterior standard deviations, within which warm-up does the rest
_EXACT = 1e-8  # the same, where the last step must show whether a flat prior leaves a direction endless
_REACH = 1.0  # the longest step in a log scale
_TRUSTED = 2.5  # how far a log scale may move before the approximation is made again
_OFF_CENTRE = 0.5  # standard deviations between a slope's column and zero, from which centring it saves leaps
_UPPER, _WIDE = 1.5, 5  # a normal quantile, and the factor above its mode at which an sd there counts as far
_PROBE = 1e-4  # the step of finite differences


class Pilot(NamedTuple):
    """`centre` is near the mode of u, and `curvature` is the Hessian there in `coordinates.outer`."""

    coordinates: Conditional
    squares: SumOfSquares | None
    centre: Array
    curvature: Array


def fit_pilot(joint: Joint) -> Pilot:
    """Raises `ConvergenceError` if the posterior is found to be improper."""
    model = joint.model
    propriety.check_priors(joint)
    working = Working(joint)
    propriety.check_columns(working)
    x, widths = _first_guess(working)
    pairs = zip(model.blocks, joint.data.groupings, strict=True)
    centrings = tuple(_centring(block, grouping.values, model.lower) for block, grouping in pairs)
    chart = Chart(working.anchor, working.position, widths, centrings)
    spread = offsets = np.zeros((1, model.dim))
    for round_ in range(_ROUNDS):
        pilot, potential, is_settled = _round(working, chart, x, x, spread, offsets, checks_propriety=round_ == 0)
        x = pilot.coordinates.leave(pilot.centre[None])[0]
        propriety.check_noise(joint, x)
        if is_settled:
            break
    propriety.check_finite(*potential.evaluate(pilot.centre[None]))
    propriety.check_noise_is_held(joint, potential.density, pilot.centre)
    if model.blocks and not model.family.is_squares:
        offsets = normal_offsets(model.dim, model.population)
        for _ in range(_VARIATIONAL_ROUNDS):
            spread = pilot.coordinates.leave(pilot.centre + offsets) - x
            pilot, potential, is_settled = _round(working, chart, x, x, spread, offsets)
            x = pilot.coordinates.leave(pilot.centre[None])[0]
            if is_settled:
                break
    pilot = _with_marginals(pilot, potential)
    if (upper := _with_upper_sds(pilot)) is not None:
        pilot = _with_marginals(*_round(working, chart, upper, x, spread, offsets)[:2])
    return pilot


def _round(
    working: Working,
    chart: Chart,
    x: Array,
    guess: Array,
    spread: Array,
    offsets: Array,
    checks_propriety: bool = False,
) -> tuple[Pilot, Smoothed, bool]:
    """Build the laws at x's scales, and seek the mode from those of `guess`. It is settled if that is near.

    The potentials are averaged over the same few points, which are `spread` in x and `offsets` in u.
    """
    joint, model = working.joint, working.model
    x, approximation = _fit_given_scales(working, x, spread, checks_propriety)
    outer, squares = chart.enter(model, guess[None])[0], working.squares(x)
    laws = conditional_laws(approximation, chart.widths)
    coordinates = Conditional(model, chart, laws, Marginals.identity(len(outer)))
    start = np.zeros(model.dim)
    start[coordinates.outer] = outer
    potential = Smoothed(coordinates.density(joint.compile(squares)), offsets)
    centre, curvature = _fit_scales(potential, start, coordinates.outer, len(chart.widths))
    move = (centre - start)[coordinates.outer]
    is_near = move @ curvature @ move < _CLOSE * max(1, len(move)) and (abs(move[len(chart.widths) :]) < _REACH).all()
    return Pilot(coordinates, squares, centre, curvature), potential, bool(is_near)


def _with_marginals(pilot: Pilot, potential: Smoothed) -> Pilot:
    outer, centre, unit = pilot.coordinates.outer, pilot.centre.copy(), np.sqrt(np.diag(pilot.curvature))
    marginals = Marginals.fitted(potential, centre, outer, 1 / unit)
    centre[outer] = 0
    coordinates = replace(pilot.coordinates, marginals=marginals)
    return Pilot(coordinates, pilot.squares, centre, pilot.curvature / unit / unit[:, None])


def _with_upper_sds(pilot: Pilot) -> Array | None:
    """A point whose sds are high in their range, if any may be far above its mode.

    Estimates that allow for large effects stay good when those are small, but not the other way round.
    """
    coordinates = pilot.coordinates
    sds = [block.scales.start + a for block in coordinates.model.blocks for a in range(block.q)]
    points = np.tile(pilot.centre, (2, 1))
    points[1, sds] = _UPPER
    if not sds:
        return None
    centre, upper = coordinates.leave(points)
    return upper if (upper[sds] > _WIDE * centre[sds]).any() else None


def _centring(block: Block, columns: Array, lower: Array) -> Centring | None:
    """Where slopes' columns lie far from zero, the data fix the covariance only about the columns' means."""
    if not block.pairs or lower[block.scales][: block.q].any():
        return None
    values = np.tile(columns, block.q // columns.shape[1])
    means, sds = values.mean(axis=0), values.std(axis=0)
    shift, furthest = np.eye(block.q), {}
    for pair, (a, b) in sorted(enumerate(block.pairs), key=lambda item: abs(means / sds)[item[1][1]]):
        if a == block.first[a] and (values[:, a] == 1).all() and abs(means[b]) > _OFF_CENTRE * sds[b] > 0:
            shift[a, b], furthest[a] = -means[b], pair
    return Centring(shift, tuple(furthest.values())) if furthest else None


def _first_guess(working: Working) -> tuple[Array, Array]:
    """A point inside the support, and the units of the bounded coefficients: about their standard deviations."""
    model, joint, expand = working.model, working.joint, working.expand
    family, lower = model.family, model.lower
    x = np.zeros(model.dim)
    x[: expand.shape[0]] = expand.apply(working.least_squares())
    bounded = working.position[working.bounded]
    widths = np.linalg.norm(expand.array[bounded], axis=1) if len(bounded) else np.empty(0)
    x[bounded] = np.maximum(x[bounded], lower[bounded] + widths / 2)
    guess = family.first_parameters(joint.rows, joint.rows.predictor(joint.products(x)))
    spread = float(guess[0]) if family.is_squares and len(guess) else family.first_spread(joint.rows)
    if working.anchor is not None:
        x[model.parameters] = x[working.position[-1]] + guess - guess[working.anchor]
    else:
        x[model.parameters] = lower[model.parameters] + guess
    for grouping, block in zip(joint.data.groupings, model.blocks, strict=True):
        size = np.tile(np.sqrt(np.mean(grouping.values**2, axis=0)), model.predictors)
        sds = slice(block.scales.start, block.scales.start + block.q)
        x[sds] = lower[sds] + spread / 2 / np.where(size > 0, size, 1)
    return x, widths


def _fit_given_scales(working: Working, x: Array, spread: Array, checks_propriety: bool) -> tuple[Array, Approximation]:
    """The mode of the free coefficients and the effects, and the normal approximation near it."""
    model, potential = working.model, Smoothed(working.by_rows, spread)
    is_quadratic = model.family.is_squares and model.priors.are_normal
    may_be_endless = checks_propriety and not model.family.is_squares and model.priors.flat[working.position].any()
    # With nothing else to fit, the mode is worth having exactly.
    tolerance = _EXACT if may_be_endless or model.population == len(working.position) == model.dim else _CLOSE
    for _ in range(_NEWTON_STEPS):
        (value,), (gradient,) = potential.evaluate(x[None])
        propriety.check_finite(value, gradient)
        approximation = Approximation(working, x, gradient, working.curvature(x + spread))
        step = approximation.step
        decrement = float(-gradient @ step)
        if is_quadratic:
            x = x + step
            break
        if (length := _line_search(potential, x, step, value)) is not None:
            x = x + length * step
        if length is None or decrement < tolerance:
            break
    if may_be_endless:
        propriety.check_direction(working, x, step)
    approximation.move_to(x)
    return x, approximation


def _line_search(potential: Smoothed, x: Array, step: Array, value: float) -> float | None:
    """A multiple of the step at which the potential is lower, if rounding leaves one."""
    for shrink in 1e-3 ** np.arange(8):
        lengths = shrink * _LENGTHS
        values = potential.values(x + lengths[:, None] * step)
        if (lower := values < value).any():
            return float(lengths[np.argmin(np.where(lower, values, np.inf))])
    return None


def _fit_scales(potential: Smoothed, start: Array, outer: slice, bounded: int) -> tuple[Array, Array]:
    """Newton's method in the outer entries of u, of which the first are `bounded` coefficients; and the Hessian."""
    u, count = start, outer.stop - outer.start
    reach = np.full(count, _REACH)
    reach[:bounded] += abs(start[outer][:bounded])  # far from its bound, a coefficient is linear in u
    curvature = np.eye(count)
    for _ in range(_OUTER_STEPS if count else 0):
        points = np.tile(u, (count + 1, 1))
        points[1:, outer] += _PROBE * np.eye(count)
        values, gradients = potential.evaluate(points)
        if not np.isfinite(gradients[:, outer]).all():
            break
        slope = gradients[0, outer]
        differences = (gradients[1:, outer] - slope) / _PROBE
        bends, axes = np.linalg.eigh((differences + differences.T) / 2)
        bends = abs(bends).clip(0.05)  # a log scale's standard deviation is seldom over four
        curvature = (axes * bends) @ axes.T
        newton = -axes @ (slope @ axes / bends)
        if -slope @ newton < _CLOSE / 10:
            break
        step = np.zeros(len(u))
        step[outer] = newton / max(1, (abs(newton) / reach).max()) / 2
        if (length := _line_search(potential, u, step, values[0])) is None:
            break
        u = u + length * step
        if (abs(u - start)[outer] > _TRUSTED * reach).any():
            break
    return u, curvature
