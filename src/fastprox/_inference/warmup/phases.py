"""From a target to tuned chains in equilibrium, by the first route that serves it and passes its checks."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._inference.plan import Plan
from fastprox._inference.warmup.choice import tune_cheaper_move
from fastprox._inference.warmup.general import tune_general
from fastprox._inference.warmup.given import warm_under
from fastprox._inference.warmup.request import Request, Warm
from fastprox._inference.warmup.subsampling import tune_subsampled
from fastprox._numerics.tuning import Tuning
from fastprox._state.stats import Stats
from fastprox._validation.checks import Array
from fastprox.errors import ConvergenceError


class Ready(NamedTuple):
    plan: Plan
    tuning: Tuning
    chains: Chains
    centre: Array  # a rough mean, in the user's coordinates
    stats: Stats
    log_concave: bool | None


def warm_up(request: Request, tuning: Tuning | None, count: int) -> Ready:
    """Tune, unless `tuning` is given, and return `count` chains that are ready to be recorded."""
    began = time.perf_counter()
    if tuning is None:
        warm = tune_subsampled(request) or tune_cheaper_move(request) or tune_general(request)
        tuning = warm.plan.frozen_tuning
    else:
        warm = warm_under(request, tuning, count)
    warm.plan.transition.verify(warm.chains.positions)
    chains, spent = warm.chains.take(_chosen(warm, count)), Stats.of(warm.chains, 0)
    if count > len(chains):
        # Copies of one chain stay together, as nested R-hat expects, and run on until they are unrelated.
        chains = Chains.begin(chains.positions[np.arange(count) * len(chains) // count], request.rng)
        chains = request.runner.pacer(warm.plan).advance(chains, warm.memory)
        spent = spent.plus(Stats.of(chains, 0))
    centre = warm.plan.frame.leave(warm.chains).mean(axis=0)
    spent = replace(spent, seconds=time.perf_counter() - began)
    # What earlier runs found is left out, so that the same call always gives the same draws.
    known = request.target.declared_log_concave
    return Ready(warm.plan, tuning, replace(chains.cleared(), step=0), centre, spent, warm.convex and known)


def _chosen(warm: Warm, count: int) -> Any:
    """Which chains go on: the required ones, and then the first, which are from the user's starts."""
    if count == 1 and warm.required and not warm.plan.frame.form.smooth.log_concave:
        raise ConvergenceError("The chains of warm-up never agreed, which one chain could not show; raise chains.")
    order = dict.fromkeys([*warm.required, *range(len(warm.chains))])
    return np.sort(list(order)[:count])
