"""Weigh the regions of a target that is not log-concave, so that every region with mass has a chain and no other has.

Chains that agree show only that they are in one region. A region that they have left, or never found, is explored by
chains of its own. If it has mass, some of the kept chains begin there. They must then come to agree with the others,
and a run that is long enough for that is long enough to return there as often as it should.
"""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._inference.warmup.exploration import WARMUP_CHAINS, Candidate, Exploration, Starts
from fastprox._inference.warmup.request import Request
from fastprox._numerics.coordinates import AffineMap
from fastprox._numerics.operators import Diagonal
from fastprox._validation.checks import Array, Mask
from fastprox.errors import ConvergenceError
from fastprox.targets.form import NormalForm

NEGLIGIBLE = 7  # a log ratio of masses; 0.1% is four draws of a default fit
_WINDOWS, _LEAST_WINDOW = (8, 16, 32, 64, 128), 32  # moves; three windows give a normal region's log mass to about 1
_WEIGHING_CHAINS, _MOST_WEIGHED = 16, 6  # each weighing costs about a sixth of a warm-up
_PROPOSALS = 256  # for importance sampling: the cost of two or three moves
_EXCESS = 2.0  # in log density over nine tenths of a region's own points, from which a point is not of that region
_NARROWER = 0.1  # than the map of split chains, which spans all their regions
_MISSED = 0.2  # of a region's points; a region that the chains are in leaves under a tenth of its own unexplained
_FEWEST_CHAINS = 2  # in a region; one alone moves R-hat too little


class Explored(NamedTuple):
    exploration: Exploration
    required: tuple[int, ...]  # as for `Warm`


class _Region:
    """The normal law that an exploration has fitted, and how the target's density compares with that law's."""

    def __init__(self, exploration: Exploration) -> None:
        self.exploration, self.form, self.map = exploration, exploration.form, exploration.map
        self.points = exploration.last_map.leave(exploration.last_window.rows("positions"))
        self.weights = self._log_weights(self.points, exploration.last_window.rows("value")[:, 0])
        self.ceiling = np.quantile(self.weights, 0.9) + _EXCESS

    def _log_weights(self, points: Array, values: Array) -> Array:
        """The log of the ratio of the two densities. Were the region normal, it would be its log mass everywhere."""
        constant = self.map.matrix.log_determinant() + self.form.dim * math.log(2 * math.pi) / 2
        with np.errstate(all="ignore"):
            return np.nan_to_num(constant + np.sum(self.map.enter(points) ** 2, axis=1) / 2 - values, nan=-np.inf)

    def explains(self, points: Array, values: Array) -> Mask:
        """Where the target is no denser than this region accounts for."""
        return self._log_weights(points, values) <= self.ceiling

    def weigh(self, others: "list[_Region]", rng: np.random.Generator) -> "_Weight":
        """The mass here that the `others` do not explain."""
        points = self.map.leave(rng.standard_normal((_PROPOSALS, self.form.dim)))
        values = _values(self.form, points)
        weights = np.where(_is_new(others, points, values), self._log_weights(points, values), -np.inf)
        sampled = np.logaddexp.reduce(weights) - math.log(_PROPOSALS)
        own = _is_new(others, self.points, self.exploration.last_window.rows("value")[:, 0])
        has_stayed = own[-len(self.exploration.chains) :].mean() > 0.5
        fitted = np.median(self.weights[own]) if has_stayed else -np.inf
        drawn = points[np.argsort(-weights - rng.gumbel(size=_PROPOSALS))[: np.isfinite(weights).sum()]]
        return _Weight(self, np.array([sampled, fitted]), self.points[own][::-1] if has_stayed else drawn, has_stayed)


class _Weight(NamedTuple):
    """`points` are typical of the mass that was weighed.

    Of the two `log_masses`, importance sampling's errs low in many dimensions, but holds wherever the chains have
    gone. The other takes the region to be normal, and needs chains that have stayed in it. Like is compared with like.
    """

    region: _Region
    log_masses: Array
    points: Array
    has_stayed: bool

    def log_ratio(self, other: "_Weight") -> float:
        both = np.isfinite(self.log_masses) & np.isfinite(other.log_masses)
        return float(np.max(self.log_masses[both] - other.log_masses[both], initial=-np.inf))


