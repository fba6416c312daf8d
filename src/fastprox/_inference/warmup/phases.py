"""From a target to tuned chains in equilibrium: explore, hand over to the sampler, settle."""

import time
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastprox._engine.chains import ACCEPTED, LATEST, Chains
from fastprox._engine.pacing import Pacer
from fastprox._geometry.tuning import Tuning
from fastprox._geometry.whitening import with_separate_rows
from fastprox._inference.frame import Frame
from fastprox._inference.plan import Plan, make_plan
from fastprox._inference.runner import Runner
from fastprox._inference.start import Start, begin
from fastprox._inference.warmup.choice import sampler_for, tune_either
from fastprox._inference.warmup.convexity import is_refuted_at
from fastprox._inference.warmup.dispersal import dispersed_starts
from fastprox._inference.warmup.exploration import WARMUP_CHAINS, Exploration, adapted, cheapest_leaps
from fastprox._inference.warmup.starts import choose_starts, given_points, starts_under_tuning
from fastprox._inference.warmup.subsampling import tune_subsampled
from fastprox._inference.warmup.window import AGREEMENT, Window, strides
from fastprox._state.stats import Stats
from fastprox._validation.checks import Array
from fastprox.errors import ConvergenceError
from fastprox.samplers import Hamiltonian, Sampler
from fastprox.samplers.base import TRANSITIONS
from fastprox.targets import Target
from fastprox.targets.mode.precision import check_precision

_ADJUSTING_MOVES = 32  # 32 chains then know their mean acceptance to about 2%
_TRIAL_MOVES = 4  # with the surrogate; enough to tell a good one from a useless one
_LEAST_ACCEPTANCE = 0.65  # below this, the surrogate's rejections outweigh its cheap gradients


class Warm(NamedTuple):
    plan: Plan
    chains: Chains
    memory: int  # steps in which a chain forgets where it was
    convex: bool = True  # False if a user's potential proved not to be
    dispute: int | None = None  # the coordinate that the chains had still not agreed on


class Ready(NamedTuple):
    plan: Plan
    tuning: Tuning
    chains: Chains
    centre: Array  # a rough mean, in the user's coordinates
    stats: Stats
    log_concave: bool | None


