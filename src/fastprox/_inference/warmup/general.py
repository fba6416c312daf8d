"""The route that serves any target: Hamiltonian moves explore and whiten it, and the sampler then takes over."""

from dataclasses import replace

import numpy as np

from fastprox._engine.chains import ACCEPTED, LATEST
from fastprox._inference.frame import Frame
from fastprox._inference.plan import make_plan
from fastprox._inference.warmup.convexity import is_refuted_at
from fastprox._inference.warmup.dispersal import dispersed_starts
from fastprox._inference.warmup.exploration import adapted, cheapest_leaps
from fastprox._inference.warmup.regions import Explored, explore_regions
from fastprox._inference.warmup.request import Request, Warm
from fastprox._inference.warmup.rounding import round_polytope
from fastprox._inference.warmup.settling import settle
from fastprox._inference.warmup.starts import choose_starts, given_points, spread_points
from fastprox._numerics.limits import EIGEN_LIMIT
from fastprox._numerics.operators import Dense, Sparse
from fastprox._numerics.tuning import Tuning
from fastprox._numerics.whitening import with_separate_rows
from fastprox.samplers import Hamiltonian
from fastprox.samplers.base import TRANSITIONS
from fastprox.targets.form import NormalForm
from fastprox.targets.mode.precision import check_precision
from fastprox.targets.quadratic import Flat

_ADJUSTING_MOVES = 32  # 32 chains then know their mean acceptance to about 2%
_TRIAL_MOVES = 4  # with the surrogate; enough to tell a good one from a useless one
_LEAST_ACCEPTANCE = 0.65  # below this, the surrogate's rejections outweigh its cheap gradients


def tune_general(request: Request) -> Warm:
    target, sampler, moves = request.target, request.sampler or Hamiltonian(), request.moves
    if sampler == Hamiltonian() and moves is None and is_polytope(target.form):
        frame = Frame.of(target)
        points = spread_points(frame.form, given_points(frame, request.start, request.rng), request.rng)
        return Warm(*round_polytope(frame, points, request.rng, request.runner))
    kind = type(TRANSITIONS[sampler.method](sampler, target.form, Tuning()).checked())
    frame = Frame.of(target, reduced=kind.reducible)
    exploration, required = _explore(frame, request)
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
    warm = Warm(plan, exploration.chains.moved_to(positions), max(16, exploration.length), exploration.convex, required)
    if sampler == Hamiltonian():
        return warm if moves == 0 else _try_surrogate(warm, exploration.path, request.runner.threads)
    if sampler.step_size is None:
        warm = _adapt_step(warm, request.runner.threads)
    return settle(warm, None if moves is None else 0, request.runner)


def is_polytope(form: NormalForm) -> bool:
    """Whether it is uniform on a set with slanted walls, and small enough for a dense preconditioner."""
    is_uniform = isinstance(form.smooth, Flat) and not form.penalties and not (form.terms and form.terms.l1.any())
    return is_uniform and bool(form.constraints) and not is_large_and_sparse(form)


def is_large_and_sparse(form: NormalForm) -> bool:
    """Whether a Hamiltonian move would have to do with a diagonal preconditioner."""
    assert form.parts is not None
    if form.dim <= EIGEN_LIMIT:
        return False
    return not isinstance(form.centre.curvature, Dense) if form.has_rows else isinstance(form.parts.precision, Sparse)


def _explore(frame: Frame, request: Request) -> Explored:
    """A user's potential that proves not to be convex at the chains' own points is explored again."""
    form, rng, runner = frame.form, request.rng, request.runner
    given = given_points(frame, request.start, rng)
    starts = choose_starts(form, given, rng, runner)
    explored = explore_regions(form, starts, request.moves, rng, runner)
    if form.smooth.is_callback and starts.convex:
        map, chains = explored.exploration.map, explored.exploration.chains
        if is_refuted_at(form, map.leave(chains.positions), map, check_precision(form, starts.map)):
            starts = dispersed_starts(form, given, starts.map, rng, runner)
            explored = explore_regions(form, starts, request.moves, rng, runner)
    return explored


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
