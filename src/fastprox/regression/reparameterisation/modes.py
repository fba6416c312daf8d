"""A regression's other modes: where to look for them, and which to fit.

A prior that the data contradict can give a posterior several modes. In one the coefficients follow the data. In the
others they stay near their priors, and the noise or one grouping's effects grow to take up the misfit. A curve's
waves, likewise, are signal in one mode and noise in another. Chains do not cross between modes, so the pilot chooses
one, and warm-up weighs the others by starting chains at `far_points`.
"""

from collections.abc import Sequence

import numpy as np

from fastprox._native.points import evaluate_points
from fastprox._native.threads import serial_blas
from fastprox._validation.checks import Array
from fastprox.errors import ConvergenceError
from fastprox.regression.joint import Joint
from fastprox.regression.model import Model
from fastprox.regression.reparameterisation.misfits import Misfits
from fastprox.regression.reparameterisation.pilot import Pilot

# A coefficient contradicts its prior once it lies this many spreads from it. Nearer, the prior costs under five nats,
# which no second mode can save.
_CONFLICT = 3
# A second mode with over a twentieth of the first one's mass is refused at once. Warm-up's chains weigh lighter ones.
_COMPARABLE = np.log(20)
# Modes are separate from this many standard deviations apart. Between nearer ones the barrier is under about six nats,
# which chains cross.
_APART = 7
# The coefficients' coordinates shrink with the noise. So a mode of the likelihood that is _REMOTE standard deviations
# away is a thin, curved ridge in them, which warm-up cannot weigh. It is refused unless its log mass is _REMOTE_MASS
# lower, which is about a dozen draws of a default fit.
_REMOTE = 20
_REMOTE_MASS = 6
# The log of each scale is drawn with this standard deviation, which is as wide as Stan's starts.
_SPREAD = 2.0
# A log scale stays this near to the pilot's, so that a very vague prior does not waste the point.
_FURTHEST = 8.0
# The search for rough curves begins with this share of the noise, and with waves of that size.
_QUIETER = 0.2
# At most this many coefficients get a point of their own, which fills one vector of chains.
_MOST_CHANGED = 8
# Chains cross a valley of the prior that is under this many nats deep.
_VALLEY = 3
MISFITS = (
    "This family can explain a row in two ways: by its mean, or as an outlier, an extra zero or noise. Look for a "
    "level or a range whose outcomes form two clusters, and add the term that tells those apart. Otherwise simplify "
    "any formula in parameters, or tighten the priors that print(model) shows"
)


def _distance(pilot: Pilot, other: Pilot) -> float:
    """The distance between two modes over the population's quantities, in the first one's standard deviations."""
    move = pilot.coordinates.enter(other.point) - pilot.centre
    outer = pilot.coordinates.outer
    return float(np.sqrt(np.sum(move[: outer.start] ** 2) + move[outer] @ pilot.curvature @ move[outer]))


def excess(model: Model, x: Array) -> Array:
    """How many spreads of its prior each coefficient lies from it, or zero where that is not many."""
    priors = model.priors
    centres, spreads = priors.bulk
    z = np.where(priors.flat, 0, (priors.centred(x) - centres) / spreads)
    return np.where(abs(z) > _CONFLICT, z, 0)[model.coefficients]


def starts_near_priors(joint: Joint, x: Array) -> list[Array]:
    """Points from which a search would find the other modes, if the fit x contradicts a prior."""
    model = joint.model
    scales = excess(model, x)
    if not scales.any():
        return []
    near = x.copy()
    near[model.coefficients] -= (scales - np.sign(scales) / 2) * model.priors.bulk[1][model.coefficients]
    misfit = np.sqrt(np.mean(joint.products(near - x) ** 2))
    starts = [near.copy()]
    if power := model.family.dispersion_power:
        at = model.parameters.start
        starts[0][at] = model.lower[at] + (x[at] ** power + misfit**2) ** (1 / power)
    for grouping, block in zip(joint.data.groupings, model.blocks, strict=True):
        starts.append(near.copy())
        starts[-1][block.sds] += misfit / np.tile(grouping.sizes, model.predictors)
    return [within_bounds(model, start, x) for start in starts]


