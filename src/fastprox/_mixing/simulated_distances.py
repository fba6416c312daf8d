"""Everything that `distances` simulates, put together into estimates and their two ends."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprox import theory
from fastprox._engine.chains import Chains
from fastprox._inference.runner import Runner
from fastprox._mixing.bands import share_not_met
from fastprox._mixing.clock import TimedSimulator
from fastprox._mixing.discriminant import never_rising
from fastprox._mixing.divergence import held_out_kl, kl_from_moments, kl_from_tv
from fastprox._mixing.ends import Distances, Ends
from fastprox._mixing.monitor import Monitor
from fastprox._mixing.paths.bound import PathBound, has_path_bound
from fastprox._mixing.problem import Problem
from fastprox._mixing.reference import UNMIXED, Reference, known_reference, mala_simulator, measured_reference
from fastprox._mixing.simulator import Pairs, Simulator, time_grid
from fastprox._mixing.transport import GapLimit, SynchronousPairs, decorrelating_rotation, lmc_bias, moment_gap
from fastprox._results import Fit
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.targets import Gaussian
from fastprox.theory._laws import Measures
from fastprox.theory._premises import false_constant
from fastprox.theory.poincare import FEWEST_DRAWS

_LARGEST = (1.0, math.inf, math.inf, math.inf, math.inf)  # what each column of a `Table` can be at most
_COPIES = 10  # arrays as large as the chains' positions that are alive at once; the peak was measured at 8.6
_MOST_WORK = 1e13  # nanoseconds, by the kernel's stated cost; with the pairs and the paths that is about a day
# The pairs are also measured at this many even times, since an earlier Wasserstein distance bounds a later KL.
_WAYPOINTS = 16
# Langevin's fine moves keep time to within about 1%, so the ends are read this share of the time later and earlier.
_CLOCK_ERROR = 0.02
_REPACKS = 4  # pairs that have met are dropped up to this many times between two measurements
_PATH_HORIZON = 2.0  # the paths' bounds have levelled off by this multiple of the monitor's horizon
_FINER = 4  # a step this many times smaller suits tails that are that much steeper, at that much more cost
_SATURATED = 3.0  # above this KL the two samples hardly overlap, and the statistic reads far too low
_ROUNDING = 1e-13  # pairs cannot show a distance below this share of the length of their points


Table = Measures[Array]  # each has an entry for each time


def simulated_distances(
    problem: Problem,
    times: Array,
    chains: int | None,
    confidence: float,
    reference: ArrayLike | Fit | None,
    rng: np.random.Generator,
    runner: Runner,
) -> Distances:
    if not problem.keeps_target:
        cure = "this chain's limit is not known to be the target, so pass a time by which it has settled"
        checks.require("times", times, times < math.inf, cure)
    simulation = DistanceSimulation(problem, np.unique(times[times < math.inf]), chains, confidence, rng, runner)
    simulation.run(reference)
    return simulation.result(times)


class DistanceSimulation:
    """Simulates a chain up to the last of the `wanted` times.

    Attributes
    ----------
    times, steps : ndarray
        When the chains are measured, from 0 on, and the simulator's step at each.
    lower, estimate, upper : Table
        At `times`. The ends start at their widest, and each source narrows them.
    error : float
        An estimate from above of the total variation between the reference and the target.
    """

    def __init__(
        self,
        problem: Problem,
        wanted: Array,
        chains: int | None,
        confidence: float,
        rng: np.random.Generator,
        runner: Runner,
    ) -> None:
        self.problem = problem
        self.confidence = confidence
        self.risk = (1 - confidence) / 6  # three distances have two ends each
        self.plain = self.simulator = Simulator(problem.plan, problem.start, chains, rng, runner)
        last = wanted.max(initial=0)
        self._check_size(last)
        self.slack = _CLOCK_ERROR if problem.discretised else 0.0
        self.compared = np.union1d([0], np.outer([1, 1 + self.slack], wanted))
        waypoints = np.linspace(0, last, _WAYPOINTS + 1)
        waypoints = waypoints if problem.continuous else np.floor(waypoints)
        self.times = np.unique(np.concatenate([self.compared, (1 - self.slack) * wanted, waypoints]))
        self.gap_risk = self.risk / len(self.times) / 2  # the Wasserstein distance's upper end has two sources
        self.steps = np.arange(len(self.times)) if problem.continuous else self.times.astype(np.int64)
        if problem.continuous:
            self.simulator = TimedSimulator(problem.plan, problem.start, self.plain.chains, rng, runner)
            self.simulator.observe_at(self.times)
        self.lower = Table(*np.zeros((len(_LARGEST), len(self.times))))
        self.estimate = Table(*np.zeros((len(_LARGEST), len(self.times))))
        self.upper = Table(*np.outer(_LARGEST, np.ones(len(self.times))))
        self.from_moments = np.zeros(len(self.times))
        self.notes: list[str] = []

    def _check_size(self, last: float) -> None:
        problem = self.problem
        chains = self.plain.chains
        dim = problem.plan.frame.target.dim
        checks.fits_in_memory(f"chains={chains} in {dim} dimensions", _COPIES * chains * dim, "lower chains")
        steps = last / problem.step_size if problem.continuous else last
        most = _MOST_WORK / (chains * self.plain.runner.engine(self.plain.plan).kernel.cost)
        if steps > most:
            raise ValueError(
                f"times goes up to {last:g}, which would take days to simulate; pass at most {last * most / steps:.2g}"
                f"{', or inf for the stationary law' if problem.keeps_target else ''}."
            )

    def _long_run(self) -> Reference:
        """The ends of the first kind of chain whose pairs show that it mixes, or else of the last kind."""
        usual = mala_simulator(self.plain)
        # MALA's step suits the mode. Where the tails are far steeper, a few chains stick there.
        finer = usual.plan.using(step_size=usual.plan.sampler.step_size / _FINER)
        simulators = [usual, Simulator(finer, usual.start, usual.chains, usual.rng, usual.runner)]
        simulators += [self.plain] if self.problem.keeps_target else []
        for simulator in simulators:
            lengths = simulator.lag_and_length(None)
            if lengths.met or simulator is simulators[-1]:
                reference = measured_reference(simulator, lengths, self.risk)
                if reference.error <= UNMIXED:
                    break
        return reference

    def run(self, given: ArrayLike | Fit | None) -> None:
        self.reference = known_reference(self.problem, given, self.plain) or self._long_run()
        self.problem = self.problem.tested_at(self.reference.design)
        self.error = 1.0 if self.problem.is_refuted and not self.reference.independent else self.reference.error
        self.notes += [*self.reference.notes, *self.problem.doubts]
        self._look_for_rejections()
        self._run_synchronous_pairs()
        if self.error <= UNMIXED and self.problem.monotone:
            self._run_meeting_pairs()
        self._run_paths()
        if self.problem.monotone:
            self._apply_theory()

    def _look_for_rejections(self) -> None:
        """A chain that can reject its first move can reject them all, so the start keeps some mass for ever."""
        if self.problem.plan.transition.process is not None or not self.problem.is_singular:
            return
        chains = self.simulator.fresh(self.simulator.chains)
        if (self.simulator.advance_to(chains, 1).positions == chains.positions).all(axis=1).any():
            self.lower.kl[:] = math.inf
            self.notes.append(
                "KL is infinite, since some chains reject every move and stay at the start, where the target has no "
                "mass. A Gaussian start would make it finite."
            )

    def _run_synchronous_pairs(self) -> None:
        simulator = self.simulator
        frame = simulator.plan.frame
        partners = self.reference.partners
        is_compared = np.isin(self.times, self.compared)
        self.monitor = Monitor(simulator, self.reference, {}, self.steps[is_compared], self.risk)
        self.axes = decorrelating_rotation(self.problem.reported(self.reference.design))
        self.target_value = frame.form.evaluate(partners)[0].mean()
        limit = GapLimit(self.gap_risk)
        draws = self.problem.reported(partners)
        self.rounding = _ROUNDING * math.sqrt(np.einsum("ij,ij->", draws, draws) / len(draws))
        simulator.bar.restart("synchronous pairs")
        pairs = SynchronousPairs(simulator, partners)
        for index, step in enumerate(self.steps.tolist()):
            pairs.advance_to(step)
            x = frame.leave(pairs.chains)
            y = frame.leave(pairs.partners)
            self.upper.wasserstein[index] = limit(x, y) + self.rounding
            if is_compared[index]:
                # The partners of a biased chain drift away from the target.
                self._compare(index, pairs.chains, x, y if self.problem.keeps_target else draws)
        if simulator.plan.transition.process == "lmc":
            self.upper.wasserstein[:] += lmc_bias(simulator, partners, self.steps.tolist(), self.gap_risk)
        elif not self.problem.keeps_target:
            self.upper.wasserstein[1:] = math.inf
            self.notes.append("Nothing bounds the bias of this chain, so its Wasserstein distance has no upper end.")

    def _compare(self, index: int, chains: Chains, x: Array, y: Array) -> None:
        """Fill in the lower ends and the estimates. `x` is the chains and `y` is from the target, both as reported."""
        monitor = self.monitor
        risk = self.risk / len(self.compared)
        lower = self.lower
        estimate = self.estimate
        monitor.look(chains)
        lower.tv[index] = max(monitor.gaps[-1].lower - self.error, monitor.unmoved[-1])
        estimate.tv[index] = monitor.gaps[-1].estimate
        if index == 0 and self.problem.is_singular:
            lower.kl[index] = math.inf  # the law has mass on a set that the target gives none
        else:
            assert monitor.discriminant is not None
            rows = monitor.discriminant.standardised(monitor.latest)
            least, estimate.kl[index] = held_out_kl(rows, monitor.discriminant.reference.rows, risk, self.error)
            lower.kl[index] = max(lower.kl[index], least)
        estimate.poincare[index] = _poincare_estimate(x)
        if self.axes is not None:
            x = x @ self.axes
            y = y @ self.axes
        least, estimate.wasserstein[index] = moment_gap(x, y, risk)
        lower.wasserstein[index] = max(least - self.rounding, 0)
        frame = self.problem.plan.frame
        if estimate.kl[index] > _SATURATED and not frame.changes:
            rise = frame.form.evaluate(chains.positions)[0].mean() - self.target_value
            self.from_moments[index] = kl_from_moments(rise, x.std(axis=0), y.std(axis=0))

    def _run_meeting_pairs(self) -> None:
        """These also bound the Wasserstein distance, better than synchronous pairs that rejections keep apart."""
        simulator = self.simulator
        frame = simulator.plan.frame
        count = len(self.reference.partners)
        simulator.bar.restart("coupled pairs")
        pairs = Pairs(simulator, self.reference.partners, lagged=False)
        limit = GapLimit(self.gap_risk)
        distance = self.upper.wasserstein
        for index, step in enumerate(self.steps.tolist()):
            pairs.run(np.unique(np.linspace(pairs.chains.step, step, _REPACKS).astype(int)))
            both = frame.leave(pairs.chains)
            if self.problem.keeps_target:
                gap = limit(both[::2], both[1::2], met=count - len(both) // 2)
                distance[index] = min(distance[index], gap + self.rounding)
        self.upper.tv[:] = np.minimum(share_not_met(pairs.meetings, self.steps, self.risk / 2) + self.error, 1)

    def _run_paths(self) -> None:
        problem = self.problem
        simulator = self.simulator
        # No backward kernel respects a wall, so some weights are zero and their logs have no mean.
        if self.error > UNMIXED or not has_path_bound(problem) or problem.plan.frame.form.has_walls:
            return
        last = int(self.steps[-1])
        if problem.monotone:
            last = min(last, int(_PATH_HORIZON * self.monitor.horizon))
        grid = np.union1d(time_grid(last), self.steps[self.steps <= last])
        bound = PathBound(problem, simulator.chains, simulator.rng, simulator.runner, self.error)
        bound.prepare(grid, self.reference.design, levels_off=False)
        # Later times than the paths reach take their last value, since the distances never rise.
        needed = np.minimum(self.steps, last)
        for step, tv, kl, mean in bound.limits(self.reference.partners, self.risk / 2, np.unique(needed)):
            at = needed == step
            self.upper.tv[at] = np.minimum(self.upper.tv[at], tv)
            self.upper.kl[at] = kl
            self.from_moments[at] = np.minimum(self.from_moments[at], mean)

    def _apply_theory(self) -> None:
        """A Wasserstein distance bounds every later one, and every later KL. It takes a convex V."""
        problem = self.problem
        frame = problem.plan.frame
        process = problem.plan.transition.process
        if process is None or not problem.log_concave or not problem.has_exact_moves or frame.changes:
            return
        options: dict[str, Any] = {"process": process, "step_size": None if problem.continuous else problem.step_size}
        convexity = 0.0 if false_constant(frame.target, self.reference.design) else frame.target.convexity
        rate = convexity if problem.continuous else math.log1p(convexity * problem.step_size)
        distance = self.upper.wasserstein
        for index, time in enumerate(self.times.tolist()):
            since = time - self.times[: index + 1]
            distance[index] = np.min(distance[: index + 1] * np.exp(-rate * since))
            regularised = theory.kl_bound(distance[: index + 1], since, sharp=True, convexity=convexity, **options)
            self.upper.kl[index] = min(self.upper.kl[index], regularised.min())
        self.lower.wasserstein[:] = never_rising(self.lower.wasserstein)
        if isinstance(problem.start, Gaussian) or len(problem.start) == 1:
            widest = problem.start_law.variances.max()
            # This bound grows with time, and an upper end is read early by the slack.
            self.upper.poincare[:] = theory.local_poincare_bound(widest, self.times / (1 - self.slack), **options)

    def result(self, times: Array) -> Distances:
        problem = self.problem
        lower = self.lower
        upper = self.upper
        if problem.monotone:
            for low, high in ((lower.tv, upper.tv), (lower.kl, upper.kl)):
                low[:] = never_rising(low)
                high[:] = np.minimum.accumulate(high)
        np.maximum(lower.kl, kl_from_tv(lower.tv), out=lower.kl)
        at_least = 2 * np.clip(self.estimate.tv, lower.tv, upper.tv) ** 2  # Pinsker's inequality
        self.estimate.kl[:] = np.max([self.estimate.kl, self.from_moments, at_least], axis=0)
        lower = self._at(lower, (1 + self.slack) * times)
        upper = self._at(upper, (1 - self.slack) * times)
        estimate = self._at(self.estimate, times)
        upper.poincare[times == math.inf] = math.inf
        if (times == math.inf).any():
            estimate.poincare[times == math.inf] = _poincare_estimate(self.problem.reported(self.reference.partners))
        trusted = self._withdraw_unsupported(lower, upper)
        with np.errstate(over="ignore"):
            lower.chi2[...] = np.expm1(lower.kl)
            estimate.chi2[...] = np.expm1(2 * np.clip(estimate.kl, lower.kl, upper.kl))
        if problem.discretised:
            self.notes.append(
                f"Fine Metropolis moves stand in for the diffusion, so no end is certified. Each allows for an error "
                f"of {_CLOCK_ERROR:.0%} in time."
            )
        sure = trusted and self.reference.independent and not problem.doubts and not problem.discretised
        below = Ends(times, *lower, {name: sure and name != "wasserstein" for name in Measures._fields})
        above = Ends(times, *upper, {name: sure and name not in ("kl", "wasserstein") for name in Measures._fields})
        values = Table(*map(np.asarray, map(np.clip, estimate, lower, upper)))
        sampler = problem.plan.sampler
        return Distances(times, *values, sampler, "coupling", self.confidence, tuple(self.notes), (below, above))

    def _withdraw_unsupported(self, lower: Table, upper: Table) -> bool:
        """Widen the ends that the evidence is against, and say whether all of them stood."""
        if self.error > UNMIXED:
            for low in lower:
                low[low < math.inf] = 0
            self.notes.append(
                "The ends are withdrawn, and the estimates may be far off, since the reference may be far from the "
                "target. Pass independent draws from the target as reference=."
            )
        elif any((low > high).any() for low, high in zip(lower, upper, strict=True)):
            self.notes.append(
                "An upper end fell below its lower end, so the upper ends are withdrawn. Unless that is chance, the "
                "chain does not keep the target: check the gradient, the oracle and any reference."
            )
        else:
            return True
        for high, largest in zip(upper, _LARGEST, strict=True):
            high[...] = largest
        return False

    def _at(self, table: Table, times: Array) -> Table:
        """The entries at these times, and zeros at an infinite one."""
        places = np.searchsorted(self.times, times)
        return Table(*(np.array(np.append(column, 0)[places]) for column in table))


def _poincare_estimate(points: Array) -> float:
    return theory.estimate_poincare_constant(points) if len(points) >= FEWEST_DRAWS else points.var(axis=0).max()