def explore_regions(form: NormalForm, starts: Starts, moves: int | None, request: Request) -> Explored:
    """Tune on the heaviest region, and end with chains in each region that has mass."""
    exploration = Exploration(form, starts, request.runner).run(moves)
    candidates, is_split = list(starts.candidates), exploration.is_split
    if not exploration.window_length or not (candidates or is_split):
        return Explored(exploration, _sides(exploration))
    if is_split:
        points = exploration.map.leave(exploration.chains.positions)
        narrow = exploration.map.matrix.after(Diagonal(np.full(form.dim, _NARROWER)))
        candidates, first = [*(Candidate(AffineMap(point, narrow)) for point in points), *candidates], []
    else:
        main = _Region(exploration)
        points = np.array([candidate.map.centre for candidate in candidates])
        if main.explains(points, _values(form, points)).all():
            return Explored(exploration, _sides(exploration))
        first = [main.weigh([], request.rng)]
    weights, unweighed = _weigh_all(form, first, candidates, starts.convex, request)
    if not weights:
        return Explored(exploration, _sides(exploration))
    heaviest = max(weights, key=lambda weight: weight.log_masses[0])
    if is_split or weights[0].log_ratio(heaviest) < -NEGLIGIBLE:
        map, spent = heaviest.region.map, exploration.chains
        chains = spent.moved_to(map.enter(np.resize(heaviest.points, spent.positions.shape)))
        exploration = Exploration(form, Starts(map, chains, starts.convex), request.runner).run(moves)
    main = _Region(exploration)
    shares = np.exp([min(weight.log_ratio(heaviest), 0) for weight in weights])
    placed = []
    for weight, share in zip(weights, shares, strict=True):
        if share < math.exp(-NEGLIGIBLE) or weight.region.exploration is exploration:
            continue
        points = weight.points[:WARMUP_CHAINS]
        is_missed = ~main.explains(points, _values(form, points))
        if is_missed.mean() > _MISSED:
            count = max(_FEWEST_CHAINS, round(WARMUP_CHAINS * share / shares.sum()))
            placed.append(np.resize(points[is_missed], (count, form.dim)))
    return _with_chains_at(exploration, [*placed, *(point[None] for point in unweighed)])


def _weigh_all(
    form: NormalForm,
    weights: list[_Weight],
    candidates: list[Candidate],
    convex: bool,
    request: Request,
) -> tuple[list[_Weight], Array]:
    """Add the region of each candidate that no earlier region explains. Also returns those that were left unweighed."""
    points = np.array([candidate.map.centre for candidate in candidates])
    values, most = _values(form, points), np.array([candidate.most_log_mass for candidate in candidates])
    pending, failed = np.ones(len(points), bool), np.zeros(len(points), bool)
    for attempt in range(_MOST_WEIGHED + 1):
        regions = [weight.region for weight in weights]
        pending &= _is_new(regions, points, values)
        pending &= most > max((weight.log_masses[1] for weight in weights), default=-np.inf) - NEGLIGIBLE
        if not pending.any() or attempt == _MOST_WEIGHED:
            break
        at = int(pending.argmax())
        pending[at], failed[at] = False, True
        with suppress(ConvergenceError):
            weight, is_sure = _weigh_about(form, candidates[at].map, weights, convex, request)
            weights, failed[at] = [*weights, weight], not is_sure
    return weights, points[pending | failed][:_FEWEST_CHAINS]


def _weigh_about(
    form: NormalForm, map: AffineMap, known: list[_Weight], convex: bool, request: Request
) -> tuple[_Weight, bool]:
    """Explore from the map's centre, until the chains settle or leave for the `known` regions.

    Chains that do neither have not filled their region, so it may be heavier than it seems. The weight is then not
    sure, unless it is already plain that the region has mass.
    """
    chains = Chains.begin(np.zeros((_WEIGHING_CHAINS, form.dim)), request.rng)
    exploration = Exploration(form, Starts(map, chains, convex), request.runner)
    regions, weights = [weight.region for weight in known], []
    for length in _WINDOWS:
        is_settled = exploration.run_window(length)
        weights.append(_Region(exploration).weigh(regions, request.rng))
        if not weights[-1].has_stayed:
            # Chains that are leaving fit a poor normal law, so an earlier window may have seen more of the mass.
            most = max(weights, key=lambda weight: weight.log_masses[0])
            return most._replace(log_masses=np.array([most.log_masses[0], -np.inf]), has_stayed=False), True
        has_mass = all(weights[-1].log_ratio(other) > -NEGLIGIBLE for other in known)
        if length >= _LEAST_WINDOW and (is_settled or has_mass):
            return weights[-1], True
    return weights[-1], False


def _with_chains_at(exploration: Exploration, groups: list[Array]) -> Explored:
    """Move the last chains to these points, and at most half of them."""
    count, total = len(exploration.chains), sum(map(len, groups))
    groups = [group[: max(1, len(group) * (count // 2) // max(total, count // 2))] for group in groups]
    if not groups:
        return Explored(exploration, _sides(exploration))
    points = np.concatenate(groups)
    positions = np.array(exploration.chains.positions)
    positions[-len(points) :] = exploration.map.enter(points)
    exploration.chains = exploration.chains.moved_to(positions)
    firsts = count - len(points) + np.cumsum([0, *map(len, groups[:-1])])
    return Explored(exploration, (0, *firsts.tolist()))


def _sides(exploration: Exploration) -> tuple[int, ...]:
    is_unsettled = exploration.window_length and not exploration.is_settled
    return exploration.last_window.agreement.furthest_apart if is_unsettled else ()


def _is_new(regions: list[_Region], points: Array, values: Array) -> Mask:
    return ~np.any([np.zeros(len(points), bool), *(region.explains(points, values) for region in regions)], axis=0)


def _values(form: NormalForm, points: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.nan_to_num(form.evaluate(points)[0], nan=np.inf, posinf=np.inf)
