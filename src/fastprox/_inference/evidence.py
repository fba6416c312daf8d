"""Evidence against a fit that its draws do not hold, from a second look at the user's own potential."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fastprox._engine.chains import DIVERGENCES, LOST
from fastprox._form.form import NormalForm
from fastprox._inference.frame import Frame
from fastprox._inference.warmup.causes import divergences_by_point
from fastprox._native.threads import serial_blas
from fastprox._numerics.coordinates import AffineMap
from fastprox._numerics.operators import Diagonal
from fastprox._prepare.convexity import is_refuted_at
from fastprox._prepare.precision import COARSEST_ROUNDING, check_precision
from fastprox._state.run_state import RunState
from fastprox._state.stats import Stats
from fastprox._validation.checks import Array, Mask
from fastprox.errors import ConvergenceError
from fastprox.targets._callbacks import is_bad_point

_POINTS = 32  # that stand for a set, such as the origins of divergences or a tail; they fill the lanes of one call
_REACH = (0, 0.3, 1)  # a path may have met the trouble this many standard deviations from such a point
_PROBES = 1024  # points that look for an edge of V's domain; the furthest are about four standard deviations out
_WIDER = 1.3  # The probes are spread wider than the chains, which a cut has made too narrow.
_EDGES = 8  # probes past an edge that are followed back to it
_HALVINGS = 20  # Each of two rounds of bisection leaves a millionth of the distance to the edge.
_RARE = 5  # Where V is this far above the highest chain's, the density is under 1% of any that the chains are at.
_BARRIER = 0.5  # V rises by less than this in the second round at a cut, and by 14 k at a barrier -k log(distance).
_WIDTHS = 3.0 ** np.arange(6)  # importance sampling proposes from normal laws with these whitened sds
_PER_WIDTH = 256  # points from each of those laws
_MOST_DIMENSIONS = 8  # In more, chains seldom leave a wide component that warm-up has put them in, so R-hat sees it.
_TAILS = (0.03, 0.01, 0.003)  # masses beyond a level of V, in which the draws are counted
_LEAST_FILLED = 0.75  # the share of the draws due in a tail that must be there
_FEWEST_DUE = 8  # A tail in which fewer draws are due shows nothing by being empty.
_CHANCE = 6  # a run of fixed length may fall short of that share by this many standard errors
_LIGHT_POWER = 4  # chains explore the tail of a t law with this many degrees of freedom as well as any


def is_refuted_by(frame: Frame, state: RunState) -> bool:
    """Whether a user's V is found not convex among the chains, or where their divergences began.

    This is a run's last test of convexity. With a given tuning and no warm-up, it is the only one.
    """
    form = frame.form
    points = state.chains.positions
    if not form.smooth.is_callback:
        return False
    map = AffineMap(points.mean(axis=0), Diagonal(points.std(axis=0) + 1e-300))
    with serial_blas():
        if is_refuted_at(form, points, map, COARSEST_ROUNDING):
            return True
        draws, counts = divergences_by_point(state)
        if not counts.any():
            return False
        rng = np.random.default_rng(0)
        rounding = COARSEST_ROUNDING
        origins = frame.enter(rng.choice(draws[counts > 0], _POINTS))
        with suppress(ConvergenceError):
            rounding = check_precision(form, map)
        moves = map.matrix.apply(rng.standard_normal(origins.shape))
        return any(is_refuted_at(form, form.reflected(origins + reach * moves), map, rounding) for reach in _REACH)


class Tail(NamedTuple):
    """The outermost `mass` of the law is where V is at least `level`. Less its error, that mass is `least_mass`."""

    mass: float
    level: float
    least_mass: float


def wide_tails(form: NormalForm) -> list[Tail]:
    """The tails that importance sampling finds and that chains should fill, for a user's V in few dimensions."""
    dim = form.dim
    if not form.smooth.is_callback or dim > _MOST_DIMENSIONS:
        return []
    noise = np.random.default_rng(0).standard_normal((len(_WIDTHS), _PER_WIDTH, dim))
    points = (_WIDTHS[:, None, None] * noise).reshape(-1, dim)
    squares = np.sum(points**2, axis=1, keepdims=True)
    proposed = np.logaddexp.reduce(-squares / (2 * _WIDTHS**2) - dim * np.log(_WIDTHS), axis=1)
    tails = []
    with serial_blas(), np.errstate(all="ignore"):
        values = form.values(points)
        weights = np.exp(-values - proposed - np.max(-values - proposed))
        weights /= weights.sum()
        order = np.argsort(-values)
        for mass in _TAILS:
            tail = order[: np.searchsorted(np.cumsum(weights[order]), mass)]
            error = np.sqrt(np.sum(weights[tail] ** 2) + mass**2 * np.sum(weights**2))
            least_mass = weights[tail].sum() - 2 * error
            if least_mass > 0 and not _is_power_law(form, points[tail[-_POINTS:]]):
                tails.append(Tail(mass, values[tail[-1]], least_mass))
    return tails


