"""Weigh the regions of a target that is not log-concave, so that every region with mass has a chain and no other has.

Chains that agree show only that they are in one region. A region that they have left, or never found, is explored by
chains of its own. If it has mass, some of the kept chains begin there. They must then come to agree with the others,
and a run that is long enough for that is long enough to return there as often as it should.

A place that could not be weighed may have no mass at all, so a kept chain that began there would bias the draws by any
amount. A chain is sent from it before the draws begin, and the time that it takes to come back sets their least length.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._form.form import NormalForm
from fastprox._inference.warmup.agreement import share_between_chains
from fastprox._inference.warmup.exploration import SPLIT, WARMUP_CHAINS, Candidate, Exploration, Starts
from fastprox._inference.warmup.request import Request
from fastprox._numerics.coordinates import AffineMap
from fastprox._numerics.operators import Diagonal
from fastprox._prepare.convexity import is_locally_convex
from fastprox._validation.checks import Array, Mask
from fastprox.errors import ConvergenceError

NEGLIGIBLE = 7  # the log ratio of masses beyond which a region is dropped; 0.1% is four draws of a default fit
_WINDOWS = (8, 16, 32, 64, 128)  # a candidate is explored in windows of these many moves
_LEAST_WINDOW = 32  # the windows up to this one give a normal region's log mass to about 1
_WEIGHING_CHAINS = 16  # so each weighing costs about a sixth of a warm-up
_MOST_WEIGHED = 6  # candidates, which together cost at most another warm-up
_PROPOSALS = 256  # for importance sampling, which then costs as much as two or three moves
_EXCESS = 2.0  # a point belongs to another region if its log weight is this far above nine tenths of the chains'
_NARROWER = 0.1  # the map of split chains spans all their regions, so each is explored from one this much narrower
_MISSED = 0.2  # the chains miss a region if this share of its points is unexplained; of their own, under a tenth is
_FEWEST_CHAINS = 2  # that are put in a region, since one alone moves R-hat too little
_STRIDE = 4  # moves between looks at a chain on its way back
_LONGEST_RETURN = 1024  # moves that such a chain is given, as many as the longest window of warm-up has
_STAYS = 10  # 32 chains that are this many times as long as a stay in a place with 1% of the mass enter it thrice
_ENTRIES = 25  # into a weighed region, which leaves several even if the stays there are timed at a third of their mean
_TIMED = 8  # stays from which a region's mean stay is found, to about a third


class Explored(NamedTuple):
    exploration: Exploration
    required: tuple[int, ...]  # as for `TunedChains`
    is_one_region: bool
    least_steps: int = 0  # as for `TunedChains`


class _Region:
    """The normal law that an exploration has fitted, and how the target's density compares with that law's."""

    def __init__(self, exploration: Exploration) -> None:
        self.exploration = exploration
        self.form = exploration.form
        self.map = exploration.map
        self.points = exploration.last_map.leave(exploration.last_window.rows("positions"))
        self.values = exploration.last_window.rows("value")[:, 0]
        self.log_weights = self._log_weights(self.points, self.values)
        self.ceiling = np.quantile(self.log_weights, 0.9) + _EXCESS

    def _log_weights(self, points: Array, values: Array) -> Array:
        """The log of the ratio of the two densities. Were the region normal, it would be its log mass everywhere."""
        constant = self.map.matrix.log_determinant() + self.form.dim * math.log(2 * math.pi) / 2
        with np.errstate(all="ignore"):
            return np.nan_to_num(constant + np.sum(self.map.enter(points) ** 2, axis=1) / 2 - values, nan=-np.inf)

    def is_one_region(self, others: "list[_Region]") -> bool:
        """Whether the chains that the `others` do not explain are at one level of V, so that one law can fit them."""
        chains = len(self.exploration.chains)
        stayed = _is_new(others, self.points[-chains:], self.values[-chains:])
        return share_between_chains(self.values.reshape(-1, chains).T[stayed]) < SPLIT

    def explains(self, points: Array, values: Array) -> Mask:
        """Where the target, whose V has these `values`, is no denser than this region accounts for."""
        return self._log_weights(points, values) <= self.ceiling

    def mass(self, others: "list[_Region]", rng: np.random.Generator) -> "_Mass":
        """The mass here that the `others` do not explain."""
        proposals = self.map.leave(rng.standard_normal((_PROPOSALS, self.form.dim)))
        values = self.form.values(proposals)
        log_weights = np.where(_is_new(others, proposals, values), self._log_weights(proposals, values), -np.inf)
        sampled = np.logaddexp.reduce(log_weights) - math.log(_PROPOSALS)
        order = np.argsort(-log_weights - rng.gumbel(size=_PROPOSALS))  # a draw by weight, without replacement
        is_own = _is_new(others, self.points, self.values)
        if is_own[-len(self.exploration.chains) :].mean() > 0.5:
            return _Mass(self, self.points[is_own][::-1], sampled, np.median(self.log_weights[is_own]))
        return _Mass(self, proposals[order[: np.isfinite(log_weights).sum()]], sampled)


class _Mass(NamedTuple):
    """Two estimates of a region's log mass, and `points` that are typical of that mass.

    `sampled` is by importance sampling, which errs low in many dimensions, but holds wherever the chains have gone.
    `fitted` takes the region to be normal, and needs chains that have stayed in it.
    """

    region: _Region
    points: Array
    sampled: float
    fitted: float = -math.inf

    def log_ratio(self, other: "_Mass") -> float:
        """The larger that the two estimates give, each compared with its like."""
        pairs = (self.sampled, other.sampled), (self.fitted, other.fitted)
        return max((ours - theirs for ours, theirs in pairs if math.isfinite(ours + theirs)), default=-math.inf)


def explore_regions(form: NormalForm, starts: Starts, moves: int | None, request: Request) -> Explored:
    """Tune on the heaviest region, and end with chains in each region that has mass.

    The quicker moves for a V that is locally convex are kept only if the tuned chains bear that out, in one region.
    """
    explored = _explore(form, starts, moves, request)
    exploration = explored.exploration
    if not exploration.tuning.locally_convex:
        return explored
    if explored.is_one_region and exploration.is_settled and is_locally_convex(form, exploration.map):
        return explored
    return _explore(form, starts._replace(locally_convex=False), moves, request)


def _explore(form: NormalForm, starts: Starts, moves: int | None, request: Request) -> Explored:
    exploration = Exploration(form, starts, request).run(moves)
    candidates = list(starts.candidates)
    if not exploration.window_length:  # the user's warm-up is too short to weigh anything against
        return _with_chains_at(exploration, [each.map.centre[None] for each in candidates[: WARMUP_CHAINS // 2]])
    is_split = exploration.is_split
    if not (candidates or is_split):
        return _with_chains_at(exploration)
    if not (is_split or exploration.is_settled):
        is_split = not _Region(exploration).is_one_region([])
    if is_split:
        narrow = exploration.map.matrix.after(Diagonal(np.full(form.dim, _NARROWER)))
        places = exploration.map.leave(exploration.chains.positions)
        candidates = [Candidate(AffineMap(place, narrow)) for place in places] + candidates
        known = []
    else:
        tuned = _Region(exploration)
        if not _is_missed(tuned, _centres(candidates)).any():
            return _with_chains_at(exploration)
        known = [tuned.mass([], request.rng)]

    masses, unweighed = _weigh_all(form, known, candidates, starts.convex, request)
    if not masses:
        return _with_chains_at(exploration)
    heaviest = max(masses, key=lambda mass: mass.sampled)
    if is_split or masses[0].log_ratio(heaviest) < -NEGLIGIBLE:
        points = np.resize(heaviest.points, exploration.chains.positions.shape)
        chains = exploration.chains.moved_to(heaviest.region.map.enter(points))
        exploration = Exploration(form, Starts(heaviest.region.map, chains, starts.convex), request).run(moves)
    separate, tails = _missed_points(exploration, masses, heaviest)
    stranded, stays = _sent_back(exploration, unweighed, request)
    least = [_STAYS * stays[stays < _LONGEST_RETURN].max(initial=0)]
    if request.count < WARMUP_CHAINS:
        least += [_steps_to_enter(exploration, group, request) for group in (*separate, *tails)]
    return _with_chains_at(exploration, [*separate, *stranded[:, None]], tails)._replace(least_steps=int(max(least)))


def _steps_to_enter(exploration: Exploration, group: Array, request: Request) -> float:
    """How long a few chains take to enter a region often, which has as large a share as its `group` of warm-up's.

    At most one of them begins there. If that happens to leave soon, nothing in the draws shows how slow the way is.
    """
    stranded, stays = _sent_back(exploration, np.resize(group, (_TIMED, group.shape[1])), request)
    stay = np.sum(stays - _STRIDE / 2) / max(_TIMED - len(stranded), 1)
    return _ENTRIES * stay * WARMUP_CHAINS / (len(group) * request.count)


def _sent_back(exploration: Exploration, points: Array, request: Request) -> tuple[Array, Array]:
    """Run a chain from each point until the tuned region explains it, within a standard deviation on that side.

    The pass between two modes is explained too, but half of the chains that reach it turn back.

    Returns where those are that never came back, and how many moves each made.
    """
    stays = np.zeros(len(points))
    if not len(points):
        return points, stays
    tuned = _Region(exploration)
    kernel = exploration.kernel()
    chains = Chains.begin(tuned.map.enter(points), request.rng)
    away = np.arange(len(points))
    sides = chains.positions / np.linalg.norm(chains.positions, axis=1, keepdims=True).clip(1e-300)
    while len(away) and chains.step < _LONGEST_RETURN:
        chains = request.advance(kernel, chains, _STRIDE)
        stays[away] = chains.step
        points = tuned.map.leave(chains.positions)
        is_away = ~tuned.explains(points, tuned.form.values(points))
        is_away |= np.sum(chains.positions * sides[away], axis=1) > 1
        points = points[is_away]
        away = away[is_away]
        chains = chains.take(np.flatnonzero(is_away))
    return points, stays


def _weigh_all(
    form: NormalForm, known: list[_Mass], candidates: list[Candidate], convex: bool, request: Request
) -> tuple[list[_Mass], Array]:
    """Add the region of each candidate that no earlier region explains. Also returns a few that were left in doubt."""
    masses = list(known)
    points = _centres(candidates)
    values = form.values(points)
    most = np.array([candidate.most_log_mass for candidate in candidates])
    pending = np.ones(len(points), bool)
    doubtful = np.zeros(len(points), bool)
    for attempt in range(_MOST_WEIGHED + 1):
        pending &= _is_new([mass.region for mass in masses], points, values)
        pending &= most > max((mass.sampled for mass in masses), default=-np.inf) - NEGLIGIBLE
        if not pending.any() or attempt == _MOST_WEIGHED:
            break
        at = int(pending.argmax())
        pending[at] = False
        doubtful[at] = True
        with suppress(ConvergenceError):
            if mass := _weigh_about(form, candidates[at].map, masses, convex, request):
                masses.append(mass)
                doubtful[at] = False
    return masses, points[pending | doubtful][:_MOST_WEIGHED]


def _weigh_about(form: NormalForm, map: AffineMap, known: list[_Mass], convex: bool, request: Request) -> _Mass | None:
    """Explore from the map's centre, until the chains settle or leave for the `known` regions.

    Chains that do neither have not filled their region, so it may be heavier than it seems. The result is then None,
    unless it is already plain that the region matters.
    """
    chains = Chains.begin(np.zeros((_WEIGHING_CHAINS, form.dim)), request.rng)
    exploration = Exploration(form, Starts(map, chains, convex), request)
    others = [mass.region for mass in known]
    estimates = []
    for length in _WINDOWS:
        is_settled = exploration.run_window(length)
        latest = _Region(exploration).mass(others, request.rng)
        estimates.append(latest)
        if latest.fitted == -math.inf:
            # Chains that are leaving fit a poor normal law, so an earlier window may have seen more of the mass.
            return max(estimates, key=lambda mass: mass.sampled)._replace(fitted=-math.inf)
        matters = all(latest.log_ratio(other) > -NEGLIGIBLE for other in known)
        if length >= _LEAST_WINDOW and (is_settled or (matters and latest.region.is_one_region(others))):
            return latest
    return None


def _missed_points(exploration: Exploration, masses: list[_Mass], heaviest: _Mass) -> tuple[list[Array], list[Array]]:
    """For each region with mass that the tuned chains are not in, as many points as its share of the chains.

    First are those of separate regions, and then those of tails, which have a higher V and which chains soon leave.
    """
    shares = np.exp([min(mass.log_ratio(heaviest), 0) for mass in masses])
    tuned = _Region(exploration)
    separate: list[Array] = []
    tails: list[Array] = []
    for mass, share in zip(masses, shares, strict=True):
        if share < math.exp(-NEGLIGIBLE) or mass.region.exploration is exploration:
            continue
        points = mass.points[:WARMUP_CHAINS]
        values = tuned.form.values(points)
        is_missed = ~tuned.explains(points, values)
        if is_missed.mean() > _MISSED:
            count = max(_FEWEST_CHAINS, round(WARMUP_CHAINS * share / shares.sum()))
            is_sparser = np.median(values) > np.median(tuned.values)
            groups = tails if mass.fitted == -math.inf and is_sparser else separate
            groups.append(np.resize(points[is_missed], (count, points.shape[1])))
    return separate, tails


def _with_chains_at(exploration: Exploration, separate: Sequence[Array] = (), tails: Sequence[Array] = ()) -> Explored:
    """Move the last chains, and at most half of them, to these groups. One of each `separate` group is required."""
    is_unsettled = exploration.window_length and not exploration.is_settled
    required = exploration.last_window.agreement.furthest_apart if is_unsettled else ()
    if groups := [*separate, *tails]:
        count = len(exploration.chains)
        share = min(1, count // 2 / sum(map(len, groups)))
        groups = [group[: max(1, int(share * len(group)))] for group in groups]
        points = np.concatenate(groups)
        positions = np.array(exploration.chains.positions)
        positions[-len(points) :] = exploration.map.enter(points)
        exploration.chains = exploration.chains.moved_to(positions)
        firsts = count - len(points) + np.cumsum([0, *map(len, groups)])
        required = (0, *firsts[: len(separate)].tolist()) if separate else required
    return Explored(exploration, required, not groups)


def _is_missed(region: _Region, points: Array) -> Mask:
    return ~region.explains(points, region.form.values(points))


def _is_new(regions: list[_Region], points: Array, values: Array) -> Mask:
    return ~np.any([np.zeros(len(points), bool), *(region.explains(points, values) for region in regions)], axis=0)


def _centres(candidates: list[Candidate]) -> Array:
    return np.array([candidate.map.centre for candidate in candidates])
