"""Starts for a potential that is not convex, whose mode may be missing, misleading or one of several."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastprox._engine.chains import LATEST, LOG_STEP, Chains
from fastprox._form.form import NormalForm
from fastprox._inference.warmup.agreement import Window, spread_over
from fastprox._inference.warmup.exploration import OWN_CHAINS, WARMUP_CHAINS, Candidate, Starts
from fastprox._inference.warmup.regions import NEGLIGIBLE
from fastprox._inference.warmup.request import Request
from fastprox._numerics.coordinates import AffineMap
from fastprox._numerics.operators import Diagonal
from fastprox._numerics.tuning import UNTUNED
from fastprox._prepare import geometry
from fastprox._prepare.convexity import is_locally_convex
from fastprox._prepare.precision import check_gradient, check_precision, is_past_precision
from fastprox._prepare.search import local_mode, low_point
from fastprox._validation.checks import Array, Mask
from fastprox.errors import ConvergenceError
from fastprox.samplers.hamiltonian import Hamiltonian, HamiltonianTransition

NEAR = 2.0  # half the starts are uniform within this distance of the origin, as Stan's are
_FAR = (5, 10, 20)  # a quarter are normal with these sds, so that a narrow mode at the origin cannot capture them all
_ABOUT_MODE = (1, 10, 30, 100)  # the rest are this many of its own sds from any mode that was found
_MOVES = 24  # of each chain in a window
_LEAPS = 16  # in each of those moves
_MOST_WINDOWS = 12  # centred models in raw units arrive within six
# About a mode that is nearly normal, a move halves a chain's height above it, and a few leaps make a move.
_SHORT_MOVES = 12
_SHORT_LEAPS = 3
_SHORT_WINDOWS = 6
_AROUND = 96  # further chains that begin all round such a mode
_AROUND_RADII = (3, 6, 12, 25)  # their distances from it, in its sds
_APART = 4  # in a mode's sds; chains cross freely to a mode that is no further away
_ACCEPTANCE = 0.75  # that each chain's own step aims at
_SCOUTS = 6  # with two reference chains, they fill one vector group
# All the scouts' moves together cost under a tenth of a default fit.
_SCOUTING_MOVES = 8
_SCOUTING_LEAPS = 4
_SCOUTING_WINDOWS = 3
_HIGHEST = 1e20  # of a start, above the anchor; further up an exponential, no window finds a step that is short enough
_WIDEST = 100  # in the map's units, which is as far as the starts reach
_SEARCHES = 4  # lagging chains from which a mode is sought; each search may take as long as all the windows


def dispersed_starts(form: NormalForm, given: Array | None, laplace: AffineMap | None, request: Request) -> Starts:
    """A preconditioner, and chains in its coordinates that have run into the regions with most mass.

    The first chains are from the `given` points, and are not replaced. `laplace` whitens a mode, if one was found.
    The candidates are the modes, and wherever a chain paused among mass on its way.
    """
    given = np.empty((0, form.dim)) if given is None else given
    anchor = low_point(form, given[0] if len(given) else None)
    own = _scattered(form, anchor, laplace, max(WARMUP_CHAINS - len(given), OWN_CHAINS), request.rng)
    points = np.concatenate([given, own])
    paused: list[Candidate] = []
    is_easy = laplace is not None and is_locally_convex(form, laplace)
    if laplace is not None and is_easy:
        ends, strays, paused = _run_to(form, laplace, points, request)
        kept = ~np.isin(np.arange(len(points)), strays)
        if kept.mean() >= 0.5 and kept[: len(given)].all():
            modes = _modes(form, laplace, laplace.centre, ends[strays])
            return _starts(form, laplace, ends[: len(points)], kept, modes + paused, True, request)

    map, visits = _settle(form, Chains.begin(points, request.rng), request)
    last = visits[-1]
    kept = last.is_heavy(last)
    kept[: len(given)] = True
    order = np.argsort(-last.log_masses)
    modes = _modes(form, laplace, map.centre, last.points[order[~kept[order]]])
    candidates = modes + [candidate for visit in visits[::-1] for candidate in visit.candidates(last)] + paused
    for mode, _ in modes:
        is_near = _is_near(mode, last.points)
        if is_near[kept].all() and (is_easy if mode is laplace else is_locally_convex(form, mode)):
            return _starts(form, mode, last.points, kept, candidates, True, request)
    typical = AffineMap(last.points[order[0]], Diagonal(0.3 * map.widths))
    return _starts(form, map, last.points, kept, candidates, False, request, typical)


def _starts(
    form: NormalForm,
    map: AffineMap,
    points: Array,
    kept: Mask,
    candidates: list[Candidate],
    locally_convex: bool,
    request: Request,
    typical: AffineMap | None = None,
) -> Starts:
    """Each chain that is not `kept` begins where one of the others is."""
    check_gradient(form, typical or map, check_precision(form, typical or map))
    sources = np.where(kept, np.arange(len(kept)), request.rng.choice(np.flatnonzero(kept), len(kept)))
    return Starts(map, Chains.begin(map.enter(points[sources]), request.rng), False, tuple(candidates), locally_convex)


def _modes(form: NormalForm, laplace: AffineMap | None, centre: Array, lagging: Array) -> list[Candidate]:
    """The mode that is known, and any others that searches reach from a few of the points that lag from `centre`."""
    modes = [laplace] if laplace else []
    for point in spread_over(lagging, _SEARCHES):
        mode = proper_mode(form, point, modes)
        if mode and not is_past_precision(form, centre, mode.centre):
            modes.append(mode)
    return [Candidate(mode, _most_log_mass(form, mode)) for mode in modes]


def _run_to(form: NormalForm, mode: AffineMap, points: Array, request: Request) -> tuple[Array, Any, list[Candidate]]:
    """Run chains on short paths until they come to a mode about which V is convex.

    Such paths see less of their surroundings than long ones, so many more chains begin all round the mode.

    Returns
    -------
    ends : (chain, dim) array
        Where each stopped. The first are from the `points`.
    strays : array of int
        The chains that never came, the heaviest first.
    paused : list of Candidate
        Where any chain was among mass, away from the mode.
    """
    noise = request.rng.standard_normal((_AROUND // 2, form.dim))
    around = _shortened(form, mode.centre, mode.leave(_both_ways(noise, _AROUND_RADII)) - mode.centre)
    ends = np.concatenate([points, around])
    chains = Chains.begin(mode.enter(ends), request.rng)
    strays = np.arange(len(ends))
    first = None
    paused: list[Candidate] = []
    for _ in range(_SHORT_WINDOWS):
        visit = _Visit.of(form, mode, _move_apart(form.mapped(mode), chains, _SHORT_MOVES, _SHORT_LEAPS, request))
        first = first or visit
        ends[strays] = visit.points
        is_far = ~_has_come(form, mode, ends)[strays]
        paused += visit.candidates(first, is_far)
        order = np.argsort(-visit.log_masses)
        away = order[is_far[order]]
        strays = strays[away]
        chains = visit.chains.take(away)
        if len(strays) <= _SEARCHES:
            break
    return ends, strays, paused[::-1]


def _settle(form: NormalForm, chains: Chains, request: Request) -> "tuple[AffineMap, list[_Visit]]":
    """Long paths, under a diagonal map that is fitted after each window, until half of the chains have arrived."""
    map = AffineMap(np.zeros(form.dim), Diagonal(np.ones(form.dim)))
    visits: list[_Visit] = []
    for _ in range(_MOST_WINDOWS):
        window = _move_apart(form.mapped(map), chains, _MOVES, _LEAPS, request)
        visits.append(_Visit.of(form, map, window))
        masses = visits[-1].log_masses
        centre, sizes = _rescaling(window, masses >= np.median(masses))
        map = map.before(centre, Diagonal(sizes))
        chains = window.looks[-1].moved_to(map.enter(visits[-1].points))
        gain = np.median(masses) - np.median(visits[-2].log_masses) if len(visits) > 1 else np.inf
        if abs(gain) < 1 + np.sqrt(form.dim) / 2 and abs(np.log(sizes)).max() < np.log(2):
            break
    return map, visits


def scouted(form: NormalForm, starts: Starts, given: Array | None, request: Request) -> tuple[Candidate, ...]:
    """Where a few chains end that begin at the user's points, and at those that the target itself calls far.

    Two more begin at the `starts`, to give the mass that the others are measured against.
    """
    far = form.smooth.far_points(_SCOUTS, request.rng)
    if far is None:
        return ()
    points = starts.map.enter(far if given is None else np.concatenate([far, given]))
    whitened = form.mapped(starts.map)
    points = _shortened(whitened, np.zeros(form.dim), points)
    chains = Chains.begin(np.concatenate([starts.chains.positions[-2:], points]), request.rng)
    for _ in range(_SCOUTING_WINDOWS):
        window = _move_apart(whitened, chains, _SCOUTING_MOVES, _SCOUTING_LEAPS, request)
        chains = window.looks[-1]
        visit = _Visit.of(form, starts.map, window)
        if visit.is_heavy(visit).all():
            break
    return tuple(visit.candidates(visit))


class _Visit(NamedTuple):
    """Chains with step sizes of their own, in the coordinates of `map`, and the rough log mass about each.

    That is the chain's entropy less its mean V. The entropy is that of independent normal coordinates with the same
    mean squared gradients. In `log_masses` none of those counts as wider than `_WIDEST`, so that a chain on a plateau
    cannot outweigh the rest. `hopeful_log_masses` has no such limit, since a plateau may be a very wide component.
    A chain that owes the lowest V to rounding has no mass.
    """

    map: AffineMap
    chains: Chains
    log_masses: Array
    hopeful_log_masses: Array

    @classmethod
    def of(cls, form: NormalForm, map: AffineMap, window: Window) -> "_Visit":
        level = map.matrix.log_determinant() - window.stacked("value").mean(axis=(1, 2))
        for chain in np.argsort(-level):
            if not is_past_precision(form, map.centre, map.leave(window.looks[-1].positions[chain])):
                break
            level[chain] = -np.inf
        estimates = []
        with np.errstate(all="ignore"):
            stiffness = np.mean(window.stacked("gradient") ** 2, axis=1)
            for least in (_WIDEST**-2, 1e-300):
                entropy = 0.5 * np.sum(np.log(2 * np.pi * math.e / stiffness.clip(least)), axis=1)
                estimates.append(np.nan_to_num(entropy + level, nan=-1e300, neginf=-1e300))
        return cls(map, window.looks[-1], *estimates)

    @property
    def margin(self) -> float:
        """How far below the best a log mass is negligible. The second term is the noise of such estimates."""
        return float(NEGLIGIBLE + 2 * np.sqrt(len(self.map.centre)))

    @property
    def points(self) -> Array:
        return self.map.leave(self.chains.positions)

    def is_heavy(self, last: "_Visit") -> Mask:
        return self.log_masses >= last.log_masses.max() - self.margin

    def candidates(self, last: "_Visit", among: Mask | bool = True) -> Iterator[Candidate]:
        """The places that may have mass beside the best of the `last` visit, the heaviest first."""
        may_be_heavy = self.hopeful_log_masses >= last.hopeful_log_masses[last.log_masses.argmax()] - self.margin
        order = np.argsort(-self.log_masses)
        for chain in order[((self.is_heavy(last) | may_be_heavy) & among)[order]]:
            step = np.full(len(self.map.centre), math.exp(self.chains.tally[chain, LOG_STEP]))
            yield Candidate(self.map.before(self.chains.positions[chain], Diagonal(step)))


def _rescaling(window: Window, leaders: Mask) -> tuple[Array, Array]:
    """The centre and the scales, (dim,) each, that the marked chains' own positions and gradients suggest."""
    u = window.stacked("positions")[leaders]
    gradient = window.stacked("gradient")[leaders]
    with np.errstate(all="ignore"):
        sizes = np.sqrt(np.median(u.std(axis=1), axis=0) / np.median(gradient.std(axis=1), axis=0))
    return np.median(u[:, -1], axis=0), np.nan_to_num(sizes, nan=1).clip(1e-4, 1e4)


