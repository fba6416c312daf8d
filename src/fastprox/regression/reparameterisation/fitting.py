"""A rough fit, about which a regression's change of variables is built.

It alternates two steps. Newton's method fits the coefficients and effects given the scales. Then the scales move
to where the potential of u is least with the rest of u at zero, which is Laplace's approximation to their marginal.
With a few binary outcomes in each level that can halve an sd, so further rounds average over the effects' spread.

The priors' kinks are rounded off, since a mode often lies on one, where the curvature says nothing of the spread.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastprox._validation.checks import Array
from fastprox.regression.joint import Joint, Smoothed, normal_offsets
from fastprox.regression.model import Curve, EffectsBlock, Index, Model
from fastprox.regression.priors import Law
from fastprox.regression.reparameterisation import factored, modes, propriety
from fastprox.regression.reparameterisation.approximation import Approximation
from fastprox.regression.reparameterisation.conditionals import conditional_laws
from fastprox.regression.reparameterisation.coordinates import Centring, Chart, Conditional
from fastprox.regression.reparameterisation.least_squares import WeightedLeastSquares
from fastprox.regression.reparameterisation.marginals import MOST_FITTED, Marginals
from fastprox.regression.reparameterisation.misfits import Misfits
from fastprox.regression.reparameterisation.newton import fit_given_scales, fit_scales
from fastprox.regression.reparameterisation.pilot import Pilot

# A fit takes at most this many rounds of each kind. One can move a scale 50-fold, and two or three are usual.
_ROUNDS = 40
_VARIATIONAL_ROUNDS = 6
_CIRCLING = 3  # after this many rounds, one that gains little shows that the fit is going in circles
# Centring a slope's column saves leaps once its mean is this many standard deviations from zero.
_OFF_CENTRE = 0.5
# A prior whose spread is below this share of its mean fixes an sd better than 50 levels do.
_NARROW = 0.1
_NARROW_LKJ = 25  # and one of this shape fixes a correlation as well
# A level may have this many effects. A gradient costs the cube of that number, and the pilot its fourth power.
_MOST_EFFECTS = 128
# Priors with this weight leave the coefficients to the data, but still hold collinear ones in place.
_FAINT = 1e-8
# At _FAR standard deviations a normal potential has risen by 50, but Student's by under _LOOSE if its df is 3 or less.
_FAR = 10
_LOOSE = 7
# With fewer rows to a level than this, an intercept's sd is hard to tell from the noise. With two rows, the differences
# within levels fix the noise.
_FEW_ROWS = 1.5
_FEW_INNER = 1.7  # likewise for the levels of a nested grouping, which are less even
# An sd has a wide range if, at the normal quantile _UPPER, it is over _WIDE times its mode.
_UPPER = 1.5
_WIDE = 5
# A first guess stays this share of its range below an upper bound, where its coordinate is not yet flat.
_MARGIN = 0.1


class Round(NamedTuple):
    """What a round found. `potential` is that of the pilot's u, and `fit_scales` explains `distance`."""

    approximation: Approximation
    pilot: Pilot
    potential: Smoothed
    distance: float

    def log_mass(self) -> float:
        """Laplace's estimate of the log mass of this mode."""
        volume = self.pilot.coordinates.log_volume - np.linalg.slogdet(self.pilot.curvature)[1] / 2
        return volume - self.potential.values(self.pilot.centre[None])[0]

    def with_marginals(self) -> Pilot:
        """The pilot, with maps that make each outer coordinate nearly standard normal."""
        pilot = self.pilot
        outer = pilot.coordinates.outer
        centre = pilot.centre.copy()
        unit = np.sqrt(np.diag(pilot.curvature))
        marginals = Marginals.fitted(self.potential, centre, outer, 1 / unit)
        centre[outer] = 0
        coordinates = replace(pilot.coordinates, marginals=marginals)
        return Pilot(coordinates, pilot.squares, centre, pilot.curvature / unit / unit[:, None])


