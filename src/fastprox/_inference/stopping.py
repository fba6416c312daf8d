"""When a run may stop, and when it should give up. Both are decided by counts, never by the clock."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastprox._diagnostics._series import normal_scores
from fastprox._engine.chains import DIVERGENCES, LONGEST, TRACE
from fastprox._form.cures import Cures
from fastprox._inference.evidence import Tail, cut_beside, is_refuted_by, missing_tail, wide_tails
from fastprox._inference.plan import Plan
from fastprox._inference.warmup.agreement import along_slowest_direction, share_between_chains
from fastprox._inference.warmup.causes import divergence_cause, likely_cause
from fastprox._inference.warmup.exploration import WARMUP_CHAINS
from fastprox._native.threads import serial_blas
from fastprox._state.batches import Assessment, Batches, error_of, is_due_for_assessment, most_batches
from fastprox._state.run_state import UNFINISHED, RunState
from fastprox._state.stats import Stats
from fastprox._validation.checks import Array
from fastprox._validation.records import altered
from fastprox.errors import ConvergenceError
from fastprox.samplers.base import TRANSITIONS

DEFAULT_ESS = 4000  # It gives a mean to 1.6% of a standard deviation.
RESTARTS = 4  # These make the step 8 times shorter in all, about as far as Stan's adapt_delta=0.999 goes.
_SHORTER = 0.6  # the factor on the step at each restart
_RHAT = 1.01  # the usual limit (Vehtari and others, 2021)
_RHAT_TO_STOP = 1.007  # with room for the rank-based R-hat that users will compute
# V mixes several times more slowly than a coordinate, so it gets a looser R-hat and a share of `ess`.
_RHAT_OF_POTENTIAL = 1.05
_SHARE_OF_POTENTIAL = 0.2
_SEPARATE = 3  # an R-hat at which chains do not overlap
_DRIFT = 5.5  # one of a million healthy coordinates drifts by this many standard errors about once in 25 fits
_KURTOSIS = 100  # a log-concave law's kurtosis is at most 9
_HEAVY = 20  # a kurtosis from which the squares' effective size is mostly noise
_BULK = 2  # a chain has arrived once it is within this many standard deviations of the mean
_FROM_STARTS = 0.05  # the share of a variance that the starts may add, which is about a default fit's error in it
_SPREAD_OF_VARIANCE = 12  # over the root of `ess`, three standard errors of a log-concave law's variance at worst
# Thinning is worth its small loss once this many numbers (64 MB), or this many draws, are stored.
_BULKY = 2**23
_MANY = 2**17
_PATIENCE = 100  # a chain is not mixing if its correlation time is this many times what its sampler should need
_LONG_PATH = 64  # leaps, from which the gradients of a run on a target that is not log-concave are limited
# That limit is this many for each effective draw, of at least a default fit's. In lanes those take about as long as a
# default run of NUTS on deep trees, and ten times what hard models have needed.
_MOST_GRADIENTS = 7500
_SPARE = 16  # a run asks for room for this many times the fewest draws that could do, which thinning keeps to
_STRETCHES = 8  # a run is cut into this many parts, whose means show whether the chains change places
_FROZEN = 0.8  # the share of those means' variance that may lie between chains; chance gives about a quarter
# With this many changes from one part to the next, chance exceeds that share once in 5,000 looks and prolongs a run.
_FEWEST_CHANGES = 12
_WARM = 16  # warm-up takes at least this many moves of each chain to show that they forget their starts


class Leg(NamedTuple):
    """The steps to take from `state`, which has room for their draws. With none, the run is over."""

    state: RunState
    steps: int


@dataclass
class FixedSteps:
    """The policy of `evolve`."""

    plan: Plan

    def next_leg(self, state: RunState) -> Leg:
        last = state.goal.steps or 0
        return Leg(state.with_room(last // state.thin), last - state.chains.step)


@dataclass
class UntilConverged:
    """The policy of `sample`: batch after batch, until each coordinate has `ess` and its square half as much."""

    plan: Plan

    def next_leg(self, state: RunState) -> Leg:
        goal = state.goal
        batches = state.batches
        assert batches is not None
        ends_batch = batches.draws * state.thin == state.chains.step
        is_last = state.count == goal.draws
        may_restart = (ends_batch or is_last) and goal.restarts > 0
        if may_restart and _has_diverged(state) and not _is_trapped(state) and not cut_beside(self.plan.frame, state):
            return self.next_leg(self._restarted(state))
        if is_last or (ends_batch and _is_due(state, len(batches.done))):
            state = self._with_constants(state)
            if leg := self._judged(state, is_last):
                return leg
        if ends_batch and batches.full:
            state = self._with_constants(state)
            state = _thinned(state) if _should_thin(state) else replace(state, batches=batches.merged())
        assert state.batches is not None
        end = min(_next_pause(state) * state.batches.size, goal.draws or 2**62)
        least = goal.draws or math.ceil(goal.ess / len(state.chains))
        state = state.with_room(max(least, end), 1 if goal.draws else _SPARE)
        return Leg(altered(state, shortfall=UNFINISHED), end * state.thin - state.chains.step)

    def _judged(self, state: RunState, is_last: bool) -> Leg | None:
        """None if the run should simply go on. A run that chooses its own length raises if it cannot converge."""
        frame = self.plan.frame
        cures = frame.form.smooth.cures
        look = _Look(state)
        shortfall = look.shortfall(cures)
        if shortfall is None and look.values is not None:
            shortfall = missing_tail(self._tails, look.values, bool(state.goal.draws))
        is_spent = _is_spent(state)
        is_final = shortfall is None or is_last or is_spent or look.is_hopeless(self.plan.correlation_time)
        has_diverged = _has_diverged(state)
        if not is_final and not has_diverged:
            return None
        cut = cut_beside(frame, state)
        if not cut and state.log_concave is None and is_refuted_by(frame, state):
            return self.next_leg(replace(state, log_concave=False))
        shortfall = cut or shortfall
        if not shortfall or cut or has_diverged:  # the last two give their own causes
            cause = ""
        elif is_spent:
            cause = (
                "Its paths are very long, since the target is far stiffer in some places than in others. Write it in "
                "other coordinates or with tighter priors, or pass draws= to run on regardless."
            )
        else:
            cause = likely_cause(state.chains, cures, state.log_concave)
        if shortfall and not is_last:
            raise ConvergenceError(f"After {state.chains.step} steps {shortfall}. {cause}".strip())
        if cause and look.are_separate:
            shortfall = f"{shortfall}. {cause[:-1]}"
        return Leg(altered(state, shortfall=shortfall), 0)

    @cached_property
    def _tails(self) -> list[Tail]:
        return wide_tails(self.plan.frame.form)

    def _with_constants(self, state: RunState) -> RunState:
        target = self.plan.frame.target
        if not target.is_reparameterised:
            return state
        return replace(state, fixed=tuple(np.flatnonzero(target.constants(*state.moments())).tolist()))

    def _restarted(self, state: RunState) -> RunState:
        """With a shorter step."""
        self.plan = replace(self.plan, transition=self.plan.transition.shortened(_SHORTER))
        return replace(state.restarted(state.chains), sampler=self.plan.sampler, tuning=self.plan.frozen_tuning)


def _is_due(state: RunState, count: int) -> bool:
    """Whether to judge a run of open length once it has `count` batches. Fewer draws than it needs cannot do."""
    assert state.batches is not None
    chains = len(state.chains)
    if state.goal.draws or not is_due_for_assessment(count, chains):
        return False
    return count * state.batches.size * chains >= _needed(state, error_of(count, chains))


def _next_pause(state: RunState) -> int:
    """The next number of batches at which there is anything to decide. A divergence is answered after any batch."""
    assert state.batches is not None
    count = len(state.batches.done) + 1
    if state.log_concave is False and state.goal.restarts > 0:
        return count
    most = most_batches(len(state.chains))
    while count < most and not _is_due(state, count):
        count += 1
    return count


def _has_diverged(state: RunState) -> bool:
    """A log-concave target has no region beyond a steep one, so there a divergence hides nothing."""
    return state.log_concave is False and bool(state.chains.tally[:, DIVERGENCES].any())


def _is_spent(state: RunState) -> bool:
    """Whether long paths on a target that is not log-concave have taken all the gradients that they may."""
    if state.log_concave is not False or state.goal.draws or (getattr(state.sampler, "leaps", 0) or 0) < _LONG_PATH:
        return False
    gradients = Stats.of(state.chains).gradients + (state.warmup.gradients if state.warmup else 0)
    return gradients > _MOST_GRADIENTS * max(state.goal.ess, DEFAULT_ESS) * max(1, len(state.chains) / WARMUP_CHAINS)


def _is_trapped(state: RunState) -> bool:
    """A chain that diverges on every move is in a region on quite another scale, which no shorter step would join."""
    return bool(state.chains.tally[:, DIVERGENCES].max() >= max(state.chains.step, _WARM))


def _is_warm(state: RunState) -> bool:
    """Whether warm-up has moved the chains enough for R-hat to pool them. Groups of frozen chains would agree."""
    return state.warmup is not None and state.warmup.trials >= _WARM * len(state.chains)


def _assess(state: RunState) -> Assessment:
    """Moments say little of a heavy tail, or of a law that spans few floats, so such draws are judged by rank."""
    batches = state.finished_batches()
    found = batches.assess(nested=_is_warm(state), centre=state.centre).ignoring(state.fixed)
    by_rank = batches.are_coarse() | ((found.kurtosis > _HEAVY) & (state.log_concave is False))
    by_rank[list(state.fixed)] = False
    if state.store is not None and by_rank.any():
        scores = normal_scores(np.moveaxis(state.store[:, : batches.draws, by_rank], 2, 0))
        ranked = Batches.of(np.moveaxis(scores, 0, 2), batches.size, np.zeros(by_rank.sum())).assess(_is_warm(state))
        for whole, part in zip(found, ranked, strict=True):
            whole[..., by_rank] = part
    return found


def _inflation_by_starts(state: RunState) -> Array:
    """The share of each variance that is owed to the chains' way in from their starts.

    A few such draws hardly move the ranks, or the squares about a centre that was taken from those starts.
    """
    mean, variance = state.moments()
    if state.store is None:
        batches = state.finished_batches()
        later = Batches(batches.size, batches.done[1:] or batches.done)
        excess = variance - later.moments()[1] * (1 + _SPREAD_OF_VARIANCE / math.sqrt(state.goal.ess * len(later.done)))
    else:
        draws = state.store[:, : state.count].swapaxes(0, 1)
        # Chains in equilibrium end outside the bulk as much as they begin there.
        excess = (_opening_squares(draws, mean, variance) - _opening_squares(draws[::-1], mean, variance)) / len(draws)
    shares = np.divide(excess, variance, out=np.zeros_like(variance), where=variance > 0)
    shares[list(state.fixed)] = 0
    return shares


def _opening_squares(draws: Array, mean: Array, variance: Array) -> Array:
    """The chains' mean sum of squares, over the (draw, chain, dim) draws before each first comes within the bulk."""
    total = np.zeros_like(mean)
    is_outside = np.ones(draws.shape[1:], bool)
    for points in draws:
        squares = (points - mean) ** 2
        is_outside &= squares > _BULK**2 * variance
        if not is_outside.any():
            break
        total += np.mean(squares * is_outside, axis=0)
    return total


