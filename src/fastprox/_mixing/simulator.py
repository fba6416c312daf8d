"""Independent chains and coupled pairs of one plan, run on the engine."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastprox._engine.chains import MET, Chains
from fastprox._inference.plan import Plan
from fastprox._inference.runner import Runner
from fastprox._inference.start import begin
from fastprox._numerics.limits import FACTOR_LIMIT
from fastprox._numerics.operators import Diagonal
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.samplers._hamiltonian import Hamiltonian
from fastprox.samplers.hamiltonian import HamiltonianTransition
from fastprox.samplers.moves._momenta import MomentumCoupling
from fastprox.targets import Gaussian

_PILOT_PAIRS = 128  # the slowest of this many pairs shows about the 99th percentile of the meeting time
EVERY_STEP = 2000  # a distance that may rise again is examined at each of this many steps
# A run of automatic length may take this many nanoseconds. They are counted by the kernel's stated cost and never by
# the clock, so that results can be repeated.
_WORK = 2e10
_STEP_WORK = 1e8  # by default there are fewer chains if one step of them all would take more nanoseconds than this
_FEWEST_CHAINS = 1024  # the estimate then has a standard error of 0.02
_MOST_CHAINS = 4096  # the estimate then has a standard error of 0.01
_FEWEST_STEPS = 1024  # the budget of a costly target
_MOST_STEPS = 2**17  # the budget of a cheap one
_WORTH_DROPPING = 0.2  # the share of pairs that must have met before the rest are repacked
SHORT_RUN = 256  # a run has this many steps if the pilot shows that the pairs of no affordable run would meet
_PATIENCE = 8  # the slowest of many pairs may take this many times the slowest of the pilot


def time_grid(last: int, dense: int = 100) -> np.ndarray:
    """Every step up to `dense`, then steps about 1% apart, up to `last`."""
    if last <= dense:
        return np.arange(last + 1)
    sparse = np.geomspace(dense, last, math.ceil(100 * math.log(last / dense)) + 1).round().astype(np.int64)
    return np.union1d(np.arange(dense), sparse)


class Lengths(NamedTuple):
    """A `lag` after which chains have mixed, and the `steps` that lagged pairs need. Both are guesses unless `met`."""

    lag: int
    steps: int
    met: bool


def _default_chains(cost: float) -> int:
    chains = _MOST_CHAINS
    while chains > _FEWEST_CHAINS and chains * cost > _STEP_WORK:
        chains //= 2
    return chains


class Simulator:
    """Runs chains of one plan from one start, and chooses how long they must run.

    All positions are in the plan's own coordinates. `budget` caps a run length that is chosen here.
    """

    def __init__(
        self, plan: Plan, start: Gaussian | Array, chains: int | None, rng: np.random.Generator, runner: Runner
    ) -> None:
        plan = for_pairs(plan)
        self.plan = plan
        self.start = start
        self.rng = rng
        self.runner = runner
        engine = runner.engine(plan)
        self.chains = chains = chains or _default_chains(engine.kernel.cost)
        what = f"chains={chains} coupled pairs in {engine.readout.dim} dimensions"
        checks.fits_in_memory(what, engine.doubles_needed(3 * chains), "lower chains")
        self.pacer = runner.pacer(plan)
        self.bar = runner.bar
        self.budget = int(min(max(_WORK / (chains * engine.kernel.cost), _FEWEST_STEPS), _MOST_STEPS))

    def fresh(self, count: int) -> Chains:
        """Independent chains at the start."""
        start = self.start
        if not isinstance(start, Gaussian) and len(start) > 1:
            start = start[self.rng.integers(len(start), size=count)]
        return begin(self.plan.frame, start, count, self.rng)

    def advance_to(self, chains: Chains, step: int) -> Chains:
        with self.plan.advising(chains.positions[0]):
            chains = self.pacer.advance(chains, step - chains.step)
        self.plan.transition.check_chains(chains)
        return chains

    def at_each(self, steps: np.ndarray, count: int) -> Iterator[Chains]:
        """The same independent chains after each of these numbers of steps. They run only as far as they are asked."""
        chains = self.fresh(count)
        for step in steps.tolist():
            chains = self.advance_to(chains, step)
            yield chains

    def leaders(self, count: int, lag: int, longest: int) -> Chains:
        """Independent chains after `lag` steps, which doubles up to `longest` while any is still at its start."""
        first = chains = self.fresh(count)
        while True:
            chains = self.advance_to(chains, lag)
            if 2 * lag > longest or (chains.positions != first.positions).any(axis=1).all():
                return chains
            lag *= 2

    def length(self, partners: Array) -> int:
        """The steps that all pairs should need to meet, judged by a few with these stationary partners."""
        self.bar.restart("pilot")
        meetings = Pairs(self, partners[:_PILOT_PAIRS], lagged=False).run(time_grid(self.budget))
        if np.isfinite(meetings).all():
            return min(_PATIENCE * int(meetings.max()) + 32, 2 * self.budget)
        # Pairs that mostly meet still bound the larger distances.
        return 2 * self.budget if np.isfinite(meetings).mean() > 0.5 else SHORT_RUN

    def lag_and_length(self, steps: int | None) -> Lengths:
        """Choose the lag and the run length for pairs that have no stationary partners.

        A pilot's lag doubles, up to `steps` or else the budget, until each of its pairs meets within one lag.
        """
        self.bar.restart("pilot")
        limit = steps or self.budget
        leaders = self.fresh(_PILOT_PAIRS)
        lag = self._whole_periods(8)
        while True:
            leaders = self.advance_to(leaders, lag)
            meetings = Pairs(self, leaders.positions, lagged=True).run(np.linspace(0, lag, 9).astype(int))
            if np.isfinite(meetings).all():
                slowest = int(meetings.max())
                # The reference's error need only be as small as the band's margin, which falls with the chains.
                margin = 1 + max(0, math.log2(self.chains / _FEWEST_CHAINS)) / 4
                lag = self._whole_periods(math.ceil(margin * slowest))
                return Lengths(lag, max(_PATIENCE * slowest, SHORT_RUN), True)
            if lag >= limit:
                return Lengths(self._whole_periods(steps or SHORT_RUN), SHORT_RUN, False)
            lag = self._whole_periods(min(2 * lag, limit))

    def _whole_periods(self, steps: int) -> int:
        """Round a lag up, since a leader and its follower must be at the same point of the kernel's cycle."""
        period = self.plan.transition.period
        return period * math.ceil(steps / period)


