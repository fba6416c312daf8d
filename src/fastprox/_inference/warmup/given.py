"""Warm-up under a tuning that the user gives. Its starts owe nothing to that tuning, which may be wrong."""

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._inference.plan import make_plan
from fastprox._inference.start import begin
from fastprox._inference.warmup.exploration import WARMUP_CHAINS
from fastprox._inference.warmup.regions import explore_regions
from fastprox._inference.warmup.request import Request, Warm
from fastprox._inference.warmup.settling import settle
from fastprox._inference.warmup.starts import choose_starts, given_points, spread_points
from fastprox._numerics.tuning import Tuning
from fastprox.samplers import Gibbs, Hamiltonian


def warm_under(request: Request, tuning: Tuning, count: int) -> Warm:
    """With no warm-up, the user's starts are taken as they are."""
    rng, runner = request.rng, request.runner
    default = Gibbs() if tuning.method == Gibbs().method else Hamiltonian()
    plan = make_plan(request.target, request.sampler or default, tuning)
    if request.moves == 0 and request.start is not None:
        return settle(Warm(plan, begin(plan.frame, request.start, count, rng), 0), 0, runner)
    frame, map = plan.frame.untuned()
    form, given = frame.form, given_points(frame, request.start, rng)
    if form.smooth.log_concave:
        points = spread_points(form, given, rng, count if request.moves == 0 else WARMUP_CHAINS)
        warm = Warm(plan, Chains.begin(points, rng), 0)
    else:
        starts = choose_starts(form, given, rng, runner)
        explored = explore_regions(form, starts, None, rng, runner) if starts.candidates else None
        source = explored.exploration if explored else starts
        points = source.map.leave(source.chains.positions)
        plan = plan if starts.convex else plan.with_tuning(convex=False)
        warm = Warm(plan, source.chains, 0, starts.convex, explored.required if explored else ())
    positions = np.clip(points if map is None else map.enter(points), plan.frame.form.lower, plan.frame.form.upper)
    return settle(warm._replace(chains=warm.chains.moved_to(positions)), request.moves, runner)