def fit_pilot(joint: Joint) -> Pilot:
    """Fit the pilot. It raises `ConvergenceError` if the posterior is found to be improper."""
    model = joint.model
    _check_size(model)
    propriety.check_priors(joint)
    propriety.check_noise_formula(model)
    propriety.check_exact_fit(model)
    problem = WeightedLeastSquares(joint)
    propriety.check_columns(problem)
    pilot = _fit(problem)
    if loose := _loose_coefficients(problem, pilot):
        pilot = _fit(WeightedLeastSquares(joint, loose))
    return pilot


def _fit(problem: WeightedLeastSquares) -> Pilot:
    """Fit by Laplace's method, move to the heaviest mode, refine by variational rounds, and fit the marginal maps."""
    joint = problem.joint
    model = problem.model
    first, widths = _first_guess(problem)
    pairs = zip(model.blocks, joint.data.groupings, strict=True)
    centrings = tuple(_centring(model, block, grouping.values) for block, grouping in pairs)
    outer = problem.position[problem.outer]
    chart = Chart(problem.anchor, problem.position, outer, widths, centrings, _polar_pairs(joint))
    is_refined = bool(model.blocks) and not model.family.is_squares
    # Variational rounds need only a rough start. But a fit that shows vanishing noise, or is weighed, must settle.
    is_rough = is_refined and model.family.is_log_concave and not (model.family.noise_can_vanish or model.data.curves)
    found, other_modes = _heaviest_fit(problem, chart, first, is_rough)
    propriety.check_noise_is_held(found.pilot, found.potential.density)
    spread = offsets = found.potential.offsets
    if is_refined:
        offsets = normal_offsets(model.dim, model.population)
        for _ in range(_VARIATIONAL_ROUNDS):
            x = found.pilot.point
            spread = found.pilot.coordinates.leave(found.pilot.centre + offsets) - x
            found = _round(fit_given_scales(problem, x, spread), chart, x, offsets)
            if found.distance < 1:
                break
    x = found.pilot.point
    pilot = found.with_marginals()
    upper = _with_upper_sds(pilot)
    if upper is not None:
        found = _round(fit_given_scales(problem, upper, spread), chart, x, offsets)
        pilot = found.with_marginals()
    if model.blocks:
        pilot = _with_factor(pilot, found, x)
    return replace(pilot, other_modes=other_modes)


def _with_factor(pilot: Pilot, found: Round, guess: Array) -> Pilot:
    """The pilot, or one whose first groupings are drawn together with the coefficients if that is far better."""
    fit = found.approximation
    errors = factored.map_errors(fit.problem.joint, pilot)
    for count in factored.counts_to_try(fit.model):
        if factored.repays(fit, count, errors[count - 1]):
            other = _round(fit, pilot.coordinates.chart, guess, found.potential.offsets, count).with_marginals()
            left = factored.map_errors(fit.problem.joint, other)
            if left[count - 1] < errors[count - 1] / 2:
                pilot = other
                errors = left
    return pilot


def _heaviest_fit(
    problem: WeightedLeastSquares, chart: Chart, first: Array, is_rough: bool
) -> tuple[Round, tuple[Array, ...]]:
    """The fit of the heaviest mode that is found from the `first` guess or elsewhere, and the other fits' points."""
    joint = problem.joint
    model = problem.model
    found = _laplace_fit(problem, chart, first, checks_propriety=True, is_rough=is_rough)
    starts = _starts_in_other_modes(problem, found.pilot.point, first)
    if starts and is_rough:
        found = _laplace_fit(problem, chart, found.pilot.point)
        starts = _starts_in_other_modes(problem, found.pilot.point, first)
    propriety.check_tails(problem, found.pilot.point)
    propriety.check_noise_is_told_apart(model, found.pilot.point)
    starts += _starts_from_other_rows(joint, found.pilot.point)
    fits = [found, *(_laplace_fit(problem, chart, start) for start in starts)]
    if not model.family.is_log_concave:
        best = max(fits, key=Round.log_mass).pilot
        fits += [_laplace_fit(problem, chart, start) for start in modes.starts_heeding_one_row(joint, best)]
    if len(fits) > 1:
        found = fits[modes.heaviest_mode([fit.pilot for fit in fits], [fit.log_mass() for fit in fits])]
    return found, tuple(fit.pilot.point for fit in fits if fit is not found)