def warm_up(
    target: Target,
    sampler: Sampler | None,
    tuning: Tuning | None,
    start: Start,
    count: int,
    moves: int | None,
    rng: np.random.Generator,
    runner: Runner,
) -> Ready:
    """Tune, unless `tuning` is given, and return `count` chains that are ready to be recorded."""
    began = time.perf_counter()
    if tuning is None:
        explore = partial(_tune, target, start=start, moves=moves, rng=rng, runner=runner)
        warm = tune_subsampled(target, start, moves, rng, runner, _tune) if sampler is None else None
        warm = warm or Warm(*tune_either(target, sampler, start, moves, rng, runner, explore))
        tuning = warm.plan.frozen_tuning
    else:
        plan = make_plan(target, sampler or sampler_for(tuning), tuning)
        warm = _settle(_start_tuned(plan, start, count, moves, rng, runner), moves, runner)
    warm.plan.transition.verify(warm.chains.positions)
    chains, spent = warm.chains.take(_chosen(warm, count)), Stats.of(warm.chains, 0)
    if count > len(chains):
        # Copies of one chain stay together, as nested R-hat expects, and run on until they are unrelated.
        chains = Chains.begin(chains.positions[np.arange(count) * len(chains) // count], rng)
        chains = runner.pacer(warm.plan).advance(chains, warm.memory)
        spent = spent.plus(Stats.of(chains, 0))
    centre = warm.plan.frame.leave(warm.chains).mean(axis=0)
    spent = replace(spent, seconds=time.perf_counter() - began)
    # What earlier runs found is left out, so that the same call always gives the same draws.
    known = target.declared_log_concave
    return Ready(warm.plan, tuning, replace(chains.cleared(), step=0), centre, spent, warm.convex and known)


def _chosen(warm: Warm, count: int) -> Any:
    """Which chains go on: the first, which are from the user's starts, but with both sides of any disagreement."""
    chosen = np.arange(min(count, len(warm.chains)))
    if warm.dispute is None or len(chosen) == len(warm.chains) or warm.plan.frame.form.smooth.log_concave:
        return chosen
    side = warm.chains.positions[:, warm.dispute]
    if count == 1:
        raise ConvergenceError("The chains of warm-up never agreed, which one chain could not show; raise chains.")
    ends = np.argsort(side[chosen], kind="stable")[[0, -1]]
    chosen[ends] = side.argmin(), side.argmax()
    return chosen


def _start_tuned(
    plan: Plan, start: Start, count: int, moves: int | None, rng: np.random.Generator, runner: Runner
) -> Warm:
    """With no warm-up, the user's starts are taken as they are."""
    frame = plan.frame
    if moves == 0 and start is not None:
        return Warm(plan, begin(frame, start, count, rng), 0)
    if not frame.form.smooth.is_callback:
        given = given_points(frame, start, rng)
        return Warm(plan, starts_under_tuning(frame.form, given, count if moves == 0 else WARMUP_CHAINS, rng), 0)
    untuned = Frame.of(frame.target)
    map, chains, convex = choose_starts(untuned.form, given_points(untuned, start, rng), rng, runner)
    points = map.leave(chains.positions)
    points = points if frame.form.origin is None else frame.form.origin[1].enter(points)
    if not convex:
        plan = plan.with_tuning(convex=False)
    return Warm(plan, chains.moved_to(np.clip(points, frame.form.lower, frame.form.upper)), 0, convex)


def _explore(frame: Frame, start: Start, moves: int | None, rng: np.random.Generator, runner: Runner) -> Exploration:
    """A user's potential that proves not to be convex at the chains' own points is explored again."""
    form, given = frame.form, given_points(frame, start, rng)
    starts = choose_starts(form, given, rng, runner)
    exploration = Exploration(form, starts, runner.threads, runner.bar).run(moves)
    if form.smooth.is_callback and starts.convex:
        map = exploration.map
        if is_refuted_at(form, map.leave(exploration.chains.positions), map, check_precision(form, starts.map)):
            starts = dispersed_starts(form, given, starts.map, rng, runner)
            exploration = Exploration(form, starts, runner.threads, runner.bar).run(moves)
    return exploration


def _tune(
    target: Target, sampler: Sampler, start: Start, moves: int | None, rng: np.random.Generator, runner: Runner
) -> Warm:
    """Hamiltonian moves do the exploring, whichever sampler is to follow."""
    kind = type(TRANSITIONS[sampler.method](sampler, target.form, Tuning()).checked())
    frame = Frame.of(target, reduced=kind.reducible)
    exploration = _explore(frame, start, moves, rng, runner)
    map, form, positions = exploration.map, frame.form, exploration.chains.positions
    if kind.needs_separate_terms and form.terms is not None and not form.matrix_terms:
        map = with_separate_rows(map, form.terms.restricted)
    whitens = kind.takes_preconditioner(form)
    tuning = frame.as_tuning(map) if whitens else Tuning()
    tuning = replace(tuning, convex=exploration.convex)
    leaps, step = exploration.leaps, exploration.frozen_step_size
    plan = make_plan(target, sampler, replace(tuning, step_size=step, leaps=leaps, method=Hamiltonian().method))
    if map is not exploration.map or not whitens:
        x = exploration.map.leave(positions)
        positions = np.clip(map.enter(x) if whitens else x, plan.frame.form.lower, plan.frame.form.upper)
    warm = Warm(plan, exploration.chains.moved_to(positions), max(16, exploration.length), exploration.convex)
    if sampler == Hamiltonian():
        warm = warm._replace(dispute=exploration.last_window.dispute())
        return warm if moves == 0 else _try_surrogate(warm, exploration.path, runner.threads)
    if sampler.step_size is None:
        warm = _adapt_step(warm, runner.threads)
    return _settle(warm, None if moves is None else 0, runner)


def _try_surrogate(warm: Warm, path: float, threads: int) -> Warm:
    """Keep the cheaper gradient if moves are still accepted. It makes further leaps worth their cost."""
    transition, surrogate = warm.plan.transition, warm.plan.frame.form.surrogate
    if surrogate is None:
        return warm
    guided = warm.plan.with_tuning(guided=True)
    leaps = max(2, transition.sampler.leaps)
    path = min(path, leaps * transition.step_size)
    chains = guided.using(step_size=path / leaps, leaps=leaps).engine(threads).advance(warm.chains, _TRIAL_MOVES)
    accepted = (chains.tally[:, ACCEPTED] - warm.chains.tally[:, ACCEPTED]).mean() / _TRIAL_MOVES
    leaps = cheapest_leaps(leaps, accepted, surrogate.cost)
    plan = guided.using(step_size=path / leaps, leaps=leaps) if accepted > _LEAST_ACCEPTANCE else warm.plan
    return warm._replace(plan=plan, chains=chains.moved_to(chains.positions))


def _adapt_step(warm: Warm, threads: int) -> Warm:
    """A step size that suits a whitened target, for a sampler other than the one that explored."""
    plan, chains, transition = warm.plan, warm.chains, warm.plan.transition
    step = transition.whitened_step()
    if (goal := transition.acceptance_goal) is not None:
        for look in range(_ADJUSTING_MOVES):
            chains = plan.using(step_size=step).engine(threads).advance(chains, 1)
            step = min(16.0, adapted(step, chains.tally[:, LATEST].mean(), goal, look // 4))
    return warm._replace(plan=plan.using(step_size=step), chains=chains)


def _settle(warm: Warm, moves: int | None, runner: Runner) -> Warm:
    """Run the frozen chain for `moves` steps, or in doubling windows until the chains agree."""
    engine, chains, natural = runner.engine(warm.plan), warm.chains, warm.plan.correlation_time
    pacer = Pacer(engine, engine.kernel.cost, runner.bar)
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
    return warm._replace(chains=chains, memory=length, dispute=window.dispute())
