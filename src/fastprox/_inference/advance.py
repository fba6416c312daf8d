"""Take a run to its last step."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._engine.engine import Engine, Recording
from fastprox._inference.plan import Plan
from fastprox._inference.runner import Runner
from fastprox._inference.supervise import Stage, supervise
from fastprox._results import Run, Stats
from fastprox._state.source import PROBES, Source
from fastprox._storage.checkpoint import Checkpoint
from fastprox._validation import checks
from fastprox._validation.checks import Array


def advance(plan: Plan, run: Run, runner: Runner, checkpoint: Checkpoint | None) -> Run:
    """Go on from `run`, whose draws are copied. An interrupt or error carries the steps so far as `.result`."""
    began, count = time.perf_counter() - run.stats.seconds, len(run._chains)
    draws = None
    if run.draws is not None and run.every is not None:
        draws = _room_for_draws(runner.engine(plan), count, run._goal // run.every)
        draws[:, : run._chains.seen] = run.draws
    recording = None if run.every is None else Recording(run.every, draws=draws)

    def stage(chains: Chains) -> Stage[Run]:
        kept = None if draws is None else draws[:, : chains.seen]
        return Stage(0 if kept is None else kept.nbytes, lambda: result(chains, kept))

    def result(chains: Chains, kept: Array | None) -> Run:
        if chains.step == 0:  # they may still be the caller's own array
            chains = chains.detached()
        # Unless a cached gradient depends on them, the chains' own positions can be handed out.
        shared = plan.frame.map is None and chains.gradient is None
        positions = chains.positions if shared else plan.frame.leave(chains)
        source = Source(plan.frame.original, positions[:PROBES].copy(), count)
        stats = Stats.of(chains, time.perf_counter() - began)
        return replace(run, positions=positions, draws=kept, stats=stats, _chains=chains, _source=source)

    def stages() -> Iterator[Stage[Run]]:
        with plan.advising(run._chains.positions[0]):
            for chains in runner.pacer(plan).stages(run._chains, run._goal - run.steps, recording):
                plan.check(chains)
                yield stage(chains)

    runner.bar.restart("evolve", run._goal, run.steps)
    return supervise(stage(run._chains), stages(), checkpoint)


def _room_for_draws(engine: Engine, chains: int, draws: int) -> Array:
    dim = engine.readout.dim
    checks.fits_in_memory(
        f"{draws} draws of {chains} chains in {dim} dimensions",
        engine.doubles_needed(chains) + float(chains) * draws * dim,
        "raise every, lower steps or chains, or pass keep='moments'",
    )
    return np.empty((chains, draws, dim))
