"""A confidence band on total variation, from coupled chains and test statistics."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastprox._diagnostics.total_variation import Statistic
from fastprox._engine.chains import Chains
from fastprox._geometry.tuning import Tuning
from fastprox._inference.plan import Plan
from fastprox._mixing.bands import lagged_upper, share_not_met
from fastprox._mixing.problem import Problem
from fastprox._mixing.reference import Reference, exact_reference, given_reference, long_run_reference
from fastprox._mixing.results import Mixing
from fastprox._mixing.simulator import Simulator, time_grid
from fastprox._mixing.statistics import TestStatistics
from fastprox._validation.checks import Array
from fastprox.samplers import MALA
from fastprox.samplers.mala import MALATransition
from fastprox.targets import Gaussian

_SHORT_RUN = 256  # when the pilot shows that no affordable run would meet
_PATIENCE = 8  # the slowest of many pairs may take this many times the slowest of the pilot
_EVERY_STEP = 2000


class Coupling(NamedTuple):
    times: np.ndarray
    found: np.ndarray  # lower bounds on the distance to the reference law
    unmoved: np.ndarray  # lower bounds on the distance to any law with a density
    meetings: np.ndarray


@dataclass
class CoupledCurve:
    """One experiment. `simulate` makes a simulator for a plan and a start."""

    problem: Problem
    simulate: Callable[[Plan, Gaussian | Array], Simulator]
    chains: int
    steps: int | None
    confidence: float
    statistics: dict[str, Statistic]
    notes: list[str] = field(default_factory=list)

    @property
    def risk(self) -> float:
        """Each end's share of the chance of error."""
        return (1 - self.confidence) / 2

    def run(self, draws: ArrayLike | None) -> Mixing:
        problem, sampler = self.problem, self.problem.plan.sampler
        simulator = self.simulate(problem.plan, problem.start)
        if draws is None:
            reference = exact_reference(problem, self.chains, simulator.rng)
        else:
            reference = given_reference(problem, draws, self.chains, simulator.rng)
            self.notes.append("Everything rests on your reference being independent draws from the target.")
        if not problem.monotone:
            times, lower, upper = self._of_biased_chain(simulator, reference)
        elif reference is None:
            times, lower, upper = self._from_lagged_pairs(simulator)
        else:
            times, lower, upper = self._from_stationary_partners(simulator, reference)

        if contradicted := bool(np.any(lower > upper)):
            upper = np.ones(len(times))
            self.notes.append(
                "The pairs met while the chains still differed from the reference, so the upper end is withdrawn. "
                "Unless that is chance, the chain does not keep the target: check the gradient, the oracle and "
                "any reference."
            )
        if not problem.plan.transition.trusted:
            self.notes.append("Nothing here can vouch for your oracle; the upper end assumes that it is exact.")
        if problem.discretised:
            self.notes.append("This describes the discretised chain of fine Metropolis steps, not the diffusion.")
        return Mixing(
            times=times * problem.step_size if problem.continuous else times,
            lower=lower,
            upper=upper,
            method="coupling",
            against=problem.against,
            certified=reference is not None and problem.plan.transition.trusted and not contradicted,
            confidence=self.confidence,
            bias=None if sampler.biased or not problem.plan.transition.trusted else 0.0,
            sampler=sampler,
            notes=tuple(self.notes),
            _problem=problem,
        )

    def _from_stationary_partners(self, simulator: Simulator, reference: Reference) -> tuple[np.ndarray, ...]:
        last = self.steps
        if last is None:
            typical = simulator.pilot(reference.design)
            last = _SHORT_RUN if typical is None else min(_PATIENCE * typical + 32, 2 * simulator.budget)
        self.notes.append(
            f"The upper end comes from {len(reference.partners):,} chains, each coupled to one that starts at an "
            "independent stationary draw. The lower end compares test statistics with such draws."
        )
        times, found, unmoved, meetings = self._couple(simulator, reference, last, lagged=False)
        return times, _never_rising(np.maximum(found, unmoved)), share_not_met(meetings, times, self.risk)

    def _from_lagged_pairs(self, simulator: Simulator) -> tuple[np.ndarray, ...]:
        lag, last = self._lag_and_length(simulator, self.steps)
        reference, lag = long_run_reference(simulator, self.chains, lag, max(lag, last))
        self.notes.append(
            f"There are no exact draws to compare with. The upper end is an L-lag estimate from {self.chains:,} "
            f"pairs at lag {lag:,}, whose leading chains are the reference for the lower end. Its confidence "
            "is only asymptotic; independent draws passed as reference= would certify it."
        )
        times, found, unmoved, meetings = self._couple(simulator, reference, last, lagged=True)
        error = lagged_upper(meetings, lag, np.array([lag]), self.risk)[0]
        # Before the lag, the chains are no nearer to the limit than their own reference is.
        lower = np.maximum(found - error, np.where(times <= lag, found / 2, 0))
        return times, _never_rising(np.maximum(lower, unmoved)), lagged_upper(meetings, lag, times, self.risk)

    def _of_biased_chain(self, simulator: Simulator, reference: Reference | None) -> tuple[np.ndarray, ...]:
        self.notes.append(
            "This chain is biased, so coupling cannot bound its distance to the target from above, and the upper "
            "end is 1. The lower end shows the bias. Pass against='limit' for the time to reach its own limit."
        )
        error = 0.0
        if reference is None:
            reference, error = self._unbiased_reference()
        times = time_grid(self.steps or self._lag_and_length(simulator, None)[0], _EVERY_STEP)
        witness, chains = self._witness(simulator, reference, len(times)), simulator.fresh(self.chains)
        simulator.bar.restart("chains", int(times[-1]))
        for time in times.tolist():
            chains = simulator.advance(chains, time - chains.step)
            witness.look(chains)
        return times, np.maximum(np.array(witness.found) - error, witness.unmoved), np.ones(len(times))

    def _unbiased_reference(self) -> tuple[Reference, float]:
        """The ends of long MALA chains, and an estimate from above of their distance to the target."""
        frame = self.problem.plan.frame
        plan = Plan(frame, MALATransition(MALA(), frame.form, Tuning()).completed())
        simulator = self.simulate(plan, frame.target.mode()[None])
        lag, last = self._lag_and_length(simulator, None)
        reference, lag = long_run_reference(simulator, self.chains, lag, max(lag, last))
        meetings = simulator.meetings(reference.partners, time_grid(last), lagged=True)
        error = float(lagged_upper(meetings, lag, np.array([lag]), self.risk)[0])
        self.notes.append(
            f"The reference is the ends of {self.chains:,} MALA chains of {lag:,} steps. Their own estimated "
            f"distance to the target, at most {error:.2g}, is taken off the lower end; independent draws "
            "passed as reference= would avoid that."
        )
        return reference, error

    def _lag_and_length(self, simulator: Simulator, steps: int | None) -> tuple[int, int]:
        if steps is not None:
            return simulator.lag(steps), steps
        if (typical := simulator.pilot(None)) is None:
            return simulator.lag(_SHORT_RUN), _SHORT_RUN
        return simulator.lag(2 * typical), max(_PATIENCE * typical, _SHORT_RUN)

    def _couple(self, simulator: Simulator, reference: Reference, last: int, *, lagged: bool) -> Coupling:
        times = time_grid(last)
        witness = self._witness(simulator, reference, len(times))
        simulator.bar.restart("coupled pairs")
        meetings = simulator.meetings(reference.partners, times, witness.look, lagged=lagged)
        if apart := int(np.isinf(meetings).sum()):
            further = 4 * max(last, 0 if self.steps else simulator.budget)
            pilot = (
                "" if self.steps else f" An automatic length is cut short if a pilot needs over {simulator.budget:,}."
            )
            self.notes.append(
                f"{apart:,} of {len(meetings):,} pairs had not met after {last:,} steps, and they count against the "
                f"upper end.{pilot} To go on, pass steps={further} or more, or use a faster chain: a larger "
                "step_size, or a tuning= from sample()."
            )
        elif self.steps is None:
            times = times[: max(np.searchsorted(times, meetings.max()) + 1, len(witness.found))]
        if len(witness.unmoved) == len(times) and witness.unmoved[-1] > 0:
            self.notes.append(
                f"At least {witness.unmoved[-1]:.0%} of such chains reject every one of their first {times[-1]:,} "
                "moves. Start nearer the mode, lower step_size, or use Proximal(), which never sticks."
            )
        found, unmoved = (np.pad(bound, (0, len(times) - len(bound))) for bound in (witness.found, witness.unmoved))
        return Coupling(times, found, unmoved, meetings)

    def _witness(self, simulator: Simulator, reference: Reference, looks: int) -> TestStatistics:
        frame, start = self.problem.plan.frame, self.problem.start
        origin = frame.enter(start.mean[None] if isinstance(start, Gaussian) else start).mean(axis=0)
        draws = itertools.chain([reference.partners], reference.extra)
        batches = (Chains.begin(batch, simulator.rng) for batch in draws)
        points = not isinstance(start, Gaussian)
        return TestStatistics(frame, origin, reference.design, batches, self.statistics, looks, self.risk, points)


def _never_rising(lower: np.ndarray) -> np.ndarray:
    """The distance never increases, so a lower bound holds at every earlier time too."""
    return np.maximum.accumulate(lower[::-1])[::-1]