class Pairs:
    """A fresh chain coupled to each of some `partners`. If `lagged`, those are earlier chains from the same start."""

    def __init__(self, simulator: Simulator, partners: Array, *, lagged: bool) -> None:
        count = len(partners)
        positions = np.stack([simulator.fresh(count).positions, partners], axis=1).reshape(2 * count, -1)
        self.simulator = simulator
        self.lagged = lagged
        self.chains = Chains.begin(positions, simulator.rng, coupled=True)
        self._meetings = np.full(count, math.inf)
        self._running = np.arange(count)

    @property
    def meetings(self) -> Array:
        """When each pair met, or ``inf``. A lagged pair that agrees at the start has not met: both are stuck."""
        return np.where(self._meetings == 0, math.inf, self._meetings) if self.lagged else self._meetings

    @property
    def fresh(self) -> Chains:
        """The chains that began at the start, of the pairs that are still running."""
        return replace(self.chains.take(np.s_[::2]), coupled=False)

    def advance_to(self, step: int) -> None:
        self.chains = self.simulator.advance_to(self.chains, step)
        self._meetings[self._running] = self.chains.tally[::2, MET]

    def drop_met(self) -> bool:
        """Stop the pairs that have met, and say whether any are left."""
        apart = np.isinf(self.chains.tally[::2, MET])
        # Pairs are not dropped if the user's function takes batches, since it may compile again for each new shape.
        if 0 < apart.mean() < 1 - _WORTH_DROPPING and not self.simulator.plan.frame.form.smooth.batched:
            self.chains = self.chains.take(np.repeat(apart, 2))
            self._running = self._running[apart]
        return bool(apart.any())

    def run(self, times: np.ndarray) -> Array:
        """The meeting times, looking at `times` until every pair has met."""
        for time in times.tolist():
            self.advance_to(time)
            if not self.drop_met():
                break
        return self.meetings


def for_pairs(plan: Plan) -> Plan:
    """The same plan, prepared at some cost to bring coupled chains together sooner."""
    transition = plan.transition
    if not isinstance(transition, HamiltonianTransition):
        return plan
    return replace(plan, transition=_PairedHamiltonian(transition.sampler, transition.form, transition.tuning))


class _PairedHamiltonian(HamiltonianTransition):
    """On a Gaussian whose axes are affordable, a pair's momenta are coupled along those axes."""

    def kernel(self, coupling: MomentumCoupling | None = None) -> Hamiltonian:
        normal = self.form.normal
        dim = self.form.dim
        if normal is None or (dim > FACTOR_LIMIT and not isinstance(normal.precision, Diagonal)):
            return super().kernel(MomentumCoupling(dim, None, None))
        variances, axes = normal.eigen
        return super().kernel(MomentumCoupling(dim, 1 / variances, axes))