def _starts_in_other_modes(problem: WeightedLeastSquares, x: Array, first: Array) -> list[Array]:
    """Points x from which a fit would find any other mode.

    The fit at x, from the `first` guess, may have followed the data away from a prior, or stayed with a prior that
    the data contradict.
    """
    model = problem.model
    if model.log_concave:
        return []
    starts = modes.starts_near_priors(problem.joint, x) + modes.starts_with_rough_curves(problem.joint, x)
    starts += modes.starts_with_distant_slopes(problem.joint, first)
    following_data = _first_coefficients(problem, _FAINT)[0]
    if ((modes.excess(model, following_data) != 0) & (modes.excess(model, x) == 0)).any():
        following_data = _first_guess(problem, _FAINT)[0]
        starts += [following_data, *modes.starts_near_priors(problem.joint, following_data)]
    return starts


def _starts_from_other_rows(joint: Joint, x: Array) -> list[Array]:
    """If the likelihood has several modes, a start that does not rest on the rows that the fit x began with."""
    model = joint.model
    if model.family.is_log_concave:
        return []
    misfits = Misfits(joint, x)
    start = misfits.other_fit()
    if start is None:
        return []
    eta = joint.likelihood.predictor(joint.products(start))
    start[model.parameters] = _first_parameters(model, misfits.family.robust_parameters(misfits.likelihood, eta))
    return [modes.within_bounds(model, start, x)]