def _most_log_mass(form: NormalForm, mode: AffineMap) -> float:
    """Laplace's approximation to the log mass about a mode, plus what that can fall short by in a funnel's neck."""
    level = form.evaluate(mode.centre[None])[0][0]
    return float(mode.matrix.log_determinant() + form.dim * np.log(2 * np.pi * math.e) / 2 - level)


def _is_near(mode: AffineMap, points: Array) -> Mask:
    """Within twice the distance that the mode's normal law seldom exceeds."""
    with np.errstate(all="ignore"):
        return np.linalg.norm(mode.enter(points), axis=-1) < 2 * (math.sqrt(len(mode.centre)) + 1)


def _has_come(form: NormalForm, mode: AffineMap, points: Array) -> Mask:
    """Near the mode, and drawn to it. In many dimensions, another mode may lie well within the distance that is near.

    A Newton step under this mode's curvature leads to whichever mode draws the point, give or take V's skew.
    """
    with np.errstate(all="ignore"):
        landings = mode.enter(points) - mode.matrix.adjoint(form.evaluate(points, terms=False)[1])
        misses = np.nan_to_num(np.linalg.norm(landings, axis=1), nan=1e300)
    return _is_near(mode, points) & (misses < _APART + 2 * np.quantile(misses, 0.25))


