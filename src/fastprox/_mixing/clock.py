"""Langevin chains that are observed at any times, where a `Simulator` has only multiples of one step."""

import functools
import math
from dataclasses import replace

import numpy as np

from fastprox._engine.chains import MET, Chains
from fastprox._mixing.simulator import Simulator
from fastprox._validation.checks import Array


class TimedSimulator(Simulator):
    """After `observe_at`, its step k is at the k-th of those times."""

    def observe_at(self, times: Array) -> None:
        """`times` increase from 0."""
        self._plan = functools.cache(lambda size: self.plan.using(step_size=size))
        self._times = times.tolist()

    def advance_to(self, chains: Chains, step: int) -> Chains:
        while chains.step < step:
            moved = self._across(chains, self._times[chains.step], self._times[chains.step + 1])
            # A pair that met on the way counts as meeting at this step.
            tally = np.array(moved.tally)
            met = np.where(np.isinf(tally[:, MET]), math.inf, chains.step + 1)
            tally[:, MET] = np.minimum(chains.tally[:, MET], met)
            chains = replace(moved, step=chains.step + 1, tally=tally)
        return chains

    def _across(self, chains: Chains, now: float, end: float) -> Chains:
        """From one time to the next, in the fewest equal steps that are no longer than the plan's."""
        steps = math.ceil((end - now) / self.plan.transition.step_size)
        size = (end - now) / steps
        plan = self._plan(size)
        # The kernel reads the time off the count of its own steps.
        timed = replace(chains.moved_to(chains.positions), step=int(min(now / size, 2**52)))
        moved = self.runner.pacer(plan).advance(timed, steps)
        plan.transition.check_chains(moved)
        return moved
