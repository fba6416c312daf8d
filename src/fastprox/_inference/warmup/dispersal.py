"""Starts for a potential that is not convex, whose mode may be missing, misleading or one of several."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fastprox._engine.chains import LATEST, LOG_STEP, Chains
from fastprox._engine.engine import Engine
from fastprox._geometry.coordinates import AffineMap
from fastprox._geometry.operators import Diagonal
from fastprox._geometry.tuning import Tuning
from fastprox._inference.runner import Runner
from fastprox._inference.warmup.exploration import WARMUP_CHAINS, Exploration, Starts
from fastprox._inference.warmup.gradient_check import check_gradient
from fastprox._inference.warmup.window import Window
from fastprox._native.readout import Readout
from fastprox._validation.checks import Array, Mask
from fastprox.errors import ConvergenceError
from fastprox.samplers.hamiltonian import Hamiltonian, HamiltonianTransition
from fastprox.targets.form import NormalForm
from fastprox.targets.mode.precision import check_precision
from fastprox.targets.mode.search import first_point, local_mode

NEAR = 2.0  # half the starts are uniform within this of the origin, as Stan's are
_FAR = (5, 10, 20)  # and some normal with these sds, so that a narrow mode at the origin cannot capture them all
_ABOUT_MODE = (1, 10, 30, 100)  # the rest, in the standard deviations of any mode that was found
_MOVES, _LEAPS, _MOST_WINDOWS = 24, 16, 12  # centred models in raw units arrive within half as many windows
_ACCEPTANCE = 0.75
_NEGLIGIBLE = 7  # a log ratio of masses; 0.1% is four draws of a default fit
_WEIGHING_MOVES = 72  # three windows, which whiten a mode well enough to give its log mass to about 1
_SEARCHES = 4  # for a mode near a lagging chain; each may take as long as the rest of this phase


def dispersed_starts(
    form: NormalForm, given: Array | None, laplace: AffineMap | None, rng: np.random.Generator, runner: Runner
) -> Starts:
    """A diagonal preconditioner, and chains in its coordinates that have run into every region that has mass.

    The first chains are from the `given` points, and are never replaced. `laplace` whitens a mode, if one was found.
    """
    given = np.empty((0, form.dim)) if given is None else given
    anchor = first_point(form, given[0] if len(given) else None).x
    own = _scattered(form, anchor, laplace, max(WARMUP_CHAINS - len(given), WARMUP_CHAINS // 2), rng)
    points = np.concatenate([given, own])
    map = AffineMap(np.zeros(form.dim), Diagonal(np.ones(form.dim)))
    chains, level = Chains.begin(points, rng), np.inf
    for _ in range(_MOST_WINDOWS):
        window = _move_apart(form.mapped(map), chains, runner)
        u, gradient, value = (window.stacked(name) for name in ("positions", "gradient", "value"))
        masses = _log_masses(value, gradient) + np.log(map.widths).sum()
        leaders = masses >= np.median(masses)
        with np.errstate(all="ignore"):
            sizes = np.sqrt(np.median(u.std(axis=0)[leaders], 0) / np.median(gradient.std(axis=0)[leaders], 0))
        sizes = np.nan_to_num(sizes, nan=1).clip(1e-4, 1e4)
        points, chains = map.leave(u[-1]), window.looks[-1]
        map = map.before(np.median(u[-1, leaders], axis=0), Diagonal(sizes))
        chains, earlier, level = chains.moved_to(map.enter(points)), level, np.median(masses)
        if abs(level - earlier) < 1 + np.sqrt(form.dim) / 2 and abs(np.log(sizes)).max() < np.log(2):
            break
    kept = masses >= masses.max() - _NEGLIGIBLE - 2 * np.sqrt(form.dim)  # the last term is their noise
    kept[: len(given)] = True
    points = _replaced(form, points, kept, masses, laplace, rng, runner)
    typical = AffineMap(points[masses.argmax()], Diagonal(0.3 * map.widths))
    check_gradient(form, typical, check_precision(form, typical))
    return Starts(map, replace(chains.cleared(), counts=chains.counts).moved_to(map.enter(points)), convex=False)


def proper_mode(form: NormalForm, guess: Array) -> AffineMap | None:
    """The Laplace approximation at a mode near `guess`, if there is one that floating point can resolve."""
    with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        mode = local_mode(form, guess)
        with suppress(ConvergenceError):
            map = form.laplace_map(mode)
            check_precision(form, map)
            slope = map.matrix.adjoint(form.evaluate(mode[None], terms=False)[1][0])
            return map if slope @ slope < 1 or form.terms else None
    return None


def _scattered(
    form: NormalForm, anchor: Array, laplace: AffineMap | None, count: int, rng: np.random.Generator
) -> Array:
    """Points at many scales about `anchor` and the mode, each with a finite V and gradient."""
    moves = NEAR * rng.uniform(-1, 1, (count, form.dim))
    noise = rng.standard_normal((count // 8, form.dim))
    moves[count // 2 :][: 2 * len(noise)] = _both_ways(noise, _FAR)
    if laplace is not None:
        moves[-2 * len(noise) :] = laplace.leave(_both_ways(noise, _ABOUT_MODE)) - anchor
    for attempt in range(60):
        points = form.reflected(anchor + moves)
        with np.errstate(all="ignore"):
            value, gradient = form.evaluate(points)
            bad = ~(np.isfinite(value) & (abs(gradient).max(axis=1) < 1e100))
        if not bad.any():
            break
        moves[bad] *= 0.5 if attempt < 58 else 0
    return points


def _both_ways(noise: Array, radii: tuple[int, ...]) -> Array:
    scaled = noise * np.resize(radii[::-1], (len(noise), 1))
    return np.concatenate([scaled, -scaled])


def _move_apart(form: NormalForm, chains: Chains, runner: Runner) -> Window:
    """Each chain adapts a step size of its own, since a funnel's neck and its mouth share none."""
    kernel = HamiltonianTransition(Hamiltonian(1.0, leaps=_LEAPS), form, Tuning()).kernel()
    engine, window, tally = Engine(kernel, Readout(form.dim), runner.threads), Window(), chains.tally.copy()
    steepness = np.sqrt(np.mean(form.evaluate(chains.positions)[1].clip(-1e150, 1e150) ** 2, axis=1))
    tally[:, LOG_STEP] = -np.log(2 + steepness) if chains.step == 0 else np.maximum(tally[:, LOG_STEP], -3)
    for _ in range(_MOVES):
        chains = engine.advance(replace(chains, tally=tally), 1)
        tally = np.array(chains.tally)
        tally[:, LOG_STEP] += 2 * (tally[:, LATEST] - _ACCEPTANCE)
        window.add(replace(chains, tally=tally))
        runner.bar.update(1)
    return window


