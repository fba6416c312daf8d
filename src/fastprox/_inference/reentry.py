"""Put a result's chains back on its target, even where that gives them other coordinates than they were saved in."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastprox._engine.chains import TRACE, Chains
from fastprox._inference.plan import Plan, make_plan
from fastprox._inference.runner import Runner
from fastprox._inference.start import within_walls
from fastprox._inference.warmup.request import Request
from fastprox._inference.warmup.warm_up import warm_up
from fastprox._native.threads import serial_blas
from fastprox._prepare import geometry
from fastprox._state.run_state import RunState
from fastprox._validation.checks import Array
from fastprox.samplers import Hamiltonian
from fastprox.samplers.base import TRANSITIONS
from fastprox.targets.prepared import Prepared, prepare
from fastprox.targets.target import Target

_SAME_ARRAYS = 1e-9  # another LAPACK rounds the basis of a null space differently
_OF_SPREAD = 1e-6  # No statistic could notice a chain that has moved by this share of the chains' range.
_OF_SIZE = 1e-14  # A move by this share of a coordinate's size is rounding.


def restored(target: Target, sampler: Any, state: RunState, runner: Runner) -> tuple[Plan | None, RunState]:
    """What is needed to go on from an earlier state. `sampler` supplies the user's oracle, where there is one.

    A finished result in other coordinates has no plan. It stays as it is, since a checkpoint knows it by its chains.
    """
    if not TRANSITIONS[state.sampler.method].trusted:
        state = replace(state, sampler=replace(state.sampler, oracle=sampler.oracle))  # type: ignore[call-arg]
    if target.labels:  # the same law may have been given other names
        state = replace(state, names=target.labels, variables=target.variables if state.is_fit else None)
    prepared = prepare(target, state.source.coordinates)
    plan = _plan_as_saved(prepared, state)
    if plan is None and state.is_finished:
        return None, replace(state, source=replace(state.source, target=target))
    if plan is None:
        plan, state = _entered_again(prepared, state, runner)
    elif state.source.target is target:
        return plan, state.trimmed()
    return plan, replace(state, chains=_evaluated_again(plan, runner, state.chains)).trimmed()


def _evaluated_again(plan: Plan, runner: Runner, chains: Chains) -> Chains:
    """A kept V and gradient belong to one target object: another may drop a different constant from V."""
    form = plan.frame.form
    engine = runner.engine(plan)
    if chains.positions.shape[1] != form.dim:
        raise ValueError(
            f"result's chains have {chains.positions.shape[1]} coordinates, but on this target they would have "
            f"{form.dim}; pass a target built just as the first one was."
        )
    if not form.is_smooth and not form.is_finite_at(chains.positions).all():
        raise ValueError("result has a chain where target's potential is not finite; pass the target it came from.")
    if chains.value is None or not engine.kernel.keeps_gradient:
        return chains
    return replace(engine.advance(chains.moved_to(chains.positions), 0), counts=chains.counts)


def _plan_as_saved(prepared: Prepared, state: RunState) -> Plan | None:
    """The plan that the chains were following, or None if their positions would mean other points in it."""
    if not prepared.arrays and not state.source.coordinates:
        return make_plan(prepared, state.sampler, state.tuning, state.source.points)
    if state.own_dim != prepared.form.dim:
        return None
    plan = make_plan(prepared, state.sampler, state.tuning)
    if not (_are_same(prepared.arrays, state.source.coordinates) or _is_in_place(plan, state)):
        return None
    form = plan.frame.form
    return plan if form.is_smooth or form.is_finite_at(state.chains.positions).all() else None


def _entered_again(prepared: Prepared, state: RunState, runner: Runner) -> tuple[Plan, RunState]:
    """With each chain at its last known point, in the prepared coordinates."""
    points = _last_points(state)
    is_feasible = bool(np.isfinite(prepared.target.potential(points)).all())
    if state.is_fit:
        return _tuned_again(prepared, state, runner, is_feasible and state.own_dim >= prepared.form.dim)
    if not is_feasible:
        raise ValueError(
            "result has chains outside target's constraints, which version 0.2.0 could miss among huge bounds or far "
            "from the origin. Run evolve afresh, with a new path for any checkpoint."
        )
    tuning = state.tuning
    # A regression is near N(0, I) in the coordinates of any pilot fit, so its preconditioner still suits. Under
    # constraints it does not, and one that whitens the target takes its place.
    if tuning is not None and tuning.map_for(state.own_dim) and not prepared.target.is_smooth:
        with serial_blas():
            tuning = tuning.with_map(geometry.laplace_map(prepared.form, geometry.anchor(prepared.form)))
    plan = make_plan(prepared, state.sampler, tuning)
    form = plan.frame.form
    positions = np.array(plan.frame.enter(points))
    if form.has_walls:
        positions = within_walls(form, positions, geometry.anchor(form))
    return plan, replace(state, tuning=tuning, chains=state.chains.moved_to(positions))


def _tuned_again(prepared: Prepared, state: RunState, runner: Runner, keeps_draws: bool) -> tuple[Plan, RunState]:
    """Draws that broke a constraint, or took a narrow range for an equality, follow another law and are not kept."""
    assert state.warmup is not None
    sampler: Any = state.sampler
    if isinstance(sampler, Hamiltonian):  # other samplers' steps decide their bias, or were the user's choice
        sampler = replace(sampler, step_size=None, leaps=None)
    rng = np.random.default_rng(state.chains.streams.ravel())
    warm = warm_up(Request(prepared, len(state.chains), rng, runner, sampler))
    plan = warm.plan
    state = replace(state, sampler=plan.sampler, tuning=warm.tuning, warmup=state.warmup.plus(warm.stats))
    if not keeps_draws:
        fixed = tuple(np.flatnonzero(prepared.target.fixed).tolist())
        return plan, replace(state.restarted(warm.chains), centre=warm.centre, fixed=fixed)

    # Without stored draws only a few chains' points are known, and warm-up's chains stand in for the rest.
    positions = np.array(warm.chains.positions)
    entered = plan.frame.enter(_last_points(state))
    is_inside = np.isfinite(entered).all(axis=1) & plan.frame.form.is_finite_at(entered)
    positions[np.flatnonzero(is_inside)] = entered[is_inside]
    state = replace(state, chains=state.chains.moved_to(positions))
    return plan, _with_values_of(plan, state) if prepared.target.is_smooth else state


def _with_values_of(plan: Plan, state: RunState) -> RunState:
    """With V of the stored draws in the plan's coordinates. Under another Jacobian, the chains would seem to jump."""
    state = state.trimmed()
    if state.store is None or state.trace is None or not state.count:
        return state
    with serial_blas(), np.errstate(all="ignore"):
        values = np.array([plan.frame.form.values(plan.frame.enter(draws)) for draws in state.store])
    is_known = np.isfinite(values)  # a draw that was rounded onto a bound has no coordinates
    trace = state.trace.copy()
    trace[..., TRACE.index("value")] = np.where(is_known, values, np.median(values[is_known]))
    return replace(state, trace=trace)


def _are_same(own: Mapping[str, NDArray], saved: Mapping[str, NDArray]) -> bool:
    if own is saved:
        return True
    return own.keys() == saved.keys() and all(
        array.shape == saved[name].shape and np.allclose(array, saved[name], rtol=_SAME_ARRAYS, atol=0)
        for name, array in own.items()
    )


def _is_in_place(plan: Plan, state: RunState) -> bool:
    """Whether the plan's coordinates put the chains where the result says that they are."""
    known = state.source.points if state.positions is None else state.positions
    found = plan.frame.leave(state.chains.take(slice(len(known))))
    return bool(np.isclose(found, known, _OF_SIZE, _OF_SPREAD * np.ptp(known, axis=0)).all())


def _last_points(state: RunState) -> Array:
    """Those of all the chains, but of only the first few in a fit that stores no draws."""
    if state.positions is not None:
        return state.positions
    return state.source.points if state.store is None or not state.count else state.store[:, state.count - 1]
