"""Everything that `mixing` simulates, put together into one band and one estimate."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from fastprox._mixing.bands import lagged_upper, share_not_met
from fastprox._mixing.curve import Mixing
from fastprox._mixing.discriminant import falling_estimate, never_rising
from fastprox._mixing.features import Statistic
from fastprox._mixing.monitor import Monitor
from fastprox._mixing.paths.bound import PathBound, has_path_bound
from fastprox._mixing.problem import Problem
from fastprox._mixing.reference import (
    UNMIXED,
    Reference,
    known_reference,
    leaders_error,
    long_run_reference,
    mala_simulator,
    measured_reference,
)
from fastprox._mixing.simulator import EVERY_STEP, SHORT_RUN, Pairs, Simulator, time_grid
from fastprox._results import Fit
from fastprox._validation.checks import Array

# The path bound gets this share of the upper end's risk, and the pairs the rest. Its margin hardly depends on the
# share.
_PATH_SHARE = 0.25
_USEFUL = 0.7  # a path bound that stays above this cannot even show when the usual window opens
_SHARP = 0.2  # a bound that stays above this cannot show when that window closes
_PATH_HORIZON = 1.6  # the path bound has levelled off by this multiple of the monitor's horizon
_NO_DRAWS = Reference(np.zeros((0, 0)), np.zeros((0, 0)))


@dataclass
class CurveSimulation:
    """`run` fills in the fields that have defaults, and `result` makes a valid band of them at any moment.

    Attributes
    ----------
    reached : int
        How many of `times` the chains have been examined at.
    lag : int or None
        The lead in steps that one chain of each pair has, if there are no stationary draws to couple with.
    path_risk : float
        The part of the upper end's risk that the path bound has.
    """

    problem: Problem
    simulator: Simulator
    steps: int | None
    confidence: float
    statistics: dict[str, Statistic]
    notes: list[str]
    reference: Reference = _NO_DRAWS
    times: np.ndarray = field(default_factory=lambda: np.zeros(1, dtype=np.int64))
    reached: int = 0
    monitor: Monitor | None = None
    pairs: Pairs | None = None
    lag: int | None = None
    path_risk: float = 0.0
    more_meetings: Array = field(default_factory=lambda: np.zeros(0))
    path_limits: list[float] = field(default_factory=list)

    @property
    def risk(self) -> float:
        """Each end's share of the chance of error."""
        return (1 - self.confidence) / 2

    def run(self, given: ArrayLike | Fit | None) -> None:
        known = known_reference(self.problem, given, self.simulator)
        if self.problem.monotone:
            self._run_pairs(known)
        else:
            self._run_biased_chains(known)
        self.problem = self.problem.tested_at(self.reference.design)
        if has_path_bound(self.problem):
            self.path_risk = self.risk * (_PATH_SHARE if self.problem.monotone else 1)
            self._run_paths()

    def _run_to_reference(self) -> int:
        """Take the ends of long chains as the reference, and return the steps that the pairs need."""
        lengths = self.simulator.lag_and_length(self.steps)
        last = self.steps or lengths.steps
        if not lengths.met and (self.problem.against == "target" or self.problem.keeps_target):
            # The ends of this chain would be no reference, since it has not mixed by then. MALA's may have.
            mala = mala_simulator(self.simulator)
            mala_lengths = mala.lag_and_length(self.steps and max(self.steps, SHORT_RUN))
            if mala_lengths.met:
                self.reference = measured_reference(mala, mala_lengths, self.risk)
                return last
        self.reference = long_run_reference(self.simulator, lengths.lag, last)
        self.lag = self.reference.steps
        return last

    def _run_pairs(self, known: Reference | None) -> None:
        simulator = self.simulator
        if known is None:
            last = self._run_to_reference()
        else:
            self.reference = known
            last = self.steps or simulator.length(known.design)
        self.times = time_grid(last)
        self.monitor = monitor = Monitor(simulator, self.reference, self.statistics, self.times, self.risk)
        simulator.bar.restart("coupled pairs")
        self.pairs = pairs = Pairs(simulator, self.reference.partners, lagged=self.lag is not None)
        for index, time in enumerate(self.times.tolist()):
            pairs.advance_to(time)
            if not monitor.is_done:
                monitor.look(pairs.fresh)
            self.reached = index + 1
            if monitor.is_done and not pairs.drop_met():
                break
        if self.steps is not None:
            self.reached = len(self.times)

    def _run_biased_chains(self, known: Reference | None) -> None:
        simulator = self.simulator
        if known is None:
            mala = mala_simulator(simulator)
            known = measured_reference(mala, mala.lag_and_length(None), self.risk)
        self.reference = known
        self.times = time_grid(self.steps or simulator.lag_and_length(None).lag, EVERY_STEP)
        self.monitor = Monitor(simulator, self.reference, self.statistics, self.times, self.risk)
        simulator.bar.restart("chains", int(self.times[-1]))
        for chains in simulator.at_each(self.times, simulator.chains):
            self.monitor.look(chains)
            self.reached += 1

    def _run_paths(self) -> None:
        assert self.monitor is not None
        simulator = self.simulator
        monotone = self.problem.monotone
        times = self.times[self.times <= _PATH_HORIZON * self.monitor.horizon] if monotone else self.times
        error = self.reference.error + self._lag_error()
        bound = PathBound(self.problem, simulator.chains, simulator.rng, simulator.runner, error)
        floor = bound.prepare(times, self.reference.design, levels_off=monotone)
        if floor < _USEFUL:
            for limits in bound.limits(self.reference.partners, self.path_risk):
                self.path_limits.append(limits.tv)
        else:
            # The pairs get the path bound's share of the risk. That is valid, since they had no part in this decision.
            self.path_risk = 0.0
        if floor > _SHARP:
            self._run_more_pairs()

    def _run_more_pairs(self) -> None:
        """With exact draws, as many pairs again narrow the margin where the pairs set the upper end."""
        simulator = self.simulator
        more = None if self.pairs is None else known_reference(self.problem, None, simulator)
        if more is not None:
            simulator.bar.restart("more pairs")
            self.more_meetings = Pairs(simulator, more.partners, lagged=False).run(self.times[: self.reached])

    def result(self, *, finished: bool) -> Mixing:
        problem = self.problem
        times = self.times[: max(self.reached, 1)]
        lower, estimate = self._lower_and_estimate(times)
        upper = self._upper(times)
        notes = [*self.notes, *self.reference.notes, *self._notes(times, finished)]
        contradicted = bool(np.any(lower > upper))
        if contradicted:
            upper = np.ones(len(times))
            notes.append(
                "The upper end fell while the chains still differed from the reference, so it is withdrawn. "
                "Unless that is chance, the chain does not keep the target: check the gradient, the oracle and "
                "any reference."
            )
        elif problem.is_refuted and not self.reference.independent:
            upper = np.ones(len(times))
            notes.append(
                "The upper end is withdrawn, since chains from one start agree whether or not they have found every "
                "mode. Pass independent draws from the target as reference=."
            )
        draws = self.reference.partners if self._lag_error() <= UNMIXED else None
        return Mixing(
            times=times * problem.step_size if problem.continuous else times,
            lower=lower,
            upper=upper,
            estimate=np.clip(estimate, lower, upper),
            method="coupling",
            against=problem.against,
            certified=self.reference.independent and not problem.doubts and not contradicted,
            confidence=self.confidence,
            bias=0.0 if problem.keeps_target else None,
            sampler=problem.plan.sampler,
            notes=tuple(notes),
            _continuous=problem.continuous,
            _monotone=problem.monotone,
            _guarantees=problem.guarantees(draws=draws) if finished else "the run was stopped",
        )

    def _lower_and_estimate(self, times: np.ndarray) -> tuple[Array, Array]:
        if self.monitor is None or not self.reached:
            return np.zeros(1), np.ones(1)
        gaps = self.monitor.gaps[: len(times)]
        unexamined = (0, len(times) - len(gaps))
        found = np.pad([gap.lower for gap in gaps], unexamined) - self.reference.error
        unmoved = np.pad(self.monitor.unmoved[: len(gaps)], unexamined)
        if not self.problem.monotone:
            return np.maximum(found, unmoved), np.array([gap.estimate for gap in gaps])
        estimate = np.ones(len(times)) if self.monitor.discriminant is None else falling_estimate(times, gaps)
        if self.lag is not None:
            error = self._lag_error()
            # Before the lag, the chains are no nearer to the limit than their own reference is.
            found = np.maximum(found - error, np.where(times <= self.lag, found / 2, 0))
            # Chains become their own reference at the lag, mixed or not. So unless the pairs show that they had
            # mixed by then, the estimate is held at its value halfway there.
            halfway = estimate[min(int(np.searchsorted(times, self.lag // 2)), len(times) - 1)]
            estimate = np.maximum(estimate, halfway) if error > UNMIXED else estimate
        return never_rising(np.maximum(found, unmoved)), estimate

    def _lag_error(self) -> float:
        """If the reference is the pairs' own leading chains, an estimate from above of its distance to their limit."""
        if self.pairs is None or self.lag is None:
            return 0.0
        return leaders_error(self.pairs.meetings, self.lag, self.risk)

    def _upper(self, times: np.ndarray) -> Array:
        upper = np.ones(len(times))
        limits = self.path_limits[: len(times)]
        upper[: len(limits)] = limits
        if self.pairs is None or not self.reached:
            return upper
        meetings = np.append(self.pairs.meetings, self.more_meetings)
        risk = self.risk - self.path_risk
        coupled = (
            share_not_met(meetings, times, risk) if self.lag is None else lagged_upper(meetings, self.lag, times, risk)
        )
        return np.minimum.accumulate(np.minimum(upper, coupled + self.reference.error))

    def _notes(self, times: np.ndarray, finished: bool) -> list[str]:
        problem = self.problem
        notes = [self._basis()] if finished else [f"The run was stopped, with {times[-1]:,} steps examined."]
        if finished and self.pairs is not None and np.isinf(self.pairs.meetings).any():
            apart = np.isinf(self.pairs.meetings).sum()
            last = int(times[-1])
            budget = self.simulator.budget
            pilot = "" if self.steps else f" An automatic length is cut short if a pilot needs over {budget:,}."
            notes.append(
                f"{apart:,} of {len(self.pairs.meetings):,} pairs had not met after {last:,} steps, and they count "
                f"against the upper end.{pilot} To go on, pass steps={4 * max(last, 0 if self.steps else budget)} or "
                "more, or use a faster chain: a larger step_size, or a tuning= from sample()."
            )
        unmoved = self.monitor.unmoved if self.monitor is not None else []
        if len(unmoved) == len(times) > 1 and unmoved[-1] > 0:
            notes.append(
                f"At least {unmoved[-1]:.0%} of such chains reject every one of their first {times[-1]:,} "
                "moves. Start nearer the mode, lower step_size, or use Proximal(), which never sticks."
            )
        notes += problem.doubts
        if problem.discretised:
            notes.append("This describes the discretised chain of fine Metropolis steps, not the diffusion.")
        return notes

    def _basis(self) -> str:
        learned = "The estimate and the lower end come from a statistic learned to tell the chains from the reference."
        paths = f"{self.simulator.chains:,} weighted paths"
        if self.pairs is None:
            upper = (
                f"the upper end comes from {paths}" if self.path_risk else "nothing bounds it, so the upper end is 1"
            )
            return (
                f"{learned} This chain is biased, so its distance to the target may rise again, and {upper}. "
                "Pass against='limit' for the time to reach its own limit."
            )
        pairs = f"{len(self.pairs.meetings) + len(self.more_meetings):,} coupled pairs"
        upper = f"The upper end comes from {f'the better of {paths} and ' if self.path_risk else ''}{pairs}"
        if self.lag is None:
            return f"{learned} {upper}, in each of which one chain starts at a reference draw."
        return (
            f"{learned} {upper}. There are no exact draws, so one chain of each pair has a lead of {self.lag:,} "
            "steps, and those are the reference. The confidence is then only asymptotic; independent draws passed "
            "as reference= would certify it."
        )
