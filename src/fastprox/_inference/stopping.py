"""When a run may stop, and when it should give up. Both are decided by counts, never by the clock."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastprox._engine.chains import LONGEST
from fastprox._inference.plan import Plan
from fastprox._inference.warmup.causes import likely_cause
from fastprox._state.batches import Assessment, Batches
from fastprox._state.run_state import RunState
from fastprox.errors import ConvergenceError

UNFINISHED = "it was stopped early"
_RHAT = 1.01  # the usual limit (Vehtari and others, 2021)
_RHAT_TO_STOP = 1.007  # with room for the rank-based R-hat that users will compute
_DRIFT = 5.5  # standard errors, which a million healthy coordinates exceed about once in 25 fits
_KURTOSIS = 100  # a log-concave law's is at most 9
_BULKY, _MANY = 2**23, 2**17  # numbers (64 MB) and draws stored, from which thinning is worth its small loss
_PATIENCE = 100  # times the sampler's natural correlation time, beyond which a chain is not mixing
_WARM = 16  # moves per chain, which show that chains move and forget their starts


class Leg(NamedTuple):
    """The steps to take from `state`, which has room for their draws. With none, the run is over."""

    state: RunState
    steps: int


class FixedSteps:
    """The policy of `evolve`."""

    def label_and_length(self, state: RunState) -> tuple[str, int | None]:
        return "evolve", state.goal.steps

    def next_leg(self, state: RunState) -> Leg:
        last = state.goal.steps or 0
        return Leg(state.with_room(last // (state.every or 1)), last - state.chains.step)


@dataclass
class UntilConverged:
    """The policy of `sample`: a batch at a time, until each coordinate has `ess` and its square half as much."""

    plan: Plan

    def label_and_length(self, state: RunState) -> tuple[str, int | None]:
        return "sample", state.goal.draws and state.goal.draws * (state.every or 1)

    def next_leg(self, state: RunState) -> Leg:
        goal, batches = state.goal, state.batches
        assert batches is not None and state.every is not None
        if state.count == goal.draws:
            return Leg(replace(state, shortfall=_shortfall(state, _assess(state))), 0)
        if batches.draws * state.every == state.chains.step:
            if not goal.draws and batches.worth_a_look and state.count * len(state.chains) >= _needed(state):
                found = _assess(state)
                if (shortfall := _shortfall(state, found)) is None:
                    return Leg(replace(state, shortfall=None), 0)
                if _is_hopeless(state, found, self.plan.correlation_time):
                    raise ConvergenceError(f"After {state.chains.step} steps {shortfall}. {likely_cause(state.chains)}")
            if batches.full:
                state = _thinned(state) if _should_thin(state) else replace(state, batches=batches.merged())
        assert state.batches is not None
        end = min(state.batches.draws + state.batches.size, goal.draws or 2**62)
        least = goal.draws or math.ceil(goal.ess / len(state.chains))
        state = state.with_room(least, 1 if goal.draws else 4).with_room(end, 2)
        return Leg(replace(state, shortfall=UNFINISHED), end * (state.every or 1) - state.chains.step)


def _is_warm(state: RunState) -> bool:
    """Only then may short chains be pooled: frozen ones from independent starts would agree."""
    return state.warmup is not None and state.warmup.trials >= _WARM * len(state.chains)


def _assess(state: RunState) -> Assessment:
    return state.finished_batches().assess(nested=_is_warm(state), centre=state.centre).excusing(state.fixed)


def _needed(state: RunState) -> float:
    """A run that chooses its own length goes two standard errors further, so that `ess` is really there."""
    return state.goal.ess * (1 if state.goal.draws else 1 + 2 * state.finished_batches().error)


def _shortfall(state: RunState, found: Assessment) -> str | None:
    """What keeps the draws from being trusted, if anything."""
    names, steps = state.names, state.chains.step
    if state.count == 1 and not _is_warm(state):
        return "one draw per chain, after so short a warm-up, cannot show that the chains have settled"
    if not (found.rhat < (_RHAT if state.goal.draws else _RHAT_TO_STOP)).all():
        worst = np.nan_to_num(found.rhat, nan=np.inf, posinf=np.inf).max(axis=0)
        return f"the chains disagree: R-hat is {worst.max():.3f} for {names[int(worst.argmax())]!r}"
    if found.drift.max() > _DRIFT:
        return f"the chains are still drifting together in {names[int(found.drift.max(axis=0).argmax())]!r}"
    if _has_outliers(state, found):
        return f"{names[int(found.kurtosis.argmax())]!r} has tails too heavy for a log-concave law"
    if (longest := state.chains.tally[:, LONGEST].max()) > max(30, steps / 20):
        return f"a chain was stuck for {longest:.0f} of its {steps} steps"
    sizes = np.minimum(found.ess[0], 2 * found.ess[1]) * (state.count / state.finished_batches().draws)
    if not sizes.min() >= _needed(state):
        return (
            f"{names[int(sizes.argmin())]!r} has about {sizes.min():.0f} effective draws, against ess={state.goal.ess}"
        )
    return None


def _has_outliers(state: RunState, found: Assessment) -> bool:
    return state.log_concave is not False and bool(found.kurtosis.max() > _KURTOSIS)


def _is_hopeless(state: RunState, found: Assessment, natural: int) -> bool:
    """`natural` is the number of steps per effective draw that the sampler should need."""
    steps, chains = state.chains.step, len(state.chains)
    if steps < 2 * _PATIENCE * natural:
        return False
    # (R-hat - 1) times the length estimates the correlation time, even if that exceeds a batch.
    pooled = max(1, chains / 32) if _is_warm(state) else 1
    slow = not ((found.rhat - 1) * steps * pooled < _PATIENCE * natural).all()
    endless = steps > _PATIENCE * max(natural, state.every or 1) * max(1000, 4 * state.goal.ess / chains)
    return slow or endless or _has_outliers(state, found)


def _should_thin(state: RunState) -> bool:
    """Halving costs under a tenth of the ESS once draws are this correlated."""
    draws = state.count * len(state.chains)
    bulky = draws * len(state.names) >= _BULKY
    if state.store is None or not state.goal.thins or not (bulky or draws >= _MANY):
        return False
    return bool(draws / _assess(state).ess[0].min() > (4 if bulky else 8))


def _thinned(state: RunState) -> RunState:
    """Every second draw, in half as many batches. The batches must be full."""
    assert state.store is not None and state.trace is not None and state.centre is not None
    store, trace = (np.array(array[:, 1 : state.count : 2]) for array in (state.store, state.trace))
    batches = Batches.of(store, state.finished_batches().size, state.centre)
    return replace(state, every=2 * (state.every or 1), store=store, trace=trace, batches=batches)
