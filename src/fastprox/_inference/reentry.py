"""Go on from a regression's result, whose chains are in the coordinates of a pilot fit that may not be today's."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastprox._inference.plan import Plan, make_plan
from fastprox._inference.runner import Runner
from fastprox._inference.stopping import UNFINISHED, FixedSteps, UntilConverged
from fastprox._inference.warmup.request import Request
from fastprox._inference.warmup.warm_up import warm_up
from fastprox._native.threads import serial_blas
from fastprox._prepare.prepared import Prepared
from fastprox._state.run_state import RunState
from fastprox._validation.checks import Array
from fastprox.samplers import Hamiltonian

_OF_SPREAD, _OF_SIZE = 1e-6, 1e-12  # a move of a chain that no statistic could notice, and one that is rounding


def in_own_coordinates(prepared: Prepared, state: RunState, runner: Runner) -> tuple[Plan, RunState]:
    """In the coordinates that were saved with the result, if it has them, and else in the model's."""
    plan = make_plan(prepared, state.sampler, state.tuning)
    is_adrift = not _is_in_place(plan, state)
    # A finished result is left as it is, since a checkpoint knows it by its chains' positions.
    if is_adrift and not _is_finished(plan, state):
        plan, state = _entered_again(plan, state, runner)
        is_adrift = False
    return plan, replace(state, source=replace(state.source, target=prepared.target, is_adrift=is_adrift))


def _is_finished(plan: Plan, state: RunState) -> bool:
    policy = UntilConverged(plan) if state.is_fit else FixedSteps(plan)
    return state.shortfall != UNFINISHED and not policy.next_leg(state).steps


def _is_in_place(plan: Plan, state: RunState) -> bool:
    """Whether the plan's coordinates put the chains where the result says that they are."""
    known = _last_points(state)
    found = plan.frame.leave(state.chains.take(slice(len(known))))
    return bool(np.isclose(found, known, _OF_SIZE, _OF_SPREAD * np.ptp(known, axis=0)).all())


def _entered_again(plan: Plan, state: RunState, runner: Runner) -> tuple[Plan, RunState]:
    """With each chain at its last known point, in the target's own coordinates. A fit is tuned again for those."""
    if not state.is_fit:
        return plan, replace(state, chains=state.chains.moved_to(plan.frame.enter(_last_points(state))))
    assert state.warmup is not None
    prepared = plan.frame.prepared
    sampler: Any = state.sampler
    if isinstance(sampler, Hamiltonian):  # other samplers' steps decide their bias, or were the user's choice
        sampler = replace(sampler, step_size=None, leaps=None)
    rng = np.random.default_rng(state.chains.streams.ravel())
    with serial_blas():
        warm = warm_up(Request(prepared, len(state.chains), rng, runner, sampler))
    plan = make_plan(prepared, warm.plan.sampler, warm.tuning)
    # Without stored draws only a few chains' points are known, and warm-up's chains stand in for the rest.
    positions = np.array(warm.chains.positions)
    known = _last_points(state) if state.store is None or not state.count else state.store[:, state.count - 1]
    entered = plan.frame.enter(known)
    is_entered = np.flatnonzero(np.isfinite(entered).all(axis=1))
    positions[is_entered] = entered[is_entered]
    chains = state.chains.moved_to(positions)
    warmup = state.warmup.plus(warm.stats)
    return plan, replace(state, sampler=plan.sampler, tuning=warm.tuning, chains=chains, warmup=warmup)


def _last_points(state: RunState) -> Array:
    """Those of all chains in a run, and of the first few in a fit."""
    return state.source.points if state.positions is None else state.positions
