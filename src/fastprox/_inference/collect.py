"""Record draws, batch by batch, until a fit's goal is met."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import replace

from fastprox._inference.plan import Plan
from fastprox._inference.runner import Runner
from fastprox._inference.supervise import Stage, supervise
from fastprox._inference.warmup.causes import likely_cause
from fastprox._results import Fit, Stats
from fastprox._state.run_state import Collection
from fastprox._state.source import PROBES, Source
from fastprox._storage.checkpoint import Checkpoint
from fastprox.errors import ConvergenceError, ConvergenceWarning
from fastprox.targets import GLM

UNFINISHED = "it was stopped early"


def collect(plan: Plan, fit: Fit, runner: Runner, checkpoint: Checkpoint | None, stacklevel: int = 3) -> Fit:
    """Go on from `fit`. An interrupt or error carries the draws so far as `.result`."""
    began, goal, target = time.perf_counter() - fit.stats.seconds, fit._goal, plan.frame.original
    model = target._smooth if isinstance(target._smooth, GLM) else None
    # Short chains can be pooled only if warm-up has shown that they move and forget their starts.
    warmed = fit.stats.warmup is not None and fit.stats.warmup.trials >= 16 * len(fit._chains)

    def result(kept: Collection, shortfall: str | None) -> Fit:
        stats = Stats.of(kept.chains, time.perf_counter() - began, fit.stats.warmup)
        source = Source(target, plan.frame.leave(kept.chains.take(slice(PROBES))), len(kept.chains))
        return replace(fit, stats=stats, _shortfall=shortfall, _kept=kept, _source=source, _model=model)

    def stage(kept: Collection, shortfall: str | None = UNFINISHED) -> Stage[Fit]:
        size = 0 if kept.store is None else 8 * kept.count * len(kept.chains) * (target.dim + 2)
        return Stage(size, lambda: result(kept, shortfall))

    # No stage falls between a merge of batches and the next step: resuming there would take a second look.
    def stages(kept: Collection) -> Iterator[Stage[Fit]]:
        kept = kept.with_room(goal.draws) if goal.draws else kept.with_room(-(-goal.ess // len(kept.chains)), 4)
        while kept.count != goal.draws:
            if kept.batches.draws * kept.thin == kept.chains.step:
                if not goal.draws and goal.could_be_met(kept):
                    found = kept.batches.assess(nested=warmed)
                    if (shortfall := goal.shortfall(kept, found, fit.names)) is None:
                        yield stage(kept, None)
                        return
                    if goal.is_hopeless(kept, found, plan.correlation_time, warmed):
                        message = f"After {kept.chains.step} steps {shortfall}. {likely_cause(kept.chains)}"
                        raise ConvergenceError(message, result(kept, shortfall))
                if kept.batches.full:
                    kept = kept.halved() if goal.should_thin(kept) else kept.merged()
            end = min(kept.batches.draws + kept.batches.size, goal.draws or 2**62)
            kept = kept.with_room(end, 2)
            with plan.advising(kept.chains.positions[0]):
                for chains in runner.pacer(plan).stages(
                    kept.chains, end * kept.thin - kept.chains.step, kept.recording
                ):
                    plan.check(chains)
                    yield stage(kept := kept.at(chains))
        if kept.count == 1 and not warmed:
            yield stage(kept, "one draw per chain, after so short a warm-up, cannot show that the chains have settled")
        else:
            yield stage(kept, goal.shortfall(kept, kept.finished_batches().assess(nested=warmed), fit.names))

    runner.bar.restart("sample", None if goal.draws is None else goal.draws * fit.thin, fit._chains.step)
    finished = supervise(stage(fit._kept), stages(fit._kept), checkpoint)
    if not finished.converged:
        message = f"With draws={goal.draws} the fit has not converged: {finished._shortfall}."
        warnings.warn(f"{message} Raise draws, or leave it None.", ConvergenceWarning, stacklevel=stacklevel)
    return finished