def missing_tail(tails: list[Tail], values: Array, is_fixed_length: bool) -> str | None:
    """Why the draws cannot be trusted yet, if too few of their `values` of V are in one of these tails.

    Chains enter a small, wide component seldom, and a run that happens not to looks the healthier for it.
    """
    for tail in tails:
        due = values.size * tail.least_mass
        least = _LEAST_FILLED * due - (_CHANCE * np.sqrt(due) if is_fixed_length else 0)
        if least > _FEWEST_DUE and np.sum(values >= tail.level) < least:
            return f"the chains have too seldom been in the outermost {tail.mass:.1%} of the law, which is very wide"
    return None


def _is_power_law(form: NormalForm, points: Array) -> bool:
    """Whether V grows only like a logarithm beyond the points. Chains cannot fill such a tail, so ranks judge it."""
    rise = form.evaluate(10 * points)[0] - form.evaluate(points)[0]
    return bool(np.median(rise) < (form.dim + _LIGHT_POWER) * np.log(10))


def cut_beside(frame: Frame, state: RunState) -> str | None:
    """Why the draws cannot be trusted, if the potential ends beside them in a way that states no support.

    NaN may be a slip, which cuts off part of the law. An infinite V is a wall, unless V is not convex: a path that
    crosses it then diverges, and cannot be told from one that has met a funnel.
    """
    form = frame.form
    chains = state.chains
    counts_walls = state.log_concave is False and bool(chains.tally[:, [LOST, DIVERGENCES]].any(axis=0).all())
    if not form.smooth.is_callback or not (counts_walls or Stats.of(chains).invalid):
        return None
    with serial_blas(), np.errstate(all="ignore"):
        edge = _edge(form, chains.positions, counts_walls)
        if edge is None:
            return None
        is_wall = np.isinf(form.evaluate(edge[None])[0][0])
        place = _place(frame, state, edge, counts_walls)
    found = "potential is infinite" if is_wall else "potential or its gradient is NaN"
    effect = "paths diverge there" if is_wall else "part of the law may be cut off"
    cure = form.smooth.cures.support + ("" if state.log_concave is False else ", or return +inf outside it")
    return f"the {found} beside the draws{place}, so {effect}. {cure}"


def _place(frame: Frame, state: RunState, edge: Array, counts_walls: bool) -> str:
    """A clause that names the coordinate whose return to the chains' mean takes `edge` back inside, if one does."""
    reported = frame.leave(state.chains)
    point = frame.leave(state.chains.take(slice(1)).moved_to(edge[None]))[0]
    mean = reported.mean(axis=0)
    suspects = np.argsort(-np.nan_to_num(abs(point - mean) / reported.std(axis=0)))[:_POINTS]
    trials = np.tile(point, (len(suspects), 1))
    trials[np.arange(len(suspects)), suspects] = mean[suspects]
    culprits = suspects[~_is_past(frame.form, frame.enter(trials), counts_walls)]
    return f", as where {state.names[culprits[0]]!r} is {point[culprits[0]]:.3g}" if len(culprits) else ""


def _edge(form: NormalForm, chains: Array, counts_walls: bool) -> Array | None:
    """A point just past where V ends, if the density is still substantial there.

    Overflow lies far beyond the mass. A barrier such as -log(x) has taken the density to zero before it turns NaN.
    """
    rng = np.random.default_rng(0)
    mean = chains.mean(axis=0)
    spread = chains.std(axis=0) if len(chains) >= _EDGES else np.ones(form.dim)
    inside = chains[rng.integers(len(chains), size=_PROBES)]
    outside = form.reflected(mean + _WIDER * (inside - mean + spread * rng.standard_normal(inside.shape)) / np.sqrt(2))
    found = np.flatnonzero(_is_past(form, outside, counts_walls))[:_EDGES]
    if not len(found):
        return None
    inside = inside[found]
    outside = outside[found]
    levels = []
    for _ in range(2):
        for _ in range(_HALVINGS):
            middle = (inside + outside) / 2
            is_past = _is_past(form, middle, counts_walls)[:, None]
            inside = np.where(is_past, inside, middle)
            outside = np.where(is_past, middle, outside)
        levels.append(form.evaluate(inside)[0])
    is_cut = (levels[1] < form.evaluate(chains)[0].max() + _RARE) & (levels[1] - levels[0] < _BARRIER)
    return outside[is_cut.argmax()] if is_cut.any() else None


def _is_past(form: NormalForm, points: Array, counts_walls: bool) -> Mask:
    """An infinite V and a compiled log density's bad point state the support, so their gradients do not matter."""
    value, gradient = form.evaluate(points)
    is_undefined = np.where(np.isfinite(value), np.isnan(gradient).any(axis=1), np.isnan(value) & ~is_bad_point(value))
    return is_undefined | (counts_walls & np.isinf(value) & (not form.constraints))
