"""From a target to tuned chains in equilibrium."""

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastprox._engine.chains import ACCEPTED, LATEST, Chains
from fastprox._engine.pacing import Pacer, Progress
from fastprox._geometry.tuning import Tuning
from fastprox._geometry.whitening import laplace_map, with_separate_rows
from fastprox._inference.frame import Frame, RowSpaceFrame
from fastprox._inference.plan import Plan, make_plan, may_reduce
from fastprox._inference.runner import Runner
from fastprox._inference.start import begin
from fastprox._inference.warmup import screening
from fastprox._inference.warmup.exploration import Exploration, cheapest_leaps, nudge
from fastprox._inference.warmup.starts import pull_in, reflect_into_box
from fastprox._inference.warmup.window import AGREEMENT, Window, strides
from fastprox._results import Stats
from fastprox._validation.checks import Array
from fastprox.errors import ConvergenceError
from fastprox.samplers import Hamiltonian, Sampler
from fastprox.samplers.kernels import check_pairing
from fastprox.targets import Gaussian, Target
from fastprox.targets.glm.posterior import Regression
from fastprox.targets.transformed import AffineMap

SCOUTS = 32  # the chains that warm up, however many will be kept
_ACCEPTANCE = {"mala": 0.6, "metropolis": 0.65}
_ADJUSTING_MOVES = 32
_TRIAL_MOVES, _LEAST_ACCEPTANCE = 4, 0.65


class Warm(NamedTuple):
    plan: Plan
    tuning: Tuning
    chains: Chains  # SCOUTS of them, or all where there was no warm-up
    memory: int  # steps in which a chain forgets where it was


class Ready(NamedTuple):
    plan: Plan
    tuning: Tuning
    chains: Chains
    centre: Array  # a rough mean, in the user's coordinates
    stats: Stats


