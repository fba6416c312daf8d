"""Warm-up for `Gibbs`: more sweeps a step, until a few steps make an effective draw."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._engine.engine import Engine, Recording
from fastprox._engine.pacing import Pacer
from fastprox._inference.plan import Plan
from fastprox._inference.runner import Runner
from fastprox._inference.warmup.agreement import Agreement, agreement
from fastprox._inference.warmup.request import Warm, furthest_apart
from fastprox._native.points import evaluate_points
from fastprox._native.readout import Readout
from fastprox._numerics.tuning import Tuning
from fastprox._validation.checks import Array
from fastprox.targets.mode.precision import check_spread

WINDOW = 16  # draws per chain, of which the first quarter may still be arriving
STEPS_PER_DRAW = 3  # that a tuned chain of either kind takes for an effective draw
_MOST_SWEEPS = 2**14
_CORRELATED = 0.55  # between neighbouring draws, above which further sweeps repay their cost
_STUCK = 0.93  # and above which twice as many would surely be too few
_ARRIVING = 1.0  # standard deviations by which the chains' mean potential may move in a window
_MOST_REPEATS = 3  # of a window in which it moved further, before that is put down to slow mixing


class _Findings(NamedTuple):
    correlation: float  # the largest between neighbouring draws, of a coordinate or its distance from its mean
    agreement: Agreement
    arriving: bool


class SweepTuner:
    """`plan` is the chain so far. Where the user fixed `sweeps`, the steps between draws grow in their place."""

    def __init__(self, plan: Plan, chains: Chains, asked: Any, runner: Runner) -> None:
        self.plan, self.chains, self.asked, self.runner = plan, chains, asked, runner
        self.stride, self.repeats, self.steps = 1, 0, 0
        self.settled = False
        self.agreement: Agreement | None = None
        self.draws = chains.positions[:, None]
        self.density = plan.frame.form.compile()

    @property
    def cost(self) -> float:
        """Nanoseconds per effective draw once it is settled."""
        return STEPS_PER_DRAW * self.stride * float(self.plan.transition.table.cost(self.plan.sampler.sweeps))  # type: ignore[attr-defined]

    def run(self, budget: float, moves: int | None) -> bool:
        """Tune until settled, within `moves` steps in all, for as long as `cost` is within the budget."""
        while not self.settled and self.cost <= budget and self.stride * self.plan.sampler.sweeps <= _MOST_SWEEPS:
            if moves is not None and self.steps + WINDOW * self.stride > moves:
                break
            found = self._window()
            self.repeats = self.repeats + 1 if found.arriving else 0
            self.settled = not found.arriving and found.correlation < _CORRELATED and found.agreement.holds
            self.agreement = found.agreement
            self._adapt_step()
            if not self.settled and not 0 < self.repeats <= _MOST_REPEATS:
                self._lengthen(4 if max(found.correlation, found.agreement.slowest) > _STUCK else 2)
        return self.settled

    def finished(self, moves: int | None) -> Warm:
        """The plan with its tuning, the chains after any `moves` that are left, and the steps that they remember."""
        chains = self._advance(max(0, (moves or 0) - self.steps), None)
        chains = chains.moved_to(chains.positions)  # V is evaluated afresh, without the rounding of a far start
        tuning = self.plan.transition.tuning
        if not tuning.whitens:  # Gibbs has no use for the scales, but a sampler that borrows this tuning has
            mean, sd = self.draws.mean(axis=(0, 1)), self.draws.std(axis=(0, 1))
            if self.steps:
                check_spread(self.plan.frame.form, mean, sd)
            tuning = Tuning(None, mean, sd if self.steps else np.ones(len(sd)))
        plan = replace(self.plan, transition=replace(self.plan.transition, tuning=tuning))
        return Warm(plan, chains, WINDOW * self.stride, required=furthest_apart(self.agreement))

    def _advance(self, steps: int, recording: Recording | None) -> Chains:
        engine = Engine(self.plan.transition.kernel(), Readout(self.plan.frame.form.dim), self.runner.threads)
        return Pacer(engine, engine.kernel.cost, self.runner.bar).advance(self.chains, steps, recording)

    def _window(self) -> _Findings:
        draws = np.empty((len(self.chains), WINDOW, self.plan.frame.form.dim))
        recording = Recording(self.stride, self.chains.step, draws)
        self.chains = self._advance(WINDOW * self.stride, recording).without_moments()
        self.steps += WINDOW * self.stride
        self.draws = draws[:, WINDOW // 4 :]
        ends = (np.ascontiguousarray(self.draws[:, end]) for end in (0, -1))
        first, last = (evaluate_points(self.density, x, True, False)[0] for x in ends)
        with np.errstate(all="ignore"):
            arriving = abs(first.mean() - last.mean()) > _ARRIVING * last.std() + 1e-9 * (1 + abs(last.mean()))
            centred = self.draws - self.draws.mean(axis=(0, 1))
            distances = abs(centred)
            distances -= distances.mean(axis=(0, 1))
            correlation = np.nan_to_num([_correlation(centred), _correlation(distances)], nan=1.0).max()
        return _Findings(correlation, agreement(centred, distances), bool(arriving))

    def _lengthen(self, factor: int) -> None:
        if self.asked.sweeps is None:
            self.plan = self.plan.using(sweeps=factor * self.plan.sampler.sweeps)
        else:
            self.stride *= factor

    def _adapt_step(self) -> None:
        """Match the proposals' curvature to the likelihood's mean curvature where the chains are."""
        table = self.plan.transition.table  # type: ignore[attr-defined]
        if table.likelihood is None or self.asked.step_size is not None:
            return
        rows = table.likelihood
        with np.errstate(all="ignore"):
            bends = rows.curvature(table.predictors[0].apply(self.chains.positions)).sum(axis=1)
            share = float(np.median(bends) / rows.weight.sum())
        if math.isfinite(share):
            self.plan = self.plan.using(step_size=float(np.clip(share, 1e-12, 1e12)) ** -0.5)


def _correlation(series: Array) -> float:
    """The largest between neighbouring draws, of centred (chain, draw, column) series."""
    draws = series.shape[1]
    variance = np.einsum("cdj,cdj->j", series, series) / draws
    neighbours = np.einsum("cdj,cdj->j", series[:, 1:], series[:, :-1]) / (draws - 1)
    return float((neighbours / variance).max())