def _needed(state: RunState, error: float) -> float:
    """A run that chooses its own length goes two standard errors further, so that `ess` is really there."""
    return state.goal.ess * (1 if state.goal.draws else 1 + 2 * error)


class _Look:
    """One look at a fit's draws so far."""

    def __init__(self, state: RunState) -> None:
        self.state = state
        self.batches = state.finished_batches()
        self.found = _assess(state)
        self.are_separate = state.count > 1 and _is_warm(state) and bool(self.found.rhat.max() > _SEPARATE)
        self.has_outliers = state.log_concave is not False and bool(self.found.kurtosis.max() > _KURTOSIS)

    @property
    def values(self) -> Array | None:
        """V's own (chain, draw) values, where it is not convex. They tell a narrow region from a wide one around it."""
        state = self.state
        if state.log_concave is not False or state.trace is None or not TRANSITIONS[state.sampler.method].adjusted:
            return None
        return state.trace[:, : state.count, TRACE.index("value")]

    @cached_property
    def potential(self) -> Assessment | None:
        """The assessment of those values."""
        if self.values is None:
            return None
        size = self.batches.size
        values = self.values[:, : self.batches.draws]
        # Each batch of each chain is summed as a chain of its own, in one pass.
        (moments,) = Batches.of(values.reshape(-1, size, 1), size, values[0, :1]).done
        by_batch = moments.reshape(len(values), len(self.batches.done), -1).swapaxes(0, 1)
        return Batches(size, tuple(by_batch)).assess(_is_warm(self.state))

    @cached_property
    def hidden_disagreement(self) -> str | None:
        """A disagreement among the chains that no single coordinate shows, if there is one."""
        if _is_frozen(self.state):
            return "the chains disagree along a combination of the coordinates, in which they hardly move"
        if self.potential and (rhat := self.potential.rhat[0, 0]) > _RHAT_OF_POTENTIAL:
            return f"the chains disagree: R-hat is {rhat:.3f} for the potential, so some are in a denser region"
        return None

    def shortfall(self, cures: Cures) -> str | None:
        """What keeps the draws from being trusted, if anything."""
        state = self.state
        found = self.found
        names = state.names
        steps = state.chains.step
        if _has_diverged(state):
            return divergence_cause(state, cures)
        if len(self.batches.done) == 1 and not _is_warm(state):
            draws = "one draw" if state.count == 1 else f"{state.count} draws"
            return f"{draws} per chain, after so short a warm-up, cannot show that the chains have settled"
        if not (found.rhat < (_RHAT if state.goal.draws else _RHAT_TO_STOP)).all():
            worst = np.nan_to_num(found.rhat, nan=np.inf, posinf=np.inf).max(axis=0)
            return f"the chains disagree: R-hat is {worst.max():.3f} for {names[worst.argmax()]!r}"
        if found.drift.max() > _DRIFT:
            return f"the chains are still drifting together in {names[found.drift.max(axis=0).argmax()]!r}"
        if self.has_outliers:
            return f"{names[found.kurtosis.argmax()]!r} has tails too heavy for a log-concave law"
        if (longest := state.chains.tally[:, LONGEST].max()) > max(30, steps / 20):
            return f"a chain was stuck for {longest:.0f} of its {steps} steps"
        sizes = np.minimum(found.ess[0], 2 * found.ess[1]) * (state.count / self.batches.draws)
        if not sizes.min() >= _needed(state, self.batches.error):
            return (
                f"{names[sizes.argmin()]!r} has about {sizes.min():.0f} effective draws, against ess={state.goal.ess}"
            )
        if steps < state.goal.least_steps:
            return f"warm-up found a place so slow to leave that only {state.goal.least_steps} steps can show its mass"
        if not _is_warm(state) and (shares := _inflation_by_starts(state)).max() > _FROM_STARTS:
            name = names[shares.argmax()]
            return f"the chains' way in from their starts inflates the variance of {name!r}. Leave warmup None"
        if self.hidden_disagreement:
            return self.hidden_disagreement
        if self.potential and self.potential.ess[0, 0] < _SHARE_OF_POTENTIAL * state.goal.ess:
            return f"the potential has about {self.potential.ess[0, 0]:.0f} effective draws"
        return None

    def is_hopeless(self, natural: int) -> bool:
        """Whether to give up. `natural` is the number of steps per effective draw that the sampler should need."""
        state = self.state
        steps = state.chains.step
        chains = len(state.chains)
        if state.log_concave is False and steps > _PATIENCE and self.are_separate:
            return True
        if steps < 2 * _PATIENCE * natural:
            return False
        # (R-hat - 1) times the length estimates the correlation time, even if that exceeds a batch.
        pooled = max(1, chains / 32) if _is_warm(state) else 1
        slow = not ((self.found.rhat - 1) * steps * pooled < _PATIENCE * natural).all()
        endless = steps > _PATIENCE * max(natural, state.thin) * max(1000, 4 * state.goal.ess / chains)
        frozen = steps > _STRETCHES * _PATIENCE * natural and bool(self.hidden_disagreement)
        return slow or endless or frozen or self.has_outliers


