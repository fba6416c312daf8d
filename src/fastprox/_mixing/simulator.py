"""Independent chains and coupled pairs of one plan, run on the engine."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._inference.plan import Plan
from fastprox._inference.runner import Runner
from fastprox._inference.start import begin
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.targets import Gaussian

PILOT_PAIRS = 128
_WORK = 2e10  # by the kernel's own fixed cost figure, in nanoseconds: never by the clock
_FEWEST_STEPS, _MOST_STEPS = 1024, 2**17


def time_grid(last: int, dense: int = 100) -> np.ndarray:
    """Every step up to `dense`, then steps about 1% apart, up to `last`."""
    if last <= dense:
        return np.arange(last + 1)
    sparse = np.geomspace(dense, last, math.ceil(100 * math.log(last / dense)) + 1).round().astype(np.int64)
    return np.union1d(np.arange(dense), sparse)


class Simulator:
    """All positions are in the plan's own coordinates. `budget` caps a run length that is chosen here."""

    def __init__(
        self,
        plan: Plan,
        start: Gaussian | Array,
        chains: int,
        rng: np.random.Generator,
        runner: Runner,
    ) -> None:
        self.plan, self.start, self.rng, self.bar = plan, start, rng, runner.bar
        engine = runner.engine(plan)
        what = f"chains={chains} coupled pairs in {engine.readout.dim} dimensions"
        checks.fits_in_memory(what, engine.doubles_needed(3 * chains), "lower chains")
        self.pacer = runner.pacer(plan)
        self.budget = int(min(max(_WORK / (chains * engine.kernel.cost), _FEWEST_STEPS), _MOST_STEPS))

    def fresh(self, count: int) -> Chains:
        """Independent chains at the start."""
        start = self.start
        if not isinstance(start, Gaussian) and len(start) > 1:
            start = start[self.rng.integers(len(start), size=count)]
        return begin(self.plan.frame, start, count, self.rng)

    def advance(self, chains: Chains, steps: int) -> Chains:
        with self.plan.advising(chains.positions[0]):
            chains = self.pacer.advance(chains, steps)
        self.plan.transition.check_chains(chains)
        return chains

    def lag(self, steps: int) -> int:
        """The first valid lag of at least `steps`."""
        return self.plan.transition.period * math.ceil(steps / self.plan.transition.period)

    def leaders(self, count: int, lag: int, longest: int) -> Chains:
        """Independent chains after `lag` steps, which doubles up to `longest` while any is still at its start."""
        first = chains = self.fresh(count)
        while True:
            chains = self.advance(chains, lag - chains.step)
            if 2 * lag > longest or (chains.positions != first.positions).any(axis=1).all():
                return chains
            lag *= 2

    def meetings(
        self,
        partners: Array,
        times: np.ndarray,
        observe: Callable[[Chains], bool] | None = None,
        *,
        lagged: bool,
    ) -> Array:
        """Couple a fresh chain to each partner; return when each pair met, or ``inf`` if not by the last time.

        `observe` sees the fresh chains at each of `times` until it returns False. A `lagged` partner that is still
        at the start has not met its follower, though they agree: both are stuck.
        """
        count = len(partners)
        positions = np.stack([self.fresh(count).positions, partners], axis=1).reshape(2 * count, -1)
        pairs = Chains.begin(positions, self.rng, coupled=True)
        meetings, running = np.full(count, math.inf), np.arange(count)
        for time in times.tolist():
            pairs = self.advance(pairs, time - pairs.step)
            meetings[running] = pairs.meeting_times
            if observe is not None and observe(replace(pairs.take(np.s_[::2]), coupled=False)):
                continue
            observe, apart = None, np.isinf(pairs.meeting_times)
            if not apart.any():
                break
            # A pair that has met has nothing more to tell, but a user's function wants one fixed shape.
            if apart.mean() < 0.8 and not self.plan.frame.form.smooth.batched:
                pairs, running = pairs.take(np.repeat(apart, 2)), running[apart]
        return np.where(meetings == 0, math.inf, meetings) if lagged else meetings

    def pilot(self, partners: Array | None) -> int | None:
        """About how long pairs take to meet, or None if they do not within the budget.

        Without stationary `partners`, the lag doubles until every pair meets within one lag.
        """
        self.bar.restart("pilot")
        if partners is not None:
            meetings = self.meetings(partners[:PILOT_PAIRS], time_grid(self.budget), lagged=False)
        else:
            leaders, lag = self.fresh(PILOT_PAIRS), self.lag(8)
            while True:
                leaders = self.advance(leaders, lag - leaders.step)
                meetings = self.meetings(leaders.positions, np.linspace(0, lag, 9).astype(int), lagged=True)
                if np.isfinite(meetings).all() or lag >= self.budget:
                    break
                lag = self.lag(min(2 * lag, self.budget))
        if np.isfinite(meetings).all():
            return max(1, int(meetings.max()))
        # Pairs that mostly meet still bound the larger distances, if their partners are stationary.
        return self.budget // 4 if partners is not None and np.isfinite(meetings).mean() > 0.5 else None