def warm_up(
    target: Target,
    sampler: Sampler,
    tuning: Tuning | None,
    start: Gaussian | Array | None,
    count: int,
    moves: int | None,
    rng: np.random.Generator,
    runner: Runner,
) -> Ready:
    """Tune, unless `tuning` is given, and return `count` chains that are ready to be recorded."""
    began, threads, progress = time.perf_counter(), runner.threads, runner.bar
    if tuning is None:
        warm = _tune(target, sampler, start, moves, rng, threads, progress)
    else:
        plan = make_plan(target, sampler, tuning)
        warm = Warm(plan, tuning, _scatter(plan.frame, start, count if moves == 0 else SCOUTS, moves, rng), 0)
        warm = _settle(warm, moves, threads, progress)
    chains = warm.chains
    if count > len(chains):
        # Copies of one scout stay together, as nested R-hat expects, and run on until they are unrelated.
        copies = Chains.begin(chains.positions[np.arange(count) * len(chains) // count], rng)
        copies = runner.pacer(warm.plan).advance(copies, warm.memory)
        spent = Stats.of(chains, 0).plus(Stats.of(copies, time.perf_counter() - began))
        chains = copies
    else:
        spent, chains = Stats.of(chains, time.perf_counter() - began), chains.take(slice(count))
    centre = warm.plan.frame.leave(warm.chains).mean(axis=0)
    return Ready(warm.plan, warm.tuning, replace(chains.cleared(), step=0), centre, spent)


def _tune(
    target: Target,
    sampler: Sampler,
    start: Gaussian | Array | None,
    moves: int | None,
    rng: np.random.Generator,
    threads: int,
    progress: Progress,
) -> Warm:
    """Hamiltonian moves do the exploring, whichever sampler is to follow."""
    check_pairing(target, sampler)
    frame = _working_frame(target, sampler)
    given = None if start is None else begin(frame, _thinned(start), SCOUTS, rng).positions
    working = frame.target
    first = _first_map(working, None if given is None else np.array(given[0]))
    if given is None:
        given = reflect_into_box(working, first.leave(rng.standard_normal((SCOUTS, working.dim))))
    scouts = Chains.begin(first.enter(pull_in(working, given, first.centre)), rng)
    exploration = Exploration(working, first, scouts, threads, progress)
    exploration.run(moves)

    map, chains = exploration.map, exploration.chains
    if sampler.method == "custom" or (working._terms is not None and not isinstance(sampler, Hamiltonian)):
        x = np.clip(map.leave(chains.positions), working.lower, working.upper)
        if working._terms is not None:
            map = with_separate_rows(map, working._terms.restricted)
        tuning = Tuning() if sampler.method == "custom" else _as_tuning(frame, map)
        chains = chains.moved_to(make_plan(target, sampler, tuning).frame.enter(x))
    else:
        tuning, chains = _as_tuning(frame, map), chains.moved_to(chains.positions)
    if isinstance(sampler, Hamiltonian):
        step, leaps = exploration.frozen_step_size, exploration.leaps
        guided = sampler == Hamiltonian() and moves != 0
        tuning = replace(tuning, step_size=step, leaps=leaps, guided=guided, method="hamiltonian")
    warm = Warm(make_plan(target, sampler, tuning), tuning, chains, max(16, exploration.length))
    if not isinstance(sampler, Hamiltonian):
        warm = _hand_over(warm, sampler.step_size is None, threads)
    if sampler != Hamiltonian():
        warm = _settle(warm, None if moves is None else 0, threads, progress)
    elif warm.plan.guide is not None:
        warm = _try_guide(warm, exploration.path, threads)
    used, guided = warm.plan.sampler, warm.plan.guide is not None
    tuning = replace(
        tuning, step_size=used.step_size, leaps=getattr(used, "leaps", None), guided=guided, method=used.method
    )
    return warm._replace(tuning=tuning)


def _try_guide(warm: Warm, path: float, threads: int) -> Warm:
    """Keep the cheaper gradient if moves are still accepted. It makes further leaps worth their cost."""
    plan, leaps = warm.plan, warm.tuning.leaps or 1
    assert plan.guide is not None and warm.tuning.step_size is not None
    path = min(path, max(2, leaps) * warm.tuning.step_size)

    def with_leaps(leaps: int) -> Plan:
        return replace(plan, sampler=Hamiltonian(path / leaps, leaps=leaps))

    chains = with_leaps(leaps := max(2, leaps)).engine(threads).advance(warm.chains, _TRIAL_MOVES)
    accepted = (chains.tally[:, ACCEPTED] - warm.chains.tally[:, ACCEPTED]).mean() / _TRIAL_MOVES
    if accepted > _LEAST_ACCEPTANCE:
        plan = with_leaps(cheapest_leaps(leaps, accepted, plan.guide.cost))
    else:
        plan = replace(plan, guide=None)
    return warm._replace(plan=plan, chains=chains.moved_to(chains.positions))


def _working_frame(target: Target, sampler: Sampler) -> Frame:
    if not (isinstance(target, Regression) and may_reduce(sampler) and target._row_space):
        return Frame(target, target)
    reduced = target._row_space[2]
    return RowSpaceFrame(target, reduced, AffineMap(np.zeros(reduced.dim), np.ones(reduced.dim)))


def _as_tuning(frame: Frame, map: AffineMap) -> Tuning:
    if not isinstance(frame, RowSpaceFrame):
        return Tuning(None, map.centre, map.scale, directions=map.directions, stretch=map.stretch)
    scale, basis = frame.axes
    return Tuning(
        None, frame.original._centre + scale * (basis @ map.centre), scale, directions=basis, stretch=map.scale
    )


def _thinned(start: Gaussian | Array) -> Gaussian | Array:
    return start if isinstance(start, Gaussian) else start[np.arange(SCOUTS) * len(start) // SCOUTS]


def _first_map(target: Target, guess: Array | None) -> AffineMap:
    try:
        mode = _mode_near(target, guess)
    except ConvergenceError:
        if not target._exact_hessian:
            origin = np.zeros(target.dim) if guess is None else guess
            screening.check_gradient(target, AffineMap(origin, np.ones(target.dim)))
        raise
    map = laplace_map(mode, target._curvature_at(mode))
    if not target._exact_hessian:
        screening.check_gradient(target, map)
        screening.check_one_mode(target, map)
    return map


def _mode_near(target: Target, guess: Array | None) -> Array:
    """A user's potential may be undefined at the points where the search would otherwise begin."""
    return target._mode if guess is None or target._exact_hessian else target._find_mode(guess)


def _scatter(
    frame: Frame, start: Gaussian | Array | None, count: int, moves: int | None, rng: np.random.Generator
) -> Chains:
    """Starts in the coordinates of a given tuning. With no warm-up, the user's are taken as they are."""
    if start is not None and moves == 0:
        return begin(frame, start, count, rng)
    target = frame.target
    if start is None:
        mode = begin(frame, None, 1, rng).positions[0]
        points = reflect_into_box(target, mode + rng.standard_normal((count, target.dim)))
    else:
        points = begin(frame, _thinned(start), count, rng).positions
        guess = start.mean if isinstance(start, Gaussian) else start[0]
        mode = begin(frame, _mode_near(frame.original, guess)[None], 1, rng).positions[0]
    return Chains.begin(pull_in(target, points, mode), rng)


def _hand_over(warm: Warm, choose_step: bool, threads: int) -> Warm:
    """A step size that suits a whitened target, for a sampler other than the one that explored."""
    plan, chains = warm.plan, warm.chains
    method, step = plan.sampler.method, plan.sampler.step_size or 0.0
    if not choose_step:
        return warm

    def at(step: float) -> Plan:
        return replace(plan, sampler=replace(plan.sampler, step_size=step))

    if method in _ACCEPTANCE:
        for look in range(_ADJUSTING_MOVES):
            chains = at(step).engine(threads).advance(chains, 1)
            step = min(16.0, nudge(step, chains.tally[:, LATEST].mean(), _ACCEPTANCE[method], look // 4))
    step = {"direct": 8 * step, "langevin": 1.0}.get(method, step)
    return warm._replace(plan=at(step), chains=chains)


def _settle(warm: Warm, moves: int | None, threads: int, progress: Progress) -> Warm:
    """Run the frozen chain for `moves` steps, or in doubling windows until the chains agree."""
    engine, chains, natural = warm.plan.engine(threads), warm.chains, warm.plan.correlation_time
    pacer = Pacer(engine, engine.kernel.cost, progress)
    if moves is not None:
        return warm._replace(chains=pacer.advance(chains, moves), memory=max(moves, warm.memory, 4 * natural))
    for doubling in range(7):
        length, window = 4 * natural << doubling, Window()
        for stride in strides(length):
            with warm.plan.advising(chains.positions[0]):
                chains = pacer.advance(chains, stride)
            window.add(chains)
        if window.disagreement() < AGREEMENT:
            break
    return warm._replace(chains=chains, memory=length)
