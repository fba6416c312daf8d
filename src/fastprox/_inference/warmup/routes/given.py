"""The route under a tuning that the user gives. Its starts owe nothing to that tuning, which may be wrong."""

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._inference.plan import make_plan
from fastprox._inference.start import begin
from fastprox._inference.warmup.exploration import WARMUP_CHAINS
from fastprox._inference.warmup.regions import explore_regions
from fastprox._inference.warmup.request import Request, TunedChains
from fastprox._inference.warmup.routes.hamiltonian import settle
from fastprox._inference.warmup.starts import choose_starts, given_points, spread_points
from fastprox.samplers import Gibbs, Hamiltonian


def tune(request: Request) -> TunedChains | None:
    if request.tuning is None:
        return None
    default = Gibbs() if request.tuning.method == "gibbs" else Hamiltonian()
    plan = make_plan(request.prepared, request.sampler or default, request.tuning)
    if request.moves == 0 and request.start is not None:  # with no warm-up, the user's starts are taken as they are
        return settle(TunedChains(plan, begin(plan.frame, request.start, request.count, request.rng), 0), 0, request)

    frame, map = plan.frame.untuned()
    given = given_points(frame, request)
    if frame.form.smooth.log_concave:
        points = spread_points(frame.form, given, request.rng, request.count if request.moves == 0 else WARMUP_CHAINS)
        tuned = TunedChains(plan, Chains.begin(points, request.rng), 0)
    else:
        starts = choose_starts(frame.form, given, request)
        explored = explore_regions(frame.form, starts, None, request) if starts.candidates else None
        source = explored.exploration if explored else starts
        points = source.map.leave(source.chains.positions)
        if not starts.convex:
            is_confirmed = explored is not None and explored.exploration.tuning.locally_convex
            plan = plan.with_tuning(convex=False, locally_convex=request.tuning.locally_convex and is_confirmed)
        tuned = TunedChains(plan, source.chains, 0, starts.convex)
        if explored:
            tuned = tuned._replace(required=explored.required, least_steps=explored.least_steps)
    positions = np.clip(points if map is None else map.enter(points), plan.frame.form.lower, plan.frame.form.upper)
    return settle(tuned._replace(chains=tuned.chains.moved_to(positions)), request.moves, request)