def _loose_coefficients(problem: WeightedLeastSquares, pilot: Pilot) -> list[int]:
    """The free coefficients that keep a heavy tail of their prior, as where a column separates the outcomes.

    No linear map brings such a tail within a chain's reach, so they become outer ones, which have maps of their own.
    """
    model = problem.model
    basis = pilot.coordinates.laws.coefficients.basis
    laws = enumerate(model.priors.laws[model.coefficients])
    heavy = [at for at, law in laws if law is not None and law.has_heavy_tail and np.isinf(law.lower)]
    if not heavy or not problem.is_dense:
        return []
    x = pilot.point
    potential = Smoothed(problem.by_rows, np.zeros((1, model.dim)))
    at_x = potential.values(x[None])[0]
    loose = []
    for some in np.array_split(heavy, len(heavy) // MOST_FITTED + 1):
        steps = np.zeros((len(some), model.dim))
        steps[np.arange(len(some)), some] = _FAR * np.linalg.norm(basis.array[some], axis=1)
        rises = np.fmin(potential.values(x + steps), potential.values(x - steps)) - at_x
        loose += some[rises < _LOOSE].tolist()
    return loose if len(loose) + len(pilot.curvature) <= MOST_FITTED else []


def _check_size(model: Model) -> None:
    for block in model.blocks:
        if block.q > _MOST_EFFECTS:
            raise ValueError(
                f"The grouping of {model.names[block.scales.start]!r} has {block.q} effects for each level, and the "
                f"most is {_MOST_EFFECTS}. Let fewer columns vary by it, or merge rare levels of a categorical outcome."
            )


def _laplace_fit(
    problem: WeightedLeastSquares, chart: Chart, x: Array, checks_propriety: bool = False, is_rough: bool = False
) -> Round:
    """The last of the rounds that go from the (dim,) point x until the scales settle."""
    none = np.zeros((1, len(x)))
    masses = []
    for round_ in range(_ROUNDS):
        found = _round(fit_given_scales(problem, x, none, checks_propriety and round_ == 0), chart, x, none)
        x = found.pilot.point
        propriety.check_noise(problem.joint, x)
        if found.distance < (np.inf if is_rough else 1):
            break
        if problem.model.data.curves:
            # Curves that can stand in for one another may pass a wave back and forth for ever.
            masses.append(found.log_mass())
            if round_ >= _CIRCLING and abs(masses[-1] - max(masses[:-1])) < len(found.pilot.curvature) / 2:
                break
    propriety.check_finite(*found.potential.evaluate(found.pilot.centre[None]))
    return found


def _round(fit: Approximation, chart: Chart, guess: Array, offsets: Array, count: int = 0) -> Round:
    """Build the laws from the `fit`, with `count` groupings factored, and seek the scales from those of `guess`.

    The potential is averaged over the rows of `offsets`, which are moves in u.
    """
    model = fit.model
    outer = chart.enter(model, guess[None])[0]
    squares = fit.problem.squares(fit.x)
    laws = conditional_laws(fit, chart.widths, count)
    coordinates = Conditional(model, chart, laws, Marginals.identity(len(outer)))
    start = np.zeros(model.dim)
    start[coordinates.outer] = outer
    potential = Smoothed(coordinates.density(fit.problem.joint.compile(squares, rounded=True)), offsets)
    centre, curvature, distance = fit_scales(potential, start, coordinates.outer, len(chart.widths))
    return Round(fit, Pilot(coordinates, squares, centre, curvature), potential, distance)


def _with_upper_sds(pilot: Pilot) -> Array | None:
    """A point whose sds are high in their range, if any may be far above its mode.

    Estimates that allow for large effects stay good when those are small, but not the other way round.
    """
    coordinates = pilot.coordinates
    sds = coordinates.model.sds
    if not sds:
        return None
    points = np.tile(pilot.centre, (3, 1))
    points[1:, sds] = _UPPER
    points[2, coordinates.chart.polar[:, 1]] = -_UPPER  # a ratio of two sds raises one of them as it falls
    centre, upper, other = coordinates.leave(points)
    upper[sds] = np.maximum(upper[sds], other[sds])
    return upper if (upper[sds] > _WIDE * centre[sds]).any() else None


def _centring(model: Model, block: EffectsBlock, columns: Array) -> Centring | None:
    """How to state this grouping's covariance at centred columns, or None if that would not help.

    Where slopes' columns lie far from zero, the data fix the covariance only about the columns' means. Only an
    intercept's furthest slope is centred. The density has a pole where the reported intercept's sd vanishes, which
    elliptic coordinates remove for one slope alone. With more, the pilot would fall into it.
    """
    if not block.pairs or model.lower[block.sds].any():
        return None
    if not all(map(_suits_centring, model.priors.laws[block.scales])) or model.priors.correlation_shape > _NARROW_LKJ:
        return None
    values = np.tile(columns, block.q // columns.shape[1])
    means = values.mean(axis=0)
    sds = values.std(axis=0)
    furthest = {}
    for pair, (a, b) in sorted(enumerate(block.pairs), key=lambda item: abs(means / sds)[item[1][1]]):
        if a == block.first[a] and (values[:, a] == 1).all() and abs(means[b]) > _OFF_CENTRE * sds[b] > 0:
            furthest[a] = pair
    shift = np.eye(block.q)
    for pair in furthest.values():
        a, b = block.pairs[pair]
        shift[a, b] = -means[b]
    return Centring(shift, tuple(furthest.values())) if furthest else None


def _suits_centring(law: Law | None) -> bool:
    """Whether this prior on an sd leaves the posterior simple at centred columns.

    A narrow one is a thin, curved ridge there. And undoing the centring rounds away an sd under 1e-8 of the others,
    where a gamma law of shape below a half has mass. Bounds can be kept only by the reported sds' own coordinates.
    """
    if law is None:
        return True
    if law.upper < np.inf or (law.name == "gamma" and min(law.shapes) < 0.5):
        return False
    centre, spread = law.bulk
    return spread >= _NARROW * centre


def _polar_pairs(joint: Joint) -> Index:
    """The places of the scales that can hardly be told apart, as rows of `Chart.polar`.

    They are those of a varying intercept and of the noise, or of the next grouping's if that is nested in it.
    """
    model = joint.model
    groupings = joint.data.groupings
    is_intercept = [
        not isinstance(each, Curve) and block.q == 1 and (each.values == 1).all()
        for each, block in zip(groupings, model.blocks, strict=True)
    ]
    pairs = []
    has_noise = model.family.is_squares and model.family.dispersion_power
    if groupings and has_noise and is_intercept[-1] and joint.likelihood.a.sum() < _FEW_ROWS * groupings[-1].levels:
        pairs.append((model.parameters.start, model.population - 1))
    for at in reversed(range(len(groupings) - 1)):
        outer, inner = groupings[at : at + 2]
        is_alike = is_intercept[at] and is_intercept[at + 1] and inner.levels < _FEW_INNER * outer.levels
        if is_alike and inner.parents_in(outer) is not None:
            pairs.append((model.blocks[at + 1].scales.start, model.blocks[at].scales.start))
    return np.array(pairs, np.intp).reshape(-1, 2)


def _first_coefficients(problem: WeightedLeastSquares, prior_weight: float) -> tuple[Array, Array]:
    """A point x with coefficients inside their bounds, and the units of the outer ones: about their sds."""
    model = problem.model
    expand = problem.expand
    lower = model.lower
    upper = model.upper
    x = np.zeros(model.dim)
    x[: expand.shape[0]] = expand.apply(problem.least_squares(prior_weight))
    outer = problem.position[problem.outer]
    widths = np.linalg.norm(expand.array[outer], axis=1) if len(outer) else np.empty(0)
    margins = np.minimum(widths, (upper - lower)[outer] / 2) / 2
    x[outer] = x[outer].clip(lower[outer] + margins, upper[outer] - margins)
    return x, widths


def _first_guess(problem: WeightedLeastSquares, prior_weight: float = 1.0) -> tuple[Array, Array]:
    """The same, with parameters and scales that suit those coefficients, so that x is inside the support."""
    x, widths = _first_coefficients(problem, prior_weight)
    model = problem.model
    joint = problem.joint
    family = model.family
    lower = model.lower
    upper = model.upper
    guess = family.first_parameters(joint.likelihood, joint.likelihood.predictor(joint.products(x)))
    spread = float(guess[0]) if family.is_squares and family.dispersion_power else family.first_spread(joint.likelihood)
    if problem.anchor is not None:
        x[model.parameters] = _first_cutpoints(model, x[problem.position[-1]], guess, problem.anchor)
    else:
        x[model.parameters] = _first_parameters(model, guess)
    for grouping, block in zip(joint.data.groupings, model.blocks, strict=True):
        x[block.sds] = lower[block.sds] + spread / 2 / np.tile(grouping.sizes, model.predictors)
    positive = [*model.unordered, *model.sds]
    x[positive] = np.fmin(x[positive], upper[positive] - _MARGIN * (upper - lower)[positive])
    return x, widths


def _first_parameters(model: Model, guess: Array) -> Array:
    """The family's guess, or else the prior's, moved up by as much as the prior raises the lower bound."""
    lower = model.lower[model.parameters]
    least = model.supports[0][model.parameters]
    centres, spreads = (each[model.parameters] for each in model.priors.bulk)
    of_prior = np.maximum(centres, lower + spreads / 2)
    of_family = np.where(np.isinf(least), np.maximum(guess, lower + spreads / 2), lower + (guess - least))
    return np.where(np.isnan(guess), of_prior, of_family)


def _first_cutpoints(model: Model, at_anchor: float, guess: Array, anchor: int) -> Array:
    """The guess moved so that its anchor lies there, and squeezed above that to fit under any upper bounds."""
    cutpoints = at_anchor + guess - guess[anchor]
    later = cutpoints[anchor + 1 :]
    rooms = (1 - _MARGIN) * (model.upper[model.parameters][anchor + 1 :] - at_anchor)
    later -= (later - at_anchor) * (1 - np.min(rooms / (later - at_anchor), initial=1))
    return cutpoints