def starts_with_rough_curves(joint: Joint, x: Array) -> list[Array]:
    """A point from which a search would find a mode in which the curves follow waves that x takes for noise."""
    model = joint.model
    if not model.data.curves:
        return []
    start = x.copy()
    spread = model.family.first_spread(joint.likelihood)
    if power := model.family.dispersion_power:
        at = model.parameters.start
        spread = x[at] if model.family.is_squares else spread
        start[at] = model.lower[at] + (x[at] - model.lower[at]) * _QUIETER ** (2 / power)
    for curve, block in zip(model.data.curves, model.blocks, strict=False):
        unit = 1 if curve.formula else spread  # a parameter's predictor is a logarithm or a logit
        # The shortest wave is about levels^2 times smaller than the whole curve.
        start[block.scales] += unit * block.levels**2 * _QUIETER
    return [within_bounds(model, start, x)]


def starts_with_distant_slopes(joint: Joint, first: Array) -> list[Array]:
    """Points like the `first` guess, but at which slopes on columns far from zero vary as much as the data allow.

    Their correlation with the intercept is then nearly perfect. A prior on the reported scales makes that costly, so
    it can be a second mode, beside one in which those slopes hardly vary.
    """
    model = joint.model
    starts = []
    for grouping, block in zip(joint.data.groupings, model.blocks, strict=True):
        if not block.pairs:
            continue
        values = np.tile(grouping.values, model.predictors)
        means = values.mean(axis=0)
        sds = values.std(axis=0)
        pairs = [(a, b) for a, b in block.pairs if (values[:, a] == 1).all() and sds[b] > 0]
        power = 2 * model.priors.correlation_shape + np.bincount(block.first).max() - 3
        distant = [(a, b) for a, b in pairs if power * np.log(np.hypot(1, means[b] / sds[b])) > _VALLEY]
        for some in [[pair] for pair in distant] + [distant] * (len(distant) > 1):
            root = np.diag(first[block.sds])
            for a, b in some:
                root[b, b] = root[a, a] / sds[b]
                root[a, b] = -means[b] * root[b, b]
            sizes = np.linalg.norm(root, axis=1)
            correlations = [root[a] @ root[b] / (sizes[a] * sizes[b]) for a, b in block.pairs]
            starts.append(first.copy())
            starts[-1][block.scales] = [*sizes, *correlations]
    return [start for start in starts if _is_inside(model, start)]


def _is_inside(model: Model, x: Array) -> bool:
    population = x[: model.population]
    return bool(((model.lower < population) & (population < model.upper)).all())


def starts_heeding_one_row(joint: Joint, pilot: Pilot) -> list[Array]:
    """Those of `Misfits` that may lead to a heavier mode, or to one with mass that is too remote for warm-up."""
    x = pilot.point
    points = within_bounds(joint.model, Misfits(joint, x).heeding_one_row(pilot), x)
    values = evaluate_points(joint.compile(), np.vstack([x, points]), True, False)[0]
    starts: dict[tuple[int, bool], Array] = {}
    for point, rise in zip(points, values[1:] - values[0], strict=True):
        if rise < 2 * _REMOTE_MASS:  # a fit from the point gains the rest
            move = pilot.coordinates.enter(point) - pilot.centre
            at = int(abs(move).argmax())
            if rise < 0 or np.linalg.norm(move) > _REMOTE:
                starts.setdefault((at, move[at] > 0), point)
    return list(starts.values())


def within_bounds(model: Model, points: Array, x: Array) -> Array:
    """The points, with any quantity that has passed a bound put back halfway between that and x's."""
    population = points[..., : model.population]
    population[...] = np.where(population < model.upper, population, (x[: model.population] + model.upper) / 2)
    population[...] = np.where(population > model.lower, population, (x[: model.population] + model.lower) / 2)
    return points


def heaviest_mode(modes: Sequence[Pilot], log_masses: Sequence[float]) -> int:
    """The position of the heaviest mode. It raises `ConvergenceError` if a separate one has comparable mass."""
    place = max(range(len(modes)), key=lambda at: log_masses[at])
    best = modes[place]
    model = best.coordinates.model
    for other, log_mass in zip(modes, log_masses, strict=True):
        is_heavy = log_mass > log_masses[place] - _COMPARABLE
        change = excess(model, best.point) - excess(model, other.point)
        if (
            is_heavy
            and abs(change).max(initial=0) > _CONFLICT
            and min(_distance(best, other), _distance(other, best)) > _APART
        ):
            at = int(abs(change).argmax())
            raise ConvergenceError(
                f"The posterior has two separate modes, with {model.names[at]!r} near {best.point[at]:.4g} and near "
                f"{other.point[at]:.4g}, because the data contradict its prior {model.priors.laws[at]}. Widen that "
                "prior, or leave it out for the default."
            )
        if not model.family.is_log_concave and log_mass > log_masses[place] - _REMOTE_MASS:
            _check_not_remote(best, other)
    return place


