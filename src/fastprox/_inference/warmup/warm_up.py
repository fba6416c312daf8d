"""From a target to tuned chains in equilibrium, by the first route that serves it and passes its checks."""

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._inference.plan import Plan
from fastprox._inference.warmup.request import Request, TunedChains
from fastprox._inference.warmup.routes import gibbs, given, hamiltonian, polytope, subsampling
from fastprox._native.threads import serial_blas
from fastprox._numerics.tuning import Tuning
from fastprox._state.stats import Stats
from fastprox._validation.checks import Array
from fastprox.errors import ConvergenceError

ROUTES = (given.tune, subsampling.tune, gibbs.tune, polytope.tune, hamiltonian.tune)  # the last serves any target


class WarmupResult(NamedTuple):
    plan: Plan
    tuning: Tuning
    chains: Chains  # as many as were asked for, with their records cleared
    centre: Array  # a rough mean, in the user's coordinates
    stats: Stats
    log_concave: bool | None
    least_steps: int  # as for `Goal`


@serial_blas()
def warm_up(request: Request) -> WarmupResult:
    began = time.perf_counter()
    tuned = next(filter(None, (route(request) for route in ROUTES)))
    plan = tuned.plan
    plan.transition.verify(tuned.chains.positions)
    chains = _kept_chains(tuned, request.count)
    values, gradients = request.counts[:2].tolist()
    stats = replace(Stats.of(tuned.chains), values=values, gradients=gradients)
    if request.count > len(chains):
        # Copies of one chain stay together, as nested R-hat expects, and run on until they are unrelated.
        originals = np.arange(request.count) * len(chains) // request.count
        chains = Chains.begin(chains.positions[originals], request.rng)
        chains = request.runner.pacer(plan).advance(chains, tuned.decorrelation_steps)
        stats = stats.plus(Stats.of(chains))
    return WarmupResult(
        plan,
        request.tuning or plan.frozen_tuning,
        chains.restarted(),
        plan.frame.leave(tuned.chains).mean(axis=0),
        replace(stats, seconds=time.perf_counter() - began),
        tuned.convex and request.prepared.log_concave,
        tuned.least_steps,
    )


def _kept_chains(tuned: TunedChains, count: int) -> Chains:
    """At most `count`: the required ones, and then the first, which are from the user's starts."""
    if count == 1 and tuned.required and not tuned.plan.frame.form.smooth.log_concave:
        raise ConvergenceError("The chains of warm-up never agreed, which one chain could not show; raise chains.")
    order = dict.fromkeys([*tuned.required, *range(len(tuned.chains))])
    return tuned.chains.take(np.sort(list(order)[:count]))