def _is_frozen(state: RunState) -> bool:
    """Whether the chains' batch means stay apart along some direction, which each coordinate may hide."""
    batches = state.finished_batches()
    stretches = min(_STRETCHES, len(batches.done))
    if batches.by_whole_chains or len(state.chains) * (stretches // 2 - 1) < _FEWEST_CHANGES:
        return False
    means = batches.chain_means(stretches)
    means[:, :, state.fixed] = 0
    with serial_blas():  # idle BLAS threads would spin on the cores that the chains need next
        return share_between_chains(along_slowest_direction(means)) > _FROZEN


def _should_thin(state: RunState) -> bool:
    """Whether the draws are many, and so correlated that dropping half costs under a tenth of the ESS."""
    draws = state.count * len(state.chains)
    bulky = draws * len(state.names) >= _BULKY
    if state.store is None or not state.goal.thins or not (bulky or draws >= _MANY):
        return False
    size = _assess(state).ess[0].min()
    # The copy raises the peak by half the draws, which is more than a run that is nearly over would add.
    is_nearly_over = 1.5 * size > _needed(state, state.finished_batches().error)
    return bool(draws / size > (4 if bulky else 8) and not (bulky and is_nearly_over))


def _thinned(state: RunState) -> RunState:
    """Every second draw, in half as many batches. The batches must be full.

    The draws are a view with no room, which is copied when the next ones need some.
    """
    assert state.store is not None and state.trace is not None and state.centre is not None
    store, trace = (array[:, 1 : state.count : 2] for array in (state.store, state.trace))
    batches = Batches.of(store, state.finished_batches().size, state.centre)
    return replace(state, every=2 * state.thin, store=store, trace=trace, batches=batches)