def _log_masses(value: Array, gradient: Array) -> Array:
    """Per chain, roughly the log mass of the region that it is in: its entropy less its mean V.

    The entropy is that of independent normal coordinates with the same mean squared gradients, which errs low.
    """
    with np.errstate(all="ignore"):
        entropy = 0.5 * np.sum(np.log(2 * np.pi * math.e / np.mean(gradient**2, axis=0).clip(1e-4)), axis=1)
    return np.nan_to_num(entropy - value.mean(axis=0)[:, 0], nan=-1e300, neginf=-1e300)


def _replaced(
    form: NormalForm,
    points: Array,
    kept: Mask,
    masses: Array,
    laplace: AffineMap | None,
    rng: np.random.Generator,
    runner: Runner,
) -> Array:
    """Move the chains that are not `kept`: to any mode that has mass and no chain, and else onto kept ones."""
    lagging, modes = np.flatnonzero(~kept), [laplace]
    lagging = lagging[np.argsort(-masses[lagging])]
    for chain in lagging[np.unique(np.linspace(0, len(lagging) - 1, min(_SEARCHES, len(lagging))).astype(int))]:
        modes.append(proper_mode(form, points[chain]))
    points = np.array(points)
    points[lagging] = points[rng.choice(np.flatnonzero(kept), len(lagging))]
    spare, least = [*lagging, *np.flatnonzero(kept)[::-1]], np.median(masses[kept]) - _NEGLIGIBLE
    for mode in filter(None, modes):
        is_empty = np.sum(mode.enter(points) ** 2, axis=1).min() > 4 * form.dim + 10
        if is_empty and _mass_about(form, mode, least, rng, runner) > least:
            points[spare.pop(0)] = mode.centre
    return points


def _mass_about(form: NormalForm, mode: AffineMap, least: float, rng: np.random.Generator, runner: Runner) -> float:
    """The log mass of the region about a mode, unless it is plainly under `least`.

    Laplace's approximation can fall short by half the dimension in a funnel's neck, so chains explore the region first.
    """
    entropy = form.dim * np.log(2 * np.pi * math.e) / 2
    if mode.matrix.log_determinant() + entropy + form.dim / 2 - form.evaluate(mode.centre[None])[0][0] < least:
        return -np.inf
    u = mode.enter(form.reflected(mode.leave(0.1 * rng.standard_normal((WARMUP_CHAINS, form.dim)))))
    exploration = Exploration(form, Starts(mode, Chains.begin(u, rng), convex=False), runner.threads, runner.bar)
    with suppress(ConvergenceError):
        exploration.run(_WEIGHING_MOVES)
    map = exploration.map
    return map.matrix.log_determinant() + entropy - np.median(form.evaluate(map.leave(exploration.chains.positions))[0])