def proper_mode(form: NormalForm, guess: Array, known: Sequence[AffineMap] = ()) -> AffineMap | None:
    """The Laplace approximation at a mode near `guess`, if there is a new one that floating point can resolve."""

    def is_known(x: Array) -> bool:
        return any(np.linalg.norm(mode.enter(x)) < 1 for mode in known)

    with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        mode = local_mode(form, guess, is_known)
        if is_known(mode):
            return None
        with suppress(ConvergenceError):
            map = geometry.laplace_map(form, mode)
            check_precision(form, map)
            slope = map.matrix.adjoint(form.evaluate(mode[None], terms=False)[1][0])
            return map if slope @ slope < 1 or form.terms else None
    return None


def _scattered(
    form: NormalForm, anchor: Array, laplace: AffineMap | None, count: int, rng: np.random.Generator
) -> Array:
    """Points at many scales about `anchor` and the mode."""
    moves = NEAR * rng.uniform(-1, 1, (count, form.dim))
    noise = rng.standard_normal((count // 8, form.dim))
    moves[count // 2 :][: 2 * len(noise)] = _both_ways(noise, _FAR)
    if laplace is not None:
        moves[-2 * len(noise) :] = laplace.leave(_both_ways(noise, _ABOUT_MODE)) - anchor
    return _shortened(form, anchor, moves)


def _shortened(form: NormalForm, anchor: Array, moves: Array) -> Array:
    """The ends of the `moves` from `anchor`, each halved until a chain could come down from there."""
    moves = np.array(moves)
    highest = form.values(anchor[None])[0] + _HIGHEST
    for attempt in range(60):
        points = form.reflected(anchor + moves)
        with np.errstate(all="ignore"):
            value, gradient = form.evaluate(points)
            bad = ~(np.isfinite(value) & (value <= highest) & (abs(gradient).max(axis=1) < 1e100))
        if not bad.any():
            break
        moves[bad] *= 0.5 if attempt < 58 else 0
    return points


def _both_ways(noise: Array, radii: tuple[int, ...]) -> Array:
    scaled = noise * np.resize(radii[::-1], (len(noise), 1))
    return np.concatenate([scaled, -scaled])


def _move_apart(form: NormalForm, chains: Chains, moves: int, leaps: int, request: Request) -> Window:
    """Each chain adapts a step size of its own, since a funnel's neck and its mouth share none."""
    kernel = HamiltonianTransition(Hamiltonian(1.0, leaps=leaps), form, UNTUNED).kernel()
    tally = chains.tally.copy()
    looks = []
    if chains.step == 0:
        steepness = np.sqrt(np.mean(form.evaluate(chains.positions)[1].clip(-1e150, 1e150) ** 2, axis=1))
        tally[:, LOG_STEP] = -np.log(2 + steepness)
    else:  # a step that has collapsed, or that suited another map, gets a new chance
        tally[:, LOG_STEP] = np.maximum(tally[:, LOG_STEP], -3)
    for _ in range(moves):
        chains = request.advance(kernel, replace(chains, tally=tally), 1)
        tally = np.array(chains.tally)
        tally[:, LOG_STEP] += 2 * (tally[:, LATEST] - _ACCEPTANCE)
        looks.append(replace(chains, tally=tally))
    return Window(looks)