def _check_not_remote(best: Pilot, other: Pilot) -> None:
    moves = [one.coordinates.enter(two.point) - one.centre for one, two in ((best, other), (other, best))]
    for move in moves:
        move[best.coordinates.outer] = 0
    if not min(map(np.linalg.norm, moves)) > _REMOTE:
        return
    model = best.coordinates.model
    sds = best.coordinates.leave(best.centre + np.random.default_rng(0).standard_normal((16, model.dim))).std(axis=0)
    at = int((abs(other.point - best.point) / sds).argmax())
    raise ConvergenceError(
        f"The posterior has two separate modes, with {model.names[at]!r} near {best.point[at]:.4g} and near "
        f"{other.point[at]:.4g}. {MISFITS}."
    )


def far_points(joint: Joint, pilot: Pilot, count: int, rng: np.random.Generator) -> Array:
    """`count` points with other scales, and any near other modes, in the pilot's coordinates.

    Given its scales, a regression with log-concave priors has one mode. So the points differ in their scales, or in
    whether a coefficient follows its prior or the data where those conflict. A likelihood that is not log-concave adds
    those of `Misfits`.
    """
    x = pilot.point
    others = np.reshape(pilot.other_modes, (-1, len(x)))
    if not joint.model.family.is_log_concave:
        with serial_blas(), np.errstate(all="ignore"):
            misfits = Misfits(joint, x)
            heeding = np.vstack([misfits.heeding_one_row(pilot), misfits.with_other_parameters()])
        others = np.vstack([others, within_bounds(joint.model, heeding, x)])
    with np.errstate(all="ignore"):
        modes = pilot.coordinates.enter(others) if len(others) else others
    points = np.concatenate([_with_other_scales(pilot, x, count, rng), modes, _with_one_changed(pilot, x)])
    return points[np.isfinite(points).all(axis=1)]


def _with_other_scales(pilot: Pilot, x: Array, count: int, rng: np.random.Generator) -> Array:
    """Points u whose scales are about their priors' or the pilot's, half of each. The rest is typical for them."""
    coordinates = pilot.coordinates
    model = pilot.coordinates.model
    points = np.tile(x, (count, 1))
    for at in (*model.sds, *model.unordered):
        points[:, at] = _other_values(model, at, x[at], count, rng)
    u = rng.standard_normal(points.shape)
    u[:, coordinates.outer] = coordinates.marginals.enter(coordinates.chart.enter(model, points))
    return u


def _other_values(model: Model, at: int, value: float, count: int, rng: np.random.Generator) -> Array:
    """Values of one scale or parameter, spread in the log of its excess, or of its odds if it has two bounds."""
    lower = model.lower[at]
    span = model.upper[at] - lower
    centre, spread = (each[at] for each in model.priors.bulk)
    noise = _SPREAD * rng.standard_normal(count)
    is_about_prior = rng.integers(2, size=count)
    if np.isinf(lower):
        return np.where(is_about_prior, centre, value) + spread * noise / _SPREAD
    fitted = (value - lower) / (1 - (value - lower) / span)
    typical = fitted if model.priors.flat[at] else max(centre - lower, 0) + spread
    shifts = noise + is_about_prior * np.log(typical / fitted)
    excess = fitted * np.exp(shifts.clip(-_FURTHEST, _FURTHEST))
    return lower + excess / (1 + excess / span)


def _with_one_changed(pilot: Pilot, x: Array) -> Array:
    """The nearest points at which one coefficient has gone back to its prior, or left it as it has in another mode."""
    coordinates = pilot.coordinates
    model = pilot.coordinates.model
    at_x = excess(model, x)
    changes = -at_x * model.priors.bulk[1][model.coefficients]
    for other in pilot.other_modes:
        has_left = (excess(model, other) != 0) & (at_x == 0)
        changes = np.where(has_left, (other - x)[model.coefficients], changes)
    places = np.flatnonzero(changes)
    free = coordinates.outer.start
    if not len(places):
        return np.empty((0, len(x)))
    slopes = (coordinates.leave(pilot.centre + np.eye(free, len(x))) - x)[:, places].T
    with np.errstate(all="ignore"):
        moves = slopes * (changes[places] / np.sum(slopes**2, axis=1))[:, None]
    points = np.tile(pilot.centre, (min(len(places), _MOST_CHANGED), 1))
    points[:, :free] += moves[np.argsort(np.sum(moves**2, axis=1))[:_MOST_CHANGED]]
    return points
